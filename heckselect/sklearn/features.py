"""Read X, and choose the columns that each equation takes from it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import lapack, solve_triangular
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from heckselect.data.arrays import ArrayDesign
from heckselect.data.columns import is_all_finite
from heckselect.data.dataset import ByEquation, Dataset
from heckselect.errors import HeckselectError, listing, warn
from heckselect.numerics.chunks import row_slices
from heckselect.numerics.types import Booleans, Floats, Integers
from heckselect.sklearn.rows import Observations

_REDUNDANT = 1e-7  # the share of a column's spread that the columns before it leave unexplained
_PROBE_ROWS, _PROBE_ROWS_PER_COLUMN = 100, 3
_ROWS_IN_CACHE = 4096


def read_features(estimator: BaseEstimator, X: ArrayLike, *, is_fit: bool) -> Floats:
    """X as finite floats. A fit records its names and width, and any other call checks them."""
    least_rows = 2 if is_fit else 1
    values = _plain_floats(X)
    if values is None or len(values) < least_rows:
        if isinstance(X, pd.DataFrame):
            _refuse_unreadable_columns(X)
        return validate_data(estimator, X, reset=is_fit, dtype=float, ensure_min_samples=least_rows)
    validate_data(estimator, X, reset=is_fit, skip_check_array=True)
    return values


def _refuse_unreadable_columns(X: pd.DataFrame) -> None:
    """scikit-learn's own messages name no column."""
    if incomplete := X.columns[X.isna().any()].tolist():
        raise HeckselectError(
            f"X has NaN in {listing(incomplete)}. Remove those rows, or put an imputer before the "
            "estimator in a pipeline."
        )
    for name, column in X.select_dtypes(exclude=["number", "bool"]).items():
        try:
            column.to_numpy(float)
        except (TypeError, ValueError):
            raise HeckselectError(
                f"`{name}` in X is not numeric. Put an encoder, such as OneHotEncoder, before the "
                "estimator in a pipeline."
            ) from None


def _plain_floats(X: ArrayLike) -> Floats | None:
    """A table of finite numbers, on which scikit-learn's check takes as long as a small fit."""
    if isinstance(X, pd.DataFrame):
        types = set(X.dtypes.values)
    elif type(X) is np.ndarray and X.ndim == 2:
        types = {X.dtype}
    else:
        return None
    if not all(isinstance(own, np.dtype) and own.kind in "fiub" for own in types):
        return None
    values = X.to_numpy(float) if isinstance(X, pd.DataFrame) else np.asarray(X, float)
    return values if values.size and is_all_finite(values) else None


@dataclass(frozen=True)
class Columns:
    """Positions in X. The selection equation has the outcome's columns, and then its own."""

    names: tuple[str, ...]  # of all columns of X
    outcome: Integers
    selection: Integers

    def matrices(self, X: Floats, index: pd.Index | None) -> ByEquation[pd.DataFrame]:
        """Each equation's constant and columns. They share one copy of X."""
        matrix = np.empty((1 + len(self.selection), len(X)))
        matrix[0] = 1
        for rows in row_slices(len(X), _ROWS_IN_CACHE):
            matrix[1:, rows] = X[rows].T[self.selection]
        names = pd.Index(["const", *(self.names[j] for j in self.selection)])
        n_outcome = 1 + len(self.outcome)
        return ByEquation(
            pd.DataFrame(matrix[:n_outcome].T, index, columns=names[:n_outcome], copy=False),
            pd.DataFrame(matrix.T, index, columns=names, copy=False),
        )

    def reading_features(self, dataset: Dataset) -> Dataset:
        """The dataset of `matrices`, with designs that take X itself as new data."""
        outcome, selection = (
            replace(own, design=replace(cast(ArrayDesign, own.design), features=self.names))
            for own in (dataset.outcome, dataset.selection)
        )
        return replace(dataset, outcome=outcome, selection=selection)


def choose_columns(
    X: Floats, names: Sequence[str], selection_only: object, rows: Observations
) -> Columns:
    """Leave out the columns that earlier ones explain: a one-hot code has one to spare."""
    is_excluded = _excluded(names, selection_only)
    _warn_of_leaks(names, is_excluded)
    order = is_excluded.argsort(kind="stable")
    kept = _independent(X, rows.selected, order)
    outcome = kept[~is_excluded[kept]]
    if len(kept) < len(order):  # the unselected rows may tell more columns apart
        kept = _independent(
            X, rows.used, np.concatenate((outcome, order[~np.isin(order, outcome)]))
        )
    if unknown := [names[j] for j in kept[len(outcome) :] if not is_excluded[j]]:
        warn(
            f"On the selected rows, {listing(unknown)} is constant or follows from other columns, "
            "so its effect on the outcome cannot be estimated. It enters only the selection "
            "equation. Add it to `selection_only` if that is right, or else remove it."
        )
    return Columns(tuple(names), outcome, kept)


def refuse_ambiguous_numbers(labels: pd.Index, selection_only: object) -> None:
    """A number in `selection_only` is a position, which the caller may not expect."""
    positions = {label: j for j, label in enumerate(labels.tolist())}
    for number in _listed(selection_only):
        if isinstance(number, Integral) and positions.get(number, number) != number:
            raise HeckselectError(
                f"`selection_only` has {number}, which is a position, but X has a column of that "
                "name in another place. Give the columns names of text, with X.add_prefix('x')."
            )


def _listed(selection_only: object) -> list[Any]:
    if isinstance(selection_only, set | frozenset):
        selection_only = list(selection_only)
    return np.array(selection_only, dtype=object).ravel().tolist()


def _warn_of_leaks(names: Sequence[str], is_excluded: Booleans) -> None:
    """PolynomialFeatures names its columns as `z^2` and `x z`, after any step's prefix."""
    plain = [name.rpartition("__")[2] for name in names]
    excluded = [plain[j] for j in np.flatnonzero(is_excluded)]
    leaks = [
        names[j]
        for j in np.flatnonzero(~is_excluded).tolist()
        if any(_is_built_on(plain[j], factor, plain) for factor in excluded)
    ]
    if leaks:
        warn(
            f"The outcome equation has {listing(leaks)}, so it still depends on a column of "
            "`selection_only`. List those there too, or expand only the other columns."
        )


def _is_built_on(name: str, factor: str, names: Sequence[str]) -> bool:
    if factor not in name or factor == name:
        return False
    rest, n_found = re.subn(rf"(^| ){re.escape(factor)}(\^\d+)?(?= |$)", "", name)
    return n_found > 0 and (not rest or rest.strip() in names)


def _excluded(names: Sequence[str], selection_only: object) -> Booleans:
    given = _listed(selection_only)
    positions = {key: j for j, name in enumerate(names) for key in (name, j)}
    if unknown := [c for c in given if c not in positions or isinstance(c, bool)]:
        raise HeckselectError(
            f"`selection_only` has {listing(unknown)}, but takes positions in X or the names "
            f'{listing(names)}. A pipeline keeps names with set_output(transform="pandas").'
        )
    is_excluded = np.zeros(len(names), dtype=bool)
    is_excluded[[positions[column] for column in given]] = True
    return is_excluded


def _independent(X: Floats, rows: Booleans, columns: Integers) -> Integers:
    """The columns that a constant and the earlier ones do not explain on these rows.

    Columns that are independent on a few rows are so on all. A dependence among those few is tried
    on all rows, and the row that breaks it most joins them.
    """
    positions = rows.nonzero()[0]
    n_probed = _PROBE_ROWS + _PROBE_ROWS_PER_COLUMN * len(columns)
    probe = positions[:: max(len(positions) // n_probed, 1)]
    while True:
        sample = X[probe][:, columns]
        origin = sample[0].copy()
        sample -= origin  # so that a constant column is exactly zero
        sample -= sample.mean(axis=0)
        spreads = np.linalg.norm(sample, axis=0)
        is_kept = _is_independent(sample, spreads)
        if is_kept.all() or len(probe) == len(positions):
            return columns[is_kept]
        q, r = np.linalg.qr(sample[:, is_kept])
        dependences = np.zeros((np.count_nonzero(~is_kept), X.shape[1]))
        dependences[:, columns[is_kept]] = -solve_triangular(r, q.T @ sample[:, ~is_kept]).T
        dependences[np.arange(len(dependences)), columns[~is_kept]] = 1
        gaps = dependences @ X.T
        gaps = np.abs(gaps - gaps[:, probe[:1]]) * rows
        is_broken = gaps.max(axis=1) > _REDUNDANT * spreads[~is_kept]
        wider = np.union1d(probe, gaps.argmax(axis=1)[is_broken])
        if len(wider) == len(probe):
            return columns[is_kept]
        probe = wider


def _is_independent(centered: Floats, spreads: Floats) -> Booleans:
    """By QR. Its diagonal holds only up to the first dependent column, so they go one by one."""
    is_kept = spreads > 0
    r = centered[:, is_kept] / spreads[is_kept]
    while r.size:
        r = np.triu(lapack.dgeqrf(r)[0][: r.shape[1]])
        is_explained = np.abs(r.diagonal()) <= _REDUNDANT
        if not is_explained.any():
            break
        first = is_explained.argmax()
        is_kept[is_kept.nonzero()[0][first]] = False
        r = np.delete(r, first, axis=1)
    return is_kept
