"""LLVM IR for the sines and cosines of four angles at once, with no branch and no call.

The angle is reduced by multiples of pi/2, held as three doubles, with fused multiply-adds; Taylor polynomials then
cover [-pi/4, pi/4]. The error is under 3e-16 up to `LARGEST_ANGLE`, beyond which the result is NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from rtsim.compiler.primitives import bits
from rtsim.compiler.schedule import LANES

LARGEST_ANGLE = 1e14
VECTOR = f"<{LANES} x double>"
DECLARATIONS = (
    f"declare {VECTOR} @llvm.fma.v{LANES}f64({VECTOR}, {VECTOR}, {VECTOR})",
    f"declare {VECTOR} @llvm.fabs.v{LANES}f64({VECTOR})",
)

_WORDS = f"<{LANES} x i64>"
_MASK = f"<{LANES} x i1>"
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
_ROUNDER = 1.5 * 2.0**52  # adding this leaves the nearest integer in the low bits
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(1, 9)]


def _all(value: float) -> str:
    return f"splat (double 0x{bits(value):016X})"


def emit_sincos(angles: Sequence[str], emit: Callable[[str], str]) -> tuple[str, str]:
    """The registers that hold the vectors of sines and of cosines. `emit` adds an instruction and names its result."""

    def fma(a: str, b: str, c: str) -> str:
        return emit(f"call {VECTOR} @llvm.fma.v{LANES}f64({VECTOR} {a}, {VECTOR} {b}, {VECTOR} {c})")

    def times(a: str, b: str) -> str:
        return emit(f"fmul {VECTOR} {a}, {b}")

    def polynomial(coefficients: list[float], powers: list[str]) -> str:
        terms = [_all(coefficient) for coefficient in coefficients]
        for power in powers:  # Estrin's scheme: three dependent steps, not eight
            terms = [fma(high, power, low) for low, high in zip(terms[::2], terms[1::2], strict=True)]
        return terms[0]

    def signed(value: str, quadrant: str) -> str:
        flip = emit(f"shl {_WORDS} {emit(f'and {_WORDS} {quadrant}, splat (i64 2)')}, splat (i64 62)")
        flipped = emit(f"xor {_WORDS} {emit(f'bitcast {VECTOR} {value} to {_WORDS}')}, {flip}")
        return emit(f"bitcast {_WORDS} {flipped} to {VECTOR}")

    x = "zeroinitializer"
    for lane, angle in enumerate(angles):
        x = emit(f"insertelement {VECTOR} {x}, double {angle}, i32 {lane}")
    size = emit(f"call {VECTOR} @llvm.fabs.v{LANES}f64({VECTOR} {x})")
    in_range = emit(f"fcmp ole {VECTOR} {size}, {_all(LARGEST_ANGLE)}")
    r = emit(f"select {_MASK} {in_range}, {VECTOR} {x}, {VECTOR} {_all(math.nan)}")
    rounded = fma(x, _all(2 / math.pi), _all(_ROUNDER))
    turns = emit(f"fsub {VECTOR} {rounded}, {_all(_ROUNDER)}")
    for piece in _HALF_PI:
        r = fma(turns, _all(-piece), r)
    r2 = times(r, r)
    r4 = times(r2, r2)
    powers = [r2, r4, times(r4, r4)]
    sine = fma(times(r, r2), polynomial(_SINE, powers), r)
    cosine = fma(r2, polynomial(_COSINE, powers), _all(1.0))
    quadrant = emit(f"bitcast {VECTOR} {rounded} to {_WORDS}")
    odd = emit(f"trunc {_WORDS} {quadrant} to {_MASK}")
    return (
        signed(emit(f"select {_MASK} {odd}, {VECTOR} {cosine}, {VECTOR} {sine}"), quadrant),
        signed(
            emit(f"select {_MASK} {odd}, {VECTOR} {sine}, {VECTOR} {cosine}"),
            emit(f"add {_WORDS} {quadrant}, splat (i64 1)"),
        ),
    )
