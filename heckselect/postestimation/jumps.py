"""Whether a term jumps as a variable moves, so that the variable has no derivative.

The syntax cannot tell: `I(x * (x > 1))` jumps, the hinge `I((x - 1) * (x > 1))` does not, and a
caller's function may do either. So the term is followed along the variable, from many rows, and
each stretch is narrowed down to its most irregular part. Only a jump keeps its size.
"""

import ast
from collections.abc import Callable, Sequence

import numpy as np

from heckselect.data.columns import read_column
from heckselect.data.table import Table
from heckselect.errors import HeckselectError, silenced
from heckselect.formula.expression import column_of
from heckselect.formula.factors import Factor, complete_rows
from heckselect.numerics.types import Floats

_STRETCHES, _CELLS, _NARROWINGS = 400, 8, 9
_SMALLEST_JUMP = 1e-4  # as a share of the term's usual change along a stretch
_ROUNDINGS = {"astype", "ceil", "digitize", "floor", "rint", "round", "sign", "trunc"}
_LOOKUPS = {"isin", "map"}


def has_jumps(term: Sequence[Factor], name: str, table: Table, spread: float) -> bool:
    """Whether the product of these factors, each of which reads the variable, is discontinuous."""
    if all(factor.expression.column for factor in term):
        return False
    nodes = [
        node
        for factor in term
        for node in ast.walk(factor.expression.tree)
        if name in map(column_of, ast.walk(node))
    ]
    if any(map(_singles_out_values, nodes)):
        return True
    if (found := _search(term, name, table, spread)) is not None:
        return found
    return any(factor.levels is not None for factor in term) or any(map(_is_step, nodes))


def _singles_out_values(node: ast.AST) -> bool:
    """A jump at a lone value, as in `x == 0`, is too narrow for a search to meet."""
    if isinstance(node, ast.Compare):
        return any(isinstance(op, ast.Eq | ast.NotEq) for op in node.ops)
    return _function_name(node) in _LOOKUPS


def _is_step(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.FloorDiv | ast.Mod)
    return isinstance(node, ast.Compare) or _function_name(node) in _ROUNDINGS


def _function_name(node: ast.AST) -> str | None:
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else None


def _search(term: Sequence[Factor], name: str, table: Table, spread: float) -> bool | None:
    """None if the term is never seen to move, or refuses the values that are tried."""
    values = table[name].numbers("the data")
    usable = complete_rows([factor.expression for factor in term], table) & np.isfinite(values)
    if not usable.any():
        return None
    rng = np.random.default_rng(0)
    rows = rng.choice(usable.nonzero()[0], _STRETCHES)
    # Stretches of all lengths: short ones show small jumps, and long ones reach far thresholds.
    below, above = spread * np.abs(rng.standard_cauchy((2, _STRETCHES)))
    copies = Table(table.frame.iloc[rows.repeat(_CELLS + 1)])

    def heights(points: Floats) -> Floats:
        moved = copies.with_column(read_column(name, points.ravel()))
        return np.prod([_height(factor, moved) for factor in term], axis=0).reshape(points.shape)

    try:
        with silenced():
            return _finds_jump(heights, values[rows] - below, values[rows] + above)
    except HeckselectError:
        return None


def _height(factor: Factor, table: Table) -> Floats:
    """One number per row, which jumps where any of the factor's columns does."""
    values = factor.evaluate(table, np.full(len(table), True), "the formula", strict=False)
    if factor.levels is not None:
        return np.where(values < 0, np.nan, values + 1)
    return np.sqrt(np.arange(1, factor.width + 1)) @ values


def _finds_jump(heights: Callable[[Floats], Floats], low: Floats, high: Floats) -> bool | None:
    """`heights` maps (stretches, points) to the term's values, which are NaN where it has none."""
    stretches, totals = np.arange(len(low)), []
    for _ in range(_NARROWINGS):
        points = np.linspace(low, high, _CELLS + 1, axis=1)
        rises = np.nan_to_num(np.diff(heights(points)), posinf=0, neginf=0)
        totals.append(np.abs(rises).sum(axis=1))
        oddest = np.abs(rises - np.median(rises, axis=1, keepdims=True)).argmax(axis=1)
        low, high = points[stretches, oddest], points[stretches, oddest + 1]
    if not (first := totals[0]).any():
        return None
    largest = np.abs(rises).max(axis=1)
    # Beside a pole, as of 1/x, the neighbouring cells are steep too.
    stands_alone = largest > 0.999 * totals[-1]
    return bool((stands_alone & (largest > _SMALLEST_JUMP * np.median(first[first > 0]))).any())
