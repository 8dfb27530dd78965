"""How the designs move when one raw variable does, through every term that it enters."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from heckselect.data.columns import Column
from heckselect.data.dataset import kept_regressors, pieces
from heckselect.data.membership import label_name
from heckselect.data.table import Table
from heckselect.errors import HeckselectError, check_choice, check_keywords, silenced
from heckselect.formula.design import FormulaDesign
from heckselect.formula.factors import Factor
from heckselect.formula.variables import Variable
from heckselect.numerics.types import Booleans, Floats, Integers
from heckselect.postestimation.delta import Designs
from heckselect.results.jumps import has_jumps

_RELATIVE_STEP = 1e-5
_STEPS_TO_BREAK = 1000  # one step can be too small to show that it breaks a dependence


@dataclass(frozen=True)
class Change:
    """A move from `before` to `after`, each of which has only the columns that move."""

    label: str
    kind: str  # "derivative", or how a discrete change is made
    columns: tuple[Integers, Integers]  # which those are, of x and of z
    before: Designs
    after: Designs
    length: Floats | None = None  # of each row's move, for a derivative
    movable: Booleans | None = None  # the rows that have a value to move, if some have none

    def is_uniform(self, rows: Booleans) -> bool:
        """Whether the columns move by the same amounts on all of these rows."""
        first = None
        for positions in pieces(rows if self.movable is None else rows & self.movable):
            moves = np.vstack(self.after.take(positions)) - np.vstack(self.before.take(positions))
            if self.length is not None:
                moves /= self.length[positions]
            first = moves[:, :1] if first is None else first
            if not np.allclose(moves, first, rtol=1e-6, atol=0):
                return False
        return True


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
        """They start from `table`. A date has none.

        Nor has a move that leaves a term undefined, or needs an omitted column's coefficient.
        """
        parts = [design.involving(name) for design in self.designs]
        columns, (levels, spread) = (parts[0][0], parts[1][0]), self.known[name]

        def bind(moved: Table) -> Designs:
            with silenced():  # a step past a spline's last knot is harmless
                return Designs(*(part.bind(moved, strict=False) for _, part in parts))

        def are_valid(*ends: Designs) -> bool:
            return all(end.valid[self.rows].all() for end in ends)

        if levels:
            ends = list(takewhile(are_valid, (bind(table.with_value(name, v)) for v in levels)))
            if len(ends) < len(levels):
                return []
            base, *others = ends
            labels = (
                [name] if levels == (0, 1) else [f"{name}[{label_name(v)}]" for v in levels[1:]]
            )
            kind = f"from {label_name(levels[0])}"
            return [Change(a, kind, columns, base, b) for a, b in zip(labels, others, strict=True)]
        if not spread:
            return []
        values = table[name].numbers("the data")
        movable = None
        if (is_missing := np.isnan(values))[self.rows].any():  # as under fillna
            if is_missing[self.rows].all():
                return []
            movable = ~is_missing

        def shifted(shift: Floats | float) -> Table:
            return table.with_column(_numbers(name, values + shift))

        def breaks_dependence(step: Floats) -> bool:
            return any(
                self._breaks(part, shifted(_STEPS_TO_BREAK * step))
                for _, part in parts
                if part.omission
            )

        if not any(has_jumps(term, name, self.table, spread) for term in self._terms(name)):
            step = _RELATIVE_STEP * np.abs(values).clip(1e-3 * spread, spread)
            before, after = bind(shifted(-step)), bind(shifted(step))
            if are_valid(before, after) and not breaks_dependence(step):
                length = np.where(is_missing, 1, (values + step) - (values - step))
                return [Change(name, "derivative", columns, before, after, length, movable)]
        before, after = bind(table), bind(shifted(1))
        if not are_valid(before, after):
            return []
        return [Change(name, "+1", columns, before, after, movable=movable)]

    def _breaks(self, design: FormulaDesign, table: Table) -> bool:
        """Whether a row that has all its columns needs the coefficient of an omitted one."""
        with silenced():
            whole = design.whole.bind(table, strict=False)
        return bool((whole.valid & ~kept_regressors(design, whole).valid)[self.rows].any())

    def _terms(self, name: str) -> Iterator[list[Factor]]:
        """For each term that the variable enters, the factors that read it."""
        for design in self.designs:
            own = {c: f for c, f in design.factors.items() if name in f.expression.variables}
            terms = (tuple(code for code, _ in p if code in own) for p in design.products)
            for codes in dict.fromkeys(filter(None, terms)):
                yield [own[code] for code in codes]

    def _centre(self, name: str, weights: Floats, kind: str) -> float:
        values = self.table[name].numbers("the data")
        if not (rows := self.rows & ~np.isnan(values)).any():
            raise HeckselectError(f"`{name}` is missing on every row, so it has no {kind}.")
        values, weights = values[rows], weights[rows]
        if kind == "mean":
            return float(np.average(values, weights=weights))
        return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def _numbers(name: str, values: Floats) -> Column:
    gaps = np.isnan(values)
    return Column(name, "float", values, gaps if gaps.any() else None)
