"""The table of everything that a stored formula can do.

Each entry lists the parameters that may be given. Those that write in place, run a callable or
look one up by name are left out.
"""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from heckselect.formula.evaluate import OPERATORS as PLAIN_OPERATORS
from heckselect.formula.functions import identity
from heckselect.storage.formulas import patterns, sizes
from heckselect.storage.formulas.plain import (
    MAX_VALUES,
    Array,
    NotAllowedError,
    Time,
    as_numbers,
    count_values,
    refuse_above,
    refuse_irregular,
    shape_of,
)
from heckselect.storage.formulas.sizes import Arguments

_MOST_BINS = 10_000
_MOST_DIGITS = 400  # beyond those of any float
_DTYPE = re.compile(
    r"bool|boolean|str|string|object|category|([Uu]?[Ii]nt|[Ff]loat)(8|16|32|64)?|double"
    r"|[iuf][1248]|(datetime|timedelta)64\[\w{1,2}\]"
)


@dataclass(frozen=True)
class Operation:
    function: Callable[..., Any]
    parameters: str  # as in a signature: those after a `*` are given by name only
    size: Callable[[Arguments], int] = sizes.broadcast
    check: Callable[[Arguments], None] | None = None

    def named(self, arguments: tuple[Any, ...], keywords: Arguments) -> dict[str, Any]:
        """The arguments by the names of their parameters."""
        positional = self.parameters.partition("*")[0].split()
        if len(arguments) > len(positional):
            raise NotAllowedError("it gives a function more arguments than a file may")
        given = dict(zip(positional, arguments, strict=False))
        for name in keywords:
            if name in given or name not in self.parameters.split():
                raise NotAllowedError(f"it passes `{name}=`")
        return given | dict(keywords)

    def check_arguments(self, given: Arguments) -> None:
        """Check those that are known: the constants when loading, and all when predicting."""
        for name, value in given.items():
            if name in _PARAMETER_CHECKS:
                _PARAMETER_CHECKS[name](value)
        if self.check is not None:
            self.check(given)


@dataclass(frozen=True)
class Step:
    """An operation that takes and gives plain values, no more of them than its rows allow."""

    operation: Operation
    most_per_row: int

    def __call__(self, n_rows: int, /, *arguments: Any, **keywords: Any) -> Any:
        most = MAX_VALUES + n_rows * self.most_per_row
        given = self.operation.named(arguments, keywords)
        refuse_above(count_values(list(given.values())), most)
        self.operation.check_arguments(given)
        refuse_above(self.operation.size(given), most)
        value = self.operation.function(*arguments, **keywords)
        refuse_above(count_values(value), most)
        refuse_irregular(value)
        return value


def _check_dtype(dtype: object) -> None:
    """A type such as "U1000000000" would give each row that much room."""
    is_listed = isinstance(dtype, str) and _DTYPE.fullmatch(dtype)
    if not (is_listed or isinstance(dtype, pd.CategoricalDtype)):
        raise NotAllowedError(f"it converts to the type {dtype!r}")


def _check_digits(digits: Any) -> None:
    if digits is not None and abs(operator.index(digits)) > _MOST_DIGITS:
        raise NotAllowedError(f"it rounds to {digits} digits")


def _check_flags(flags: object) -> None:
    """Other flags change how a pattern is read, and so how long it can take."""
    if flags not in (0, re.IGNORECASE):
        raise NotAllowedError("its pattern has a flag other than re.IGNORECASE")


def _check_bins(bins: Any) -> None:
    refuse_above(count_values(bins) if shape_of(bins) else bins, _MOST_BINS)


_PARAMETER_CHECKS: dict[str, Callable[[Any], None]] = {
    "dtype": _check_dtype,
    "bins": _check_bins,
    "flags": _check_flags,
    **dict.fromkeys(("decimals", "ndigits", "precision"), _check_digits),
}


def _on_numbers(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    return function(*map(as_numbers, arguments), **keywords)


def _summary(function: Callable[..., Any], /, a: Any, *arguments: Any, **keywords: Any) -> Any:
    return function(as_numbers(a), *arguments, **keywords)


def _ufunc(function: np.ufunc, /, *arguments: Any, **keywords: Any) -> Any:
    if "out" in keywords:  # a copy, so that np.divide(a, b, out=..., where=...) changes nothing
        keywords["out"] = np.array(as_numbers(keywords["out"]))
    if function not in (np.equal, np.not_equal):
        arguments = tuple(map(as_numbers, arguments))
    return function(*arguments, **keywords)


def _nan_to_num(x: Any, copy: bool = True, *arguments: Any, **keywords: Any) -> Any:
    return np.nan_to_num(x, True, *arguments, **keywords)


def _operator(kind: type[ast.AST], /, *operands: Any) -> Any:
    return PLAIN_OPERATORS[kind](*operands)


def _attribute(path: str, /, owner: Any) -> Any:
    """`path` comes from the tables below, and never from a file."""
    if isinstance(owner, int | float):  # a stored summary, which was a NumPy number
        owner = np.asarray(owner)[()]
    if not isinstance(owner, Array | np.number | np.bool_ | Time):
        raise NotAllowedError(f"it takes `.{path}` of a `{type(owner).__name__}`")
    return operator.attrgetter(path)(owner)


def _method(path: str, /, owner: Any, *arguments: Any, **keywords: Any) -> Any:
    return _attribute(path, owner)(*arguments, **keywords)


def _map_function(function: Callable[..., Any], /, owner: Any, **keywords: Any) -> Any:
    return _method("map", owner, function, **keywords)


def _at_most_one_axis(value: Any) -> Any:
    if len(shape_of(value)) > 1:
        raise NotAllowedError("it has a matrix where a column or a number belongs")
    return value


def _ufunc_operation(function: np.ufunc) -> Operation:
    inputs = " ".join(f"x{i}" for i in range(function.nin))
    return Operation(partial(_ufunc, function), f"{inputs} * out where dtype")


def _methods(paths: str, parameters: str = "", **options: Any) -> dict[str, Operation]:
    return {
        path: Operation(partial(_method, path), f"self {parameters}", **options)
        for path in paths.split()
    }


def mapping_with(function: Callable[..., Any]) -> Operation:
    """`.map(function)`, for a function from `ON_ONE_VALUE` or from the caller."""
    return Operation(partial(_map_function, function), "self * na_action")


_UFUNCS = {f"np.{name}": f for name, f in vars(np).items() if isinstance(f, np.ufunc)}
_UFUNCS |= {name: getattr(np, name) for name in ("abs", "exp", "log", "log1p", "log2", "log10")}
_UFUNCS |= {"sqrt": np.sqrt}
_ON_ONE_TEXT: dict[str, Callable[..., str]] = {
    "lower": str.lower,
    "strip": str.strip,
    "upper": str.upper,
}
_SUMMARIES: dict[Callable[..., Any], str] = {
    np.max: "a axis * keepdims",
    np.mean: "a axis * keepdims",
    np.median: "a axis * keepdims",
    np.min: "a axis * keepdims",
    np.std: "a axis * ddof keepdims",
    np.percentile: "a q axis * method keepdims",
    np.quantile: "a q axis * method keepdims",
}

# By the names that files use.
FUNCTIONS: dict[str, Operation] = {
    **{name: _ufunc_operation(function) for name, function in _UFUNCS.items()},
    **{
        f"np.{function.__name__}": Operation(partial(_summary, function), names, sizes.quantiles)
        for function, names in _SUMMARIES.items()
    },
    **{kind.__name__: Operation(kind, "x", sizes.unchanged) for kind in (bool, float, int, str)},
    "I": Operation(identity, "value", sizes.separate),
    "list": Operation(list, "iterable", sizes.unchanged),
    "range": Operation(range, "start stop step"),
    "round": Operation(round, "number ndigits"),
    "np.clip": Operation(np.clip, "a a_min a_max * min max"),
    "np.column_stack": Operation(np.column_stack, "tup", sizes.stacked),
    "np.digitize": Operation(np.digitize, "x bins right", sizes.separate),
    "np.isin": Operation(np.isin, "element test_elements assume_unique invert", sizes.separate),
    "np.linspace": Operation(np.linspace, "start stop num endpoint * dtype", sizes.spaced),
    "np.nan_to_num": Operation(_nan_to_num, "x copy nan posinf neginf"),
    "np.round": Operation(np.round, "a decimals"),
    "np.select": Operation(np.select, "condlist choicelist default"),
    "np.where": Operation(np.where, "condition x y"),
    "pd.cut": Operation(
        pd.cut,
        "x bins right labels retbins precision include_lowest duplicates ordered",
        sizes.separate,
    ),
    "pd.isna": Operation(pd.isna, "obj"),
    "pd.notna": Operation(pd.notna, "obj"),
    "pd.to_numeric": Operation(pd.to_numeric, "arg errors downcast"),
}

METHODS: dict[str, Operation] = {
    **_methods("abs isna isnull notna notnull str.len str.lower str.upper"),
    **{name: Operation(function, "self") for name, function in _ON_ONE_TEXT.items()},
    **_methods("astype", "dtype * errors"),
    **_methods("between", "left right inclusive"),
    **_methods("clip", "lower upper * min max"),
    **_methods("fillna", "value"),
    **_methods("mask where", "cond other"),
    **_methods("round", "decimals"),
    **_methods("dt.round", "freq"),
    **_methods("isin", "values", size=sizes.unchanged),
    **_methods("map", "arg na_action * func", size=sizes.unchanged),
    **_methods(
        "replace", "to_replace value * regex", size=sizes.unchanged, check=patterns.check_replace
    ),
    **_methods("str.strip", "to_strip", size=sizes.unchanged),
    **_methods("str.startswith str.endswith", "pat na", size=sizes.unchanged),
    **_methods(
        "str.contains",
        "pat case flags na regex",
        size=sizes.unchanged,
        check=patterns.check_contains,
    ),
    **_methods(
        "str.replace",
        "pat repl n case flags regex",
        size=sizes.unchanged,
        check=patterns.check_text_replace,
    ),
    **{
        name: Operation(
            partial(_summary, partial(_method, name)), "self axis * ddof skipna keepdims"
        )
        for name in ("max", "mean", "median", "min", "std", "sum", "var")
    },
    "quantile": Operation(partial(_method, "quantile"), "self q interpolation", sizes.quantiles),
}

_CALENDAR = ("day", "dayofweek", "hour", "month", "quarter", "year")
ATTRIBUTES: dict[str, Operation] = {
    path: Operation(partial(_attribute, path), "self")
    for path in ("values", "codes", "cat.codes", *_CALENDAR, *(f"dt.{part}" for part in _CALENDAR))
}

OPERATORS: dict[type[ast.AST], Operation] = {
    **{kind: Operation(partial(_operator, kind), "a") for kind in (ast.UAdd, ast.USub, ast.Invert)},
    **{
        kind: Operation(partial(_operator, kind), "a b")
        for kind in (ast.Sub, ast.Div, ast.FloorDiv, ast.Pow, ast.BitAnd, ast.BitOr)
    },
    **{
        kind: Operation(partial(_on_numbers, partial(_operator, kind)), "a b", size)
        for kind, size in (
            (ast.Mult, sizes.multiplied),
            (ast.Mod, sizes.broadcast),
            (ast.MatMult, sizes.broadcast),
        )
    },
    ast.Add: Operation(partial(_operator, ast.Add), "a b", sizes.added),
}

SUBSCRIPT = Operation(operator.getitem, "self key", sizes.indexed)
TEXT_SUBSCRIPT = Operation(partial(_method, "str.__getitem__"), "self key", sizes.unchanged)
AT_MOST_ONE_AXIS = Operation(_at_most_one_axis, "value")

# What `.map` or a function of the caller's may be given. Each takes one value and makes one.
ON_ONE_VALUE: dict[str, Callable[..., Any]] = {
    **{name: function for name, function in _UFUNCS.items() if function.nin == 1},
    **{function.__name__: function for function in (bool, float, int, round, str)},
    **{f"str.{name}": function for name, function in _ON_ONE_TEXT.items()},
    "pd.isna": pd.isna,
    "pd.notna": pd.notna,
}
