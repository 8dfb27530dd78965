"""The raw variables behind the designs, as the estimation data had them."""

import ast
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from heckselect.data.columns import Column, seen_levels
from heckselect.data.dataset import OUTCOME, SELECTION, Dataset, Design
from heckselect.data.table import Table
from heckselect.errors import HeckselectError
from heckselect.formula.design import FormulaDesign
from heckselect.formula.expression import Expression, column_of, parse_expression
from heckselect.formula.factors import Factor, is_marked
from heckselect.formula.lookups import known_labels
from heckselect.types import Booleans, Floats

_PROBE_ROWS = 10_000
# For each column of an array, the variable that it holds, or "" for a constant of 1.
Roles = tuple[tuple[str, ...], tuple[str, ...]]


class Variable(NamedTuple):
    levels: tuple[Any, ...]  # of a factor or a 0/1 variable
    spread: float  # of a continuous one; 0 for any other


def describe_variables(
    designs: Iterable[FormulaDesign], table: Table, rows: Booleans
) -> dict[str, Variable]:
    factors = [factor for design in designs for factor in design.factors.values()]
    variables = {}
    for name in dict.fromkeys(name for factor in factors for name in factor.expression.variables):
        own = (
            f.levels
            for f in factors
            if f.levels is not None and _is_plain_factor(f.expression, name)
        )
        levels = next(own, None)
        if levels is None and any(name in known_labels(f.memory) for f in factors):
            # Text that is compared with text stays labels, even where it looks like numbers.
            levels = tuple(seen_levels(table[name].take(rows).labels()))
        variables[name] = Variable(levels, 0.0) if levels else _describe(table[name].take(rows))
    return variables


def array_roles(dataset: Dataset) -> Roles:
    """Columns of `exog` and `exog_select` with equal values on selected rows are one variable."""
    positions = dataset.rows.selected.nonzero()[0]
    x, z = dataset.outcome, dataset.selection
    columns = dict(zip(x.design.names, x.take(positions), strict=True))
    x_roles = tuple("" if (values == 1).all() else name for name, values in columns.items())
    # A column that is 1 on every selected row can still vary on the others.
    is_constant = np.all([(piece == 1).all(axis=1) for _, piece in z.chunks()], axis=0)
    z_roles = []
    for name, values, constant in zip(z.design.names, z.take(positions), is_constant, strict=True):
        twins = (n for n in x_roles if n and np.array_equal(columns[n], values))
        z_roles.append("" if constant else next(twins, name + " (selection)" * (name in columns)))
    return x_roles, tuple(z_roles)


def as_table(
    designs: tuple[Design | None, Design | None], roles: Roles, data: Any
) -> tuple[Table, FormulaDesign, FormulaDesign]:
    """Arrays as a table of variables, and designs that read it. One that is None stays empty."""
    columns: dict[str, Floats] = {}
    for design, names in zip(designs, roles, strict=True):
        if design is not None:
            matrix = design.bind(data, strict=False).times(np.eye(len(names)))
            for name, values in zip(names, matrix, strict=True):
                if name:  # `exog` may be missing on unselected rows
                    columns[name] = np.where(np.isnan(values), columns.get(name, np.nan), values)
    table, readers = Table(columns), []
    for design, names, where in zip(designs, roles, (OUTCOME, SELECTION), strict=True):
        names = names if design else ()
        factors = {
            name: Factor(parse_expression(name, table, {}), {}, None) for name in names if name
        }
        products = tuple(((name, None),) if name else () for name in names)
        readers.append(FormulaDesign(design.names if design else (), factors, products, where))
    return table, readers[0], readers[1]


def _describe(column: Column) -> Variable:
    if column.kind == "date":
        return Variable((), 0.0)
    present = column.take(None if column.missing is None else ~column.missing)
    try:
        present = present.interpreted("the data")
    except HeckselectError:  # text that only an expression makes sense of
        return Variable((), 0.0)
    if not present.is_numeric:
        return Variable(tuple(seen_levels(present.values)), 0.0)
    probe = present.values[:: 1 + len(present.values) // _PROBE_ROWS]
    if all(((values == 0) | (values == 1)).all() for values in (probe, present.values)):
        return Variable((0, 1), 0.0)
    probe = probe[np.isfinite(probe)]
    return Variable((), float(probe.std() or np.abs(probe).max() or 1))


def _is_plain_factor(expression: Expression, name: str) -> bool:
    match expression.tree:
        case ast.Call(_, [argument, *_]) if is_marked(expression):
            return column_of(argument) == name
    return expression.column == name
