"""Cluster labels, numbered over the rows that a fit uses."""

from typing import Any

import numpy as np
import pandas as pd

from heckselect.data.columns import read_column, seen_levels
from heckselect.data.dataset import Dataset
from heckselect.data.table import Table, aligned
from heckselect.data.text import find_lookalikes
from heckselect.errors import HeckselectError, count
from heckselect.numerics.types import Booleans, Integers


def cluster_codes(groups: Any, dataset: Dataset) -> tuple[Integers, int]:
    """Each row's cluster (−1 if the row is not used), and the number of clusters."""
    used = dataset.rows.used
    codes = np.full(len(used), -1)
    codes[used], size = number_clusters(cluster_labels(groups, dataset.table, used))
    return codes, size


def cluster_labels(groups: Any, table: Table | None, used: Booleans) -> pd.Series:
    """The labels of the rows that are used."""
    name = groups if isinstance(groups, str) else "groups"
    labels = pd.Series(aligned("groups", groups, table, len(used))[used], name=name, copy=False)
    if missing := labels.isna().sum():
        raise missing_label_error("cluster", name, missing)
    return labels


def number_clusters(labels: pd.Series) -> tuple[Integers, int]:
    """Numbers follow the labels' order, so that they do not depend on the order of the rows."""
    name, values = str(labels.name), labels
    if labels.dtype.kind not in "iub":
        column = read_column(name, labels)
        if column.missing is not None:
            raise missing_label_error("cluster", name, column.missing.sum())
        values = column.labels()
        if not column.is_numeric and (
            pair := find_lookalikes(seen_levels(values), case_matters=True)
        ):
            raise HeckselectError(
                f"The cluster `{name}` has labels that differ by spaces, a full stop or encoding: "
                f"{pair}. Make them the same, for example with .str.strip(), or rename them."
            )
    codes, distinct = pd.factorize(values, sort=True)
    if len(distinct) < 2:
        raise HeckselectError(
            f"`{name}` has a single cluster on the rows that the fit uses. Clustered standard "
            "errors need many."
        )
    return codes, len(distinct)


def missing_label_error(kind: str, name: str, n_rows: int) -> HeckselectError:
    return HeckselectError(
        f"The {kind} `{name}` is missing on {count(n_rows)} that the fit uses. Fill it in, or "
        "remove those rows."
    )
