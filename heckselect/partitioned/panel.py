"""Each entity's means, as further columns of a Dask data frame."""

from collections.abc import Hashable

import pandas as pd
from dask.dataframe import DataFrame

from heckselect.data.table import Table
from heckselect.formula.panel import Panel
from heckselect.partitioned.frames import grouped_by, stored_labels


def with_entity_means(frame: DataFrame, panel: Panel) -> DataFrame:
    """The rows are shuffled, so that each entity lies within one partition."""

    def completed(part: pd.DataFrame) -> pd.DataFrame:
        return panel.with_means(Table(part)).frame

    return grouped_by(frame, panel.entity).map_partitions(completed, meta=completed(frame._meta))


def with_entity_means_in_order(frame: DataFrame, panel: Panel) -> DataFrame:
    """The rows stay where they are, and each partition is sent the means of all entities."""
    (entity,) = stored_labels(Table(frame._meta), [panel.entity]) or [panel.entity]
    completed = with_entity_means(frame, panel)
    means = completed.map_partitions(_first_rows, entity, panel.means).repartition(npartitions=1)
    # As a frame, the means would make Dask align the result with `frame` by a shuffle.
    (whole,) = means.to_delayed()
    return frame.map_partitions(_with_means, whole, entity, meta=completed._meta)


def _first_rows(part: pd.DataFrame, entity: Hashable, means: list[str]) -> pd.DataFrame:
    return part.drop_duplicates(entity)[[entity, *means]]


def _with_means(part: pd.DataFrame, means: pd.DataFrame, entity: Hashable) -> pd.DataFrame:
    own = part[[entity]].merge(means, on=entity, how="left").drop(columns=entity)
    return part.assign(**{name: column.to_numpy() for name, column in own.items()})
