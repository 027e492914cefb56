"""Benchmarks. Each module has `run(quick: bool) -> list[Result]`, and measures rtsim beside a peer in the same run."""
