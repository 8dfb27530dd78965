"""Which estimator `fit()` takes when none is named, and why."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from heckselect.blocks import Block, Sums
from heckselect.errors import listing
from heckselect.numerics.products import cross
from heckselect.sample import Sample

# A selection column is an outcome one if the outcome's leave less of its variance than this.
_SPANNED = 1e-9
# With more regressors than this times √n, no correction of σ removes the likelihood's bias in ρ.
_CROWDED = 2.0
_TWOSTEP_REASON = (
    "a variable is excluded from the outcome equation, so the correction need not assume that the "
    'outcome\'s error is normal. If it is normal, fit("mle") is more precise.'
)


@dataclass(frozen=True)
class Choice:
    method: str
    reason: str = ""  # empty where the caller named the method
    # The data made the choice, so the fit may depart from the textbook's where that is unsafe.
    is_default: bool = False
    rests_on_normality: bool = False  # there is no excluded variable


def choose(sample: Sample, likelihood_options: Sequence[str], names_an_exclusion: bool) -> Choice:
    """`likelihood_options` are the caller's options that only the likelihood can honour.

    `names_an_exclusion` is False if a formula has no variable in the selection equation alone.
    """
    if likelihood_options:
        return Choice("mle", f"{listing(likelihood_options)} needs the likelihood.")
    if sample.totals.rows[0] == sample.totals.rows[1]:
        reason = "every row has an outcome, so the pool of the domains needs no correction."
        return Choice("pooled", reason, is_default=True)
    has_exclusion = names_an_exclusion and has_excluded_column(sample)
    if not sample.outcome.is_linear:
        method, reason = "mle", "the outcome is discrete."
    elif has_exclusion:
        method, reason = "twostep", _TWOSTEP_REASON
    elif len(sample.layout.outcome_columns) > _CROWDED * np.sqrt(sample.totals.counts[1]):
        method, reason = "twostep", "so many outcome regressors bias maximum likelihood."
    else:
        method, reason = "mle", "the two-step needs an excluded variable, and there is none."
    return Choice(method, reason, is_default=True, rests_on_normality=not has_exclusion)


def has_excluded_column(sample: Sample) -> bool:
    """Whether, on selected rows, the selection's regressors add to the outcome's and a constant."""
    if sample.pilot is not None and has_excluded_column(sample.pilot):
        return True
    among_x, across, z_squares = sample.blocks.total(_selected_products)
    explained = (across * np.linalg.lstsq(among_x, across, rcond=1e-12)[0]).sum(axis=0)
    return bool((z_squares - explained > _SPANNED * sample.totals.rows[1]).any())


def _selected_products(block: Block) -> Sums:
    x, z = np.vstack((np.ones(len(block.y)), block.x)), block.z[:, : len(block.y)]
    return cross(x, x), cross(x, z), np.vecdot(z, z)
