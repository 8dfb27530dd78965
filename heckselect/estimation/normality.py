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
from scipy.special import ndtr

from heckselect.blocks import Block, Sums, columns_of
from heckselect.estimation.chi_squared import ChiSquared
from heckselect.estimation.covariance import Clusters, influence_map, score_variance
from heckselect.estimation.estimate import Estimate
from heckselect.layout import Layout
from heckselect.numerics.normal import log_cdf_and_mills
from heckselect.outcomes.binary import Binary
from heckselect.sample import Sample
from heckselect.types import Floats

_NAME = "Moment test of joint normality"
_N_SELECTION, _N_OUTCOME = 2, 3
_STEP = 1e-6


def normality_test(sample: Sample, estimate: Estimate, clusters: Clusters | None) -> ChiSquared:
    """The test at an estimate of the likelihood's θ. It has no statistic at an irregular one."""
    if estimate.ancillary.on_boundary or not estimate.converged:
        return ChiSquared(_NAME, np.nan, 0)
    layout, theta = sample.layout, estimate.theta
    total, slopes = sample.blocks.total(partial(_block_sums, layout, theta))
    by_scores = slopes @ influence_map(estimate)

    def adjusted(block: Block) -> Floats:
        return _row_moments(layout, theta, block) + by_scores @ estimate.scores(block)

    variances, axes = np.linalg.eigh(score_variance(sample, adjusted, clusters))
    kept = variances > 1e-9 * variances[-1]
    statistic = ((total @ axes)[kept] ** 2 / variances[kept]).sum()
    return ChiSquared(_NAME, float(statistic), int(kept.sum()))


def _selection_moments(signs: Floats, g: Floats) -> Floats:
    residual, p = signs * log_cdf_and_mills(signs * g)[1], 2 * ndtr(g) - 1
    second = residual * p * p
    return np.stack((second, second * p))


def _outcome_moments(layout: Layout, y: Floats, point: list[Floats]) -> Floats:
    """`point` holds the variables of `RowTerms`, in their order."""
    outcome, d = layout.outcome, layout.n_indices
    f, g = np.array(point[:d]), point[d]
    shared, correlations = np.array(point[d + 1 : -d]), np.array(point[-d:])
    by_f = outcome.rows(y, f, g, shared, correlations, order=1).first[:d]
    if outcome.is_linear:
        u = (y - f) * np.exp(-shared[0])
        level = 2 * Binary().conditional(u, g, shared[:0], -np.tanh(correlations))[0] - 1
        square = level * level
        shape = level * (2.5 * square - 1.5), (4.375 * square - 3.75) * square + 0.375
    else:
        level = 2 * ndtr(f - (np.median(shared) if outcome.has_thresholds else 0)) - 1
        second = by_f * level * level
        shape = second.sum(axis=0), (second * level).sum(axis=0)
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
    d, of_outcome = layout.n_indices, slice(_N_SELECTION, None)
    total = np.zeros(_N_SELECTION + _N_OUTCOME)
    slopes = np.zeros((len(total), layout.size))
    for k, rows in enumerate(block.members):
        signs, g, point = _domain_point(layout, theta, block, k)
        selection = block.weigh(_selection_moments(signs, g))
        by_g = (block.weigh(_selection_moments(signs, g + _STEP)) - selection) / _STEP
        total[:_N_SELECTION] += selection.sum(axis=1)
        slopes[:_N_SELECTION, layout.split(np.arange(layout.size))[1][k]] = by_g @ block.z.T

        outcome = block.weigh(_outcome_moments(layout, block.y[rows], point), rows)
        total[of_outcome] += outcome.sum(axis=1)
        x, z = columns_of(block.x, rows), columns_of(block.z, rows)
        designs = [*[x] * d, z, *[np.ones((1, x.shape[1]))] * (len(point) - d - 1)]
        parts = []
        for i, design in enumerate(designs):
            moved = [*point[:i], point[i] + _STEP, *point[i + 1 :]]
            rise = block.weigh(_outcome_moments(layout, block.y[rows], moved), rows) - outcome
            parts.append(rise @ design.T / _STEP)
        slopes[of_outcome, layout.by_domain[k]] += np.hstack(parts)
    return total, slopes
