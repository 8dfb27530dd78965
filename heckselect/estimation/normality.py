"""A conditional moment test of jointly normal errors.

Under the model, five sums over rows and domains have mean zero:

- the probit's residual times p² and p³, with p = 2Φ(g) − 1: the selection error's skew and tails;
- the outcome's score in f times p²: whether E[u | η] is linear, as in Pagan and Vella (1989);
- two for the outcome error's skew and tails. For a continuous outcome they are the third and
  fourth Legendre polynomials of F(y | x, s = 1), which is uniform. For a discrete one they are
  the score in f times the square and the cube of a bounded transform of f.

All are bounded multiples of residuals, since raw third and fourth powers converge so slowly
that the test would reject too often. The variance allows for the estimation of θ.
"""

from functools import partial

import numpy as np
from scipy.special import eval_legendre, ndtr

from heckselect.blocks import Block, Sums, columns_of
from heckselect.estimation.covariance import (
    Clusters,
    estimated_directions,
    inverse_along,
    score_variance,
)
from heckselect.estimation.estimate import Estimate
from heckselect.estimation.likelihood import chain_rows
from heckselect.layout import Layout
from heckselect.numerics.normal import log_cdf_and_mills
from heckselect.outcomes.binary import Binary
from heckselect.sample import Sample
from heckselect.types import Floats

_N_SELECTION, _N_OUTCOME = 2, 3
_STEP = 1e-6


def normality_test(
    sample: Sample, estimate: Estimate, clusters: Clusters | None
) -> tuple[float, int]:
    """The χ² statistic and its degrees of freedom, at an estimate of the likelihood's θ."""
    layout, theta = sample.layout, estimate.theta
    total, slopes = sample.blocks.total(partial(_block_sums, layout, theta))
    bread = inverse_along(estimated_directions(estimate), estimate.moments(False)[0])

    def adjusted(block: Block) -> Floats:
        return _row_moments(layout, theta, block) + slopes @ bread @ estimate.scores(block)

    variances, axes = np.linalg.eigh(score_variance(sample, adjusted, clusters))
    kept = variances > 1e-9 * variances[-1]
    return float(((total @ axes)[kept] ** 2 / variances[kept]).sum()), int(kept.sum())


def _selection_moments(signs: Floats, g: Floats) -> Floats:
    residual, p = signs * log_cdf_and_mills(signs * g)[1], 2 * ndtr(g) - 1
    return np.stack((residual * p**2, residual * p**3))


def _outcome_moments(layout: Layout, y: Floats, point: list[Floats]) -> Floats:
    """`point` holds the variables of `RowTerms`, in their order."""
    outcome, d = layout.outcome, layout.n_indices
    f, g = np.array(point[:d]), point[d]
    shared, correlations = np.array(point[d + 1 : -d]), np.array(point[-d:])
    by_f = outcome.rows(y, f, g, shared, correlations, order=1).first[:d]
    if outcome.is_linear:
        u = (y - f) * np.exp(-shared[0])
        level = 2 * Binary().conditional(u, g, shared[:0], -np.tanh(correlations))[0] - 1
        shape = eval_legendre(3, level), eval_legendre(4, level)
    else:
        level = 2 * ndtr(f - (np.median(shared) if outcome.has_thresholds else 0)) - 1
        shape = (by_f * level**2).sum(axis=0), (by_f * level**3).sum(axis=0)
    return np.stack((by_f.sum(axis=0) * (2 * ndtr(g) - 1) ** 2, *shape))


def _domain_point(
    layout: Layout, theta: Floats, block: Block, k: int
) -> tuple[Floats, Floats, list[Floats]]:
    beta, gamma, shared, correlations = layout.split(theta)
    rows, g = block.members[k], gamma[k] @ block.z
    signs = np.full(len(g), -1.0)
    signs[rows] = 1
    return signs, g, [*(beta @ columns_of(block.x, rows)), g[rows], *shared, *correlations[k]]


def _row_moments(layout: Layout, theta: Floats, block: Block) -> Floats:
    moments = np.zeros((_N_SELECTION + _N_OUTCOME, len(block.positions)))
    for k, rows in enumerate(block.members):
        signs, g, point = _domain_point(layout, theta, block, k)
        moments[:_N_SELECTION] += _selection_moments(signs, g)
        moments[_N_SELECTION:, rows] += _outcome_moments(layout, block.y[rows], point)
    return moments


def _block_sums(layout: Layout, theta: Floats, block: Block) -> Sums:
    """The moments' totals, and their derivatives in θ."""
    by_domain = []
    for k, rows in enumerate(block.members):
        signs, g, point = _domain_point(layout, theta, block, k)
        at = partial(_outcome_moments, layout, block.y[rows])
        moved = [at([v + _STEP * (i == j) for j, v in enumerate(point)]) for i in range(len(point))]
        first = np.zeros((len(point), _N_SELECTION + _N_OUTCOME, len(point[0])))
        first[:, _N_SELECTION:] = (np.array(moved) - at(point)) / _STEP
        by_g = np.zeros((_N_SELECTION + _N_OUTCOME, len(g)))
        by_g[:_N_SELECTION] = (
            _selection_moments(signs, g + _STEP) - _selection_moments(signs, g)
        ) / _STEP
        by_g[:, rows] += first[layout.n_indices]
        by_domain.append((first, by_g))

    def slope(j: int) -> Floats:
        by_row = chain_rows(layout, block, lambda k: (by_domain[k][0][:, j], by_domain[k][1][j]))
        return block.weigh(by_row).sum(axis=1)

    total = block.weigh(_row_moments(layout, theta, block)).sum(axis=1)
    return total, np.array([slope(j) for j in range(len(total))])
