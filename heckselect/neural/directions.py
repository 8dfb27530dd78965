"""The few directions, in a network's last layer, along which an error would bias σ or ρ.

Take the linear model in all last-layer features, with coefficients η and ancillary parameters θ,
and let A be minus the Jacobian of its estimating equations. To first order, an error in the
indices moves the estimate of θ only through the columns of A_ηη⁻ᵀ A_θηᵀ. A refit that frees
those directions is therefore as insensitive to the networks' error as one that frees every
feature (Neyman orthogonality), and its sandwich is as wide. And since each direction belongs to
a parameter, it means the same in every fold, so the folds can be pooled.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from heckselect.data.dataset import ByEquation, Dataset
from heckselect.data.rows import Rows
from heckselect.design.blocks import Block, LocalBlocks
from heckselect.design.sample import Sample
from heckselect.estimation.objective import Objective
from heckselect.numerics.types import Booleans, Floats, Integers

_MOST_COMPONENTS, _MOST_COEFFICIENTS = 64, 3000
_LEAST_VARIANCE = 1e-7  # of a component, as a share of all features' variance
_RIDGE_ROWS = 5


@dataclass(frozen=True)
class LastLayer:
    """One equation's trained networks, as linear models in features that start with a 1."""

    chunks: Callable[[int, Integers], Iterator[Floats]]  # a fold's (features, rows), in pieces
    heads: Floats  # (folds, indices, features)
    is_linear: bool  # the features are the inputs themselves, the same in every fold

    def by_row(self, maps: Floats, folds: Integers) -> Floats:
        """Each row's features from the fold given for it, times that fold's map. 0 for fold −1."""
        values = np.zeros((maps.shape[1], len(folds)))
        for fold, matrix in enumerate(maps):
            if len(positions := np.flatnonzero(folds == fold)):
                pieces = [matrix @ features for features in self.chunks(fold, positions)]
                values[:, positions] = np.hstack(pieces)
        return values


@dataclass(frozen=True)
class TrainedModel:
    """Trained networks, and the data as they saw them."""

    dataset: Dataset
    sample: Sample
    layers: ByEquation[LastLayer]
    folds: Integers
    y: Floats  # a value for every row, standardised
    ancillary: Floats  # σ and the correlations, on the free scale
    method: str


@dataclass(frozen=True)
class Directions:
    """One fold's directions in one equation."""

    components: Floats  # (components, features): a map to whitened components
    loadings: Floats  # (components, indices × ancillary parameters)


def equation_rows(rows: Rows) -> ByEquation[Booleans]:
    return ByEquation(outcome=rows.selected, selection=rows.used)


def fold_directions(model: TrainedModel, fold: int, positions: Integers) -> ByEquation[Directions]:
    """The directions for f and for g, from some of a fold's training rows."""
    sample, rows, layers, ancillary = (
        model.sample,
        model.dataset.rows,
        model.layers,
        model.ancillary,
    )
    selected = positions[rows.selected[positions]]
    positions = np.concatenate((selected, positions[~rows.selected[positions]]))
    n_f, n_g = n_indices = [layer.heads.shape[1] for layer in layers]
    most = min(_MOST_COMPONENTS, max(_MOST_COEFFICIENTS // sum(n_indices), 8))
    (to_x, x), (to_z, z) = (
        _columns(np.hstack(list(layer.chunks(fold, own))), layer.heads[fold], most)
        for layer, own in zip(layers, (selected, positions), strict=True)
    )
    members = tuple(np.isin(selected, domain).nonzero()[0] for domain in rows.members)
    weights = rows.row_weights[positions]
    block = Block(
        z, x, model.y[selected], members, weights / weights.mean(), counts=None, positions=positions
    )
    layout = replace(
        sample.layout,
        outcome_columns=("",) * len(x),
        selection_columns=("",) * len(z),
        is_sparse=False,
    )
    objective = Objective.of(replace(sample, layout=layout, blocks=LocalBlocks([block])))

    theta = np.r_[np.eye(n_f, len(x)).flat, np.eye(n_g, len(z)).flat, ancillary]
    jacobian = -objective(theta).hessian
    if model.method == "sequential":
        theta[layout.rho] = 0  # which leaves the probits' own information in the rows of γ
        jacobian[layout.gamma] = 0
        probits = objective(theta).hessian[layout.gamma, layout.gamma]
        jacobian[layout.gamma, layout.gamma] = -probits
    size = layout.shared.start
    ridged = jacobian[:size, :size] + _RIDGE_ROWS * np.eye(size)
    solved = np.linalg.solve(ridged.T, jacobian[size:, :size].T)
    found = []
    for part, n, maps in zip((layout.beta, layout.gamma), n_indices, (to_x, to_z), strict=True):
        loadings = solved[part].reshape(n, -1, len(ancillary))[:, n + 1 :].transpose(1, 0, 2)
        found.append(Directions(maps, loadings.reshape(len(maps), n * len(ancillary))))
    return ByEquation(*found)


def leading_directions(by_fold: Sequence[Directions], most: int) -> Floats:
    """The combinations that explain most of all folds' directions: (folds, kept, features)."""
    stacked = np.vstack([fold.loadings for fold in by_fold])
    _, sizes, axes = np.linalg.svd(stacked, full_matrices=False)
    axes = axes[sizes > 0.01 * sizes.max(initial=0)][:most]
    return np.array([axes @ fold.loadings.T @ fold.components for fold in by_fold])


def _columns(features: Floats, head: Floats, most: int) -> tuple[Floats, Floats]:
    """The indices, a constant, and the whitened leading components of what those leave over.

    Returns the map to the components, and all the columns.
    """
    identity = np.eye(len(features))
    known = np.vstack((head, identity[0]))
    moments = features @ features.T / features.shape[1]
    explained = moments @ known.T @ np.linalg.pinv(known @ moments @ known.T, hermitian=True)
    residual = identity - explained @ known
    variances, axes = np.linalg.eigh(residual @ moments @ residual.T)
    floor = _LEAST_VARIANCE * features.var(axis=1).sum() + 1e-14 * moments.trace()
    kept = (variances > floor).nonzero()[0][-most:]
    components = (axes[:, kept] / np.sqrt(variances[kept])).T @ residual
    return components, np.vstack((known, components)) @ features
