"""The mean of exp(y), for an outcome that is a logarithm, with no assumption of normal errors.

The two-step assumes only that the error is λη plus a part that is independent of η. Then

    E[exp y | x, s = 1] = exp(f) S Φ(g + λ)/Φ(g),   where S = E[exp(y − f)] in the population,

so S is the members' mean of t = exp(y − f) Φ(g)/Φ(g + λ). That is Duan's (1983) smearing,
corrected for selection. In a pool, every row counts once and t = exp(y − f). Normal errors have
S = exp(σ²/2), and κ is the factor by which the data differ from that.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from heckselect.blocks import Block, Sums, columns_of
from heckselect.estimation.covariance import influence_map, score_variance
from heckselect.estimation.fit import Fit
from heckselect.estimation.scales import through_ancillary
from heckselect.numerics.normal import log_cdf_and_mills
from heckselect.sample import Sample
from heckselect.types import Floats, Integers

SMEARED_METHODS = ("twostep", "pooled")
# No logarithm of a measured amount is this large, or this far above its prediction.
_LARGEST_LOGARITHM, _LARGEST_RESIDUAL = 50, 15


@dataclass(frozen=True)
class Smearing:
    log_factor: float  # log κ
    variance: float  # of log κ
    covariances: Floats  # of log κ with each parameter and λ, as they are reported


def smearing(fit: Fit) -> Smearing:
    """log κ is regressed on the parameters, so that its error suits any kind of covariance."""
    sample, found = fit.sample, fit.estimate
    layout, scale = sample.layout, sample.outcome_scale
    terms = _Terms(sample, found.theta, fit.report.values, fit.options.method == "pooled")
    total, weight, gradient, by_lambda = sample.blocks.total(terms.sums)
    to_conditioned = through_ancillary(layout, found.ancillary, np.eye(layout.size))
    sigma = found.ancillary.values[0]

    # Residuals have lost degrees of freedom, so they are compared with the σ that they have.
    variance, inflation = sigma**2, 1.0
    if found.freedom is not None:
        variance = found.freedom.plain_variance(variance, found.ancillary.values[-len(by_lambda) :])
        inflation = found.freedom.inflation
    gradient = (gradient + scale * by_lambda @ to_conditioned[layout.size :]) / total
    gradient -= scale**2 * sigma / inflation * to_conditioned[layout.shared.start]
    to_influence = np.vstack((gradient, to_conditioned)) @ influence_map(found)

    def influences(block: Block) -> Floats:
        rows = to_influence @ found.scores(block)
        for _, own, values, _ in terms.by_domain(block):
            rows[0, own] += values / total - 1 / weight
        return rows

    joint = score_variance(sample, influences, fit.clusters)
    slopes = np.linalg.lstsq(joint[1:, 1:], joint[1:, 0], rcond=1e-10)[0]
    uncertainty = fit.report.uncertainty
    shared = uncertainty.covariance @ slopes
    unexplained = max(joint[0, 0] - slopes @ joint[1:, 0], 0)
    log_factor = np.log(total / weight) - 0.5 * scale**2 * variance
    return Smearing(
        float(log_factor), float(unexplained + slopes @ shared), uncertainty.basis @ shared
    )


def sign_of_a_level(sample: Sample) -> str:
    """Why the outcome's values cannot be logarithms, or "" if they can."""
    found = sample.blocks.total(partial(_extremes, np.linalg.inv(sample.basis.outcome)[-1]))
    largest, residual, fraction = map(max, found)
    if largest > _LARGEST_LOGARITHM:
        return f"its size reaches {largest:,.0f}"
    if residual > _LARGEST_RESIDUAL:
        return f"it lies as much as {residual:.0f} above its prediction"
    return "it holds whole numbers only" if fraction < 1e-9 else ""


def _extremes(to_outcome: Floats, block: Block) -> Sums:
    residuals = to_outcome[-1] * block.y
    y = to_outcome[:-1] @ block.x + residuals
    return tuple([part.max(initial=0)] for part in (np.abs(y), residuals, np.abs(y - y.round())))


@dataclass(frozen=True)
class _Terms:
    """t on each membership, or on each row of a pool."""

    sample: Sample
    theta: Floats
    reported: Floats
    is_pool: bool

    def by_domain(
        self, block: Block
    ) -> Iterator[tuple[int, slice | Integers, Floats, tuple[Floats, Floats] | None]]:
        """The domain, its rows, t, and the Mills ratios at g and at g + λ."""
        layout = self.sample.layout
        (beta,), gamma, _, _ = layout.split(self.theta)
        residuals = self.sample.outcome_scale * (block.y - beta @ block.x)
        if self.is_pool:
            yield 0, slice(0, len(block.y)), np.exp(residuals), None
            return
        for k, rows in enumerate(block.members):
            g = gamma[k] @ columns_of(block.z, rows)
            log_cdf, mills = log_cdf_and_mills(g)
            log_tilted, tilted = log_cdf_and_mills(g + self.reported[layout.size + k])
            yield k, rows, np.exp(residuals[rows] + log_cdf - log_tilted), (mills, tilted)

    def sums(self, block: Block) -> Sums:
        """Σt, the weight, and the derivatives of Σt in θ's coefficients and in each λ."""
        layout, total, weight = self.sample.layout, 0.0, 0.0
        gradient, by_lambda = np.zeros(layout.size), np.zeros(len(layout.domains))
        by_beta, by_gamma, _, _ = layout.split(gradient)
        for k, rows, values, ratios in self.by_domain(block):
            weighted = block.weigh(values, rows)
            total += weighted.sum()
            weight += block.weigh(np.ones(len(values)), rows).sum()
            by_beta -= self.sample.outcome_scale * columns_of(block.x, rows) @ weighted
            if ratios is not None:
                mills, tilted = ratios
                by_gamma[k] = columns_of(block.z, rows) @ (weighted * (mills - tilted))
                by_lambda[k] = -weighted @ tilted
        return total, weight, gradient, by_lambda
