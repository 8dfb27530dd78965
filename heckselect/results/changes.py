"""How the designs move when one raw variable does, through every term that it enters."""

import ast
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from heckselect.data.columns import Column, seen_levels
from heckselect.data.membership import label_name
from heckselect.data.table import Table
from heckselect.errors import HeckselectError, HeckselectWarning, check_choice, check_keywords
from heckselect.formula.design import FormulaDesign
from heckselect.formula.expression import column_of
from heckselect.formula.functions import AsLabels
from heckselect.results.delta import Designs
from heckselect.types import Booleans, Floats, Integers

_RELATIVE_STEP = 1e-5


@dataclass(frozen=True)
class Change:
    """A move from `before` to `after`, each of which has only the columns that move."""

    label: str
    kind: str  # "derivative", or how a discrete change is made
    columns: tuple[Integers, Integers]  # which those are, of x and of z
    before: Designs
    after: Designs
    length: Floats | None = None  # of each row's move, for a derivative


@dataclass(frozen=True)
class Variables:
    """The raw variables of the designs that a prediction uses, on the rows averaged over."""

    designs: tuple[FormulaDesign, FormulaDesign]
    table: Table
    rows: Booleans

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for design in self.designs for name in design.variables))

    def set_to(self, at: Any, weights: Floats) -> Table:
        """The table with variables held at given values, or continuous ones at their centre."""
        if not isinstance(at, Mapping):
            check_choice("`at` (a dict of values is also valid)", at, ("overall", "mean", "median"))
            continuous = [] if at == "overall" else [n for n in self.names if not self.levels(n)]
            at = {name: self._centre(name, weights, at) for name in continuous}
        check_keywords("`at`", at, self.names)
        table = self.table
        for name, value in at.items():
            if np.ndim(value) or pd.isna(value):
                raise HeckselectError(f"`at` takes one value for `{name}`, not {value!r}.")
            table = table.with_value(name, value)
        return table

    def levels(self, name: str) -> list[Any]:
        """The values of a factor or a 0/1 variable. Empty for a continuous one."""
        for design in self.designs:
            for factor in design.factors.values():
                if factor.levels is not None and _is_plain_factor(factor.expression, name):
                    return list(factor.levels)
        column = self.table[name].take(self.rows).interpreted("the data")
        if not column.is_numeric:
            return seen_levels(column.values)
        return [0, 1] if ((column.values == 0) | (column.values == 1)).all() else []

    def changes(self, name: str, table: Table) -> Iterator[Change]:
        """`table` is where the change starts: the data, with any variables held fixed."""
        parts = [design.involving(name) for design in self.designs]
        columns = parts[0][0], parts[1][0]

        def bind(moved: Table) -> Designs:
            with warnings.catch_warnings():  # a step past a spline's last knot is harmless
                warnings.simplefilter("ignore", HeckselectWarning)
                designs = Designs(*(part.bind(moved, strict=False) for _, part in parts))
            if not designs.valid[self.rows].all():
                raise HeckselectError(
                    f"`{name}` has no marginal effect here: a term is undefined when it moves. "
                    "Hold it at a value with `at`, or leave it out with `variables`."
                )
            return designs

        if levels := self.levels(name):
            base, *others = (bind(table.with_value(name, level)) for level in levels)
            is_dummy = levels == [0, 1]
            for level, after in zip(levels[1:], others, strict=True):
                label = name if is_dummy else f"{name}[{label_name(level)}]"
                yield Change(label, f"from {label_name(levels[0])}", columns, base, after)
            return
        values = table[name].numbers("the data")
        spread = _spread(self.table[name].numbers("the data"), self.rows)
        step = _RELATIVE_STEP * np.abs(values).clip(1e-3 * spread, spread)
        ends = values - step, values + step
        if not any(_has_steps(part, name) for _, part in parts):
            before, after = (bind(table.with_column(_numbers(name, end))) for end in ends)
            if not _jumps(before, after, self.rows):
                yield Change(name, "derivative", columns, before, after, ends[1] - ends[0])
                return
        yield Change(
            name, "+1", columns, bind(table), bind(table.with_column(_numbers(name, values + 1)))
        )

    def _centre(self, name: str, weights: Floats, kind: str) -> float:
        values, weights = self.table[name].numbers("the data")[self.rows], weights[self.rows]
        if kind == "mean":
            return float(np.average(values, weights=weights))
        return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def _numbers(name: str, values: Floats) -> Column:
    gaps = np.isnan(values)
    return Column(name, "float", values, gaps if gaps.any() else None)


def _spread(values: Floats, rows: Booleans) -> float:
    probe = values[rows][:: 1 + len(values) // 10_000]
    return float(np.nanstd(probe) or np.nanmax(np.abs(probe)) or 1)


def _is_plain_factor(expression: Any, name: str) -> bool:
    match expression.tree:
        case ast.Call(ast.Name(function), [argument, *_]) if (
            expression.objects[function] is AsLabels
        ):
            return column_of(argument) == name
    return expression.column == name


def _has_steps(design: FormulaDesign, name: str) -> bool:
    """Whether the variable enters through a comparison, a rounding division or a factor."""
    for factor in design.factors.values():
        if name in factor.expression.variables and factor.levels is not None:
            return True
        for node in ast.walk(factor.expression.tree):
            is_step = isinstance(node, ast.Compare) or isinstance(
                getattr(node, "op", 0), ast.FloorDiv | ast.Mod
            )
            if is_step and name in map(column_of, ast.walk(node)):
                return True
    return False


def _jumps(before: Designs, after: Designs, rows: Booleans) -> bool:
    """Whether a tiny move changes a column by much, as np.floor does at a whole number."""
    positions = rows.nonzero()[0]
    positions = positions[:: 1 + len(positions) // 20_000]
    low, high = np.vstack(before.take(positions)), np.vstack(after.take(positions))
    size = np.maximum(np.abs(low), np.abs(high)).max(axis=1)
    return bool(((np.abs(high - low).max(axis=1) > 1e-3 * size) & ((low + high).any(axis=1))).any())
