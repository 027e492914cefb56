"""Products of a large matrix and signals, as in a neural network. Each is one node, whatever its size.

The matrix is constant, or lies in memory as a parameter or a state does.
Smaller products are traced term by term, where zeros vanish and terms are shared.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtsim.compiler.arrays import FUNCTIONS, is_traced, plain
from rtsim.compiler.graph import Matrix, StoredMatrix
from rtsim.compiler.rewrite import cone

LEAST_WEIGHTS = 1024
"""Of those that are not zero. Fewer take under a microsecond term by term."""
_LEAST_COLUMNS = 4
"""So that many points times a rotation stay as they are: their terms simplify."""
_LEAST_DENSITY = 1 / 8
"""A loop spends time on the zeros too."""


def _weights(operand: Any, transposed: bool) -> NDArray[Any] | None:
    """An operand as floats, or as loads from memory, if it is a matrix that is worth a loop."""
    if isinstance(operand, list | tuple):
        operand = plain(operand)
    if not isinstance(operand, np.ndarray) or operand.ndim != 2 or operand.size < LEAST_WEIGHTS:
        return None
    weights = operand.view(np.ndarray).T if transposed else operand.view(np.ndarray)
    if weights.dtype.kind not in "fiubO" or weights.shape[1] < _LEAST_COLUMNS:
        return None
    if is_traced(weights):
        return weights if StoredMatrix.of(weights) else None
    weights = np.asarray(weights, float)
    return weights if np.count_nonzero(weights) >= max(LEAST_WEIGHTS, _LEAST_DENSITY * weights.size) else None


def _each_times(weights: NDArray[Any], vectors: Any) -> Any:
    """The product with each vector along the last axis, or None if it must be traced term by term."""
    if vectors.shape[-1:] != weights.shape[1:] or not is_traced(vectors):
        return None
    each = vectors.reshape(-1, weights.shape[1])
    if stored := StoredMatrix.of(weights):
        products = [stored.times([*vector, *weights.flat]) for vector in each]
    else:
        matrix = Matrix(weights)
        if matrix.has_zeros and any(node.op == "symbol" for node in cone(vectors)):
            return None  # A loop of wires may pass through here, and only the zeros keep it from being algebraic.
        products = [matrix.times(vector) for vector in each]
    return np.array(products, object).reshape(*vectors.shape[:-1], len(weights))


def _large_product(a: Any, b: Any) -> Any:
    """`a @ b` as an object array, if one is a large matrix of weights and the other a vector or matrix; else None."""
    weights = _weights(a, False) if np.ndim(b) in (1, 2) else None
    if weights is not None and (found := _each_times(weights, plain(b).T)) is not None:
        return found.T
    weights = _weights(b, True)
    return None if weights is None else _each_times(weights, plain(a))


def _matmul(a: Any, b: Any) -> Any:
    found = _large_product(a, b)
    return np.matmul(plain(a), plain(b)) if found is None else found


def _dot(a: Any, b: Any, out: Any = None) -> Any:
    found = _large_product(a, b) if out is None else None
    return np.dot._implementation(a, b, out) if found is None else found  # type: ignore[attr-defined]


def install() -> None:
    FUNCTIONS.update({np.matmul: _matmul, np.dot: _dot})
