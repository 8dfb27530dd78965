"""What a summary says when the data cannot identify a correlation."""

from collections.abc import Iterator

import numpy as np
from scipy.special import entr, log_ndtr

from heckselect.data.rows import Rows
from heckselect.errors import listing
from heckselect.numerics.types import Booleans, Floats
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.info import ModelInfo

_NEARLY_PERFECT = 0.9
_WIDE_INTERVAL = 1.0


def unidentified(
    g: Floats, rows: Rows, held_out: Booleans, info: ModelInfo, is_flexible: bool
) -> tuple[Booleans, list[str]]:
    """The domains whose correlation the data do not determine, and why. g is held out.

    ρ_k is learnt from members that might not have been selected, set against others with the
    same x. McFadden's R² shows whether g leaves any such doubt.
    """
    weights, explained = rows.row_weights * held_out, np.empty(len(g))
    for k, members in enumerate(rows.members):
        signs = np.full(len(weights), -1)
        signs[members] = 1
        share = weights[members].sum() / weights.sum()
        loss = -np.average(log_ndtr(signs * g[k]), weights=weights)
        explained[k] = 1 - loss / (entr(share) + entr(1 - share))
    causes = {
        "g tells the rows of {} from the others almost perfectly (held-out pseudo-R2 above "
        f"{_NEARLY_PERFECT}), so there is next to no selection on unobservables to measure": (
            explained > _NEARLY_PERFECT
        ),
        "g does not predict the rows of {} any better than a constant, on held-out rows": (
            (explained <= 0) & is_flexible
        ),
    }
    if is_flexible and len(g) == 1 and not info.excluded and info.layout.family.has_levels():
        cause = "no variable is excluded from the outcome, so f can mimic any selection by {}"
        causes[cause] = np.ones(1, dtype=bool)
    names = np.array(rows.domains if len(g) > 1 else [info.selection_name])
    alerts = [
        f"The data cannot identify rho: {cause.format(listing(names[domains]))}. It has no "
        "standard error, and f cannot be trusted to be free of that selection."
        for cause, domains in causes.items()
        if domains.any()
    ]
    return np.any(list(causes.values()), axis=0), alerts


def weakly_identified(parameters: Parameters) -> Iterator[str]:
    rho = parameters.layout.rho
    is_wide = np.diff(parameters.intervals(0.05)[rho])[:, 0] > _WIDE_INTERVAL
    if names := [name for name, wide in zip(parameters.names[rho], is_wide, strict=True) if wide]:
        yield (
            f"The data say little about {listing(names)}: the 95% interval spans more than half "
            "of the possible values, and the correction of f is as uncertain."
        )
