"""What the families beyond Heckman's share: a copula, a link, and equations for σ and ρ."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import softmax

from heckselect.families.base import Distributions, Family, Reported
from heckselect.families.copulas import COPULAS, Copula
from heckselect.families.links import IDENTITY, Link
from heckselect.families.predictors import Predictor
from heckselect.families.selection import LINKS, SelectionLink
from heckselect.numerics import jets
from heckselect.numerics.branches import on_rows
from heckselect.numerics.chances import Chance, Score
from heckselect.numerics.chunks import by_chunks
from heckselect.numerics.jets import Jet, RowTerms
from heckselect.numerics.normal import NUMPY
from heckselect.numerics.tables import tabulated
from heckselect.numerics.types import Array, Booleans, Floats, Integers, Namespace

# The sides of a copula's U: a row is selected where its selection error is high.
INSIDE, OUTSIDE = -1.0, 1.0
EQUATION_NAMES = {"sigma": "log_sigma", "rho": "atanh_rho"}

_FARTHEST_SCORE = 40.0  # a less likely selection has no conditional prediction
_NODE_STEP, _WIDEST_GAP, _REACH = 0.35, 0.3, 9.0
_TAU_STEP = 1e-4
_NEAR_INDEPENDENCE = 1e-3


class Working(NamedTuple):
    """The values of a family's predictors, on their working scales."""

    f: Jet
    g: Jet
    shared: Sequence[Jet]
    w: Jet

    @classmethod
    def of(cls, values: Sequence[Array], order: int) -> "Working":
        f, g, *shared, w = jets.variables(values, order, NUMPY)
        return cls(f, g, shared, w)

    def on_rows(self, rows: Integers) -> "Working":
        f, g, *shared, w = (on_rows(own, rows) for own in (self.f, self.g, *self.shared, self.w))
        return Working(f, g, shared, w)


@dataclass(frozen=True)
class Joined(Family):
    """An outcome with a distribution of its own, which a copula joins to the selection."""

    copula: str = "normal"
    link: str = "probit"
    equations: tuple[str, ...] = ()  # of "sigma" and "rho": those that have a design

    derived_is_dependence = True
    is_classical = False
    keywords: ClassVar[tuple[str, ...]] = ("copula", "link", "rho")  # the options that it takes

    @abstractmethod
    def log_joint(self, y: Floats, at: Working, side: float) -> Jet:
        """log p(y, s = 1 | x) if `side` is `INSIDE`, and log p(y, s = 0 | x) if it is `OUTSIDE`."""

    @abstractmethod
    def mean_on_side(
        self, f: Floats, g: Floats, shared: Reported, w: Floats, side: float
    ) -> Floats:
        """`conditional` or `unselected`, with the dependence on its working scale."""

    @property
    def joiner(self) -> Copula:
        return COPULAS[self.copula]

    @property
    def dependence(self) -> Predictor:
        return self.joiner.dependence

    @property
    def selection_link(self) -> SelectionLink:
        return LINKS[self.link]

    @property
    def distributions(self) -> Distributions:
        return Distributions(self.margin_name, self.copula, self.link)

    @property
    def margin_name(self) -> str:
        return ""

    @property
    def assumptions(self) -> tuple[str, ...]:
        return self.joiner.title, f"{self.link} selection"

    @property
    def short_name(self) -> str:
        options = (getattr(self, name, "normal") for name in ("errors", "margin", "copula", "link"))
        words = [own for own in options if own not in ("normal", "probit")]
        return ", ".join(words + [f"{name} equation" for name in self.equations]) or "normal"

    @property
    def derived_name(self) -> str:
        return "" if "rho" in self.equations else "tau"

    @cached_property
    def predictors(self) -> tuple[Predictor, ...]:
        """An equation keeps its parameter's link, which then applies to each row's value."""
        return tuple(
            replace(
                own, name=EQUATION_NAMES[own.name], design=own.name, limit=np.inf, lower_limit=None
            )
            if own.name in self.equations
            else own
            for own in super().predictors
        )

    def threshold(self, at: Working) -> Chance:
        """u₀ = P(s = 0 | x)."""
        return self.selection_link.chance(at.g).complement

    def rows(
        self,
        y: Array,
        f: Array,
        g: Array,
        shared: Array,
        correlations: Array,
        order: int,
        xp: Namespace = NUMPY,
    ) -> RowTerms:
        return self.terms(y, [*f, g, *shared, *correlations], order)

    def terms(self, y: Floats, values: Sequence[Floats], order: int) -> RowTerms:
        joint = self.log_joint(y, Working.of(values, order), INSIDE)
        return jets.row_terms(joint, len(values), order)

    def outside_terms(self, y: Floats, values: Sequence[Floats], order: int) -> RowTerms:
        joint = self.log_joint(y, Working.of(values, order), OUTSIDE)
        return jets.row_terms(joint, len(values), order)

    def independent(self) -> Family:
        return replace(self, copula="normal", link="probit")

    def log_given(self, u: Chance, v: Chance, w: Jet, side: float) -> Jet:
        """The copula's, worked out in three variables however many the margins have."""

        def formula(of_u: Jet, of_v: Jet, w: Jet) -> Jet:
            return self.joiner.log_given(u.at(of_u), v.at(of_v), w, side)

        return jets.staged(formula, u.index, v.index, w)

    # The parameters. An equation's coefficients are reported as they are estimated.

    def reported_shared(self, working: Floats) -> tuple[Floats, Floats]:
        pairs = [link.reported(w) for link, w in zip(self._links(working), working, strict=True)]
        return np.array([value for value, _ in pairs]), np.array([slope for _, slope in pairs])

    def working_shared(self, reported: Floats) -> Floats:
        if "sigma" not in self.equations:
            return super().working_shared(reported)
        links = zip(self._links(reported), reported, strict=True)
        return np.array([link.to_working(value) for link, value in links])

    def _links(self, shared: Floats) -> Iterator[Link]:
        for own in self.shared:
            n_columns = len(shared) - len(self.shared) + 1
            yield from [IDENTITY] * n_columns if own.name in self.equations else [own.link]

    def reported_correlations(self, working: Floats) -> tuple[Floats, Floats]:
        if "rho" in self.equations:
            return working, np.eye(len(working))
        return super().reported_correlations(working)

    def working_correlations(self, rho: Floats) -> Floats:
        return rho if "rho" in self.equations else self._working(rho)

    def _working(self, rho: Floats) -> Floats:
        """Independence, at the end of a one-sided copula's range, goes to the limit beside it."""
        with np.errstate(divide="ignore", invalid="ignore"):
            working = self.dependence.link.to_working(rho)
        floor = self.dependence.lower_limit
        return working if floor is None else np.maximum(working, floor)

    def strength(self, rho: Floats) -> float:
        if "rho" in self.equations:
            return 0.0
        return float(np.nan_to_num(abs(self.joiner.lean(self._working(rho))[0]), nan=1))

    def is_on_boundary(self, rho: Floats) -> bool:
        is_independent = self.dependence.is_one_sided and self.strength(rho) < _NEAR_INDEPENDENCE
        return is_independent or super().is_on_boundary(rho)

    def derived(self, shared: Floats, rho: Floats) -> tuple[Floats, Floats]:
        """Kendall's τ."""
        if not self.derived_name:
            return super().derived(shared, rho)
        working = self._working(rho) + _TAU_STEP * np.array([[-1], [0], [1]])
        thetas = self.dependence.link.reported(working)[0]
        taus = np.vectorize(self.joiner.tau)(thetas)
        slopes = (taus[2] - taus[0]) / (thetas[2] - thetas[0])
        return taus[1], np.hstack((np.zeros((len(rho), len(shared))), np.diag(slopes)))

    def example_dependence(self, rho: float) -> Floats:
        """With the normal copula's τ at ρ. A one-sided copula keeps its own sign."""
        from scipy.optimize import brentq  # slow to import

        link, (lower, upper) = self.dependence.link, self.dependence.bounds
        wanted = 2 / np.pi * np.arcsin(rho)

        def gap(w: float) -> float:
            tau = self.joiner.tau(float(link.reported(np.array(w))[0]))
            return tau - wanted if lower == -upper else abs(tau) - abs(wanted)

        ends = gap(lower) >= 0, gap(upper) <= 0
        root = lower if ends[0] else upper if ends[1] else brentq(gap, lower, upper, xtol=1e-14)
        return link.reported(np.array([root]))[0]

    # Predictions and draws

    def conditional(self, f: Floats, g: Floats, shared: Reported, rho: Reported) -> Floats:
        return self.mean_on_side(f, g, shared, self._working(rho[0]), INSIDE)

    def unselected(self, f: Floats, g: Floats, shared: Reported, rho: Reported) -> Floats:
        return self.mean_on_side(f, g, shared, self._working(rho[0]), OUTSIDE)

    def selects(
        self, g: Floats, error: Floats, shared: Reported, rho: Reported, rng: np.random.Generator
    ) -> Booleans:
        """The error is the outcome's normal score, Φ⁻¹(V)."""
        at = Working.of([error, g, self._working(rho[0])], order=0)
        log_chance = self.joiner.log_given(self.threshold(at), Score(at.f), at.w, INSIDE)
        return rng.random(len(error)) < np.exp(log_chance.value)

    def mean_of_score(
        self, function: Callable[..., Floats], g: Floats, w: Floats, side: float, *others: Floats
    ) -> Floats:
        """The mean of `function(Z, *others)` on one side of the selection, where Z = Φ⁻¹(V)."""
        scores = -self.selection_link.score(g)
        is_remote = side * scores < -_FARTHEST_SCORE
        scores = scores.clip(-_FARTHEST_SCORE, _FARTHEST_SCORE)
        of_chunk = partial(_mean_by_quadrature, self.joiner, function, side)

        def at_scores(scores: Floats) -> Floats:
            return by_chunks(
                of_chunk, scores, *np.broadcast_arrays(scores, w, *others)[1:], size=128
            )

        is_one_curve = not any(map(np.ndim, (w, *others)))
        means = tabulated(at_scores, scores) if is_one_curve else at_scores(scores)
        return np.where(is_remote, np.nan, means)


def _mean_by_quadrature(
    copula: Copula,
    function: Callable[..., Floats],
    side: float,
    scores: Floats,
    w: Floats,
    *others: Floats,
) -> Floats:
    """The trapezoid rule in t, with Z = Z₀ + c asinh(ε sinh t).

    Under strong dependence the chance of selection is a step near Z₀. The nodes are ε times closer
    there than elsewhere.
    """
    lean, stretch = copula.lean(w), _WIDEST_GAP / _NODE_STEP
    closeness = (1 - np.abs(lean)) / 8 + 1e-9
    last = (np.abs(scores).max(initial=0) + _REACH) / stretch - np.log(closeness.min(initial=1))
    t = _NODE_STEP * np.arange(-np.ceil(last / _NODE_STEP), last / _NODE_STEP + 1)[:, None]
    spread = closeness * np.sinh(t)
    nodes = np.copysign(1, lean) * scores + stretch * np.arcsinh(spread)
    u, v, at = jets.variables([scores, nodes, w], 0, NUMPY)
    log_chances = copula.log_given(Score(u), Score(v), at, side).value
    log_widths = np.log(np.cosh(t) / np.hypot(1, spread))
    weights = softmax(log_chances - 0.5 * nodes**2 + log_widths, axis=0)
    return (weights * function(nodes, *others)).sum(axis=0)
