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
from heckselect.estimation.truncated.parts import (
    Part,
    as_blocks,
    joint_objective,
    rough_climb,
    split_domains,
    thinned,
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


def screen(parts: Sequence[Part]) -> str | None:
    """Why the truncated likelihood is not worth fitting, or None if it is."""
    if n_heaped(parts[0].whole):
        return HEAPED
    p, q = len(parts[0].x), len(parts[0].z)
    size = max(_FEW_ROWS, _ROWS_PER_COLUMN * (p + q))
    few = [_counted(part, size) for part in parts]
    gains = np.array([grid_gain(part) for part in few])
    counts = np.array([part.count for part in parts])
    on_all_rows = gains * counts / [part.count for part in few]
    # The grid falls short of the maximum, so half of BIC's price is enough.
    if 2 * on_all_rows.sum() < 0.5 * len(parts) * (q + 1) * np.log(counts.sum()):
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

    if counts.sum() < 1.5 * sum(part.count for part in small):
        return None
    # A slightly wrong shape, which the whole sample would expose, needs more rows to show. And
    # the leaders flatter the model, so the largest other domains join them.
    others = [k for k in np.argsort(-counts, kind="stable") if k not in leaders]
    chosen = [*leaders, *others][:_N_CHOSEN]
    start = fit.x
    if others:
        start = given_seed(_together([few[k] for k in chosen]), seed_of(joint, fit.x))
    size = max(_MORE_ROWS // len(chosen), size)
    larger = _together([_counted(parts[k], size) for k in chosen])
    fit = rough_climb(joint_objective(larger), start)
    rival = _first_winner(comparisons(larger, larger, fit))
    return None if rival is None else rival.objection


def _first_winner(found: Iterable[Comparison]) -> Comparison | None:
    winners = (rival for rival in found if rival.lead <= (-_SLACK if rival.has_selection else 0))
    return next(winners, None)


def _counted(part: Part, size: int) -> Part:
    """At most `size` rows, with weights that add up to their number."""
    part = thinned(part, size)
    return replace(part, weights=part.shares * part.count, penalty_rate=1 / part.count)


def _together(parts: Sequence[Part]) -> list[Part]:
    """The same rows as a sample of their own."""
    whole = parts[0].whole
    layout = replace(whole.layout, domains=whole.layout.domains[: len(parts)])
    return split_domains(replace(whole, layout=layout).with_blocks(as_blocks(parts)))
