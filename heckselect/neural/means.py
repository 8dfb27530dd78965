"""An average or a marginal effect, as a mean over rows of the predictions at one end or two."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from heckselect.data.dataset import ByEquation, Regressors
from heckselect.errors import HeckselectError, count, warn
from heckselect.neural.debiasing import Debiaser, End, Mean
from heckselect.neural.indices import FittedIndex
from heckselect.neural.inputs import Items, valid_rows
from heckselect.numerics.types import Floats, Integers
from heckselect.postestimation.changes import (
    AdditiveLevels,
    Derivative,
    DiscreteChanges,
    held_at,
)
from heckselect.postestimation.delta import Designs, Reader
from heckselect.postestimation.effect_sums import Move
from heckselect.postestimation.functions import estimate_table
from heckselect.postestimation.groups import AveragedRows, Grouped
from heckselect.postestimation.population import (
    NO_ERROR,
    average_index,
    read_settings,
    refuse_incomplete,
)
from heckselect.postestimation.prediction import refuse_unequal_rows

_STEP = 3e-3  # of a derivative, in standardised inputs. A smaller one would drown in float32.
Inputs = ByEquation[Regressors | Items | None]


def average(
    debiaser: Debiaser,
    reader: Reader,
    rows: AveragedRows,
    at: Mapping[str, Any] | None,
    alpha: float,
) -> pd.DataFrame:
    target, settings = debiaser.target, read_settings(at, reader, rows)
    (grouped,) = rows.collect(lambda whole: whole)
    inputs = [_bound(debiaser, reader, grouped, own, strict=rows.is_given) for own in settings]
    masks = [valid_rows(own)[0] for pair in inputs for own in pair if own is not None]
    for mask in masks:
        refuse_unequal_rows(len(mask), len(grouped.weights))
    valid = np.logical_and.reduce([grouped.weights > 0, *masks])
    if (left_out := (grouped.weights > 0) & ~valid).any():
        if not rows.is_given:
            refuse_incomplete(reader, grouped.part.source, settings[0], left_out, valid)
        if not valid.any():
            raise HeckselectError("No row has all the variables that this average needs.")
        warn(f"The average leaves out {count(left_out.sum())} of `data` with no prediction.")
    groups = (
        np.flatnonzero(valid & (grouped.codes == code)) for code in range(len(grouped.labels))
    )
    means = [
        Mean(
            ends=partial(_as_they_are, debiaser.indices, own),
            positions=positions,
            weights=grouped.weights[positions],
            places=None if rows.is_given else positions,
        )
        for positions in groups
        for own in inputs
    ]
    values, errors = debiaser.estimates(means).reshape(2, -1)
    if (np.isnan(errors) & ~np.isnan(values)).any():
        warn(NO_ERROR)
    index = average_index(grouped.labels, settings, at, target)
    # A correction can carry a rare class's share below 0, where it has no logit.
    highest = 1 if target.bounds == "probability" else np.inf
    is_outside = ((values <= 0) | (values >= highest)).any()
    return estimate_table(
        values, errors, index, alpha, bounds="real" if is_outside else target.bounds
    )


def _bound(
    debiaser: Debiaser,
    reader: Reader,
    grouped: Grouped,
    setting: Mapping[str, Any],
    *,
    strict: bool,
) -> Inputs:
    """What each network reads, with some variables set. None where it is not used."""
    target, source = debiaser.target, grouped.part.source
    if not setting:
        pairs = zip(debiaser.indices, debiaser.uses, strict=True)
        return ByEquation(
            *(own.bind(source, strict=strict) if used else None for own, used in pairs)
        )
    table, indices = reader.as_table(source)
    designs = Designs.bind(target, indices, held_at(table, setting), strict=strict)
    return ByEquation(
        designs.outcome if target.uses_outcome else None,
        designs.selection if target.uses_selection else None,
    )


def _as_they_are(
    indices: ByEquation[FittedIndex], inputs: Inputs, positions: Integers
) -> list[End]:
    batches = (
        None if own is None else index.batch(own, positions)
        for index, own in zip(indices, inputs, strict=True)
    )
    return [End(1.0, ByEquation(*batches))]


def effects(debiaser: Debiaser, is_given: bool, moves: Sequence[Move]) -> Floats:
    """The values and errors of each move's effects in turn: (2, effects, domains, labels)."""
    means = [
        Mean(
            ends=partial(_moved, debiaser, _with_kept_ends(move), number),
            positions=(positions := np.flatnonzero(move.weights)),
            weights=move.weights[positions],
            places=None if is_given else move.places[positions],
        )
        for move in moves
        for number in range(len(move.change.labels))
    ]
    return debiaser.estimates(means)


def _with_kept_ends(move: Move) -> Move:
    """An end holds every row, so it should be made once and not for each batch."""
    if not isinstance(change := move.change, DiscreteChanges):
        return move
    return move._replace(change=replace(change, ends=[cache(end) for end in change.ends]))


def _moved(debiaser: Debiaser, move: Move, number: int, positions: Integers) -> list[End]:
    """The two ends of one of a move's effects."""
    change, uses = move.change, debiaser.uses

    def columns(part: Designs | None = None, rows: Integers = positions) -> Iterator[Floats]:
        """Of each design, with those that move taken from `part`."""
        for equation, moved in zip(ByEquation._fields, change.columns, strict=True):
            values = getattr(move.designs, equation).take(positions)
            if part is not None:
                values[moved] = getattr(part, equation).take(rows)
            yield values

    def end(factor: Floats | float, by_equation: Iterator[Floats]) -> End:
        parts = zip(debiaser.indices, by_equation, uses, strict=True)
        return End(factor, ByEquation(*(own.scaled(x) if used else None for own, x, used in parts)))

    if isinstance(change, AdditiveLevels):
        base, level = (np.full_like(positions, own) for own in (0, number + 1))
        return [end(-1, columns(change.levels, base)), end(1, columns(change.levels, level))]
    if isinstance(change, DiscreteChanges):
        return [end(-1, columns(change.base)), end(1, columns(change.ends[number]()))]
    assert isinstance(change, Derivative)
    ends = zip(columns(change.before), columns(change.after), strict=True)
    slopes = [(high - low) / change.lengths[positions] for low, high in ends]
    speeds = sum(
        index.scaling.lengths(own)
        for index, own, is_used in zip(debiaser.indices, slopes, uses, strict=True)
        if is_used and index.scaling is not None
    )
    step = _STEP / np.where(speeds, speeds, 1)
    return [
        end(
            side / (2 * step),
            (x + side * step * dx for x, dx in zip(columns(), slopes, strict=True)),
        )
        for side in (-1, 1)
    ]
