"""A continuous outcome with normal errors: Heckman's own model."""

from typing import Any, Self

import numpy as np

from heckselect.errors import HeckselectError, listing
from heckselect.numerics.normal import LOG_SQRT_2PI, NUMPY, log_cdf_and_mills
from heckselect.outcomes.base import Outcome, RowTerms
from heckselect.types import Array, Floats, Namespace


class Continuous(Outcome):
    """y = f + σu, where u is standard normal and has correlation ρ with the selection error."""

    title = "Heckman selection model"
    is_linear = True

    @classmethod
    def encode(cls, values: Any, name: str) -> tuple[Self, Floats]:
        if not isinstance(values, np.ndarray):
            if values.categories.dtype.kind not in "biuf":
                raise HeckselectError(
                    f"The outcome `{name}` holds labels ({listing(values.categories, 4)}), not "
                    "numbers. Convert it, or use heckprobit, heckoprobit or heckmprobit."
                )
            values = np.asarray(values, dtype=float)
        return cls(), values

    @property
    def shared_names(self) -> tuple[str, ...]:
        return ("sigma",)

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
        """log φ(u) − s + log Φ(t), with s = log σ, a = atanh ρ and u = (y − f)/σ.

        t = (g + ρu)/√(1 − ρ²) is g cosh a + u sinh a, which stays accurate as |ρ| nears 1.
        """
        s, a = shared[0], correlations[0]
        u_f, cosh, sinh = -xp.exp(-s), xp.cosh(a), xp.sinh(a)
        u = (f[0] - y) * u_f
        t = g * cosh + u * sinh
        log_cdf, mills = log_cdf_and_mills(t, xp)
        value = log_cdf - 0.5 * u * u - (s + LOG_SQRT_2PI)
        if order == 0:
            return RowTerms(value)

        t_a = g * sinh + u * cosh
        mills_sinh, d_g, u_s = mills * sinh, mills * cosh, -u
        d_u = mills_sinh - u
        first = xp.stack((d_u * u_f, d_g, d_u * u_s - 1, mills * t_a))
        if order == 1:
            return RowTerms(value, first)

        delta = mills * (mills + t)
        delta_a = delta * t_a
        d_uu = delta * -(sinh * sinh) - 1
        d_ug = delta * -(sinh * cosh)
        d_ua = d_g - delta_a * sinh
        d_us = d_uu * u_s - d_u
        by_f = (d_uu * (u_f * u_f), d_ug * u_f, d_us * u_f, d_ua * u_f)
        by_g = (delta * -(cosh * cosh), d_ug * u_s, mills_sinh - delta_a * cosh)
        by_s_and_a = (d_us * u_s, d_ua * u_s, mills * t - delta_a * t_a)
        return RowTerms(value, first, xp.stack(by_f + by_g + by_s_and_a))

    def natural_shared(self, free: Floats) -> tuple[Floats, Floats]:
        sigma = np.exp(free)
        return sigma, sigma

    def free_shared(self, natural: Floats) -> Floats:
        return np.log(natural)

    def population(self, f: Floats, shared: Floats) -> Floats:
        return f

    def conditional(self, f: Floats, g: Floats, shared: Floats, rho: Floats) -> Floats:
        """E[y | x, s = 1] = f + ρσ φ(g)/Φ(g)."""
        return f + rho[0] * shared[0] * log_cdf_and_mills(g)[1]


class Exponentiated(Continuous):
    """Predicts exp(y), for an outcome that is a logarithm."""

    def population(self, f: Floats, shared: Floats) -> Floats:
        """E[exp y | x] = exp(f + σ²/2)."""
        return np.exp(f + shared[0] ** 2 / 2)

    def conditional(self, f: Floats, g: Floats, shared: Floats, rho: Floats) -> Floats:
        """E[exp y | x, s = 1] = exp(f + σ²/2) Φ(g + ρσ)/Φ(g)."""
        log_ratio = log_cdf_and_mills(g + rho[0] * shared[0])[0] - log_cdf_and_mills(g)[0]
        return self.population(f + log_ratio, shared)
