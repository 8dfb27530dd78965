"""The four ways of saying which rows belong to which domain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from heckselect.data.columns import Column, seen_levels
from heckselect.errors import HeckselectError, listing, warn
from heckselect.types import Booleans, Integers

WHERE = "the selection"
Missing = dict[str, Booleans]  # the rows on which each variable is missing, if it ever is


@dataclass(frozen=True)
class Indicators:
    """One 0/1 column per domain. A row may be in several."""

    domains: tuple[str, ...]
    flags: tuple[Booleans, ...]
    missing: Missing

    @property
    def selected(self) -> Booleans:
        return np.logical_or.reduce(self.flags) if len(self.flags) > 1 else self.flags[0]

    def members(self, selected: Booleans) -> tuple[Integers, ...]:
        return tuple((flag & selected).nonzero()[0] for flag in self.flags)


@dataclass(frozen=True)
class Labels:
    """One domain per label. The code −1 marks an unselected row."""

    domains: tuple[str, ...]
    codes: Integers
    missing: Missing

    @property
    def selected(self) -> Booleans:
        return self.codes >= 0

    def members(self, selected: Booleans) -> tuple[Integers, ...]:
        positions = selected.nonzero()[0]
        codes = self.codes[positions]
        ends = np.bincount(codes, minlength=len(self.domains)).cumsum()
        return tuple(np.split(positions[codes.argsort(kind="stable")], ends[:-1]))


Membership = Indicators | Labels


def read_membership(
    columns: Sequence[Column], outcome: Sequence[Column], *, as_labels: bool = False
) -> Membership:
    """Interpret the left side of the selection equation, given the outcome's raw columns."""
    if not columns:
        return Indicators(("selected",), (_observed(outcome),), {})
    flags = [] if as_labels else [_flag(column) for column in columns]
    if as_labels or (len(columns) == 1 and flags[0] is None):
        return _from_labels(columns[0], outcome, as_labels)
    membership = _from_indicators(columns, flags)
    if len(columns) == 1 and len(outcome) == 1:
        _warn_of_ignored_outcomes(columns[0], membership.selected, outcome[0])
    return membership


def membership_in(
    whole: Membership, columns: Sequence[Column], outcome: Sequence[Column]
) -> Membership:
    """The memberships in a part of the data, given the kind and the domains of the whole."""
    if isinstance(whole, Indicators):
        return (
            _from_indicators(columns, list(map(_flag, columns)))
            if columns
            else read_membership(columns, outcome)
        )
    labels, known = columns[0].labels(), {name: k for k, name in enumerate(whole.domains)}
    recoding = [known.get(label_name(level), -1) for level in labels.categories.tolist()]
    return Labels(whole.domains, np.array([*recoding, -1])[labels.codes], {})


def missing_in(columns: Sequence[Column]) -> Missing:
    return {column.name: column.missing for column in columns if column.missing is not None}


def label_name(level: object) -> str:
    """A domain's name. A column of whole numbers turns to floats when one is missing."""
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def _observed(outcome: Sequence[Column]) -> Booleans:
    observed = np.ones(len(outcome[0].values), dtype=bool)
    for missing in missing_in(outcome).values():
        observed &= ~missing
    return observed


def _flag(column: Column) -> Booleans | None:
    """Where a 0/1 column is 1, or None if it holds anything else."""
    if not column.is_numeric:
        if len(levels := seen_levels(column.values)) > 20:
            return None
        spellings = {str(level).strip().lower() for level in levels}
        if spellings.isdisjoint({"0", "1"}) and not spellings <= {"0.0", "1.0", "true", "false"}:
            return None
        if not spellings <= {"0", "1", "0.0", "1.0", "true", "false", "."}:
            return None
    values = column.numbers(WHERE)
    flag = values == 1
    known = np.count_nonzero(flag) + np.count_nonzero(values == 0)
    unknown = 0 if column.missing is None else np.count_nonzero(column.missing)
    return flag if known + unknown == len(values) else None


def _from_indicators(columns: Sequence[Column], flags: list[Booleans | None]) -> Indicators:
    for column, flag in zip(columns, flags, strict=True):
        if flag is None:
            raise HeckselectError(
                f"With several selection indicators each must be 0/1 or boolean, but "
                f"`{column.name}` holds {listing(seen_levels(column.labels()), 4)}. For one "
                f"domain per label, write `{column.name}` alone."
            )
    domains = tuple(column.name for column in columns)
    if len(set(domains)) < len(domains):
        raise HeckselectError(f"A selection indicator is given twice among {listing(domains)}.")
    return Indicators(domains, tuple(f for f in flags if f is not None), missing_in(columns))


def _from_labels(column: Column, outcome: Sequence[Column], is_marked: bool) -> Labels:
    labels = column.labels()
    levels, codes = labels.categories.tolist(), labels.codes
    observed = _observed(outcome) & (codes >= 0)
    is_domain = np.bincount(codes[observed], minlength=len(levels)) > 0
    # Among many labels marked by C(), a constant outcome is taken to be real.
    if len(outcome) == 1 and (is_domain.sum() == 2 or (is_domain.sum() > 2 and not is_marked)):
        _refuse_filler(column.name, levels, codes[observed], outcome[0].take(observed))
    renumbered = np.append(np.where(is_domain, is_domain.cumsum() - 1, -1), -1).astype(codes.dtype)
    domains = tuple(label_name(levels[k]) for k in is_domain.nonzero()[0])
    return Labels(domains, renumbered[codes], {})


def _refuse_filler(name: str, levels: list[object], codes: Integers, outcome: Column) -> None:
    """Refuse a label that means "not selected", which shows as one constant outcome."""
    values = _comparable(outcome)
    ranges = pd.Series(values).groupby(codes).agg(["min", "max", "size"])
    varied = ranges.index[ranges["min"] < ranges["max"]]
    constant = ranges[(ranges["min"] == ranges["max"]) & (ranges["size"] > 1)]
    if varied.empty or constant.empty:
        return
    code = constant["size"].idxmax()
    # Among many domains, a discrete outcome can be constant in one by chance.
    share = np.mean(values[np.isin(codes, varied)] == constant["min"][code])
    if len(ranges) == 2 or share ** constant["size"][code] < 1e-8:
        raise HeckselectError(
            f"Each label of `{name}` would be a domain, but `{outcome.name}` is always "
            f"{outcome.values[np.argmax(codes == code)]} under {levels[code]!r}, which looks like "
            f"a filler. To select rows, write `{name} == {_literal(levels[varied[0]])}`. To keep "
            "the labels, set the outcome to NaN where it was not observed."
            + f" If it was, write C({name})."
            * (len(ranges) > 2)
        )


def _warn_of_ignored_outcomes(indicator: Column, selected: Booleans, outcome: Column) -> None:
    unselected = ~selected & _observed([indicator, outcome])
    values = _comparable(outcome)
    ignored = values[unselected]
    if not ignored.size or ignored.min() == ignored.max():
        return
    # Fillers such as 0 and −99 can be mixed, so only values that look real count.
    real = values[selected & _observed([outcome])]
    ignored = ignored[
        (ignored >= real.min(initial=np.inf)) & (ignored <= real.max(initial=-np.inf))
    ]
    if not outcome.is_numeric:
        ignored = ignored[np.isin(ignored, real)]
    if ignored.size and ignored.min() < ignored.max():
        warn(
            f"`{outcome.name}` varies on rows where `{indicator.name}` is 0. Those rows are "
            "unselected, so their outcomes are ignored."
            + f" If 0 and 1 label two domains, write C({indicator.name})."
            * indicator.name.isidentifier()
        )


def _comparable(column: Column) -> np.ndarray:
    return column.values if column.is_numeric else column.values.codes.astype(float)


def _literal(level: object) -> str:
    return f'"{level}"' if isinstance(level, str) else label_name(level)
