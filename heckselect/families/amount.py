"""A continuous outcome with any margin, joined to the selection by any copula."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from heckselect.errors import HeckselectError, count
from heckselect.families.base import Draw, Family, Reported, Response, Tails
from heckselect.families.continuous import Continuous, shape_polynomials
from heckselect.families.joined import INSIDE, Joined, Working
from heckselect.families.links import LOG
from heckselect.families.margins import MARGINS
from heckselect.families.predictors import SIGMA, Predictor
from heckselect.numerics.chances import Chance, Logit
from heckselect.numerics.distributions import gamma_log_density, gamma_logit, gamma_quantile
from heckselect.numerics.jets import Jet, RowTerms, exp
from heckselect.numerics.types import Floats


class Measured(Joined):
    """With F the outcome's CDF, a selected row contributes F′(y) (1 − ∂C/∂v) at v = F(y)."""

    title = "Selection model for a continuous outcome"
    keywords = (*Joined.keywords, "margin", "sigma")
    margin: str

    @property
    def margin_name(self) -> str:
        return self.margin

    @abstractmethod
    def distribution(self, y: Floats, at: Working) -> tuple[Chance, Jet]:
        """F(y), and log F′(y)."""

    def log_joint(self, y: Floats, at: Working, side: float) -> Jet:
        level, log_density = self.distribution(y, at)
        return log_density + self.log_given(self.threshold(at), level, at.w, side)

    def tails(self, y: Floats, values: Sequence[Floats]) -> Tails:
        at, ones = Working.of(values, order=0), np.ones(len(y))
        u, v = self.threshold(at), self.distribution(y, at)[0]
        below, above = (
            self.joiner.log_quadrant(u, v, at.w, INSIDE, s).value for s in (ones, -ones)
        )
        return Tails(below, -np.inf * ones, above)

    def shape_moments(self, y: Floats, values: Sequence[Floats], by_f: Floats) -> Floats:
        tails = self.tails(y, values)
        return shape_polynomials(expit(tails.below - tails.above))


@dataclass(frozen=True)
class Amount(Measured):
    """y = f + σe, where e has one of the `MARGINS`."""

    margin: str = "normal"

    index_is_mean = True

    @property
    def shared(self) -> tuple[Predictor, ...]:
        return SIGMA, *MARGINS[self.margin].shapes

    @property
    def assumptions(self) -> tuple[str, ...]:
        return f"{self.margin} margin", *super().assumptions

    @property
    def _is_heckmans(self) -> bool:
        """Apart from its equations. Heckman's kernel and formulas are quicker."""
        return (self.margin, self.copula, self.link) == ("normal", "normal", "probit")

    def start_shared(self, shares: Floats) -> Floats:
        margin = MARGINS[self.margin]
        return np.r_[-np.log(margin.spread), np.zeros(len(margin.shapes))]

    def example_shared(self) -> Floats:
        return np.array([1.0, *MARGINS[self.margin].example_shapes])

    def distribution(self, y: Floats, at: Working) -> tuple[Chance, Jet]:
        margin, (log_sigma, *shapes) = MARGINS[self.margin], at.shared
        e = (at.f - y) * -exp(-log_sigma)
        level = margin.cdf(e, *shapes)
        return level, level.log_density + (margin.log_slope(e, level, *shapes) - log_sigma)

    def terms(self, y: Floats, values: Sequence[Floats], order: int) -> RowTerms:
        if not self._is_heckmans or y.ndim > 1:
            return super().terms(y, values, order)
        f, g, s, a = values
        return Continuous().rows(y, [f], g, [s], [a], order)

    def error(self, scores: Floats, sigma: Floats, *shapes: Floats) -> Floats:
        """y − f, at a normal score."""
        return sigma * MARGINS[self.margin].quantile(scores, *shapes)

    def population(self, f: Floats, shared: Reported) -> Floats:
        return f

    def mean_on_side(
        self, f: Floats, g: Floats, shared: Reported, w: Floats, side: float
    ) -> Floats:
        if self._is_heckmans:
            return Continuous().conditional(f, -side * g, shared, [-side * np.tanh(w)])
        sigma, *shapes = shared

        def quantile(scores: Floats) -> Floats:
            return MARGINS[self.margin].quantile(scores, *shapes)

        return f + sigma * self.mean_of_score(quantile, g, w, side)

    def exponentiated(self) -> Family | None:
        """With the other margins, exp(y) need not have a mean."""
        if self.margin != "normal":
            return None
        return ExponentiatedAmount(self.levels, self.copula, self.link, self.equations)

    def draw(self, f: Floats, shared: Reported, rng: np.random.Generator) -> Draw:
        scores = rng.standard_normal(f.shape[1:])
        return Draw(f[0] + self.error(scores, *shared), scores)


class ExponentiatedAmount(Amount):
    """Predicts exp(y), for an outcome that is a logarithm with a normal margin."""

    prediction_range = "positive"
    index_is_mean = False

    def population(self, f: Floats, shared: Reported) -> Floats:
        return np.exp(f + shared[0] ** 2 / 2)

    def mean_on_side(
        self, f: Floats, g: Floats, shared: Reported, w: Floats, side: float
    ) -> Floats:
        def factor(scores: Floats, sigma: Floats) -> Floats:
            return np.exp(sigma * scores)

        return np.exp(f) * self.mean_of_score(factor, g, w, side, shared[0])


@dataclass(frozen=True)
class Gamma(Measured):
    """y is a gamma variable with mean exp f and shape 1/σ²."""

    margin: str = "gamma"

    prediction_range = "positive"

    @classmethod
    def encode(cls, values: Response, name: str) -> tuple[Self, Floats]:
        family, y = super().encode(values, name)
        if n_bad := np.count_nonzero(y <= 0):
            raise HeckselectError(
                f'margin="gamma" needs a positive outcome, but `{name}` is zero or negative on '
                f"{count(n_bad, 'selected row')}. Count those as unselected, or use another margin."
            )
        return family, y

    @property
    def shared(self) -> tuple[Predictor, ...]:
        return (Predictor("sigma", link=LOG),)

    @property
    def assumptions(self) -> tuple[str, ...]:
        return "gamma margin", *super().assumptions

    @property
    def rough_index(self) -> Callable[[Floats], Floats]:
        return np.log

    def start_shared(self, shares: Floats) -> Floats:
        return np.log([0.75])

    def example_shared(self) -> Floats:
        return np.array([0.6])

    def distribution(self, y: Floats, at: Working) -> tuple[Chance, Jet]:
        log_y, log_shape = np.log(y), -2 * at.shared[0]
        x = log_y - at.f
        return Logit(gamma_logit(x, log_shape)), gamma_log_density(x, log_shape) - log_y

    def population(self, f: Floats, shared: Reported) -> Floats:
        return np.exp(f)

    def mean_on_side(
        self, f: Floats, g: Floats, shared: Reported, w: Floats, side: float
    ) -> Floats:
        return np.exp(f) * self.mean_of_score(gamma_quantile, g, w, side, shared[0] ** -2)

    def draw(self, f: Floats, shared: Reported, rng: np.random.Generator) -> Draw:
        scores = rng.standard_normal(f.shape[1:])
        return Draw(np.exp(f[0]) * gamma_quantile(scores, shared[0] ** -2), scores)
