"""The normal distribution function at complex arguments, for any array library.

torch has no complex error function, and SciPy's takes several times as long as this one.
"""

import math
from functools import cache

import numpy as np

from heckselect.numerics.normal import LOG_SQRT_2PI
from heckselect.numerics.quadrature import is_double
from heckselect.numerics.types import Array, Namespace


def polar(size: Array, angle: Array, xp: Namespace) -> Array:
    """size·exp(i·angle), through t = tan(angle/2), since NumPy vectorises tan but not sin."""
    tangent = xp.tan(0.5 * angle)
    scale = 2 * size / (1 + tangent * tangent)
    return _complex(scale - size, scale * tangent, xp)


def _complex(real: Array, imaginary: Array, xp: Namespace) -> Array:
    """real + i·imaginary, without the two casts that this expression would cost."""
    number = xp.empty_like(real, dtype=xp.complex128 if is_double(real, xp) else xp.complex64)
    xp.real(number)[...], xp.imag(number)[...] = real, imaginary
    return number


def complex_cdf(u: Array, v: Array, xp: Namespace) -> tuple[Array, Array, Array]:
    """log |Φ(b)|, Φ(b)/|Φ(b)| and φ(b)/Φ(b) at b = u + iv.

    Φ(b) is erfcx(−b/√2) exp(−b²/2)/2 left of the imaginary axis, and 1 − Φ(−b) right of it. The
    size of the larger term stays in the logarithm, so nothing overflows.
    """
    upper = xp.astype(u > 0, u.dtype)
    sign = 2 * upper - 1
    log_size = 0.5 * (v * v - u * u)
    deficit = xp.minimum(upper * log_size, xp.zeros_like(u))
    log_scale = log_size - deficit
    kernel = polar(xp.exp(deficit), -u * v, xp)
    cdf = _half_erfcx(xp.abs(u), sign * v, xp)
    cdf *= kernel
    cdf *= -sign
    cdf += upper * xp.exp(-upper * log_scale)
    inverse = 1 / xp.abs(cdf)
    cdf *= inverse
    kernel *= xp.conj(cdf)
    kernel *= math.exp(-LOG_SQRT_2PI) * inverse
    return log_scale - xp.log(inverse), cdf, kernel


def _half_erfcx(u: Array, v: Array, xp: Namespace) -> Array:
    """erfcx(s)/2 at s = (u + iv)/√2 with u ≥ 0, by Weideman's (1994) rational series.

    erfcx(s) = 2 p((L − s)/(L + s))/(L + s)² + 1/(√π (L + s)), where p is a polynomial.
    """
    pole, coefficients = _series(20 if is_double(u, xp) else 14)
    real = u + math.sqrt(2) * pole
    scale = math.sqrt(2) / (real * real + v * v)
    inverse = _complex(real * scale, -v * scale, xp)
    ratio = 2 * pole * inverse - 1
    total = coefficients[0] * ratio
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= ratio
    total += coefficients[-1]
    total *= inverse
    total += 0.5 / math.sqrt(math.pi)
    total *= inverse
    return total


@cache
def _series(size: int) -> tuple[float, list[float]]:
    """L, and p from its highest power: the cosine series of (L² + t²) exp(−t²) in 2 atan(t/L)."""
    pole = math.sqrt(size / math.sqrt(2))
    angles = np.pi * (np.arange(4 * size) + 0.5) / (4 * size)
    square = (pole * np.tan(angles / 2)) ** 2
    cosines = np.cos(np.outer(np.arange(size, 0, -1), angles))
    return pole, (cosines @ ((pole**2 + square) * np.exp(-square)) / len(angles)).tolist()
