"""The covariance in the conditioned basis, where functions of the parameters keep their digits.

The reported covariance is T V T', with T the map from conditioned to reported values. For a cubic
in calendar year T has a condition number near 1e9, so g'(T V T')g cancels to nothing, while
(g'T) V (T'g) keeps seven digits. In this basis a level that is always selected is also one flat
direction, whichever level is the base.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from heckselect.numerics.elimination import quadratic_forms
from heckselect.numerics.types import Booleans, Floats, Integers, Matrix

# A function of the parameters is undetermined if this much of it lies along a flat direction.
LOADING = 3e-5


@dataclass(frozen=True)
class Uncertainty:
    """All three are over the parameters followed by each λ."""

    basis: Matrix  # T
    covariance: Floats  # V, which is zero along fixed and flat directions
    flat: Floats  # columns: the directions with no finite or no unique estimate
    is_from_reported: bool = (
        False  # V came from the reported covariance, so it may have lost digits
    )

    @classmethod
    def of_reported(cls, covariance: Floats) -> Self:
        """Where only the reported covariance is known, each parameter is scaled by its error."""
        errors = np.sqrt(np.abs(covariance.diagonal()))
        errors = np.where(errors > 0, errors, 1)
        scaled = np.nan_to_num(covariance / np.outer(errors, errors))
        return cls(np.diag(errors), scaled, np.zeros((len(errors), 0)), is_from_reported=True)

    def reported(self) -> Floats:
        covariance = self.basis @ (self.basis @ self.covariance).T
        return 0.5 * (covariance + covariance.T)

    def errors(self, status: Mapping[int, str]) -> Floats:
        """As reported: 0 if fixed, and NaN with any other status or no variance."""
        variances = quadratic_forms(self.basis, self.covariance)
        errors = np.sqrt(np.where((variances > 0) & (variances < np.inf), variances, np.nan))
        for position, label in status.items():
            errors[position] = 0 if label == "fixed" else np.nan
        return errors

    def among(self, positions: Integers) -> "Uncertainty":
        """For functions of the reported parameters at these positions alone."""
        basis = self.basis[positions]
        used = np.flatnonzero(abs(basis).sum(axis=0))
        is_all = len(used) == len(self.covariance)  # which spares a copy
        covariance = self.covariance if is_all else self.covariance[np.ix_(used, used)]
        return Uncertainty(basis[:, used], covariance, self.flat[used], self.is_from_reported)

    def is_undetermined(self, directions: Matrix) -> Booleans:
        """For functions with these gradients g'T, along the last axis."""
        if not self.flat.size:
            return np.zeros(directions.shape[:-1], dtype=bool)
        along = np.linalg.norm(directions @ self.flat, axis=-1)
        return along > LOADING * np.sqrt((directions * directions).sum(axis=-1))

    def variances(self, directions: Floats) -> Floats:
        """Of functions with these gradients g'T, along the last axis."""
        return np.abs(np.vecdot(directions @ self.covariance, directions))

    def rounding(self, directions: Floats) -> Floats:
        """The standard errors that rounding in V alone could give such functions."""
        return 1e-7 * (np.abs(directions) @ np.sqrt(np.abs(self.covariance.diagonal())))
