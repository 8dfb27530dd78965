"""What every fitted model offers, whatever its indices are."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from heckselect.data.dataset import Dataset, Design
from heckselect.data.table import Table, is_dask
from heckselect.errors import HeckselectError, check_keywords, listing
from heckselect.formula.constraints import refuse_omitted
from heckselect.numerics.threads import numerics
from heckselect.numerics.types import Floats
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.info import FitInfo, LikelihoodStatistics, ModelInfo
from heckselect.postestimation.logarithms import Exponentiation
from heckselect.postestimation.prediction import Indices, Target, domain_numbers, predict
from heckselect.postestimation.render import Summary
from heckselect.postestimation.shared_text import with_shared_text
from heckselect.results.summary import summarize
from heckselect.results.tables import TableProtocols, tidy
from heckselect.storage.file import write
from heckselect.storage.record import Record
from heckselect.storage.schema import NeuralState

if TYPE_CHECKING:  # these load statsmodels and Dask
    from statsmodels.stats.contrast import ContrastResults

    from heckselect.partitioned.build import Partitioned


class Model(Protocol):
    """What any result's `model` has. `info` and `exponentiation` take a pass over the rows."""

    @property
    def formula(self) -> str | None: ...
    @property
    def endog_names(self) -> str: ...
    @property
    def exog_names(self) -> list[str]: ...
    @property
    def dataset(self) -> Dataset: ...
    @property
    def info(self) -> ModelInfo: ...
    @property
    def exponentiation(self) -> Exponentiation: ...


class SelectionResults(TableProtocols, ABC):
    """A fitted selection model, with the vocabulary of statsmodels.

    Intervals and tests for ρ are made on atanh ρ, and intervals for σ on log σ.
    """

    use_t = False
    _partitioned: "Partitioned | None" = None  # the rows, where they are in Dask

    def __init__(
        self, model: Model, fit: FitInfo, parameters: Parameters, indices: Indices
    ) -> None:
        self.model = model
        self._fit, self._parameters, self._indices = fit, parameters, indices

    @property
    def _info(self) -> ModelInfo:
        return self.model.info

    @property
    def _dataset(self) -> Dataset:
        if self._partitioned is not None:
            raise HeckselectError(
                "This needs rows in memory, and the model's are in Dask. Pass a pandas data frame "
                "as `data` where the method takes one, such as data.sample(frac=0.01).compute()."
            )
        return self.model.dataset

    @property
    @abstractmethod
    def _statistics(self) -> LikelihoodStatistics: ...

    @abstractmethod
    def _record(self) -> Record:
        """What a file holds of this result."""

    @property
    def _inference(self) -> Parameters:
        """The parameters with all that their tests and intervals need, which can take a while."""
        return self._parameters

    @property
    def _exponentiation(self) -> Exponentiation:
        """As for an estimator that assumes normal errors."""
        return self.model.exponentiation

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._info.endog_names} by {self.method}; see .summary()>"

    @property
    def method(self) -> str:
        """The estimator that was used."""
        return self._fit.method

    @property
    def likelihood(self) -> str:
        """`"truncated"` if the fit is conditional on selection, and otherwise `"censored"`."""
        return self._info.likelihood

    @property
    def reason(self) -> str:
        """Why `fit()` chose this estimator. Empty if the method was named."""
        return self._fit.reason

    @property
    def cov_type(self) -> str:
        """The covariance that was used."""
        return self._fit.cov_type

    @property
    def converged(self) -> bool:
        """Whether the optimiser reached a maximum."""
        return self._fit.converged

    @property
    def flags(self) -> dict[str, str]:
        """The parameters with no ordinary standard error: fixed, boundary or undetermined."""
        return {
            self._parameters.names[i]: why for i, why in sorted(self._parameters.status.items())
        }

    @property
    def omitted(self) -> tuple[str, ...]:
        """The coefficients of collinear columns, which `params` lacks, named as it would."""
        return self._info.omitted

    @property
    def domains(self) -> tuple[str, ...]:
        """The domains' names."""
        return self._parameters.layout.domains

    @property
    def nobs(self) -> int:
        """Rows used, selected or not, counted with their frequency weights."""
        return self._info.nobs

    @property
    def nobs_selected(self) -> int:
        """Rows in at least one domain."""
        return self._info.nobs_selected

    @property
    def dropped(self) -> dict[str, int]:
        """Rows left out, by their first cause."""
        return dict(self._info.dropped)

    @property
    def df_resid(self) -> int:
        """Rows used, less the parameters estimated."""
        return self.nobs - self._fit.n_free

    @property
    def llf(self) -> float:
        """The objective at the estimate. Only `method="mle"` maximises it."""
        return self._statistics.llf

    @property
    def aic(self) -> float:
        """Akaike's criterion, after "mle". A composite likelihood counts tr(H⁻¹J) parameters."""
        return self._statistics.aic

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the same count of parameters as `aic`."""
        return self._statistics.bic

    @property
    def params(self) -> pd.Series:
        """All estimates, on the natural scale."""
        return self._labelled(self._parameters.values)

    @property
    def bse(self) -> pd.Series:
        """Standard errors."""
        return self._labelled(self._parameters.errors)

    @property
    def tvalues(self) -> pd.Series:
        """z statistics."""
        return self._labelled(self._inference.z)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values."""
        return self._labelled(self._inference.p)

    @property
    def ancillary(self) -> pd.DataFrame:
        """σ or the thresholds, each ρ_k, and each λ_k = ρ_k σ, with errors and 95% intervals."""
        return self._inference.table(alpha=0.05).iloc[self._parameters.layout.shared.start :]

    def cov_params(self) -> pd.DataFrame:
        """The covariance of `params`.

        Returns
        -------
        DataFrame
            It is NaN for a parameter that has no standard error.
        """
        size, names = len(self._names), self._names
        return pd.DataFrame(
            self._parameters.covariance[:size, :size], names.copy(), names.copy(), copy=False
        )

    @with_shared_text
    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence intervals for `params`.

        Parameters
        ----------
        {alpha}

        Returns
        -------
        DataFrame
            The lower and upper bounds, in columns 0 and 1.
        """
        return pd.DataFrame(
            self._inference.intervals(alpha)[: len(self._names)], self._names.copy()
        )

    @with_shared_text
    def t_test(self, r_matrix: Any) -> "ContrastResults":
        """Test each linear hypothesis by itself, with a z test.

        Parameters
        ----------
        {hypothesis}

        Returns
        -------
        ContrastResults
            As in statsmodels, with `effect`, `sd`, `pvalue` and `conf_int()`.
        """
        from heckselect.postestimation.contrasts import ZTests

        self._require_testable(r_matrix)
        return ZTests(self._inference, r_matrix)

    @with_shared_text
    def wald_test(
        self, r_matrix: Any, *, use_f: bool = False, scalar: bool = True
    ) -> "ContrastResults":
        """Test linear hypotheses jointly, by χ².

        Parameters
        ----------
        {hypothesis}
        use_f
            Makes it an F test.
        scalar
            False gives the statistic as a 1 × 1 array, as older statsmodels did.

        Returns
        -------
        ContrastResults
            As in statsmodels, with `statistic` and `pvalue`.
        """
        from heckselect.postestimation.contrasts import wald_test

        self._require_testable(r_matrix)
        df_denom = self._fit.n_clusters - 1 if self._fit.n_clusters else self.df_resid
        test = wald_test(self._parameters, r_matrix, df_denom if use_f else None)
        if not scalar:
            test.statistic = np.array([[test.statistic]])
        return test

    @with_shared_text
    def f_test(self, r_matrix: Any) -> "ContrastResults":
        """`wald_test` as an F test.

        Parameters
        ----------
        {hypothesis}

        Returns
        -------
        ContrastResults
            As in statsmodels, with `statistic` and `pvalue`.
        """
        return self.wald_test(r_matrix, use_f=True)

    @with_shared_text
    def summary(self, alpha: float = 0.05, **unknown: object) -> Summary:
        """The fit as a table.

        After "mle", the first call also refits, for the likelihood-ratio test and to look for
        other maxima.

        Parameters
        ----------
        {alpha}

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and has `as_latex()`.
        """
        check_keywords("summary", unknown, ("alpha",))
        return summarize(self._info, self._fit, self._inference, self._statistics, alpha)

    @numerics
    @with_shared_text
    def predict(
        self,
        data: Any = None,
        which: str = "population",
        domain: Hashable = None,
        *,
        exponentiate: bool = False,
        **unknown: object,
    ) -> pd.Series | pd.DataFrame:
        """Predict for each row of `data`.

        A row gets NaN if it has a missing value, or needs the coefficient of an omitted column.

        Parameters
        ----------
        {new_data}
        {prediction}

        Returns
        -------
        Series or DataFrame
            On the index of `data`, with a column for each domain and class if there are several.

        Examples
        --------
        >>> import heckselect as hs
        >>> drawn = hs.simulate.domains(20_000)
        >>> res = hs.heckman(drawn.formula, drawn.data).fit("mle")
        >>> round(float(res.predict({"x1": 0, "x2": 0})[0]), 1)
        0.5
        """
        check_keywords("predict", unknown, ("data", "which", "domain", "exponentiate"))
        target = self._target(which, domain, exponentiate)
        params = self._parameters.values[: target.layout.size]
        evaluate = partial(predict, target, self._indices, params, strict=data is not None)
        if data is None and self._partitioned is not None:
            data = self._partitioned.frame
        return _map_rows(data, evaluate) if is_dask(data) else evaluate(self._data(data, target))

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """The population prediction for every row of the estimation data."""
        return self.predict()

    @property
    def resid(self) -> pd.Series | pd.DataFrame:
        """The outcome, or its class indicators, less `fittedvalues`. NaN unless selected."""
        layout, params = self._parameters.layout, self._parameters.values
        if (partitioned := self._partitioned) is not None:
            fitted = partial(
                predict, Target(layout, "population", [0]), self._indices, params, strict=False
            )
            observed = partitioned.recipe.outcome_by_row
            return _map_rows(
                partitioned.frame, lambda part: _residuals(observed(part), fitted(part))
            )
        dataset = self._dataset
        y = np.full(len(dataset.rows.selected), np.nan)
        y[dataset.rows.selected] = layout.family.encode(dataset.response, dataset.outcome_name)[1]
        return _residuals(y, self.fittedvalues)

    def selection_overlap(self, domain: Hashable = None) -> pd.DataFrame:
        """How likely each row was to be selected, beside whether it was.

        Parameters
        ----------
        domain
            A domain's name, where there are several.

        Returns
        -------
        DataFrame
            For each row used, its `probability`, whether it is a `member`, and its `weight`.
        """
        if domain is None and len(self.domains) > 1:
            raise HeckselectError(f"Choose a `domain`: {listing(self.domains)}.")
        rows, (k,) = self._dataset.rows, domain_numbers(self._parameters.layout, domain)
        member = np.zeros(len(rows.used), dtype=bool)
        member[rows.members[k]] = True
        probability = self.predict(which="selection", domain=domain)
        return probability.to_frame("probability").assign(member=member, weight=rows.row_weights)[
            rows.used
        ]

    def _only_linear(self, *_: Any, **__: Any) -> Any:
        """Not available for networks: it raises `HeckselectError`."""
        raise HeckselectError(
            "This rests on the covariance of linear indices, which a network does not have. "
            "Compare predict() on changed data for an effect, and see summary() for rho."
        )

    get_prediction = get_margeff = profile_rho = diagnostics = compare_uncorrected = _only_linear

    @with_shared_text
    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """The estimates as one long table.

        Parameters
        ----------
        {alpha}

        Returns
        -------
        DataFrame
            One row per parameter and λ, with its equation, domain, level and term in columns.
        """
        return tidy(self._inference, alpha)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the result to a file that `heckselect.load` reads. It holds no row of data.

        After "mle", call `summary()` first if the loaded summary should have the likelihood-ratio
        test and the search for other maxima. `save` does not run them.

        Parameters
        ----------
        path
            The file. An older one is replaced only once the new one is whole.
        """
        write(self._record(), path)

    def _record_with(
        self,
        statistics: LikelihoodStatistics,
        designs: Sequence[Design | None],
        neural: NeuralState | None = None,
    ) -> Record:
        return Record(
            model=self._info,
            fit=self._fit,
            parameters=self._inference,
            statistics=statistics,
            exponentiation=self._exponentiation,
            designs=designs,
            neural=neural,
        )

    def _require_convergence(self) -> None:
        if not self.converged:
            raise HeckselectError("The fit did not converge, so it supports no test or interval.")

    def _require_testable(self, hypothesis: Any) -> None:
        self._require_convergence()
        if self.omitted:
            refuse_omitted(hypothesis, self._parameters.names, self.omitted)

    def _target(self, which: str, domain: Hashable, exponentiate: bool) -> Target:
        target = Target.of(self._parameters.layout, which, domain, exponentiate)
        if not exponentiate:
            return target
        self._exponentiation.refuse_if_meaningless(self._info.endog_names)
        return replace(target, smearing=self._exponentiation.smearing)

    def _data(self, data: Any, target: Target) -> Any:
        """`data` in the form that both designs read."""
        if data is None:
            return self._dataset.source
        if self.model.formula is not None:
            return Table(data)
        needs_both = target.uses_outcome and target.uses_selection
        if needs_both and isinstance(data, np.ndarray | list):
            raise HeckselectError(f'which="{target.which}" needs the pair (exog, exog_select).')
        return data

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self._parameters.layout.names)

    def _labelled(self, values: Floats) -> pd.Series:
        # A new Series each time: some table libraries change it in place.
        return pd.Series(values[: len(self._names)].copy(), self._names.view(), copy=False)


def _residuals(y: Floats, fitted: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    if isinstance(fitted, pd.Series):
        return (y - fitted).rename("resid")
    return np.where(np.isnan(y[:, None]), np.nan, y[:, None] == np.arange(fitted.shape[1])) - fitted


def _map_rows(frame: Any, function: Callable[[pd.DataFrame], Any]) -> Any:
    """A lazy Dask series or frame, from a function of each partition that keeps its index."""
    return frame.map_partitions(function, meta=function(frame._meta))
