"""How the designs move when one raw variable does, through every term that it enters."""

import ast
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from heckselect.data.columns import Column
from heckselect.data.membership import label_name
from heckselect.data.table import Table
from heckselect.errors import HeckselectError, HeckselectWarning, check_choice, check_keywords
from heckselect.formula.design import FormulaDesign
from heckselect.formula.expression import column_of
from heckselect.formula.factors import Factor
from heckselect.formula.variables import Variable
from heckselect.results.delta import Designs
from heckselect.types import Booleans, Floats, Integers

_RELATIVE_STEP = 1e-5
_ROUNDINGS = {
    "astype",
    "ceil",
    "digitize",
    "floor",
    "isin",
    "map",
    "rint",
    "round",
    "sign",
    "trunc",
}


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
    known: Mapping[str, Variable]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for design in self.designs for name in design.variables))

    def set_to(self, at: Any, weights: Floats) -> Table:
        """The table with variables held at given values, or continuous ones at their centre."""
        if not isinstance(at, Mapping):
            check_choice("`at` (a dict of values is also valid)", at, ("overall", "mean", "median"))
            continuous = [] if at == "overall" else [n for n in self.names if self.known[n].spread]
            at = {name: self._centre(name, weights, at) for name in continuous}
        check_keywords("`at`", at, self.names)
        table = self.table
        for name, value in at.items():
            if np.ndim(value) or pd.isna(value):
                raise HeckselectError(f"`at` takes one value for `{name}`, not {value!r}.")
            table = table.with_value(name, value)
        return table

    def changes(self, name: str, table: Table) -> list[Change]:
        """They start from `table`. A date has none, nor has a move that leaves a term undefined."""
        parts = [design.involving(name) for design in self.designs]
        columns, (levels, spread) = (parts[0][0], parts[1][0]), self.known[name]

        def bind(moved: Table) -> Designs:
            with warnings.catch_warnings():  # a step past a spline's last knot is harmless
                warnings.simplefilter("ignore", HeckselectWarning)
                return Designs(*(part.bind(moved, strict=False) for _, part in parts))

        def are_valid(*ends: Designs) -> bool:
            return all(end.valid[self.rows].all() for end in ends)

        if levels:
            base, *others = (bind(table.with_value(name, level)) for level in levels)
            labels = (
                [name] if levels == (0, 1) else [f"{name}[{label_name(v)}]" for v in levels[1:]]
            )
            kind = f"from {label_name(levels[0])}"
            changes = [
                Change(a, kind, columns, base, b) for a, b in zip(labels, others, strict=True)
            ]
            return changes if are_valid(base, *others) else []
        if not spread:
            return []
        values = table[name].numbers("the data")

        def at(shift: Any) -> Designs:
            return bind(table.with_column(_numbers(name, values + shift)))

        factors = [
            f for _, part in parts for f in part.factors.values() if name in f.expression.variables
        ]
        if not any(_has_steps(factor, name) for factor in factors):
            step = _RELATIVE_STEP * np.abs(values).clip(1e-3 * spread, spread)
            before, after = at(-step), at(step)
            is_plain = all(factor.expression.column for factor in factors)
            if are_valid(before, after) and (
                is_plain or _is_smooth(before, after, at(0.1 * spread), self.rows)
            ):
                return [
                    Change(
                        name,
                        "derivative",
                        columns,
                        before,
                        after,
                        (values + step) - (values - step),
                    )
                ]
        before, after = bind(table), at(1)
        return [Change(name, "+1", columns, before, after)] if are_valid(before, after) else []

    def _centre(self, name: str, weights: Floats, kind: str) -> float:
        values, weights = self.table[name].numbers("the data")[self.rows], weights[self.rows]
        if kind == "mean":
            return float(np.average(values, weights=weights))
        return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def _numbers(name: str, values: Floats) -> Column:
    gaps = np.isnan(values)
    return Column(name, "float", values, gaps if gaps.any() else None)


def _has_steps(factor: Factor, name: str) -> bool:
    """Whether the variable enters through a comparison, a rounding, or the levels of a factor."""
    for node in ast.walk(factor.expression.tree):
        is_step = isinstance(node, ast.Compare) or isinstance(
            getattr(node, "op", 0), ast.FloorDiv | ast.Mod
        )
        is_rounding = (
            isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in _ROUNDINGS
        )
        if (is_step or is_rounding) and name in map(column_of, ast.walk(node)):
            return True
    return factor.levels is not None


def _is_smooth(before: Designs, after: Designs, beyond: Designs, rows: Booleans) -> bool:
    """False if a tiny move changes a column by a good part of what a large one does."""
    positions = (rows & beyond.valid).nonzero()[0]
    positions = positions[:: 1 + len(positions) // 20_000]
    low, high, far = (np.vstack(end.take(positions)) for end in (before, after, beyond))
    near, wide = (np.abs(end - low).max(axis=1, initial=0) for end in (high, far))
    return bool((near <= 0.05 * wide).all())
