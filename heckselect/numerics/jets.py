"""Derivatives from a formula, by second-order forward differentiation on any array library.

A `Jet` is a value with those of its first and second derivatives that are not zero. Arithmetic on
jets, and the functions here, carry the derivatives along. So a likelihood is written once, as its
formula, and a parameter that is the same on every row stays a scalar for as long as it can.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from heckselect.numerics.normal import LOG_SQRT_2PI, log_cdf_and_mills
from heckselect.numerics.types import Array, Namespace

Pair = tuple[int, int]  # two variables' numbers, in ascending order


class RowTerms(NamedTuple):
    """A value for each of m rows, and its derivatives in L variables, up to some order."""

    value: Array  # (m,)
    first: Array = None  # (L, m)
    second: Array = None  # (L(L + 1)/2, m): the upper triangle, row by row


@dataclass(slots=True)
class Jet:
    value: Array
    first: dict[int, Array]
    second: dict[Pair, Array] | None  # None where second derivatives are not wanted
    xp: Namespace

    __array_ufunc__ = None  # so that `array * jet` comes to `__rmul__`

    def through(self, value: Array, slope: Array, curvature: Callable[[], Array]) -> "Jet":
        """A function of this jet, given that function's value and its two derivatives."""
        result = Jet(value, _scaled(self.first, slope), None, self.xp)
        if self.second is not None:
            result.second, bend = _scaled(self.second, slope), curvature()
            for i, one in _scaled(self.first, bend).items():
                for j, other in self.first.items():
                    if i <= j:
                        _add_to(result.second, (i, j), _times(one, other))
        return result

    def __add__(self, other: "Jet | Array") -> "Jet":
        if not isinstance(other, Jet):
            return Jet(self.value + other, self.first, self.second, self.xp)
        first, second = _summed(self.first, other.first), None
        if self.second is not None or other.second is not None:
            second = _summed(self.second or {}, other.second or {})
        return Jet(self.value + other.value, first, second, self.xp)

    def __mul__(self, other: "Jet | Array") -> "Jet":
        if not isinstance(other, Jet):
            second = None if self.second is None else _scaled(self.second, other)
            return Jet(self.value * other, _scaled(self.first, other), second, self.xp)
        first = _summed(_scaled(self.first, other.value), _scaled(other.first, self.value))
        result = Jet(self.value * other.value, first, None, self.xp)
        if self.second is not None or other.second is not None:
            parts = _scaled(self.second or {}, other.value), _scaled(other.second or {}, self.value)
            result.second = _summed(*parts)
            for i, one in self.first.items():
                for j, another in other.first.items():
                    product = _times(one, another)
                    _add_to(
                        result.second, (min(i, j), max(i, j)), 2 * product if i == j else product
                    )
        return result

    def __pow__(self, power: float) -> "Jet":
        x = self.value
        if power == 2:
            return self.through(x * x, 2 * x, lambda: 2.0)
        slope = power * x ** (power - 1)
        return self.through(x**power, slope, lambda: power * (power - 1) * x ** (power - 2))

    def __neg__(self) -> "Jet":
        return self * -1.0

    def __sub__(self, other: "Jet | Array") -> "Jet":
        return self + -other

    def __rsub__(self, other: Array) -> "Jet":
        return -self + other

    def __truediv__(self, other: "Jet | Array") -> "Jet":
        return self * (1 / other)

    def __rtruediv__(self, other: Array) -> "Jet":
        inverse = 1 / self.value
        slope = -inverse * inverse
        return self.through(inverse, slope, lambda: -2 * slope * inverse) * other

    __radd__, __rmul__ = __add__, __mul__


def pair_index(i: int, j: int, n_variables: int) -> int:
    """The row of `RowTerms.second` for variables i and j."""
    i, j = min(i, j), max(i, j)
    return i * n_variables - i * (i - 1) // 2 + j - i


def variables(values: Sequence[Array], order: int, xp: Namespace) -> list[Jet]:
    """One jet per value, to be differentiated in up to `order`."""
    return [
        Jet(value, {i: 1.0} if order > 0 else {}, {} if order > 1 else None, xp)
        for i, value in enumerate(values)
    ]


def constant(value: Array, xp: Namespace) -> Jet:
    return Jet(value, {}, None, xp)


def row_terms(jet: Jet, n_variables: int, order: int) -> RowTerms:
    """The derivatives as arrays with a value on every row, zeros included."""
    xp, zeros, numbers = jet.xp, jet.xp.zeros_like(jet.value), range(n_variables)

    def stacked(derivatives: dict[Any, Array], keys: Sequence[Any]) -> Array:
        parts = (derivatives.get(key, zeros) for key in keys)
        return xp.stack([p if getattr(p, "shape", ()) == zeros.shape else p + zeros for p in parts])

    first = stacked(jet.first, numbers) if order > 0 else None
    pairs = [(i, j) for i in numbers for j in numbers[i:]]
    return RowTerms(jet.value, first, stacked(jet.second or {}, pairs) if order > 1 else None)


def exp(x: Jet) -> Jet:
    value = x.xp.exp(x.value)
    return x.through(value, value, lambda: value)


def log(x: Jet) -> Jet:
    slope = 1 / x.value
    return x.through(x.xp.log(x.value), slope, lambda: -slope * slope)


def expm1(x: Jet) -> Jet:
    slope = x.xp.exp(x.value)
    return x.through(x.xp.expm1(x.value), slope, lambda: slope)


def log1p(x: Jet) -> Jet:
    slope = 1 / (1 + x.value)
    return x.through(x.xp.log1p(x.value), slope, lambda: -slope * slope)


def sqrt(x: Jet) -> Jet:
    value = x.xp.sqrt(x.value)
    return x.through(value, 0.5 / value, lambda: -0.25 / (value * x.value))


def sinh(x: Jet) -> Jet:
    value = x.xp.sinh(x.value)
    return x.through(value, x.xp.cosh(x.value), lambda: value)


def cosh(x: Jet) -> Jet:
    value = x.xp.cosh(x.value)
    return x.through(value, x.xp.sinh(x.value), lambda: value)


def tanh(x: Jet) -> Jet:
    value, slope = x.xp.tanh(x.value), x.xp.cosh(x.value) ** -2
    return x.through(value, slope, lambda: -2 * value * slope)


def asinh(x: Jet) -> Jet:
    slope = 1 / x.xp.sqrt(1 + x.value * x.value)
    return x.through(x.xp.asinh(x.value), slope, lambda: -x.value * slope * slope * slope)


def log_gamma(x: Jet) -> Jet:
    special = x.xp.special
    return x.through(
        special.gammaln(x.value), special.digamma(x.value), lambda: special.polygamma(1, x.value)
    )


def log_density(x: Jet) -> Jet:
    """log φ(x)."""
    return x.through(-0.5 * x.value * x.value - LOG_SQRT_2PI, -x.value, lambda: -1.0)


def log_cdf(x: Jet) -> Jet:
    """log Φ(x)."""
    value, mills = log_cdf_and_mills(x.value, x.xp)
    return x.through(value, mills, lambda: -mills * (mills + x.value))


def cdf(x: Jet) -> Jet:
    """Φ(x)."""
    density = x.xp.exp(log_density(constant(x.value, x.xp)).value)
    return x.through(x.xp.special.ndtr(x.value), density, lambda: -x.value * density)


def quantile(p: Jet) -> Jet:
    """Φ⁻¹(p)."""
    value = p.xp.special.ndtri(p.value)
    slope = p.xp.exp(0.5 * value * value + LOG_SQRT_2PI)
    return p.through(value, slope, lambda: value * slope * slope)


def where(condition: Array, if_true: Jet, if_false: Jet) -> Jet:
    """A formula with two branches. Write the condition on values, as in `y.value > 0`."""
    xp = if_true.xp
    value = xp.where(condition, if_true.value, if_false.value)
    zeros = xp.zeros_like(value)

    def chosen(one: dict[Any, Array], other: dict[Any, Array]) -> dict[Any, Array]:
        return {
            key: xp.where(condition, one.get(key, 0) + zeros, other.get(key, 0) + zeros)
            for key in one | other
        }

    result = Jet(value, chosen(if_true.first, if_false.first), None, xp)
    if if_true.second is not None or if_false.second is not None:
        result.second = chosen(if_true.second or {}, if_false.second or {})
    return result


def log_sum_exp(terms: Sequence[Jet]) -> Jet:
    """log Σ exp(term), without overflow. It turns a quadrature's log terms into its logarithm."""
    xp = terms[0].xp
    largest = xp.max(xp.stack([term.value for term in terms]), axis=0)
    first, *others = (exp(term - largest) for term in terms)
    return log(sum(others, first)) + largest


def _times(a: Array, b: Array) -> Array:
    """A variable's own derivative is 1, and multiplying by it would copy an array."""
    if isinstance(a, float) and a == 1:
        return b
    return a if isinstance(b, float) and b == 1 else a * b


def _scaled(derivatives: dict[Any, Array], factor: Array) -> dict[Any, Array]:
    return {key: _times(part, factor) for key, part in derivatives.items()}


def _summed(one: dict[Any, Array], other: dict[Any, Array]) -> dict[Any, Array]:
    total = dict(one)
    for key, part in other.items():
        _add_to(total, key, part)
    return total


def _add_to(derivatives: dict[Any, Array], key: Any, part: Array) -> None:
    derivatives[key] = derivatives[key] + part if key in derivatives else part
