"""A χ² test, as a summary or a warning reports it."""

import math
from dataclasses import dataclass

from scipy.special import chdtrc


@dataclass(frozen=True)
class ChiSquared:
    name: str
    statistic: float
    df: int

    @property
    def pvalue(self) -> float:
        return float(chdtrc(self.df, self.statistic))

    def describe(self) -> str:
        if math.isnan(self.statistic):
            return "not available"
        p = f"p = {self.pvalue:.4f}" if self.pvalue >= 1e-4 else "p < 0.0001"
        return f"chi2({self.df}) = {self.statistic:.2f}, {p}"
