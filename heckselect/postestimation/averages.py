"""A prediction's average change over the rows, and the gradient of that in the parameters."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from heckselect.design.blocks import Sums, add
from heckselect.numerics.chunks import row_slices
from heckselect.numerics.mixed import DesignMatrix, Mixed
from heckselect.numerics.threads import threaded_map
from heckselect.numerics.types import Booleans, Floats, Integers, Matrix
from heckselect.postestimation.changes import Change, Derivative, Shifts, Steps
from heckselect.postestimation.delta import Columns, Designs, DomainPrediction
from heckselect.postestimation.grid import Grid, node_weights

_GRID_SIZES = (2, 12, 18, 24, 32, 42, 56, 74, 100)  # nodes on each index, tried in turn
_GRID_TOLERANCE = 1e-11  # as a share of the largest effect
_POINTS_AT_ONCE = 32_768


class Effects(NamedTuple):
    values: Floats  # (moves, labels)
    gradients: Matrix  # one row for each value


@dataclass(frozen=True)
class Averages:
    """One domain's prediction, averaged over `rows` with weights `shares` that sum to 1."""

    prediction: DomainPrediction
    designs: Designs
    rows: Booleans
    shares: Floats

    def effects(self, changes: Sequence[Change]) -> Iterator[Effects]:
        """For each change in turn. All derivatives are taken in one pass over the rows."""
        if derivatives := [change for change in changes if isinstance(change, Derivative)]:
            slopes = zip(*self._total(lambda own: self._slopes(derivatives, own)), strict=True)
        for change in changes:
            if isinstance(change, Shifts):
                yield self._of_shifts(change)
            elif isinstance(change, Steps):
                yield self._of_steps(change)
            else:
                values, gradients = next(slopes)
                yield Effects(values[None], gradients)

    @cached_property
    def _pieces(self) -> list[Integers]:
        return self.designs.pieces(self.rows, self.prediction.target.layout.n_indices)

    def _total(self, of_piece: Callable[[Integers], Sums]) -> Sums:
        return reduce(add, threaded_map(of_piece, self._pieces))

    def _slopes(self, changes: Sequence[Derivative], positions: Integers) -> Sums:
        """The effect is Σ slope × (coefficients · dx), and the parameters move both factors."""
        prediction, (x, z) = self.prediction, self.designs.take(positions)
        shares = self.shares[positions]
        slopes, curvatures = (part * shares for part in prediction.slopes(prediction.indices(x, z)))
        effects, gradients = [], []
        for change in changes:
            ends = zip(change.before.take(positions), change.after.take(positions), strict=True)
            dx, dz = (_minus(high, low) * (1 / change.lengths[positions]) for low, high in ends)
            moves = prediction.indices(dx, dz, change.columns)
            gradient = prediction.chain(np.einsum("ailn,in->aln", curvatures, moves), x, z)
            direct = prediction.chain(slopes, dx, dz)
            gradient[:, prediction.places_of(change.columns)[: direct.shape[1]]] += direct
            effects.append(np.einsum("iln,in->l", slopes, moves))
            gradients.append(gradient)
        return np.array(effects), np.array(gradients)

    def _others(self, moved: Columns) -> Columns:
        """The columns that do not move."""
        x, z = (
            np.arange(len(own.design.names))
            for own in (self.designs.outcome, self.designs.selection)
        )
        return Columns(np.delete(x, moved.x), np.delete(z, moved.z))

    def _take(self, columns: Columns, positions: Integers) -> tuple[DesignMatrix, DesignMatrix]:
        x, z = (
            design.keeping(np.asarray(own)) if isinstance(design, Mixed) else design[own]
            for design, own in zip(self.designs.take(positions), columns, strict=True)
        )
        return x, z

    def _of_steps(self, change: Steps) -> Effects:
        prediction, others = self.prediction, self._others(change.columns)

        def average(end: Designs) -> Sums:
            def of_piece(positions: Integers) -> Sums:
                parts = {"still": (*self._take(others, positions), others)}
                parts["moved"] = (*end.take(positions), change.columns)
                values, slopes = prediction.values(
                    np.add(*(prediction.indices(*p) for p in parts.values()))
                )
                shares = self.shares[positions]
                slopes, gradient = (
                    slopes * shares,
                    np.empty((len(values), len(prediction.positions))),
                )
                for x, z, columns in parts.values():
                    gradient[:, prediction.places_of(columns)] = prediction.chain(slopes, x, z)
                return values @ shares, gradient

            return self._total(of_piece)

        base_values, base_gradient = average(change.base)
        effects, gradients = [], []
        for end in change.ends:
            values, gradient = average(end())
            effects.append(values - base_values)
            gradients.append(sparse.csr_array(gradient - base_gradient))
        return Effects(np.array(effects), sparse.vstack(gradients, format="csr"))

    def _of_shifts(self, change: Shifts) -> Effects:
        prediction, others = self.prediction, self._others(change.columns)
        n_levels = len(change.levels.valid)
        x_levels, z_levels = change.levels.take(np.arange(n_levels))
        shifts = prediction.indices(x_levels, z_levels, change.columns)

        def sums(points: Floats, weights: Floats, x: DesignMatrix, z: DesignMatrix) -> Sums:
            """By level: the average, and its derivatives in the arguments and in the others."""
            by_batch = []
            for batch in row_slices(n_levels, 1 + _POINTS_AT_ONCE // len(weights)):
                shifted = shifts[:, batch, None] + points[:, None, :]
                values, slopes = prediction.values(shifted.reshape(len(points), -1))
                slopes = slopes.reshape(len(slopes), -1, len(weights))
                by_tail = slopes[len(points) :]
                by_tail *= weights
                by_others = prediction.chain(slopes, x, z)
                by_indices = (slopes[: len(points)] @ weights).T
                own = np.column_stack(
                    (values.reshape(-1, len(weights)) @ weights, by_indices, by_others)
                )
                by_batch.append(own.reshape(len(values), -1, own.shape[1]))
            return (np.concatenate(by_batch, axis=1),)

        def on_rows(positions: Integers) -> Sums:
            (x, z), shares = self._take(others, positions), self.shares[positions]
            return sums(prediction.indices(x, z, others), shares, x * shares, z * shares)

        def on_nodes(positions: Integers) -> Sums:
            assert grid is not None
            (x, z), shares = self._take(others, positions), self.shares[positions]
            of_f, of_g = grid.polynomials(prediction.indices(x, z, others))
            of_f = of_f * shares
            return (of_f @ of_g.T).ravel(), node_weights(x, of_f, of_g), node_weights(z, of_f, of_g)

        rest = np.hstack(
            [prediction.indices(*self._take(others, own), others) for own in self._pieces]
        )
        grid = self._accurate_grid(rest, shifts)
        (found,) = (
            self._total(on_rows) if grid is None else sums(grid.points, *self._total(on_nodes))
        )
        values, by_indices, by_others = np.split(found, [1, 1 + len(shifts)], axis=2)

        n_labels, gradients = len(found), []
        places = np.concatenate(
            (prediction.places_of(change.columns)[: -self._n_tail], prediction.places_of(others))
        )
        for label in range(n_labels):
            by_own = prediction.by_row(by_indices[label].T, x_levels, z_levels)
            by_level = sparse.hstack((sparse.csr_array(by_own), by_others[label]), format="csr")
            gradients.append(by_level[1:] - by_level[np.zeros(n_levels - 1, dtype=np.intp)])
        level_first = np.arange(n_labels * (n_levels - 1)).reshape(n_labels, -1).T.ravel()
        stacked = sparse.vstack(gradients, format="csr")[level_first][:, places.argsort()]
        return Effects((values[:, 1:, 0] - values[:, :1, 0]).T, stacked)

    @property
    def _n_tail(self) -> int:
        return len(self.prediction.coefficients.shared) + len(self.prediction.coefficients.rho)

    def _accurate_grid(self, indices: Floats, shifts: Floats) -> Grid | None:
        """The coarsest that gives the rows' own average, at a few levels that span the shifts.

        None if that would take about as many nodes as there are rows.
        """
        prediction, shares = self.prediction, self.shares[self.rows]
        ranks = np.linspace(0, shifts.shape[1] - 1, 4).astype(int)
        probes = shifts[:, np.union1d(0, shifts.argsort(axis=1)[:, ranks])]

        def averages(points: Floats, weights: Floats) -> Floats:
            return np.array([prediction.evaluate(points + s[:, None]) @ weights for s in probes.T])

        exact = averages(indices, shares)
        tolerance = _GRID_TOLERANCE * np.ptp(exact, axis=0) + 1e-14 * np.abs(exact).max(axis=0)
        is_linear_in_f = prediction.target.is_index or prediction.target.family.index_is_mean
        for size in _GRID_SIZES:
            of_f = [2 if is_linear_in_f else size] * (len(indices) - 1)
            grid = Grid.covering(indices, [*of_f, size])
            if 2 * np.prod(grid.sizes) > len(shares):
                break
            weights = np.zeros(np.prod(grid.sizes))
            for own in row_slices(len(shares), _POINTS_AT_ONCE):
                at_f, at_g = grid.polynomials(indices[:, own])
                weights += (at_f * shares[own] @ at_g.T).ravel()
            with np.errstate(all="ignore"):  # a corner of the grid can lie far from any row
                if (np.abs(averages(grid.points, weights) - exact) <= tolerance).all():
                    return grid
        return None


def _minus(high: DesignMatrix, low: DesignMatrix) -> DesignMatrix:
    if isinstance(high, Mixed) and isinstance(low, Mixed):
        return replace(high, sparse=high.sparse - low.sparse, dense=high.dense - low.dense)
    return np.subtract(high, low)
