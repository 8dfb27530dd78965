"""`log_orthant` for three classes, where it is a trivariate normal probability F.

The limits are h = (d₁/√2, d₂/√2, g). The two utility gaps have the correlation ½, and gap i has
a_i = r_i/√2 with the selection error. Plackett's identity, ∂F/∂a_i = ∂²F/∂h_i∂g, gives

    F = Φ₂(h₁, h₂; ½) Φ(g) + ∫₀¹ Σ a_i E_i(t·a) dt,   E_i = φ₂(h_i, g; a_i) Φ(u_i),

where u_i is the other gap's limit, standardised given those two. Only that integral needs nodes,
and they are real. Its error is absolute, so rows with a small F are left to the general rule.

The two gaps lie along the first axis here, so `[::-1]` is "the other one".
"""

import math

import numpy as np
from scipy.special import ndtr

from heckselect.numerics.bivariate import PEAK_DENSITY, log_bivariate_cdf
from heckselect.numerics.chunks import by_chunks, row_slices
from heckselect.numerics.normal import NUMPY, SQRT_HALF
from heckselect.numerics.orthant import Grid, log_orthant, selected_choice_probabilities
from heckselect.numerics.quadrature import constant, legendre
from heckselect.numerics.types import Floats

STRONGEST = 0.996  # of √Σρ². A fit stays below 0.995.
_SMALLEST_PROBABILITY, _LOWEST_INDEX = 1e-6, -4.5
_ROWS_IN_CACHE = 4096
_GAPS = 0.5  # their correlation
_GAPS_DETERMINANT = 1 - _GAPS**2


def log_three_class_orthant(
    d: Floats, r: Floats, g: Floats, own: Floats, grid: Grid, resolution: float, order: int
) -> tuple[Floats, ...]:
    """As `log_orthant`, which it calls for the remote rows. It works in double precision."""
    dtype = g.dtype
    d, r, g, own = (np.asarray(array, float) for array in (d, r, g, own))
    parts = [
        _log_probability(d[rows], r[rows], g[rows], resolution, order)
        for rows in row_slices(len(g), _ROWS_IN_CACHE)
    ]
    found = [np.concatenate(part) for part in zip(*parts, strict=True)]
    if (hard := ~(found[0] > math.log(2 * _SMALLEST_PROBABILITY))).any():
        careful = log_orthant(d[hard], r[hard], g[hard], own[hard], grid, order)
        for quick, better in zip(found, careful, strict=True):
            quick[hard] = better
    return tuple(part.astype(dtype, copy=False) for part in found)


def selected_three_class_probabilities(
    f: Floats, g: Floats, rho: Floats, resolution: float
) -> Floats:
    """As `selected_choice_probabilities`, which it calls for the rows that are hardly selected."""

    def joint(f: Floats, g: Floats) -> Floats:
        gaps = [[own[c] - np.delete(own, c, axis=0) for own in (f, rho[:, None])] for c in range(3)]
        return np.array([_cdf(SQRT_HALF * d, SQRT_HALF * r, g, resolution) for d, r in gaps])

    shares = by_chunks(joint, f, g.clip(_LOWEST_INDEX), size=_ROWS_IN_CACHE).clip(0)
    shares /= shares.sum(axis=0)
    if (is_remote := g < _LOWEST_INDEX).any():
        remote = f[:, is_remote], g[is_remote]
        shares[:, is_remote] = selected_choice_probabilities(*remote, rho, resolution)
    return shares


def _log_probability(
    d: Floats, r: Floats, g: Floats, resolution: float, order: int
) -> tuple[Floats, ...]:
    """log F and its derivatives, with F held above the smallest that the rule can give."""
    h, a = SQRT_HALF * np.ascontiguousarray(d.T), SQRT_HALF * np.ascontiguousarray(r.T)
    probability = _cdf(h, a, g, resolution).clip(_SMALLEST_PROBABILITY)
    if order == 0:
        return (np.log(probability),)

    scales = np.array([SQRT_HALF] * 4 + [1])[:, None]  # from (h, a, g) to (d, r, g)
    by_h, by_g = _by_limits(h, a, g)
    by_a = _edges(h, a, g)
    first = np.vstack((by_h, by_a, by_g)) * (scales / probability)
    if order == 1:
        return (np.log(probability), first.T)

    second = _curvatures(h, a, g, by_h, by_a, by_g) * (scales[:, None] * scales / probability)
    second -= first[:, None] * first
    return (np.log(probability), first.T, second.transpose(2, 0, 1))


def _cdf(h: Floats, a: Floats, g: Floats, resolution: float) -> Floats:
    """F. With t = sin(x)/κ for the strength κ, the integrand stays smooth as κ nears 1."""
    strength = math.sqrt(np.max(_squared_strength(a), initial=0.01))
    n_nodes = math.ceil(max(resolution, 1) * (3 + 7 * math.atanh(strength)))
    nodes, weights = constant(legendre, n_nodes, g, NUMPY)
    end = math.asin(strength)
    integrals = np.zeros_like(h)
    for x, weight in zip(end * nodes, end * weights, strict=True):
        integrals += weight * math.cos(x) * _edges(h, math.sin(x) / strength * a, g)
    return _bivariate(h[0], h[1], _GAPS) * ndtr(g) + (a * integrals).sum(axis=0) / strength


def _squared_strength(a: Floats) -> Floats:
    return (a[0] * a[0] + a[1] * a[1] - a[0] * a[1]) / _GAPS_DETERMINANT


def _determinant(a: Floats) -> Floats:
    return _GAPS_DETERMINANT * (1 - _squared_strength(a))


def _bivariate(h: Floats, k: Floats, correlation: Floats | float) -> Floats:
    return np.exp(log_bivariate_cdf(h, k, np.arctanh(correlation), np.ones_like(h), 0)[0])


def _slopes(a: Floats) -> tuple[Floats, Floats]:
    """Of the other gap's regression on gap i and the selection error, times 1 − a_i²."""
    return _GAPS - a[0] * a[1], a[::-1] - _GAPS * a


def _residuals(h: Floats, a: Floats, g: Floats) -> Floats:
    """The other gap's limit less that regression, times 1 − a_i²."""
    on_gap, on_selection = _slopes(a)
    return (1 - a * a) * h[::-1] - on_gap * h - on_selection * g


def _pair_density(h: Floats, k: Floats, correlation: Floats | float) -> Floats:
    unexplained = 1 - correlation * correlation
    exponent = (correlation * (h * k) - 0.5 * (h * h + k * k)) / unexplained
    return np.exp(exponent) / (2 * math.pi * np.sqrt(unexplained))


def _edges(h: Floats, a: Floats, g: Floats) -> Floats:
    """E_i, which is ∂F/∂a_i."""
    spreads = np.sqrt((1 - a * a) * _determinant(a))
    return _pair_density(h, g, a) * ndtr(_residuals(h, a, g) / spreads)


def _by_limits(h: Floats, a: Floats, g: Floats) -> tuple[Floats, Floats]:
    """∂F/∂h_i and ∂F/∂g: a density, times the probability of the other two given that one."""
    spreads, gap_spread = np.sqrt(1 - a * a), math.sqrt(_GAPS_DETERMINANT)
    on_gap, on_selection = _slopes(a)
    given_gap = _bivariate(
        ((h[::-1] - _GAPS * h) / gap_spread).ravel(),
        ((g - a * h) / spreads).ravel(),
        np.broadcast_to(on_selection / (gap_spread * spreads), h.shape).ravel(),
    )
    limits = (h - a * g) / spreads
    given_selection = _bivariate(limits[0], limits[1], on_gap / (spreads[0] * spreads[1]))
    by_h = PEAK_DENSITY * np.exp(-0.5 * h * h) * given_gap.reshape(h.shape)
    return by_h, PEAK_DENSITY * np.exp(-0.5 * g * g) * given_selection


def _curvatures(
    h: Floats, a: Floats, g: Floats, by_h: Floats, by_a: Floats, by_g: Floats
) -> Floats:
    """The Hessian of F in (h, a, g), as (5, 5, m). Each ∂/∂a_i is ∂²/∂h_i∂g."""
    unexplained, determinant = 1 - a * a, _determinant(a)
    on_gap, on_selection = _slopes(a)
    # The selection limit less its regression on both gaps, times the gaps' determinant.
    residual = _GAPS_DETERMINANT * g - (on_selection[::-1] * h).sum(axis=0)
    spread = np.sqrt(_GAPS_DETERMINANT * determinant)
    gaps_density = _pair_density(h[0], h[1], _GAPS)
    across_gaps = gaps_density * ndtr(residual / spread)
    density = gaps_density * np.exp(-0.5 * (residual / spread) ** 2)
    density *= PEAK_DENSITY * _GAPS_DETERMINANT / spread
    density_by_g = -density * residual / determinant

    edge_by_h = -((h - a * g) * by_a + on_gap * density) / unexplained
    edge_by_g = -((g - a * h) * by_a + on_selection * density) / unexplained
    edge_by_a = (a * by_a - (h - a * g) * edge_by_g - on_gap * density_by_g) / unexplained
    own_h = -h * by_h - _GAPS * across_gaps - a * by_a
    own_g = -g * by_g - (a * by_a).sum(axis=0)
    return np.array(
        [
            [own_h[0], across_gaps, edge_by_h[0], density, by_a[0]],
            [across_gaps, own_h[1], density, edge_by_h[1], by_a[1]],
            [edge_by_h[0], density, edge_by_a[0], density_by_g, edge_by_g[0]],
            [density, edge_by_h[1], density_by_g, edge_by_a[1], edge_by_g[1]],
            [by_a[0], by_a[1], edge_by_g[0], edge_by_g[1], own_g],
        ]
    )
