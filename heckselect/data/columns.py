"""One column of the caller's data, whatever its dtype, as floats or as labels."""

import datetime
import math
import numbers
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pandas as pd

from heckselect.errors import HeckselectError, count, listing
from heckselect.types import Booleans, Floats, Integers

Kind = Literal["float", "integer", "boolean", "text", "category", "date"]

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_DRESSED_NUMBER = re.compile(r"[-+−(]?\s*[$€£¥]?\s*-?[.,]?\d[\d.,'’\s]*(e[+-]?\d+)?\s*[$€£¥%]?\)?")
_DATE = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4})([ T]\d\d?:.*)?")
_MANY = 100_000  # distinct labels, beyond which a Python loop over them is slow
_TRUTH = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class Column:
    """Numbers and booleans are float64, NaN where missing. All else is a Categorical."""

    name: str
    kind: Kind
    values: Any
    missing: Booleans | None  # None where nothing is
    all_finite: bool = False  # True only if known without another look
    is_single: bool = False  # the values were float32

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.values, np.ndarray)

    def take(self, rows: Booleans | None) -> "Column":
        """The rows of a mask, or all of them."""
        if rows is None:
            return self
        missing = None if self.missing is None else _if_any(self.missing.compress(rows))
        values = self.values.compress(rows) if self.is_numeric else self.values[rows]
        return replace(self, values=values, missing=missing)

    def series(self) -> pd.Series:
        """The values as an expression in a formula sees them. Integers cannot overflow."""
        if self.kind == "boolean" and self.missing is None:
            return pd.Series(self.values > 0)
        if self.kind in ("text", "date"):
            return pd.Series(self.values.categories.array.take(self.values.codes, allow_fill=True))
        return pd.Series(self.values, copy=False)

    def labels(self) -> pd.Categorical:
        """The values as labels, after a check that no label is another's misspelling."""
        if not self.is_numeric:
            if len(self.values.categories) <= _MANY:  # more are identifiers, not spellings
                _refuse_lookalikes(self.name, seen_levels(self.values))
            return self.values
        codes, levels = pd.factorize(self.values, sort=True)
        if self.kind != "float":
            levels = levels.astype(bool if self.kind == "boolean" else np.int64)
        return pd.Categorical.from_codes(codes, pd.Index(levels), validate=False)

    def with_categories(self, categories: tuple[Any, ...], ordered: bool) -> "Column":
        """The values as a categorical with the estimation data's order and codes."""
        labels = self.labels()
        if unseen := [level for level in seen_levels(labels) if level not in categories]:
            raise HeckselectError(f"`{self.name}` has the unseen level {listing(unseen)}.")
        return replace(
            self, kind="category", values=labels.set_categories(list(categories), ordered)
        )

    def numbers(self, where: str) -> Floats:
        """The values as floats, or an error that names one which is not a number."""
        if self.is_numeric:
            return self.values
        if self.kind == "date":
            raise _date_error(self.name, seen_levels(self.values)[0], where)
        parsed = np.array([_parse(level) for level in self.values.categories.tolist()] + [np.nan])
        values = parsed[self.values.codes]
        unreadable = np.isnan(values) & (self.values.codes >= 0)
        if unreadable.any():
            raise HeckselectError(
                f"In {where}, `{self.name}` is text: {self.values[unreadable.argmax()]!r} is not "
                f"a number ({count(unreadable.sum())}). Read the file with the right `decimal`, "
                "`thousands` or `na_values`, or convert the column with pd.to_numeric. "
                f"If its values are labels, they need dummies: C({self.name}) in a formula."
            )
        return values

    def interpreted(self, where: str, *, may_be_codes: bool = False) -> "Column":
        """Turn text that stands for numbers or booleans into them. Other text stays labels.

        With `may_be_codes`, text made of whole numbers alone is refused as ambiguous.
        """
        if self.kind != "text":
            return self
        seen = [str(level).strip() for level in seen_levels(self.values)]
        if dates := [text for text in seen[:20] if _DATE.fullmatch(text)]:
            raise _date_error(self.name, dates[0], where)
        if all(text.lower() in _TRUTH for text in seen):
            return Column(self.name, "boolean", self.numbers(where), self.missing)
        probe = seen[:: 1 + len(seen) // 500]
        if 2 * sum(bool(_DRESSED_NUMBER.fullmatch(text.lower())) for text in probe) < len(probe):
            return self
        if may_be_codes and all(
            isinstance(level, str) and level.strip().isdecimal() for level in self.values.categories
        ):
            raise HeckselectError(
                f"In {where}, `{self.name}` holds whole numbers as text, such as {seen[0]!r}. "
                f"Write C({self.name}) if they are labels, or convert them with pd.to_numeric."
            )
        return Column(self.name, "float", self.numbers(where), self.missing)


def read_column(name: str, values: Any) -> Column:
    """Read a Series or a one-dimensional array, leaving it unchanged."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _label_column(name, "category", pd.Categorical(values))
    if dtype.kind in "fiub":
        kinds: dict[str, Kind] = {"f": "float", "b": "boolean"}
        column = _numeric_column(name, kinds.get(dtype.kind, "integer"), as_floats(values))
        return (
            replace(column, is_single=True) if dtype.kind == "f" and dtype.itemsize == 4 else column
        )
    try:
        codes, uniques = pd.factorize(values)
    except TypeError as error:
        raise HeckselectError(f"`{name}` holds lists or other objects, not values.") from error
    if len(uniques) > _MANY and pd.api.types.infer_dtype(uniques) == "string":
        return _label_column(name, "text", _sorted(codes, uniques, uniques.argsort()))
    levels = uniques.tolist()
    if all(isinstance(level, numbers.Real | Decimal | np.bool_) for level in levels):
        inferred = pd.api.types.infer_dtype(levels)
        kind: Any = inferred if inferred in ("boolean", "integer") else "float"
        return _numeric_column(name, kind, np.array([*levels, np.nan], dtype=float)[codes])
    is_date = dtype.kind in "mM" or isinstance(levels[0], datetime.date | pd.Period)
    order = sorted(range(len(levels)), key=lambda i: levels[i] if is_date else str(levels[i]))
    return _label_column(name, "date" if is_date else "text", _sorted(codes, uniques, order))


def as_floats(values: Any) -> Floats:
    """Numbers of any dtype as float64, with NaN for pd.NA. No copy is made of float64."""
    if isinstance(values.dtype, np.dtype):
        return np.asarray(values.values if isinstance(values, pd.Series) else values, dtype=float)
    return values.to_numpy(dtype=float, na_value=np.nan)


def is_all_finite(values: Floats) -> bool:
    return bool(np.isfinite(values).all())


def seen_levels(labels: pd.Categorical) -> list[Any]:
    """The categories that occur, in their order."""
    counts = np.bincount(labels.codes.astype(np.intp) + 1, minlength=len(labels.categories) + 1)
    return labels.categories[counts[1:] > 0].tolist()


def refuse_nonfinite(name: str, values: Floats, where: str) -> None:
    """Refuse inf and NaN among values that are in use. Rows run along the last axis."""
    if not is_all_finite(values):
        bad = ~np.isfinite(np.atleast_2d(values))
        raise HeckselectError(
            f"In {where}, `{name}` is not finite ({np.atleast_2d(values)[bad][0]}) on "
            f"{count(bad.any(axis=0).sum())}. Correct those values, or set them to NaN in the "
            "data to drop the rows."
        )


def _sorted(codes: Integers, uniques: Any, order: Any) -> pd.Categorical:
    ranks = np.full(len(uniques) + 1, -1)
    ranks[order] = np.arange(len(uniques))
    return pd.Categorical.from_codes(ranks[codes], pd.Index(uniques[order]), validate=False)


def _numeric_column(name: str, kind: Kind, values: Floats) -> Column:
    if is_all_finite(values):
        return Column(name, kind, values, None, all_finite=True)
    return Column(name, kind, values, _if_any(np.isnan(values)))


def _label_column(name: str, kind: Kind, labels: pd.Categorical) -> Column:
    # Stata and spreadsheets save a missing label as an empty string.
    blank = [v for v in labels.categories.tolist() if isinstance(v, str) and not v.strip()]
    if blank:
        labels = labels.remove_categories(blank)
    return Column(name, kind, labels, _if_any(labels.codes < 0))


def _if_any(mask: Booleans) -> Booleans | None:
    return mask if mask.any() else None


def _parse(level: object) -> float:
    text = str(level).strip()
    return float(text) if _NUMBER.fullmatch(text) else _TRUTH.get(text.lower(), math.nan)


def _refuse_lookalikes(name: str, levels: list[Any]) -> None:
    spellings: dict[str, Any] = {}
    for level in levels:
        twin = spellings.setdefault(" ".join(str(level).casefold().split()), level)
        if twin is not level:
            raise HeckselectError(
                f"`{name}` has labels that differ only by case, spaces or type: "
                f"{listing([repr(twin), repr(level)])}. Make them the same, for example with "
                ".str.strip().str.lower(), or give them distinct names."
            )


def _date_error(name: str, value: object, where: str) -> HeckselectError:
    return HeckselectError(
        f"In {where}, `{name}` holds dates, such as {value}. Turn them into a number (the year, "
        f"or days since a start), or write C({name}) for one level per date."
    )
