"""What the regressor and the classifier share: the fit, and predictions from its results."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from heckselect.errors import HeckselectError, UnavailableError, check_choice, listing
from heckselect.models.base import SelectionModel
from heckselect.neural.model import NeuralHeckman
from heckselect.numerics.threads import numerics
from heckselect.numerics.types import Floats
from heckselect.postestimation.prediction import Indices, LinearIndices, Target, predict
from heckselect.postestimation.shared_text import with_shared_text
from heckselect.results.base import SelectionResults
from heckselect.sklearn.features import choose_columns, read_features, refuse_ambiguous_numbers
from heckselect.sklearn.indices import Coefficients, FeatureIndices
from heckselect.sklearn.rows import (
    Observations,
    read_observations,
    refuse_false_domains,
    selection_indicators,
)
from heckselect.sklearn.tools import check_calling_tool

ROW_METADATA = {"selected": True, "groups": True, "sample_weight": True}
_PREDICTIONS = ("population", "conditional", "unselected")


@dataclass(frozen=True)
class Outcome:
    """The selected rows' outcomes as numbers, and the model for them."""

    values: NDArray
    kind: str  # as `NeuralHeckman` names it
    linear_model: type[SelectionModel]


class HeckmanEstimator(BaseEstimator):
    """A selection model whose two equations read one matrix."""

    __metadata_request__fit = ROW_METADATA
    __metadata_request__score = ROW_METADATA
    __metadata_request__predict = {"which": True, "domain": True}  # noqa: RUF012
    results_: SelectionResults
    _indices: Indices

    def __init__(
        self,
        hidden: Sequence[int] | None = None,
        *,
        selection_only: Sequence[str | int] | str | int = (),
        method: str | None = None,
        fit_options: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.hidden = hidden
        self.selection_only = selection_only
        self.method = method
        self.fit_options = fit_options
        self.random_state = random_state

    def __sklearn_clone__(self) -> Self:
        check_calling_tool(excludes_columns=bool(np.size(self.selection_only)))
        return super().__sklearn_clone__()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "results_")

    @with_shared_text
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *unnamed: object,
        selected: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit the outcome and the selection equations.

        Parameters
        ----------
        {features}
        {outcomes}
        {row_metadata}

        Returns
        -------
        self
            The fitted estimator.
        """
        if unnamed:
            raise HeckselectError(
                "After X and y, `fit` takes its arguments by name, so that weights cannot pass "
                "for domains. Write `selected=`, `groups=` or `sample_weight=`."
            )
        if self.__sklearn_is_fitted__():
            del self.results_  # a fit that fails must not leave an earlier one in use
        values = read_features(self, X, is_fit=True)
        rows = read_observations(
            X, y, selected=selected, groups=groups, sample_weight=sample_weight
        )
        _refuse_unequal_lengths(values, rows)
        if groups is not None:
            refuse_false_domains(groups, rows, has_mask=selected is not None)
        index = None
        if isinstance(X, pd.DataFrame):
            refuse_ambiguous_numbers(X.columns, self.selection_only)
            index = X.index
        self._fit(values, rows, index)
        self._was_given_fillers, self._was_given_groups = rows.has_fillers, groups is not None
        return self

    @with_shared_text
    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        selected: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> float:
        """R² or accuracy on the selected rows, of the prediction that allows for their selection.

        Parameters
        ----------
        {features}
        {outcomes}
        {row_metadata}

        Returns
        -------
        float
            Higher is better.
        """
        rows, means = self._given_selection(
            X, y, selected=selected, groups=groups, sample_weight=sample_weight
        )
        return self._metric(rows, means)

    def _metric(self, rows: Observations, means: Floats) -> float:
        raise NotImplementedError

    def _fit(self, X: Floats, rows: Observations, index: pd.Index | None) -> None:
        outcome = self._outcome(rows.outcomes)
        unnamed = (f"x{j}" for j in range(X.shape[1]))
        names = list(getattr(self, "feature_names_in_", unnamed))
        with numerics:
            columns = choose_columns(X, names, self.selection_only, rows)
        indicators = selection_indicators(rows, 1 + len(columns.selection), index)
        endog = np.full(len(X), np.nan)
        endog[rows.selected.nonzero()[0]] = outcome.values
        exog, exog_select = columns.matrices(X, index)
        arrays = endog, exog, indicators, exog_select
        model: SelectionModel | NeuralHeckman
        if self.hidden is None:
            model = outcome.linear_model(*arrays, weights=rows.weights)
        else:
            model = NeuralHeckman(
                *arrays, outcome=outcome.kind, hidden=self.hidden, weights=rows.weights
            )
        model.dataset = columns.reading_features(model.dataset)
        self.results_ = model.fit(self.method, **self._options())
        self._indices = self.results_._indices
        if isinstance(self._indices, LinearIndices) and self.results_.method != "series":
            self._indices = FeatureIndices.of(self._indices, names)

    def _outcome(self, y: NDArray) -> Outcome:
        raise NotImplementedError

    def _options(self) -> dict[str, Any]:
        options = dict(self.fit_options or {})
        if {"method", "seed"} & set(options):
            raise HeckselectError(
                "Set `method` and `random_state` themselves, not in `fit_options`."
            )
        if self.hidden is not None:
            options["seed"] = check_random_state(self.random_state).randint(2**31 - 1)
        return options

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")

    def _coefficients(self) -> Coefficients:
        self._require_fit()
        if not isinstance(self._indices, FeatureIndices):
            raise UnavailableError(
                "`coef_` and `intercept_` need linear indices with an intercept, so they exclude "
                "`hidden` and `series`. See `results_.params` and `results_.get_margeff()`."
            )
        return self._indices.f

    def _new_features(self, X: ArrayLike) -> Floats:
        self._require_fit()
        return read_features(self, X, is_fit=False)

    def _index(self, X: Floats) -> Floats:
        """f, as (indices, rows)."""
        with numerics:
            return self._indices.outcome(X, strict=True).values

    def _mean(self, X: Floats, which: str, domain: Hashable) -> Floats:
        """The outcome's mean for each row, or the classes' probabilities as columns."""
        check_choice("prediction", which, _PREDICTIONS)
        if which != "population" and domain is None and len(self.results_.domains) > 1:
            raise HeckselectError(f"Choose a `domain`: {listing(self.results_.domains)}.")
        parameters = self.results_._parameters
        target = Target.of(parameters.layout, which, domain)
        target.require_level()
        with numerics:
            return np.array(predict(target, self._indices, parameters.values, X, strict=True))

    def _given_selection(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        selected: ArrayLike | None,
        groups: ArrayLike | None,
        sample_weight: ArrayLike | None,
    ) -> tuple[Observations, Floats]:
        """The rows, and `_mean` for the selected ones, given that they were selected."""
        values = self._new_features(X)
        groups = groups if self._was_given_groups else None
        rows = read_observations(
            X, y, selected=selected, groups=groups, sample_weight=sample_weight
        )
        _refuse_unequal_lengths(values, rows)
        if self._was_given_fillers and selected is None and (rows.selected == rows.used).all():
            raise HeckselectError(
                "The estimator was fitted with `selected`, so its score needs `selected` too. "
                "Otherwise the fillers in y would count as outcomes. If these rows are all "
                "selected, pass True for each. If they are a population whose outcomes are all "
                "known, apply a metric to `predict(X)`."
            )
        values = values[rows.selected]
        if not self._was_given_groups:
            return rows, self._mean(values, "conditional", None)
        means = self._mean(values, "population", None)  # all that is known of a new domain
        if rows.domains is not None:
            for code, name in enumerate(rows.domains.names):
                if name in self.results_.domains:
                    members = rows.domains.codes == code
                    means[members] = self._mean(values[members], "conditional", name)
        return rows, means


def _refuse_unequal_lengths(X: Floats, rows: Observations) -> None:
    if len(X) != len(rows.selected):
        raise HeckselectError(
            f"X has {len(X):,} rows, but y has {len(rows.selected):,}. Both need every row, the "
            "unselected ones included."
        )
