"""The truncated log-likelihood, less a weak penalty that keeps its maximum finite.

As g → −∞ a domain becomes a normal regression with any mean, so β is lost, and as |ρ| → 1 a hard
edge can fit a few rows by chance. Each domain therefore pays

    5 · mean of min(g + 2, 0)²  −  ½ log(1 − ρ²),

which does not grow with the number of rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from heckselect.estimation.likelihood import derivatives
from heckselect.estimation.truncated.parts import Part
from heckselect.numerics.newton import Maximum, Point, maximize
from heckselect.types import Array, Floats

_INDEX_FLOOR = -2.0
_INDEX_STRENGTH = 5.0
# Enough to rank maxima, and to start a last climb from.
ROUGH = 0.02
ROUGH_ITERATIONS = 30


def index_penalty(g: Floats) -> tuple[Floats, Floats, Floats]:
    """Each row's 5 min(g + 2, 0)², and its two derivatives."""
    below = np.minimum(g - _INDEX_FLOOR, 0)
    slope = 2 * _INDEX_STRENGTH * below
    return 0.5 * slope * below, slope, 2 * _INDEX_STRENGTH * (below < 0)


def correlation_penalty(a: Array) -> tuple[Array, Array, Array]:
    """−½ log(1 − ρ²) = log cosh a, and its two derivatives in a = atanh ρ."""
    return np.log(np.cosh(a)), np.tanh(a), np.cosh(a) ** -2


def penalty(part: Part, own: Floats) -> Point:
    """A domain's penalty, with its derivatives in `own`, which is γ and then atanh ρ."""
    rates, z = part.penalty_rate * part.weights, part.z
    value, slope, curvature = index_penalty(own[:-1] @ z)
    by_a = part.penalty_rate * part.sample.weight * np.array(correlation_penalty(own[-1]))
    gradient, hessian = np.empty(len(own)), np.zeros((len(own), len(own)))
    gradient[:-1], gradient[-1] = z @ (rates * slope), by_a[1]
    hessian[:-1, :-1], hessian[-1, -1] = (z * (rates * curvature)) @ z.T, by_a[2]
    return Point(rates @ value + by_a[0], gradient, hessian)


def own_positions(part: Part) -> np.ndarray:
    """Where γ and atanh ρ stand among one domain's parameters β, γ, log σ and atanh ρ."""
    p, q = len(part.x), len(part.z)
    return np.append(np.arange(p, p + q), p + q + 1)


def domain_objective(part: Part, theta: Floats) -> Point:
    """One domain's terms, in its own parameters."""
    own = own_positions(part)
    value, gradient, hessian = derivatives(part.sample, theta)
    cost = penalty(part, theta[own])
    gradient[own] -= cost.gradient
    hessian[own[:, None], own] -= cost.hessian
    return Point(value - cost.value, gradient, hessian)


def objective(parts: Sequence[Part], theta: Floats) -> Point:
    """All domains' terms."""
    layout = parts[0].whole.layout
    values, gradients, hessians = zip(
        *map(domain_objective, parts, theta[layout.by_domain]), strict=True
    )
    return Point(
        sum(values), layout.assemble(np.array(gradients)), layout.assemble(np.array(hessians))
    )


def rough_climb(
    function: Callable[[Floats], Point], start: Floats, parts: Sequence[Part]
) -> Maximum:
    """A few steps uphill on the given parts' objective. A climb that fails has the value −∞."""
    weight = sum(part.sample.weight for part in parts)
    found = maximize(function, start, n_rows=weight, tolerance=ROUGH, maxiter=ROUGH_ITERATIONS)
    return found if np.isfinite(found.value) else replace(found, value=-np.inf)


def final_climb(parts: Sequence[Part], start: Floats, maxiter: int) -> Maximum:
    """The maximum nearest to `start`, to full accuracy."""
    sample = parts[0].whole
    limits = sample.layout.limits
    function = partial(objective, parts)
    start = start.clip(-limits, limits)
    return maximize(function, start, n_rows=sample.weight, limits=limits, maxiter=maxiter)
