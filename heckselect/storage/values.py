"""Plain values as JSON, with arrays kept beside it."""

import datetime
from typing import Any, Protocol

import numpy as np
import pandas as pd

from heckselect.errors import HeckselectError

Arrays = dict[str, Any]


class ArraySource(Protocol):
    def __getitem__(self, name: str, /) -> np.ndarray: ...


class UnsavableError(HeckselectError):
    """A value has no form in the file."""


def encode(value: Any, arrays: Arrays) -> Any:
    """A JSON object always stands for a tagged value: {tag: content}."""
    match value:
        case np.bool_() | np.number() | np.str_():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [encode(item, arrays) for item in value]
        case tuple():
            return {"tuple": encode(list(value), arrays)}
        case dict():
            return {"dict": encode([list(item) for item in value.items()], arrays)}
        case np.ndarray() if value.dtype.kind in "biufU":
            arrays[name := f"array{len(arrays)}"] = value
            return {"array": name}
        case pd.Interval():
            return {"interval": encode([value.left, value.right, value.closed], arrays)}
        case pd.Period():
            return {"period": [value.ordinal, value.freqstr]}
        case datetime.datetime():
            return {"timestamp": value.isoformat()}
        case datetime.date():
            return {"date": value.isoformat()}
    raise UnsavableError(f"A value of type {type(value).__name__} cannot be saved: {value!r}.")


def decode(value: Any, arrays: ArraySource) -> Any:
    match value:
        case list():
            return [decode(item, arrays) for item in value]
        case {"tuple": list(items)}:
            return tuple(decode(items, arrays))
        case {"dict": list(items)}:
            return dict(decode(items, arrays))
        case {"array": str(name)}:
            return arrays[name]
        case {"interval": parts}:
            return pd.Interval(*decode(parts, arrays))
        case {"period": [int(ordinal), str(frequency)]}:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case {"timestamp": "NaT"}:
            return pd.NaT
        case {"timestamp": text}:
            datetime.datetime.fromisoformat(text)  # pandas alone would also look up named zones
            return pd.Timestamp(text)
        case {"date": text}:
            return datetime.date.fromisoformat(text)
        case dict():
            raise ValueError(f"unknown tag {list(value)}")
    return value


def as_loaded(value: Any) -> Any:
    """The value as it comes back from a file."""
    arrays: Arrays = {}
    return decode(encode(value, arrays), arrays)
