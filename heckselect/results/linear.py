"""The results of a model with linear indices."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from heckselect.data.rows import read_weights
from heckselect.errors import UnavailableError, check_keywords, warn
from heckselect.estimation.chi_squared import ChiSquared
from heckselect.estimation.covariance import theta_covariance
from heckselect.estimation.estimate import ancillary_at
from heckselect.estimation.fit import Fit, likelihood_fit
from heckselect.estimation.methods import estimate
from heckselect.estimation.objective import Objective
from heckselect.estimation.options import FitOptions
from heckselect.estimation.scales import Reporting, reported_log_likelihood
from heckselect.estimation.search import higher_maximum, is_cheap_to_search
from heckselect.estimation.smearing import SMEARED_METHODS, smearing
from heckselect.estimation.walks import profile_likelihood
from heckselect.formula.variables import as_table
from heckselect.numerics.mixed import dense
from heckselect.numerics.threads import numerics
from heckselect.postestimation.diagnostics import Diagnostics, compare_with_uncorrected, diagnose
from heckselect.postestimation.effects import MarginalEffects, marginal_effects
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.info import FitInfo, LikelihoodStatistics, ModelInfo
from heckselect.postestimation.intervals import Prediction, predict_with_errors
from heckselect.postestimation.logarithms import Exponentiation
from heckselect.postestimation.prediction import LinearIndices, domain_numbers
from heckselect.postestimation.profile import Profile, profile_rho
from heckselect.postestimation.shared_text import with_shared_text
from heckselect.results.base import Model, SelectionResults
from heckselect.storage.record import Record

if TYPE_CHECKING:  # it loads Dask
    from heckselect.partitioned.build import Partitioned


class LinearModel(Model, Protocol):
    """The model of a fit that was made in this process, such as a `Heckman`."""

    partitioned: "Partitioned | None"

    def fit(self, *args: Any, **options: Any) -> "HeckmanResults": ...


class _Criteria(NamedTuple):
    aic: float
    bic: float


class LinearResults(SelectionResults):
    """What linear indices allow without the estimation data: the delta method."""

    _indices: LinearIndices

    @numerics
    @with_shared_text
    def get_prediction(
        self,
        data: Any = None,
        which: str = "population",
        domain: Hashable = None,
        *,
        exponentiate: bool = False,
        **unknown: object,
    ) -> Prediction:
        """`predict`, with delta-method standard errors and intervals.

        Parameters
        ----------
        {new_data}
        {prediction}

        Returns
        -------
        Prediction
            Its `summary_frame()` has the intervals.

        Examples
        --------
        >>> import heckselect as hs
        >>> drawn = hs.simulate.domains(20_000)
        >>> res = hs.heckman(drawn.formula, drawn.data).fit("mle")
        >>> res.get_prediction(drawn.data.head(3)).summary_frame().columns.tolist()
        ['mean', 'mean_se', 'mean_ci_lower', 'mean_ci_upper']
        """
        check_keywords("get_prediction", unknown, ("data", "which", "domain", "exponentiate"))
        self._require_convergence()
        target, strict = self._target(which, domain, exponentiate), data is not None
        return predict_with_errors(
            target, self._indices, self._parameters, self._data(data, target), strict=strict
        )

    @numerics
    @with_shared_text
    def get_margeff(
        self,
        which: str = "population",
        at: str | Mapping[str, object] = "overall",
        domain: Hashable = None,
        *,
        exponentiate: bool = False,
        variables: str | Iterable[str] | None = None,
        data: Any = None,
        weights: Any = None,
        **unknown: object,
    ) -> MarginalEffects:
        """Average marginal effects of each variable, through every term and both equations.

        A continuous variable gets a derivative. A factor or a 0/1 variable gets the change from
        its first level.

        Parameters
        ----------
        {prediction}
        at
            "overall" leaves the variables as observed. "mean" and "median" hold the continuous
            ones there. A dict holds those that it names. The rest are averaged over.
        variables
            The names to report. By default, all.
        data, weights
            The rows to average over, and their weights or the name of a column of them. By
            default, the rows and weights of the fit.

        Returns
        -------
        MarginalEffects
            The effects on the prediction `which`, with their standard errors.

        Examples
        --------
        >>> import heckselect as hs
        >>> drawn = hs.simulate.domains(20_000)
        >>> res = hs.heckman(drawn.formula, drawn.data).fit("mle")
        >>> effect = res.get_margeff().margeff["x1"]
        >>> bool(abs(effect - res.params["outcome.x1"]) < 1e-9)
        True
        """
        check_keywords(
            "get_margeff",
            unknown,
            ("which", "at", "domain", "exponentiate", "variables", "data", "weights"),
        )
        target, indices = self._target(which, domain, exponentiate), self._indices
        self._require_convergence()
        table, info = self._data(data, target), self._info
        if info.roles is not None:
            x = indices.outcome_design if target.uses_outcome else None
            z = indices.selection_design if target.uses_selection else None
            table, x, z = as_table((x, z), info.roles, table)
            indices = LinearIndices(x, z, indices.beta, indices.gamma)
        rows = np.full(len(table), True) if data is not None else self._dataset.rows.used
        if (given := read_weights("weights", weights, table, rows)) is not None:
            weights = np.where(rows, given, 0)
        else:
            weights = rows * 1.0 if data is not None else self._dataset.rows.row_weights
        return marginal_effects(
            target,
            indices,
            self._parameters,
            table,
            weights=weights,
            at=at,
            wanted=variables,
            known=info.variables,
            alerts=self._fit_info.alerts,
            data_was_given=data is not None,
        )

    def _record(self) -> Record:
        designs = self._indices.outcome_design, self._indices.selection_design
        return self._record_with(self._statistics_without_refits, designs)

    @property
    def _statistics_without_refits(self) -> LikelihoodStatistics:
        return self._statistics


class HeckmanResults(LinearResults):
    """What `fit` returns for a model with linear indices.

    Intervals and tests for ρ are made on atanh ρ, and intervals for σ on log σ.

    Attributes
    ----------
    model
        The model that was fitted. Its `fit` can be called again, with other options.
    use_t
        Always False, since tests and intervals use the normal distribution.
    """

    model: LinearModel

    def __init__(self, model: LinearModel, fit: Fit) -> None:
        layout, found, report = fit.sample.layout, fit.estimate, fit.report
        info = FitInfo(
            method=fit.options.method,
            cov_type=fit.cov_type,
            converged=found.converged,
            iterations=found.iterations,
            n_free=layout.size if found.unrestricted is None else found.unrestricted.shape[1],
            n_clusters=None if fit.clusters is None else fit.clusters.size,
            alerts=report.alerts,
            notes=found.notes,
            reason=fit.choice.reason,
        )
        parameters = Parameters(
            layout, report.values, report.errors, report.uncertainty, report.status
        )
        indices = LinearIndices.of(
            model.dataset.outcome.design, model.dataset.selection.design, parameters
        )
        super().__init__(model, info, parameters, indices)
        self._run, self._partitioned = fit, model.partitioned

    @cached_property
    def _info(self) -> ModelInfo:
        likelihood = "truncated" if self._run.sample.truncated else "censored"
        return replace(self.model.info, likelihood=likelihood)

    @cached_property
    @numerics
    def _inference(self) -> Parameters:
        run, parameters = self._run, self._parameters
        if not run.has_profile_intervals:
            return parameters
        profile = profile_likelihood(run.sample, run.estimate, parameters.errors**2)
        return replace(parameters, profile=profile)

    @cached_property
    @numerics
    def _exponentiation(self) -> Exponentiation:
        plain = self.model.exponentiation
        if plain.objection or self.method not in SMEARED_METHODS:
            return plain
        return replace(plain, smearing=smearing(self._run))

    @cached_property
    @numerics
    def llf(self) -> float:
        """The objective at the estimate. Only `method="mle"` maximises it."""
        sample, value = self._run.sample, self._run.estimate.log_likelihood
        if value is None:
            if self._run.estimate.ancillary.on_boundary:
                return math.nan
            value = Objective.of(sample).value(Reporting(sample).theta(self._parameters.values))
        return reported_log_likelihood(sample, value, self.method == "pooled")

    @property
    def aic(self) -> float:
        """Akaike's criterion, after "mle". A composite likelihood counts tr(H⁻¹J) parameters."""
        return self._criteria.aic

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the same count of parameters as `aic`."""
        return self._criteria.bic

    @property
    def replicates(self) -> pd.DataFrame:
        """The bootstrap's estimates, one row per replicate. A failed one is NaN."""
        if self._run.bootstrap is None:
            raise UnavailableError('There are replicates only after fit(cov_type="bootstrap").')
        return pd.DataFrame(
            self._run.bootstrap.replicates, columns=list(self._parameters.names), copy=True
        )

    @numerics
    def profile_rho(self, values: ArrayLike | None = None, domain: Hashable = None) -> Profile:
        """Refit with ρ held at one value after another.

        After `fit("twostep")` or `fit("sequential")` the probits stay as they are. After `fit()`
        with no method named, the profile is that of the full likelihood.

        Parameters
        ----------
        values
            The values of ρ, inside (−1, 1). By default 41 of them, from −0.99 to 0.99.
        domain
            The domain whose ρ is held. By default all are held together.

        Returns
        -------
        Profile
            The likelihood and the parameters at each value.
        """
        run = self._run
        if run.estimate.freedom is not None:
            warn(
                "The profile is that of the plain likelihood. Unlike the fit, it does not allow "
                "for the many outcome regressors, so its sigma is too small and its rho is biased."
            )
        if run.choice.is_default and self.method == "twostep":
            run = likelihood_fit(run)
        return profile_rho(run, values, domain_numbers(self._parameters.layout, domain))

    @numerics
    def diagnostics(self) -> Diagnostics:
        """Tests of selection and normality, the strength of identification, the plain fit.

        Returns
        -------
        Diagnostics
            It prints as one table, and holds three data frames.
        """
        self._require_convergence()
        selection = self._indices.selection_design
        return diagnose(
            self._info,
            self._fit_info,
            self._parameters,
            self._run,
            selection,
            self._likelihood_ratio,
        )

    @numerics
    def compare_uncorrected(self) -> pd.DataFrame:
        """The outcome equation beside the fit that ignores selection.

        Returns
        -------
        DataFrame
            The `corrected` and `uncorrected` coefficients, each with its standard error.
        """
        return compare_with_uncorrected(self._parameters, self._run)

    @property
    def _statistics(self) -> LikelihoodStatistics:
        return LikelihoodStatistics(
            self.llf, self.aic, self.bic, self._likelihood_ratio, self._other_maximum
        )

    @property
    def _statistics_without_refits(self) -> LikelihoodStatistics:
        """A refit that has been made already is in `vars(self)`, where its property cached it."""
        lacks_ratio = self._run.has_likelihood_ratios and "_likelihood_ratio" not in vars(self)
        lacks_search = (
            self._may_have_other_maximum
            and is_cheap_to_search(self._run.sample)
            and "_other_maximum" not in vars(self)
        )
        parts = {
            "the likelihood-ratio test": lacks_ratio,
            "the search for other maxima": lacks_search,
        }
        notes = () if lacks_search else self._other_maximum
        if lacking := " and ".join(name for name, is_lacking in parts.items() if is_lacking):
            notes += (
                f"Saved without {lacking}. For a full summary, call summary() before save().",
            )
        tests = () if lacks_ratio else self._likelihood_ratio
        return LikelihoodStatistics(self.llf, self.aic, self.bic, tests, notes)

    @cached_property
    @numerics
    def _criteria(self) -> _Criteria:
        """AIC and BIC. Sampling weights are scaled to a mean of 1."""
        if self.method != "mle":
            return _Criteria(math.nan, math.nan)
        sample, found, size = self._run.sample, self._run.estimate, float(self._fit_info.n_free)
        to_rows = self.nobs / sample.weight
        if sample.is_composite:
            covariance = dense(theta_covariance(sample, found, "HC0"))
            size = to_rows * (found.equations.jacobian() * covariance).sum()
        deviance = -2 * self.llf * to_rows
        return _Criteria(aic=deviance + 2 * size, bic=deviance + math.log(self.nobs) * size)

    @cached_property
    @numerics
    def _likelihood_ratio(self) -> tuple[ChiSquared, ...]:
        run, n_rho = self._run, self._parameters.layout.n_indices
        if not self._run.has_likelihood_ratios:
            return ()
        null = estimate(run.sample, FitOptions(fixed_rho=np.zeros((1, n_rho))))
        assert run.estimate.log_likelihood is not None and null.log_likelihood is not None
        statistic = max(2 * (run.estimate.log_likelihood - null.log_likelihood), 0)
        return (ChiSquared("Likelihood-ratio test of no selection", statistic, n_rho),)

    @property
    def _may_have_other_maximum(self) -> bool:
        return self._run.is_full_likelihood and self._run.options.search != "global"

    @cached_property
    @numerics
    def _other_maximum(self) -> tuple[str, ...]:
        """A note on a higher maximum, if there is one."""
        sample, found, layout = self._run.sample, self._run.estimate, self._parameters.layout
        if not self._may_have_other_maximum:
            return ()
        if not is_cheap_to_search(sample):
            return (
                'A model this large is not searched for other maxima. Use fit(search="global").',
            )
        assert found.log_likelihood is not None
        if not (
            higher := higher_maximum(sample, found.theta, found.log_likelihood, self._run.options)
        ):
            return ()
        ancillary = ancillary_at(layout, higher.x, higher.undetermined)
        rho = ancillary.values[len(layout.family.shared) :][: layout.positions.rho.size]
        shown = ", ".join(f"{value:.4f}" for value in rho[:6]) + (", ..." if len(rho) > 6 else "")
        place = " on the boundary" if ancillary.on_boundary else ""
        return (
            f"The likelihood has a higher maximum{place}: "
            f"{reported_log_likelihood(sample, higher.value):.4f}, at rho = {shown}. This fit "
            "is the maximum nearest to the consistent two-step estimate, and "
            'fit(search="global") returns the higher one. Two maxima often mean that the '
            "errors are not normal: see diagnostics().",
        )
