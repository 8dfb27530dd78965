"""The rows of a Dask data frame, with any further columns."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np
import pandas as pd
from dask.dataframe import DataFrame
from dask.utils import SerializableLock

from heckselect.data.clusters import TALLIES, cells_of
from heckselect.data.rows import Rows, given_rows
from heckselect.data.table import Table
from heckselect.design.blocks import Block
from heckselect.design.sample import Sample
from heckselect.design.sources import Part, Wanted, read_columns, with_extra
from heckselect.errors import HeckselectError
from heckselect.numerics.types import Floats
from heckselect.partitioned.blocks import DaskBlocks, Partitions
from heckselect.partitioned.frames import partitions_of, stored_labels

T = TypeVar("T")


@dataclass(frozen=True)
class DaskRows:
    frame: DataFrame
    columns: list[Hashable]  # those that are always read
    choose: Callable[[Table], Rows]
    groups: str | None = None  # as for `partitions_of`

    @classmethod
    def given(cls, frame: DataFrame, variables: Sequence[str]) -> Self:
        """Rows that are no part of a fit."""
        columns = stored_labels(Table(frame._meta), list(variables))
        return cls(frame, columns, lambda table: given_rows(len(table)))

    def collect(self, wanted: Wanted, function: Callable[[Part], T]) -> list[T]:
        choose = self.choose
        partitions = self._partitions(wanted, self.columns)
        return partitions.collect(lambda frame: function(_part(frame, choose, wanted)))

    def attach(
        self, sample: Sample, key: str, wanted: Wanted, function: Callable[[Part], Floats]
    ) -> Sample:
        assert isinstance(sample.blocks, DaskBlocks)
        make, choose = sample.blocks.make, self.choose

        def blocks(frame: pd.DataFrame, number: int) -> list[Block]:
            if not (plain := make(frame, number)):
                return []
            values = function(_part(frame, choose, wanted))
            return [with_extra(key, values, block) for block in plain]

        partitions = self._partitions(wanted, sample.blocks.partitions.columns)
        return replace(sample, blocks=DaskBlocks(partitions, blocks))

    def cells(self, sample: Sample, key: str, wanted: Wanted) -> tuple[Sample, pd.DataFrame]:
        names = list(wanted)
        found = pd.concat(self.collect(wanted, lambda part: cells_of(part.columns, part.rows)[1]))
        if not names:
            cells = found.sum().to_frame().T
            return self.attach(sample, key, {}, lambda p: np.zeros((1, len(p.columns)), int)), cells
        cells = found.groupby(names, sort=False, observed=True)[TALLIES].sum().reset_index()
        numbering = pd.MultiIndex.from_frame(cells[names])
        lock = SerializableLock()  # pandas builds an index's hash table on first use, unguarded

        def places(part: Part) -> Floats:
            codes, own = cells_of(part.columns, part.rows)
            with lock:
                return numbering.get_indexer(pd.MultiIndex.from_frame(own[names]))[codes][None]

        return self.attach(sample, key, wanted, places), cells

    def _partitions(self, wanted: Wanted, columns: Sequence[Hashable]) -> Partitions:
        for option, given in wanted.items():
            if not isinstance(given, str):
                raise HeckselectError(
                    f"With a Dask data frame, `{option}` must be a column's name."
                )
        further = stored_labels(Table(self.frame._meta), list(wanted.values()))
        return partitions_of(self.frame, [*columns, *further], self.groups)


def _part(frame: pd.DataFrame, choose: Callable[[Table], Rows], wanted: Wanted) -> Part:
    table = Table(frame)
    return Part(table, choose(table), read_columns(wanted, table, len(table)))
