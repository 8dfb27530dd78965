"""The covariance in the conditioned basis, where functions of the parameters keep their digits.

The reported covariance is T V T', with T the map from conditioned to reported values. For a cubic
in calendar year T has a condition number near 1e9, so g'(T V T')g cancels to nothing, while
(g'T) V (T'g) keeps seven digits. In this basis a level that is always selected is also one flat
direction, whichever level is the base.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from heckselect.types import Booleans, Floats, Integers

# A function of the parameters is undetermined if this much of it lies along a flat direction.
LOADING = 3e-5


@dataclass(frozen=True)
class Uncertainty:
    """All three are over the parameters followed by each λ."""

    basis: Floats  # T
    covariance: Floats  # V, which is zero along fixed and flat directions
    flat: Floats  # columns: the directions with no finite or no unique estimate

    @classmethod
    def of_reported(cls, covariance: Floats) -> Self:
        """Where only the reported covariance is known, each parameter is scaled by its error."""
        errors = np.sqrt(np.abs(covariance.diagonal()))
        errors = np.where(errors > 0, errors, 1)
        scaled = np.nan_to_num(covariance / np.outer(errors, errors))
        return cls(np.diag(errors), scaled, np.zeros((len(errors), 0)))

    def reported(self) -> Floats:
        covariance = self.basis @ self.covariance @ self.basis.T
        return 0.5 * (covariance + covariance.T)

    def among(self, positions: Integers) -> "Uncertainty":
        """For functions of the reported parameters at these positions alone."""
        basis = self.basis[positions]
        used = np.flatnonzero(basis.any(axis=0))
        return Uncertainty(basis[:, used], self.covariance[np.ix_(used, used)], self.flat[used])

    def is_undetermined(self, directions: Floats) -> Booleans:
        """For functions with these gradients g'T, along the last axis."""
        if not self.flat.size:
            return np.zeros(directions.shape[:-1], dtype=bool)
        along = np.linalg.norm(directions @ self.flat, axis=-1)
        return along > LOADING * np.linalg.norm(directions, axis=-1)

    def variances(self, directions: Floats) -> Floats:
        """Of functions with these gradients g'T, along the last axis."""
        return np.abs(np.vecdot(directions @ self.covariance, directions))

    def rounding(self, directions: Floats) -> Floats:
        """The standard errors that rounding in V alone could give such functions."""
        return 1e-7 * (np.abs(directions) @ np.sqrt(np.abs(self.covariance.diagonal())))
