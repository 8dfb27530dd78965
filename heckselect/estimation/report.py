"""An estimate on the reported scale, with whatever is irregular about it."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from heckselect.errors import count, listing
from heckselect.estimation.estimate import Estimate
from heckselect.estimation.scales import reporting_basis, through_ancillary, to_reported
from heckselect.estimation.uncertainty import LOADING, Uncertainty
from heckselect.layout import Layout
from heckselect.sample import Sample
from heckselect.types import Booleans, Floats


@dataclass(frozen=True)
class Report:
    """The parameters, followed by each λ. One without a standard error has NaN covariances."""

    values: Floats
    covariance: Floats
    uncertainty: Uncertainty
    status: dict[int, str]  # by position: "fixed", "boundary" or "undetermined"
    alerts: tuple[str, ...]  # what is wrong with the fit, for warnings and the summary's top

    @property
    def is_irregular(self) -> bool:
        """Whether a parameter is at a bound or has no finite estimate. A fixed one is regular."""
        return any(label != "fixed" for label in self.status.values())


def report(sample: Sample, estimate: Estimate, conditioned: Floats) -> Report:
    """`conditioned` is the covariance of θ's coefficients and the `Ancillary` values."""
    layout, flat = sample.layout, estimate.undetermined
    values, jacobian = to_reported(sample, estimate.theta, estimate.ancillary)
    flat = np.zeros((layout.size, 0)) if flat is None else flat
    flat = through_ancillary(layout, estimate.ancillary, flat)
    uncertainty = Uncertainty(reporting_basis(sample), conditioned, flat)
    covariance, status = uncertainty.reported(), statuses(layout, estimate, jacobian)
    variances = covariance.diagonal()
    if not (usable := (variances > 0) & (variances < np.inf)).all():
        status = _marked(~usable, "undetermined") | status
    alerts = _alerts(layout, estimate, values, status)
    return Report(values, with_gaps(covariance, status), uncertainty, status, alerts)


def conditioned_covariance(layout: Layout, estimate: Estimate, of_theta: Floats) -> Floats:
    """What `report` takes, from the covariance of θ."""
    carry = partial(through_ancillary, layout, estimate.ancillary)
    return carry(carry(of_theta).T)


def with_gaps(covariance: Floats, status: dict[int, str]) -> Floats:
    """The same array, with 0 for the fixed parameters and NaN for those that have no error."""
    for position, label in sorted(status.items(), key=lambda item: item[1] != "fixed"):
        covariance[position] = covariance[:, position] = 0 if label == "fixed" else np.nan
    return covariance


def statuses(layout: Layout, estimate: Estimate, jacobian: Floats) -> dict[int, str]:
    status: dict[int, str] = {}
    if estimate.free is not None:
        status |= _marked(np.count_nonzero(jacobian @ estimate.free, axis=1) == 0, "fixed")
    if estimate.undetermined is not None:
        loadings = np.linalg.norm(jacobian @ estimate.undetermined, axis=1)
        status |= _marked(loadings > LOADING * np.linalg.norm(jacobian, axis=1), "undetermined")
    for k in estimate.ancillary.on_boundary:
        first = layout.rho.start + k * layout.n_indices
        status |= dict.fromkeys(range(first, first + layout.n_indices), "boundary")
        if layout.derived_names and estimate.value is not None:
            status[layout.size + k] = "boundary"
    return status


def _marked(mask: Booleans, label: str) -> dict[int, str]:
    return dict.fromkeys(mask.nonzero()[0].tolist(), label)


def _alerts(
    layout: Layout, estimate: Estimate, values: Floats, status: dict[int, str]
) -> tuple[str, ...]:
    alerts = list(estimate.warnings)
    if not estimate.converged:
        return (
            f"The fit did not converge in {count(estimate.iterations, 'iteration')}, so these "
            "are not estimates. Raise `maxiter`, or look for a weakly identified model.",
            *alerts,
        )
    if not status:
        return tuple(alerts)
    marked = sorted(
        (position, label) for position, label in status.items() if position < layout.size
    )
    on_boundary = [position for position, label in marked if label == "boundary"]
    if on_boundary and estimate.value is not None:
        found = listing([f"{layout.names[i]} = {values[i]:.4f}" for i in on_boundary])
        alerts.append(
            f"Boundary solution: the likelihood rises all the way to the bound of the correlation "
            f"({found}), so it has no standard error. Any standard error that depends on it "
            "takes it as known, and is too small. The model may be wrong or weakly identified."
        )
    undetermined = [position for position, label in marked if label == "undetermined"]
    if names := [layout.names[i] for i in undetermined if i < layout.rho.start]:
        alerts.append(
            f"No finite estimate, and so no standard error, for {listing(names)}: the data do "
            "not determine it. Usually a level or dummy separates the rows (it is always "
            "selected, never selected, or has one outcome only), which leaves the other "
            "estimates sound. Merge that level with another, or remove the term."
        )
    if names := [layout.names[i] for i in undetermined if i >= layout.rho.start]:
        alerts.append(
            f"{listing(names)} is not identified: the likelihood is flat in it, so it has no "
            "standard error, and any correction that uses it is arbitrary. Selection may be "
            "predicted too well, or not at all."
        )
    return tuple(alerts)
