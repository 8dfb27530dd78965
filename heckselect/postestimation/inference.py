"""Standard errors, z statistics and intervals, each on the scale that suits its parameter."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from heckselect.design.layout import Layout
from heckselect.errors import HeckselectError
from heckselect.estimation.scales import from_working, to_working
from heckselect.estimation.uncertainty import Uncertainty
from heckselect.estimation.walks import ProfileLikelihood
from heckselect.numerics.types import Booleans, Floats, Positions


@dataclass(frozen=True)
class Parameters:
    """The parameters, followed by each λ."""

    layout: Layout
    values: Floats
    errors: Floats  # NaN where there is none
    uncertainty: Uncertainty
    status: dict[int, str]  # by position: "fixed", "boundary" or "undetermined"
    profile: ProfileLikelihood | None = None
    df: float | None = None  # of a survey's design. Tests are then t and F tests.
    # Shrunken effects are known only up to a distribution. These moves of the values represent it.
    moves: Floats | None = None

    @classmethod
    def of_reported(
        cls, layout: Layout, values: Floats, covariance: Floats, status: dict[int, str]
    ) -> Self:
        """Where only the reported covariance is known: for networks, and in files of format 1."""
        errors = np.sqrt(covariance.diagonal())
        return cls(layout, values, errors, Uncertainty.of_reported(covariance), status)

    def variants(self, *, is_linear: bool) -> list["Parameters"]:
        """A prediction is its mean over these, unless it is linear in the coefficients."""
        if self.moves is None or is_linear:
            return [self]
        return [replace(self, values=self.values + move, moves=None) for move in self.moves]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.layout.names + self.layout.derived_names

    @property
    def covariance(self) -> Floats:
        """A new array, with NaN for the parameters that have no standard error."""
        covariance = self.uncertainty.reported()
        for gap, positions in (0, self.errors == 0), (np.nan, np.isnan(self.errors)):
            covariance[positions] = covariance[:, positions] = gap
        return covariance

    @cached_property
    def lacks_error(self) -> Booleans:
        """The parameters with no standard error, unless a flat direction accounts for that.

        No function of these has an error. A function of the others has one if it is not flat.
        """
        is_flat = self.uncertainty.is_undetermined(self.uncertainty.basis)
        is_flat[[i for i, status in self.status.items() if status == "boundary"]] = False
        return np.isnan(self.errors) & ~is_flat

    @cached_property
    def on_atanh(self) -> tuple[Floats, Floats]:
        """The values with each ρ as atanh ρ, and the derivative of that map."""
        values, slopes = to_working(self.layout, self.values)
        values[self.layout.shared], slopes[self.layout.shared] = self.values[self.layout.shared], 1
        return values, slopes

    @cached_property
    def z(self) -> Floats:
        values, slopes = self.on_atanh
        wald = values / np.where(self.errors > 0, self.errors * slopes, np.nan)
        layout, family = self.layout, self.layout.family
        z = self.profiled(from_working(layout, np.zeros(len(wald))) * self._is_dependence, wald)
        z[[p.start for p in layout.predictors if p.design is None and not p.link.can_be_zero]] = (
            np.nan
        )
        if family.dependence.is_one_sided:  # independence is at the end of its range
            z[layout.rho] = np.nan
        if family.derived_is_dependence and family.derived_name:
            z[layout.derived] = z[layout.rho]
        return z

    @property
    def _is_dependence(self) -> Booleans:
        return np.isin(np.arange(len(self.values)), self.layout.positions.rho)

    def profiled(self, targets: Floats, wald: Floats) -> Floats:
        """Each parameter's z against a value: by the profile likelihood if there is one."""
        if self.profile is None:
            return wald
        with np.errstate(invalid="ignore"):  # σ has no logarithm at 0, and keeps Wald's
            working = to_working(self.layout, targets)[0]
        sizes = self.profile.statistics(working, wald)
        return np.where(np.isfinite(wald + working), np.copysign(sizes, wald), wald)

    @property
    def p(self) -> Floats:
        return p_values(self.z, self.df)

    def intervals(self, alpha: float) -> Floats:
        """(lower, upper) by parameter. Wald's are symmetric, but in atanh ρ and log σ."""
        critical = critical_value(alpha, self.df)
        if self.profile is None:
            return self.wald_intervals(critical)
        bounds = self.profile.intervals(critical)
        bounds[[i for i, status in self.status.items() if status != "boundary"]] = np.nan
        return self._reported(bounds, critical * self.errors)

    def wald_intervals(self, critical: float | Floats) -> Floats:
        """With one critical value, or one for each parameter."""
        values, slopes = to_working(self.layout, self.values)
        margins = critical * self.errors
        return self._reported(values[:, None] + np.outer(margins * slopes, [-1, 1]), margins)

    def _reported(self, bounds: Floats, margins: Floats) -> Floats:
        layout, family, bounds = self.layout, self.layout.family, from_working(self.layout, bounds)
        if family.dependence.is_one_sided:
            bounds[layout.rho] = self._one_sided_intervals(margins)
        if family.derived_is_dependence and family.derived_name:
            ends = [family.derived(np.zeros(0), own)[0] for own in bounds[layout.rho].T]
            bounds[layout.derived] = np.sort(np.transpose(ends))
        return bounds

    def _one_sided_intervals(self, margins: Floats) -> Floats:
        """Symmetric in log(1 + θ − θ₀), and cut off at θ₀, which is independence.

        On the working scale they could never hold θ₀, and beside it they would be endless.
        """
        own, link = self.layout.rho, self.layout.family.dependence.link
        independence = link.reported(np.array(-np.inf))[0]
        shifted = 1 + self.values[own] - independence
        factors = np.exp(np.outer(margins[own] / shifted, [-1, 1]))
        return independence + np.maximum(shifted[:, None] * factors - 1, 0)

    def table(self, alpha: float) -> pd.DataFrame:
        lower, upper = self.intervals(alpha).T
        columns = {"estimate": self.values, "std_err": self.errors, "z": self.z, "pvalue": self.p}
        return pd.DataFrame(columns | {"lower": lower, "upper": upper}, index=list(self.names))

    def selecting(self, positions: Positions) -> Floats:
        """The rows of R that pick these positions."""
        positions = np.arange(len(self.values))[positions]
        return (positions[:, None] == np.arange(len(self.values))).astype(float)


def p_values(statistics: Floats, df: float | None) -> Floats:
    """Two-sided."""
    return 2 * (ndtr(-np.abs(statistics)) if df is None else stdtr(df, -np.abs(statistics)))


def critical_value(alpha: float, df: float | None = None) -> float:
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise HeckselectError(f"`alpha` must lie between 0 and 1 (0.05 for 95%), not {alpha!r}.")
    return -float(ndtri(alpha / 2) if df is None else stdtrit(df, alpha / 2))
