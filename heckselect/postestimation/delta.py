"""The delta method for functions of the two indices.

A prediction is differentiated in its few direct arguments (f, g, the shared
parameters and ρ), and the designs then carry that to the coefficients exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from heckselect.data.dataset import Regressors
from heckselect.errors import warn
from heckselect.estimation.uncertainty import Uncertainty
from heckselect.formula.design import FormulaDesign
from heckselect.numerics.normal import log_cdf_and_mills
from heckselect.numerics.types import Booleans, Floats, Integers
from heckselect.postestimation.inference import Parameters, critical_value
from heckselect.postestimation.prediction import LinearIndices, Target, refuse_unequal_rows

_FORWARD_STEP = 1e-7
_CENTRAL_STEP = 1e-4
_OUTER_STEP = 1e-5  # for differences of central differences


class _Zeros:
    def fill(self, positions: Integers, out: Floats) -> None:
        out[...] = 0


@dataclass(frozen=True)
class Designs:
    """Both equations' regressors on the same rows."""

    outcome: Regressors
    selection: Regressors

    @classmethod
    def bind(cls, target: Target, indices: LinearIndices, data: Any, *, strict: bool) -> "Designs":
        """An equation that the target does not use is all zeros, and needs no variables."""
        x = indices.outcome_design.bind(data, strict=strict) if target.uses_outcome else None
        z = indices.selection_design.bind(data, strict=strict) if target.uses_selection else None

        def blank(names: tuple[str, ...], other: Any) -> Regressors:
            return replace(other, design=FormulaDesign(names, {}, (), ""), filler=_Zeros())

        layout = target.layout
        designs = cls(
            x or blank(layout.outcome_columns, z), z or blank(layout.selection_columns, x)
        )
        refuse_unequal_rows(len(designs.outcome.valid), len(designs.selection.valid))
        return designs

    @property
    def valid(self) -> Booleans:
        return self.outcome.valid & self.selection.valid

    def take(self, positions: Integers) -> tuple[Floats, Floats]:
        return self.outcome.take(positions), self.selection.take(positions)


@dataclass(frozen=True)
class Local:
    """One domain's prediction, as a function of the indices and of that domain's parameters."""

    target: Target
    parameters: Parameters
    domain: int

    @property
    def positions(self) -> Integers:
        """Of β, γ_k, the shared parameters and ρ_k among all parameters."""
        return self.target.layout.by_domain[self.domain]

    @property
    def _tail(self) -> Floats:
        layout = self.target.layout
        return self.parameters.values[
            self.positions[-layout.n_indices - len(layout.family.shared) :]
        ]

    @property
    def _unit(self) -> float:
        """The scale of f, and of the shared parameters."""
        shared = zip(self.target.layout.family.shared, self._tail, strict=False)
        return next((value for own, value in shared if own.has_units), 1.0)

    def indices(self, x: Floats, z: Floats) -> Floats:
        """The rows of f, then g."""
        beta, gamma, _, _ = self.target.layout.split(self.parameters.values)
        return np.vstack((beta.dot(x), gamma[self.domain].dot(z)))

    def values(self, indices: Floats) -> tuple[Floats, Floats]:
        """Predictions (labels, rows), and their derivatives (arguments, labels, rows)."""
        if self._is_a_likelihood:
            return self._from_likelihood(indices, order=1)[:2]
        return self._with_gradient(self._evaluate, indices, _FORWARD_STEP)

    def slopes(self, indices: Floats) -> tuple[Floats, Floats]:
        """The predictions' derivatives in each index, (indices, labels, rows), and theirs."""
        if self._is_a_likelihood:
            _, first, second = self._from_likelihood(indices, order=2)
            return first[: len(indices)], second
        return self._with_gradient(self._slopes, indices, _OUTER_STEP)

    def chain(self, by_argument: Floats, x: Floats, z: Floats) -> Floats:
        """Sum (arguments, ..., rows) over rows into (..., parameters at `positions`)."""
        d = self.target.layout.n_indices
        parts = [by_f.dot(x.T) for by_f in by_argument[:d]] + [by_argument[d].dot(z.T)]
        return np.concatenate(
            [*parts, np.moveaxis(by_argument[d + 1 :].sum(axis=-1), 0, -1)], axis=-1
        )

    def errors(self, values: Floats, gradients: Floats) -> Floats:
        """Standard errors of `values`, from (..., parameters at `positions`). NaN for none."""
        uncertainty, positions = self._uncertainty, self.positions
        directions = gradients.reshape(values.size, -1) @ uncertainty.basis
        directions = directions.reshape(*values.shape, -1)
        variances = uncertainty.variances(directions)
        is_lost = uncertainty.is_undetermined(directions)
        if uncertainty.is_coarse:
            is_lost |= _is_mostly_rounding(variances, uncertainty.rounding(directions))
        if (smearing := self.target.smearing) is not None:  # values are proportional to its factor
            shared = gradients @ smearing.covariances[positions]
            variances = np.abs(variances + values * (2 * shared + values * smearing.variance))
        errors, lacking = np.sqrt(variances), self.parameters.is_lacking[positions]
        # A coefficient that has run off to infinity no longer moves anything.
        influence = np.abs(gradients[..., lacking] * self.parameters.values[positions][lacking])
        return np.where(is_lost | (influence.sum(axis=-1) > 1e-5 * errors), np.nan, errors)

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        return self.parameters.uncertainty.among(self.positions)

    @property
    def _is_a_likelihood(self) -> bool:
        target = self.target
        return target.uses_outcome and target.uses_selection and target.layout.family.has_levels()

    def _from_likelihood(self, indices: Floats, order: int) -> tuple[Floats, Floats, Any]:
        """A class's probability under selection is its likelihood, whose derivatives are known.

        The second ones are in (arguments, indices).
        """
        outcome, d, tail = self.target.layout.family, self.target.layout.n_indices, self._tail
        side = -1 if self.target.which == "unselected" else 1
        f, g, free = indices[:d], side * indices[d], outcome.free_correlations(side * tail[-d:])
        size = len(indices) + len(tail)
        to_arguments = np.eye(size)
        to_arguments[d, d] = side
        to_arguments[-d:, -d:] = side * np.linalg.inv(outcome.natural_correlations(free)[1]).T
        packed = np.zeros((size, size), dtype=np.intp)
        packed[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
        packed = np.maximum(packed, packed.T)[:, : d + 1]
        log_cdf, mills = (part * (self.target.which != "expected") for part in log_cdf_and_mills(g))

        values, firsts, seconds = [], [], []
        for code in range(len(outcome.levels)) if outcome.prediction_labels else [1]:
            value, first, second = outcome.rows(
                np.full(len(g), float(code)), f, g, tail[:-d], free, order
            )
            first = np.array(first, order="C")
            first[d] -= mills
            values.append(probability := np.exp(value - log_cdf))
            firsts.append(to_arguments @ first * probability)
            if order == 2:
                second = second[packed] + first[:, None] * first[: d + 1]
                second[d, d] += mills * (mills + g)
                second[:, d] *= side
                seconds.append(np.tensordot(to_arguments, second, 1) * probability)
        return np.array(values), np.stack(firsts, 1), np.stack(seconds, 2) if seconds else None

    def _evaluate(self, indices: Floats, tail: Floats) -> Floats:
        d = self.target.layout.n_indices
        return self.target.evaluate(indices[:d], indices[d], tail[:-d], tail[-d:])

    def _index_steps(self, size: float) -> Floats:
        """One row per index, which moves that index. It is zero for one that is not used."""
        outcome = [self._unit * self.target.uses_outcome] * self.target.layout.n_indices
        return size * np.diag([*outcome, self.target.uses_selection])[:, :, None]

    def _slopes(self, indices: Floats, tail: Floats) -> Floats:
        slopes = np.zeros((len(indices), max(len(self.target.labels), 1), indices.shape[1]))
        for slope, step in zip(slopes, self._index_steps(_CENTRAL_STEP), strict=True):
            if step.any():
                rise = self._evaluate(indices + step, tail) - self._evaluate(indices - step, tail)
                np.divide(rise, 2 * step.sum(), out=slope)
        return slopes

    def _with_gradient(
        self, function: Callable[[Floats, Floats], Floats], indices: Floats, size: float
    ) -> tuple[Floats, Floats]:
        tail, d = self._tail, self.target.layout.n_indices
        base = function(indices, tail)
        gradient = np.zeros((len(indices) + len(tail), *base.shape))
        for slope, step in zip(gradient, self._index_steps(size), strict=False):
            if step.any():
                np.divide(function(indices + step, tail) - base, step.sum(), out=slope)
        # Each ρ steps towards zero, which is always valid.
        steps = size * np.r_[np.full(len(tail) - d, self._unit), -np.copysign(1, tail[-d:])]
        n_used = self.target.uses_outcome * (len(tail) - d * (not self.target.uses_selection))
        for slope, step in zip(gradient[len(indices) :], np.diag(steps)[:n_used], strict=False):
            np.divide(function(indices, tail + step) - base, step.sum(), out=slope)
        return base, gradient


def _is_mostly_rounding(variances: Floats, rounding: Floats) -> Booleans:
    if (is_lost := variances < rounding**2).any():
        warn(
            "Some standard errors are NaN: the regressors are nearly collinear, and this file's "
            "format holds their covariance too coarsely. Fit and save the model again."
        )
    return is_lost


def interval(values: Floats, errors: Floats, alpha: float, bounds: str) -> tuple[Floats, Floats]:
    """Symmetric on the logit scale for a "probability", and on the log scale if "positive"."""
    margin = critical_value(alpha) * errors
    if bounds == "real":
        return values - margin, values + margin
    with np.errstate(all="ignore"):
        rest = 1 - values if bounds == "probability" else 1.0
        factor = np.exp(
            np.minimum(np.where(values * rest > 0, margin / (values * rest), 0 * margin), 700)
        )
        lower, upper = values / factor, values * factor
        return (
            (lower / (lower + rest), upper / (upper + rest))
            if bounds == "probability"
            else (lower, upper)
        )
