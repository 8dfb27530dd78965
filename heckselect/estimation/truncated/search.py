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
from heckselect.estimation.truncated.domain_rows import DomainRows, joint_objective, rough_climb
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


def search(domains: Sequence[DomainRows]) -> list[Maximum]:
    """Rough maxima that differ in (β, σ), the highest first."""
    joint = joint_objective(domains)
    if len(domains) == 1:
        found = _alone(domains[0], _STARTS_PER_SIGN_IF_ALONE)
    else:
        fits = [_alone(domain, _STARTS_PER_SIGN)[:_SEEDS_PER_DOMAIN] for domain in domains]
        # Ranked by evidence, so that the domains' names and order play no part.
        gains = [
            best[0].value - _least_squares(domain)
            for best, domain in zip(fits, domains, strict=True)
        ]
        leaders = np.argsort(gains)[::-1][:_SEEDING_DOMAINS]
        seeds = [seed_of(domains[k].objective, fit.x) for k in leaders for fit in fits[k]]
        found = [rough_climb(joint, given_seed(domains, seed)) for seed in seeds]
    found.append(rough_climb(joint, given_seed(domains, pool_seed(domains))))
    for _ in range(_ROUNDS):
        best = max(found, key=height)
        found.append(
            again := rough_climb(joint, given_seed(domains, seed_of(joint, best.x), best.x))
        )
        if again.value <= best.value or _are_same(joint, again, best):
            break
    return _distinct(joint, found)


def quick_search(domains: Sequence[DomainRows]) -> Maximum:
    """The best maximum from one start of each sign, and one seed, for each domain."""
    seeds = [seed_of(domain.objective, _alone(domain, 1)[0].x) for domain in domains]
    joint = joint_objective(domains)
    return max((rough_climb(joint, given_seed(domains, seed)) for seed in seeds), key=height)


def grid_gain(domain: DomainRows) -> float:
    """How much the best start, without a climb, adds to a domain's own regression."""
    return max(max(map(height, free_starts(domain, 1))) - _least_squares(domain), 0.0)


def seed_of(objective: Objective, theta: Floats) -> Seed:
    domains = objective.layout.split(theta)
    return Seed(domains.beta[0], domains.shared[0])


def pool_seed(domains: Sequence[DomainRows]) -> Seed:
    """Least squares on all rows, which conditioning has put at zero."""
    return Seed(np.zeros(len(domains[0].x)), 0.0)


def given_seed(domains: Sequence[DomainRows], seed: Seed, known: Floats | None = None) -> Floats:
    """The best θ that has this β and log σ. A `known` θ gives each domain one more start."""
    layout, own = joint_objective(domains).layout, domains[0].objective.layout
    held, theta = Restriction.none(own).fixing(own.beta).fixing(own.shared), np.zeros(layout.size)
    for domain, positions in zip(domains, layout.positions_by_domain, strict=True):
        starts = seeded_starts(domain, *seed) + ([] if known is None else [known[positions]])
        theta[positions] = max(
            (rough_climb(domain.objective, x, held) for x in starts), key=height
        ).x
    return theta


def _alone(domain: DomainRows, per_sign: int) -> list[Maximum]:
    starts = free_starts(domain, per_sign)
    return _distinct(
        domain.objective, (rough_climb(domain.objective, start.theta) for start in starts)
    )


def _least_squares(domain: DomainRows) -> float:
    """The log-likelihood of a domain's own regression, with no selection."""
    residual = domain.y - domain.y @ domain.projector(domain.x) @ domain.x
    return -0.5 * domain.weights.sum() * (1 + np.log(2 * np.pi * (residual**2 @ domain.shares)))


def _are_same(objective: Objective, one: Maximum, other: Maximum) -> bool:
    return bool(np.linalg.norm(np.append(*seed_of(objective, one.x - other.x))) < _SAME)


def _distinct(objective: Objective, maxima: Iterable[Maximum]) -> list[Maximum]:
    kept: list[Maximum] = []
    for maximum in sorted(maxima, key=height, reverse=True):
        if not any(_are_same(objective, maximum, other) for other in kept):
            kept.append(maximum)
    return kept
