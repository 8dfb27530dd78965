"""Maximise the likelihood, with some parameters held fixed or tied together."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from heckselect.blocks import Block
from heckselect.estimation.estimate import Ancillary, Estimate
from heckselect.estimation.likelihood import derivatives, row_scores
from heckselect.layout import Layout
from heckselect.numerics.newton import MAX_ITERATIONS, TOLERANCE, Maximum, Point, maximize
from heckselect.sample import Sample
from heckselect.types import Floats, Integers

# Beyond this, a correlation with no information left is taken to have run to its bound.
_NEAR_BOUND = 0.98


@dataclass(frozen=True)
class Restriction:
    """θ[i] is fixed at its start if slots[i] is −1, and tied to all others in its slot."""

    slots: Integers

    @classmethod
    def none(cls, layout: Layout) -> "Restriction":
        return cls(np.arange(layout.size))

    def fixing(self, positions: slice | Integers) -> "Restriction":
        slots = self.slots.copy()
        slots[positions] = -1
        return Restriction(slots)

    def columns(self) -> Floats:
        """One 0/1 column per free parameter, marking the elements of θ that it sets."""
        return (self.slots[:, None] == np.unique(self.slots[self.slots >= 0])).astype(float)


def climb(
    sample: Sample,
    start: Floats,
    restriction: Restriction | None = None,
    *,
    tolerance: float = TOLERANCE,
    maxiter: int = MAX_ITERATIONS,
    objective: Callable[[Sample, Floats], Point] = derivatives,
) -> Maximum:
    """The maximum nearest to `start`. Its Hessian is in all of θ, restricted or not."""
    limits = sample.layout.limits
    newton = partial(maximize, n_rows=sample.weight, tolerance=tolerance, maxiter=maxiter)
    if restriction is None:
        return newton(partial(objective, sample), start, limits=limits)

    columns, fixed = restriction.columns(), start * (restriction.slots < 0)
    latest: list[Floats] = []

    def restricted(free: Floats) -> Point:
        point = objective(sample, fixed + columns @ free)
        latest[:] = [point.hessian]
        return point.along(columns)

    sizes = columns.sum(axis=0)
    found = newton(restricted, start @ columns / sizes, limits=limits[columns.argmax(axis=0)])
    undetermined = None if found.undetermined is None else columns @ found.undetermined
    return replace(found, x=fixed + columns @ found.x, hessian=latest[0], undetermined=undetermined)


def outcome_alone(sample: Sample, maxiter: int = MAX_ITERATIONS) -> tuple[Sample, Estimate]:
    """The fit that ignores selection, and the sample that it is a fit of.

    That has one domain and no selection regressors. At ρ = 0, its truncated likelihood is the
    outcome's own. The estimate's scores also take the blocks of the original sample.
    """
    layout = replace(sample.layout, selection_columns=(), domains=("",))
    basis = replace(sample.basis, selection=np.zeros((0, 0)))
    alone = replace(sample, layout=layout, basis=basis, truncated=True)
    alone = alone.with_blocks(sample.blocks.apply(_without_selection))
    start = np.zeros(layout.size)
    start[layout.shared] = sample.outcome.start_shared(
        sample.totals.levels / sample.totals.weights[1]
    )
    restriction = Restriction.none(layout).fixing(layout.rho)
    maximum = climb(alone, start, restriction, maxiter=maxiter)
    found = likelihood_estimate(alone, maximum, restriction)
    return alone, replace(found, scores=partial(_scores_without_selection, found.scores))


def _without_selection(block: Block) -> Block:
    """Each selected row once."""
    return replace(block, z=block.z[:0], members=(slice(0, len(block.y)),))


def _scores_without_selection(scores: Callable[[Block], Floats], block: Block) -> Floats:
    return scores(_without_selection(block))


def likelihood_estimate(
    sample: Sample, maximum: Maximum, restriction: Restriction | None = None
) -> Estimate:
    """A maximum of the likelihood, as the root of its score."""
    return Estimate(
        maximum.x,
        ancillary_at(sample.layout, maximum.x, maximum.undetermined),
        partial(row_scores, sample.layout, sample.truncated, maximum.x),
        partial(_information, -maximum.hessian),
        maximum.value,
        maximum.converged,
        maximum.iterations,
        None if restriction is None else restriction.columns(),
        maximum.undetermined,
    )


def _information(information: Floats, by_model: bool) -> tuple[Floats, Floats | None]:
    return information, information if by_model else None


def ancillary_at(layout: Layout, theta: Floats, undetermined: Floats | None = None) -> Ancillary:
    """Map the likelihood's free shared parameters and correlations to the reported ones."""
    outcome, (_, _, free_shared, free_rho) = layout.outcome, layout.split(theta)
    size, n_shared, d = layout.size - layout.shared.start, len(free_shared), layout.n_indices
    values = np.empty(size + len(layout.derived_names))
    jacobian = np.zeros((len(values), size))
    values[:n_shared], slopes = outcome.natural_shared(free_shared)
    jacobian[:n_shared, :n_shared] = np.diag(slopes)
    on_boundary = []
    for k, free in enumerate(free_rho):
        own = slice(n_shared + k * d, n_shared + (k + 1) * d)
        values[own], jacobian[own, own] = outcome.natural_correlations(free)
        if undetermined is not None and outcome.strength(values[own]) > _NEAR_BOUND:
            on_boundary += [k] * bool((undetermined[layout.shared.start :][own] ** 2).sum() > 0.01)
    if outcome.is_linear:
        sigma, rho = values[0], values[1:size]
        values[size:] = sigma * rho
        jacobian[size:] = rho[:, None] * jacobian[0] + sigma * jacobian[1:size]
    return Ancillary(values, jacobian, on_boundary)
