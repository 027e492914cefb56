"""LLVM IR for the sines and cosines of a vector of angles, with no branch and no call.

The angle is reduced by multiples of pi/2, held as three doubles, with fused multiply-adds; Taylor polynomials then
cover [-pi/4, pi/4]. The error is under 3e-16 up to `LARGEST_ANGLE`, beyond which the result is NaN.
"""

from __future__ import annotations

import math

from rtsim.compiler.lanes import Emit, vector_of
from rtsim.compiler.primitives import bits

LARGEST_ANGLE = 1e14

_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
_ROUNDER = 1.5 * 2.0**52  # adding this leaves the nearest integer in the low bits
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(1, 9)]


def _all(value: float) -> str:
    return f"splat (double 0x{bits(value):016X})"


def emit_sincos(x: str, width: int, emit: Emit, declarations: set[str]) -> tuple[str, str]:
    """The registers that hold the sines and the cosines of `x`. What they call is added to `declarations`."""
    vector, words, mask = (vector_of(width, kind) for kind in ("double", "i64", "i1"))
    declarations.add(f"declare {vector} @llvm.fma.v{width}f64({vector}, {vector}, {vector})")
    declarations.add(f"declare {vector} @llvm.fabs.v{width}f64({vector})")

    def fma(a: str, b: str, c: str) -> str:
        return emit(f"call {vector} @llvm.fma.v{width}f64({vector} {a}, {vector} {b}, {vector} {c})")

    def times(a: str, b: str) -> str:
        return emit(f"fmul {vector} {a}, {b}")

    def polynomial(coefficients: list[float], powers: list[str]) -> str:
        terms = [_all(coefficient) for coefficient in coefficients]
        for power in powers:  # Estrin's scheme: three dependent steps, not eight
            terms = [fma(high, power, low) for low, high in zip(terms[::2], terms[1::2], strict=True)]
        return terms[0]

    def signed(value: str, quadrant: str) -> str:
        flip = emit(f"shl {words} {emit(f'and {words} {quadrant}, splat (i64 2)')}, splat (i64 62)")
        flipped = emit(f"xor {words} {emit(f'bitcast {vector} {value} to {words}')}, {flip}")
        return emit(f"bitcast {words} {flipped} to {vector}")

    size = emit(f"call {vector} @llvm.fabs.v{width}f64({vector} {x})")
    in_range = emit(f"fcmp ole {vector} {size}, {_all(LARGEST_ANGLE)}")
    r = emit(f"select {mask} {in_range}, {vector} {x}, {vector} {_all(math.nan)}")
    rounded = fma(x, _all(2 / math.pi), _all(_ROUNDER))
    turns = emit(f"fsub {vector} {rounded}, {_all(_ROUNDER)}")
    for piece in _HALF_PI:
        r = fma(turns, _all(-piece), r)
    r2 = times(r, r)
    r4 = times(r2, r2)
    powers = [r2, r4, times(r4, r4)]
    sine = fma(times(r, r2), polynomial(_SINE, powers), r)
    cosine = fma(r2, polynomial(_COSINE, powers), _all(1.0))
    quadrant = emit(f"bitcast {vector} {rounded} to {words}")
    odd = emit(f"trunc {words} {quadrant} to {mask}")
    return (
        signed(emit(f"select {mask} {odd}, {vector} {cosine}, {vector} {sine}"), quadrant),
        signed(
            emit(f"select {mask} {odd}, {vector} {sine}, {vector} {cosine}"),
            emit(f"add {words} {quadrant}, splat (i64 1)"),
        ),
    )
