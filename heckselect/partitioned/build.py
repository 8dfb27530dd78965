"""A formula and a Dask data frame in, a sample of partitioned blocks out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from heckselect.blocks import Block, Sums, numerics
from heckselect.conditioning import condition, gram_matrices
from heckselect.data.clusters import cluster_labels, number_clusters
from heckselect.data.dataset import OUTCOME, SELECTION, Dataset, Regressors
from heckselect.data.rows import RowOptions, Rows, refuse_empty
from heckselect.data.table import Table
from heckselect.errors import HeckselectError
from heckselect.estimation.covariance import Clusters
from heckselect.formula.build import build_designs, evaluate_response, resolve_formula
from heckselect.formula.design import FormulaDesign
from heckselect.formula.evaluate import Memory
from heckselect.formula.split import split_formula
from heckselect.layout import Layout
from heckselect.outcomes.base import Outcome
from heckselect.partitioned.blocks import DaskBlocks, Partitions
from heckselect.partitioned.learn import Reader, learn_membership, survey
from heckselect.sample import Cutter, Sample, block_totals, condition_sample, pilot_stride
from heckselect.types import Floats

_BLOCKS_PER_PARTITION = 1 << 20  # at most; keeps the blocks' numbers apart


@dataclass(frozen=True)
class Recipe:
    """Everything that a worker needs to turn its partition into blocks."""

    reader: Reader
    designs: tuple[FormulaDesign, FormulaDesign]
    layout: Layout
    response_memory: Memory
    response_codes: dict[Any, float] | None  # None for a continuous outcome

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
            return self.layout.outcome.encode(dataset.response, dataset.outcome_name)[1]
        codes, values = pd.factorize(dataset.response)
        return np.array([self.response_codes[value] for value in values.tolist()])[codes]

    def outcome_by_row(self, frame: pd.DataFrame) -> Floats:
        y = np.full(len(frame), np.nan)
        if len(frame):
            dataset = self.dataset(frame)
            y[dataset.rows.selected] = self.coded_outcome(dataset)
        return y

    def blocks(self, frame: pd.DataFrame, number: int) -> list[Block]:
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
        partitions = _partitions(
            self.frame, [*self.columns, *_stored(Table(self.frame._meta), [groups])]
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

        conditioned = DaskBlocks(partitions, blocks).apply(
            partial(condition, sample.basis, sample.outcome)
        )
        return replace(sample, blocks=conditioned), Clusters(attrgetter("positions"), size)


@numerics
def build_partitioned(
    text: str,
    frame: Any,
    scope: Mapping[str, Any],
    options: RowOptions,
    outcome_type: type[Outcome],
) -> tuple[Dataset, Sample, Partitioned]:
    """The dataset has no rows: it holds the designs, the names and the counts of dropped rows."""
    meta = Table(frame._meta)
    formula = resolve_formula(split_formula(text), meta, scope)
    weights = [given for given in (options.weights, options.freq_weights) if given is not None]
    if not all(isinstance(given, str) for given in weights):
        raise HeckselectError("With a Dask data frame, weights must be given as a column's name.")
    columns = _stored(
        meta, [*(name for item in formula.expressions for name in item.variables), *weights]
    )
    partitions = _partitions(frame, columns)
    reader = Reader(formula, options, learn_membership(partitions, formula, meta))
    found = survey(partitions, reader, is_linear=outcome_type.is_linear)
    refuse_empty(found.n_used, found.n_selected, found.dropped, formula.selection_name)

    x, z = (
        {code: item for (side, code), item in found.factors.items() if side == where}
        for where in (OUTCOME, SELECTION)
    )
    domains = reader.membership.domains
    designs = build_designs(
        formula, x, z, (found.n_selected, found.n_used, len(domains)), outcome_type.has_thresholds
    )
    outcome, codes = _outcome(outcome_type, found.responses, formula.sides.outcome)
    layout = Layout(outcome, designs[0].names, designs[1].names, domains)
    recipe = Recipe(reader, designs, layout, found.response_memory, codes)
    outline = _outline(recipe, meta, found.dropped)

    def describe(block: Block) -> Sums:
        return gram_matrices(block) + block_totals(len(outcome.levels), block)

    raw = DaskBlocks(partitions, recipe.blocks)
    sample = condition_sample(layout, raw, raw.total(describe), outline, truncated=False)
    n_rows, n_selected, *sizes = map(int, sample.totals.rows)
    if stride := pilot_stride(layout, n_rows, n_selected, sizes):
        sample = replace(sample, pilot=sample.with_blocks(sample.blocks.thinned(stride)))
    return outline, sample, Partitioned(frame, columns, recipe)


def _stored(meta: Table, names: list[str]) -> list[Any]:
    """The frame's labels for these names. A name that is the index needs none."""
    labels = [meta.raw(name).name for name in names]
    return [label for label in labels if label in meta.frame.columns]


def _partitions(frame: Any, columns: list[Any]) -> Partitions:
    return Partitions(frame[list(dict.fromkeys(columns))].to_delayed())


def _outcome(
    kind: type[Outcome], responses: Any, name: str
) -> tuple[Outcome, dict[Any, float] | None]:
    if kind.is_linear:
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
