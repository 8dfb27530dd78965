"""Each variable's effects on one group's rows within one part of the data, as weighted sums."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from heckselect.data.table import Table
from heckselect.errors import HeckselectError, listing
from heckselect.formula.design import FormulaDesign
from heckselect.formula.variables import Variable
from heckselect.numerics.types import Booleans, Floats, Integers
from heckselect.postestimation.averages import Averages, Effects
from heckselect.postestimation.changes import (
    AdditiveLevels,
    Change,
    Derivative,
    DiscreteChanges,
    VariableMover,
    held_at,
)
from heckselect.postestimation.delta import Designs, DomainPrediction, Reader
from heckselect.postestimation.groups import (
    Grouped,
    places_among,
)
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.prediction import LinearIndices, Target
from heckselect.postestimation.shifts import LevelAverages


@dataclass(frozen=True)
class Piece:
    """One group's rows within one part."""

    target: Target
    indices: LinearIndices
    table: Table
    weights: Floats
    designs: Designs
    group: int
    places: Integers  # of the table's rows, in their part

    @property
    def rows(self) -> Booleans:
        return self.designs.valid & (self.weights > 0)

    @property
    def formulas(self) -> tuple[FormulaDesign, FormulaDesign]:
        x, z = self.designs.outcome.design, self.designs.selection.design
        assert isinstance(x, FormulaDesign) and isinstance(z, FormulaDesign)
        return x, z


class Move(NamedTuple):
    """One variable's change on one group's rows, for indices that are not linear."""

    change: Change
    designs: Designs
    weights: Floats  # 0 on the rows that are not averaged over
    places: Integers  # of the rows, among all


class Moved(NamedTuple):
    """One variable's effects in one piece. They are sums, weighted by the rows' own weights."""

    labels: Sequence[str]
    kind: str
    by_domain: list[Effects]
    weight: float  # of the rows on which it has a value
    n_rows: int
    is_uniform: bool
    move: Move | None = None  # in place of `by_domain`, where an `Estimator` is given


class Found(NamedTuple):
    group: int
    moved: dict[str, Moved | None]  # empty if no row has a prediction
    n_rows: int
    weights: set[float]  # the least and the greatest
    n_left_out: int
    cause: str  # of their being left out


@dataclass(frozen=True)
class Request:
    parameters: Parameters
    names: Sequence[str]
    descriptions: Mapping[str, Variable]
    at: Mapping[str, object]
    centres: Sequence[Mapping[str, float]] = ()  # by group, in place of `at`
    stepped: Collection[str] = field(default_factory=set)
    checks_uniformity: bool = False
    is_linear: bool = True


def pieces_of(
    reader: Reader, labels: pd.DataFrame, strict: bool, grouped: Grouped
) -> Iterator[Piece]:
    whole, indices = reader.as_table(grouped.part.source)
    for code, group in enumerate(places_among(grouped.labels, labels)):
        table, weights, positions = whole, grouped.weights, np.arange(len(grouped.weights))
        if not labels.columns.empty:
            positions = np.flatnonzero((grouped.codes == code) & (weights > 0))
            table, weights = whole.take(positions, reader.variables), weights[positions]
        designs = Designs.bind(reader.target, indices, table, strict=strict)
        yield Piece(reader.target, indices, table, weights, designs, group, positions)


def sum_effects(request: Request, piece: Piece) -> Found:
    target, rows, designs = piece.target, piece.rows, piece.designs
    at = request.centres[piece.group] if request.centres else request.at
    if (held := held_at(piece.table, at)) is not piece.table:
        designs = Designs.bind(target, piece.indices, held, strict=False)
        if not designs.valid[rows].all():
            or_omitted = ", and `res.omitted`" if any(f.omission for f in piece.formulas) else ""
            raise HeckselectError(
                f"The model has no prediction at {at!r}: check levels and ranges{or_omitted}."
            )
        if not request.centres:  # a variable that is held cannot be missing
            rows = designs.valid & (piece.weights > 0)
    mover = VariableMover(piece.formulas, piece.table, rows, request.descriptions, request.stepped)
    left_out = (piece.weights > 0) & ~rows
    cause = _cause(mover, left_out) if request.checks_uniformity and left_out.any() else ""
    found = Found(piece.group, {}, int(rows.sum()), set(), int(left_out.sum()), cause)
    if not rows.any():
        return found
    changes = {name: mover.change(name, held) for name in request.names}
    movable = {name: change for name, change in changes.items() if change is not None}
    found = found._replace(weights={piece.weights[rows].min(), piece.weights[rows].max()})
    moved: dict[str, Moved | None] = dict.fromkeys(changes)
    if not request.is_linear:
        for name, change in movable.items():
            own = _having_a_value(change, rows)
            move = Move(change, designs, piece.weights * own, piece.places)
            weight, n_rows = move.weights.sum(), int(own.sum())
            moved[name] = Moved(change.labels, change.kind, [], weight, n_rows, False, move)
        return found._replace(moved=moved)

    variants = request.parameters.variants(is_linear=target.is_index)
    shares = piece.weights / len(variants)
    by_domain = [
        [
            _sums(
                Averages(DomainPrediction(target, own, k), designs, rows, shares),
                [*movable.values()],
            )
            for own in variants
        ]
        for k in target.domains
    ]
    for number, (name, change) in enumerate(movable.items()):
        own = _having_a_value(change, rows)
        is_uniform = False
        if request.checks_uniformity and target.is_index:
            # A mean or a median depends on the rows too, so it cannot make an effect uniform.
            plain = mover.change(name, piece.table) if request.centres else change
            is_uniform = plain is None or plain.is_uniform(rows)
        effects = [added([sums[number] for sums in by_variant]) for by_variant in by_domain]
        weight = piece.weights[own].sum()
        moved[name] = Moved(change.labels, change.kind, effects, weight, int(own.sum()), is_uniform)
    return found._replace(moved=moved)


def _having_a_value(change: Change, rows: Booleans) -> Booleans:
    return rows if change.movable is None else rows & change.movable


def _sums(averages: Averages, changes: Sequence[Change]) -> list[Effects]:
    derivatives = averages.of_derivatives([own for own in changes if isinstance(own, Derivative)])
    sums = []
    for change in changes:
        if isinstance(change, AdditiveLevels):
            sums.append(LevelAverages(averages, change).effects())
        elif isinstance(change, DiscreteChanges):
            sums.append(averages.of_discrete_changes(change))
        else:
            sums.append(next(derivatives))
    return sums


def added(parts: Sequence[Effects]) -> Effects:
    first, *others = parts
    values = sum((own.values for own in others), first.values)
    return Effects(values, sum((own.gradients for own in others), first.gradients))


def _cause(variables: VariableMover, left_out: Booleans) -> str:
    """Why these rows have no prediction."""
    gaps = {name: variables.table[name].missing for name in variables.designs[0].variables}
    missing = [name for name, rows in gaps.items() if rows is not None and rows[left_out].any()]
    cause = "a term has an unseen level or no value"
    if unseen := _unseen_levels(variables, left_out):
        return f"{unseen}, which no selected row has,"
    if missing:
        return f"{listing(missing)} is missing"
    if omission := variables.designs[0].omission:
        return f"the omitted {listing(omission.names)} is needed, or {cause},"
    return cause


def _unseen_levels(variables: VariableMover, left_out: Booleans) -> str:
    """The first variable with levels that occur only on the rows left out, and those levels."""
    for name in variables.designs[0].variables:
        if variables.descriptions[name].levels:
            values = pd.Series(variables.table.raw(name))
            if unseen := set(values[left_out].dropna()) - set(values[variables.rows]):
                return f"`{name}` is {listing(sorted(unseen, key=str), 3)}"
    return ""
