"""Each entity's means, as further columns of a Dask data frame."""

from functools import partial

import pandas as pd
from dask.dataframe import DataFrame

from heckselect.data.table import Table
from heckselect.formula.panel import Panel
from heckselect.partitioned.frames import grouped_by


def with_entity_means(frame: DataFrame, panel: Panel) -> DataFrame:
    """The rows are shuffled, so that each entity lies within one partition."""

    def completed(part: pd.DataFrame) -> pd.DataFrame:
        return panel.with_means(Table(part)).frame

    return grouped_by(frame, panel.entity).map_partitions(completed, meta=completed(frame._meta))


def with_entity_means_in_order(frame: DataFrame, panel: Panel) -> DataFrame:
    """The rows stay where they are, and each partition is sent the means of all entities."""
    completed = with_entity_means(frame, panel)
    means = completed.map_partitions(_first_rows, panel, meta=_first_rows(completed._meta, panel))
    # Lazy means would make Dask align the result with `frame` by a shuffle.
    with_means = partial(_with_means, means=means.compute(), panel=panel)
    return frame.map_partitions(with_means, meta=completed._meta)


def _entities(part: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    """As a column, though they may be the index."""
    return pd.DataFrame({"entity": pd.Series(Table(part).raw(panel.entity)).array})


def _first_rows(part: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    means = part[panel.means].reset_index(drop=True)
    return _entities(part, panel).join(means).drop_duplicates("entity")


def _with_means(part: pd.DataFrame, means: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    own = _entities(part, panel).merge(means, on="entity", how="left")
    return part.assign(**{name: own[name].to_numpy() for name in panel.means})
