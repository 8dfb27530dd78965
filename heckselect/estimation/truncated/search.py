"""A deterministic search among the truncated likelihood's many maxima.

1. Fit each domain alone, from starts with either sign of ρ.
2. Take the best of their (β, σ), and pooled least squares, as seeds. Hold a seed fixed while
   every domain finds its own (γ, ρ), and then free everything.
3. Seed again from the best maximum, for as long as that finds a higher one.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from operator import attrgetter

import numpy as np

from heckselect.estimation.truncated.objective import (
    domain_objective,
    objective,
    own_positions,
    rough_climb,
)
from heckselect.estimation.truncated.parts import Part
from heckselect.estimation.truncated.starts import free_starts, seeded_starts
from heckselect.numerics.newton import Maximum, Point
from heckselect.types import Floats

_STARTS_PER_SIGN = 2
_STARTS_PER_SIGN_IF_ALONE = 4
_SEEDING_DOMAINS = 4
_SEEDS_PER_DOMAIN = 2
_ROUNDS = 3
# Two maxima are one if their β and log σ are this near, in units of the residual's spread.
_SAME = 0.03

height = attrgetter("value")


def search(parts: Sequence[Part]) -> list[Maximum]:
    """Rough maxima that differ in (β, σ), the highest first."""
    if len(parts) == 1:
        found = _alone(parts[0], _STARTS_PER_SIGN_IF_ALONE)
    else:
        fits = [_alone(part, _STARTS_PER_SIGN)[:_SEEDS_PER_DOMAIN] for part in parts]
        # Ranked by evidence, so that the domains' names and order play no part.
        gains = [
            best[0].value - _least_squares(part) for best, part in zip(fits, parts, strict=True)
        ]
        leaders = np.argsort(gains)[::-1][:_SEEDING_DOMAINS]
        seeds = [seed_of(parts[k], fit.x) for k in leaders for fit in fits[k]]
        found = [_from_seed(parts, seed) for seed in seeds]
    found.append(_from_seed(parts, np.zeros(len(parts[0].x) + 1)))
    for _ in range(_ROUNDS):
        best = max(found, key=height)
        found.append(again := _from_seed(parts, seed_of(parts[0], best.x), best.x))
        if again.value <= best.value or _are_same(parts[0], again, best):
            break
    return _distinct(parts[0], found)


def quick_search(parts: Sequence[Part]) -> Maximum:
    """The best maximum from one start of each sign, and one seed, for each domain."""
    seeds = [seed_of(part, _alone(part, 1)[0].x) for part in parts]
    return max((_from_seed(parts, seed) for seed in seeds), key=height)


def grid_gain(part: Part) -> float:
    """How much the best start, without a climb, adds to a domain's own regression."""
    return max(max(map(height, free_starts(part, 1))) - _least_squares(part), 0.0)


def _alone(part: Part, per_sign: int) -> list[Maximum]:
    function = partial(domain_objective, part)
    starts = free_starts(part, per_sign)
    return _distinct(part, (rough_climb(function, start.theta, [part]) for start in starts))


def _least_squares(part: Part) -> float:
    """The log-likelihood of a domain's own regression, with no selection."""
    residual = part.y - part.y @ part.projector(part.x) @ part.x
    return -0.5 * part.sample.weight * (1 + np.log(2 * np.pi * (residual**2 @ part.shares)))


def _from_seed(parts: Sequence[Part], seed: Floats, known: Floats | None = None) -> Maximum:
    """The maximum that a seed leads to."""
    return rough_climb(partial(objective, parts), given_seed(parts, seed, known), parts)


def given_seed(parts: Sequence[Part], seed: Floats, known: Floats | None = None) -> Floats:
    """The best θ that has this β and log σ. A `known` θ gives each domain one more start."""
    layout = parts[0].whole.layout
    theta = np.zeros(layout.size)
    theta[layout.beta], theta[layout.shared] = seed[:-1], seed[-1]
    for part, positions in zip(parts, layout.by_domain, strict=True):
        own = positions[own_positions(part)]
        starts = seeded_starts(part, seed[:-1], seed[-1]) + ([] if known is None else [known[own]])
        function = partial(_given_shared, part, theta[positions])
        theta[own] = max((rough_climb(function, x, [part]) for x in starts), key=height).x
    return theta


def _given_shared(part: Part, theta: Floats, free: Floats) -> Point:
    own, theta = own_positions(part), theta.copy()
    theta[own] = free
    value, gradient, hessian = domain_objective(part, theta)
    return Point(value, gradient[own], hessian[own[:, None], own])


def seed_of(part: Part, theta: Floats) -> Floats:
    """β and log σ, from the parameters of one domain or of all."""
    p, q = len(part.x), len(part.z)
    n_domains = (len(theta) - p - 1) // (q + 1)
    return np.append(theta[:p], theta[p + n_domains * q])


def _are_same(part: Part, one: Maximum, other: Maximum) -> bool:
    return bool(np.linalg.norm(seed_of(part, one.x - other.x)) < _SAME)


def _distinct(part: Part, maxima: Iterable[Maximum]) -> list[Maximum]:
    kept: list[Maximum] = []
    for maximum in sorted(maxima, key=height, reverse=True):
        if not any(_are_same(part, maximum, other) for other in kept):
            kept.append(maximum)
    return kept
