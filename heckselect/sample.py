"""A dataset as the estimators see it: conditioned blocks, and the totals that describe them."""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from heckselect.blocks import Block, Blocks, LocalBlocks, Sums, add, numerics, threaded_map
from heckselect.conditioning import (
    RESPONSE,
    Basis,
    condition,
    find_basis,
    gram_matrices,
    squared_lengths,
)
from heckselect.data.dataset import OUTCOME, Dataset
from heckselect.data.limits import refuse_too_large
from heckselect.data.rows import describe_dropped
from heckselect.data.value_labels import refuse_partly_labelled
from heckselect.errors import HeckselectError, count
from heckselect.layout import Layout
from heckselect.outcomes.base import Outcome
from heckselect.types import Floats, Integers

BLOCK_ROWS = 32_768
_PILOT_ROWS = 40_000
_PILOT_ROWS_PER_COLUMN = 25


class Totals(NamedTuple):
    """Sizes of the whole sample, of its selected part, and then of each domain."""

    rows: Floats
    counts: Floats  # rows times their frequency weights
    weights: Floats  # and times their sampling weights
    levels: Floats  # the weight of each level of a discrete outcome


@dataclass(frozen=True)
class Sample:
    layout: Layout
    blocks: Blocks
    basis: Basis
    totals: Totals
    has_sampling_weights: bool
    truncated: bool  # the likelihood is conditional on selection
    pilot: "Sample | None" = None  # a small share of a large sample, for start values

    @property
    def outcome(self) -> Outcome:
        return self.layout.outcome

    @property
    def weight(self) -> float:
        return self.totals.weights[0]

    @property
    def is_composite(self) -> bool:
        """Whether the objective is something other than the likelihood of independent rows."""
        return self.has_sampling_weights or len(self.layout.domains) > 1

    @property
    def outcome_scale(self) -> float:
        """The unit in which the blocks hold a continuous outcome."""
        return 1 / self.basis.outcome[-1, -1] if self.outcome.is_linear else 1.0

    def with_blocks(self, blocks: Blocks) -> "Sample":
        """The same model on other rows or weights, conditioned in the same way."""
        totals = Totals(*blocks.total(functools.partial(block_totals, len(self.outcome.levels))))
        return replace(self, blocks=blocks, totals=totals, pilot=None)


@numerics
def build_sample(dataset: Dataset, outcome_type: type[Outcome], *, truncated: bool) -> Sample:
    outcome, y = encode_response(dataset, outcome_type)
    columns = dataset.outcome.design.names, dataset.selection.design.names
    layout = Layout(outcome, *columns, dataset.rows.domains)
    refuse_too_large(
        {dataset.outcome_name: layout.beta.stop + len(outcome.shared_names)},
        {"selection": len(columns[1]) + layout.n_indices - 1},
        dataset.selection_name,
        len(layout.domains),
    )
    cutter = Cutter(dataset, layout, y)
    return _with_pilot(cutter, truncated) or condition_sample(
        layout, *cutter.cut(), dataset, truncated
    )


def encode_response(dataset: Dataset, outcome_type: type[Outcome]) -> tuple[Outcome, Floats]:
    # Classes may have labels on some numbers only, as a scale has at its two ends.
    if outcome_type.is_linear and not isinstance(dataset.response, np.ndarray):
        refuse_partly_labelled(dataset.outcome_name, dataset.response, OUTCOME)
    return outcome_type.encode(dataset.response, dataset.outcome_name)


def condition_sample(
    layout: Layout, raw: Blocks, sums: Sums, dataset: Dataset, truncated: bool
) -> Sample:
    """Check and condition raw blocks, given their `gram_matrices` and `block_totals`."""
    outcome, totals = layout.outcome, Totals(*sums[2:])
    refuse_unusable(totals, layout, dataset, truncated)
    x_names = (
        *["the thresholds"] * outcome.has_thresholds,
        *layout.outcome_columns,
        *[RESPONSE + dataset.outcome_name] * outcome.is_linear,
    )
    sizes = totals.weights[1], totals.weights[0]
    basis = find_basis(raw, sums, sizes, (x_names, layout.selection_columns), outcome)
    blocks = raw.apply(functools.partial(condition, basis, outcome))
    return Sample(layout, blocks, basis, totals, dataset.rows.weights is not None, truncated)


def _with_pilot(cutter: "Cutter", truncated: bool) -> Sample | None:
    """Condition a large sample by its pilot's basis, as it is copied: that saves two passes.

    None if the pilot is too small, or misses a rare level or an outlier.
    """
    dataset, layout = cutter.dataset, cutter.layout
    sizes = [len(members) for members in dataset.rows.members]
    n_rows = len(cutter.selected) + len(cutter.unselected)
    if not (stride := pilot_stride(layout, n_rows, len(cutter.selected), sizes)):
        return None
    try:
        pilot = condition_sample(layout, *cutter.cut(stride), dataset, truncated)
    except HeckselectError:
        return None
    blocks, (x_squares, z_squares, *rest) = cutter.cut(basis=pilot.basis)
    totals = Totals(*rest)
    mean_squares = np.concatenate((x_squares / totals.weights[1], z_squares / totals.weights[0]))
    if not (np.abs(np.log10(mean_squares)) < 1).all():
        return None
    return replace(pilot, blocks=blocks, totals=totals, pilot=pilot)


def pilot_stride(layout: Layout, n_rows: int, n_selected: int, sizes: list[int]) -> int | None:
    """Every how many rows to take for start values, if a share of the rows can give them."""
    smallest = min(*sizes, n_rows - max(sizes))
    most = min(smallest / len(layout.selection_columns), n_selected / (layout.beta.stop + 1))
    stride = int(min(max(n_rows / _PILOT_ROWS, 11), n_rows / 4000, most / _PILOT_ROWS_PER_COLUMN))
    # Panels repeat every few rows, and a stride that shares a factor would see one wave only.
    while math.gcd(stride, 2 * 3 * 5 * 7) > 1 and stride > 0:
        stride -= 1
    return stride if stride > 10 else None


class Cutter:
    """Copies a dataset's rows into blocks."""

    def __init__(self, dataset: Dataset, layout: Layout, y: Floats) -> None:
        self.dataset, self.layout, self.outcome, self.y = dataset, layout, layout.outcome, y
        rows = dataset.rows
        self.selected = rows.members[0] if len(rows.members) == 1 else rows.selected.nonzero()[0]
        self.unselected = (rows.used ^ rows.selected).nonzero()[0]

    def cut(
        self, stride: int = 1, basis: Basis | None = None, *, with_sums: bool = True
    ) -> tuple[LocalBlocks, Sums]:
        """Raw blocks of every `stride`th row, with their `gram_matrices` and `block_totals`.

        Given a basis, conditioned blocks, with `squared_lengths` in place of the Gram matrices.
        """
        selected, unselected = self.selected[::stride], self.unselected[::stride]
        y, n_rows = self.y[::stride], len(selected) + len(unselected)
        most = _block_rows(self.layout)
        # An even number suits two threads, and enough of them keep the threads' temporaries small.
        n_blocks = (
            1
            if n_rows <= most
            else 2 * math.ceil(n_rows / (2 * min(most, max(n_rows / 6, most / 2))))
        )
        p = len(self.layout.outcome_columns) + self.outcome.has_thresholds + self.outcome.is_linear
        q = len(self.layout.selection_columns)
        # One allocation each, which the system can back with large pages.
        x_store, z_store = np.empty(p * len(selected)), np.empty(q * n_rows)

        def make(i: int) -> tuple[Block, Sums]:
            a, b = (len(selected) * j // n_blocks for j in (i, i + 1))
            c, d = (len(unselected) * j // n_blocks for j in (i, i + 1))
            x = x_store[p * a : p * b].reshape(p, b - a)
            z = z_store[q * (a + c) : q * (b + d)].reshape(q, b - a + d - c)
            positions = np.concatenate((selected[a:b], unselected[c:d]))
            if basis is None:
                block = self._fill(i, positions, x, y[a:b], z)
                sums = gram_matrices(block) if with_sums else ()
            else:
                raw = self._fill(i, positions, np.empty_like(x), y[a:b], np.empty_like(z))
                whole = replace(raw, x=x, z=z)
                block, sums = condition(basis, self.outcome, raw, whole), squared_lengths(whole)
            return block, sums + block_totals(len(self.outcome.levels), block)

        blocks, total = [], None
        for block, sums in threaded_map(make, range(n_blocks)):  # Gram matrices are too big to keep
            blocks.append(block)
            total = sums if total is None else add(total, sums)
        assert total is not None
        return LocalBlocks(blocks), total

    def _fill(self, number: int, positions: Integers, x: Floats, y: Floats, z: Floats) -> Block:
        dataset, rows, selected = self.dataset, self.dataset.rows, positions[: len(y)]
        first, last = int(self.outcome.has_thresholds), len(x) - self.outcome.is_linear
        x[:first], x[last:] = 1, y
        dataset.outcome.filler.fill(selected, x[first:last])
        dataset.selection.filler.fill(positions, z)
        counts = None if rows.freq_weights is None else rows.freq_weights[positions]
        weights = counts
        if rows.weights is not None:
            weights = rows.weights[positions] * (1 if counts is None else counts)
        members: tuple[slice | Integers, ...] = (slice(0, len(y)),)
        if len(rows.members) > 1:
            members = tuple(_found_in(selected, domain) for domain in rows.members)
        return Block(z, x, y, members, weights, counts, positions, number)


def _block_rows(layout: Layout) -> int:
    """Fewer where a row, its Hessian or its scores are large, or its likelihood is slow."""
    n_variables = 2 * layout.n_indices + 1 + len(layout.outcome.shared_names)
    share = min(
        1 / layout.n_indices**2,
        100 / n_variables**2,
        800 / layout.size,
        50 / layout.by_domain.shape[1],
    )
    return max(64, int(BLOCK_ROWS * share))


def _found_in(positions: Integers, wanted: Integers) -> Integers:
    """Where the ascending `positions` hold one of the ascending `wanted`."""
    if not len(positions):
        return positions
    wanted = wanted[wanted.searchsorted(positions[0]) : wanted.searchsorted(positions[-1], "right")]
    places = positions.searchsorted(wanted)
    return places[positions[places] == wanted]


def block_totals(n_levels: int, block: Block) -> Sums:
    selected = slice(0, len(block.y))
    parts = (slice(None), selected, *block.members)
    rows = np.array([len(block.positions[part]) for part in parts], dtype=float)
    counts, weights = (
        rows if values is None else np.array([values[part].sum() for part in parts])
        for values in (block.counts, block.weights)
    )
    levels: Floats = np.zeros(0)
    if n_levels:
        by_row = block.weigh(np.ones(len(block.y)), selected)
        levels = np.bincount(block.y.astype(np.intp), by_row, n_levels)
    return rows, counts, weights, levels


def refuse_unusable(totals: Totals, layout: Layout, dataset: Dataset, truncated: bool) -> None:
    """Refuse selections that leave nothing to contrast, or too little to estimate from."""
    n_rows, n_selected, *sizes = totals.counts.tolist()
    after = _after_dropping(dataset)
    if len(sizes) == 1 and not truncated:  # with several, the pooled estimator needs no contrast
        refuse_without_contrast(totals, layout, dataset)
    if truncated and n_selected < n_rows:
        raise HeckselectError(
            f'likelihood="truncated" is for samples with no unselected rows, but there are '
            f"{int(n_rows - n_selected):,}. The default likelihood makes use of them."
        )
    for domain, size in zip(layout.domains, sizes, strict=True):
        who = _membership(layout, domain)
        needed = len(layout.selection_columns) + layout.n_indices
        if size < needed:
            raise HeckselectError(
                f"Too few rows are {who}{after}: {count(size)}, too small for the {needed} "
                "parameters of its selection. Use fewer selection terms, or merge small domains."
            )
    needed = layout.beta.stop + len(layout.outcome.shared_names) + len(sizes) * layout.n_indices
    if n_selected <= needed:
        raise HeckselectError(
            f"Too few rows are selected{after}: {count(n_selected)} for the {needed} parameters "
            "of the outcome equation and its correlations. Use fewer terms."
        )


def refuse_without_contrast(totals: Totals, layout: Layout, dataset: Dataset) -> None:
    """Refuse a domain that holds every row, which leaves its probit nothing to fit."""
    for domain, size in zip(layout.domains, totals.counts[2:], strict=True):
        if size == totals.counts[0]:
            raise HeckselectError(
                f"Every row is {_membership(layout, domain)}{_after_dropping(dataset)}, so "
                f"`{dataset.selection_name}` has nothing to contrast. Include the unselected rows. "
                'If there are none, and the outcome is continuous, see likelihood="truncated".'
            )


def _membership(layout: Layout, domain: str) -> str:
    return f"in the domain `{domain}`" if len(layout.domains) > 1 else "selected"


def _after_dropping(dataset: Dataset) -> str:
    dropped = dataset.rows.dropped
    return f" once incomplete rows are dropped ({describe_dropped(dropped)})" if dropped else ""
