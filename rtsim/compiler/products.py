"""Products of a large constant matrix and signals, as in a neural network. Each is one node, whatever its size.

Smaller products are traced term by term, where zeros vanish and terms are shared.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtsim.compiler.arrays import FUNCTIONS, is_traced, plain
from rtsim.compiler.graph import Matrix
from rtsim.compiler.rewrite import cone

LEAST_WEIGHTS = 1024
"""Of those that are not zero. Fewer take under a microsecond term by term."""
_LEAST_COLUMNS = 4
"""So that many points times a rotation stay as they are: their terms simplify."""
_LEAST_DENSITY = 1 / 8
"""A loop spends time on the zeros too."""


def _weights(operand: Any, transposed: bool) -> NDArray[np.float64] | None:
    """The numbers of an operand, if it is a constant matrix that is worth a loop."""
    if isinstance(operand, list | tuple):
        operand = plain(operand)
    if not isinstance(operand, np.ndarray) or operand.ndim != 2 or operand.size < LEAST_WEIGHTS:
        return None
    if operand.dtype.kind not in "fiubO" or is_traced(operand):
        return None
    weights = np.asarray(operand.view(np.ndarray).T if transposed else operand.view(np.ndarray), float)
    is_dense = np.count_nonzero(weights) >= max(LEAST_WEIGHTS, _LEAST_DENSITY * weights.size)
    return weights if is_dense and weights.shape[1] >= _LEAST_COLUMNS else None


def _each_times(weights: NDArray[np.float64], vectors: Any) -> Any:
    """The product with each vector along the last axis, or None if it must be traced term by term."""
    if vectors.shape[-1:] != weights.shape[1:] or not is_traced(vectors):
        return None
    matrix = Matrix(weights)
    if matrix.has_zeros and any(node.op == "symbol" for node in cone(vectors)):
        return None  # A loop of wires may pass through here, and only the zeros keep it from being algebraic.
    products = [matrix.times(vector) for vector in vectors.reshape(-1, weights.shape[1])]
    return np.array(products, object).reshape(*vectors.shape[:-1], len(weights))


def _large_product(a: Any, b: Any) -> Any:
    """`a @ b` as an object array, if one is a large constant matrix and the other a vector or matrix; else None."""
    if (weights := _weights(a, False)) is not None and np.ndim(b) in (1, 2):
        found = _each_times(weights, plain(b).T)
        return None if found is None else found.T
    if (weights := _weights(b, True)) is not None:
        return _each_times(weights, plain(a))
    return None


def _matmul(a: Any, b: Any) -> Any:
    found = _large_product(a, b)
    return np.matmul(plain(a), plain(b)) if found is None else found


def _dot(a: Any, b: Any, out: Any = None) -> Any:
    found = _large_product(a, b) if out is None else None
    return np.dot._implementation(a, b, out) if found is None else found  # type: ignore[attr-defined]


def install() -> None:
    FUNCTIONS.update({np.matmul: _matmul, np.dot: _dot})
