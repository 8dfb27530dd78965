"""A negative binomial's mean as the sum of its tails, Σ P(Y > k), and that sum given selection."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import count, islice

import numpy as np

from heckselect.numerics import jets
from heckselect.numerics.chances import Logit
from heckselect.numerics.chunks import by_chunks
from heckselect.numerics.distributions import negative_binomial_logit
from heckselect.numerics.normal import NUMPY, log_cdf_and_mills
from heckselect.numerics.quadrature import constant, legendre
from heckselect.numerics.types import Floats

_SUMMED_COUNTS = 24  # a mean adds up this many terms, and integrates the rest
_NODES = 48
WIDEST_F, WIDEST_G, SPACING = 8.0, 4.0, 1 / 16  # of the lattices that many rows share
_LAST_POWER = 1e-8  # of ρ, at which the series ends


def count_nodes(mean: Floats, alpha: Floats, strength: float) -> tuple[Floats, Floats, Floats]:
    """Points k and their weights, as (nodes, rows), and the sum of the terms that are 1."""
    spread = np.sqrt(alpha + 1 / mean)
    first = _SUMMED_COUNTS - 0.5
    # Wilson and Hilferty's quantiles, which lie beyond the true ones here.
    lowest = np.maximum(mean * np.maximum(1 - 3 * spread - spread**2 / 9, 0) ** 3, first)
    highest = np.maximum(mean * (1 + 10 * spread + 32 * spread**2), lowest)
    size = _NODES * (1 if strength < 0.5 else 2 if strength < 0.8 else 4)
    nodes, weights = constant(legendre, size, mean, NUMPY)
    length = np.log(highest / lowest)
    later = lowest * np.exp(length * nodes[:, None])
    # The midpoint rule's corrections at its start, from the two terms on each side.
    early = np.r_[np.ones(_SUMMED_COUNTS), 0, 0]
    early[-4:] += np.array([17, -291, 291, -17]) / 5760
    early_points = np.arange(len(early), dtype=float)[:, None] * np.ones(len(mean))
    points = np.vstack((early_points, later))
    all_weights = np.vstack(
        (early[:, None] * np.ones(len(mean)), weights[:, None] * length * later)
    )
    return points, all_weights, lowest - first


def tail_scores(f: Floats, alpha: float) -> tuple[Floats, Floats, Floats]:
    """`count_nodes`, with the normal score of the CDF in place of each point."""
    points, weights, certain = count_nodes(np.exp(f), np.array(alpha), 0.5)
    arguments = np.broadcast_to(f, points.shape).ravel(), np.log(alpha)
    logits = negative_binomial_logit(points.ravel(), *jets.variables(arguments, 0, NUMPY))
    return Logit(logits).score.value.clip(-9, 12).reshape(points.shape), weights, certain


def ratios_by_series(alpha: float, f: Floats, score: Floats, rho: Floats) -> Floats:
    """The mean given η > −score over the population's, under the normal copula with each row's ρ.

    Each tail is then a bivariate normal CDF. Mehler's series writes that in products of a power
    of ρ, a function of the score and a function of f, so the sum over k is made once for all rows.
    """
    needed = np.log(_LAST_POWER) / np.log(np.abs(rho).clip(min=0.5))
    lengths = 2 ** np.ceil(np.log2(needed)).astype(int)
    ratios = np.empty(len(f))
    for length in np.unique(lengths):
        rows = lengths == length
        of_chunk = partial(_series, _coefficients(alpha, int(length)))
        ratios[rows] = by_chunks(of_chunk, f[rows], score[rows], rho[rows], size=2048)
    return ratios


def _series(
    coefficients: Callable[[Floats], Floats], f: Floats, score: Floats, rho: Floats
) -> Floats:
    total, power = np.zeros(len(f)), np.ones(len(f))
    for coefficient, hermite in zip(coefficients(f).T, _hermite(score), strict=False):
        power *= rho
        total += power * coefficient * hermite
    return 1 + log_cdf_and_mills(score)[1] * total


@lru_cache(maxsize=32)  # an effect and its error need the same few again and again
def _coefficients(alpha: float, length: int) -> Callable[[Floats], Floats]:
    """From f to the factors that depend on it, as (rows, terms)."""
    from scipy.interpolate import make_interp_spline  # slow to import

    f = np.arange(-WIDEST_F - 0.5, WIDEST_F + 0.5, SPACING)
    scores, weights, _ = tail_scores(f, alpha)
    densities = weights * np.exp(-(scores**2) / 2 - f) / np.sqrt(2 * np.pi)
    sums = [(densities * own).sum(axis=0) for own in islice(_hermite(-scores), length)]
    return make_interp_spline(f, np.transpose(sums) / np.arange(1, length + 1), k=7)


def _hermite(x: Floats) -> Iterator[Floats]:
    """The polynomials that are orthonormal under the normal density, from degree 0."""
    previous, current = np.zeros_like(x), np.ones_like(x)
    for degree in count(1):
        yield current
        previous, current = current, (x * current - (degree - 1) ** 0.5 * previous) / degree**0.5
