"""A count with a negative binomial margin, joined to the selection by any copula."""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from heckselect.families.base import Draw, Reported
from heckselect.families.counts import Count, counts_and_offsets
from heckselect.families.discrete import Discrete
from heckselect.families.joined import Working
from heckselect.families.links import LOG
from heckselect.families.predictors import Predictor
from heckselect.families.ranges import Ranges
from heckselect.numerics import jets
from heckselect.numerics.branches import on_rows, replaced
from heckselect.numerics.chances import Logit, Score
from heckselect.numerics.chunks import by_chunks
from heckselect.numerics.distributions import negative_binomial_log_mass, negative_binomial_logit
from heckselect.numerics.jets import Jet, log_add_exp
from heckselect.numerics.log_scale import log_one_less_exp
from heckselect.numerics.normal import NUMPY
from heckselect.numerics.quadrature import constant, legendre
from heckselect.numerics.tables import Surface, tabulated
from heckselect.numerics.types import Floats

_SUMMED_COUNTS = 24  # a mean adds up this many terms, and integrates the rest
_NODES = 48
# Conditional means come from a lattice for this many rows, within these bounds.
_MANY_ROWS, _WIDEST_F, _WIDEST_G, _SPACING = 60, 8.0, 4.0, 1 / 16


@dataclass(frozen=True)
class NegativeBinomial(Discrete, Count):
    """The mean is μ = exp f, and the variance is μ + αμ²."""

    title = "Negative binomial model with selection"
    keywords = (*Discrete.keywords, "exposure")

    @property
    def shared(self) -> tuple[Predictor, ...]:
        return (Predictor("alpha", link=LOG, limit=8.0, lower_limit=float(np.log(1e-5))),)

    def start_shared(self, shares: Floats) -> Floats:
        return np.log([0.6])

    def example_shared(self) -> Floats:
        return np.array([0.5])

    def ranges(self, y: Floats, at: Working) -> Ranges:
        """One end is the tail beyond y, and the other adds y's own probability to that tail."""
        counts, offsets = counts_and_offsets(y)
        log_mean, (log_alpha,) = at.f + offsets, at.shared
        has_low = counts > 0
        is_low = ~has_low | (counts < np.exp(log_mean.value))
        sides, rows = np.where(is_low, 1.0, -1.0), np.flatnonzero(has_low)
        mass = negative_binomial_log_mass(counts, log_mean, log_alpha)
        beyond = negative_binomial_logit(
            (counts - is_low)[rows], on_rows(log_mean, rows), log_alpha
        )
        with_y = log_add_exp(Logit(beyond * sides[rows]).log, on_rows(mass, rows))
        inner = _logit(replaced(mass, rows, with_y)) * sides
        outer = replaced(inner, rows, beyond)
        low, high = jets.where(is_low, outer, inner), jets.where(is_low, inner, outer)
        return Ranges(Logit(low), Logit(high), has_low, np.full(len(counts), True))

    def population(self, f: Floats, shared: Reported) -> Floats:
        return np.exp(f)

    def mean_on_side(
        self, f: Floats, g: Floats, shared: Reported, w: Floats, side: float
    ) -> Floats:
        mean = partial(self._summed_tails, np.log(shared[0]), side, np.ndim(w) > 0)
        means, is_near = np.empty(len(g)), np.zeros(len(g), dtype=bool)
        is_smooth = not np.ndim(w) and abs(self.joiner.lean(w)) < self.joiner.smooth_lean
        if is_smooth and len(g) >= _MANY_ROWS:
            is_near = (np.abs(f[0]) < _WIDEST_F) & (np.abs(g) < _WIDEST_G)
        if is_near.any():
            surface = _log_ratios(self, float(shared[0]), float(w), side)
            means[is_near] = np.exp(f[0, is_near] + surface(f[0, is_near], g[is_near]))
        if not is_near.all():
            others = (own[~is_near] for own in (f[0], g, np.broadcast_to(w, g.shape)))
            means[~is_near] = by_chunks(mean, *others, size=256)
        return means[None]

    def _summed_tails(
        self, log_alpha: Floats, side: float, varies: bool, f: Floats, g: Floats, w: Floats
    ) -> Floats:
        """Σ P(Y > k) over k. The terms are smooth in k, so the later ones are an integral."""
        strength = np.abs(self.joiner.lean(w)).max(initial=0)
        points, weights, certain = _count_nodes(np.exp(f), np.exp(log_alpha), strength)
        is_used = weights != 0
        f, g, of_rows = (np.broadcast_to(own, points.shape)[is_used] for own in (f, g, w))
        at = Working.of([f, g, log_alpha, of_rows if varies else w[0]], order=0)
        u, v = self.threshold(at), Logit(negative_binomial_logit(points[is_used], at.f, *at.shared))
        joint = self.joiner.log_quadrant(u, v, at.w, side, -np.ones(len(f)))
        weights[is_used] *= np.exp(joint.value - u.on_side(side).log.value)
        return certain + weights.sum(axis=0)

    def draw(self, f: Floats, shared: Reported, rng: np.random.Generator) -> Draw:
        """y is drawn first, and V then uniformly within its range."""
        y = rng.poisson(np.exp(f[0]) * rng.gamma(1 / shared[0], shared[0], f.shape[1]))
        ranges = self.ranges(y.astype(float), Working.of([f[0], 0, np.log(shared[0]), 0], order=0))
        share = rng.random(len(y))
        low = np.where(ranges.has_low, ranges.low.index.value, -np.inf)
        ends = np.stack((low, ranges.high.index.value))
        weights = np.log([1 - share, share])
        below, above = (np.logaddexp(*(weights - np.logaddexp(0, s * ends))) for s in (-1, 1))
        return Draw(y, Logit(jets.constant(below - above, NUMPY)).score.value)


@lru_cache(maxsize=16)  # an effect and its error need the same few, on piece after piece of rows
def _log_ratios(family: NegativeBinomial, alpha: float, w: float, side: float) -> Surface:
    """The log of the mean on one side of the selection over the population's, by f and g."""

    def on_lattice(f: Floats, g: Floats) -> Floats:
        """`_summed_tails`. Given g, each of its terms is one function of the CDF's normal score."""

        def log_tails(scores: Floats) -> Floats:
            pairs = (own.ravel() for own in np.broadcast_arrays(scores, g[:, None]))
            at = Working.of([*pairs, np.log(alpha), w], order=0)
            u, above = family.threshold(at), -np.ones(len(at.f.value))
            joint = family.joiner.log_quadrant(u, Score(at.f), at.w, side, above)
            return (joint.value - u.on_side(side).log.value).reshape(len(g), -1)

        points, weights, certain = _count_nodes(np.exp(f), np.array(alpha), 0.5)
        at = Working.of([np.broadcast_to(f, points.shape).ravel(), 0, np.log(alpha), w], order=0)
        scores = Logit(negative_binomial_logit(points.ravel(), at.f, *at.shared)).score.value
        tails = np.exp(
            tabulated(log_tails, scores.clip(-9, 12).reshape(points.shape), _SPACING / 2)
        )
        return (np.log(certain + (weights * tails).sum(axis=1)) - f).T

    return Surface.of(on_lattice, (_WIDEST_F, _WIDEST_G), _SPACING)


def _logit(log_p: Jet) -> Jet:
    return log_p - log_one_less_exp(log_p)


def _count_nodes(mean: Floats, alpha: Floats, strength: float) -> tuple[Floats, Floats, Floats]:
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
