"""Which rows each network is kept from."""

import numpy as np

from heckselect.data.rows import Rows
from heckselect.errors import HeckselectError, count
from heckselect.numerics.types import Integers

_SHARES_OF_ONE_FOLD = 5  # a lone network is kept from a fifth of the rows


def assign_folds(
    rows: Rows, n_folds: int, clusters: Integers | None, rng: np.random.Generator
) -> Integers:
    """The fold that holds each row out, or −1 for none. A cluster stays within one fold."""
    n_parts, used = n_folds if n_folds > 1 else _SHARES_OF_ONE_FOLD, rows.used.nonzero()[0]
    if clusters is None:
        strata = np.zeros(len(rows.used), dtype=int)
        for k in sorted(range(len(rows.members)), key=lambda k: -len(rows.members[k])):
            strata[rows.members[k]] = k + 1
        units, strata = np.arange(len(used)), strata[used]
    else:
        units = clusters[used]
        strata = np.bincount(units)
    if len(strata) < n_parts:
        raise HeckselectError(
            f"{count(len(strata), 'row' if clusters is None else 'cluster')} cannot be split "
            f"into {n_parts} parts. Use fewer `folds` (at least 2), or more data."
        )
    # Dealt out in order of domain, or of a cluster's size, so that the folds are alike.
    parts = np.empty(len(strata), dtype=int)
    parts[np.lexsort((rng.random(len(strata)), strata))] = np.arange(len(strata)) % n_parts
    folds = np.full(len(rows.used), -1)
    folds[used] = np.where(parts < n_folds, parts, -1)[units]
    for domain, members in zip(rows.domains, rows.members, strict=True):
        if np.ptp(folds[members]) == 0 or folds[members].max() < 0:
            who = f"of the domain `{domain}`" if len(rows.domains) > 1 else "that are selected"
            raise HeckselectError(
                f"The rows {who} cannot be split between training and a held-out fold: they are "
                "too few, or in too few clusters. Merge small domains, or use smaller clusters."
            )
    return folds
