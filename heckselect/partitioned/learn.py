"""Learn the domains, the factors and the outcome's levels over all partitions."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from heckselect.data.columns import Column, read_column, seen_levels
from heckselect.data.dataset import OUTCOME, SELECTION
from heckselect.data.limits import MAX_PARAMETERS
from heckselect.data.meaning import Meaning, read_meaning
from heckselect.data.membership import Membership, count_log_of_zero, refuse_stata_missing
from heckselect.data.rows import RowOptions, Rows
from heckselect.data.table import Table
from heckselect.data.tallies import Tallies, Tally, tally_outcomes
from heckselect.data.text import refuse_lookalikes
from heckselect.errors import HeckselectError
from heckselect.formula.build import Formula, RowCounts, formula_membership, formula_rows
from heckselect.formula.evaluate import Memory, UnlearnedError
from heckselect.formula.expression import Expression
from heckselect.formula.factors import LearnedFactor, is_marked, learn_factor
from heckselect.formula.left_sides import evaluate_response, selection_columns
from heckselect.formula.lookups import KnownLabels, labels_looked_up, refuse_misspellings
from heckselect.partitioned import transforms
from heckselect.partitioned.blocks import Partitions

T = TypeVar("T")
Key = tuple[str, str]  # an equation, and the code of one of its factors or of the response
RESPONSE = "the response"


@dataclass(frozen=True)
class Reader:
    """Chooses a partition's rows, given what is known of all partitions."""

    formula: Formula
    options: RowOptions
    meaning: Meaning | None  # of a lone selection column

    def membership(self, table: Table) -> Membership:
        columns, _ = _selection_columns(self.formula, table)
        return formula_membership(self.formula, table, columns, self.meaning)

    def rows(self, table: Table) -> Rows:
        return formula_rows(self.formula, table, self.membership(table), self.options)

    @property
    def expressions(self) -> dict[Key, Expression]:
        sides = {OUTCOME: self.formula.outcome_factors, SELECTION: self.formula.selection_factors}
        return {(where, item.code): item for where, items in sides.items() for item in items}


@dataclass(frozen=True)
class Survey:
    """What the partitions hold, taken together."""

    total: RowCounts
    largest: RowCounts  # in any one partition
    n_log_of_zero: int
    dropped: dict[str, int]
    domains: tuple[str, ...]
    labels: KnownLabels  # of the columns that expressions look up
    factors: dict[Key, LearnedFactor]  # without values
    responses: Any  # the distinct outcomes, if they are classes
    response_memory: Memory


@dataclass(frozen=True)
class _Look:
    """What one partition holds."""

    counts: RowCounts
    n_log_of_zero: int
    dropped: dict[str, int]
    domains: tuple[str, ...]
    labels: KnownLabels
    found: dict[Key, Any]  # a learned factor, the distinct outcomes, or a transform's digest


def learn_meaning(partitions: Partitions, formula: Formula) -> Meaning | None:
    """What a lone selection column means, from its tallies over all partitions."""
    if len(formula.indicators) != 1:
        return None
    marked = is_marked(formula.indicators[0])

    def tally(frame: pd.DataFrame) -> tuple[Tallies, pd.Series]:
        table = Table(frame)
        (column,), _ = _selection_columns(formula, table)
        outcome = [table[name] for name in formula.response.variables]
        tallies = tally_outcomes(column, outcome, is_marked=marked)
        dtype = column.values.dtype if column.kind == "category" else object
        return tallies, pd.Series(list(tallies.by_label), dtype=dtype)

    parts, labels = zip(*_from_each(partitions, tally), strict=True)
    by_label: dict[object, Tally] = defaultdict(Tally)
    for part in parts:
        for label, own in part.by_label.items():
            by_label[label] += own
    column = read_column(parts[0].selection, pd.concat(labels))
    if not marked:
        refuse_stata_missing(column)
    whole = replace(
        parts[0],
        by_label={label: by_label[label] for label in seen_levels(column.labels())},
        without_label=sum((part.without_label for part in parts), Tally()),
    )
    return read_meaning(whole, is_marked=marked)


def survey(partitions: Partitions, reader: Reader, *, has_levels: bool) -> Survey:
    """One pass, and one more for each depth of transform."""
    memories: dict[Key, Memory] = {key: {} for key in (*reader.expressions, (RESPONSE, ""))}
    while True:
        looks = _from_each(partitions, partial(_look, reader, memories, has_levels))
        found = {key: [look.found[key] for look in looks if key in look.found] for key in memories}
        pending = {
            key: items
            for key, items in found.items()
            if items and isinstance(items[0], transforms.Digest)
        }
        if not pending:
            break
        for key, digests in pending.items():
            again = _second_look(partitions, reader, key, memories[key])
            memories[key] = memories[key] | {digests[0].position: transforms.learn(digests, again)}
    labels = {
        name: list(dict.fromkeys(label for look in looks for label in look.labels.get(name, ())))
        for name in {name for look in looks for name in look.labels}
    }
    refuse_misspellings(reader.formula.expressions, labels)
    selected, used = [look.counts.selected for look in looks], [look.counts.used for look in looks]
    responses = found.pop((RESPONSE, ""))
    return Survey(
        total=RowCounts(sum(selected), sum(used)),
        largest=RowCounts(max(selected), max(used)),
        n_log_of_zero=sum(look.n_log_of_zero for look in looks),
        dropped=dict(sum((Counter(look.dropped) for look in looks), Counter())),
        domains=looks[0].domains,
        labels=labels,
        factors={key: _merged(key, items) for key, items in found.items() if items},
        responses=_merged_responses(responses, reader.formula.response) if responses else None,
        response_memory=memories[RESPONSE, ""],
    )


def _from_each(partitions: Partitions, function: Callable[[pd.DataFrame], T]) -> list[T]:
    """A result for each partition that has rows."""
    results = partitions.collect(lambda frame: None if frame.empty else function(frame))
    if not (present := [result for result in results if result is not None]):
        raise HeckselectError("The data are empty. There are no rows to fit.")
    return present


def _selection_columns(formula: Formula, table: Table) -> tuple[list[Column], bool]:
    try:
        return selection_columns(formula.indicators, table, is_partial=True)
    except UnlearnedError:
        raise HeckselectError(
            f"With a Dask data frame, compute the selection `{formula.selection_name}` as a column."
        ) from None


def _evaluate(reader: Reader, key: Key, memory: Memory, table: Table, rows: Rows) -> Any:
    """None where the equation has no row in this partition."""
    mask = rows.used if key[0] == SELECTION else rows.selected
    if not mask.any():
        return None
    if key[0] == RESPONSE:
        return evaluate_response(reader.formula.response, table, mask, rows.freq_weights, memory)
    return learn_factor(reader.expressions[key], table, mask, rows.freq_weights, key[0], memory)


def _look(
    reader: Reader, memories: dict[Key, Memory], has_levels: bool, frame: pd.DataFrame
) -> _Look:
    table, found = Table(frame), dict[Key, Any]()
    membership = reader.membership(table)
    rows = formula_rows(reader.formula, table, membership, reader.options)
    for key, memory in memories.items():
        try:
            value = _evaluate(reader, key, memory, table, rows)
        except UnlearnedError as call:
            found[key] = transforms.digest(call, key[1] or reader.formula.sides.outcome)
            continue
        if isinstance(value, LearnedFactor):
            levels = value.factor.levels
            factor = replace(value.factor, levels=levels and levels[: MAX_PARAMETERS + 2])
            found[key] = replace(
                value, factor=factor, values=None, order=value.order[: MAX_PARAMETERS + 2]
            )
        elif value is not None and has_levels:
            found[key] = pd.unique(value)[: MAX_PARAMETERS + 1]
    return _Look(
        counts=RowCounts(int(rows.selected.sum()), int(rows.used.sum())),
        n_log_of_zero=count_log_of_zero(membership, rows.used),
        dropped=rows.dropped,
        domains=rows.domains,
        labels=labels_looked_up(reader.formula.expressions, table),
        found=found,
    )


def _second_look(partitions: Partitions, reader: Reader, key: Key, memory: Memory) -> Any:
    def on_partition(function: Callable[[UnlearnedError], Any], frame: pd.DataFrame) -> Any:
        try:
            table = Table(frame)
            return _evaluate(reader, key, memory, table, reader.rows(table)) if len(table) else None
        except UnlearnedError as call:
            return function(call)

    return lambda function: list(
        filter(None, partitions.collect(lambda frame: on_partition(function, frame)))
    )


def _merged(key: Key, items: list[LearnedFactor]) -> LearnedFactor:
    if len({(item.factor.levels is None, item.factor.width) for item in items}) > 1:
        raise HeckselectError(
            f"In {key[0]}, `{key[1]}` holds numbers in some partitions and labels in others. "
            "Give the column one dtype."
        )
    if items[0].factor.levels is None:
        return items[0]
    seen = dict.fromkeys(level for item in items for level in item.factor.levels or ())
    first, order = items[0], items[0].order
    if not is_marked(first.factor.expression):  # "Yes" in one partition, and "yes" in another
        refuse_lookalikes(key[1], seen)
    if any(item.order != order for item in items):
        order = tuple(seen_levels(read_column(key[1], pd.Series(list(seen))).labels()))
    levels = tuple(level for level in order if level in seen)
    return replace(first, factor=replace(first.factor, levels=levels), order=order)


def _merged_responses(parts: list[Any], response: Expression) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.unique(np.concatenate(parts))
    same = all(part.dtype == parts[0].dtype for part in parts)
    merged = pd.api.types.union_categoricals(
        parts, sort_categories=not same, ignore_order=not same
    ).unique()
    if not is_marked(response):
        refuse_lookalikes(response.code, seen_levels(merged))
    return merged
