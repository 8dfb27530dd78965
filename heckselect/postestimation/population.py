"""The mean of a prediction over a population, with an error that counts its sampling too.

With W_g the weight of group g and μ_g its mean of the prediction h, row i moves that mean by

    w_i (t_i + u_i),   t_i = 1[i in g] (h_i − μ_g)/W_g,   u_i = G_g A⁻¹ ψ_i,

where G_g is the gradient of μ_g in θ. The variance of Σwu is the delta method's, from whatever
covariance the fit has. That of Σwt, and the covariance of the two, come from the fit's design.
"""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from heckselect.design.blocks import Block, Sums, add
from heckselect.design.sources import LocalRows
from heckselect.errors import HeckselectError, check_keywords, count, listing, warn
from heckselect.estimation.covariance import Scores, influence_map, score_variance
from heckselect.estimation.fit import Fit
from heckselect.estimation.scales import Reporting
from heckselect.numerics.mixed import DesignMatrix, Mixed, dense, stack_scaled
from heckselect.numerics.threads import threaded_map
from heckselect.numerics.types import Floats, Integers
from heckselect.postestimation.changes import held_at
from heckselect.postestimation.delta import Designs, DomainPrediction, Reader
from heckselect.postestimation.functions import estimate_table, profile_of
from heckselect.postestimation.groups import (
    AveragedRows,
    Grouped,
    merge_groups,
    places_among,
    product_index,
)
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.prediction import Target

_KEY = "average"
NO_ERROR = (
    "An average has no standard error if it depends on a parameter that has none: see `flags`."
)


class NoRowsError(HeckselectError):
    """There is nothing to average."""


class GroupSums(NamedTuple):
    """Groups are the first axis, and quantities the second. v is w² over any repeats."""

    weight: Floats  # Σw, as a column
    total: Floats  # Σwh
    gradient: Floats  # of Σwh, in all the parameters and λs
    spread: Floats  # (groups, quantities, 3): Σv, Σvh and Σvh²


class PartSums(NamedTuple):
    labels: pd.DataFrame
    sums: GroupSums
    n_left_out: int
    by_row: Floats | None  # h, (quantities, rows), where it was to be kept


# From the rows, the parameters' values, and whether to keep h.
Summer = Callable[[Grouped, Floats, bool], PartSums]


@dataclass(frozen=True)
class Means:
    """Everything is (groups, quantities)."""

    labels: pd.DataFrame
    values: Floats
    gradients: Floats  # with a last axis over the parameters and λs
    weights: Floats
    own_variances: Floats  # of Σwt, if the rows are independent
    by_row: Floats | None


def average(
    reader: Reader,
    parameters: Parameters,
    rows: AveragedRows,
    at: Mapping[str, Any] | None,
    fit: Fit | None,
    alpha: float,
) -> pd.DataFrame:
    """`fit` is None unless the rows are its own."""
    target, settings = reader.target, read_settings(at, reader, rows)
    summer = partial(_part_sums, reader, parameters, settings, rows.is_given)
    is_by_regressors = all(
        isinstance(own, str) and own in reader.regressors for own in rows.by.values()
    )
    # The model says that ψ has mean zero given the regressors, so t and u are then uncorrelated.
    if fit is not None and fit.cov_type in ("nonrobust", "opg") and is_by_regressors:
        is_plain = rows.weights is None and rows.regime is None and fit.sampling is None
        fit = None if is_plain else fit
    means = find_means(summer, parameters, rows, keeps_rows=fit is not None)
    n_labels = max(len(target.labels), 1)
    shape = len(means.labels), len(settings), len(target.domains), n_labels
    values, gradients = means.values.reshape(shape), means.gradients.reshape(*shape, -1)
    delta = np.empty(shape)
    for i, k in enumerate(target.domains):
        prediction = DomainPrediction(target, parameters, k)
        own = gradients[:, :, i][..., prediction.positions].reshape(-1, len(prediction.positions))
        delta[:, :, i] = prediction.errors(values[:, :, i].ravel(), own).reshape(
            delta[:, :, i].shape
        )
    errors = total_errors(means, delta.ravel(), summer, parameters, rows, fit)

    if np.isnan(errors).any():
        warn(NO_ERROR)
    gradients = means.gradients.reshape(len(errors), -1)

    def along_walk(points: Floats) -> Floats:
        if target.is_index:
            return means.values.ravel() + (points - parameters.values) @ gradients.T
        return means_at(summer, rows, points)

    return estimate_table(
        means.values.ravel(),
        errors,
        average_index(means.labels, settings, at, target),
        alpha,
        df=parameters.df,
        bounds=target.bounds,
        profile=profile_of(parameters, along_walk, errors, gradients),
    )


def average_index(
    groups: pd.DataFrame,
    settings: list[dict[str, Any]],
    at: Mapping[str, Any] | None,
    target: Target,
) -> pd.Index:
    """By group, by the variables that `at` gives several values, by domain and by class."""
    varied = pd.DataFrame(settings)[[name for name, own in (at or {}).items() if np.ndim(own)]]
    return product_index([groups, varied, *target.label_tables], lone=target.name)


def read_settings(at: Any, reader: Reader, rows: AveragedRows) -> list[dict[str, Any]]:
    """Every combination of the values that `at` lists. They must include any absent variable."""
    settings = _settings(at, reader.variables)
    refuse_absent(reader, rows, held=settings[0])
    return settings


def refuse_absent(reader: Reader, rows: AveragedRows, held: Collection[str]) -> None:
    if absent := [name for name in rows.absent if name in reader.variables and name not in held]:
        raise HeckselectError(
            f"The reference lacks {listing(absent)}, so this prediction cannot be averaged over "
            "it. Add that variable, hold it at a value with `at`, or pass other rows as `data`."
        )


def _settings(at: Any, variables: Sequence[str]) -> list[dict[str, Any]]:
    if at is None:
        return [{}]
    if not isinstance(at, Mapping):
        raise HeckselectError('`at` is a dict of values, such as {"age": 40} or {"age": [30, 40]}.')
    check_keywords("`at`, which takes the variables that this prediction uses", at, variables)
    choices = [list(own) if np.ndim(own) else [own] for own in at.values()]
    if not all(choices):
        raise HeckselectError("`at` needs at least one value for each of its variables.")
    return [dict(zip(at, values, strict=True)) for values in itertools.product(*choices)]


def find_means(
    summer: Summer, parameters: Parameters, rows: AveragedRows, *, keeps_rows: bool
) -> Means:
    keeps_rows = keeps_rows and isinstance(rows.source, LocalRows)
    parts = rows.collect(lambda grouped: summer(grouped, parameters.values, keeps_rows))
    labels, sums = _merged(parts)
    if not sums.weight.any():
        raise NoRowsError("No row has all the variables that this average needs.")
    if n_left_out := sum(part.n_left_out for part in parts):
        warn(f"The average leaves out {count(n_left_out)} of `data` with no prediction.")
    values = sums.total / sums.weight
    of_ones, of_values, of_squares = np.moveaxis(sums.spread, -1, 0)
    variances = (of_squares - values * (2 * of_values - values * of_ones)).clip(0) / sums.weight**2
    gradients = sums.gradient / sums.weight[..., None]
    return Means(labels, values, gradients, sums.weight, variances, parts[0].by_row)


def means_at(summer: Summer, rows: AveragedRows, points: Floats) -> Floats:
    """The means under other values of the parameters, as (points, means)."""
    by_part = rows.collect(lambda grouped: [summer(grouped, point, False) for point in points])
    merged = (_merged(parts)[1] for parts in zip(*by_part, strict=True))
    return np.array([(sums.total / sums.weight).ravel() for sums in merged])


def _merged(parts: Sequence[PartSums]) -> tuple[pd.DataFrame, GroupSums]:
    places, labels = merge_groups([part.labels for part in parts])
    sums = GroupSums(*(np.zeros((len(labels), *own.shape[1:])) for own in parts[0].sums))
    for own, part in zip(places, parts, strict=True):
        for total, piece in zip(sums, part.sums, strict=True):
            total[own] += piece
    return labels, sums


def total_errors(
    means: Means,
    delta: Floats,
    summer: Summer,
    parameters: Parameters,
    rows: AveragedRows,
    fit: Fit | None,
) -> Floats:
    """From the delta method's errors. With no `fit`, the rows are independent of the estimates."""
    if fit is None:
        return np.sqrt(delta**2 + means.own_variances.ravel())

    def terms(grouped: Grouped) -> Floats:
        """Each row's group, and its t."""
        by_row = means.by_row
        if by_row is None:
            by_row = summer(grouped, parameters.values, True).by_row
        is_counted = grouped.weights > 0
        groups = np.append(places_among(grouped.labels, means.labels), 0)[grouped.codes]
        shares = grouped.weights / np.where(is_counted, grouped.part.rows.row_weights, 1)
        deviations = (by_row - means.values.T[:, groups]) / means.weights.T[:, groups]
        return np.vstack((groups, np.where(is_counted, np.nan_to_num(deviations) * shares, 0)))

    sample, found, n_means = rows.attach(fit.sample, _KEY, terms), fit.estimate, len(delta)
    on_theta = np.nan_to_num(means.gradients.reshape(n_means, -1)) @ Reporting(sample).jacobian(
        found.ancillary
    )
    projection = on_theta @ influence_map(sample, found)
    is_few = n_means <= sample.layout.size  # u itself is then shorter than ψ
    scores = partial(
        _joint_scores, found.equations.scores, projection if is_few else None, len(means.labels)
    )
    joint = dense(score_variance(sample, scores, fit.sampling, n_direct=n_means))
    leading, direct = slice(len(joint) - n_means), slice(len(joint) - n_means, None)
    to_u = np.eye(n_means) if is_few else projection
    of_u = np.vecdot(to_u @ joint[leading, leading], to_u)
    across, of_t = np.vecdot(to_u, joint[direct, leading]), joint.diagonal()[direct].clip(0)
    # Where the fit's own covariance is not the sandwich, the correlation must still be valid.
    across *= np.minimum(delta / np.sqrt(np.where(of_u > 0, of_u, np.inf)), 1)
    bound = delta * np.sqrt(of_t)
    return np.sqrt(delta**2 + of_t + 2 * across.clip(-bound, bound))


def _joint_scores(
    scores: Scores, projection: Floats | None, n_groups: int, block: Block
) -> DesignMatrix:
    """u or ψ, and then each group's t."""
    leading = scores(block) if projection is None else projection @ scores(block)
    groups, terms = block.extras[_KEY][0].astype(np.intp), block.extras[_KEY][1:]
    n_quantities, n_rows = terms.shape
    direct: DesignMatrix = terms
    if n_groups > 1:
        places = (n_quantities * groups[:, None] + np.arange(n_quantities)).ravel()
        starts, size = n_quantities * np.arange(n_rows + 1), n_groups * n_quantities
        entries = sparse.csc_array((terms.T.ravel(), places, starts), (size, n_rows))
        direct = Mixed(entries, np.zeros((0, n_rows)), np.arange(size), np.arange(0))
    ends, ones = np.cumsum([0, len(leading), len(direct)]), np.ones(n_rows)
    pieces = [(slice(*ends[:2]), leading, ones), (slice(*ends[1:]), direct, ones)]
    return stack_scaled(ends[-1], n_rows, pieces)


def _part_sums(
    reader: Reader,
    parameters: Parameters,
    settings: Sequence[Mapping[str, Any]],
    is_given: bool,
    grouped: Grouped,
    values: Floats,
    keeps_rows: bool,
) -> PartSums:
    """The quantities are each setting's domains, and within a domain its labels."""
    target, source, is_wanted = reader.target, grouped.part.source, grouped.weights > 0
    if any(settings):
        source, indices = reader.as_table(source)
        reader = replace(reader, indices=indices)
    tables = [held_at(source, setting) if setting else source for setting in settings]
    designs = [Designs.bind(target, reader.indices, own, strict=is_given) for own in tables]
    valid = np.logical_and.reduce([is_wanted, *(own.valid for own in designs)])
    if (left_out := is_wanted & ~valid).any() and not is_given:
        refuse_incomplete(reader, source, settings[0], left_out, valid)
    variants = replace(parameters, values=values).variants(is_linear=target.is_index)
    evaluators = [
        partial(_predicted, own, [DomainPrediction(target, variant, k) for variant in variants])
        for own in designs
        for k in target.domains
    ]
    pieces = designs[0].pieces(valid, target.layout.n_indices)
    n_labels = max(len(target.labels), 1)
    return sum_by_group(
        evaluators, n_labels, len(values), grouped, pieces, int(left_out.sum()), keeps_rows
    )


# From some rows' positions, and their weights by group: h as (labels, rows), and the gradient
# of its weighted sums as (groups, labels, parameters).
Evaluator = Callable[[Integers, Any], tuple[Floats, Floats]]


def sum_by_group(
    evaluators: Sequence[Evaluator],
    n_labels: int,
    n_values: int,
    grouped: Grouped,
    pieces: Sequence[Integers],
    n_left_out: int,
    keeps_rows: bool,
) -> PartSums:
    n_groups, n_quantities = len(grouped.labels), len(evaluators) * n_labels
    counts = grouped.part.rows.freq_weights
    by_row = np.full((n_quantities, len(grouped.weights)), np.nan) if keeps_rows else None

    def of_piece(positions: Integers) -> Sums:
        weights = grouped.weights[positions]
        members = weights[None]
        if n_groups != 1:
            entries = weights, grouped.codes[positions], np.arange(len(positions) + 1)
            members = sparse.csc_array(entries, (n_groups, len(positions)))
        found, gradients = zip(*(own(positions, members) for own in evaluators), strict=True)
        h = np.vstack(found)
        if by_row is not None:
            by_row[:, positions] = h
        each = weights if counts is None else weights / counts[positions]
        spread = [members @ (each * power).T for power in (np.ones_like(h), h, h * h)]
        return GroupSums(
            members.sum(axis=1)[:, None], members @ h.T, np.hstack(gradients), np.dstack(spread)
        )

    shape = n_groups, n_quantities
    zeros: Sums = GroupSums(*map(np.zeros, ((n_groups, 1), shape, (*shape, n_values), (*shape, 3))))
    sums = reduce(add, threaded_map(of_piece, pieces), zeros)
    return PartSums(grouped.labels, GroupSums(*sums), n_left_out, by_row)


def _predicted(
    designs: Designs, variants: Sequence[DomainPrediction], positions: Integers, members: Any
) -> tuple[Floats, Floats]:
    (x, z), prediction = designs.take(positions), variants[0]
    values, slopes = DomainPrediction.mean_of(variants, x, z)
    return values, gradient_by_group(prediction, slopes, x, z, members)


def gradient_by_group(
    prediction: DomainPrediction, slopes: Floats, x: DesignMatrix, z: DesignMatrix, members: Any
) -> Floats:
    """As an `Evaluator` gives it, from each row's derivatives in the prediction's arguments."""
    gradient = np.zeros((members.shape[0], slopes.shape[1], len(prediction.parameters.values)))
    if isinstance(members, np.ndarray):
        gradient[0][:, prediction.positions] = prediction.summed_gradient(slopes * members, x, z)
    else:
        for label, own in enumerate(slopes.swapaxes(0, 1)):
            gradient[:, label, prediction.positions] = dense(members @ prediction.by_row(own, x, z))
    return gradient


def refuse_incomplete(
    reader: Reader, source: Any, setting: Mapping[str, Any], left_out: Floats, valid: Floats
) -> None:
    """The rows with no prediction are unselected, so the others do not stand for the population."""
    if setting and not valid.any():
        raise HeckselectError(
            f"The model has no prediction at {dict(setting)!r}: check levels and ranges."
        )
    if reader.target.layout.whole.is_treatment:
        raise HeckselectError(
            f"This outcome has no average: {count(left_out.sum())} have a level or value that its "
            "regime lacks, so they have no prediction. Merge that level with another, or say which "
            "rows are meant with `data=`."
        )
    table = reader.as_table(source)[0]
    gaps = {name: table[name].missing for name in reader.variables if name not in setting}
    missing = [name for name, rows in gaps.items() if rows is not None and rows[left_out].any()]
    cause = "have a level that no selected row has, or a value such as log(0)"
    if reader.target.layout.other_columns.get("exposure"):
        cause += " or an exposure of 0"
    cause = f"lack {listing(missing)}" if missing else cause
    raise HeckselectError(
        f"The population has no average: {count(left_out.sum(), 'unselected row')} {cause}, so "
        "they have no prediction. Say which rows are meant with `data=`, or hold that variable "
        "at a value with `at`."
    )
