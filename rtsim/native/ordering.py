"""A memory fence for Python code that shares plain words with a kernel on another core.

An x86 core keeps its loads in order, and its stores. An Arm core does not: having read a flag, it may still read the
data behind the flag as they were before.
"""

from __future__ import annotations

from rtsim.native.intrinsics import fence
from rtsim.native.kernel import kernel


@kernel
def fence_from_python() -> None:
    """No load or store of this thread moves across this call."""
    fence()
