"""Quadrature nodes, and the choice between a quick rule and a careful one, on any device."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from heckselect.numerics.normal import NUMPY
from heckselect.numerics.types import Array, Floats, Namespace


def constant(table: Callable[[int], Floats], size: int, like: Array, xp: Namespace) -> Array:
    """`table(size)` with the dtype and device of `like`. It is built and copied only once."""
    return _stored(table, size, xp.asarray, like.dtype, like.device)


@cache
def _stored(
    table: Callable[[int], Floats], size: int, asarray: Any, dtype: Any, device: Any
) -> Array:
    return asarray(table(size), dtype=dtype, device=device)


def legendre(size: int) -> Floats:
    """Gauss–Legendre nodes and weights on [0, 1], as two rows."""
    nodes, weights = np.polynomial.legendre.leggauss(size)
    return np.stack((nodes + 1, weights)) / 2


def is_double(like: Array, xp: Namespace) -> bool:
    """Single precision is reached with fewer nodes."""
    return bool(like.dtype == xp.float64)


def redo_rows(
    results: tuple[Array, ...],
    hard: Array,
    rule: Callable[..., tuple[Array, ...]],
    arguments: tuple[Array, ...],
    xp: Namespace,
) -> tuple[Array, ...]:
    """Replace `results` with `rule(*arguments, xp)` where `hard`.

    NumPy evaluates those rows alone. Other libraries evaluate them all, since a shape that
    depends on the data would stall a GPU.
    """
    if xp is not NUMPY:
        careful = rule(*arguments, xp)
        return tuple(xp.where(hard, new, old) for new, old in zip(careful, results, strict=True))
    if hard.any():
        careful = rule(*(np.broadcast_to(array, hard.shape)[hard] for array in arguments), xp)
        for old, new in zip(results, careful, strict=True):
            old[hard] = new
    return results
