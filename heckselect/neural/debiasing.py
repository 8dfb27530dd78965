"""Means of predictions over rows, cross-fitted and debiased, with their standard errors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from heckselect.data.dataset import ByEquation, Regressors
from heckselect.design.blocks import Block, rows_of
from heckselect.estimation.covariance import score_variance
from heckselect.estimation.estimate import ancillary_at, bounded_ancillary
from heckselect.estimation.smearing import SmearingTerms
from heckselect.neural.indices import FittedIndex
from heckselect.neural.influence import FoldModel
from heckselect.neural.inputs import Items
from heckselect.neural.last_layers import LastLayer, TrainedModel
from heckselect.neural.networks import Perceptrons
from heckselect.neural.problem import Problem
from heckselect.numerics.chunks import row_slices
from heckselect.numerics.types import Booleans, Floats, Integers
from heckselect.postestimation.delta import DomainPrediction
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.prediction import Target

_MOST_INFLUENCES = 10_000_000  # numbers that are held at once


class End(NamedTuple):
    """Some rows' inputs, and the factor on their predictions."""

    factor: Floats | float
    inputs: ByEquation[Tensor | None]  # None for an equation that the prediction does not use


@dataclass(frozen=True, kw_only=True)
class Mean:
    """The weighted mean of Σ factor × prediction. One end makes an average, and two an effect."""

    ends: Callable[[Integers], Sequence[End]]  # of the rows at some positions
    positions: Integers
    weights: Floats  # of those rows
    places: Integers | None  # theirs among the fit's rows, unless they come from elsewhere


class _PlugIn(NamedTuple):
    """A mean of the networks' own predictions. Everything has a row for each domain and label."""

    values: Floats
    gradients: Floats  # (folds, …, parameters), padded to the longest fold's
    terms: Floats  # each of the fit's rows' direct part in the error, per unit of its weight
    own_variances: Floats  # from the sampling of rows that are not the fit's


@dataclass(frozen=True)
class Debiaser:
    """For one kind of prediction. It is made for one call, and keeps what its means share."""

    problem: Problem
    folds: Integers
    indices: ByEquation[FittedIndex]
    inputs: ByEquation[Regressors | Items]  # of the fit's rows
    parameters: Parameters
    target: Target

    def estimates(self, means: Sequence[Mean]) -> Floats:
        """The values and the standard errors, as (2, means, domains, labels)."""
        shape = len(self.target.domains), max(len(self.target.labels), 1)
        step = max(_MOST_INFLUENCES // (shape[0] * shape[1] * len(self.folds)), 1)
        found = [self._together(means[i : i + step]) for i in range(0, len(means), step)]
        return np.hstack(found).reshape(2, len(means), *shape)

    @property
    def uses(self) -> ByEquation[bool]:
        return ByEquation(self.target.uses_outcome, self.target.uses_selection)

    @cached_property
    def trained(self) -> TrainedModel:
        units, layout = self.problem.outcome, self.parameters.layout
        f, g = map(_last_layer, self.indices, self.inputs)
        heads = f.heads.copy()
        heads[:, :, 0] -= units.center
        ancillary = self.parameters.values[: layout.size].copy()
        ancillary[layout.shared] /= units.spread
        layers = ByEquation(replace(f, heads=heads / units.spread), g)
        return TrainedModel(self.problem, layers, self.folds, ancillary)

    @cached_property
    def _models(self) -> list[FoldModel]:
        n_inputs = ByEquation(*map(_n_inputs, self.indices))
        folds = np.unique(self.trained.scored_by)
        return [FoldModel(self.trained, int(fold), n_inputs) for fold in folds[folds >= 0]]

    @cached_property
    def _held_out(self) -> Floats:
        """The rows' weights, or 0."""
        return self.trained.rows.row_weights * (self.trained.scored_by >= 0)

    def _together(self, means: Sequence[Mean]) -> Floats:
        plug_ins = [self._plug_in(mean) for mean in means]
        values = np.concatenate([own.values for own in plug_ins])
        if self._lacks_error:  # then nothing tells the networks' error from the selection either
            return np.stack((values, np.full_like(values, np.nan)))
        gradients = np.concatenate([own.gradients for own in plug_ins], axis=1)
        influences = np.zeros((len(values), len(self.folds)))
        if self.target.smearing is not None:  # every value is proportional to its factor
            of_rows, of_parameters = self._smearing
            influences += np.nan_to_num(values)[:, None] * of_rows
            gradients += np.nan_to_num(values)[:, None] * of_parameters[:, None]
        # The blocks' weights have mean 1, and the held-out rows stand for all.
        scale = self.trained.rows.used.sum() / self._held_out.sum()
        for model, own in zip(self._models, gradients, strict=True):
            own = own[:, : model.layout.size]
            for positions, found in model.influences(own, self._is_estimated(model)):
                influences[:, positions] += scale * found
        corrections = influences @ self._held_out
        variances = self._variances(influences, np.vstack([own.terms for own in plug_ins]))
        variances += np.concatenate([own.own_variances for own in plug_ins])
        errors = np.where(np.isnan(values), np.nan, np.sqrt(variances))
        return np.stack((values + corrections, errors))

    def _variances(self, influences: Floats, terms: Floats) -> Floats:
        """Of the held-out rows' total of the two, under the fit's design."""
        sample, size = self.problem.sample, len(terms)
        held_out = sample.blocks.apply(lambda own: rows_of(own, self._held_out[own.positions] > 0))
        scores = partial(_of_block, np.vstack((influences, terms)))
        joint = score_variance(sample.with_blocks(held_out), scores, self.trained.clusters(), size)
        of_each, across = joint.diagonal().reshape(2, size), joint.diagonal(size)
        return (of_each.sum(axis=0) + 2 * across).clip(min=0)

    # Which parameters bear on the prediction

    @property
    def _is_first_step(self) -> bool:
        """Whether the prediction needs only the estimator's first step, and so no ρ."""
        if self.problem.method == "pooled":
            return not self.target.uses_selection
        return self.problem.method != "mle" and not self.target.uses_outcome

    @property
    def _lacks_error(self) -> bool:
        layout = self.parameters.layout
        is_unknown = np.isnan(self.parameters.errors[: layout.size]) & self.trained.free(layout)
        return not self._is_first_step and bool(is_unknown[layout.rho].any())

    def _is_estimated(self, model: FoldModel) -> Booleans:
        layout, is_estimated = model.layout, self.trained.free(model.layout)
        if self._is_first_step:
            second = [layout.gamma] if self.target.uses_outcome else [layout.beta, layout.shared]
            for part in (*second, layout.rho):
                is_estimated[part] = False
        return is_estimated

    # The networks' own predictions

    def _plug_in(self, mean: Mean) -> _PlugIn:
        """A row of the fit takes the fold that held it out. Any other takes the mean of all."""
        positions, weights, places, models = mean.positions, mean.weights, mean.places, self._models
        if places is None:
            parts = np.full((len(models), len(positions)), 1 / len(models))
        else:
            is_held_out = self._held_out[places] > 0
            positions, weights, places = (own[is_held_out] for own in (positions, weights, places))
            parts = np.array([self.trained.scored_by[places] == own.fold for own in models])
        size = len(self.target.domains) * max(len(self.target.labels), 1)
        shares, by_row = weights / weights.sum(), np.zeros((size, len(positions)))
        batch_size = min(index.batch_size for index in self.indices)
        gradients = np.zeros((len(models), size, self._width))
        for rows in row_slices(len(positions), batch_size) if len(positions) else ():
            for end in mean.ends(positions[rows]):
                for model, gradient, part in zip(models, gradients, parts, strict=True):
                    values, own = self._predict(model, end, shares[rows])
                    gradient[:, : model.layout.size] += own
                    by_row[:, rows] += part[rows] * values
        values = by_row @ shares if len(positions) else np.full(size, np.nan)
        deviations, terms = (by_row - values[:, None]) * shares, np.zeros((size, len(self.folds)))
        if places is None:
            return _PlugIn(values, gradients, terms, (deviations**2).sum(axis=1))
        terms[:, places] = deviations / self._held_out[places]
        return _PlugIn(values, gradients, terms, np.zeros(size))

    @property
    def _width(self) -> int:
        return max(model.layout.size for model in self._models)

    def _predict(self, model: FoldModel, end: End, shares: Floats) -> tuple[Floats, Floats]:
        """One fold's predictions times the end's factor, and the gradient of their mean."""
        layout, units = model.layout, self.problem.outcome
        # The columns are linear in the features, so only the indices need a value on each row.
        to_x, to_z = (own.matrix for own in model.columns)
        of_f, of_g = (
            np.zeros((own.matrix.shape[1], len(shares)))
            if batch is None
            else _features(index, batch, model.fold)
            for own, index, batch in zip(model.columns, self.indices, end.inputs, strict=True)
        )
        f = units.center + units.spread * to_x[: layout.n_indices] @ of_f
        by_domain, gradients = [], []
        for k in self.target.domains:
            prediction = DomainPrediction(self.target, self.parameters, k)
            values, slopes = prediction.with_gradient(np.vstack((f, to_z[k] @ of_g)))
            gradient = np.zeros((len(values), layout.size))
            # The slopes are in each f, in g, and then in the shared parameters and ρ_k.
            by_f, (by_g,), by_rest = np.split(
                slopes * (end.factor * shares), layout.n_indices + np.arange(2)
            )
            by_x, by_z = units.spread * by_f @ of_f.T @ to_x.T, by_g @ of_g.T @ to_z.T
            parts = *by_x, by_z, by_rest.sum(axis=-1).T
            gradient[:, layout.positions_by_domain[k]] = np.hstack(parts)
            gradient[:, layout.shared.start :] = gradient[:, layout.shared.start :] @ self._by_theta
            by_domain.append(end.factor * values)
            gradients.append(gradient)
        return np.vstack(by_domain), np.vstack(gradients)

    @cached_property
    def _by_theta(self) -> Floats:
        """The Jacobian of the reported shared parameters and correlations in the equations' own."""
        layout = self.parameters.layout
        theta = self.trained.theta(layout)
        if self.problem.method == "twostep":
            found = bounded_ancillary(theta[0], theta[1:], np.eye(len(theta)))
        else:
            found = ancillary_at(layout, theta)
        jacobian = found.jacobian[: layout.size].copy()
        jacobian[layout.shared] *= self.problem.outcome.spread
        return jacobian

    @cached_property
    def _smearing(self) -> tuple[Floats, Floats]:
        """Each row's direct influence on log κ = log S − σ²/2, and each fold's gradient of that."""
        spread, reported = self.problem.outcome.spread, self.parameters
        of_rows, gradients = (
            np.zeros((2, len(self.folds))),
            np.zeros((len(self._models), self._width)),
        )
        for model, gradient in zip(self._models, gradients, strict=True):
            layout, is_pool = model.layout, self.problem.method == "pooled"
            values = np.r_[np.zeros(layout.shared.start), reported.values]
            terms = SmearingTerms(layout, spread, self.trained.theta(layout), values, is_pool)
            total, _, by_coefficients, by_lambda = model.all_blocks.total(terms.sums)
            gradient[: layout.size] = by_coefficients / total
            gradient[layout.rho] = spread * by_lambda / total  # 0 in a pool
            gradient[layout.shared.start : layout.size] -= reported.values[0] * self._by_theta[0]
            for block in model.blocks(self.trained.scored_by == model.fold):
                for _, rows, smeared, _ in terms.by_domain(block):
                    of_rows[:, block.positions[rows]] += smeared, np.ones_like(smeared)
        smeared, memberships = of_rows / (of_rows @ self._held_out)[:, None]
        return smeared - memberships, gradients


def _n_inputs(index: FittedIndex) -> int:
    return 0 if index.scaling is None else len(index.scaling.center)


def _n_added(index: FittedIndex) -> int:
    """The built-in network's features start with its inputs, and the user's own need them too."""
    return 0 if isinstance(index.extractor, Perceptrons) else _n_inputs(index)


def _features(index: FittedIndex, batch: Tensor, fold: int) -> Floats:
    found = index.features(batch, fold)
    return (
        np.vstack((found[:1], batch.numpy(force=True).T, found[1:])) if _n_added(index) else found
    )


def _last_layer(index: FittedIndex, inputs: Regressors | Items) -> LastLayer:
    def chunks(fold: int, positions: Integers) -> Iterator[Floats]:
        return (_features(index, batch, fold) for batch in index.batches(inputs, positions))

    heads = np.insert(index.heads, np.ones(_n_added(index), dtype=int), 0, axis=2)
    return LastLayer(chunks, heads, index.is_linear)


def _of_block(values: Floats, block: Block) -> Floats:
    return values[:, block.positions]
