"""Heckman's (1979) two-step estimator, with one Mills column per domain.

On the members of domain k, y = x'β + λ_k m + v, with m = φ(g_k)/Φ(g_k). The variance of v is
σ² − λ_k² δ, with δ = m(m + g_k). A row in several domains enters once for each. Here θ holds σ²
and λ_k where the likelihood has log σ and atanh ρ_k.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import lapack

from heckselect.blocks import Block, Sums, columns_of
from heckselect.errors import HeckselectError
from heckselect.estimation.estimate import (
    Ancillary,
    Estimate,
    probit_information,
    probit_undetermined,
)
from heckselect.estimation.likelihood import chain_rows
from heckselect.estimation.probit import Probits, probit_terms
from heckselect.layout import Layout
from heckselect.numerics.normal import log_cdf_and_mills
from heckselect.numerics.products import cross, scaled_cross
from heckselect.sample import Sample
from heckselect.types import Floats

_LARGEST_START_RHO = 0.95


@dataclass(frozen=True)
class MillsRegression:
    """Least squares of y on x and the Mills columns, as the R of their QR decomposition."""

    r: Floats  # of [x, m_1 … m_K, y]
    deltas: Floats  # each domain's Σδ
    weight: float  # of all memberships

    @property
    def n_regressors(self) -> int:
        return len(self.r) - len(self.deltas) - 1

    def lambdas(self) -> Floats:
        mills = slice(self.n_regressors, -1)
        return lapack.dtrtrs(self.r[mills, mills], self.r[mills, -1])[0]

    def given(self, lambdas: Floats) -> tuple[Floats, float]:
        """β and σ² at these values of λ."""
        p = self.n_regressors
        target = self.r[:, -1] - self.r[:, p:-1] @ lambdas
        variance = (target[p:] @ target[p:] + lambdas**2 @ self.deltas) / self.weight
        return lapack.dtrtrs(self.r[:p, :p], target[:p])[0], float(variance)

    def rho_spread(self, n_rows: float) -> float:
        """Roughly the largest standard error of a ρ, from this many memberships."""
        inverse = lapack.dtrtri(self.r[self.n_regressors : -1, self.n_regressors : -1])[0]
        return float(np.sqrt((inverse**2).sum(axis=1).max() * self.weight / n_rows))


def mills_regression(sample: Sample, gamma: Floats) -> MillsRegression:
    p, n_domains = len(sample.layout.outcome_columns), len(gamma)
    gram, deltas = sample.blocks.total(partial(_block_gram, gamma))
    r, failed = lapack.dpotrf(gram)
    lost = ~(r.diagonal() ** 2 > 1e-12 * gram.diagonal())
    if failed or lost.any():
        k = (failed - 1 if failed else int(lost.argmax())) - p
        of = f" of `{sample.layout.domains[k]}`" if n_domains > 1 and k < n_domains else ""
        raise HeckselectError(
            f"ρ is not identified: the inverse Mills ratio{of} is collinear with the outcome "
            "equation's regressors on the selected rows. Add a variable to the selection "
            "equation that predicts selection and is not in the outcome equation."
        )
    return MillsRegression(r, deltas, sample.totals.weights[2:].sum())


def start_from_twostep(sample: Sample, gamma: Floats, regression: MillsRegression) -> Floats:
    """The estimate as the likelihood's θ, with λ shrunk until every ρ is well inside ±1."""
    lambdas = regression.lambdas()
    beta, variance = regression.given(lambdas)
    while np.abs(lambdas).max() > _LARGEST_START_RHO * variance**0.5:
        lambdas = 0.9 * lambdas
        beta, variance = regression.given(lambdas)
    sigma = variance**0.5
    return np.concatenate((beta, gamma.ravel(), [np.log(sigma)], np.arctanh(lambdas / sigma)))


def twostep_estimate(sample: Sample, probits: Probits) -> Estimate:
    layout, gamma = sample.layout, probits.gamma
    regression = mills_regression(sample, gamma)
    lambdas = regression.lambdas()
    beta, variance = regression.given(lambdas)
    raw = lambdas / variance**0.5
    warnings = tuple(
        f"The two-step estimate of `{layout.names[layout.rho][k]}` is {raw[k]:.4f}, outside "
        "[-1, 1]. Sigma is set to the largest |lambda|, which puts its rho on the boundary, "
        "with no standard error. The model may be wrong or weakly identified."
        for k in (np.abs(raw) > 1).nonzero()[0]
    )
    ancillary = _ancillary(variance, lambdas)
    theta = np.concatenate((beta, gamma.ravel(), ancillary.values[:1] ** 2, lambdas))
    return Estimate(
        theta,
        ancillary,
        partial(_row_scores, layout, theta),
        partial(_moments, sample, probits, regression, theta),
        value=None,
        converged=all(fit.converged for fit in probits.fits),
        iterations=max(fit.iterations for fit in probits.fits),
        undetermined=probit_undetermined(layout, probits),
        warnings=warnings,
    )


def _ancillary(variance: float, lambdas: Floats) -> Ancillary:
    """σ, ρ = λ/σ and λ. Where a |λ| exceeds σ, σ becomes the largest |λ|, as in Stata."""
    by_theta = np.eye(1 + len(lambdas))
    largest = int(np.abs(lambdas).argmax())
    if lambdas[largest] ** 2 > variance:
        sigma = abs(lambdas[largest])
        by_sigma, on_boundary = np.sign(lambdas[largest]) * by_theta[1 + largest], [largest]
    else:
        sigma = variance**0.5
        by_sigma, on_boundary = by_theta[0] / (2 * sigma), []
    rho = lambdas / sigma
    jacobian = np.vstack((by_sigma, (by_theta[1:] - rho[:, None] * by_sigma) / sigma, by_theta[1:]))
    return Ancillary(np.concatenate(([sigma], rho, lambdas)), jacobian, on_boundary)


def _mills(g: Floats) -> tuple[Floats, Floats]:
    mills = log_cdf_and_mills(g)[1]
    return mills, mills * (mills + g)


def _block_gram(gamma: Floats, block: Block) -> Sums:
    """The upper triangle of the Gram matrix of [x, m_1 … m_K, y], and each domain's Σδ."""
    p = len(block.x)
    gram, deltas = np.zeros((p + len(gamma) + 1,) * 2), np.empty(len(gamma))
    for k, rows in enumerate(block.members):
        mills, delta = _mills(gamma[k] @ columns_of(block.z, rows))
        x, others = columns_of(block.x, rows), np.stack((mills, block.y[rows]))
        weighted, places = block.weigh(others, rows), slice(p + k, None, len(gamma) - k)
        weights = 1.0 if block.weights is None else block.weights[rows]
        by_x = scaled_cross([(x, weights)], weighted, x)
        gram[:p, :p] += by_x[:p]
        gram[:p, places] += by_x[p:].T
        gram[places, places] += weighted @ others.T
        deltas[k] = block.weigh(delta, rows).sum()
    return gram, deltas


def _row_scores(layout: Layout, theta: Floats, block: Block) -> Floats:
    """x v, the probit's score, v² + λ²δ − σ², and m v."""
    beta, gamma, variance, lambdas = layout.split(theta)

    def by_index(k: int) -> tuple[Floats, Floats]:
        rows, (_, slope, curvature) = block.members[k], probit_terms(gamma[k], block, k)
        mills, delta = slope[rows], curvature[rows]
        v = block.y[rows] - beta[0] @ block.x[:, rows] - lambdas[k] * mills
        return np.stack((v, mills, v * v + lambdas[k] ** 2 * delta - variance, mills * v)), slope

    return chain_rows(layout, block, by_index)


def _moments(
    sample: Sample, probits: Probits, regression: MillsRegression, theta: Floats, by_model: bool
) -> tuple[Floats, Floats | None]:
    layout = sample.layout
    by_gamma, variances = sample.blocks.total(partial(_block_moments, layout, theta, by_model))
    information = probit_information(layout, probits)
    jacobian = layout.assemble(by_gamma) + information
    coefficients = np.r_[layout.beta, layout.rho]
    square = np.ix_(coefficients, coefficients)
    gram = regression.r[:-1, :-1].T @ regression.r[:-1, :-1]
    jacobian[square] = gram
    jacobian[layout.shared, layout.shared] = regression.weight
    jacobian[layout.shared, layout.rho] = -2 * theta[layout.rho] * regression.deltas
    if not by_model:
        return jacobian, None
    variance = layout.assemble(variances) + information
    variance[square] += theta[layout.shared] * gram
    return jacobian, variance


def _block_moments(layout: Layout, theta: Floats, by_model: bool, block: Block) -> Sums:
    """The second step's derivative in γ and, by the model, what selection adds to its variance.

    v is λ times a truncated normal plus an independent normal. Its cumulants beyond the second
    are derivatives of log Φ(g): κ₃ = −λ³δ′ and κ₄ = −λ⁴δ″. They give σ its standard error.
    """
    beta, gamma, (variance,), lambdas = layout.split(theta)
    p, size = len(block.x), layout.by_domain.shape[1]
    of_z, second_step = slice(p, -2), np.r_[:p, -2, -1]
    by_gamma, variances = np.zeros((2, len(gamma), size, size))
    for k, rows in enumerate(block.members):
        x, z, lam = columns_of(block.x, rows), columns_of(block.z, rows), lambdas[k, 0]
        g = gamma[k] @ z
        mills, delta = _mills(g)
        slope = mills - delta * (2 * mills + g)
        # The rows are the equations for β, σ² and λ, each to be multiplied by z.
        left = np.empty((p + 2, len(g)))
        by_g = block.weigh(-lam * delta, rows)
        np.multiply(x, by_g, out=left[:p])
        left[-2], left[-1] = block.weigh(-lam * lam * slope, rows), mills * by_g
        if by_model:
            kappa4 = lam**4 * (2 * delta * (1 - delta) + slope * (2 * mills + g))
            fourth = kappa4 + 2 * (variance - lam * lam * delta) ** 2
            own = variances[k]
            own[second_step, :p] = lam * cross(left, x)
            own[second_step, -1] = lam * left.dot(mills)
            own[:, -2] = own[-2]
            own[-2, -2] = block.weigh(fourth, rows).sum()
        else:
            v = block.y[rows] - beta[0].dot(x) - lam * mills
            v_delta = block.weigh(v * delta, rows)
            left[-2] -= 2 * lam * v_delta
            left[-1] += v_delta
        by_gamma[k, second_step, of_z] = cross(left, z)
    return by_gamma, variances
