"""A continuous outcome with bivariate t errors (Marchenko and Genton, 2012)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, stdtr

from heckselect.families.base import Distributions, Draw, Reported, Tails
from heckselect.families.joined import Joined, Working
from heckselect.families.links import LOG
from heckselect.families.predictors import SIGMA, Predictor
from heckselect.families.selection import SelectionLink
from heckselect.numerics import jets
from heckselect.numerics.bivariate import log_bivariate_cdf
from heckselect.numerics.chances import Chance, Logit
from heckselect.numerics.distributions import gamma_log_density, student_log_density, student_logit
from heckselect.numerics.jets import Jet, RowTerms, cosh, exp, log1p, sinh
from heckselect.numerics.log_scale import softplus
from heckselect.numerics.normal import NUMPY
from heckselect.numerics.types import Booleans, Floats

_DF = Predictor("df", link=LOG, limit=float(np.log(10_000)), lower_limit=float(np.log(0.2)))


@dataclass(frozen=True)
class _StudentLink(SelectionLink):
    log_df: Floats

    def chance(self, g: Jet) -> Chance:
        return Logit(student_logit(g, jets.constant(self.log_df, NUMPY)))


@dataclass(frozen=True)
class Student(Joined):
    """y = f + σu. u and η are bivariate t, with correlation ρ and ν degrees of freedom."""

    errors: str = "t"

    title = "Heckman selection model with t errors"
    # The selection has no first step of its own, since it shares ν with the outcome.
    estimators = ("mle", "pooled")
    index_is_mean = True
    n_selection_shapes = 1
    keywords = ("errors", "sigma", "rho")

    @property
    def shared(self) -> tuple[Predictor, ...]:
        return _DF, SIGMA

    @property
    def distributions(self) -> Distributions:
        return Distributions("t", "t", "t")

    @property
    def assumptions(self) -> tuple[str, ...]:
        return ()

    def start_shared(self, shares: Floats) -> Floats:
        return np.log([6.0, 0.8])

    def example_shared(self) -> Floats:
        return np.array([5.0, 1.0])

    def log_joint(self, y: Floats, at: Working, side: float) -> Jet:
        """log t_ν(u) − log σ + log T_{ν+1}(√((ν + 1)/(ν + u²)) (g cosh a + u sinh a))."""
        log_df, log_sigma = at.shared

        def of_error(u: Jet, g: Jet, log_df: Jet, a: Jet) -> Jet:
            log_shrink = softplus(-log_df) - log1p(u**2 * exp(-log_df))
            t = exp(0.5 * log_shrink) * (g * cosh(a) + u * sinh(a))
            selected = Logit(student_logit(t, softplus(log_df)))
            return student_log_density(u, log_df) + selected.on_side(-side).log

        return jets.staged(of_error, (at.f - y) * -exp(-log_sigma), at.g, log_df, at.w) - log_sigma

    def selection_terms(self, values: Sequence[Floats], side: float, order: int) -> RowTerms:
        g, log_df = jets.variables(values, order, NUMPY)
        return jets.row_terms(Logit(student_logit(g, log_df)).on_side(side).log, 2, order)

    def link_at(self, shapes: Sequence[Floats]) -> SelectionLink:
        return _StudentLink(shapes[0])

    def tails(self, y: Floats, values: Sequence[Floats]) -> Tails:
        """Both errors are normal ones over √W, with W a gamma variable. This integrates log W."""
        f, g, log_df, log_sigma, a = values
        u, df, ones = (y - f) * np.exp(-log_sigma), np.exp(log_df), np.ones(len(y))
        reach = 10 / np.sqrt(df)
        lowest = -reach - 40 / df - np.log1p(np.max(u * u, initial=0) / df)
        nodes = np.arange(lowest, float(np.log1p(reach + 50 / df)), max(float(df), 4) ** -0.5)
        weights = gamma_log_density(*jets.variables([nodes, np.log(df / 2)], 0, NUMPY)).value
        weights = weights[:, None] - logsumexp(weights)

        def tail(sides: Floats) -> Floats:
            roots = np.exp(0.5 * nodes)
            joint = [log_bivariate_cdf(u * root, g * root, -a, sides, 0)[0] for root in roots]
            return logsumexp(joint + weights, axis=0)

        return Tails(tail(ones), -np.inf * ones, tail(-ones))

    def population(self, f: Floats, shared: Reported) -> Floats:
        """The median, which is also the mean if ν is above 1."""
        return f

    def mean_on_side(
        self, f: Floats, g: Floats, shared: Reported, w: Floats, side: float
    ) -> Floats:
        """f ± ρσ (ν + g²)/(ν − 1) t_ν(g)/T_ν(±g). There is no mean unless ν is above 1."""
        df, sigma = shared
        log_density = student_log_density(*jets.variables([g, np.log(df)], 0, NUMPY)).value
        ratio = np.exp(log_density - self.log_selected(g, shared, -side))
        return f - side * np.tanh(w) * sigma * (df + g * g) / (df - 1 if df > 1 else np.nan) * ratio

    def draw(self, f: Floats, shared: Reported, rng: np.random.Generator) -> Draw:
        u = rng.standard_t(shared[0], f.shape[1])
        return Draw(f[0] + shared[1] * u, u)

    def selects(
        self, g: Floats, error: Floats, shared: Reported, rho: Reported, rng: np.random.Generator
    ) -> Booleans:
        df = shared[0]
        scale = np.sqrt((df + error**2) / (df + 1) * (1 - rho[0] ** 2))
        return rng.random(len(error)) < stdtr(df + 1, (g + rho[0] * error) / scale)
