"""The columns that a design leaves out, and the rows for which that does not matter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from heckselect.errors import listing
from heckselect.numerics.mixed import DesignMatrix, Mixed
from heckselect.numerics.types import Booleans, Floats, Integers

Item = TypeVar("Item")

_ROUNDING = 1e-11  # of a dependence on one row, as a share of the size of its terms
_MOST_DESCRIBED = 5


@dataclass(frozen=True)
class Omission:
    """On the rows of the fit, omitted columns = constants + weights · kept columns.

    On any row where that holds, a prediction is the same whichever columns were omitted. On any
    other row it would need a coefficient that the data do not determine.
    """

    names: tuple[str, ...]
    positions: tuple[int, ...]  # among all of the design's columns, ascending
    constants: Floats  # (omitted,): zero unless thresholds stand in for an intercept
    weights: Floats  # (omitted, kept)
    sizes: Floats  # (omitted,): of each dependence's terms together, on a typical row

    @property
    def n_columns(self) -> int:
        """Kept and omitted."""
        return sum(self.weights.shape)

    @property
    def kept(self) -> Integers:
        return np.delete(np.arange(self.n_columns), self.positions)

    @property
    def involved(self) -> Integers:
        """The positions of the omitted columns, and of those that they depend on."""
        return np.union1d(self.positions, self.kept[self.weights.any(axis=0)])

    def kept_of(self, items: Sequence[Item]) -> tuple[Item, ...]:
        """Those of the kept columns, from one item for each of all columns."""
        return tuple(items[j] for j in self.kept)

    def all_names(self, kept_names: Sequence[str]) -> tuple[str, ...]:
        names = list(kept_names)
        for position, name in zip(self.positions, self.names, strict=True):
            names.insert(position, name)
        return tuple(names)

    def holds(self, columns: DesignMatrix) -> Booleans:
        """Whether every dependence holds, for each row of a matrix of (all columns, rows)."""
        kept: DesignMatrix
        magnitudes: DesignMatrix
        if isinstance(columns, Mixed):
            kept = columns.keeping(self.kept)
            omitted = columns.keeping(np.array(self.positions)).toarray()
            magnitudes = replace(kept, sparse=abs(kept.sparse), dense=abs(kept.dense))
        else:
            kept, omitted = columns[self.kept], columns[list(self.positions)]
            magnitudes = np.abs(kept)
        gaps = omitted - self.weights @ kept - self.constants[:, None]
        sizes = np.abs(self.weights) @ magnitudes + self.sizes[:, None]
        return (np.abs(gaps) <= _ROUNDING * sizes).all(axis=0)

    def describe(self, kept_names: Sequence[str], where: str, rows: str) -> str:
        faults = []
        for i, name in enumerate(self.names[:_MOST_DESCRIBED]):
            others = [kept_names[j] for j in self.weights[i].nonzero()[0]]
            if self.constants[i]:
                others.insert(0, "the thresholds")
            fault = f"collinear with {listing(others)}" if others else "zero"
            faults.append(f"`{name}` is omitted because it is {fault} on {rows}")
        if (n_more := len(self.names) - len(faults)) > 0:
            faults.append(f"`res.omitted` lists {n_more:,} more")
        return (
            f"In {where}, {'; '.join(faults)}. A prediction that needs an omitted coefficient "
            "is NaN."
        )
