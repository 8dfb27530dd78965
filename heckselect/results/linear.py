"""The results of a model with linear indices."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from heckselect.blocks import numerics
from heckselect.estimation.covariance import theta_covariance
from heckselect.estimation.estimate import Estimate
from heckselect.estimation.likelihood import log_likelihood
from heckselect.estimation.methods import estimate as run_estimator
from heckselect.estimation.options import FitOptions
from heckselect.estimation.scales import reported_log_likelihood, to_free
from heckselect.results.base import SelectionResults
from heckselect.results.inference import Parameters
from heckselect.results.info import ChiSquared, Findings, FitInfo
from heckselect.results.prediction import LinearIndices
from heckselect.sample import Sample


class HeckmanResults(SelectionResults):
    """What `fit` returns for a model with linear indices."""

    def __init__(
        self,
        model: Any,
        fit: FitInfo,
        parameters: Parameters,
        options: FitOptions,
        estimate: Estimate,
    ) -> None:
        beta, gamma, _, _ = parameters.layout.split(parameters.values)
        designs = model.dataset.outcome.design, model.dataset.selection.design
        super().__init__(model, fit, parameters, LinearIndices(*designs, beta, gamma))
        self._options, self._estimate = options, estimate

    @property
    def _sample(self) -> Sample:
        return self.model.sample

    @cached_property
    @numerics
    def llf(self) -> float:
        """The objective at the estimate. Only `method="mle"` maximises it."""
        value = self._estimate.value
        if value is None:
            if self._estimate.ancillary.on_boundary:
                return math.nan
            value = log_likelihood(self._sample, to_free(self._sample, self._parameters.values))
        return reported_log_likelihood(self._sample, value)

    @cached_property
    @numerics
    def _findings(self) -> Findings:
        return Findings(self.llf, *self._criteria(), self._likelihood_ratio())

    def _criteria(self) -> tuple[float, float]:
        """AIC and BIC. Sampling weights are scaled to a mean of 1."""
        if self.method != "mle":
            return math.nan, math.nan
        sample, size = self._sample, float(self._fit.n_free)
        to_rows = self.nobs / sample.weight
        if sample.is_composite:
            information = self._estimate.moments(False)[0]
            size = to_rows * np.vdot(information, theta_covariance(sample, self._estimate, "HC0"))
        deviance = -2 * self.llf * to_rows
        return deviance + 2 * size, deviance + math.log(self.nobs) * size

    def _likelihood_ratio(self) -> tuple[ChiSquared, ...]:
        """Valid only where the likelihood is that of independent rows, and is trusted."""
        sample, options = self._sample, self._options
        is_valid = self.method == "mle" and self.cov_type in ("nonrobust", "opg")
        if not is_valid or sample.truncated or options.fixed_rho is not None:
            return ()
        n_rho = sample.layout.n_indices
        null = run_estimator(sample, FitOptions(fixed_rho=np.zeros((1, n_rho))))
        assert self._estimate.value is not None and null.value is not None
        statistic = 2 * (self._estimate.value - null.value)
        return (ChiSquared("Likelihood-ratio test of no selection", max(statistic, 0), n_rho),)
