"""The values that a stored formula may hold, and how large they are."""

import datetime
import itertools
import math
import re
from collections.abc import Iterable
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

MAX_VALUES = 1_000_000  # in an equation's constants, and in one step beyond what its rows allow
MAX_TEXT = 10_000  # characters
_MAX_BITS = 1024  # of an integer, which is the range of a float
_CHARACTERS_PER_VALUE = 8

Array = np.ndarray | pd.Series | pd.DataFrame | pd.Index | pd.api.extensions.ExtensionArray
Time = datetime.date | datetime.timedelta | pd.Period
_Single = Number | np.generic | Time | pd.Interval | pd.CategoricalDtype | re.Pattern | None


class NotAllowedError(Exception):
    """The reason why a term cannot be in a file. Whoever catches it names the term."""


def count_values(value: object) -> int:
    """How many values this holds. Anything but numbers, text, dates and their like is refused."""
    if isinstance(value, str):
        refuse_long_text(len(value))
        return text_size(len(value))
    if isinstance(value, int) and value.bit_length() > _MAX_BITS:
        raise NotAllowedError("it has an integer beyond the range of a float")
    if isinstance(value, _Single) or value is pd.NA:
        return 1
    if isinstance(value, list | tuple | set | frozenset):
        return 1 + sum(map(count_values, value))
    if isinstance(value, dict):
        return count_values(list(value)) + count_values(list(value.values()))
    if isinstance(value, slice):
        return count_values([value.start, value.stop, value.step])
    if isinstance(value, range):
        return len(value)
    if isinstance(value, Array):
        if value.ndim > 2:
            raise NotAllowedError("it has an array with more than two axes")
        return cells(value.shape)
    raise NotAllowedError(f"it computes with a `{type(value).__name__}`, which is not data")


def refuse_irregular(value: object) -> None:
    """Refuse arrays whose size hides the work that the next step would do on them."""
    if isinstance(value, pd.Series) and not value.index.is_unique:  # pandas would pair them all
        raise NotAllowedError("it repeats rows")
    if not all(map(pd.api.types.is_scalar, _objects_in(value))):
        raise NotAllowedError("it puts a list or the like in one cell of an array")


def refuse_above(size: float, most: int) -> None:
    if size > most:
        raise NotAllowedError(f"it needs more than {most:,} values at once")


def refuse_long_text(length: float) -> None:
    if length > MAX_TEXT:
        raise NotAllowedError(f"it can make text of more than {MAX_TEXT:,} characters")


def cells(shape: Iterable[int]) -> int:
    """An empty axis counts as one, since the other axes still cost time and memory."""
    return math.prod(max(length, 1) for length in shape)


def text_size(length: int) -> int:
    return 1 + length // _CHARACTERS_PER_VALUE


def shape_of(value: object) -> tuple[int, ...]:
    """The shape that NumPy would give it, found without making the array."""
    if isinstance(value, list | tuple):
        return (len(value), *joint_shape(value))
    if isinstance(value, range):
        return (len(value),)
    return value.shape if isinstance(value, Array) else ()


def joint_shape(values: Iterable[object]) -> tuple[int, ...]:
    """The shape to which the values broadcast, if they do."""
    last_axis_first = (shape[::-1] for shape in set(map(shape_of, values)))
    return tuple(map(max, itertools.zip_longest(*last_axis_first, fillvalue=1)))[::-1]


def longest_text(value: object) -> int:
    if isinstance(value, str):
        return len(value)
    if isinstance(value, np.ndarray) and value.dtype.kind == "U":
        return value.itemsize // np.dtype("U1").itemsize
    if isinstance(value, list | tuple):
        return max(map(longest_text, value), default=0)
    return max((len(item) for item in _objects_in(value) if isinstance(item, str)), default=0)


def as_numbers(value: Any) -> Any:
    """Python's text and integers grow without limit when multiplied, and NumPy's numbers do not."""
    if value is None or isinstance(value, Time):
        return value
    values = value if hasattr(value, "dtype") else np.asarray(value)
    if values.dtype.kind in "biufmM":
        return value
    if values.dtype.kind == "U":
        raise NotAllowedError("it does arithmetic on text")
    return values.astype(float)


def _objects_in(value: Any) -> Iterable[object]:
    """The Python objects in an array, such as its text."""
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        return dtype.categories
    if isinstance(value, Array) and dtype is not None and dtype.kind == "O":
        return np.asarray(value, dtype=object).ravel()
    return ()
