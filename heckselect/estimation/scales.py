"""Between θ, in conditioned coordinates, and the parameters as they are reported."""

import numpy as np

from heckselect.estimation.estimate import Ancillary
from heckselect.layout import Layout
from heckselect.sample import Sample
from heckselect.types import Floats


def to_reported(sample: Sample, theta: Floats, ancillary: Ancillary) -> tuple[Floats, Floats]:
    """The parameters followed by each λ, and their Jacobian in θ."""
    tail, basis = sample.layout.shared.start, reporting_basis(sample)
    values = basis @ np.concatenate((theta[:tail], ancillary.values))
    values[: len(sample.layout.outcome_columns)] += outcome_map(sample)[1]
    return values, np.hstack((basis[:, :tail], basis[:, tail:] @ ancillary.jacobian))


def reporting_basis(sample: Sample) -> Floats:
    """The linear map to the reported values, from θ's coefficients and the `Ancillary` values."""
    layout = sample.layout
    basis = np.eye(layout.size + len(layout.derived_names))
    maps = [outcome_map(sample)[0]] * layout.n_indices
    maps += [sample.basis.selection.T] * len(layout.domains)
    start = 0
    for to_raw in maps:
        own = slice(start, start := start + len(to_raw))
        basis[own, own] = to_raw
    if sample.outcome.has_thresholds:
        basis[layout.shared, layout.beta] = -sample.basis.outcome[1:, 0]
    if sample.outcome.is_linear:
        for in_units_of_y in (layout.shared, slice(layout.size, None)):
            basis[in_units_of_y] *= sample.outcome_scale
    return basis


def through_ancillary(layout: Layout, ancillary: Ancillary, by_theta: Floats) -> Floats:
    """Turn rows for the elements of θ into rows for its coefficients and the `Ancillary` values."""
    tail = layout.shared.start
    return np.vstack((by_theta[:tail], ancillary.jacobian @ by_theta[tail:]))


def to_free(sample: Sample, params: Floats) -> Floats:
    """The likelihood's θ at the given parameters."""
    outcome, (beta, gamma, shared, rho) = sample.outcome, sample.layout.split(params)
    to_beta, offset = outcome_map(sample)
    beta = np.linalg.solve(to_beta, (beta - offset).T).T
    gamma = np.linalg.solve(sample.basis.selection.T, gamma.T).T
    shared = outcome.free_shared(shared / sample.outcome_scale)
    if outcome.has_thresholds:
        shared = shared + sample.basis.outcome[1:, 0] @ beta[0]
    return np.concatenate((*beta, *gamma, shared, *map(outcome.free_correlations, rho)))


def to_working(layout: Layout, values: Floats) -> tuple[Floats, Floats]:
    """Reported values with σ as log σ and each ρ as atanh ρ, and the derivative of that map."""
    working, slopes, rho = values.copy(), np.ones_like(values), layout.rho
    with np.errstate(divide="ignore"):
        working[rho], slopes[rho] = np.arctanh(values[rho]), 1 / (1 - values[rho] ** 2)
        if layout.outcome.is_linear:
            sigma = values[layout.shared]
            working[layout.shared], slopes[layout.shared] = np.log(sigma), 1 / sigma
    return working, slopes


def from_working(layout: Layout, working: Floats) -> Floats:
    """The inverse of `to_working`, along the first axis."""
    values = working.copy()
    values[layout.rho] = np.tanh(working[layout.rho])
    if layout.outcome.is_linear:
        with np.errstate(over="ignore"):
            values[layout.shared] = np.exp(working[layout.shared])
    return values


def reported_log_likelihood(sample: Sample, value: float, is_pooled: bool = False) -> float:
    """The density of y in its own units, from that of the scaled y.

    It enters once for each membership, or in a pooled fit for each row and domain.
    """
    weights = sample.totals.weights
    entries = sample.weight * len(sample.layout.domains) if is_pooled else weights[2:].sum()
    return float(value - entries * np.log(sample.outcome_scale))


def outcome_map(sample: Sample) -> tuple[Floats, Floats | float]:
    """β is this matrix times its conditioned value, plus this offset."""
    basis, scale = sample.basis.outcome, sample.outcome_scale
    if sample.outcome.is_linear:
        return scale * basis[:-1, :-1].T, -scale * basis[-1, :-1]
    first = int(sample.outcome.has_thresholds)
    return basis[first:, first:].T, 0.0
