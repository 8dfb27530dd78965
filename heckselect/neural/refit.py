"""σ and ρ with honest errors: the linear model, fitted to held-out indices and directions.

A network has fitted its own training rows, so the estimate scores no row with a network that saw
it. Each row's columns come from the fold that held it out, and all folds are pooled. The
covariance is the sandwich plus bb', where b estimates the bias that is left.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from heckselect.data.arrays import ArrayColumns, ArrayDesign
from heckselect.data.dataset import ByEquation, Dataset, Regressors
from heckselect.design.building import BlockBuilder
from heckselect.design.sample import Sample, build_sample
from heckselect.errors import HeckselectError, count
from heckselect.estimation.covariance import Clusters, influence_map, theta_covariance
from heckselect.estimation.estimate import Estimate
from heckselect.estimation.methods import estimate
from heckselect.estimation.options import FitOptions
from heckselect.estimation.report import conditioned_covariance, report
from heckselect.estimation.scales import reported_log_likelihood
from heckselect.neural.directions import (
    TrainedModel,
    equation_rows,
    fold_directions,
    leading_directions,
)
from heckselect.numerics.threads import numerics
from heckselect.numerics.types import Booleans, Floats, Integers
from heckselect.postestimation.inference import Parameters

_DIRECTION_ROWS = 12_000
_MOST_DIRECTIONS = 16
_ROWS_PER_DIRECTION, _LEAST_ROWS_PER_COEFFICIENT = 25, 5
_COLLINEAR = 1e-11  # a variance of standardised columns that float32 rounding could make


class Refitted(NamedTuple):
    ancillary: Parameters  # σ, each ρ and each λ
    heads: ByEquation[Floats]  # f's are in the outcome's own units
    llf: float
    n_rows: int
    n_clusters: int | None


class Refit(TrainedModel):
    """The linear model in what the trained networks make of the held-out rows."""

    @property
    def is_linear(self) -> bool:
        return all(layer.is_linear for layer in self.layers)

    @property
    def scored_by(self) -> Integers:
        """The fold that gives each row its columns, or −1. Plain inputs need no holding out."""
        return np.where(self.dataset.rows.used, 0, -1) if self.is_linear else self.folds

    @property
    def n_folds(self) -> int:
        return len(self.layers.outcome.heads)

    @numerics
    def fit(
        self, fixed_rho: Floats | None, clusters: Integers | None, rng: np.random.Generator
    ) -> Refitted:
        """Raises HeckselectError where the held-out rows cannot give an estimate."""
        dataset = _restricted(self.dataset, self.scored_by >= 0)
        maps, columns = [], []
        for layer, raw, valid in zip(
            self.layers, self._maps(dataset, rng), equation_rows(dataset.rows), strict=True
        ):
            values = layer.by_row(raw, np.where(valid, self.scored_by, -1))
            whitener = _whitener(values[:, valid])
            maps.append(whitener @ raw)
            columns.append(whitener @ values)
        sample = build_sample(
            _with_columns(dataset, *columns), type(self.sample.family), truncated=False
        )
        if sample.family != self.sample.family:
            raise HeckselectError("A class of the outcome has no held-out rows.")

        try:
            found = estimate(sample, FitOptions(self.method, fixed_rho=fixed_rho))
        except HeckselectError as error:
            raise HeckselectError(
                "On the held-out rows, g either separates a domain or adds nothing to f."
            ) from error
        if not found.converged or found.log_likelihood is None:
            raise HeckselectError("The held-out likelihood has no maximum that could be found.")
        by_cluster = None if clusters is None else _clusters(clusters, dataset.rows.used)
        covariance = theta_covariance(sample, found, "HC0", by_cluster)
        if not self.is_linear:
            bias = self._bias(sample, found, maps)
            covariance = covariance + np.outer(bias, bias)
        reported = report(sample, found, conditioned_covariance(sample.layout, found, covariance))
        tail, status = sample.layout.shared.start, reported.status
        if any(position < sample.layout.beta.stop for position in status):
            raise HeckselectError("On the held-out rows, f separates a class from the others.")
        parts, (f_map, g_map) = sample.layout.split(reported.values), maps
        covariance = Parameters(
            sample.layout, reported.values, reported.errors, reported.uncertainty, status
        ).covariance
        ancillary = Parameters.of_reported(
            replace(sample.layout, outcome_columns=(), selection_columns=()),
            reported.values[tail:],
            covariance[tail:, tail:],
            {position - tail: label for position, label in status.items() if position >= tail},
        )
        return Refitted(
            ancillary,
            heads=ByEquation(parts.beta @ f_map, parts.gamma @ g_map),
            llf=reported_log_likelihood(sample, found.log_likelihood),
            n_rows=int(sample.totals.counts.all),
            n_clusters=None if by_cluster is None else by_cluster.size,
        )

    def _bias(self, sample: Sample, found: Estimate, maps: list[Floats]) -> Floats:
        """The size of the second-order bias that the networks' error leaves in θ: A⁻¹ Σψ.

        On held-out rows that error inflates σ and shrinks ρ, by more than a standard error when
        there are many inputs. On training rows, whose noise was fitted, it pulls the other way.
        So the Newton step from the held-out estimate to the training rows' one measures it.
        """
        rows = self.dataset.rows
        if self.n_folds > 1:  # the next fold's network trained on the row
            trained_by = np.where(rows.used, (self.folds + 1) % self.n_folds, -1)
        else:  # the one network trained on the rows that it did not hold out
            trained_by = np.where(rows.used & (self.folds < 0), 0, -1)
        columns = [
            layer.by_row(own, np.where(valid, trained_by, -1))
            for layer, own, valid in zip(self.layers, maps, equation_rows(rows), strict=True)
        ]
        dataset = _with_columns(_restricted(self.dataset, trained_by >= 0), *columns)
        _, y = self.sample.family.encode(self.dataset.response, dataset.outcome_name)
        builder = BlockBuilder(dataset, sample.layout, y[dataset.rows.selected[rows.selected]])
        blocks = builder.conditioned(sample.basis).blocks
        trained, scores = sample.with_blocks(blocks), found.equations.scores
        (score,) = trained.blocks.total(lambda block: (block.weigh(scores(block)).sum(1),))
        return influence_map(sample, found) @ score * (sample.weight / trained.weight)

    def _maps(self, held_out: Dataset, rng: np.random.Generator) -> list[Floats]:
        """For f and for g, each fold's map from its features to 1, the indices and directions."""
        identities = [
            np.tile(np.eye(layer.heads.shape[2]), (self.n_folds, 1, 1)) for layer in self.layers
        ]
        if self.is_linear:
            return identities
        limits, rows = self._direction_limits(held_out), self.dataset.rows
        by_fold = []
        for fold in range(self.n_folds):
            training = rng.permutation((rows.used & (self.folds != fold)).nonzero()[0])
            # Where few rows are selected, a plain sample would hold too few of them.
            last = rows.selected[training].cumsum().searchsorted(_DIRECTION_ROWS // 3)
            positions = np.sort(training[: max(last, _DIRECTION_ROWS)])
            by_fold.append(fold_directions(self, fold, positions))
        maps, by_equation = [], zip(*by_fold, strict=True)
        for layer, identity, found, most in zip(
            self.layers, identities, by_equation, limits, strict=True
        ):
            directions = leading_directions(found, most)
            own = np.concatenate((identity[:, :1], layer.heads, directions), axis=1)
            maps.append(identity if layer.is_linear else own)
        return maps

    def _direction_limits(self, held_out: Dataset) -> list[int]:
        """The most directions for f and for g. Too few rows even for the indices is an error."""
        rows, layout = held_out.rows, self.sample.layout
        smallest = min(min(len(own), rows.used.sum() - len(own)) for own in rows.members)
        per_index = rows.selected.sum() // layout.n_indices
        n_for_g = len(layout.domains) + 2
        return [
            self._limit(
                per_index, layout.n_indices + n_for_g, "selected rows for each outcome index"
            ),
            self._limit(smallest, n_for_g, "rows in or outside the smallest domain"),
        ]

    def _limit(self, n_rows: int, n_coefficients: int, which_rows: str) -> int:
        if n_rows < _LEAST_ROWS_PER_COEFFICIENT * n_coefficients:
            advice = " Use `folds=5`, which holds every row out in turn."
            raise HeckselectError(
                f"There are too few held-out {which_rows}: {count(n_rows)} for {n_coefficients} "
                f"coefficients.{advice if self.n_folds == 1 else ''}"
            )
        return min(_MOST_DIRECTIONS, max(2, n_rows // _ROWS_PER_DIRECTION))


def _restricted(dataset: Dataset, kept: Booleans) -> Dataset:
    old = dataset.rows
    members = tuple(positions[kept[positions]] for positions in old.members)
    rows = replace(old, used=kept, selected=old.selected & kept, members=members)
    return replace(dataset, response=dataset.response[kept[old.selected]], rows=rows)


def _whitener(values: Floats) -> Floats:
    """A map from columns that start with a 1 to a 1 and uncorrelated columns, none redundant."""
    mean = values.mean(axis=1)
    centered = values - mean[:, None]
    covariance = centered @ centered.T / values.shape[1]
    varies = covariance.diagonal() > _COLLINEAR * mean**2
    scales = varies / np.sqrt(np.where(varies, covariance.diagonal(), 1))
    variances, axes = np.linalg.eigh(covariance * np.outer(scales, scales))
    kept = variances > _COLLINEAR
    whitener = (axes[:, kept] / np.sqrt(variances[kept])).T * scales
    whitener[:, 0] = -whitener @ mean
    return np.vstack((np.eye(1, len(mean)), whitener))


def _with_columns(dataset: Dataset, x: Floats, z: Floats) -> Dataset:
    def regressors(values: Floats, valid: Booleans) -> Regressors:
        names = ("const", *(f"feature {j}" for j in range(1, len(values))))
        design = ArrayDesign(names, is_named=False, argument="exog")
        matrix = ArrayColumns(values.T, names=None, index=None, all_finite=True)
        return Regressors(design, matrix, valid, dataset.outcome.index)

    rows = dataset.rows
    return replace(
        dataset, outcome=regressors(x, rows.selected), selection=regressors(z, rows.used)
    )


def _clusters(codes: Integers, used: Booleans) -> Clusters:
    present = np.unique(codes[used])
    if len(present) < 2:
        raise HeckselectError("A single cluster is held out. Use more `folds`.")
    return Clusters.by_position(present.searchsorted(codes), len(present))
