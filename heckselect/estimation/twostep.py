"""Heckman's (1979) two-step estimator, with one Mills column per domain.

On the members of domain k, y = x'β + λ_k m + v, with m = φ(g_k)/Φ(g_k). The variance of v is
σ² − λ_k² δ, with δ = m(m + g_k). A row in several domains enters once for each. Here θ holds σ²
and λ_k where the likelihood has log σ and atanh ρ_k.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import lapack

from heckselect.blocks import Block, Sums, columns_of
from heckselect.errors import HeckselectError
from heckselect.estimation.estimate import (
    Estimate,
    bounded_ancillary,
    probit_information,
    probit_undetermined,
    side_by_side,
)
from heckselect.estimation.freedom import LostFreedom
from heckselect.estimation.likelihood import chain_rows
from heckselect.estimation.probit import Probits, probit_terms
from heckselect.layout import Layout
from heckselect.numerics.newton import FLAT
from heckselect.numerics.normal import log_cdf_and_mills
from heckselect.numerics.products import cross, scaled_cross
from heckselect.sample import Sample
from heckselect.types import Floats, Integers

_LARGEST_START_RHO = 0.95


@dataclass(frozen=True)
class MillsRegression:
    """Least squares of y on x and the Mills columns, as the R of their QR decomposition."""

    r: Floats  # of [x, m_1 … m_K, y]
    deltas: Floats  # each domain's Σδ
    weight: float  # of all memberships
    tables: Floats  # by domain, as `_covariance_table` makes them; empty for start values
    absent: Floats | None  # directions in which β has no rows, and is left at zero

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
        return float(np.sqrt(self._unit_variances(n_rows).max()))

    def lambda_variances(self, n_rows: float) -> Floats:
        """Each λ's variance as least squares would give it, from this many memberships."""
        return self._unit_variances(n_rows) * self.r[-1, -1] ** 2 / self.weight

    def _unit_variances(self, n_rows: float) -> Floats:
        inverse = lapack.dtrtri(self.r[self.n_regressors : -1, self.n_regressors : -1])[0]
        return (inverse**2).sum(axis=1) * self.weight / n_rows


def mills_regression(
    sample: Sample, gamma: Floats, *, for_covariance: bool = False
) -> MillsRegression:
    p, n_domains = len(sample.layout.outcome_columns), len(gamma)
    gram, deltas, tables = sample.blocks.total(partial(_block_sums, gamma, for_covariance))
    absent = _absent_directions(gram[:p, :p], sample.totals.weights[1])
    if absent is not None:
        gram[:p, :p] += sample.totals.weights[1] * absent @ absent.T
    r, failed = lapack.dpotrf(gram)
    lost = ~(r.diagonal() ** 2 > 1e-12 * gram.diagonal())
    if failed or lost.any():
        k = (failed - 1 if failed else int(lost.argmax())) - p
        of = f" of `{sample.layout.domains[k]}`" if n_domains > 1 and k < n_domains else ""
        raise HeckselectError(
            f"Rho is not identified: the inverse Mills ratio{of} is collinear with the outcome "
            "equation's regressors on the selected rows. Add a variable to the selection "
            "equation that predicts selection and is not in the outcome equation."
        )
    return MillsRegression(r, deltas, sample.totals.weights[2:].sum(), tables, absent)


def _absent_directions(gram: Floats, weight: float) -> Floats | None:
    """Those of β that no row bears on, as when a resample lacks a level."""
    if lapack.dpotrf(gram - FLAT * weight * np.eye(len(gram)))[1] == 0:
        return None
    variances, axes = np.linalg.eigh(gram)
    return axes[:, variances <= FLAT * weight]


def start_from_twostep(sample: Sample, gamma: Floats, regression: MillsRegression) -> Floats:
    """The estimate as the likelihood's θ, with λ shrunk until every ρ is well inside ±1."""
    lambdas = regression.lambdas()
    beta, variance = regression.given(lambdas)
    while np.abs(lambdas).max() > _LARGEST_START_RHO * variance**0.5:
        lambdas = 0.9 * lambdas
        beta, variance = regression.given(lambdas)
    sigma = variance**0.5
    return np.concatenate((beta, gamma.ravel(), [np.log(sigma)], np.arctanh(lambdas / sigma)))


def twostep_estimate(
    sample: Sample, probits: Probits, freedom: LostFreedom | None = None
) -> Estimate:
    layout, gamma = sample.layout, probits.gamma
    regression = mills_regression(sample, gamma, for_covariance=True)
    lambdas = regression.lambdas()
    beta, variance = regression.given(lambdas)
    theta = np.concatenate((beta, gamma.ravel(), [max(variance, *lambdas**2)], lambdas))
    by_theta = np.eye(1 + len(lambdas))
    if freedom is not None:
        variance, lambdas, by_theta = freedom.corrected(variance, lambdas, by_theta)
    raw = lambdas / variance**0.5
    warnings = tuple(
        f"The two-step estimate of `{layout.names[layout.rho][k]}` is {raw[k]:.4f}, outside "
        "[-1, 1]. Sigma is set to the largest |lambda|, which puts its rho on the boundary, "
        "with no standard error. The model may be wrong or weakly identified."
        for k in (np.abs(raw) > 1).nonzero()[0]
    )
    absent = regression.absent
    if absent is not None:
        absent = np.eye(layout.size)[:, layout.beta] @ absent
    return Estimate(
        theta,
        bounded_ancillary(variance, lambdas, by_theta),
        partial(_row_scores, layout, theta),
        partial(_moments, sample, probits, regression, theta),
        value=None,
        converged=all(fit.converged for fit in probits.fits),
        iterations=max(fit.iterations for fit in probits.fits),
        undetermined=side_by_side(probit_undetermined(layout, probits), absent),
        warnings=warnings,
        freedom=freedom,
    )


def _block_sums(gamma: Floats, for_covariance: bool, block: Block) -> Sums:
    """The upper triangle of the Gram matrix of [x, m_1 … m_K, y], and by domain Σδ and a table."""
    p = len(block.x)
    gram, deltas, tables = np.zeros((p + len(gamma) + 1,) * 2), np.empty(len(gamma)), []
    for k, rows in enumerate(block.members):
        x, z = columns_of(block.x, rows), columns_of(block.z, rows)
        g = gamma[k] @ z
        mills = log_cdf_and_mills(g)[1]
        delta, others = mills * (mills + g), np.stack((mills, block.y[rows]))
        weights = 1.0 if block.weights is None else block.weights[rows]
        weighted, places = block.weigh(others, rows), slice(p + k, None, len(gamma) - k)
        by_x = scaled_cross([(x, weights)], weighted, x)
        gram[:p, :p] += by_x[:p]
        gram[:p, places] += by_x[p:].T
        gram[places, places] += weighted @ others.T
        deltas[k] = block.weigh(delta, rows).sum()
        if for_covariance:
            tables.append(
                _covariance_table(x, z, g, others, delta, partial(block.weigh, rows=rows))
            )
    return gram, deltas, np.array(tables)


def _covariance_table(
    x: Floats,
    z: Floats,
    g: Floats,
    others: Floats,
    delta: Floats,
    weigh: Callable[[Floats], Floats],
) -> Floats:
    """Sums that do not depend on the second step, so that they need no pass of their own.

    The rows xδ, mδ, yδ and δ′ are each multiplied by z, x and m. A last column has Σδ² and Σδ″.
    """
    mills, weighted = others[0], weigh(delta)
    rate = 2 * mills + g
    slope = mills - delta * rate
    left = np.empty((len(x) + 3, len(g)))
    np.multiply(x, weighted, out=left[:-3])
    np.multiply(others, weighted, out=left[-3:-1])
    left[-1] = weigh(slope)
    squares, last = weighted.dot(delta), np.zeros(len(left))
    last[:2] = squares, 2 * (squares - weighted.sum()) - left[-1].dot(rate)
    return np.column_stack((cross(left, z), cross(left, x), left.dot(mills), last))


def _row_scores(layout: Layout, theta: Floats, block: Block) -> Floats:
    """x v, the probit's score, v² + λ²δ − σ², and m v."""
    beta, gamma, variance, lambdas = layout.split(theta)

    def by_index(k: int) -> tuple[slice | Integers, Floats, Floats]:
        rows, (_, slope, curvature) = block.members[k], probit_terms(gamma[k], block, k)
        mills, delta = slope[rows], curvature[rows]
        v = block.y[rows] - beta[0] @ block.x[:, rows] - lambdas[k] * mills
        of_variance = v * v + lambdas[k] ** 2 * delta - variance
        return rows, np.stack((v, mills, of_variance, mills * v)), slope

    return chain_rows(layout, block, by_index)


def _moments(
    sample: Sample, probits: Probits, regression: MillsRegression, theta: Floats, by_model: bool
) -> tuple[Floats, Floats | None]:
    layout = sample.layout
    by_gamma, variances = _by_domain(sample, regression, theta, by_model)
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


def _by_domain(
    sample: Sample, regression: MillsRegression, theta: Floats, by_model: bool
) -> tuple[Floats, Floats]:
    """The second step's derivative in γ and, by the model, what selection adds to its variance.

    v is λ times a truncated normal plus an independent normal. Its cumulants beyond the second
    are derivatives of log Φ(g): κ₃ = −λ³δ′ and κ₄ = −λ⁴δ″. They give σ its standard error.
    """
    (beta,), gamma, (variance,), lambdas = sample.layout.split(theta)
    p, q = len(beta), gamma.shape[1]
    by_gamma, variances = np.zeros((2, len(gamma), p + q + 2, p + q + 2))
    second_step, from_table = np.r_[:p, -2, -1], np.r_[:p, -1, p]  # β, σ², λ
    for k, (table, (lam,)) in enumerate(zip(regression.tables, lambdas, strict=True)):
        scaled = -lam * table[from_table]
        scaled[-2] *= lam
        by_z, own = scaled[:, :q], variances[k]
        if by_model:
            own[second_step, :p], own[second_step, -1] = lam * scaled[:, q:-2], lam * scaled[:, -2]
            own[:, -2] = own[-2]
            squares, curvature = table[:2, -1]
            plain = variance * sample.totals.weights[2 + k] - 2 * lam**2 * regression.deltas[k]
            own[-2, -2] = 2 * variance * plain + lam**4 * (2 * squares - curvature)
        else:
            v_delta = np.r_[-beta, -lam, 1] @ table[:-1, :q]
            by_z[-2:] += np.outer((-2 * lam, 1), v_delta)
        by_gamma[k, second_step, p:-2] = by_z
    return by_gamma, variances
