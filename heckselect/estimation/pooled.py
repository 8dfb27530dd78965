"""The pooled estimator, for several domains that between them hold every row.

The rows are then a random sample of their pool, so f and the shared parameters need no
correction. Each (γ_k, ρ_k) comes second, from p(y, s_k | x) on members and non-members alike.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from heckselect.blocks import Block, columns_of
from heckselect.estimation.climb import Restriction, climb, likelihood_estimate, outcome_alone
from heckselect.estimation.estimate import Estimate, side_by_side
from heckselect.estimation.likelihood import (
    DomainTerms,
    derivatives_of,
    scores_of,
)
from heckselect.estimation.options import FitOptions
from heckselect.estimation.probit import ROUGH, probit_starts
from heckselect.layout import Layout
from heckselect.numerics.newton import Point
from heckselect.sample import Sample
from heckselect.types import Floats, Integers

_PILOT_ITERATIONS = 12


def pooled_estimate(sample: Sample, options: FitOptions, tolerance: float) -> Estimate:
    """The outcome's own score, stacked on that of Σ_k log p(y, s_k | x) in each (γ_k, ρ_k)."""
    layout, first_positions = sample.layout, outcome_positions(sample.layout)
    alone, first = outcome_alone(sample, options.maxiter)
    own_positions = outcome_positions(alone.layout)

    start = np.zeros(layout.size)
    start[first_positions] = first.theta[own_positions]
    start[layout.gamma] = probit_starts(sample).ravel()
    start = options.with_fixed_rho(layout, start)
    restriction = options.restriction(layout)
    frozen = (restriction or Restriction.none(layout)).fixing(first_positions)
    second_step = partial(climb, restriction=frozen, objective=pooled_derivatives)
    if sample.pilot is not None:
        rough = second_step(sample.pilot, start, tolerance=ROUGH, maxiter=_PILOT_ITERATIONS)
        start = rough.x if rough.is_regular else start
    second = second_step(sample, start, tolerance=tolerance, maxiter=options.maxiter)

    jacobian = -second.hessian
    jacobian[first_positions] = 0
    information = first.moments(False)[0][np.ix_(own_positions, own_positions)]
    jacobian[np.ix_(first_positions, first_positions)] = information
    if (flat := first.undetermined) is not None:
        flat = np.eye(layout.size)[:, first_positions] @ flat[own_positions]
    return replace(
        likelihood_estimate(sample, second, restriction),
        scores=partial(_stacked_scores, layout, second.x, alone.layout, first),
        moments=partial(_without_model_variance, jacobian),
        converged=first.converged and second.converged,
        undetermined=side_by_side(flat, second.undetermined),
    )


def outcome_positions(layout: Layout) -> Integers:
    """Of β and the shared parameters, which the first step estimates."""
    return np.r_[layout.beta, layout.shared]


def pooled_derivatives(sample: Sample, theta: Floats) -> Point:
    """Σ_k log p(y, s_k | x) over all rows, with its derivatives in all of θ."""
    return derivatives_of(partial(_complete_terms, sample.layout), sample, theta)


def _complete_terms(layout: Layout, theta: Floats, block: Block, k: int, order: int) -> DomainTerms:
    """p(y, s = 0 | x) is p(y, s = 1 | x) with g and ρ negated."""
    beta, gamma, shared, correlations = layout.split(theta)
    members, f, g = block.members[k], beta.dot(block.x), gamma[k].dot(block.z)
    # With many domains, computing every row costs less than picking out the non-members.
    terms = layout.outcome.rows(block.y, f, -g, shared, -correlations[k], order)
    inside = layout.outcome.rows(
        block.y[members], columns_of(f, members), g[members], shared, correlations[k], order
    )
    d = layout.n_indices
    signs = np.r_[np.ones(d), -1, np.ones(len(shared)), -np.ones(d)]
    terms.first[signs < 0] *= -1
    if order > 1:
        terms.second[np.outer(signs, signs)[np.triu_indices(len(signs))] < 0] *= -1
    for everyone, own in zip(terms[: 1 + order], inside, strict=False):
        everyone[..., members] = own
    return DomainTerms.on_rows(slice(None), terms, np.empty((1 + order, len(g))), d)


def _stacked_scores(
    layout: Layout, theta: Floats, own_layout: Layout, first: Estimate, block: Block
) -> Floats:
    scores = scores_of(partial(_complete_terms, layout), layout, theta, block)
    scores[outcome_positions(layout)] = first.scores(block)[outcome_positions(own_layout)]
    return scores


def _without_model_variance(jacobian: Floats, by_model: bool) -> tuple[Floats, None]:
    """The model does not say how the domains' errors relate, so only the sandwich is valid."""
    return jacobian, None
