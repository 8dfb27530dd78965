"""What an estimator hands to the covariance: a root of estimating equations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy.linalg

from heckselect.blocks import Block
from heckselect.estimation.probit import Probits
from heckselect.layout import Layout
from heckselect.types import Floats

if TYPE_CHECKING:
    from heckselect.estimation.freedom import LostFreedom


@dataclass(frozen=True)
class Ancillary:
    """The shared parameters, each ρ and each λ as reported, for an outcome of unit scale."""

    values: Floats
    jacobian: Floats  # in the shared and correlation parts of θ
    on_boundary: list[int]  # domains whose correlation has no standard error


@dataclass(frozen=True)
class Estimate:
    """θ solves Σ ψ_i(θ) = 0, in the sample's conditioned coordinates."""

    theta: Floats
    ancillary: Ancillary
    scores: Callable[[Block], Floats]  # ψ, unweighted: (parameters, rows)
    # −∂Σψ/∂θ', and the variance of Σψ. Given True, both as the model implies them; given False,
    # the first as the sample has it, and None.
    moments: Callable[[bool], tuple[Floats, Floats | None]]
    value: float | None  # the log-likelihood, where the estimator computes it
    converged: bool
    iterations: int
    free: Floats | None = None  # columns that span the restrictions on θ, if there are any
    undetermined: Floats | None = None  # directions of θ with no finite or no unique estimate
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    freedom: "LostFreedom | None" = None  # where `ancillary` and the covariance allow for it


def bounded_ancillary(variance: float, lambdas: Floats, jacobian: Floats) -> Ancillary:
    """σ, ρ = λ/σ and λ, given the Jacobian of σ² and each λ.

    Where a |λ| exceeds σ, σ becomes the largest |λ|, as in Stata.
    """
    by_variance, by_lambdas = jacobian[0], jacobian[1:]
    largest = int(np.abs(lambdas).argmax())
    if lambdas[largest] ** 2 > variance:
        sigma = abs(lambdas[largest])
        by_sigma, on_boundary = np.sign(lambdas[largest]) * by_lambdas[largest], [largest]
    else:
        sigma = variance**0.5
        by_sigma, on_boundary = by_variance / (2 * sigma), []
    rho = lambdas / sigma
    by_rho = (by_lambdas - rho[:, None] * by_sigma) / sigma
    values = np.concatenate(([sigma], rho, lambdas))
    return Ancillary(values, np.vstack((by_sigma, by_rho, by_lambdas)), on_boundary)


def side_by_side(*directions: Floats | None) -> Floats | None:
    """The flat directions of several steps together."""
    present = [columns for columns in directions if columns is not None]
    return np.hstack(present) if present else None


def probit_information(layout: Layout, probits: Probits) -> Floats:
    """The probits' information, in its place in a matrix over all parameters."""
    information = np.zeros((layout.size, layout.size))
    size = len(layout.selection_columns)
    for k, fit in enumerate(probits.fits):
        own = slice(layout.gamma.start + k * size, layout.gamma.start + (k + 1) * size)
        information[own, own] = -fit.hessian
    return information


def probit_undetermined(layout: Layout, probits: Probits) -> Floats | None:
    """The probits' flat directions, as directions of θ."""
    if all(fit.undetermined is None for fit in probits.fits):
        return None
    none = np.zeros((len(layout.selection_columns), 0))
    parts = [none if fit.undetermined is None else fit.undetermined for fit in probits.fits]
    padding = (layout.gamma.start, layout.size - layout.gamma.stop)
    return np.pad(scipy.linalg.block_diag(*parts), (padding, (0, 0)))
