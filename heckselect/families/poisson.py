"""A Poisson count whose mean has a lognormal error (Terza, 1998).

Given its log mean t = f + σu, a row is Heckman's model for t. So its likelihood is

    ∫ Poisson(y; eᵗ) H(t) dt,   with H(t) = φ(u)/σ · Φ(g cosh a + u sinh a).

The integrand is log-concave. Each row has a trapezoid rule of its own, which spans the integrand
and is fine enough for its steepest part. At fixed nodes only H has derivatives.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaln, logsumexp, pdtr, pdtrc

from heckselect.families.base import Draw, Reported, Tails
from heckselect.families.continuous import Continuous, Exponentiated
from heckselect.families.counts import Count, counts_and_offsets
from heckselect.families.joined import INSIDE, Working
from heckselect.families.links import LOG
from heckselect.families.predictors import CORRELATION, Predictor
from heckselect.numerics import jets
from heckselect.numerics.bivariate import log_bivariate_cdf
from heckselect.numerics.chunks import row_slices
from heckselect.numerics.jets import Jet, RowTerms
from heckselect.numerics.normal import NUMPY, log_cdf_and_mills
from heckselect.numerics.types import Floats, Integers

_MOST_NODES = 4096
_CELLS = 8192  # nodes times rows, which stay in the processor's cache
_PAIRS = np.triu_indices(4)


@dataclass(frozen=True)
class Poisson(Count):
    """y is Poisson with mean exp(f + σu), where u is normal with correlation ρ to η."""

    depth: float = 22.0  # each integral has a relative error near exp(−depth)

    title = "Poisson model with selection"
    keywords = ("link", "sigma", "rho", "exposure")

    @property
    def shared(self) -> tuple[Predictor, ...]:
        return (Predictor("sigma", link=LOG, limit=3.0, lower_limit=float(np.log(1e-3))),)

    @property
    def dependence(self) -> Predictor:
        """The number of nodes grows with 1/√(1 − ρ²)."""
        return replace(CORRELATION, limit=float(np.arctanh(0.999)))

    @property
    def margin_name(self) -> str:
        return "Poisson"

    @property
    def assumptions(self) -> tuple[str, ...]:
        return "lognormal heterogeneity", f"{self.link} selection"

    @property
    def short_name(self) -> str:
        return f"poisson, {super().short_name}".removesuffix(", normal")

    def coarse(self) -> Self:
        return replace(self, depth=11.0)

    def start_shared(self, shares: Floats) -> Floats:
        return np.log([0.7])

    def example_shared(self) -> Floats:
        return np.array([0.7])

    def log_joint(self, y: Floats, at: Working, side: float) -> Jet:
        counts, offsets = counts_and_offsets(y)
        arguments = at.f + offsets, self.threshold(at).score * side, at.shared[0], at.w * -side
        values = np.broadcast_arrays(counts, *(own.value for own in arguments))
        terms = _Rows(*values).integrals(self.depth, jets.order_of(arguments))
        return jets.compose(jets.from_terms(terms, len(arguments), NUMPY), arguments)

    def tails(self, y: Floats, values: Sequence[Floats]) -> Tails:
        counts, offsets = counts_and_offsets(y)
        at = Working.of(values, order=0)
        f, g, log_sigma, a = np.broadcast_arrays(values[0] + offsets, *values[1:])
        below = self._log_tail(np.maximum(counts - 1, 0), f, g, np.exp(log_sigma), a, 1.0)
        above = self._log_tail(counts, f, g, np.exp(log_sigma), a, -1.0)
        return Tails(
            np.where(counts > 0, below, -np.inf), self.log_joint(y, at, INSIDE).value, above
        )

    def _log_tail(
        self, count: Floats, f: Floats, g: Floats, sigma: Floats, a: Floats, side: float
    ) -> Floats:
        """log P(Y ≤ count, s = 1), or its complement's. Y ≤ count if eᵗ is below a gamma variable.

        The quadrature is over that variable's logarithm or over t, whichever is the narrower.
        """
        tails, is_wide = np.empty(len(count)), sigma**2 * (count + 1) > 1

        def given_u(u: Floats, count: Floats, f: Floats, sigma: Floats) -> Floats:
            return (pdtr if side > 0 else pdtrc)(count, np.exp(f + sigma * u))

        k, f_own, g_own, sigma_own, a_own = (own[~is_wide] for own in (count, f, g, sigma, a))
        means = self.mean_of_score(given_u, g_own, a_own, INSIDE, k, f_own, sigma_own)
        tails[~is_wide] = np.log(means) + self.log_selected(g_own, ())

        count, f, g, sigma, a = (own[is_wide] for own in (count, f, g, sigma, a))
        shape, score = count + 1, self.selection_link.score(g)
        x = np.arange(-24, 8, 0.4)[:, None] / np.sqrt(shape)
        weights, sides = shape * (x - np.expm1(x)), np.full(len(f), side)
        points = (x + np.log(shape) - f) / sigma
        joint = [log_bivariate_cdf(h, score, -a, sides, 0)[0] for h in points]
        tails[is_wide] = logsumexp(joint + weights, axis=0) - logsumexp(weights, axis=0)
        return tails

    def population(self, f: Floats, shared: Reported) -> Floats:
        return Exponentiated().population(f, shared)

    def mean_on_side(
        self, f: Floats, g: Floats, shared: Reported, w: Floats, side: float
    ) -> Floats:
        index = -side * self.selection_link.score(g)
        return Exponentiated().conditional(f, index, shared, [-side * np.tanh(w)])

    def draw(self, f: Floats, shared: Reported, rng: np.random.Generator) -> Draw:
        u = rng.standard_normal(f.shape[1:])
        return Draw(rng.poisson(np.exp(f[0] + shared[0] * u)), u)


class _Rows(NamedTuple):
    y: Floats
    f: Floats
    g: Floats
    log_sigma: Floats
    a: Floats

    def integrals(self, depth: float, order: int) -> RowTerms:
        """With derivatives in the last four. A row that would need too many nodes gets NaN."""
        first_node, span, needed = self._windows(depth)
        # A few sizes, so that rows can be worked on together.
        sizes = 4 * np.ceil(np.exp2(np.ceil(3 * np.log2(needed / 4)) / 3))
        found = np.full((1 + 4 + 10, len(self.y)), np.nan)
        for size in np.unique(sizes[sizes <= _MOST_NODES]).astype(int):
            alike, steps = np.flatnonzero(sizes == size), np.linspace(0, 1, size)[:, None]
            for rows in (alike[part] for part in row_slices(len(alike), _CELLS // size)):
                nodes = first_node[rows] + span[rows] * steps
                sums = self._on_rows(rows)._sums(nodes, span[rows] / (size - 1), order)
                found[: len(sums), rows] = sums
        return RowTerms(found[0], found[1:5] if order else None, found[5:] if order > 1 else None)

    def _on_rows(self, rows: Integers) -> "_Rows":
        return _Rows(*(own[rows] for own in self))

    def _sums(self, nodes: Floats, step: Floats, order: int) -> Floats:
        """The value, the mean gradient, and the mean Hessian plus the gradient's covariance."""
        y, f, g, log_sigma, a = self
        value, first, second = Continuous().rows(nodes, [f], g, [log_sigma], [a], order)
        centre = np.maximum(y, 1)  # the large terms of the Poisson cancel by hand around it
        gaps = nodes - np.log(centre)
        value += y * gaps - centre * np.expm1(gaps)
        peak = value.max(axis=0)
        weights = np.exp(value - peak)
        total = weights.sum(axis=0)
        value = peak + np.log(total * step) + (y * np.log(centre) - centre - gammaln(y + 1))
        if order == 0:
            return value[None]
        weights /= total
        means = np.einsum("inm,nm->im", first, weights)
        if order == 1:
            return np.vstack((value, means))
        first -= means[:, None]
        weighted = first * weights
        spreads = [
            np.einsum("nm,nm->m", weighted[i], first[j]) for i, j in zip(*_PAIRS, strict=True)
        ]
        return np.vstack((value, means, np.einsum("inm,nm->im", second, weights) + spreads))

    def _windows(self, depth: float) -> tuple[Floats, Floats, Floats]:
        """Each row's first node, the distance to its last, and how many it needs."""
        y, f = self.y, self.f
        sigma, sinh, shift = np.exp(self.log_sigma), np.sinh(self.a), self.g * np.cosh(self.a)
        # Second derivatives cancel by the factor 1/σ², so a small σ needs more digits.
        depths = depth - 2 * np.minimum(self.log_sigma, 0)

        def shape(u: Floats) -> tuple[Floats, Floats, Floats]:
            """The log integrand in u, its slope, and its curvature negated."""
            t, mean = shift + u * sinh, np.exp(f + sigma * u)
            log_cdf, mills = log_cdf_and_mills(t)
            height = (y * sigma - 0.5 * u) * u - mean + log_cdf
            bend = 1 + sigma**2 * mean + sinh**2 * (mills * (mills + t)).clip(0, 1)
            return height, sigma * (y - mean) - u + sinh * mills, bend

        precision = sigma * (y + 0.5)
        mode = precision * (np.log(y + 0.5) - f) / (1 + sigma * precision)
        for _ in range(100):
            peak, slope, bend = shape(mode)
            if not (slope * slope > 0.01 * bend).any():
                break
            mode = mode + np.minimum(slope / bend, 1 / sigma)

        # On a concave curve Newton's steps end outside the level that they seek.
        mean, farthest = np.exp(f + sigma * mode), np.sqrt(2 * depths) + 0.2
        cliff = np.log1p(depths / mean + np.sqrt(2 * depths / mean)) / sigma + 0.2 / np.sqrt(bend)
        ends = []
        for sign, bound in (-1, farthest), (1, np.minimum(farthest, cliff)):
            reach = np.minimum(np.sqrt(2 * depths / bend), bound)
            for _ in range(2):
                height, slope, _ = shape(mode + sign * reach)
                reach = np.minimum(reach + sign * (peak - depths - height) / slope, bound)
            ends.append(mode + sign * reach)
        is_steep = np.minimum(shift + ends[0] * sinh, shift + ends[1] * sinh) < 7
        curvature = 1 + is_steep * sinh**2 + sigma**2 * (mean + 0.21 * depths)
        needed = 1 + (ends[1] - ends[0]) * np.sqrt(2 * depths * curvature) / (2 * np.pi)
        return f + sigma * ends[0], sigma * (ends[1] - ends[0]), needed
