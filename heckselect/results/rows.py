"""Which rows an average is over."""

import re
from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from heckselect.data.dataset import Dataset
from heckselect.data.rows import read_weights
from heckselect.data.table import Table, is_dask
from heckselect.design.sources import LocalRows, read_columns
from heckselect.errors import count, listing, warn
from heckselect.postestimation.delta import Designs, Reader
from heckselect.postestimation.groups import AveragedRows, read_by
from heckselect.results.base import SelectionResults

if TYPE_CHECKING:  # it loads Dask
    from heckselect.partitioned.build import Partitioned


class AveragingResults(SelectionResults):
    """Results that average a prediction, over their own rows or the caller's."""

    _has_rows = False

    @abstractmethod
    def _count_rows(self, reader: Reader, arrays: Any) -> int:
        """Of new data that are no table."""

    def _rows_to_average(
        self, reader: Reader, data: Any, weights: Any, by: Any, *, finds_subgroups: bool = False
    ) -> AveragedRows:
        """`finds_subgroups` is for a result whose error counts the sampling of the rows."""
        groups, data = read_by(by), self._given(data)
        if finds_subgroups:
            _warn_of_unmodelled_groups(groups, reader, self._info.selection_name)
        if data is None:
            return _own_rows(self.model.dataset, self._partitioned, groups, weights)
        source = data if is_dask(data) else self._data(data, reader.target)
        if finds_subgroups and self._has_rows and self._partitioned is None:
            subgroup = _subgroup_rows(self._dataset, source, reader, groups, weights)
            if subgroup is not None:
                return subgroup
        # Other effects say in their heading whether they are weighted.
        if finds_subgroups and weights is None and self._info.weighting:
            warn(
                "The fit is weighted, but this average over `data` is not. Name their weights "
                "with `weights`, which may be a column of ones."
            )
        if is_dask(data):
            from heckselect.partitioned.source import DaskRows

            return AveragedRows(DaskRows.given(data, reader.variables), True, groups, weights)
        n_rows = len(source) if isinstance(source, Table) else self._count_rows(reader, source)
        return AveragedRows(LocalRows.given(source, n_rows), True, groups, weights)


def _own_rows(
    dataset: Dataset, partitioned: "Partitioned | None", by: dict[str, Any], weights: Any
) -> AveragedRows:
    """Those that stand for the population."""
    if partitioned is not None:
        return AveragedRows(partitioned.rows, False, by, weights)
    rows, absent = LocalRows.of_population(dataset), tuple[str, ...]()
    if dataset.reference is not None and rows.lookup is not None:
        absent = tuple(name for name in dataset.outcome.design.variables if name not in rows.lookup)
    return AveragedRows(rows, False, by, weights, absent)


def _subgroup_rows(
    dataset: Dataset, given: Any, reader: Reader, by: dict[str, Any], weights: Any
) -> AveragedRows | None:
    """Where `given` is some of the fit's own rows, they keep their weights and the whole design.

    They are if they have the labels of such rows, and those rows' values of the regressors and
    of any treatment. A row that the fit dropped must have no prediction either.
    """
    rows = LocalRows.of_population(dataset)
    if not isinstance(given, Table) or (own := rows.lookup) is None:
        return None
    labels, given_labels = own.frame.index, given.frame.index
    if labels.equals(given_labels):
        places = np.arange(len(labels))
    elif labels.is_unique and given_labels.is_unique and labels.nlevels == given_labels.nlevels:
        places = labels.get_indexer(given_labels)
    else:
        return None
    names = [name for name in reader.regressors if name in given]
    if reader.target.layout.whole.is_treatment and dataset.selection_name in given:
        names.append(dataset.selection_name)
    if not names or (places < 0).any() or not all(name in own for name in names):
        return None
    if not own.take(places, names).frame.equals(given.take(np.arange(len(given)), names).frame):
        return None
    shares = rows.rows.row_weights[rows.span][places]
    is_dropped = ~rows.rows.used[rows.span][places]
    for factor in (rows.rows.weights, rows.rows.freq_weights):
        if factor is not None and weights is None:
            is_dropped &= factor[rows.span][places] != 0
    if is_dropped.any():
        if (
            is_dropped & Designs.bind(reader.target, reader.indices, given, strict=False).valid
        ).any():
            return None
        warn(f"The average leaves out {count(is_dropped.sum())} of `data` with no prediction.")
    stated = read_weights("weights", weights, given, shares > 0)
    columns = read_columns(by, given, len(given))
    spread = columns.set_axis(places).convert_dtypes().reindex(range(len(own)))
    kept = pd.Series(shares if stated is None else stated, places).reindex(range(len(own)))
    labels_by_name = {name: spread[name].array for name in by}
    return AveragedRows(rows, False, labels_by_name, kept.fillna(0).to_numpy())


def _warn_of_unmodelled_groups(by: dict[str, Any], reader: Reader, selection: str) -> None:
    """A mean by group reads as what the data say of each, which the model may not have asked."""
    known = {*reader.regressors, *re.findall(r"\w+", selection), selection}
    if names := [name for name, own in by.items() if isinstance(own, str) and name not in known]:
        warn(
            f"The model does not have {listing(names)}, so its groups differ only through the "
            "regressors. If it may matter in itself, add it to both equations."
        )
