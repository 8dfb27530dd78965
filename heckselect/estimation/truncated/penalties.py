"""The weak penalty that keeps the truncated likelihood's maximum finite.

As g → −∞ a domain becomes a normal regression with any mean, so β is lost, and as |ρ| → 1 a hard
edge can fit a few rows by chance. Each domain therefore pays

    5 · mean of min(g + 2, 0)²  −  ½ log(1 − ρ²),

which does not grow with the number of rows.
"""

from dataclasses import dataclass

import numpy as np

from heckselect.numerics.newton import Point
from heckselect.numerics.types import Floats

_INDEX_FLOOR = -2.0
_INDEX_STRENGTH = 5.0


@dataclass(frozen=True)
class IndexPenalty:
    """Σ rate · 5 min(g + 2, 0)², on γ."""

    z: Floats
    rates: Floats  # one for each row

    def values(self, g: Floats) -> Floats:
        """For each row of `g`, which has the index on every row of the data."""
        return _INDEX_STRENGTH * np.minimum(g - _INDEX_FLOOR, 0) ** 2 @ self.rates

    def __call__(self, gamma: Floats) -> Point:
        below = np.minimum(gamma @ self.z - _INDEX_FLOOR, 0)
        curvatures = 2 * _INDEX_STRENGTH * self.rates * (below < 0)
        slopes = curvatures * below
        return Point(0.5 * slopes @ below, self.z @ slopes, (self.z * curvatures) @ self.z.T)


@dataclass(frozen=True)
class CorrelationPenalty:
    """rate · −½ log(1 − ρ²), which is rate · log cosh a, on a = atanh ρ."""

    rate: float

    def __call__(self, a: Floats) -> Point:
        cosh = np.cosh(a[0])
        return Point(self.rate * np.log(cosh), self.rate * np.tanh(a), self.rate / cosh**2)
