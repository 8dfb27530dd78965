"""Learn the domains, the factors and the outcome's levels over all partitions."""

import ast
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from heckselect.data.columns import Column, read_column, seen_levels
from heckselect.data.dataset import MAX_PARAMETERS, OUTCOME, SELECTION
from heckselect.data.membership import Membership, membership_in, read_membership
from heckselect.data.rows import RowOptions, Rows
from heckselect.data.table import Table
from heckselect.errors import HeckselectError
from heckselect.formula.build import Formula, evaluate_response, formula_rows, selection_columns
from heckselect.formula.evaluate import Memory, UnlearnedError, has_text
from heckselect.formula.expression import Expression, column_of
from heckselect.formula.factors import LearnedFactor, learn_factor
from heckselect.partitioned import transforms
from heckselect.partitioned.blocks import Partitions

Key = tuple[str, str]  # an equation, and the code of one of its factors or of the response
RESPONSE, TEXT = "the response", "text"


@dataclass(frozen=True)
class Reader:
    """Chooses a partition's rows, given what is known of all partitions."""

    formula: Formula
    options: RowOptions
    membership: Membership  # of a summary of the data: its kind and its domains count

    def rows(self, table: Table) -> Rows:
        columns, _ = _selection_columns(self.formula, table)
        outcome = [table[name] for name in self.formula.response.variables]
        membership = membership_in(self.membership, columns, outcome)
        return formula_rows(self.formula, table, membership, self.options)

    @property
    def compared_with_text(self) -> set[str]:
        trees = [item.tree for item in self.formula.expressions]
        comparisons = [n for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Compare)]
        sides = [[node.left, *node.comparators] for node in comparisons]
        return {
            name
            for nodes in sides
            if has_text(nodes)
            for name in filter(None, map(column_of, nodes))
        }

    @property
    def expressions(self) -> dict[Key, Expression]:
        sides = {OUTCOME: self.formula.outcome_factors, SELECTION: self.formula.selection_factors}
        return {(where, item.code): item for where, items in sides.items() for item in items}


@dataclass(frozen=True)
class Survey:
    """What the partitions hold, taken together."""

    n_used: int
    n_selected: int
    dropped: dict[str, int]
    factors: dict[Key, LearnedFactor]  # without values
    responses: Any  # the distinct outcomes, if they are classes
    response_memory: Memory


def learn_membership(partitions: Partitions, formula: Formula, meta: Table) -> Membership:
    """Read the selection from each label's least and greatest outcome, as from the rows."""
    if len(formula.indicators) != 1:
        outcome = [meta[name] for name in formula.response.variables]
        columns = [
            Column(item.column or item.code, "boolean", np.zeros(0), None)
            for item in formula.indicators
        ]
        return read_membership(columns, outcome)

    found = [
        item for item in partitions.collect(partial(_outcome_ranges, formula)) if item is not None
    ]
    if not found:
        raise HeckselectError("The data are empty. There are no rows to fit.")
    summary, (_, name, as_labels) = pd.concat([item[0] for item in found]), found[0]
    outcome = [read_column(variable, summary["outcome"]) for variable in formula.response.variables]
    return read_membership([read_column(name, summary["label"])], outcome, as_labels=as_labels)


def _outcome_ranges(formula: Formula, frame: pd.DataFrame) -> tuple[pd.DataFrame, str, bool] | None:
    """Each label with its least and greatest outcome. A constant one is repeated, up to a point."""
    if frame.empty:
        return None
    table = Table(frame)
    (column,), as_labels = _selection_columns(formula, table)
    outcome = [table[name] for name in formula.response.variables]
    first = outcome[0]
    observed = ~np.any([pd.isna(item.values) for item in outcome], axis=0)
    values = pd.Series(first.values if first.is_numeric else first.values.codes).where(observed)
    ranges = values.groupby(column.labels(), observed=True).agg(["min", "max", "count"])[
        : MAX_PARAMETERS + 1
    ]
    repeats = np.where(ranges["min"] < ranges["max"], 1, (ranges["count"] - 1).clip(0, 100))
    ends = pd.concat([ranges["min"], ranges["max"].repeat(repeats)])
    if not first.is_numeric:
        ends = ends.map(dict(enumerate(first.values.categories)))
    return pd.DataFrame({"label": ends.index, "outcome": ends.to_numpy()}), column.name, as_labels


def survey(partitions: Partitions, reader: Reader, *, is_linear: bool) -> Survey:
    """One pass, and one more for each depth of transform."""
    memories: dict[Key, Memory] = {key: {} for key in (*reader.expressions, (RESPONSE, ""))}
    while True:
        results = partitions.collect(lambda frame: _look(reader, memories, is_linear, frame))
        found = {key: [r[1][key] for r in results if key in r[1]] for key in memories}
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
    for name in reader.compared_with_text:  # "Yes" in one partition, and "yes" in another
        spellings = [level for result in results for level in result[1].get((TEXT, name), ())]
        read_column(name, pd.Series(spellings, dtype=object)).labels()
    counts = sum((result[0] for result in results), Counter())
    responses = found.pop((RESPONSE, ""))
    return Survey(
        counts.pop("used", 0),
        counts.pop("selected", 0),
        dict(counts),
        {key: _merged(key, items) for key, items in found.items() if items},
        _merged_responses(responses) if responses else None,
        memories[RESPONSE, ""],
    )


def _selection_columns(formula: Formula, table: Table) -> tuple[list[Column], bool]:
    try:
        return selection_columns(formula, table, is_partial=True)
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
    reader: Reader, memories: dict[Key, Memory], is_linear: bool, frame: pd.DataFrame
) -> tuple[Counter[str], dict[Key, Any]]:
    if frame.empty:
        return Counter(), {}
    table, found = Table(frame), dict[Key, Any]()
    rows = reader.rows(table)
    for name in reader.compared_with_text:
        found[TEXT, name] = seen_levels(table[name].labels())[:MAX_PARAMETERS]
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
        elif value is not None and not is_linear:
            found[key] = pd.unique(value)[: MAX_PARAMETERS + 1]
    return Counter(
        rows.dropped | {"used": int(rows.used.sum()), "selected": int(rows.selected.sum())}
    ), found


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
    if all(item.order == items[0].order for item in items):
        levels = [level for level in items[0].order if level in seen]
    else:
        levels = seen_levels(read_column(key[1], pd.Series(list(seen))).labels())
    return replace(items[0], factor=replace(items[0].factor, levels=tuple(levels)))


def _merged_responses(parts: list[Any]) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.unique(np.concatenate(parts))
    same = all(part.dtype == parts[0].dtype for part in parts)
    return pd.api.types.union_categoricals(
        parts, sort_categories=not same, ignore_order=not same
    ).unique()
