"""What a summary says when the data cannot identify a correlation."""

from collections.abc import Iterator

import numpy as np
from scipy.special import entr, log_ndtr, ndtr

from heckselect.errors import listing
from heckselect.neural.last_layers import TrainedModel
from heckselect.numerics.types import Booleans, Floats
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.info import ModelInfo

_NEARLY_PERFECT = 0.9
_WIDE_INTERVAL = 1.0


def unidentified(model: TrainedModel, info: ModelInfo) -> tuple[Booleans, list[str]]:
    """The domains whose correlation the data do not determine, and why.

    ρ_k is learnt from members that might not have been selected, set against others with the
    same x. McFadden's R² shows whether g leaves any such doubt. A pool shows ρ_k directly, since
    it has the outcomes of the rows outside the domain.
    """
    rows, method, explained = model.rows, model.problem.method, _explained(model)
    causes = {
        "g tells the rows of {} from the others almost perfectly (held-out pseudo-R2 above "
        f"{_NEARLY_PERFECT}), so there is next to no selection on unobservables to measure": (
            explained > _NEARLY_PERFECT
        ),
        "none of the rows of {} is held out": np.isnan(explained),
    }
    if not model.is_linear and method != "pooled":
        cause = "g does not predict the rows of {} any better than a constant, on held-out rows"
        causes[cause] = explained <= 0
        # A network absorbs the shift in the mean. Only a skew of order ρ³ is then left to tell
        # ρ from −ρ, and the likelihood's two maxima are about as high.
        needs_exclusion = info.layout.family.has_levels() or not model.layers.outcome.is_linear
        if len(rows.domains) == 1 and not info.excluded and needs_exclusion:
            cause = (
                "no variable is excluded from the outcome, so f can mimic any selection by {} "
                "(exclude one, or try several values of `fix_rho`)"
            )
            causes[cause] = np.ones(1, dtype=bool)
    if (fixed := model.problem.fixed_rho) is not None:
        causes = {cause: domains & np.isnan(fixed[:, 0]) for cause, domains in causes.items()}

    names = np.array(rows.domains if len(rows.domains) > 1 else [info.selection_name])
    of_f = "cannot be trusted to be free of that selection"
    alerts = [
        f"The data cannot identify rho: {cause.format(listing(names[domains]))}. It has no "
        f"standard error, and f {'does not depend on it' if method == 'pooled' else of_f}."
        for cause, domains in causes.items()
        if domains.any()
    ]
    return np.any(list(causes.values()), axis=0), alerts


def _explained(model: TrainedModel) -> Floats:
    """Each domain's pseudo-R², on held-out rows. NaN where it has none."""
    layer, rows = model.layers.selection, model.rows
    g = layer.by_row(layer.heads, model.scored_by)
    weights, explained = rows.row_weights * (model.scored_by >= 0), np.full(len(g), np.nan)
    ratio = model.problem.sample.reference_ratio
    for k, members in enumerate(rows.members):
        is_member = np.zeros(len(weights), dtype=bool)
        is_member[members] = True
        if not weights[is_member].any() or not weights[~is_member].any():
            continue
        if ratio is None:
            explained[k] = _pseudo_r_squared(
                log_ndtr(np.where(is_member, g[k], -g[k])), is_member, weights
            )
        else:
            own = weights * (is_member | ~rows.selected)
            explained[k] = _explained_by_reference(g[k], is_member, own, ratio)
    return explained


def _pseudo_r_squared(log_likelihoods: Floats, is_member: Booleans, weights: Floats) -> float:
    share = np.average(is_member, weights=weights)
    return float(1 + np.average(log_likelihoods, weights=weights) / _entropy(share))


def _explained_by_reference(g: Floats, is_member: Booleans, weights: Floats, ratio: float) -> float:
    """What g implies for the population, if it tells the members from the reference at all."""
    log_odds = np.log(ratio) + log_ndtr(g)
    log_likelihoods = is_member * log_odds - np.logaddexp(0, log_odds)
    if (of_samples := _pseudo_r_squared(log_likelihoods, is_member, weights)) <= 0:
        return of_samples
    chances, weights = ndtr(g), weights * ~is_member
    doubt = np.average(_entropy(chances), weights=weights)
    return float(1 - doubt / _entropy(np.average(chances, weights=weights)))


def _entropy(chances: Floats | float) -> Floats:
    return entr(chances) + entr(1 - chances)


def weakly_identified(parameters: Parameters) -> Iterator[str]:
    rho = parameters.layout.rho
    is_wide = np.diff(parameters.intervals(0.05)[rho])[:, 0] > _WIDE_INTERVAL
    if names := [name for name, wide in zip(parameters.names[rho], is_wide, strict=True) if wide]:
        yield (
            f"The data say little about {listing(names)}: the 95% interval spans more than half "
            "of the possible values, and the correction of f is as uncertain."
        )
