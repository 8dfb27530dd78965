"""How many values a step will make, found from its arguments before it runs."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from heckselect.storage.formulas.plain import (
    Array,
    cells,
    count_values,
    joint_shape,
    longest_text,
    refuse_long_text,
    shape_of,
    text_size,
)

Arguments = Mapping[str, Any]  # by the names of their parameters


def unchanged(given: Arguments) -> int:
    """For a step that makes no more than it is given, which has been counted already."""
    return 0


def broadcast(given: Arguments) -> int:
    return cells(joint_shape(given.values())) * _cell_size(given)


def separate(given: Arguments) -> int:
    """For a step that makes an array of each argument, and does not broadcast them."""
    return sum(cells(shape_of(value)) for value in given.values()) * _cell_size(given)


def stacked(given: Arguments) -> int:
    return sum(cells(shape_of(part)) for part in given["tup"]) * _cell_size(given)


def added(given: Arguments) -> int:
    refuse_long_text(sum(longest_text(value) for value in given.values()))
    return broadcast(given)


def multiplied(given: Arguments) -> int:
    for items, times in itertools.permutations(given.values()):
        if isinstance(items, list | tuple) and not shape_of(times):
            return count_values(items) * int(times)
    return broadcast(given)


def spaced(given: Arguments) -> int:
    return broadcast(given) * int(given.get("num", 50))


def quantiles(given: Arguments) -> int:
    shares = given.get("q")
    shape = shape_of(given["a"] if "a" in given else given["self"])
    per_share = cells(shape) if len(shape) > 1 else 1
    return per_share * cells(shape_of(shares)) + separate(given)


def indexed(given: Arguments) -> int:
    """Arrays in the key broadcast together, and each axis that is sliced multiplies that."""
    owner, key = given["self"], given["key"]
    if not isinstance(owner, Array):
        return 0
    parts = [part for part in (key if isinstance(key, tuple) else (key,)) if part is not None]
    axes = itertools.zip_longest(owner.shape, parts[: owner.ndim], fillvalue=slice(None))
    sliced = [length for length, part in axes if isinstance(part, slice)]
    is_mask = getattr(key, "dtype", None) == np.dtype(bool)
    picked = () if is_mask else joint_shape(parts)
    return cells([*sliced, *picked]) * _cell_size(given)  # type: ignore[list-item]


def _cell_size(given: Arguments) -> int:
    """NumPy gives every cell of a text array the room of the longest."""
    written = [v for v in given.values() if not isinstance(v, Array) or _is_fixed_width(v)]
    return text_size(longest_text(written))


def _is_fixed_width(values: Array) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "U"
