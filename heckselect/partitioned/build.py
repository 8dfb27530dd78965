"""A formula and a Dask data frame in, a sample of partitioned blocks out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from heckselect.data.clusters import cluster_labels, number_clusters
from heckselect.data.collinearity import omitting_collinear
from heckselect.data.dataset import OUTCOME, SELECTION, Dataset, Regressors, refuse_treatment
from heckselect.data.membership import report_reading
from heckselect.data.rows import RowOptions, Rows, refuse_empty
from heckselect.data.table import Table
from heckselect.design.blocks import Block, Sums
from heckselect.design.conditioning import gram_matrices
from heckselect.design.cutting import Cutter
from heckselect.design.layout import Layout
from heckselect.design.sample import (
    Sample,
    condition_sample,
    encode_response,
    layout_of,
    pilot_stride,
)
from heckselect.design.totals import block_totals
from heckselect.errors import HeckselectError
from heckselect.estimation.covariance import Clusters
from heckselect.families.base import Family
from heckselect.formula.build import build_designs, resolve_formula
from heckselect.formula.design import FormulaDesign
from heckselect.formula.evaluate import Memory
from heckselect.formula.left_sides import evaluate_response
from heckselect.formula.split import split_formula
from heckselect.numerics.threads import numerics
from heckselect.numerics.types import Floats
from heckselect.partitioned.blocks import DaskBlocks, Partitions
from heckselect.partitioned.frames import (
    checksum,
    partitions_of,
    refuse_changed,
    stored_labels,
    with_known_categories,
)
from heckselect.partitioned.learn import Reader, learn_meaning, survey

_BLOCKS_PER_PARTITION = 1 << 20  # at most; keeps the blocks' numbers apart


@dataclass(frozen=True)
class Recipe:
    """Everything that a worker needs to turn its partition into blocks."""

    reader: Reader
    designs: tuple[FormulaDesign, FormulaDesign]
    layout: Layout
    response_memory: Memory
    response_codes: dict[Any, float] | None  # None for a continuous outcome
    checksums: dict[int, Floats] | None = None  # of each partition with rows, once they are known

    def dataset(self, frame: pd.DataFrame) -> Dataset:
        table, formula = Table(frame), self.reader.formula
        rows, response = self.reader.rows(table), np.zeros(0)
        if rows.selected.any():
            response = evaluate_response(
                formula.response, table, rows.selected, None, self.response_memory
            )
        x, z = (
            self.designs[0].on_rows(table, rows.selected),
            self.designs[1].on_rows(table, rows.used),
        )
        return Dataset(formula.sides.outcome, formula.selection_name, x, z, response, rows, table)

    def coded_outcome(self, dataset: Dataset) -> Floats:
        if self.response_codes is None:
            return encode_response(dataset, type(self.layout.family))[1]
        codes, values = pd.factorize(dataset.response)
        return np.array([self.response_codes[value] for value in values.tolist()])[codes]

    def outcome_by_row(self, frame: pd.DataFrame) -> Floats:
        y = np.full(len(frame), np.nan)
        if len(frame):
            dataset = self.dataset(frame)
            y[dataset.rows.selected] = self.coded_outcome(dataset)
        return y

    def blocks(self, frame: pd.DataFrame, number: int) -> list[Block]:
        blocks = self._cut(frame, number)
        if self.checksums is not None:
            refuse_changed(blocks, self.checksums.get(number, 0.0), number)
        return blocks

    def _cut(self, frame: pd.DataFrame, number: int) -> list[Block]:
        if frame.empty or not (dataset := self.dataset(frame)).rows.used.any():
            return []
        blocks, _ = Cutter(dataset, self.layout, self.coded_outcome(dataset)).cut(with_sums=False)
        return [replace(b, number=number * _BLOCKS_PER_PARTITION + b.number) for b in blocks.blocks]


@dataclass(frozen=True)
class Partitioned:
    """A model's Dask data frame."""

    frame: Any
    columns: list[Any]  # those that the model reads
    recipe: Recipe

    def clustered(self, sample: Sample, groups: Any) -> tuple[Sample, Clusters]:
        """The sample, with each row's cluster in place of its position."""
        if not isinstance(groups, str):
            raise HeckselectError("With a Dask data frame, `groups` must be a column's name.")
        recipe = self.recipe
        partitions = partitions_of(
            self.frame, [*self.columns, *stored_labels(Table(self.frame._meta), [groups])]
        )

        def labels(frame: pd.DataFrame) -> pd.Series:
            table = Table(frame)
            return cluster_labels(groups, table, recipe.reader.rows(table).used)

        found = partitions.collect(
            lambda frame: None if frame.empty else labels(frame).drop_duplicates()
        )
        known = pd.concat([part for part in found if part is not None]).drop_duplicates()
        codes, size = number_clusters(known)
        numbering = pd.Index(known)

        def blocks(frame: pd.DataFrame, number: int) -> list[Block]:
            if not (raw := recipe.blocks(frame, number)):
                return []
            by_row = codes[numbering.get_indexer(Table(frame).raw(groups))]
            return [replace(block, positions=by_row[block.positions]) for block in raw]

        conditioned = DaskBlocks(partitions, blocks).apply(sample.basis.condition)
        return replace(sample, blocks=conditioned), Clusters(attrgetter("positions"), size)


@numerics
def build_partitioned(
    text: str,
    frame: Any,
    scope: Mapping[str, Any],
    options: RowOptions,
    family_type: type[Family],
) -> tuple[Dataset, Sample, Partitioned]:
    """The dataset has no rows: it holds the designs, the names and the counts of dropped rows."""
    meta = Table(frame._meta)
    formula = resolve_formula(split_formula(text), meta, scope)
    weights = [given for given in (options.weights, options.freq_weights) if given is not None]
    if not all(isinstance(given, str) for given in weights):
        raise HeckselectError("With a Dask data frame, weights must be given as a column's name.")
    columns = stored_labels(
        meta, [*(name for item in formula.expressions for name in item.variables), *weights]
    )
    frame = with_known_categories(frame, columns)
    meta, partitions = Table(frame._meta), partitions_of(frame, columns)
    reader = Reader(formula, options, learn_meaning(partitions, formula))
    found = survey(partitions, reader, has_levels=family_type.has_levels())
    refuse_treatment(formula.selection_in_outcome, len(found.domains))
    refuse_empty(found.total.used, found.total.selected, found.dropped, formula.selection_name)

    x, z = (
        {code: item for (side, code), item in found.factors.items() if side == where}
        for where in (OUTCOME, SELECTION)
    )
    designs = build_designs(
        formula,
        x,
        z,
        found.labels,
        total=found.total,
        held=found.largest,
        n_domains=len(found.domains),
        thresholds=family_type.replaces_intercept,
    )
    outcome, codes = _outcome(family_type, found.responses, formula.sides.outcome)
    layout = Layout(outcome, designs[0].names, designs[1].names, found.domains)
    recipe = Recipe(reader, designs, layout, found.response_memory, codes)
    outline = replace(
        _outline(recipe, meta, found.dropped),
        notes=report_reading(reader.meaning, formula.sides.outcome, found.n_log_of_zero),
        selection_in_outcome=formula.selection_in_outcome,
    )
    outline, (recipe, sample) = omitting_collinear(outline, partial(_sample, partitions, recipe))
    return outline, sample, Partitioned(frame, columns, recipe)


def _sample(partitions: Partitions, recipe: Recipe, outline: Dataset) -> tuple[Recipe, Sample]:
    """The sample of the outline's designs, and the recipe with those and with its checksums."""
    x, z, outcome = outline.outcome.design, outline.selection.design, recipe.layout.family
    assert isinstance(x, FormulaDesign) and isinstance(z, FormulaDesign)
    layout = layout_of(outline, outcome)
    recipe = replace(recipe, designs=(x, z), layout=layout)

    def describe(block: Block) -> Sums:
        own = [(block.number // _BLOCKS_PER_PARTITION, checksum(block))]  # lists add by joining
        return (own, *gram_matrices(block), *block_totals(len(outcome.levels), block))

    by_block, *sums = DaskBlocks(partitions, recipe.blocks).total(describe)
    checksums: dict[int, Floats] = {}
    for number, own in by_block:
        checksums[number] = checksums.get(number, 0) + own
    recipe = replace(recipe, checksums=checksums)
    raw = DaskBlocks(partitions, recipe.blocks)
    sample = condition_sample(layout, raw, tuple(sums), outline, truncated=False)
    if stride := pilot_stride(layout, sample.totals.rows):
        sample = replace(sample, pilot=sample.with_blocks(sample.blocks.thinned(stride)))
    return recipe, sample


def _outcome(
    kind: type[Family], responses: Any, name: str
) -> tuple[Family, dict[Any, float] | None]:
    if not kind.has_levels():
        return kind(), None
    # Repeated, since a class per row or two would look like a continuous outcome.
    outcome, codes = kind.encode(responses.repeat(3), name)
    return outcome, dict(zip(responses.tolist(), codes[::3], strict=True))


def _outline(recipe: Recipe, meta: Table, dropped: dict[str, int]) -> Dataset:
    formula, options, none = recipe.reader.formula, recipe.reader.options, np.zeros(0, dtype=bool)
    weights = (
        None if given is None else np.zeros(0) for given in (options.weights, options.freq_weights)
    )
    rows = Rows(none, none, recipe.layout.domains, (), next(weights), next(weights), dropped)
    regressors: list[Regressors] = [design.on_rows(meta, none) for design in recipe.designs]
    return Dataset(
        formula.sides.outcome,
        formula.selection_name,
        regressors[0],
        regressors[1],
        none,
        rows,
        meta,
    )
