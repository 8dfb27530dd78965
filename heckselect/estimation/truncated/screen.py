"""A quick look at whether the truncated likelihood could pass its check.

The full search and check cost many times what a pooled fit does, and real data seldom pass. So
the default fit first tries a few rows of the two domains that show most sign of selection. The
screen can only refuse: a sample that gets past it still takes the whole check.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from heckselect.estimation.truncated.check import HEAPED, Comparison, comparisons, n_heaped
from heckselect.estimation.truncated.domain_rows import (
    DomainRows,
    as_blocks,
    at_most,
    joint_objective,
    rough_climb,
    split_domains,
)
from heckselect.estimation.truncated.search import (
    given_seed,
    grid_gain,
    pool_seed,
    quick_search,
    seed_of,
)

_N_LEADERS, _N_CHOSEN = 2, 6
_FEW_ROWS = 1000  # of each domain
_MORE_ROWS = 15_000  # of all the chosen domains
_ROWS_PER_COLUMN = 20
_LEVEL = 0.001
# A row in both domains counts twice here, so a rival with selection must win by this much.
_SLACK = 10.0


def screen(domains: Sequence[DomainRows]) -> str | None:
    """Why the truncated likelihood is not worth fitting, or None if it is."""
    if n_heaped(domains[0].whole):
        return HEAPED
    p, q = len(domains[0].x), len(domains[0].z)
    size = max(_FEW_ROWS, _ROWS_PER_COLUMN * (p + q))
    few = [_counted(domain, size) for domain in domains]
    gains = np.array([grid_gain(domain) for domain in few])
    counts = np.array([domain.count for domain in domains])
    on_all_rows = gains * counts / [domain.count for domain in few]
    # The grid falls short of the maximum, so half of BIC's price is enough.
    if 2 * on_all_rows.sum() < 0.5 * len(domains) * (q + 1) * np.log(counts.sum()):
        return "the domains show too little sign of selection"

    leaders = np.argsort(-gains, kind="stable")[:_N_LEADERS]
    small = _together([few[k] for k in leaders])
    fit = quick_search(small)
    if (rival := _first_winner(comparisons(small, small, fit))) is not None:
        return rival.objection
    joint = joint_objective(small)
    as_pool = joint.value(given_seed(small, pool_seed(small)))
    if 2 * (fit.value - as_pool) < chdtri(p + 1, _LEVEL):
        return "it shows no difference between the population and the pool"

    if counts.sum() < 1.5 * sum(domain.count for domain in small):
        return None
    # A slightly wrong shape, which the whole sample would expose, needs more rows to show. And
    # the leaders flatter the model, so the largest other domains join them.
    others = [k for k in np.argsort(-counts, kind="stable") if k not in leaders]
    chosen = [*leaders, *others][:_N_CHOSEN]
    start = fit.x
    if others:
        start = given_seed(_together([few[k] for k in chosen]), seed_of(joint, fit.x))
    size = max(_MORE_ROWS // len(chosen), size)
    larger = _together([_counted(domains[k], size) for k in chosen])
    fit = rough_climb(joint_objective(larger), start)
    rival = _first_winner(comparisons(larger, larger, fit))
    return None if rival is None else rival.objection


def _first_winner(found: Iterable[Comparison]) -> Comparison | None:
    winners = (rival for rival in found if rival.lead <= (-_SLACK if rival.has_selection else 0))
    return next(winners, None)


def _counted(domain: DomainRows, size: int) -> DomainRows:
    """At most `size` rows, with weights that add up to their number."""
    domain = at_most(domain, size)
    return replace(domain, weights=domain.shares * domain.count, penalty_rate=1 / domain.count)


def _together(domains: Sequence[DomainRows]) -> list[DomainRows]:
    """The same rows as a sample of their own."""
    whole = domains[0].whole
    layout = replace(whole.layout, domains=whole.layout.domains[: len(domains)])
    return split_domains(replace(whole, layout=layout).with_blocks(as_blocks(domains)))
