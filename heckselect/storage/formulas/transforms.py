"""The built-in transforms, with what they learned taken from a file and checked."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from heckselect.formula.transforms import TRANSFORMS, State
from heckselect.storage.formulas import sizes
from heckselect.storage.formulas.operations import Operation
from heckselect.storage.formulas.plain import NotAllowedError, cells, shape_of
from heckselect.storage.formulas.sizes import Arguments

_MOST_MARGINS = 16  # of a tensor product
_MOST_DEGREE = 100


def stored_transform(name: str, state: State, most_columns: int) -> Operation:
    """Only the entries named here reach the transform, so a file sets no other attribute."""
    numbers = partial(_numbers, state, most_columns)
    kept: State
    size: Callable[[Arguments], int]
    match name:
        case "center" | "standardize" | "scale":
            kept = {"mean": numbers("mean", (0, 1)), "scale": numbers("scale", (0, 1))}
            parameters, size = "x center rescale ddof", partial(_shifted_size, kept)
        case "bs":
            kept = {"_all_knots": numbers("_all_knots", (1,)), "_degree": state["_degree"]}
            if kept["_degree"] not in range(min(len(kept["_all_knots"]) // 2, _MOST_DEGREE + 1)):
                raise NotAllowedError("the degree of its spline does not fit the knots")
            parameters = "x df knots degree include_intercept lower_bound upper_bound"
            size = partial(_spline_size, len(kept["_all_knots"]))
        case "cr" | "cc":
            kept = {"_all_knots": numbers("_all_knots", (1,))} | _constraints(state, most_columns)
            parameters = "x df knots lower_bound upper_bound constraints"
            size = partial(_spline_size, len(kept["_all_knots"]))
        case "te":
            kept, size = _constraints(state, most_columns), _tensor_size
            parameters = " ".join(f"x{i}" for i in range(_MOST_MARGINS)) + " * constraints"
        case _:
            raise NotAllowedError(f"a file cannot hold what `{name}` learns")
    return Operation(partial(TRANSFORMS[name].apply, kept), parameters, size)


def _numbers(state: State, most: int, key: str, n_axes: tuple[int, ...]) -> Any:
    value = state[key]
    is_numeric = isinstance(value, int | float) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "iuf"
    )
    if not is_numeric or np.ndim(value) not in n_axes or max(np.shape(value), default=0) > most:
        raise NotAllowedError(f"what its transform learned (`{key}`) does not fit the term")
    return value


def _constraints(state: State, most: int) -> State:
    if state["_constraints"] is None:
        return {}
    return {"_constraints": _numbers(state, most, "_constraints", (2,))}


def _shifted_size(state: State, given: Arguments) -> int:
    return sizes.broadcast({"x": given["x"], **state})


def _spline_size(n_knots: int, given: Arguments) -> int:
    return cells(shape_of(given["x"])) * n_knots


def _tensor_size(given: Arguments) -> int:
    shapes = [shape_of(value) or (1,) for name, value in given.items() if name != "constraints"]
    return max(shape[0] for shape in shapes) * math.prod(cells(shape[1:]) for shape in shapes)
