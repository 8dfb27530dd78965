"""Cluster labels, numbered over the rows that a fit uses."""

from typing import Any

import numpy as np
import pandas as pd

from heckselect.data.columns import read_column
from heckselect.data.dataset import Dataset
from heckselect.data.table import aligned
from heckselect.errors import HeckselectError, count
from heckselect.types import Integers


def cluster_codes(groups: Any, dataset: Dataset) -> tuple[Integers, int]:
    """Each row's cluster (−1 if the row is not used), and the number of clusters."""
    used, name = dataset.rows.used, groups if isinstance(groups, str) else "groups"
    values = aligned("groups", groups, dataset.table, len(used))[used]
    if values.dtype.kind not in "fiub":  # numbers stay as they are: floats would merge long IDs
        column = read_column(name, values)
        values = values if column.is_numeric else column.labels()
    codes, labels = pd.factorize(values, sort=True)
    if missing := np.count_nonzero(codes < 0):
        raise HeckselectError(
            f"The cluster `{name}` is missing on {count(missing)} that the fit uses. Fill it in, "
            "or remove those rows."
        )
    refuse_single_cluster(name, len(labels))
    everywhere = np.full(len(used), -1)
    everywhere[used] = codes
    return everywhere, len(labels)


def refuse_single_cluster(name: str, n_clusters: int) -> None:
    if n_clusters < 2:
        raise HeckselectError(
            f"`{name}` has a single cluster on the rows that the fit uses. Clustered standard "
            "errors need many."
        )
