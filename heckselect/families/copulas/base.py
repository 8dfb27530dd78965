"""What a copula C(u, v) must give. U is the selection error's CDF, and V the outcome's.

A *side* is 1 for the event U ≤ u, or V ≤ v, and −1 for its complement. The dependence comes as its
working value w, on which a step of 1 is about as large as it is on atanh ρ.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from scipy.special import expit

from heckselect.families.links import Link
from heckselect.families.predictors import Predictor
from heckselect.numerics import jets
from heckselect.numerics.branches import by_case, on_rows
from heckselect.numerics.chances import Chance
from heckselect.numerics.jets import Jet
from heckselect.numerics.log_scale import log_extreme_cdf, log_one_less_exp, softplus
from heckselect.numerics.types import Floats, Integers


class Copula(ABC):
    # The `lean` up to which it is smooth enough for a count's mean to be interpolated.
    smooth_lean: ClassVar[float] = 0.6

    @property
    @abstractmethod
    def dependence(self) -> Predictor:
        """Its parameter's name, link and limits."""

    @property
    def title(self) -> str:
        return f"{type(self).__name__} copula"

    @abstractmethod
    def log_given(self, u: Chance, v: Chance, w: Jet, side: float) -> Jet:
        """log P(U ≤ u | V = v), which is log ∂C/∂v, or the logarithm of its complement."""

    @abstractmethod
    def log_quadrant(self, u: Chance, v: Chance, w: Jet, side: float, v_sides: Floats) -> Jet:
        """log P(U ≤ u, V ≤ v), or that of another quadrant. V's side may differ by row."""

    @abstractmethod
    def tau(self, theta: float) -> float:
        """Kendall's τ, from the parameter as it is reported."""

    @abstractmethod
    def lean(self, w: Floats) -> Floats:
        """A quick measure of dependence in (−1, 1), with the sign of τ."""


class Reflective(Copula):
    """A copula whose mirror image, in u or in v, is itself at −w."""

    smooth_lean = 0.9

    @abstractmethod
    def logit_given(self, u: Chance, v: Chance, w: Jet) -> Jet:
        """The logit of ∂C/∂v."""

    @abstractmethod
    def log_cdf(self, u: Chance, v: Chance, w: Jet) -> Jet:
        """log C(u, v)."""

    def log_given(self, u: Chance, v: Chance, w: Jet, side: float) -> Jet:
        return -softplus(self.logit_given(u, v, w) * -side)

    def log_quadrant(self, u: Chance, v: Chance, w: Jet, side: float, v_sides: Floats) -> Jet:
        return self.log_cdf(u.on_side(side), v.on_side(v_sides), w * (side * v_sides))

    def lean(self, w: Floats) -> Floats:
        return np.tanh(w)


class OneSided(Copula):
    """A copula with positive dependence only, whose w is about the logit of τ.

    It is symmetric in u and v, and independence is its lower limit.
    """

    @abstractmethod
    def log_minus_log_given(self, u: Chance, v: Chance, w: Jet) -> Jet:
        """log(−log ∂C/∂v)."""

    @abstractmethod
    def log_lower(self, u: Chance, v: Chance, w: Jet) -> Jet:
        """log C(u, v)."""

    @abstractmethod
    def log_across(self, u: Chance, v: Chance, w: Jet) -> Jet:
        """log P(U > u, V ≤ v)."""

    def log_upper(self, u: Chance, v: Chance, w: Jet) -> Jet:
        """log P(U > u, V > v), as P(U > u) less `log_across`, with u the larger of the two.

        That does not cancel if the upper tails are dependent.
        """

        def by_subtraction(larger: Chance, smaller: Chance, rows: Integers) -> Jet:
            larger, smaller = larger.on_rows(rows), smaller.on_rows(rows)
            whole = larger.complement.log
            across = self.log_across(larger, smaller, on_rows(w, rows))
            return whole + log_one_less_exp(across - whole)

        is_u_larger = u.logit.value > v.logit.value
        return by_case(is_u_larger, partial(by_subtraction, u, v), partial(by_subtraction, v, u))

    def log_given(self, u: Chance, v: Chance, w: Jet, side: float) -> Jet:
        size = self.log_minus_log_given(u, v, w)
        return -jets.exp(size) if side > 0 else log_extreme_cdf(size)

    def log_quadrant(self, u: Chance, v: Chance, w: Jet, side: float, v_sides: Floats) -> Jet:
        def below(rows: Integers) -> Jet:
            formula = self.log_lower if side > 0 else self.log_across
            return formula(u.on_rows(rows), v.on_rows(rows), on_rows(w, rows))

        def above(rows: Integers) -> Jet:
            formula = self.log_across if side > 0 else self.log_upper
            return formula(v.on_rows(rows), u.on_rows(rows), on_rows(w, rows))

        return by_case(v_sides > 0, below, above)

    def lean(self, w: Floats) -> Floats:
        return expit(w)


def one_sided_dependence(independence: float, scale: float) -> Predictor:
    """θ = `independence` + `scale` eʷ. Its limits put τ near 1e-7 and 0.995."""
    link = Link(
        partial(_grown, independence, scale),
        partial(_logged, independence, scale),
        can_be_zero=False,
    )
    return Predictor("theta", link=link, limit=5.3, lower_limit=-16.0)


def _grown(independence: float, scale: float, w: Jet) -> Jet:
    return scale * jets.exp(w) + independence


def _logged(independence: float, scale: float, theta: Floats) -> Floats:
    return np.log((theta - independence) / scale)


@dataclass(frozen=True)
class Rotated(Copula):
    """By 90 degrees U is reflected, by 270 V is, and by 180 both are."""

    copula: OneSided
    degrees: int

    @property
    def dependence(self) -> Predictor:
        return self.copula.dependence

    @property
    def title(self) -> str:
        return f"{self.copula.title} rotated by {self.degrees} degrees"

    @property
    def _signs(self) -> tuple[float, float]:
        return {90: (-1.0, 1.0), 180: (-1.0, -1.0), 270: (1.0, -1.0)}[self.degrees]

    def log_given(self, u: Chance, v: Chance, w: Jet, side: float) -> Jet:
        of_u, of_v = self._signs
        return self.copula.log_given(u.on_side(of_u), v.on_side(of_v), w, side * of_u)

    def log_quadrant(self, u: Chance, v: Chance, w: Jet, side: float, v_sides: Floats) -> Jet:
        of_u, of_v = self._signs
        u, v = u.on_side(of_u), v.on_side(of_v)
        return self.copula.log_quadrant(u, v, w, side * of_u, v_sides * of_v)

    def tau(self, theta: float) -> float:
        return float(np.prod(self._signs)) * self.copula.tau(theta)

    def lean(self, w: Floats) -> Floats:
        return np.prod(self._signs) * self.copula.lean(w)
