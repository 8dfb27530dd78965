"""A count with a negative binomial margin, joined to the selection by any copula."""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from heckselect.families.base import Draw, Reported
from heckselect.families.count_tails import (
    SPACING,
    WIDEST_F,
    WIDEST_G,
    count_nodes,
    ratios_by_series,
    tail_scores,
)
from heckselect.families.counts import Count, counts_and_offsets
from heckselect.families.discrete import Discrete
from heckselect.families.joined import INSIDE, Working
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
from heckselect.numerics.tables import Surface, tabulated
from heckselect.numerics.types import Floats

_MANY_ROWS = 60  # from which conditional means come from a lattice or a series
_LEAST_RATIO = 0.01  # to the population's mean. Below it the series cancels


@dataclass(frozen=True)
class NegativeBinomial(Discrete, Count):
    """The mean is μ = exp f, and the variance is μ + αμ²."""

    title = "Negative binomial model with selection"
    keywords = (*Discrete.keywords, "exposure")

    @property
    def shared(self) -> tuple[Predictor, ...]:
        return (Predictor("alpha", link=LOG, limit=8.0, lower_limit=float(np.log(1e-5))),)

    @property
    def margin_name(self) -> str:
        return "neg. binomial"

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
        means = np.full(len(g), np.nan)
        is_near = (np.abs(f[0]) < WIDEST_F) & (np.abs(g) < WIDEST_G)
        is_near &= np.abs(self.joiner.lean(w)) < self.joiner.smooth_lean
        if len(g) >= _MANY_ROWS and is_near.any():
            own_w = w[is_near] if np.ndim(w) else w
            ratios = self._ratios(f[0, is_near], g[is_near], float(shared[0]), own_w, side)
            means[is_near] = np.exp(f[0, is_near]) * ratios
        if (is_left := np.isnan(means)).any():
            others = (own[is_left] for own in (f[0], g, np.broadcast_to(w, g.shape)))
            means[is_left] = by_chunks(mean, *others, size=256)
        return means[None]

    def _ratios(self, f: Floats, g: Floats, alpha: float, w: Floats, side: float) -> Floats:
        """Of the mean on one side to the population's. NaN where they would be inaccurate."""
        if not np.ndim(w):
            return np.exp(_log_ratios(self, alpha, float(w), side)(f, g))
        # Only the normal copula takes an equation. For the unselected, η changes its sign.
        sign = 1 if side == INSIDE else -1
        scores = sign * self.selection_link.score(g)
        ratios = ratios_by_series(alpha, f, scores, sign * np.tanh(w))
        return np.where((ratios > _LEAST_RATIO) & (scores > -WIDEST_G), ratios, np.nan)

    def _summed_tails(
        self, log_alpha: Floats, side: float, varies: bool, f: Floats, g: Floats, w: Floats
    ) -> Floats:
        """Σ P(Y > k) over k. The terms are smooth in k, so the later ones are an integral."""
        strength = np.abs(self.joiner.lean(w)).max(initial=0)
        points, weights, certain = count_nodes(np.exp(f), np.exp(log_alpha), strength)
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

        scores, weights, certain = tail_scores(f, alpha)
        tails = np.exp(tabulated(log_tails, scores, SPACING / 2))
        return (np.log(certain + (weights * tails).sum(axis=1)) - f).T

    return Surface.of(on_lattice, (WIDEST_F, WIDEST_G), SPACING)


def _logit(log_p: Jet) -> Jet:
    return log_p - log_one_less_exp(log_p)
