"""The first step: one probit per domain."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtri, xlogy

from heckselect.blocks import Block, Sums, columns_of
from heckselect.errors import HeckselectError, listing
from heckselect.numerics.newton import Maximum, Point, maximize
from heckselect.numerics.normal import LOG_SQRT_2PI, log_cdf_and_mills
from heckselect.numerics.products import scaled_cross
from heckselect.sample import Sample
from heckselect.types import Floats

# Good enough to start a later climb from, since the last step squares the error.
ROUGH = 0.03
_SEPARATED = 0.005


@dataclass(frozen=True)
class Probits:
    fits: list[Maximum]

    @property
    def gamma(self) -> Floats:
        return np.array([fit.x for fit in self.fits])

    @property
    def is_regular(self) -> bool:
        return all(fit.is_regular for fit in self.fits)


def fit_probits(sample: Sample, tolerance: float, maxiter: int) -> Probits:
    fits = []
    for k, start in enumerate(probit_starts(sample)):
        fits.append(fit := _fit(sample, k, start, tolerance, maxiter))
        size = sample.totals.weights[2 + k]
        if not fit.is_regular and is_separated(fit.value, np.array([size, sample.weight - size])):
            raise _separation_error(sample, k, fit.x)
    return Probits(fits)


def is_separated(value: float, level_weights: Floats) -> bool:
    """Whether a climb that found no regular maximum has explained all but a trace of the levels."""
    return bool(
        value > _SEPARATED * xlogy(level_weights, level_weights / level_weights.sum()).sum()
    )


def probit_terms(gamma: Floats, block: Block, k: int) -> tuple[Floats, Floats, Floats]:
    """Each row's log Φ(±g), its derivative in g, and minus its second derivative."""
    rows, t = block.members[k], (-gamma).dot(block.z)
    t[rows] *= -1
    log_cdf, mills = log_cdf_and_mills(t)
    slope = -mills
    slope[rows] *= -1
    return log_cdf, slope, mills * (mills + t)


def _fit(sample: Sample, k: int, start: Floats, tolerance: float, maxiter: int) -> Maximum:
    def objective(gamma: Floats) -> Point:
        return Point(*sample.blocks.total(partial(_block_derivatives, gamma, k)))

    return maximize(objective, start, n_rows=sample.weight, tolerance=tolerance, maxiter=maxiter)


def _block_derivatives(gamma: Floats, k: int, block: Block) -> Sums:
    log_cdf, slope, curvature = map(block.weigh, probit_terms(gamma, block, k))
    sums = scaled_cross([(block.z, curvature)], [slope], block.z)
    return log_cdf.sum(), sums[-1], -sums[:-1]


def probit_starts(sample: Sample) -> Floats:
    """A pilot's estimates, or else those that match the members' mean if z were normal.

    For standardised normal z and a share Φ(c) of members, cov(z, s) = φ(c) γ/√(1 + |γ|²).
    """
    if (pilot := sample.pilot) is not None:
        starts = enumerate(probit_starts(pilot))
        probits = Probits([_fit(pilot, k, start, ROUGH, 8) for k, start in starts])
        if probits.is_regular:
            return probits.gamma
    mean, member_means = (total / sample.weight for total in sample.blocks.total(_block_sums))
    shares = sample.totals.weights[2:, None] / sample.weight
    cutoffs = ndtri(np.minimum(shares, 1 - 1e-9))  # in a pool, a domain may hold every row
    slopes = (member_means - shares * mean) * np.exp(0.5 * cutoffs**2 + LOG_SQRT_2PI)
    explained = (slopes * slopes).sum(axis=1, keepdims=True)
    capped = np.minimum(explained, 0.8)
    return (slopes * np.sqrt(capped / (explained + 1e-300)) + cutoffs * mean) / np.sqrt(1 - capped)


def _block_sums(block: Block) -> Sums:
    z = block.weigh(block.z)
    return z.sum(axis=1), np.array([columns_of(z, rows).sum(axis=1) for rows in block.members])


def _separation_error(sample: Sample, k: int, gamma: Floats) -> HeckselectError:
    layout = sample.layout
    what = f"membership of `{layout.domains[k]}`" if len(layout.domains) > 1 else "selection"
    advice = "Remove terms that are consequences of the selection, or use fewer terms."
    if sample.totals.rows[0] == sample.totals.rows[1]:
        advice = "The domains do not overlap, and no unselected rows contrast with them."
        advice += " With no method named, fit() estimates the rest."
    culprits = main_columns(sample.basis.selection.T, gamma, layout.selection_columns)
    return HeckselectError(
        f"Complete separation in the selection equation: {what} is predicted perfectly, mainly "
        f"by {listing(culprits)}, so the probit has no finite estimate. {advice}"
    )


def main_columns(to_raw: Floats, coefficients: Floats, names: tuple[str, ...]) -> list[str]:
    """The columns with most part in an index: coefficient times spread given the other columns."""
    parts = np.abs(to_raw @ coefficients) / np.linalg.norm(to_raw, axis=1)
    ranked = [j for j in (-parts).argsort() if names[j] not in ("Intercept", "const")]
    return [names[j] for j in ranked if parts[j] > 0.2 * parts[ranked[0]]]
