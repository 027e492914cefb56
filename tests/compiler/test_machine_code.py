"""Loading machine code."""

import subprocess
import sys

# Each round leaves a hole of a few pages, with no other free memory within 3 GB of it.
IN_SCATTERED_MEMORY = """
import ctypes, math, mmap
import numpy as np
from rtsim.compiler import Graph, Store, compile_functions

def take(size):
    kept.append(mmap.mmap(-1, size, mmap.MAP_PRIVATE | 0x4000))  # MAP_NORESERVE
    return ctypes.addressof(ctypes.c_char.from_buffer(kept[-1]))

functions = {"f": [Store(1, np.tan(Graph().load(0)) * 1.25)]}
kept = [compile_functions(functions)]
for pages in range(1, 5):
    hole, wall = mmap.mmap(-1, pages * mmap.PAGESIZE), take(3 << 30)
    for _ in range(50_000):
        if take(mmap.PAGESIZE) < wall:
            break
    hole.close()
    kept.append(compile_functions(functions))
    kept[-1].run("f", mem := np.array([1.0, 0.0]))
    assert mem[1] == math.tan(1) * 1.25
"""


def test_code_finds_its_constants_and_the_c_library_however_scattered_the_free_memory_is():
    done = subprocess.run([sys.executable, "-c", IN_SCATTERED_MEMORY], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
