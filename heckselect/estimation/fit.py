"""One whole fit: the estimate, its covariance and its report."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from heckselect.estimation.bootstrap import Bootstrap, bootstrap
from heckselect.estimation.covariance import Clusters, theta_covariance
from heckselect.estimation.estimate import Estimate
from heckselect.estimation.methods import estimate
from heckselect.estimation.options import FitOptions
from heckselect.estimation.report import Report, report
from heckselect.estimation.scales import to_reported
from heckselect.sample import Sample


@dataclass(frozen=True)
class Fit:
    sample: Sample
    options: FitOptions
    cov_type: str
    clusters: Clusters | None
    estimate: Estimate
    report: Report
    bootstrap: Bootstrap | None = None

    @property
    def has_likelihood_ratios(self) -> bool:
        """Whether the maximum is of a true likelihood, which the covariance too takes on trust."""
        return (
            self.options.method == "mle"
            and self.cov_type in ("nonrobust", "opg")
            and not self.sample.truncated
            and self.estimate.converged
        )

    @property
    def analytic_cov_type(self) -> str:
        """For a further fit with errors of the same kind, without another bootstrap."""
        return "HC0" if self.cov_type == "bootstrap" else self.cov_type


def run_fit(
    sample: Sample,
    options: FitOptions,
    cov_type: str,
    clusters: Clusters | None,
    cov_kwds: Mapping[str, Any],
    progress: bool,
) -> Fit:
    found = estimate(sample, options)
    if cov_type != "bootstrap":
        return Fit(
            sample,
            options,
            cov_type,
            clusters,
            found,
            analytic_report(sample, found, cov_type, clusters),
        )
    replicates = bootstrap(sample, found, options, clusters, cov_kwds, progress)
    if replicates.is_doubtful:
        advice = " With so many failures, the standard errors may be too small."
        found = replace(found, warnings=(*found.warnings, replicates.describe() + advice))
    else:
        found = replace(found, notes=(*found.notes, replicates.describe()))
    values, jacobian = to_reported(sample, found.theta, found.ancillary)
    reported = report(sample.layout, found, values, jacobian, replicates.covariance)
    return Fit(sample, options, cov_type, clusters, found, reported, replicates)


def analytic_report(
    sample: Sample, found: Estimate, cov_type: str, clusters: Clusters | None
) -> Report:
    values, jacobian = to_reported(sample, found.theta, found.ancillary)
    covariance = jacobian @ theta_covariance(sample, found, cov_type, clusters) @ jacobian.T
    return report(sample.layout, found, values, jacobian, covariance)
