"""An unordered outcome: the multinomial probit model with selection."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from heckselect.errors import HeckselectError
from heckselect.families.base import Draw, Family, Reported, Response
from heckselect.families.binary import Binary
from heckselect.families.levels import check_classes, read_levels
from heckselect.numerics.jets import RowTerms
from heckselect.numerics.normal import NUMPY, SQRT_HALF
from heckselect.numerics.orthant import (
    choice_probabilities,
    choose_grid,
    log_orthant,
    selected_choice_probabilities,
)
from heckselect.numerics.quadrature import constant
from heckselect.numerics.trivariate import (
    STRONGEST,
    log_three_class_orthant,
    selected_three_class_probabilities,
)
from heckselect.numerics.types import Array, Floats, Namespace

MOST_CLASSES = 5000
# A row's Hessian grows with the square of the number of classes.
MOST_CLASSES_FOR_HESSIAN = 50


@dataclass(frozen=True)
class Multinomial(Family):
    """y is the class with the largest f_j + ε_j, where the ε_j are independent standard normals.

    The first class is the base: f_0 = 0, and ρ_0 makes the correlations with the selection error
    sum to 0. Their working values v give ρ = Bn, where n = τ sinh v, τ² = 1/(1 + Σ sinh² v), and
    B is an orthonormal basis of the vectors that sum to 0. So Σρ² = 1 − τ² takes any value below 1.
    """

    resolution: float = 1.0  # multiplies the number of nodes in each integral

    title = "Multinomial probit model with selection"
    prediction_range = "probability"
    level_counts = range(2, MOST_CLASSES + 1)

    @classmethod
    def encode(cls, values: Response, name: str) -> tuple[Self, Floats]:
        levels, codes = read_levels(values, name)
        check_classes(levels, codes, name, MOST_CLASSES)
        return cls(levels), codes

    @property
    def correlation_limit(self) -> float:
        """With three classes or more, the quadrature is trusted up to a strength of 0.99."""
        return self.dependence.limit if len(self.levels) == 2 else math.atanh(0.99)

    @property
    def index_labels(self) -> tuple[str, ...]:
        return tuple(map(str, self.levels[1:]))

    @property
    def prediction_labels(self) -> tuple[Hashable, ...]:
        return self.levels

    @property
    def description(self) -> str:
        return f"The base class is {self.levels[0]}."

    def rows(
        self,
        y: Array,
        f: Array,
        g: Array,
        shared: Array,
        correlations: Array,
        order: int,
        xp: Namespace = NUMPY,
    ) -> RowTerms:
        """`log_orthant` at d_j = f_y − f_j and r_j = ρ_y − ρ_j, and the chain rule to (f, g, v)."""
        others = len(self.levels) - 1
        if others == 1:
            return self._binary_rows(y, f, g, shared, correlations, order, xp)
        if order == 2 and len(self.levels) > MOST_CLASSES_FOR_HESSIAN:
            raise HeckselectError(
                f"The outcome has {len(self.levels):,} classes, and Newton's method and standard "
                f"errors handle at most {MOST_CLASSES_FOR_HESSIAN}. Merge classes, or use heckman "
                "if the outcome is an amount."
            )
        f = f.T
        v = xp.broadcast_to(xp.reshape(correlations, (others, -1)).T, f.shape)
        sinh, cosh = xp.sinh(v), xp.cosh(v)
        tau = 1 / xp.sqrt(1 + xp.sum(sinh * sinh, axis=1, keepdims=True))
        n = tau * sinh
        place = _positions_against(y, others, xp)
        d = _gaps(xp.concat((xp.zeros_like(tau), f), axis=1), place, xp)[0]
        r, own = _gaps(_spread(n, xp), place, xp)
        grid = choose_grid(others + 1, tau, self.resolution, xp)
        if xp is NUMPY and self._is_trivariate(np.sqrt(np.max(1 - tau * tau, initial=0))):
            value, *derivatives = log_three_class_orthant(
                d, r, g, own, grid, self.resolution, order
            )
        else:
            value, *derivatives = log_orthant(d, r, g, own, grid, order, xp)
        if order == 0:
            return RowTerms(value)

        def pull_back(by: Array) -> tuple[Array, Array]:
            """Derivatives in (d, r, g), along the last axis, as ones in (f, g, v) and in n."""
            by_f = _from_gaps(by[..., :others], place, xp)[..., 1:]
            by_n = _from_spread(_from_gaps(by[..., others:-1], place, xp), xp)
            by_v = (by_n - n * xp.sum(n * by_n, axis=-1, keepdims=True)) * (tau * cosh)
            return xp.concat((by_f, by[..., -1:], by_v), axis=-1), by_n

        first, by_n = pull_back(derivatives[0])
        if order == 1:
            return RowTerms(value, first.T)

        second = pull_back(xp.permute_dims(derivatives[1], (1, 0, 2)))[0]
        second = xp.permute_dims(pull_back(xp.permute_dims(second, (2, 1, 0)))[0], (0, 2, 1))
        # n is curved in v. With s = ∇_n·n, its second derivatives in sinh v, weighted by ∇_n,
        # are τ²(3s nnᵀ − ∇_n nᵀ − n ∇_nᵀ − sI).
        s, slope = xp.sum(n * by_n, axis=1, keepdims=True), tau * cosh
        half = (slope * (1.5 * s * n - by_n)).T[:, None] * (slope * n).T
        diagonal = (first[:, -others:] * sinh / cosh - s * slope * slope).T
        eye = xp.eye(others, dtype=f.dtype, device=f.device)[..., None]
        second[-others:, -others:] += half + xp.permute_dims(half, (1, 0, 2)) + eye * diagonal
        upper = xp.concat([second[row, row:] for row in range(2 * others + 1)])
        return RowTerms(value, first.T, upper)

    def _is_trivariate(self, strength: float) -> bool:
        """Three classes have a rule of their own, which is several times as fast."""
        return len(self.levels) == 3 and strength <= STRONGEST

    def _binary_rows(
        self, y: Array, f: Array, g: Array, shared: Array, a: Array, order: int, xp: Namespace
    ) -> RowTerms:
        """Two classes make the binary model with index f/√2, whose rule is exact for any ρ."""
        value, first, second = Binary().rows(y, SQRT_HALF * f, g, shared, a, order, xp)
        scales = constant(_binary_scales, 3, g, xp)[:, None]
        return RowTerms(
            value,
            first * scales[:3] if order > 0 else None,
            second * scales[3:] if order > 1 else None,
        )

    def reported_correlations(self, working: Floats) -> tuple[Floats, Floats]:
        """ρ without the base class. ∂n/∂v is τ(I − nnᵀ) diag(cosh v)."""
        tau = 1 / math.sqrt(1 + np.sum(np.sinh(working) ** 2))
        n = tau * np.sinh(working)
        by_v = (np.eye(len(n)) - np.outer(n, n)) * (tau * np.cosh(working))[:, None]
        return _spread(n, NUMPY)[1:], _spread(by_v, NUMPY)[:, 1:].T

    def working_correlations(self, rho: Floats) -> Floats:
        n = _from_spread(_with_base(rho), NUMPY)
        return np.arcsinh(n / np.sqrt(1 - n @ n))

    def strength(self, rho: Floats) -> float:
        return float(np.linalg.norm(_with_base(rho)))

    def coarse(self) -> Self:
        """Half the quadrature nodes give gradients to about 1e-3."""
        return replace(self, resolution=0.5)

    def draw(self, f: Floats, shared: Reported, rng: np.random.Generator) -> Draw:
        errors = rng.standard_normal((len(self.levels), f.shape[1]))
        chosen = (errors + np.pad(f, ((1, 0), (0, 0)))).argmax(axis=0)
        return Draw(chosen, _with_base(self.example_correlations()) @ errors)

    def example_correlations(self) -> Floats:
        loadings = np.linspace(-1, 1, len(self.levels))
        return loadings[1:] / np.linalg.norm(loadings)

    def population(self, f: Floats, shared: Reported) -> Floats:
        if len(self.levels) == 2:
            return Binary().population(SQRT_HALF * np.vstack((-f, f)), shared)
        return choice_probabilities(np.pad(f, ((1, 0), (0, 0))), self.resolution)

    def conditional(self, f: Floats, g: Floats, shared: Reported, rho: Reported) -> Floats:
        rho = np.asarray(rho)
        if len(self.levels) == 2:
            event = Binary().conditional(SQRT_HALF * f, g, shared, rho / SQRT_HALF)
            return np.vstack((1 - event, event))
        f = np.pad(f, ((1, 0), (0, 0)))
        if self._is_trivariate(self.strength(rho)):
            return selected_three_class_probabilities(f, g, _with_base(rho), self.resolution)
        return selected_choice_probabilities(f, g, _with_base(rho), self.resolution)


def _binary_scales(size: int) -> Floats:
    """What each first, and then each second, derivative is multiplied by when f is."""
    scale = np.array([SQRT_HALF, 1, 1])
    return np.concatenate((scale, np.outer(scale, scale)[np.triu_indices(size)]))


def _with_base(rho: Floats) -> Floats:
    return np.concatenate(([-np.sum(rho)], rho))


def _spread(n: Array, xp: Namespace) -> Array:
    """Bn along the last axis. B is a reflection's last J − 1 columns, so this costs O(J)."""
    root, total = math.sqrt(n.shape[-1] + 1), xp.sum(n, axis=-1, keepdims=True)
    return xp.concat((-total / root, n - total / (root * (root + 1))), axis=-1)


def _from_spread(rho: Array, xp: Namespace) -> Array:
    """Bᵀρ along the last axis."""
    root, rest = math.sqrt(rho.shape[-1]), rho[..., 1:]
    return rest - (rho[..., :1] + xp.sum(rest, axis=-1, keepdims=True) / (root + 1)) / root


def _positions_against(y: Array, others: int, xp: Namespace) -> Array:
    """j − y for every row and class: negative before the chosen class and positive after it."""
    return xp.arange(others + 1, device=y.device) - y[:, None]


def _gaps(values: Array, place: Array, xp: Namespace) -> tuple[Array, Array]:
    """The chosen class's value less each other class's, and that value itself."""
    own = xp.sum(xp.where(place == 0, values, 0.0), axis=1)
    return own[:, None] - xp.where(place[:, :-1] < 0, values[:, :-1], values[:, 1:]), own


def _from_gaps(by_gap: Array, place: Array, xp: Namespace) -> Array:
    """Derivatives in the gaps, along the last axis, as derivatives in every class's value."""
    total = xp.sum(by_gap, axis=-1, keepdims=True)
    before, after = xp.concat((-by_gap, total), axis=-1), xp.concat((total, -by_gap), axis=-1)
    return xp.where(place < 0, before, xp.where(place > 0, after, total))
