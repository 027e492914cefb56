"""Tracing of NumPy code, derivatives, and machine code through LLVM."""
