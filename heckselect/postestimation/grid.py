"""A few weighted points that stand for many rows, in the average of a smooth function.

If h is interpolated at Chebyshev nodes t_a by polynomials L_a, then

    Σ_i w_i h(r_i) = Σ_a W_a h(t_a),  with  W_a = Σ_i w_i L_a(r_i).

W does not depend on h, so one pass over the rows serves every level of a factor.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from numpy.polynomial import chebyshev
from scipy.linalg import khatri_rao

from heckselect.numerics.mixed import DesignMatrix
from heckselect.numerics.types import Floats


@dataclass(frozen=True)
class Grid:
    """Every combination of the nodes on each index. The last index varies fastest."""

    centres: Floats
    radii: Floats
    sizes: tuple[int, ...]

    @classmethod
    def covering(cls, indices: Floats, sizes: Sequence[int]) -> Self:
        """An index that is the same on every row has one node."""
        low, high = indices.min(axis=1), indices.max(axis=1)
        return cls((low + high) / 2, (high - low) / 2, tuple(np.where(high > low, sizes, 1)))

    @property
    def points(self) -> Floats:
        """(indices, nodes)."""
        nodes = np.meshgrid(*map(chebyshev.chebpts1, self.sizes), indexing="ij")
        return self.centres[:, None] + self.radii[:, None] * np.reshape(nodes, (len(nodes), -1))

    def polynomials(self, indices: Floats) -> tuple[Floats, Floats]:
        """L on these rows, as two factors (nodes, rows): that of f, and that of g."""
        scaled = (indices - self.centres[:, None]) / np.where(self.radii, self.radii, 1)[:, None]
        *of_f, of_g = map(_lagrange, scaled, self.sizes)
        return reduce(khatri_rao, of_f), of_g


def node_weights(design: DesignMatrix, of_f: Floats, of_g: Floats) -> Floats:
    """W as (columns, nodes), where each column of the design in turn is w."""
    return np.hstack([design @ (own * of_g).T for own in of_f])


def _lagrange(points: Floats, size: int) -> Floats:
    at_nodes = chebyshev.chebvander(chebyshev.chebpts1(size), size - 1)
    return np.linalg.inv(at_nodes).T @ chebyshev.chebvander(points, size - 1).T
