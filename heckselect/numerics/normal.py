"""The standard normal distribution on the log scale, for any array library."""

import math
from types import SimpleNamespace

import numpy as np
import scipy.special

from heckselect.numerics.types import Array, Namespace

NUMPY: Namespace = SimpleNamespace(**vars(np), special=scipy.special)

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
SQRT_HALF = math.sqrt(0.5)
_NO_UNDERFLOW = -10.0  # even in float32


def log_cdf_and_mills(t: Array, xp: Namespace = NUMPY) -> tuple[Array, Array]:
    """Return log Φ(t) and its derivative, the inverse Mills ratio φ(t)/Φ(t).

    With h = erfcx(|t|/√2)/2, Φ(t) is h·exp(−t²/2) below zero and 1 − h·exp(−t²/2) above.
    Below zero the exponential stays in the logarithm, so neither tail underflows.
    """
    distance = xp.abs(t)
    if xp is NUMPY and t.size and t.min() > _NO_UNDERFLOW:  # erfc takes a third of the time
        cdf = np.abs((t > 0) - 0.5 * scipy.special.erfc(SQRT_HALF * distance))
        return np.log(cdf), np.exp(-0.5 * t * t - LOG_SQRT_2PI) / cdf
    upper = t + distance  # 2t above zero, and 0 below
    decay = xp.exp(-0.125 * upper * upper)
    tail = 0.5 * xp.special.erfcx(SQRT_HALF * distance) * decay
    scaled_cdf = xp.abs(xp.astype(t > 0, t.dtype) - tail)
    log_cdf = xp.log(scaled_cdf) - 0.25 * distance * (distance - t)
    return log_cdf, math.exp(-LOG_SQRT_2PI) * decay / scaled_cdf
