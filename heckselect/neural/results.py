"""The results of a model with neural indices."""

import copy
from dataclasses import replace
from typing import Any, Self

import pandas as pd

from heckselect.neural.devices import find_device
from heckselect.neural.indices import NeuralIndices
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.info import Findings, FitInfo
from heckselect.postestimation.prediction import Target
from heckselect.results.base import SelectionResults


class NeuralResults(SelectionResults):
    """What `fit` returns for a model with neural indices. `params` holds σ and each ρ."""

    _indices: NeuralIndices

    def __init__(
        self,
        model: Any,
        fit: FitInfo,
        parameters: Parameters,
        indices: NeuralIndices,
        findings: Findings,
        history: pd.DataFrame,
    ) -> None:
        super().__init__(model, fit, parameters, indices)
        self._found, self._history = findings, history

    @property
    def _findings(self) -> Findings:
        return self._found

    @property
    def history(self) -> pd.DataFrame:
        """The training, one row per epoch.

        `stage` is "selection" then "outcome", or "joint", and `epoch` counts from 1 within it.
        `train_loss` and `validation_loss` are means per row, on a standardised outcome. `is_best`
        marks the epoch that was kept. A column for each of `params` follows, as trained so far
        and before the held-out refit; these are NaN in the selection stage.
        """
        return self._history.copy()

    def to(self, device: Any) -> Self:
        """The same results, predicting on this device. The weights stay on the CPU."""
        moved = copy.copy(self)
        moved._indices = replace(self._indices, device=find_device(device))
        return moved

    def _data(self, data: Any, target: Target) -> Any:
        if self._indices.shares_inputs and data is not None:
            return data
        return super()._data(data, target)
