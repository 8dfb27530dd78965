"""The outcomes under each label of the selection. Tallies of parts of the data add up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from heckselect.data.columns import Column
from heckselect.data.limits import refuse_too_many_domains
from heckselect.errors import HeckselectError
from heckselect.numerics.types import Booleans, Floats

SWAP_ADVICE = "The outcome equation comes first, unlike in R: swap the two equations."
_VALUES_KEPT = 20
_MOST_FRACTIONS = 20  # more fractional labels than this are measurements


@dataclass(frozen=True)
class Tally:
    """Some rows' outcomes. `counts` has the commonest values, and a few from lowest to highest."""

    n_rows: int = 0
    n_observed: int = 0
    counts: Counter[object] = field(default_factory=Counter)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.n_rows + other.n_rows,
            self.n_observed + other.n_observed,
            self.counts + other.counts,
        )

    @property
    def varies(self) -> bool:
        return len(self.counts) > 1

    @property
    def is_constant(self) -> bool:
        return len(self.counts) == 1

    @property
    def commonest(self) -> object:
        return self.counts.most_common(1)[0][0]

    def share(self, value: object) -> float:
        """Among the observed outcomes."""
        return self.counts[value] / max(self.n_observed, 1)


@dataclass(frozen=True)
class Tallies:
    selection: str  # the two columns' names
    outcome: str
    by_label: dict[object, Tally]  # the labels that occur, in their order
    without_label: Tally


def tally_outcomes(selection: Column, outcome: Sequence[Column], *, is_marked: bool) -> Tallies:
    """An outcome that is made from several columns is judged by the first."""
    labels, first = selection.labels(), outcome[0]
    observed = complete(outcome, len(labels))
    groups = labels.codes + 1  # 0 is a missing label
    n_rows = np.bincount(groups, minlength=len(labels.categories) + 1)
    observed_groups = groups.compress(observed)
    n_observed = np.bincount(observed_groups, minlength=len(n_rows))
    if selection.is_numeric and not is_marked:
        _refuse_measurement(selection.name, np.asarray(labels.categories, dtype=float), n_rows[1:])
    refuse_too_many_domains(selection.name, int(np.count_nonzero(n_observed[1:])))

    values = comparable(first).compress(observed)[observed_groups.argsort(kind="stable")]
    ends = n_observed.cumsum()

    def tally(group: int) -> Tally:
        if not (size := int(n_observed[group])):
            return Tally(int(n_rows[group]))
        own = values[ends[group] - size : ends[group]]
        return Tally(int(n_rows[group]), size, _count_values(own, first))

    levels = enumerate(labels.categories.tolist(), 1)
    by_label = {level: tally(group) for group, level in levels if n_rows[group]}
    return Tallies(selection.name, first.name, by_label, tally(0))


def complete(columns: Sequence[Column], n_rows: int) -> Booleans:
    """The rows on which none of the columns is missing."""
    rows = np.ones(n_rows, dtype=bool)
    for column in columns:
        if column.missing is not None:
            rows &= ~column.missing
    return rows


def comparable(column: Column) -> Floats:
    """Numbers that are equal where the column's values are."""
    return column.values if column.is_numeric else column.values.codes


def _count_values(values: Floats, column: Column) -> Counter[object]:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > 2 * _VALUES_KEPT:
        repeated = (counts > 1).nonzero()[0]
        commonest = repeated[counts[repeated].argsort()[-_VALUES_KEPT:]]
        kept = np.union1d(commonest, np.linspace(0, len(distinct) - 1, _VALUES_KEPT, dtype=int))
        distinct, counts = distinct[kept], counts[kept]
    if not column.is_numeric:
        distinct = column.values.categories[distinct]
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def _refuse_measurement(name: str, levels: Floats, n_rows: Floats) -> None:
    """Many fractions, each on a row or two, are amounts and not the labels of domains."""
    if np.count_nonzero(levels != levels.round()) > _MOST_FRACTIONS and np.median(n_rows) < 5:
        raise HeckselectError(
            f"The selection `{name}` has {len(levels):,} different values, so it looks like an "
            f"outcome. {SWAP_ADVICE} To select by an amount, write a comparison such as "
            f"`{name} > 0`."
        )
