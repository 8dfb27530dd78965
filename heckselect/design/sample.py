"""A dataset as the estimators see it: conditioned blocks, and the totals that describe them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from heckselect.data.dataset import OUTCOME, Dataset, split_columns
from heckselect.data.limits import refuse_too_large
from heckselect.data.value_labels import refuse_partly_labelled
from heckselect.design.blocks import Blocks, Sums
from heckselect.design.building import BlockBuilder
from heckselect.design.conditioning import Basis, find_basis
from heckselect.design.layout import Layout
from heckselect.design.shrinkage import Priors, Shrinkage
from heckselect.design.totals import Sizes, Totals, block_totals, refuse_unusable
from heckselect.errors import HeckselectError, listing
from heckselect.families.base import Family
from heckselect.numerics.threads import numerics
from heckselect.numerics.types import Floats, Integers

_LEAST_PILOT_ROWS, _PILOT_ROWS = 4000, 40_000
_LEAST_STRIDE = 11  # a larger share would cost as much as it saves
_PILOT_ROWS_PER_COLUMN = 25
# So few unselected rows tell little of selection, and bias a normal pool by 0.027σ at most.
MOST_UNSELECTED = 0.01


@dataclass(frozen=True)
class Sample:
    layout: Layout
    blocks: Blocks
    basis: Basis
    totals: Totals
    has_sampling_weights: bool
    truncated: bool  # the likelihood is conditional on selection
    pilot: "Sample | None" = None  # a small share of a large sample, for start values
    # Where the unselected rows are a reference sample: the units that each stands for, on average.
    reference_ratio: float | None = None
    priors: Priors = field(default_factory=dict)  # of the layout's shrunken effects, once known

    @property
    def family(self) -> Family:
        return self.layout.family

    @property
    def weight(self) -> float:
        return self.totals.weights.all

    @property
    def population_weight(self) -> float:
        """The weight of all units, selected or not."""
        if self.reference_ratio is None:
            return self.weight
        return self.reference_ratio * (self.weight - self.totals.weights.selected)

    @property
    def is_composite(self) -> bool:
        """Whether the objective is something other than the likelihood of independent rows."""
        has_reference = self.reference_ratio is not None
        return self.has_sampling_weights or has_reference or len(self.layout.domains) > 1

    @property
    def is_nearly_a_pool(self) -> bool:
        """Whether the domains hold all rows, or all but a few, as when a label is missing."""
        if self.reference_ratio is not None or self.layout.is_treatment:
            return False
        rows, weights = self.totals.rows, self.totals.weights
        is_few = weights.all - weights.selected <= MOST_UNSELECTED * weights.all
        return rows.all == rows.selected or (is_few and len(self.layout.domains) > 1)

    @property
    def outcome_scale(self) -> float:
        return self.basis.outcome_scale

    def shrinkage(self, within: slice | None = None) -> Shrinkage | None:
        """Of some of the parameters, or of all."""
        if not self.priors:
            return None
        return Shrinkage.of(self.priors, self.layout.effects, within or slice(0, self.layout.size))

    def with_blocks(self, blocks: Blocks) -> "Sample":
        """The same model on other rows or weights, conditioned in the same way."""
        totals = Totals(*blocks.total(partial(block_totals, len(self.family.levels))))
        return replace(self, blocks=blocks, totals=totals, pilot=None)


@numerics
def build_sample(
    dataset: Dataset,
    family_type: type[Family],
    *,
    truncated: bool,
    groups: Integers | None = None,
    ranks: Integers | None = None,
    fields: Mapping[str, Any] | None = None,
) -> Sample:
    """`groups` numbers each of the dataset's rows, if a group's rows must share a block.

    `ranks` then orders the rows within a block. `fields` are the family's options.
    """
    family, y = encode_response(dataset, family_type)
    if not family.has_levels() and not family.index_is_mean and not np.ptp(y):
        raise HeckselectError(
            f"The outcome `{dataset.outcome_name}` is {y[0]:g} on all {len(y):,} selected rows, "
            "so there is nothing to explain. Check the outcome and the selection."
        )
    layout = layout_of(dataset, replace(family, **fields) if fields else family)
    if truncated and layout.shrunken:
        raise HeckselectError('likelihood="truncated" takes no `re` term.')
    if truncated:  # its search needs dense columns
        layout = replace(layout, is_sparse=False)
    refuse_too_large(
        {dataset.outcome_name: layout.beta.stop + len(family.shared)},
        {"selection": len(layout.selection_columns) + layout.n_indices - 1},
        dataset.selection_name,
        len(layout.domains),
    )
    if truncated or not family.takes_many_levels:
        dataset.size.as_dense().refuse_beyond_memory()
    elif layout.n_indices > 1:  # the classes were not known when the designs were sized
        dataset.size.refuse_beyond_memory(layout.n_indices)
    builder = BlockBuilder(dataset, layout, y, groups, ranks)
    return _with_pilot(builder, truncated) or condition_sample(
        layout, *builder.raw_with_grams(), dataset, truncated
    )


def layout_of(dataset: Dataset, family: Family) -> Layout:
    x, z = dataset.outcome.design, dataset.selection.design
    is_sparse = family.takes_many_levels and (x.is_sparse or z.is_sparse)
    shrunken = {
        name: own.shrunken for name, own in (("outcome", x), ("selection", z)) if own.shrunken
    }
    if shrunken and not family.takes_many_levels:
        raise HeckselectError(
            "A `re` term cannot be used with endogenous regressors or in a panel model. Write "
            "C(...) in its place."
        )
    own, further = (x.names, {}) if family.is_classical else split_columns(x.names)
    layout = Layout(
        family, own, z.names, dataset.rows.domains, further, is_sparse=is_sparse, shrunken=shrunken
    )
    if dataset.effect_columns is None:
        return layout
    if shrunken:
        raise HeckselectError("A treatment model takes no `re` term. Write C(...) in its place.")
    _refuse_lost_effects(dataset)
    return replace(layout, n_effect_columns=len(set(dataset.effect_columns) & set(own)))


def _refuse_lost_effects(dataset: Dataset) -> None:
    """Omitting an effect would set it to 0, unless the column that it modifies is omitted too."""
    omission, treatment = dataset.outcome.design.omission, dataset.selection_name
    omitted = () if omission is None else omission.names
    lost = [
        name
        for name in dataset.effect_columns or ()
        if name in omitted
        and name.removeprefix(f"{treatment}:").removesuffix(f":{treatment}") not in omitted
    ]
    if lost:
        raise HeckselectError(
            f"The effect {listing(lost)} cannot be estimated: it is collinear with the other "
            "outcome terms, as when a level is always or never treated. Merge that level with "
            "another, leave its rows out, or remove the term."
        )


def encode_response(dataset: Dataset, family_type: type[Family]) -> tuple[Family, Floats]:
    is_interval = np.ndim(dataset.response) == 2
    if len(dataset.response) and is_interval != (family_type.n_response_columns == 2):
        advice = "Use heckinterval." if is_interval else "Write it as `interval(low, high)`."
        kind = "an interval" if is_interval else "not an interval"
        raise HeckselectError(f"The outcome `{dataset.outcome_name}` is {kind}. {advice}")
    # Classes may have labels on some numbers only, as a scale has at its two ends.
    if not family_type.has_levels() and not isinstance(dataset.response, np.ndarray):
        refuse_partly_labelled(dataset.outcome_name, dataset.response, OUTCOME)
    return family_type.encode(dataset.response, dataset.outcome_name)


def condition_sample(
    layout: Layout, raw: Blocks, grams: Sums, totals: Totals, dataset: Dataset, truncated: bool
) -> Sample:
    """Check and condition raw blocks, given their `gram_matrices` and `block_totals`."""
    refuse_unusable(totals, layout, dataset, truncated)
    basis = find_basis(raw, grams, totals.weights, layout, dataset.outcome_name)
    return Sample(
        layout,
        raw.apply(basis.condition),
        basis,
        totals,
        has_sampling_weights=dataset.rows.weights is not None,
        truncated=truncated,
        reference_ratio=None if dataset.reference is None else dataset.reference.ratio,
    )


def _with_pilot(builder: BlockBuilder, truncated: bool) -> Sample | None:
    """Condition a large sample by its pilot's basis, as it is copied: that saves two passes.

    None if the pilot is too small, or misses a rare level or an outlier.
    """
    dataset, layout, rows = builder.dataset, builder.layout, builder.dataset.rows
    by_domain = np.array([len(members) for members in rows.members])
    stride = pilot_stride(
        layout, Sizes(int(np.count_nonzero(rows.used)), len(builder.y), by_domain)
    )
    if stride is None:
        return None
    try:
        pilot = condition_sample(layout, *builder.raw_with_grams(stride), dataset, truncated)
    except HeckselectError:
        return None
    blocks, (x_squares, z_squares), totals = builder.conditioned(pilot.basis)
    mean_squares = np.r_[x_squares / totals.weights.selected, z_squares / totals.weights.all]
    if not (np.abs(np.log10(mean_squares)) < 1).all():
        return None
    # A share of the rows splits any groups, so it then gives the basis alone.
    kept = pilot if builder.groups is None else None
    return replace(pilot, blocks=blocks, totals=totals, pilot=kept)


def pilot_stride(layout: Layout, rows: Sizes) -> int | None:
    """Every how many rows to take for start values, if a share of the rows can give them."""
    if layout.is_sparse:  # a share would miss levels
        return None
    smallest = min(rows.by_domain.min(), rows.all - rows.by_domain.max())
    most = min(smallest / len(layout.selection_columns), rows.selected / (layout.beta.stop + 1))
    wanted = max(rows.all / _PILOT_ROWS, _LEAST_STRIDE)
    stride = int(min(wanted, rows.all / _LEAST_PILOT_ROWS, most / _PILOT_ROWS_PER_COLUMN))
    # Panels repeat every few rows, and a stride that shares a factor would see one wave only.
    while math.gcd(stride, 2 * 3 * 5 * 7) > 1 and stride > 0:
        stride -= 1
    return stride if stride >= _LEAST_STRIDE else None
