"""A deterministic search among the truncated likelihood's many maxima.

1. Fit each domain alone, from starts with either sign of ρ.
2. Take the best of their (β, σ), and pooled least squares, as seeds. Hold a seed fixed while
   every domain finds its own (γ, ρ), and then free everything.
3. Seed again from the best maximum, for as long as that finds a higher one.
"""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from heckselect.estimation.climb import Restriction
from heckselect.estimation.objective import Objective
from heckselect.estimation.truncated.parts import Part, joint_objective, rough_climb
from heckselect.estimation.truncated.starts import free_starts, seeded_starts
from heckselect.numerics.newton import Maximum
from heckselect.numerics.types import Floats

_STARTS_PER_SIGN = 2
_STARTS_PER_SIGN_IF_ALONE = 4
_SEEDING_DOMAINS = 4
_SEEDS_PER_DOMAIN = 2
_ROUNDS = 3
# Two maxima are one if their β and log σ are this near, in units of the residual's spread.
_SAME = 0.03

height = attrgetter("value")


class Seed(NamedTuple):
    beta: Floats
    log_sigma: float


def search(parts: Sequence[Part]) -> list[Maximum]:
    """Rough maxima that differ in (β, σ), the highest first."""
    joint = joint_objective(parts)
    if len(parts) == 1:
        found = _alone(parts[0], _STARTS_PER_SIGN_IF_ALONE)
    else:
        fits = [_alone(part, _STARTS_PER_SIGN)[:_SEEDS_PER_DOMAIN] for part in parts]
        # Ranked by evidence, so that the domains' names and order play no part.
        gains = [
            best[0].value - _least_squares(part) for best, part in zip(fits, parts, strict=True)
        ]
        leaders = np.argsort(gains)[::-1][:_SEEDING_DOMAINS]
        seeds = [seed_of(parts[k].objective, fit.x) for k in leaders for fit in fits[k]]
        found = [rough_climb(joint, given_seed(parts, seed)) for seed in seeds]
    found.append(rough_climb(joint, given_seed(parts, pool_seed(parts))))
    for _ in range(_ROUNDS):
        best = max(found, key=height)
        found.append(again := rough_climb(joint, given_seed(parts, seed_of(joint, best.x), best.x)))
        if again.value <= best.value or _are_same(joint, again, best):
            break
    return _distinct(joint, found)


def quick_search(parts: Sequence[Part]) -> Maximum:
    """The best maximum from one start of each sign, and one seed, for each domain."""
    seeds = [seed_of(part.objective, _alone(part, 1)[0].x) for part in parts]
    joint = joint_objective(parts)
    return max((rough_climb(joint, given_seed(parts, seed)) for seed in seeds), key=height)


def grid_gain(part: Part) -> float:
    """How much the best start, without a climb, adds to a domain's own regression."""
    return max(max(map(height, free_starts(part, 1))) - _least_squares(part), 0.0)


def seed_of(objective: Objective, theta: Floats) -> Seed:
    parts = objective.layout.split(theta)
    return Seed(parts.beta[0], parts.shared[0])


def pool_seed(parts: Sequence[Part]) -> Seed:
    """Least squares on all rows, which conditioning has put at zero."""
    return Seed(np.zeros(len(parts[0].x)), 0.0)


def given_seed(parts: Sequence[Part], seed: Seed, known: Floats | None = None) -> Floats:
    """The best θ that has this β and log σ. A `known` θ gives each domain one more start."""
    layout, own = joint_objective(parts).layout, parts[0].objective.layout
    held, theta = Restriction.none(own).fixing(own.beta).fixing(own.shared), np.zeros(layout.size)
    for part, positions in zip(parts, layout.by_domain, strict=True):
        starts = seeded_starts(part, *seed) + ([] if known is None else [known[positions]])
        theta[positions] = max((rough_climb(part.objective, x, held) for x in starts), key=height).x
    return theta


def _alone(part: Part, per_sign: int) -> list[Maximum]:
    starts = free_starts(part, per_sign)
    return _distinct(part.objective, (rough_climb(part.objective, start.theta) for start in starts))


def _least_squares(part: Part) -> float:
    """The log-likelihood of a domain's own regression, with no selection."""
    residual = part.y - part.y @ part.projector(part.x) @ part.x
    return -0.5 * part.weights.sum() * (1 + np.log(2 * np.pi * (residual**2 @ part.shares)))


def _are_same(objective: Objective, one: Maximum, other: Maximum) -> bool:
    return bool(np.linalg.norm(np.append(*seed_of(objective, one.x - other.x))) < _SAME)


def _distinct(objective: Objective, maxima: Iterable[Maximum]) -> list[Maximum]:
    kept: list[Maximum] = []
    for maximum in sorted(maxima, key=height, reverse=True):
        if not any(_are_same(objective, maximum, other) for other in kept):
            kept.append(maximum)
    return kept
