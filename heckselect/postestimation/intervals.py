"""Predictions with standard errors and intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from heckselect.data.dataset import pieces
from heckselect.numerics.threads import threaded_map
from heckselect.numerics.types import Floats, Integers
from heckselect.postestimation.delta import Designs, Local, interval
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.prediction import LinearIndices, Target


@dataclass(frozen=True, repr=False)
class Prediction:
    """Predictions and their delta-method standard errors, each laid out as `predict` does."""

    predicted: Any
    se: Any
    _bounds: str

    def __repr__(self) -> str:
        return repr(self.summary_frame())

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """`mean`, `mean_se`, `mean_ci_lower` and `mean_ci_upper`, above any domains and levels.

        Intervals for probabilities stay inside (0, 1), and those for positive values above 0.
        """
        bounds = interval(self.predicted.to_numpy(), self.se.to_numpy(), alpha, self._bounds)
        lower, upper = (0 * self.predicted + bound for bound in bounds)
        names = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]
        return pd.concat([self.predicted, self.se, lower, upper], axis=1, keys=names)


def predict_with_errors(
    target: Target, indices: LinearIndices, parameters: Parameters, data: Any, *, strict: bool
) -> Prediction:
    designs = Designs.bind(target, indices, data, strict=strict)
    shape = (len(target.domains), max(len(target.labels), 1), len(designs.valid))
    values, errors = np.full((2, *shape), np.nan)
    d = target.layout.n_indices
    by_domain = [Local(target, parameters, domain) for domain in target.domains]

    def fill(positions: Integers) -> None:
        x, z = designs.take(positions)
        for i, local in enumerate(by_domain):
            predicted, gradient = local.values(local.indices(x, z))
            values[i][:, positions] = predicted
            for j, slopes in enumerate(gradient.transpose(1, 0, 2)):
                parts: list[Floats] = [
                    *(by_f * x for by_f in slopes[:d]),
                    slopes[d] * z,
                    slopes[d + 1 :],
                ]
                errors[i, j, positions] = local.errors(predicted[j], np.vstack(parts).T)

    list(threaded_map(fill, pieces(designs.valid, len(by_domain[0].positions))))
    return Prediction(
        target.labelled(values, designs.outcome.index),
        target.labelled(errors, designs.outcome.index),
        target.bounds,
    )
