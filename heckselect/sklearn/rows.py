"""Read y, `selected`, `groups` and `sample_weight`: what is known of each row beside X."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import column_or_1d

from heckselect.data.columns import read_column
from heckselect.data.meaning import is_filler
from heckselect.data.membership import label_name, read_membership
from heckselect.data.rows import read_weights
from heckselect.data.table import aligned, as_array, as_pandas, refuse_reordered
from heckselect.design.sample import MOST_UNSELECTED
from heckselect.errors import HeckselectError, count, listing
from heckselect.numerics.types import Booleans, Floats, Integers


@dataclass(frozen=True)
class Domains:
    names: tuple[str, ...]
    codes: Integers  # for each selected row, its position in `names`


@dataclass(frozen=True)
class Observations:
    selected: Booleans  # the rows whose outcome counts. None of them has a weight of zero.
    outcomes: NDArray  # of the selected rows
    domains: Domains | None  # None without `groups`
    weights: Floats | None
    has_fillers: bool  # y has values on unselected rows, so it cannot tell which those are

    @property
    def used(self) -> Booleans:
        return np.ones_like(self.selected) if self.weights is None else self.weights > 0

    @property
    def selected_weights(self) -> Floats | None:
        return None if self.weights is None else self.weights[self.selected]


def read_observations(
    X: ArrayLike,
    y: ArrayLike | None,
    *,
    selected: ArrayLike | None,
    groups: ArrayLike | None,
    sample_weight: ArrayLike | None,
) -> Observations:
    """X serves only to check the rows' labels."""
    given = {"y": y, "selected": selected, "groups": groups, "sample_weight": sample_weight}
    for name, values in given.items():
        if isinstance(values, pd.Series) and isinstance(X, pd.DataFrame):
            refuse_reordered(name, values.index, X.index)
    outcomes = read_outcomes(y)
    has_outcome = ~pd.isna(outcomes)
    mask = has_outcome if selected is None else read_selected(selected, len(outcomes))
    has_fillers = bool((has_outcome & ~mask).any())
    weights = read_weights("sample_weight", sample_weight, None, np.ones_like(mask))
    if weights is not None:
        if not weights.any():
            raise HeckselectError("`sample_weight` is zero on every row.")
        mask = mask & (weights > 0)
    if n_lacking := np.count_nonzero(mask & ~has_outcome):
        raise HeckselectError(
            f"y is missing on {count(n_lacking, 'selected row')}. Remove those rows, or mark them "
            "as unselected."
        )
    if not mask.any():
        raise HeckselectError(
            "No row is selected: y is all NaN, or `selected` is all False. If these rows are a "
            "fold of sorted data, use a splitter with shuffle=True."
        )
    outcomes = outcomes.compress(mask)
    return Observations(
        selected=mask,
        outcomes=np.array(outcomes.tolist()) if outcomes.dtype == object else outcomes,
        domains=None if groups is None else _read_domains(groups, mask),
        weights=weights,
        has_fillers=has_fillers,
    )


def read_outcomes(y: ArrayLike | None) -> NDArray:
    if y is None:
        raise HeckselectError("The estimator requires y to be passed, but the target y is None.")
    if isinstance(y, list) and np.ndim(y) == 1:
        y = pd.Series(y)  # NumPy alone would turn a NaN among labels into "nan"
    if isinstance(y, pd.Series):
        y = y.to_numpy()
    elif isinstance(y, np.ma.MaskedArray):
        y = as_array(y)
    if type(y) is np.ndarray and y.ndim == 1:  # scikit-learn's check takes longer than a small fit
        return y
    return column_or_1d(y, warn=True)


def read_selected(selected: ArrayLike, n_rows: int) -> Booleans:
    column = read_column("selected", aligned("selected", as_pandas(selected), None, n_rows))
    if column.missing is not None:
        raise HeckselectError(f"`selected` is missing on {count(column.missing.sum())}.")
    try:
        return read_membership([column], None).selected
    except HeckselectError:
        raise HeckselectError(
            "`selected` must be True or False, 1 or 0, or yes or no, but it holds "
            f"{listing(column.labels().categories, 4)}. Domains go in `groups`, and weights in "
            "`sample_weight`."
        ) from None


def _read_domains(groups: ArrayLike, selected: Booleans) -> Domains:
    """One domain for each group that has a selected row."""
    labels = aligned("groups", as_pandas(groups), None, len(selected))
    codes, levels = pd.factorize(np.asarray(labels)[selected], sort=True)
    if n_lacking := np.count_nonzero(codes < 0):
        raise HeckselectError(f"`groups` is missing on {count(n_lacking)} with an outcome.")
    return Domains(tuple(map(label_name, levels.tolist())), codes)


def refuse_false_domains(groups: ArrayLike, rows: Observations, *, has_mask: bool) -> None:
    """Refuse groups that are not what the rows were selected into."""
    assert rows.domains is not None
    labels = pd.Series(np.asarray(aligned("groups", as_pandas(groups), None, len(rows.selected))))
    n_sharing = labels[rows.used & ~rows.selected].isin(labels[rows.selected].unique()).sum()
    if n_sharing > MOST_UNSELECTED * np.count_nonzero(rows.used):
        raise HeckselectError(
            f"`groups` puts {count(n_sharing, 'unselected row')} in a domain, but a domain is what "
            "a row is selected into. If the groups are meant only for the splitter, call "
            "set_fit_request(groups=False) on the estimator. If they affect selection, put their "
            "dummies in X. If they are domains, give the unselected rows a label of their own."
        )
    if not has_mask and len(rows.domains.names) > 1:
        _refuse_filled_domain(rows.outcomes, rows.domains)


def _refuse_filled_domain(outcomes: NDArray, domains: Domains) -> None:
    by_domain = pd.Series(outcomes).groupby(domains.codes).agg(["nunique", "first", "size"])
    for code, _, value, size in by_domain[by_domain["nunique"] == 1].itertuples():
        share = np.mean(outcomes[domains.codes != code] == value)
        if is_filler(size, share, is_one_of_two=len(by_domain) == 2):
            raise HeckselectError(
                f"y is always {value} in the group {domains.names[code]!r} ({count(size)}), which "
                "looks like a filler. Say which rows have a real outcome with `selected=`, even "
                "if all do."
            )


def selection_indicators(
    rows: Observations, n_coefficients: int, index: pd.Index | None
) -> pd.DataFrame:
    """One column for each domain, whose selection equation has `n_coefficients`."""
    n_domains = 1 if rows.domains is None else len(rows.domains.names)
    if n_domains == 1 and np.array_equal(rows.selected, rows.used):
        raise HeckselectError(
            "There is no selection to model: every row has an outcome, and there is no second "
            "domain. Include the unselected rows, and mark them with `selected=` or with NaN in "
            "y. In cross-validation, `fit` gets `selected` and `groups` from `params=`. For a fit "
            "with no correction, use one of scikit-learn's own estimators."
        )
    if rows.domains is None:
        return pd.DataFrame(rows.selected[:, None], index, columns=["y is observed"], copy=False)
    if n_domains > 1 and len(rows.outcomes) < n_domains * n_coefficients:
        raise HeckselectError(
            f"`groups` gives {n_domains:,} domains for {count(len(rows.outcomes), 'selected row')}"
            ", too few for each to have its own selection equation. If the groups are meant only "
            "for the splitter, call set_fit_request(groups=False) on the estimator. Weights go in "
            "`sample_weight`."
        )
    indicators = np.zeros((n_domains, len(rows.selected)), dtype=bool)
    indicators[rows.domains.codes, rows.selected.nonzero()[0]] = True
    return pd.DataFrame(indicators.T, index, columns=list(rows.domains.names), copy=False)
