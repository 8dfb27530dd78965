"""Averages of y₁ − y₀: over everyone, over a regime, and at a given resistance to treatment.

With P the probability of treatment, a row is treated where its resistance U is below P. So the
mean of y₁ − y₀ at U = p is the derivative of P · E[y₁ − y₀ | treated] in P, at P = p.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from heckselect.errors import HeckselectError
from heckselect.estimation.fit import Fit
from heckselect.numerics.normal import LOG_SQRT_2PI
from heckselect.numerics.types import Floats, Integers
from heckselect.postestimation.delta import Designs, DomainPrediction, Reader
from heckselect.postestimation.functions import estimate_table, profile_of
from heckselect.postestimation.groups import AveragedRows, Grouped, product_index
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.population import (
    PartSums,
    find_means,
    gradient_by_group,
    means_at,
    sum_by_group,
    total_errors,
)
from heckselect.postestimation.prediction import Target

EFFECTS = {"ATE": "population", "ATT": "conditional", "ATU": "unselected"}  # kinds of prediction
RESISTANCES = np.arange(1, 20) / 20

# From a regime's prediction and its indices on some rows: values as (labels, rows), and their
# derivatives as (arguments, labels, rows).
_Quantity = Callable[[DomainPrediction, Floats], tuple[Floats, Floats]]


@dataclass(frozen=True)
class Difference:
    """y₁ − y₀ in one kind of prediction."""

    reader: Reader  # of the treated
    parameters: Parameters  # of the whole model
    fit: Fit | None  # None unless the rows are its own

    def average(self, rows: AveragedRows, effect: str, alpha: float) -> pd.DataFrame:
        labels = pd.DataFrame({"effect": [effect]})
        return self._table(DomainPrediction.with_gradient, labels, rows, alpha)

    def marginal(self, rows: AveragedRows, resistance: Any, alpha: float) -> pd.DataFrame:
        try:
            grid = np.ravel(RESISTANCES if resistance is None else resistance).astype(float)
        except (TypeError, ValueError):
            grid = np.zeros(0)
        if not len(grid) or not ((grid > 0) & (grid < 1)).all():
            raise HeckselectError("`resistance` takes numbers inside (0, 1).")
        quantity = partial(_at_margins, ndtri(grid))
        return self._table(quantity, pd.DataFrame({"resistance": grid}), rows, alpha)

    def _table(
        self,
        quantity: _Quantity,
        labels: pd.DataFrame,
        rows: AveragedRows,
        alpha: float,
    ) -> pd.DataFrame:
        parameters, uncertainty = self.parameters, self.parameters.uncertainty
        summer = partial(_part_sums, self.reader, parameters, quantity, len(labels), rows.is_given)
        means = find_means(summer, parameters, rows, keeps_rows=self.fit is not None)
        values = means.values.ravel()
        gradients = means.gradients.reshape(len(values), -1)
        of_all = DomainPrediction(Target(parameters.layout, "conditional", [0]), parameters, 0)
        delta = of_all.errors(values, gradients[:, of_all.positions])
        errors = total_errors(means, delta, summer, parameters, rows, self.fit)
        # As when a group has a level that one regime lacks.
        values = np.where(
            uncertainty.is_undetermined(gradients @ uncertainty.basis), np.nan, values
        )
        profile = profile_of(parameters, partial(means_at, summer, rows), errors, gradients)
        index = product_index([means.labels, labels], lone="")
        return estimate_table(values, errors, index, alpha, df=parameters.df, profile=profile)


def _at_margins(
    margins: Floats, prediction: DomainPrediction, indices: Floats
) -> tuple[Floats, Floats]:
    """One label for each value of g in `margins`. The prediction must be the "expected" one."""
    f = indices[0]
    if not prediction.target.family.index_is_mean:
        found = [_at_margin(prediction, f, np.full_like(f, g)) for g in margins]
        values, gradients = zip(*found, strict=True)
        return np.array(values), np.stack(gradients, axis=1)
    shifts, gradient = _at_margin(prediction, np.zeros_like(margins), margins)
    gradient[0] = 1
    return f + shifts[:, None], np.broadcast_to(gradient[..., None], (*gradient.shape, len(f)))


def _at_margin(prediction: DomainPrediction, f: Floats, g: Floats) -> tuple[Floats, Floats]:
    slopes, curvatures = prediction.slopes_with_gradient(np.vstack((f, g)))
    density = np.exp(-0.5 * g * g - LOG_SQRT_2PI)
    values, gradient = slopes[-1, 0] / density, curvatures[:, -1, 0] / density
    gradient[1] = 0  # g is held
    return values, gradient


def _part_sums(
    reader: Reader,
    parameters: Parameters,
    quantity: _Quantity,
    n_labels: int,
    is_given: bool,
    grouped: Grouped,
    values: Floats,
    keeps_rows: bool,
) -> PartSums:
    designs = Designs.bind(reader.target, reader.indices, grouped.part.source, strict=is_given)
    is_wanted = grouped.weights > 0
    by_regime = [
        DomainPrediction(replace(reader.target, layout=own), replace(parameters, values=values), 0)
        for own in parameters.layout.regimes
    ]
    evaluators = [partial(_difference, designs, by_regime, quantity)]
    pieces = designs.pieces(is_wanted & designs.valid, 1)
    n_left_out = int(np.count_nonzero(is_wanted & ~designs.valid))
    return sum_by_group(evaluators, n_labels, len(values), grouped, pieces, n_left_out, keeps_rows)


def _difference(
    designs: Designs,
    by_regime: Sequence[DomainPrediction],
    quantity: _Quantity,
    positions: Integers,
    members: Any,
) -> tuple[Floats, Floats]:
    x, z = designs.take(positions)
    found = []
    for prediction in by_regime:
        values, slopes = quantity(prediction, prediction.indices(x, z))
        found.append((values, gradient_by_group(prediction, slopes, x, z, members)))
    (untreated, of_untreated), (treated, of_treated) = found
    return treated - untreated, of_treated - of_untreated
