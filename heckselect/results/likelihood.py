"""What a fit's likelihood gives: its value, criteria, the ratio test and other maxima."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from heckselect.estimation.chi_squared import ChiSquared
from heckselect.estimation.covariance import theta_covariance
from heckselect.estimation.estimate import ancillary_at
from heckselect.estimation.fit import Fit
from heckselect.estimation.methods import estimate
from heckselect.estimation.objective import Objective
from heckselect.estimation.options import FitOptions
from heckselect.estimation.scales import Reporting, reported_log_likelihood
from heckselect.estimation.search import higher_maximum, is_cheap_to_search
from heckselect.numerics.mixed import dense
from heckselect.numerics.threads import numerics
from heckselect.postestimation.info import LikelihoodStatistics
from heckselect.results.delta_method import LinearResults


class _Criteria(NamedTuple):
    aic: float
    bic: float


class LikelihoodResults(LinearResults):
    """Each statistic takes a pass over the rows or a refit, so it is made when first needed."""

    _run: Fit

    @cached_property
    @numerics
    def llf(self) -> float:
        """The objective at the estimate. Only `method="mle"` maximises it."""
        sample, value = self._run.sample, self._run.estimate.log_likelihood
        if value is None:
            has_likelihood = sample.family.has_distribution and sample.family.has_likelihood
            if self._run.estimate.ancillary.on_boundary or not has_likelihood:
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
    def _statistics(self) -> LikelihoodStatistics:
        return LikelihoodStatistics(self.llf, self.aic, self.bic, self._tests, self._other_maximum)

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
        tests = () if lacks_ratio else self._tests
        return LikelihoodStatistics(self.llf, self.aic, self.bic, tests, notes)

    @cached_property
    @numerics
    def _criteria(self) -> _Criteria:
        """AIC and BIC. Sampling weights are scaled to a mean of 1."""
        if self.method != "mle":
            return _Criteria(math.nan, math.nan)
        sample, found, size = self._run.sample, self._run.estimate, float(self._fit_info.n_free)
        to_rows = self.nobs / sample.weight
        if sample.is_composite and not sample.priors:
            covariance = dense(theta_covariance(sample, found, "HC0"))
            size = to_rows * (found.equations.jacobian() * covariance).sum()
        deviance = -2 * self.llf * to_rows
        return _Criteria(aic=deviance + 2 * size, bic=deviance + math.log(self.nobs) * size)

    @cached_property
    @numerics
    def _likelihood_ratio(self) -> tuple[ChiSquared, ...]:
        run, layout = self._run, self._parameters.layout
        if not self._run.has_likelihood_ratios:
            return ()
        dependence, name = layout.family.dependence, f"Likelihood-ratio test of no {layout.fault}"
        independence = np.zeros(layout.positions.rho.size)
        if dependence.is_one_sided:  # at the end of a range, the true p-value is about half
            independence, name = independence + dependence.bounds[0], f"{name} (conservative)"
        fixed = layout.family.reported_correlations(independence)[0]
        null = estimate(run.sample, FitOptions(fixed_rho=fixed.reshape(layout.positions.rho.shape)))
        assert run.estimate.log_likelihood is not None and null.log_likelihood is not None
        statistic = max(2 * (run.estimate.log_likelihood - null.log_likelihood), 0)
        return (ChiSquared(name, statistic, len(fixed)),)

    @property
    def _tests(self) -> tuple[ChiSquared, ...]:
        """Those that need the rows, and not the estimates alone."""
        return self._likelihood_ratio

    @property
    def _may_have_other_maximum(self) -> bool:
        run = self._run
        is_searchable = run.is_full_likelihood and run.options.estimator is None
        return is_searchable and run.options.search != "global"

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
        rho = Reporting(sample).values(higher.x, ancillary)[layout.rho]
        shown = ", ".join(f"{value:.4f}" for value in rho[:6]) + (", ..." if len(rho) > 6 else "")
        place = " on the boundary" if ancillary.on_boundary else ""
        start = "the consistent two-step estimate" if layout.family.is_classical else "its start"
        return (
            f"The likelihood has a higher maximum{place}: "
            f"{reported_log_likelihood(sample, higher.value):.4f}, at "
            f"{layout.predictors[-1].name} = {shown}. This fit is the maximum nearest to "
            f"{start}, and "
            'fit(search="global") returns the higher one. Two maxima often mean that the '
            "errors are not normal: see diagnostics().",
        )
