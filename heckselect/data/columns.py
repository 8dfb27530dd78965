"""One column of the caller's data, whatever its dtype, as floats or as labels."""

import datetime
import numbers
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.io.stata import StataMissingValue

from heckselect.data import text
from heckselect.data.value_labels import refuse_labelled_numbers, refuse_partly_labelled
from heckselect.errors import HeckselectError, count, listing
from heckselect.numerics.types import Booleans, Floats, Integers

Kind = Literal["float", "integer", "boolean", "text", "category", "date"]

_LONG = 2**53  # from here up, different integers can be the same float


@dataclass(frozen=True)
class Column:
    """Numbers and booleans are float64, NaN where missing. All else is a Categorical."""

    name: str
    kind: Kind
    values: Any
    missing: Booleans | None  # None where nothing is
    all_finite: bool = False  # True only if known without another look
    is_single: bool = False  # the values were float32
    exact: Integers | None = None  # the values again, if they are integers too long for floats

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.values, np.ndarray)

    def take(self, rows: Booleans | None) -> "Column":
        """The rows of a mask, or all of them."""
        if rows is None:
            return self
        missing = None if self.missing is None else _if_any(self.missing.compress(rows))
        values = self.values.compress(rows) if self.is_numeric else self.values[rows]
        exact = None if self.exact is None else self.exact.compress(rows)
        return replace(self, values=values, missing=missing, exact=exact)

    def series(self, *, exact: bool = False) -> pd.Series:
        """The values as an expression sees them: as floats, which cannot overflow, or `exact`."""
        if exact and self.exact is not None and self.missing is None:
            return pd.Series(self.exact, copy=False)
        if self.kind == "boolean" and self.missing is None:
            return pd.Series(self.values > 0)
        if self.kind in ("text", "date"):
            return pd.Series(self.values.categories.array.take(self.values.codes, allow_fill=True))
        return pd.Series(self.values, copy=False)

    def labels(self) -> pd.Categorical:
        """The values as labels."""
        if not self.is_numeric:
            if self.values.categories.inferred_type.startswith("mixed"):
                _refuse_same_text(self.name, seen_levels(self.values))
            return self.values
        if self.exact is not None:
            labels = pd.Categorical(self.exact)
            if self.missing is not None:
                labels[self.missing] = np.nan
            return labels.remove_unused_categories()
        codes, levels = pd.factorize(self.values, sort=True)
        if len(long := levels[np.isfinite(levels) & (np.abs(levels) >= _LONG)]):
            raise HeckselectError(
                f"`{self.name}` has labels such as {long[0]:.0f} stored as floats, which keep only "
                "16 digits, so different labels may have merged. Read the column as text, or with "
                'dtype="Int64".'
            )
        if self.kind != "float":
            levels = levels.astype(bool if self.kind == "boolean" else np.int64)
        return pd.Categorical.from_codes(codes, pd.Index(levels), validate=False)

    def tidy_labels(self) -> pd.Categorical:
        """The values as labels, after a check that no label is another's misspelling."""
        if not self.is_numeric and len(self.values.categories) <= text.MANY_LABELS:
            text.refuse_lookalikes(self.name, seen_levels(self.values))
        return self.labels()

    def with_categories(self, categories: tuple[Any, ...], ordered: bool) -> "Column":
        """The values as a categorical with the estimation data's order and codes."""
        labels = self.labels()
        if unseen := [level for level in seen_levels(labels) if level not in categories]:
            raise HeckselectError(f"`{self.name}` has the unseen level {listing(unseen)}.")
        values = labels.set_categories(list(categories), ordered)
        return replace(self, kind="category", values=values)

    def numbers(self, where: str, *, strict: bool = True) -> Floats:
        """The values as floats. One that is not a number is an error if `strict`, or else NaN."""
        if self.is_numeric:
            return self.values
        if self.kind == "date":
            raise _date_error(self.name, seen_levels(self.values)[0], where)
        parsed = np.array([*map(text.parse_number, self.values.categories.tolist()), np.nan])
        values = parsed[self.values.codes]
        unreadable = np.isnan(values) & (self.values.codes >= 0)
        if strict and unreadable.any():
            refuse_partly_labelled(self.name, self.values, where)
            raise HeckselectError(
                f"In {where}, `{self.name}` is text: {self.values[unreadable.argmax()]!r} is not "
                f"a number ({count(unreadable.sum())}). Read the file with the right `decimal`, "
                "`thousands` or `na_values`, or convert the column with pd.to_numeric. "
                f"If its values are labels, they need dummies: C({self.name}) in a formula."
            )
        return values

    def interpreted(self, where: str, *, may_be_codes: bool = False) -> "Column":
        """Turn text that stands for numbers or booleans into them. Other text stays labels.

        With `may_be_codes`, a column that could as well be numbers as labels is refused.
        """
        if self.kind == "category" and may_be_codes:
            refuse_labelled_numbers(self.name, self.values, where)
        if self.kind != "text":
            return self
        seen = [str(level).strip() for level in seen_levels(self.values)]
        if dates := list(filter(text.is_date, seen[:20])):
            raise _date_error(self.name, dates[0], where)
        if all(level.lower() in text.TRUTH for level in seen):
            return Column(self.name, "boolean", self.numbers(where), self.missing)
        if not text.are_mostly_numbers(seen):
            return self
        if may_be_codes:
            self._refuse_codes(seen, where)
        return Column(self.name, "float", self.numbers(where), self.missing)

    def _refuse_codes(self, seen: list[str], where: str) -> None:
        categories = self.values.categories
        if all(isinstance(level, str) and level.strip().isdecimal() for level in categories):
            raise codes_error(self.name, "whole numbers", seen[0], where)
        if code := text.with_leading_zero(seen):
            raise codes_error(self.name, "codes", code, where)
        if text.have_one_dotted_shape(seen):
            raise codes_error(self.name, "numbers or codes", seen[0], where)


def read_column(name: str, values: Any) -> Column:
    """Read a Series or a one-dimensional array, leaving it unchanged."""
    if isinstance(values.dtype, pd.ArrowDtype) and str(values.dtype).startswith("dictionary"):
        values = with_sorted_categories(values.array.__arrow_array__().to_pandas())
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _label_column(name, "category", pd.Categorical(values))
    if dtype.kind in "iu":
        column = _numeric_column(name, "integer", as_floats(values))
        return _with_exact(column, values) if dtype.itemsize == 8 else column
    if dtype.kind == "b":
        return _numeric_column(name, "boolean", as_floats(values))
    if dtype.kind == "f":
        column = _numeric_column(name, "float", as_floats(values))
        return replace(column, is_single=True) if dtype.itemsize == 4 else column
    codes, uniques = _factorize(name, values)
    if len(uniques) > text.MANY_LABELS and pd.api.types.infer_dtype(uniques) == "string":
        return _label_column(name, "text", _sorted(codes, uniques, uniques.argsort()))
    levels = uniques.tolist()
    if all(isinstance(level, numbers.Real | Decimal | np.bool_) for level in levels):
        inferred = pd.api.types.infer_dtype(levels)
        kind: Any = inferred if inferred in ("boolean", "integer") else "float"
        column = _numeric_column(name, kind, np.array([*levels, np.nan], dtype=float)[codes])
        return _with_exact(column, values) if kind == "integer" else column
    is_date = dtype.kind in "mM" or isinstance(levels[0], datetime.date | pd.Period)
    order = sorted(range(len(levels)), key=lambda i: levels[i] if is_date else str(levels[i]))
    return _label_column(name, "date" if is_date else "text", _sorted(codes, uniques, order))


def with_sorted_categories(values: pd.Series) -> pd.Series:
    """Polars and Arrow list unordered categories as they appear, which is nobody's choice."""
    if not isinstance(values.dtype, pd.CategoricalDtype) or values.cat.ordered:
        return values
    values = values.cat.remove_unused_categories()
    return values.cat.reorder_categories(values.cat.categories.sort_values())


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


def codes_error(name: str, what: str, example: str, where: str) -> HeckselectError:
    return HeckselectError(
        f"In {where}, `{name}` holds {what} as text, such as {example!r}. Write C({name}) in a "
        "formula if they are labels, or convert them with pd.to_numeric."
    )


def _factorize(name: str, values: Any) -> tuple[Integers, Any]:
    try:
        return pd.factorize(values)
    except TypeError:
        pass
    # read_stata(convert_missing=True) gives objects, which print as Stata shows them: `.a`.
    plain = [str(value) if isinstance(value, StataMissingValue) else value for value in values]
    if not all(map(pd.api.types.is_hashable, plain)):
        raise HeckselectError(f"`{name}` holds lists or other objects, not values.")
    return pd.factorize(pd.Series(plain, dtype=object))


def _with_exact(column: Column, integers: Any) -> Column:
    values = column.values
    # The sum of squares settles nearly every column, in a single pass.
    if values.dot(values) < _LONG**2 or not (np.abs(values) >= _LONG).any():
        return column
    return replace(column, exact=pd.Series(integers).convert_dtypes().fillna(0).to_numpy())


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


def _refuse_same_text(name: str, levels: list[object]) -> None:
    """The number 1 and the text "1" would give two parameters one name."""
    first: dict[str, object] = {}
    for level in levels:
        if (twin := first.setdefault(str(level), level)) is not level:
            raise HeckselectError(
                f"`{name}` has labels that differ only by type: {twin!r} and {level!r}. Make them "
                "the same, for example with .astype(str)."
            )


def _date_error(name: str, value: object, where: str) -> HeckselectError:
    return HeckselectError(
        f"In {where}, `{name}` holds dates, such as {value}. Turn them into a number (the year, "
        f"or days since a start), or write C({name}) for one level per date."
    )
