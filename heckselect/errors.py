"""The errors and warnings that a user can cause."""

import contextlib
import importlib
import inspect
import warnings
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from numbers import Integral
from types import ModuleType
from typing import SupportsInt

import numpy as np

_is_silenced = ContextVar("is_silenced", default=False)


class HeckselectError(ValueError):
    """The data, the formula or an option cannot be used. The message says why."""


class SpecificationError(HeckselectError):
    """The data contradict an assumption that the estimate depends on."""


class UnavailableError(HeckselectError, AttributeError):
    """This result has no such attribute, though others do. `hasattr` gives False for it."""


class HeckselectWarning(UserWarning):
    """A result was returned, but something about it needs attention."""


class ConvergenceWarning(HeckselectWarning):
    """The optimiser stopped short of a maximum."""


class BoundaryWarning(HeckselectWarning):
    """A correlation reached ±1, or a coefficient has no finite estimate."""


class NormalityWarning(HeckselectWarning):
    """A maximum-likelihood fit rests on normal errors, and a test rejects them."""


class MissingExtraError(HeckselectError, ImportError):
    """A feature needs an optional dependency that is not installed."""


def warn(message: str, category: type[HeckselectWarning] = HeckselectWarning) -> None:
    """Warn at the first line outside this package, which is the caller's own."""
    if _is_silenced.get():
        return
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("heckselect.", "contextlib")):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drop this thread's calls of `warn`. A warnings filter would act on every thread."""
    token = _is_silenced.set(True)
    try:
        yield
    finally:
        _is_silenced.reset(token)


def check_choice(option: str, value: object, valid: Collection[str]) -> None:
    """Refuse a value that is not one of `valid`."""
    if not isinstance(value, str) or value not in valid:
        raise HeckselectError(f"Unknown {option} {value!r}. Use one of: {listing(valid, 50)}.")


def check_count(option: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise HeckselectError(f"`{option}` must be a whole number from {least} up, not {value!r}.")


def check_flag(option: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise HeckselectError(f"`{option}` must be True or False, not {value!r}.")


def check_keywords(where: str, given: Collection[str], valid: Collection[str]) -> None:
    """Refuse keywords that would otherwise be ignored."""
    if unknown := [name for name in given if name not in valid]:
        advice = f"The valid ones are: {listing(valid, 50)}." if valid else "It takes none."
        raise HeckselectError(f"Unknown keyword {listing(unknown)} for {where}. {advice}")


def listing(items: Collection[object], most: int = 8) -> str:
    """Quote the first few items for a message."""
    shown = ", ".join(f"`{item}`" for item in list(items)[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def count(number: SupportsInt, noun: str = "row") -> str:
    """A number with its noun: 1 row, or 1,200 rows."""
    return f"{int(number):,} {noun}{'' if number == 1 else 's'}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This feature needs {error.name}. In your clone of heckselect, "
            f'run: pip install ".[{extra}]"'
        ) from error
