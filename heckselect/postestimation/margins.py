"""Average marginal effects, per raw variable and by group, with delta-method errors.

An effect is a weighted mean over rows. So each part of the rows gives its own, and they combine.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from heckselect.errors import HeckselectError, check_keywords, count, listing
from heckselect.formula.design import FormulaDesign
from heckselect.formula.variables import Variable, describe_variables, merge_descriptions
from heckselect.numerics.types import Floats
from heckselect.postestimation.delta import DomainPrediction, Reader
from heckselect.postestimation.effect_sums import (
    Found,
    Move,
    Moved,
    Piece,
    Request,
    added,
    pieces_of,
    sum_effects,
)
from heckselect.postestimation.effects import MarginalEffects
from heckselect.postestimation.groups import (
    AveragedRows,
    merge_groups,
    product_index,
)
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.prediction import Target
from heckselect.postestimation.render import Summary

T = TypeVar("T")
_PLACES = {
    "overall": "the observed values",
    "mean": "the means of the continuous variables",
    "median": "the medians of the continuous variables",
}


# The values and errors of each move's effects in turn, as (2, effects, domains, classes).
Estimator = Callable[[Sequence[Move]], Floats]


def marginal_effects(
    reader: Reader,
    parameters: Parameters,
    rows: AveragedRows,
    *,
    at: str | Mapping[str, object],
    wanted: Any,
    known: Mapping[str, Variable],
    alerts: tuple[str, ...],
    estimator: Estimator | None = None,
) -> MarginalEffects:
    """Where the caller gave the rows, any that have no prediction are left out, with a note.

    An `estimator` takes the place of the delta method. It needs the rows in one part.
    """
    target, names = reader.target, _names(reader, wanted)
    if not isinstance(at, Mapping) and not (isinstance(at, str) and at in _PLACES):
        raise HeckselectError('Unknown `at`. Use "overall", "mean", "median" or a dict of values.')
    held = at if isinstance(at, Mapping) else {}
    check_keywords(
        "`at`, which takes the variables that this prediction uses", held, reader.variables
    )
    labels = pd.DataFrame(index=range(1))
    if rows.by:
        labels = merge_groups(rows.collect(lambda grouped: grouped.labels))[1]

    def over_pieces(function: Callable[[Piece], T]) -> list[T]:
        pieces = partial(pieces_of, reader, labels, rows.is_given)
        by_part = rows.collect(lambda grouped: list(map(function, pieces(grouped))))
        return [own for part in by_part for own in part]

    if not known:
        known = merge_descriptions(over_pieces(_describe))
    request = Request(
        parameters,
        names,
        known,
        held,
        checks_uniformity=bool(rows.absent),
        is_linear=estimator is None,
    )
    if at in ("mean", "median"):
        continuous = [name for name in reader.variables if name in known and known[name].spread]
        by_piece = over_pieces(partial(_values, continuous, str(at)))
        request = replace(request, centres=_centres(by_piece, len(labels), str(at)))
    found = over_pieces(partial(sum_effects, request))
    if not any(own.n_rows for own in found):
        raise HeckselectError("No row has all the variables that these effects need.")
    n_left_out = sum(own.n_left_out for own in found)
    stepped = {name for name in names if len({own.kind for own in _moves(found, name) if own}) > 1}
    is_partial = bool(rows.absent) or (n_left_out > 0 and not rows.is_given)
    if stepped or (is_partial and not rows.absent):
        request = replace(request, stepped=stepped, checks_uniformity=is_partial)
        found = over_pieces(partial(sum_effects, request))
    if is_partial:
        _refuse_partial_average(found, names, rows.absent)

    skipped = [name for name in names if None in _moves(found, name)]
    names, notes = [name for name in names if name not in skipped], []
    formulas = reader.formulas
    if n_left_out and rows.is_given:
        has_omission = any(design.omission for design in formulas)
        cause = "a missing value or an omitted column" if has_omission else "a missing value"
        notes.append(f"Left out for {cause}: {count(n_left_out)} of `data`.")
    n_rows = sum(own.n_rows for own in found)
    for name in names:
        if (n_moved := sum(own.n_rows for own in _moves(found, name) if own)) < n_rows:
            notes.append(
                f"The effect of `{name}` is averaged over the {count(n_moved)} on which it has a "
                "value."
            )
    if skipped:
        notes += (reasons := _why_skipped(skipped, formulas))
        if wanted is not None or not names:
            raise HeckselectError(" ".join(reasons))
    firsts = [next(filter(None, _moves(found, name))) for name in names]
    if estimator is None:
        effects, errors = _by_delta_method(target, parameters, found, names, len(labels))
    else:
        effects, errors = _by_estimator(estimator, found, names, len(labels))
    if np.isnan(errors).any():
        notes.append(
            "An effect has no standard error if it depends on a parameter that has none. Where "
            "that parameter has no finite estimate, the effect's own value is arbitrary too."
        )
    kinds = {label: own.kind for own in firsts for label in own.labels}
    index = product_index(
        [labels, *target.label_tables, pd.DataFrame({"variable": list(kinds)})], ""
    )
    place = _PLACES[at] if isinstance(at, str) else ", ".join(f"{k} = {v}" for k, v in at.items())
    is_weighted = len(set().union(*(own.weights for own in found))) > 1
    header = (
        ("On:", target.description),
        ("At:", place or _PLACES["overall"]),
        ("Averaged:", f"over {count(n_rows)}, {'weighted' if is_weighted else 'unweighted'}"),
    )
    return MarginalEffects(
        pd.Series(effects.ravel(), index, name="estimate"),
        pd.Series(errors.ravel(), index, name="std_err"),
        kinds,
        Summary("Marginal effects", alerts=alerts, left=header, notes=tuple(notes)),
        parameters.df,
    )


def _names(reader: Reader, wanted: Any) -> list[str]:
    if wanted is None:
        unlisted = {*reader.shrunken, *reader.unlisted}
        if not (names := [name for name in reader.variables if name not in unlisted]):
            raise HeckselectError(
                f'which="{reader.target.which}" depends on no variable in this model.'
            )
        return names
    names = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
    if unused := [n for n in names if n in reader.regressors and n not in reader.variables]:
        raise HeckselectError(
            f'{listing(unused)} does not enter the "{reader.target.name}" prediction, so it has no '
            "effect on it. Choose another with `which`."
        )
    check_keywords("`variables`", names, reader.variables)
    if not names:
        raise HeckselectError("`variables` is empty. Leave it out to get every variable's effect.")
    return list(dict.fromkeys(names))


def _describe(piece: Piece) -> dict[str, Variable]:
    return describe_variables(piece.formulas, piece.table, piece.rows) if piece.rows.any() else {}


def _values(names: Sequence[str], kind: str, piece: Piece) -> tuple[int, dict[str, Floats]]:
    """Each variable's values over their weights. For a mean, their own mean stands for them."""
    found = {}
    for name in names:
        values = piece.table[name].numbers("the data")
        rows = piece.rows & ~np.isnan(values)
        found[name] = np.stack((values[rows], piece.weights[rows]))
        if kind == "mean" and rows.any():
            total = piece.weights[rows].sum()
            found[name] = np.array([[values[rows] @ piece.weights[rows] / total], [total]])
    return piece.group, found


def _centres(
    by_piece: Sequence[tuple[int, dict[str, Floats]]], n_groups: int, kind: str
) -> list[dict[str, float]]:
    centres: list[dict[str, float]] = [{} for _ in range(n_groups)]
    for group, own in enumerate(centres):
        for name in by_piece[0][1]:
            values, weights = np.hstack(
                [part[name] for number, part in by_piece if number == group]
            )
            if not len(values):
                raise HeckselectError(f"`{name}` is missing on every row, so it has no {kind}.")
            if kind == "mean":
                own[name] = float(np.average(values, weights=weights))
            else:
                own[name] = float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
    return centres


def _moves(found: Sequence[Found], name: str) -> list[Moved | None]:
    return [own.moved[name] for own in found if own.moved]


def _by_delta_method(
    target: Target,
    parameters: Parameters,
    found: Sequence[Found],
    names: Sequence[str],
    n_groups: int,
) -> Floats:
    """The effects and their errors, as (2, groups, domains, classes, effects)."""
    firsts = [next(filter(None, _moves(found, name))) for name in names]
    by_group: list[list[Found]] = [[] for _ in range(n_groups)]
    for own in found:
        by_group[own.group].append(own)
    return np.stack([_estimates(target, parameters, own, names, firsts) for own in by_group], 1)


def _by_estimator(
    estimator: Estimator, found: Sequence[Found], names: Sequence[str], n_groups: int
) -> Floats:
    """The same. A group with no prediction has NaN."""
    present = [own for own in found if own.moved]
    moved = (own.moved[name] for own in present for name in names)
    estimates = estimator([own.move for own in moved if own and own.move])
    by_group = np.moveaxis(estimates.reshape(2, len(present), -1, *estimates.shape[2:]), 2, -1)
    whole = np.full((2, n_groups, *by_group.shape[2:]), np.nan)
    whole[:, [own.group for own in present]] = by_group
    return whole


def _estimates(
    target: Target,
    parameters: Parameters,
    found: Sequence[Found],
    names: Sequence[str],
    examples: Sequence[Moved],
) -> Floats:
    """One group's effects and their errors, as (2, domains, classes, effects)."""
    by_domain = []
    for i, k in enumerate(target.domains):
        prediction, columns = DomainPrediction(target, parameters, k), []
        for name, example in zip(names, examples, strict=True):
            moves = [own for own in _moves(found, name) if own]
            values, gradients = added([own.by_domain[i] for own in moves or [example]])
            weight = sum(own.weight for own in moves) or np.nan  # a group may have no prediction
            errors = prediction.errors(values.ravel(), gradients).reshape(values.shape)
            columns.append(np.stack((values.T, errors.T)) / weight)
        by_domain.append(np.dstack(columns))
    return np.stack(by_domain, axis=1)


def _refuse_partial_average(
    found: Sequence[Found], names: Sequence[str], absent: Sequence[str]
) -> None:
    """The rows with a prediction do not stand for the population.

    That cannot matter to an effect that is the same on every row, such as a plain slope.
    """

    def varies(name: str) -> bool:
        moves = [own for own in _moves(found, name) if own]
        if not all(own.is_uniform for own in moves):
            return True
        means = [own.by_domain[0].values / own.weight for own in moves]
        return not all(np.allclose(own, means[0], rtol=1e-6, atol=0) for own in means)

    if not (names := list(filter(varies, names))):
        return
    if absent:
        fault = f"The reference lacks {listing(absent)}"
    else:
        cause, n_rows = (
            next(own.cause for own in found if own.cause),
            sum(own.n_left_out for own in found),
        )
        fault = f"In the outcome equation, {cause} on {count(n_rows, 'unselected row')}"
    raise HeckselectError(
        f"{fault}, so the effect of {listing(names)} cannot be averaged over the population. Say "
        "which rows are meant with `data=`, such as the selected ones, or hold that variable at "
        "a value with `at`."
    )


def _why_skipped(names: Sequence[str], designs: Sequence[FormulaDesign]) -> list[str]:
    reasons = []
    if tied := [name for name in names if any(design.is_tied(name) for design in designs)]:
        reasons.append(
            f"No effect is given for {listing(tied)}: moving it alone needs the coefficient of an "
            "omitted column. Holding other variables with `at`, or passing `data`, may help."
        )
    if others := [name for name in names if name not in tied]:
        reasons.append(
            f"No effect is given for {listing(others)}: it is a date or has no value, or a term "
            "is undefined when it moves. Holding it at a value with `at` may help."
        )
    return reasons
