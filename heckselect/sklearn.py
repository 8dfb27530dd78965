"""Selection models as scikit-learn estimators. They predict for the whole population."""

# ruff: noqa: E402
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.linalg

from heckselect.errors import HeckselectError, count, import_extra, listing, warn
from heckselect.postestimation.shared_text import with_shared_text

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import accuracy_score, r2_score
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import (
    assert_all_finite,
    check_array,
    check_consistent_length,
    check_random_state,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from heckselect.data.membership import label_name
from heckselect.data.table import aligned
from heckselect.models import linear
from heckselect.neural.model import NeuralHeckman
from heckselect.neural.options import hidden_sizes
from heckselect.numerics.types import Booleans, Floats, Integers

__all__ = ["HeckmanClassifier", "HeckmanRegressor"]

_LINEAR_MODELS = {
    "continuous": linear.Heckman,
    "binary": linear.HeckmanProbit,
    "multinomial": linear.HeckmanMultinomialProbit,
}
_REDUNDANT = 1e-7  # the share of a column's spread that the columns before it leave unexplained
_PROBE_ROWS = 5000


class _HeckmanEstimator(BaseEstimator):
    """A selection model in which `groups` are the domains, and a missing y is an unselected row."""

    __metadata_request__fit = {"groups": True}  # noqa: RUF012
    results_: Any

    def __init__(
        self,
        hidden: Any = None,
        *,
        selection_only: Any = (),
        method: str | None = None,
        fit_options: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.hidden = hidden
        self.selection_only = selection_only
        self.method = method
        self.fit_options = fit_options
        self.random_state = random_state

    def _read(self, X: Any, y: Any) -> tuple[Floats, Any, Booleans]:
        """X, the outcomes that are not missing, and which rows have one."""
        if y is None:
            raise HeckselectError("`fit` requires y to be passed, but the target y is None.")
        X = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        y, observed = _observed(y)
        check_consistent_length(X, observed)
        return X, y, observed

    def _fit(self, X: Floats, y: Floats, observed: Booleans, groups: Any, outcome: str) -> Self:
        hidden = () if self.hidden is None else hidden_sizes(self.hidden)
        columns, domains = self._outcome_columns(), _domains(groups, observed)
        if observed.all() and domains.shape[1] == 1:
            warn(
                "There is no selection to model: every row has an outcome, and `groups` gives no "
                "second domain. This is an ordinary fit with no correction, and `method` and "
                "`fit_options` do not apply. In cross-validation, `fit` gets its groups from "
                'params={"groups": ...}, not from groups=.'
            )
            self.results_, self.columns_ = None, columns
            self.uncorrected_ = self._uncorrected(hidden).fit(X[:, columns], y)
            return self

        self.columns_ = _independent(X, observed.nonzero()[0], columns)
        of_selection = _independent(X, np.arange(len(X)), np.arange(X.shape[1]))
        endog = np.full(len(X), np.nan)
        endog[observed] = y
        arrays = endog, self._design(X, self.columns_), domains, self._design(X, of_selection)
        options: dict[str, Any] = {} if self.method is None else {"method": self.method}
        if {"method", "seed"} & set(self.fit_options or ()):
            raise HeckselectError(
                "Set `method` and `random_state` themselves, not in `fit_options`."
            )
        options |= self.fit_options or {}
        if self.hidden is None:
            self.results_ = _LINEAR_MODELS[outcome](*arrays).fit(**options)
        else:
            seed = check_random_state(self.random_state).randint(2**31 - 1)
            model = NeuralHeckman(*arrays, outcome=outcome, hidden=hidden)
            self.results_ = model.fit(seed=seed, **options)
        return self

    def _uncorrected(self, hidden: tuple[int, ...]) -> Any:
        raise NotImplementedError

    def _names(self) -> list[str]:
        unnamed = (f"x{j}" for j in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", unnamed))

    def _outcome_columns(self) -> Integers:
        names, given = self._names(), np.array(self.selection_only, dtype=object).ravel().tolist()
        positions = {name: j for j, name in enumerate(names)} | {j: j for j in range(len(names))}
        if unknown := [c for c in given if c not in positions or isinstance(c, bool)]:
            raise HeckselectError(
                f"`selection_only` has {listing(unknown)}, but takes positions in X or the names "
                f'{listing(names)}. A pipeline keeps names with set_output(transform="pandas").'
            )
        return np.setdiff1d(np.arange(len(names)), [positions[column] for column in given])

    def _design(self, X: Floats, columns: Integers) -> pd.DataFrame:
        names = ["const", *np.array(self._names())[columns]]
        design = np.ones((len(names), len(X)))
        for row, column in zip(design[1:], columns, strict=True):
            row[:] = X[:, column]
        return pd.DataFrame(design.T, columns=names, copy=False)

    def _population(self, X: Any, uncorrected_method: str) -> Floats:
        check_is_fitted(self, "results_")
        X = validate_data(self, X, dtype=np.float64, reset=False)
        if self.results_ is None:
            return getattr(self.uncorrected_, uncorrected_method)(X[:, self.columns_])
        return np.array(self.results_.predict(self._design(X, self.columns_)))

    def _score(self, metric: Any, predicted: Any, y: Any, sample_weight: Any) -> float:
        y, observed = _observed(y)
        check_consistent_length(predicted, observed, sample_weight)
        weights = None if sample_weight is None else np.asarray(sample_weight)[observed]
        return metric(y, predicted[observed], sample_weight=weights)


@with_shared_text
class HeckmanRegressor(RegressorMixin, _HeckmanEstimator):
    """A regression that corrects for selection. A missing y marks an unselected row.

    Parameters
    ----------
    {estimator}

    Attributes
    ----------
    results_
        The fitted model's results, or None if the data showed no selection to model.

    Examples
    --------
    >>> import heckselect as hs
    >>> data = hs.simulate.domains().data
    >>> X = data[["x1", "x2", "z1"]]
    >>> HeckmanRegressor(selection_only=["z1"]).fit(X, data["y"]).predict(X).shape
    (1000,)
    """

    @with_shared_text
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the outcome and the selection equations.

        Parameters
        ----------
        {features}
        {outcomes}
        {groups}

        Returns
        -------
        self
            The fitted estimator.
        """
        X, y, observed = self._read(X, y)
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        return self._fit(X, y, observed, groups, "continuous")

    @with_shared_text
    def predict(self, X: Any) -> Floats:
        """E[y | x], with selection removed.

        Parameters
        ----------
        {features}

        Returns
        -------
        ndarray
            One value for each row.
        """
        return self._population(X, "predict")

    @with_shared_text
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on the rows that have an outcome.

        Parameters
        ----------
        {features}
        {outcomes}
        {sample_weight}

        Returns
        -------
        float
            Higher is better.
        """
        return self._score(r2_score, self.predict(X), y, sample_weight)

    def _uncorrected(self, hidden: tuple[int, ...]) -> Any:
        if not hidden:
            return LinearRegression()
        return _scaled(MLPRegressor(hidden_layer_sizes=hidden, random_state=self.random_state))


@with_shared_text
class HeckmanClassifier(ClassifierMixin, _HeckmanEstimator):
    """A probit classifier that corrects for selection. A missing y marks an unselected row.

    Parameters
    ----------
    {estimator}

    Attributes
    ----------
    results_
        The fitted model's results, or None if the data showed no selection to model.
    classes_
        The classes, in the order of `predict_proba`.

    Examples
    --------
    >>> import heckselect as hs
    >>> data = hs.simulate.domains(outcome="binary").data
    >>> X = data[["x1", "x2", "z1"]]
    >>> HeckmanClassifier(selection_only=["z1"]).fit(X, data["y"]).predict_proba(X).shape
    (1000, 2)
    """

    @with_shared_text
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the outcome and the selection equations.

        Parameters
        ----------
        {features}
        {outcomes}
        {groups}

        Returns
        -------
        self
            The fitted estimator.
        """
        X, y, observed = self._read(X, y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        outcome = "multinomial" if len(self.classes_) > 2 else "binary"
        return self._fit(X, codes, observed, groups, outcome)

    @with_shared_text
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_`, with selection removed.

        Parameters
        ----------
        {features}

        Returns
        -------
        ndarray
            One row for each row of X, and one column for each class.
        """
        values = self._population(X, "predict_proba")
        return values if values.ndim == 2 else np.column_stack((1 - values, values))

    @with_shared_text
    def predict(self, X: Any) -> Any:
        """The likeliest class.

        Parameters
        ----------
        {features}

        Returns
        -------
        ndarray
            One value for each row.
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    @with_shared_text
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy on the rows that have an outcome.

        Parameters
        ----------
        {features}
        {outcomes}
        {sample_weight}

        Returns
        -------
        float
            Higher is better.
        """
        return self._score(accuracy_score, self.predict(X), y, sample_weight)

    def _uncorrected(self, hidden: tuple[int, ...]) -> Any:
        if not hidden:
            return _scaled(LogisticRegression())
        return _scaled(MLPClassifier(hidden_layer_sizes=hidden, random_state=self.random_state))


def _scaled(estimator: Any) -> Any:
    return make_pipeline(StandardScaler(), estimator)


def _observed(y: Any) -> tuple[Any, Booleans]:
    """The outcomes that are not missing, and where they are."""
    if isinstance(y, pd.Series | list) and np.ndim(y) == 1:
        y = pd.Series(y).to_numpy()  # NumPy alone would turn a NaN among labels into "nan"
    y = column_or_1d(y, warn=True)
    if not (observed := ~pd.isna(y)).any():
        raise HeckselectError("y has no value that is not NaN, so there is nothing to learn.")
    y = np.array(y[observed].tolist()) if y.dtype == object else y[observed]
    assert_all_finite(y, input_name="y")
    return y, observed


def _domains(groups: Any, observed: Booleans) -> pd.DataFrame:
    """One indicator for each group that has an outcome. A row with none is unselected."""
    if groups is None:
        return pd.DataFrame({"y is observed": observed})
    labels = pd.Series(np.asarray(aligned("groups", groups, None, len(observed)), dtype=object))
    if lacking := np.count_nonzero(labels.isna() & observed):
        raise HeckselectError(f"`groups` is missing on {count(lacking)} with an outcome.")
    return pd.get_dummies(labels.where(observed)).rename(columns=label_name)


def _independent(X: Floats, rows: Integers, columns: Integers) -> Integers:
    """The columns that a constant and the others do not explain: a one-hot code has one spare."""
    if len(rows) > 2 * _PROBE_ROWS:  # columns that are independent on some rows are so on all
        probe = rows[:: len(rows) // _PROBE_ROWS]
        if len(_independent(X, probe, columns)) == len(columns):
            return columns
    varied = columns[np.ptp(X[np.ix_(rows, columns)], axis=0) > 0]
    centered = X[np.ix_(rows, varied)]
    centered -= centered.mean(axis=0)
    r, order = scipy.linalg.qr(centered / np.linalg.norm(centered, axis=0), mode="r", pivoting=True)
    return np.sort(varied[order[: np.count_nonzero(np.abs(r.diagonal()) > _REDUNDANT)]])
