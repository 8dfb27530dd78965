"""A formula and a data frame in, a dataset out."""

import ast
import inspect
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from heckselect.data.columns import Column
from heckselect.data.dataset import (
    OUTCOME,
    SELECTION,
    Dataset,
    Regressors,
    refuse_too_few_rows,
    refuse_too_large,
    response_values,
)
from heckselect.data.membership import Membership, Missing, missing_in, read_membership
from heckselect.data.rows import RowOptions, Rows, choose_rows, refuse_empty
from heckselect.data.table import Table
from heckselect.errors import HeckselectError
from heckselect.formula.design import FactorValues, FormulaDesign, build_design, term_sizes
from heckselect.formula.evaluate import Evaluation, Memory
from heckselect.formula.expression import Expression, parse_expression, parse_python
from heckselect.formula.factors import (
    LearnedFactor,
    complete_rows,
    compute,
    learn_factor,
    spread,
    subset,
)
from heckselect.formula.functions import AsLabels
from heckselect.formula.split import Sides, Term, split_formula
from heckselect.types import Booleans, Floats

_LEFT_SIDE = "the left side of the selection equation"


@dataclass(frozen=True)
class Formula:
    """A formula with every name in it resolved."""

    sides: Sides
    response: Expression
    indicators: list[Expression]
    outcome_factors: list[Expression]
    selection_factors: list[Expression]

    @property
    def selection_name(self) -> str:
        return self.sides.selection or f"{self.sides.outcome} is observed"

    @property
    def expressions(self) -> list[Expression]:
        return [self.response, *self.indicators, *self.outcome_factors, *self.selection_factors]


def caller_scope() -> Mapping[str, Any]:
    """The variables of whoever called the function that calls this one."""
    frame: Any = inspect.currentframe()
    caller = frame.f_back.f_back
    return ChainMap(caller.f_locals, caller.f_globals)


def dataset_from_formula(
    text: str, data: Any, scope: Mapping[str, Any], options: RowOptions, *, thresholds: bool
) -> Dataset:
    """Choose rows from the raw columns, then evaluate each equation on its own rows only."""
    sides, table = split_formula(text), Table(data)
    refuse_empty(len(table), 1, {}, "")
    formula = resolve_formula(sides, table, scope)
    columns, as_labels = selection_columns(formula, table)
    outcome = [table[name] for name in formula.response.variables]
    membership = read_membership(columns, outcome, as_labels=as_labels)
    refuse_too_large({}, {"Intercept": 1}, formula.selection_name, len(membership.domains))
    rows = formula_rows(formula, table, membership, options)
    n_used, n_selected = map(int, map(np.count_nonzero, (rows.used, rows.selected)))
    refuse_empty(n_used, n_selected, rows.dropped, formula.selection_name)

    counts = rows.freq_weights
    response = evaluate_response(formula.response, table, rows.selected, counts)
    x = _learn(formula.outcome_factors, table, rows.selected, counts, OUTCOME)
    z = _learn(formula.selection_factors, table, rows.used, counts, SELECTION)
    designs = build_designs(formula, x, z, (n_selected, n_used, len(rows.domains)), thresholds)
    return Dataset(
        sides.outcome,
        formula.selection_name,
        _regressors(designs[0], x, table, rows.selected),
        _regressors(designs[1], z, table, rows.used),
        response,
        rows,
        table,
    )


def build_designs(
    formula: Formula,
    x: Mapping[str, LearnedFactor],
    z: Mapping[str, LearnedFactor],
    sizes: tuple[int, int, int],
    thresholds: bool,
) -> tuple[FormulaDesign, FormulaDesign]:
    """`sizes` are the numbers of selected rows, of rows used, and of domains."""
    sides, (n_selected, n_used, n_domains) = formula.sides, sizes
    x_sizes = term_sizes(sides.outcome_terms, {code: item.factor for code, item in x.items()})
    z_sizes = term_sizes(sides.selection_terms, {code: item.factor for code, item in z.items()})
    refuse_too_large(x_sizes, z_sizes, formula.selection_name, n_domains)
    refuse_too_few_rows(x_sizes, n_selected, OUTCOME)
    refuse_too_few_rows(z_sizes, n_used, SELECTION)
    return (
        build_design(sides.outcome_terms, x, OUTCOME, thresholds=thresholds),
        build_design(sides.selection_terms, z, SELECTION, thresholds=False),
    )


def resolve_formula(sides: Sides, table: Table, scope: Mapping[str, Any]) -> Formula:
    def factors(terms: tuple[Term, ...]) -> list[Expression]:
        codes = dict.fromkeys(code for term in terms for code in term)
        return [parse_expression(code, table, scope) for code in codes]

    if len(_addends(sides.outcome, table)) > 1:
        raise HeckselectError(f"A model has one outcome. For a sum, write `I({sides.outcome})`.")
    return Formula(
        sides,
        parse_expression(sides.outcome, table, scope),
        [parse_expression(code, table, scope) for code in _addends(sides.selection, table)],
        factors(sides.outcome_terms),
        factors(sides.selection_terms),
    )


def formula_rows(
    formula: Formula, table: Table, membership: Membership, options: RowOptions
) -> Rows:
    return choose_rows(
        membership,
        _missing(formula.selection_factors, table),
        _missing([formula.response, *formula.outcome_factors], table),
        options,
        table,
    )


def evaluate_response(
    expression: Expression,
    table: Table,
    selected: Booleans,
    counts: Floats | None,
    learned: Memory | None = None,
) -> Any:
    """The selected rows' outcomes. `learned` is as for `learn_factor`."""
    counts = None if counts is None else counts[selected]
    value = compute(
        Evaluation(
            expression,
            table,
            subset(selected),
            OUTCOME,
            learned or {},
            True,
            counts,
            learned is not None,
        )
    )
    if not isinstance(value, AsLabels):
        whole = table[expression.column] if expression.column and learned is None else None
        return response_values(_one_column(value, expression), whole)
    labels = value.data.labels()
    if value.contrast is not None:
        raise HeckselectError("An outcome takes no contrast. Order it with C(y, levels=[...]).")
    if value.levels is None:
        return labels
    if (labels := labels.set_categories(value.levels, ordered=True)).isna().any():
        raise HeckselectError(f"The outcome `{expression.code}` has values outside its `levels`.")
    return labels


def _addends(code: str, table: Table) -> list[str]:
    if not code or code in table:
        return [code] if code else []
    node = parse_python(code, table)
    addends: list[ast.expr] = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        addends.insert(0, node.right)
        node = node.left
    return [ast.unparse(addend) for addend in (node, *addends)] if addends else [code]


def selection_columns(
    formula: Formula, table: Table, *, is_partial: bool = False
) -> tuple[list[Column], bool]:
    """The left side of the selection equation, and whether it was marked as labels."""
    columns, as_labels = [], False
    for expression in formula.indicators:
        if expression.column is not None:
            columns.append(table[expression.column])
            continue
        known = complete_rows([expression], table)
        value = compute(
            Evaluation(expression, table, subset(known), _LEFT_SIDE, {}, True, None, is_partial)
        )
        if isinstance(value, AsLabels):
            if len(formula.indicators) > 1 or value.contrast or value.levels is not None:
                raise HeckselectError(
                    "Domain labels stand alone on the left of the selection equation, with no "
                    f"contrast or levels: `C({expression.variables[0]}) ~ ...`."
                )
            value, as_labels = value.data, True
        columns.append(_on_all_rows(_one_column(value, expression), known))
    return columns, as_labels


def _on_all_rows(column: Column, known: Booleans) -> Column:
    if column.is_numeric:
        values = spread(column.values, known, np.nan)
    else:
        values = pd.Categorical.from_codes(
            spread(column.values.codes, known, -1), dtype=column.values.dtype
        )
    missing = pd.isna(values)
    return replace(column, values=values, missing=missing if missing.any() else None)


def _one_column(value: Any, expression: Expression) -> Column:
    if not isinstance(value, Column):
        raise HeckselectError(f"`{expression.code}` is on a left side, so it must be one column.")
    return value


def _missing(expressions: list[Expression], table: Table) -> Missing:
    return missing_in([table[name] for item in expressions for name in item.required])


def _learn(
    expressions: list[Expression], table: Table, rows: Booleans, counts: Floats | None, where: str
) -> dict[str, LearnedFactor]:
    return {item.code: learn_factor(item, table, rows, counts, where) for item in expressions}


def _regressors(
    design: FormulaDesign, learned: dict[str, LearnedFactor], table: Table, rows: Booleans
) -> Regressors:
    values = FactorValues(design.products, {code: item.values for code, item in learned.items()})
    return Regressors(design, values, rows, table.frame.index)
