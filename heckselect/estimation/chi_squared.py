"""A χ² test, as a summary or a warning reports it."""

import math
from dataclasses import dataclass

from scipy.special import chdtrc, fdtrc

WEAK_F = 10  # the rule of thumb for instruments


@dataclass(frozen=True)
class ChiSquared:
    name: str
    statistic: float
    df: int
    design_df: float | None = None  # d, of a survey. The test is then an F test.

    def as_f(self) -> tuple[float, float]:
        """Korn and Graubard's (1990) adjusted statistic, and its d − df + 1 degrees of freedom."""
        assert self.design_df is not None
        left = self.design_df - self.df + 1
        value = self.statistic * left / (max(self.df, 1) * self.design_df)
        return (value, left) if left > 0 else (math.nan, math.nan)

    @property
    def reported(self) -> float:
        """χ², or F."""
        return self.statistic if self.design_df is None else self.as_f()[0]

    @property
    def pvalue(self) -> float:
        if self.design_df is not None:
            value, left = self.as_f()
            return float(fdtrc(self.df, left, value))
        return float(chdtrc(self.df, self.statistic))

    @property
    def is_weak(self) -> bool:
        """As a test of instruments."""
        return not self.statistic >= WEAK_F * self.df > 0

    def describe(self) -> str:
        if math.isnan(self.pvalue):
            return "not available"
        p = f"p = {self.pvalue:.4f}" if self.pvalue >= 1e-4 else "p < 0.0001"
        if self.design_df is not None:
            value, left = self.as_f()
            return f"F({self.df}, {left:g}) = {value:.2f}, {p}"
        return f"chi2({self.df}) = {self.statistic:.2f}, {p}"
