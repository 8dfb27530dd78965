"""Learn a transform from all partitions, through a few weighted values that stand for them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from heckselect.errors import HeckselectError
from heckselect.formula.evaluate import UnlearnedError
from heckselect.formula.transforms import TRANSFORMS, State, Transform
from heckselect.numerics.types import Booleans, Floats

_MOST_DISTINCT = 20_000  # in a partition
_SKETCH = 2000


class Weighted(NamedTuple):
    values: Floats  # (rows, ...)
    counts: Floats  # how many rows each stands for


@dataclass(frozen=True)
class Digest:
    """What one partition knows of a transform's first argument."""

    position: int
    transform: Transform
    others: list[Any]
    keywords: dict[str, Any]
    weighted: Weighted
    is_exact: bool


def digest(call: UnlearnedError, code: str) -> Digest:
    if call.transform is None or any(
        isinstance(a, pd.Series | np.ndarray) and len(a) == len(call.arguments[0])
        for a in call.arguments[1:]
    ):
        raise _unsupported(code)
    (values, counts), is_exact = _weighted(call), True
    if call.transform.apply is TRANSFORMS["center"].apply:
        # Two points with the same weight, mean and variance.
        mean = np.average(values, axis=0, weights=counts)
        spread = np.sqrt(np.average((values - mean) ** 2, axis=0, weights=counts))
        values, counts = np.array([mean - spread, mean + spread]), np.full(2, counts.sum() / 2)
    elif len((distinct := _distinct(values, counts)).values) <= _MOST_DISTINCT:
        values, counts = distinct
    elif call.transform.apply is TRANSFORMS["bs"].apply:
        (values, counts), is_exact = _lumped(*distinct, _every_nth(distinct.counts)), False
    else:
        raise _unsupported(code)
    weighted, others = Weighted(values, counts), call.arguments[1:]
    return Digest(call.position, call.transform, others, call.keywords, weighted, is_exact)


def learn(
    digests: list[Digest], again: Callable[[Callable[[UnlearnedError], Weighted]], list[Weighted]]
) -> State:
    """`again` runs a function on every partition's call once more."""
    first, (values, counts) = digests[0], _joined([item.weighted for item in digests])
    state = first.transform.learn(counts, values, *first.others, **first.keywords)
    if all(item.is_exact for item in digests):
        return state
    # A spline's knots are quantiles. The sketch brackets each, and a second pass brings the
    # exact values inside the brackets, with only counts for those between them.
    slack = 1 + 2 * sum(item.weighted.counts.max() for item in digests if not item.is_exact)
    values, counts = _distinct(values, counts)
    ranks = counts.cumsum()
    centres = ranks[values.searchsorted(state["_all_knots"]).clip(max=len(values) - 1)]
    lows, highs = (
        values[ranks.searchsorted(centres + d).clip(max=len(values) - 1)]
        for d in (-2 * slack, 2 * slack)
    )

    def inside_brackets(call: UnlearnedError) -> Weighted:
        values, counts = _distinct(*_weighted(call))
        inside = ((lows[:, None] <= values) & (values <= highs[:, None])).any(axis=0)
        stretch = lows.searchsorted(values, "right")
        return _lumped(values, counts, inside | (np.diff(stretch, append=-1) != 0))

    values, counts = _joined(again(inside_brackets))
    return first.transform.learn(counts, values, *first.others, **first.keywords)


def _weighted(call: UnlearnedError) -> Weighted:
    values = np.asarray(call.arguments[0], dtype=float)
    return Weighted(values, np.ones(len(values)) if call.counts is None else call.counts)


def _distinct(values: Floats, counts: Floats) -> Weighted:
    distinct, codes = np.unique(values, return_inverse=True, axis=0 if values.ndim > 1 else None)
    return Weighted(distinct, np.bincount(codes.ravel(), counts))


def _every_nth(counts: Floats) -> Booleans:
    steps = counts.cumsum() // (counts.sum() / _SKETCH)
    return (np.diff(steps, prepend=-1) > 0) | (np.diff(steps, append=np.inf) > 0)


def _lumped(values: Floats, counts: Floats, kept: Booleans) -> Weighted:
    """Each value that is not kept adds its count to the next one that is."""
    return Weighted(values[kept], np.diff(counts.cumsum()[kept], prepend=0))


def _joined(parts: list[Weighted]) -> Weighted:
    values, counts = zip(*parts, strict=True)
    return Weighted(np.concatenate(values), np.concatenate(counts))


def _unsupported(code: str) -> HeckselectError:
    return HeckselectError(
        f"`{code}` cannot be learned from a Dask data frame without gathering its rows. Use "
        "center(), standardize() or bs(), or compute it as a column first."
    )
