"""The normal copula: Φ⁻¹(U) and Φ⁻¹(V) are jointly normal, with correlation ρ = tanh w."""

import numpy as np

from heckselect.families.copulas.base import Copula
from heckselect.families.predictors import CORRELATION
from heckselect.numerics import jets
from heckselect.numerics.bivariate import log_bivariate_cdf
from heckselect.numerics.chances import Chance
from heckselect.numerics.jets import Jet, RowTerms, cosh, log_cdf, sinh
from heckselect.numerics.normal import NUMPY
from heckselect.numerics.types import Floats


class Normal(Copula):
    dependence = CORRELATION
    title = "normal copula"
    smooth_lean = 0.98

    def log_given(self, u: Chance, v: Chance, w: Jet, side: float) -> Jet:
        return log_cdf(u.score * (side * cosh(w)) - v.score * (side * sinh(w)))

    def log_quadrant(self, u: Chance, v: Chance, w: Jet, side: float, v_sides: Floats) -> Jet:
        arguments = v.score, u.score * side, w * side
        h, k, a = (argument.value for argument in arguments)
        terms = RowTerms(*log_bivariate_cdf(h, k, a, v_sides, jets.order_of(arguments)))
        return jets.compose(jets.from_terms(terms, len(arguments), NUMPY), arguments)

    def tau(self, theta: float) -> float:
        return 2 / np.pi * np.arcsin(theta)

    def lean(self, w: Floats) -> Floats:
        return np.tanh(w)
