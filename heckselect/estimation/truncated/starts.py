"""Where to start one domain's climb: a grid of selection rules, ranked by the objective."""

from typing import NamedTuple

import numpy as np

from heckselect.estimation.truncated.domain_rows import DomainRows
from heckselect.numerics.normal import log_cdf_and_mills
from heckselect.numerics.types import Floats

# The mean and standard deviation of g among the members: from selection that is harsh on all
# rows to selection that touches only one edge of the domain.
_INDEX_SHAPES = np.array(
    [(-2, 0.2), (-1.4, 0.8), (-0.5, 0.4), (-0.3, 1.3), (0.7, 0.8), (1.4, 1.8), (3.5, 3)]
)
_SAME_DIRECTION = 0.97
_FREE_RHO = (0.75, -0.75)
_SEEDED_RHO = (0.8, -0.8, 0.45, -0.45)


class Start(NamedTuple):
    theta: Floats
    value: float


def free_starts(domain: DomainRows, per_sign: int) -> list[Start]:
    """Starts for all of a domain's parameters, with β and σ matched to each selection rule.

    Members have mean f + ρσm and variance σ²(1 − ρ²m(m + g)), with m = φ(g)/Φ(g).
    """
    to_beta = domain.projector(domain.x)
    least_squares = domain.y @ to_beta
    residual = domain.y - least_squares @ domain.x
    gamma = _selection_rules(domain, residual)
    g = gamma @ domain.z
    log_cdf, mills = log_cdf_and_mills(g)
    absorbed = mills @ to_beta
    spread = ((mills - absorbed @ domain.x) ** 2 - mills * (mills + g)) @ domain.shares
    starts = []
    for rho in _FREE_RHO:
        sigma = np.sqrt(residual**2 @ domain.shares / (1 + rho**2 * spread))[:, None]
        beta, s = least_squares - rho * sigma * absorbed, np.log(sigma)
        values = _values(domain, beta @ domain.x, g, log_cdf, s, rho)
        for i in _best_by_direction(values)[:per_sign]:
            theta = np.r_[beta[i], gamma[i], s[i], np.arctanh(rho)]
            starts.append(Start(theta, float(values[i])))
    return starts


def seeded_starts(domain: DomainRows, beta: Floats, s: float) -> list[Floats]:
    """Given β and s = log σ, the θ with the best γ and atanh ρ on the grid for each sign of ρ."""
    f = beta @ domain.x
    gamma = _selection_rules(domain, domain.y - f)
    g = gamma @ domain.z
    log_cdf = log_cdf_and_mills(g)[0]
    values = np.array([_values(domain, f, g, log_cdf, s, rho) for rho in _SEEDED_RHO])
    starts = []
    for sign in (1, -1):
        of_sign = np.where((np.sign(_SEEDED_RHO) == sign)[:, None], values, -np.inf)
        j, i = np.unravel_index(of_sign.argmax(), values.shape)
        starts.append(np.r_[beta, gamma[i], s, np.arctanh(_SEEDED_RHO[j])])
    return starts


def _values(
    domain: DomainRows, f: Floats, g: Floats, log_cdf: Floats, s: Floats | float, rho: float
) -> Floats:
    """The objective for each row of `g`."""
    a = np.arctanh([rho])
    rows = domain.whole.family.rows(domain.y, f[None], g, np.array([s]), a, 0).value - log_cdf
    costs = domain.index_penalty.values(g) + domain.correlation_penalty(a).value
    return np.nan_to_num(rows @ domain.weights - costs, nan=-np.inf)


def _best_by_direction(values: Floats) -> np.ndarray:
    """The best rule of each direction, best first."""
    size = len(_INDEX_SHAPES)
    best = values.reshape(-1, size).argmax(axis=1) + np.arange(0, len(values), size)
    return best[np.argsort(-values[best], kind="stable")]


def _selection_rules(domain: DomainRows, residual: Floats) -> Floats:
    """One γ for each direction, either way round, and each shape of the index."""
    indices = _directions(domain, residual)
    indices = np.concatenate((indices, -indices)) if len(indices) else np.zeros((1, len(domain.y)))
    to_gamma = domain.projector(domain.z)
    centres, slopes = _INDEX_SHAPES.T[:, :, None]
    gamma = centres * to_gamma.sum(axis=0) + slopes * (indices @ to_gamma)[:, None]
    return gamma.reshape(len(indices) * len(_INDEX_SHAPES), len(domain.z))


def _directions(domain: DomainRows, residual: Floats) -> Floats:
    """Distinct standardised indices along which selection leaves a trace: (directions, rows).

    Along the true index the covariates are skewed, since one side was cut off, and the residual
    has a trend, a bend, a rising variance and a falling skew.
    """
    shares = domain.shares
    centred = domain.z - (domain.z @ shares)[:, None]
    variances, axes = np.linalg.eigh((centred * shares) @ centred.T)
    varies = variances > 1e-10
    z = (axes[:, varies] / np.sqrt(variances[varies])).T @ centred
    if len(z) <= 1:
        return z
    weighted = z * shares
    trend = weighted @ residual
    rest = residual - residual @ shares - trend @ z
    bends, bend_axes = np.linalg.eigh((weighted * rest) @ z.T)
    candidates = (
        weighted @ (z * z).sum(axis=0),
        trend,
        weighted @ rest**2,
        bend_axes[:, np.abs(bends).argmax()],
        weighted @ (rest**3 - 3 * (rest**2 @ shares) * rest),
    )
    kept: list[Floats] = []
    for candidate in candidates:
        length = np.linalg.norm(candidate)
        if length > 1e-8 and all(abs(candidate @ d) < _SAME_DIRECTION * length for d in kept):
            kept.append(candidate / length)
    return np.array(kept) @ z
