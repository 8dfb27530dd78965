"""Continuous outcomes that depart from Heckman's model, as rivals to the truncated likelihood."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from heckselect.families.base import FormulaFamily
from heckselect.families.continuous import Continuous
from heckselect.families.predictors import Predictor, Role
from heckselect.numerics.jets import Jet, asinh, cosh, exp, log, log_cdf, log_density, sinh


@dataclass(frozen=True)
class Departure(FormulaFamily, Continuous):
    """The density of y given selection, with only the predictors that the fields ask for.

    The error e = (y − f)/σ is sinh-arcsinh: u = sinh(δ asinh e − ε) is standard normal, so ε skews
    it and δ below 1 thickens its tails. Selection acts on u. With a = atanh ρ, a row contributes

        log φ(u) + log du/dy + log Φ(g cosh a + u sinh a) − log Φ(g).
    """

    # "constant" is one g and one a for all rows: a skew-normal error, whatever may have caused it.
    selection: Literal["none", "constant", "by domain"] = "none"
    has_shape: bool = False
    has_variance_equation: bool = False  # log σ has the design "variance"
    domain_effects: tuple[str, ...] = ()  # of "mean_shift" and "log_sigma_shift"

    @cached_property
    def predictors(self) -> tuple[Predictor, ...]:
        by_domain = self.selection == "by domain"
        design = "selection" if by_domain else None
        shared = [Predictor("log_sigma", design="variance" if self.has_variance_equation else None)]
        if self.has_shape:
            shared += [Predictor("skew"), Predictor("log_tail")]
        shared += [Predictor(name, per_domain=True) for name in self.domain_effects]
        outcome = Predictor("outcome", Role.OUTCOME, "outcome")
        if self.selection == "none":
            return outcome, *shared
        selection = Predictor("selection", Role.SELECTION, design, per_domain=by_domain)
        atanh_rho = Predictor("rho", Role.DEPENDENCE, per_domain=by_domain)  # with no link
        return outcome, selection, *shared, atanh_rho

    def log_likelihood(self, y: Jet, *_: Jet, **at: Jet) -> Jet:
        mean = at["outcome"] + at.get("mean_shift", 0.0)
        log_sigma = at["log_sigma"] + at.get("log_sigma_shift", 0.0)
        u, log_slope = (y - mean) * exp(-log_sigma), -log_sigma
        if self.has_shape:
            r = asinh(u)
            w = exp(at["log_tail"]) * r - at["skew"]
            u, log_slope = sinh(w), log_slope + at["log_tail"] + log(cosh(w)) - log(cosh(r))
        value = log_density(u) + log_slope
        if self.selection == "none":
            return value
        g, a = at["selection"], at["rho"]
        return value + log_cdf(g * cosh(a) + u * sinh(a)) - log_cdf(g)
