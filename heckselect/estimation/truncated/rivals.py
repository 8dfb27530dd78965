"""Models that bend the truncated one, or explain the same data without selection.

The error e = (y − f)/σ is sinh-arcsinh: u = sinh(δ asinh e − ε) is standard normal, so ε skews
it and δ below 1 thickens its tails. Selection acts on u, and a row contributes

    log φ(u) + log du/dy + log Φ(g cosh a + u sinh a) − log Φ(g).

Each of f, log σ, ε, log δ, g and a has a design. One with no columns is zero, which removes that
feature: the truncated model has ε = log δ = 0, and least squares has g = a = 0 as well.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from scipy.linalg import block_diag

from heckselect.blocks import Block, Sums, add
from heckselect.estimation.truncated.objective import objective, penalty
from heckselect.estimation.truncated.parts import Part
from heckselect.numerics.newton import Point
from heckselect.numerics.normal import log_cdf_and_mills
from heckselect.outcomes.continuous import Continuous
from heckselect.types import Floats

_ZERO = np.zeros(1)


@dataclass(frozen=True)
class Rival:
    """Its parameters are β, then those of `mean`, log σ, `variance`, the shape, and each (γ, a).

    `mean` and `variance` map a row's `features` to the columns that they add.
    """

    has_selection: bool
    has_shape: bool
    direction: Floats
    mean: Floats
    variance: Floats

    def start(self, parts: Sequence[Part], theta: Floats) -> Floats:
        """The truncated fit θ, or least squares if there is no selection."""
        beta, gamma, s, a = parts[0].whole.layout.split(theta * self.has_selection)
        extras = np.zeros(len(self.variance) + 2 * self.has_shape)
        own = np.hstack((gamma, a)).ravel() if self.has_selection else np.zeros(0)
        return np.concatenate((beta[0], np.zeros(len(self.mean)), s, extras, own))

    def objective(self, parts: Sequence[Part], free: Floats) -> Point:
        """The log-likelihood, less the truncated fit's own penalty."""
        n_own = (len(parts[0].z) + 1) * self.has_selection
        n_shared = len(free) - n_own * len(parts)
        total, gradient, hessian = 0.0, np.zeros(len(free)), np.zeros((len(free), len(free)))
        for k, part in enumerate(parts):
            own = n_shared + k * n_own + np.arange(n_own)
            used = np.concatenate((np.arange(n_shared), own))
            value, score, second = part.sample.blocks.total(partial(self._block, free[used]))
            if self.has_selection:
                cost = penalty(part, free[own])
                value -= cost.value
                score[n_shared:] -= cost.gradient
                second[n_shared:, n_shared:] -= cost.hessian
            total += value
            gradient[used] += score
            hessian[used[:, None], used] += second
        return Point(total, gradient, hessian)

    def _block(self, free: Floats, block: Block) -> Sums:
        columns = features(block, self.direction)
        one = columns[:1]
        shape, selection = one[: self.has_shape], one[: self.has_selection]
        designs = (
            np.vstack((block.x, self.mean @ columns)),
            np.vstack((one, self.variance @ columns)),
            shape,
            shape,
            block.z if self.has_selection else selection,
            selection,
        )
        stacked = np.vstack(designs)
        owner = np.repeat(np.arange(len(designs)), [len(design) for design in designs])
        indices = (free * (owner == np.arange(len(designs))[:, None])) @ stacked
        value, first, second = rival_rows(block.y, indices)
        weighted = block.weigh(stacked)
        rows = [
            design @ (weighted * second[i, owner]).T
            for i, design in enumerate(designs)
            if len(design)
        ]
        return block.weigh(value).sum(), (weighted * first[owner]).sum(axis=1), np.vstack(rows)


@dataclass(frozen=True)
class SkewNormal:
    """One constant g and one a for all rows. That is a skewed error, whatever may have caused it.

    Its parameters are β, log σ, g and a.
    """

    sign: int  # of the skew
    x_mean: Floats  # the columns are orthonormal, so their means are a constant's coefficients
    z_mean: Floats
    has_selection = False

    def start(self, parts: Sequence[Part], theta: Floats) -> Floats:
        """g = 0 and ρ = ±0.75, with the mean and variance of least squares."""
        rho = 0.75 * self.sign
        return np.r_[-rho * self.x_mean, np.log(1.25), 0, np.arctanh(rho)]

    def objective(self, parts: Sequence[Part], free: Floats) -> Point:
        layout, p = parts[0].whole.layout, len(parts[0].x)
        columns = np.zeros((layout.size, len(free)))
        columns[layout.beta, :p] = np.eye(p)
        columns[layout.shared, p] = columns[layout.rho, p + 2] = 1
        columns[layout.gamma, p + 1] = np.tile(self.z_mean, len(parts))
        return objective(parts, columns @ free).along(columns)


@dataclass(frozen=True)
class DomainEffects:
    """No selection, but each domain after the first shifts the mean, and perhaps log σ too.

    Its parameters are β, log σ and then the shifts.
    """

    least_squares: Rival
    x_mean: Floats
    n_shifts: int  # per domain: 1 or 2
    has_selection = False

    def start(self, parts: Sequence[Part], theta: Floats) -> Floats:
        return np.zeros(len(self.x_mean) + 1 + self.n_shifts * (len(parts) - 1))

    def objective(self, parts: Sequence[Part], free: Floats) -> Point:
        size = len(self.x_mean) + 1
        points: list[Sums] = []
        shifts = block_diag(self.x_mean[:, None], 1)[:, : self.n_shifts]
        for part, indicator in zip(parts, np.eye(len(parts)), strict=True):
            columns = np.hstack((np.eye(size), np.kron(indicator[1:], shifts)))
            points.append(self.least_squares.objective([part], columns @ free).along(columns))
        return Point(*reduce(add, points))


AnyRival = Rival | SkewNormal | DomainEffects


def features(block: Block, direction: Floats) -> Floats:
    """1, the index t along `direction`, t², z and x."""
    t = direction @ block.z
    return np.vstack((np.ones_like(t), t, t * t, block.z, block.x))


def rival_rows(y: Floats, indices: Floats) -> tuple[Floats, Floats, Floats]:
    """Each row's term, and its derivatives in the `indices` f, log σ, ε, log δ, g and a.

    With r = asinh e and w = δr − ε, log du/dy is log cosh w − log cosh r + log δ − log σ.
    """
    f, s, skew, log_delta, g, a = indices
    precision, delta = np.exp(-s), np.exp(log_delta[0])
    e = (y - f) * precision
    r, sech_r = np.arcsinh(e), 1 / np.sqrt(1 + e * e)
    w = delta * r - skew
    u, cosh_w = np.sinh(w), np.cosh(w)
    # Taken at y = 0 and σ = 1, f is −u, so each derivative in it changes sign.
    normal = Continuous().rows(_ZERO, -u[None], g, _ZERO, a[:1], 2)
    d_f, d_g, _, d_a = normal.first
    d_ff, d_fg, _, d_fa, d_gg, _, d_ga, _, _, d_aa = normal.second
    log_cdf, mills = log_cdf_and_mills(g)
    value = normal.value + np.log(cosh_w * sech_r) + log_delta - s - log_cdf

    d_w = u / cosh_w - d_f * cosh_w
    d_ww = d_ff * cosh_w**2 - d_f * u + cosh_w**-2
    tanh_r = e * sech_r
    d_r = delta * d_w - tanh_r  # of everything that depends on r
    r_by = np.stack((-precision * sech_r, -tanh_r))
    w_by = np.vstack((delta * r_by, np.full_like(r, -1), delta * r))
    first = np.vstack((d_r * r_by, -d_w, d_w * w_by[3] + 1, d_g - mills, d_a))
    first[1] -= 1

    second = np.empty((6, 6, len(y)))
    np.multiply((d_ww * w_by)[:, None], w_by, out=second[:4, :4])
    second[:2, :2] -= (sech_r**2 * r_by)[:, None] * r_by
    bend = d_r * sech_r * sech_r * sech_r
    second[0, 0] -= bend * e * precision**2
    second[1, 1] += bend * e
    second[0, 1] = second[1, 0] = second[0, 1] + bend * precision
    second[3, :2] = second[:2, 3] = second[3, :2] + d_w * w_by[:2]
    second[3, 3] += d_w * w_by[3]
    second[4, :4] = second[:4, 4] = -(d_fg * cosh_w) * w_by
    second[5, :4] = second[:4, 5] = -(d_fa * cosh_w) * w_by
    second[4, 4], second[5, 5] = d_gg + mills * (mills + g), d_aa
    second[4, 5] = second[5, 4] = d_ga
    return value, first, second
