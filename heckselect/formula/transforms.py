"""Transforms that learn from the estimation data, and repeat themselves on new data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import patsy

from heckselect.errors import count, warn
from heckselect.numerics.types import Floats

State = dict[str, Any]


@dataclass(frozen=True)
class Transform:
    """`learn(counts, *args)` gives a state of plain numbers, which `apply(state, *args)` uses.

    `counts` are the rows' frequency weights, or None. `width(*args)` is about how many columns
    it will make, known before any is made.
    """

    learn: Callable[..., State]
    apply: Callable[..., Floats]
    width: Callable[..., int] | None = None


@dataclass(frozen=True)
class PatsyTransform:
    """Runs a stateful transform written for patsy, keeping its attributes as the state."""

    kind: type

    def learn(self, counts: Floats | None, *args: Any, **keywords: Any) -> State:
        if counts is not None:
            repeats = counts.astype(np.intp)
            is_data = [np.shape(arg)[:1] == counts.shape for arg in args]
            args = tuple(
                np.repeat(np.asarray(arg), repeats, axis=0) if data else arg
                for arg, data in zip(args, is_data, strict=True)
            )
        transform = self.kind()
        transform.memorize_chunk(*args, **keywords)
        transform.memorize_finish()
        return vars(transform)

    def apply(self, state: State, *args: Any, **keywords: Any) -> Floats:
        transform = self.kind()
        vars(transform).update(state)
        return np.asarray(transform.transform(*args, **keywords))


def from_patsy(function: Any, width: Callable[..., int] | None = None) -> Transform:
    adapter = PatsyTransform(function.__patsy_stateful_transform__)
    return Transform(adapter.learn, adapter.apply, width)


def _learn_center(counts: Floats | None, x: Any) -> State:
    return {"mean": np.average(np.asarray(x, dtype=float), axis=0, weights=counts), "scale": 1.0}


def _learn_standardize(
    counts: Floats | None, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0
) -> State:
    mean = _learn_center(counts, x)["mean"]
    n = len(x) if counts is None else counts.sum()
    variance = _learn_center(counts, (np.asarray(x, dtype=float) - mean) ** 2)["mean"]
    scale = np.sqrt(variance * n / (n - ddof))
    return {"mean": mean if center else 0.0, "scale": scale if rescale else 1.0}


def _shift_and_scale(state: State, x: Any, *_: Any, **__: Any) -> Floats:
    return (np.asarray(x, dtype=float) - state["mean"]) / state["scale"]


def _learn_b_spline(
    counts: Floats | None,
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> State:
    """patsy's knots, at quantiles that count each row with its frequency."""
    x = np.asarray(x, dtype=float).ravel()
    if knots is None and df is not None and (n_inner := df - degree - include_intercept) >= 0:
        shares = np.linspace(0, 1, n_inner + 2)[1:-1]
        knots = np.quantile(x, shares) if counts is None else _quantiles(x, counts, shares)
    options = df, knots, degree, include_intercept, lower_bound, upper_bound
    return from_patsy(patsy.bs).learn(None, np.array([x.min(), x.max()]), *options)


def _quantiles(x: Floats, counts: Floats, shares: Floats) -> Floats:
    order = x.argsort()
    ends = counts[order].cumsum()
    ranks = shares * (ends[-1] - 1)
    low, high = (x[order[ends.searchsorted(r, "right")]] for r in (np.floor(ranks), np.ceil(ranks)))
    return low + (high - low) * (ranks % 1)


def _b_spline(
    state: State,
    x: Any,
    df: Any = None,
    knots: Any = None,
    degree: Any = None,
    include_intercept: bool = False,
    *_: Any,
    **__: Any,
) -> Floats:
    """patsy's basis, in one pass, and continued beyond the outer knots as R continues it."""
    from scipy.interpolate import BSpline  # slow to import

    x, knots, degree = np.asarray(x, dtype=float).ravel(), state["_all_knots"], state["_degree"]
    if outside := np.count_nonzero((x < knots[0]) | (x > knots[-1])):
        warn(
            f"A spline is extrapolated on {count(outside)} outside its range, {knots[0]:g} to "
            f"{knots[-1]:g}. Set `lower_bound` and `upper_bound` in bs() to widen it."
        )
    columns = np.eye(len(knots) - degree - 1)[:, 0 if include_intercept else 1 :]
    return BSpline(knots, columns, degree)(x)


def _cubic_spline_width(
    x: Floats, df: int | None = None, knots: Floats | None = None, *_: object, **__: object
) -> int:
    return int(df or np.size([] if knots is None else knots))


def _b_spline_width(
    x: Floats,
    df: int | None = None,
    knots: Floats | None = None,
    degree: int = 3,
    *_: object,
    **__: object,
) -> int:
    return int(df or _cubic_spline_width(x, None, knots) + degree)


def _tensor_width(*bases: Floats, **_: object) -> int:
    return math.prod(math.prod(np.shape(basis)[1:]) for basis in bases)


TRANSFORMS = {
    "center": Transform(_learn_center, _shift_and_scale),
    "standardize": Transform(_learn_standardize, _shift_and_scale),
    "scale": Transform(_learn_standardize, _shift_and_scale),
    "bs": Transform(_learn_b_spline, _b_spline, _b_spline_width),
    "cc": from_patsy(patsy.cc, _cubic_spline_width),
    "cr": from_patsy(patsy.cr, _cubic_spline_width),
    "te": from_patsy(patsy.te, _tensor_width),
}
