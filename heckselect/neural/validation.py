"""The user's validation rows, which choose the epoch at which f is kept."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch

from heckselect.data.dataset import OUTCOME, Regressors
from heckselect.design.layout import Layout
from heckselect.errors import HeckselectError, count, listing
from heckselect.neural.inputs import Scaling, read_inputs, untensored, valid_rows
from heckselect.neural.networks import Network
from heckselect.neural.options import Score, Settings
from heckselect.neural.sources import Source, batches
from heckselect.numerics.types import Floats
from heckselect.postestimation.prediction import Target

_LEAST_PROBABILITY = 1e-12  # so that one hopeless row does not make every epoch's loss infinite


@dataclass(frozen=True)
class Validation:
    """How these rows were selected is unknown, so they judge the population's prediction."""

    source: Source
    labels: pd.Index
    y: np.ndarray  # as the user gave it
    codes: Floats  # each class's number, or the amount itself
    target: Target
    score: Score | None

    @classmethod
    def of(
        cls, settings: Settings, scaling: Scaling | None, layout: Layout, device: torch.device
    ) -> Self:
        assert settings.validation is not None
        data, given = settings.validation
        items = read_inputs("validation", data, OUTCOME, scaling, strict=True)
        valid, index = valid_rows(items)
        if n_lacking := np.count_nonzero(~valid):
            raise HeckselectError(
                f"`validation` has no prediction on {count(n_lacking)}, which lack a value that "
                "the outcome equation needs. Leave them out."
            )
        if isinstance(items, Regressors):
            assert scaling is not None
            items = scaling.tensor(items)
        y = np.atleast_1d(np.squeeze(untensored(given)))
        if y.shape != (len(index),) or not len(index):
            raise HeckselectError(
                f"`validation` has {count(len(index))} of inputs, and outcomes of shape {y.shape}."
            )
        if isinstance(given, pd.Series) and hasattr(data, "loc") and not given.index.equals(index):
            raise HeckselectError("In `validation`, the data and y have different indexes.")
        if n_missing := np.count_nonzero(pd.isna(y)):
            raise HeckselectError(f"`validation` has no outcome on {count(n_missing)}.")
        source, target = (
            Source.of(items, device, settings.workers),
            Target(layout, "population", [0]),
        )
        return cls(source, index, y, _codes(y, layout, settings.score), target, settings.score)

    @torch.no_grad()
    def index(self, network: Network, batch_size: int) -> Floats:
        """The mean of the folds' networks."""
        network.eval()
        stream = batches([self.source], torch.arange(len(self.y)), batch_size)
        by_batch = [network(inputs).mean(dim=0) for _, inputs in stream]
        return torch.cat(by_batch, dim=1).double().numpy(force=True)

    def loss(self, f: Floats, shared: Floats) -> float:
        """Minus the user's score, or else the mean squared error or minus the mean log p(y | x)."""
        if not np.isfinite(f).all():
            return np.nan
        family = self.target.family
        predicted = family.population(f, shared)
        if self.score is not None:
            score = self.score(self.y, self.target.labelled(predicted[None], self.labels))
            if np.size(score) != 1:
                raise HeckselectError(
                    "`score` must return one number for all rows, such as a mean."
                )
            return -float(score)
        if not family.has_levels():
            return float(np.mean((self.codes - predicted[0]) ** 2))
        if len(predicted) == 1:
            predicted = np.vstack((1 - predicted, predicted))
        own = predicted[self.codes.astype(int), np.arange(len(self.y))]
        return float(-np.log(own.clip(min=_LEAST_PROBABILITY)).mean())


def _codes(y: np.ndarray, layout: Layout, score: Score | None) -> Floats:
    if not layout.family.has_levels():
        amounts = np.asarray(pd.to_numeric(y, errors="coerce"), dtype=float)
        if not np.isfinite(amounts).all():
            raise HeckselectError("The outcomes of `validation` must be finite numbers.")
        return amounts
    numbers = {level: number for number, level in enumerate(layout.family.levels)}
    codes = np.array([numbers.get(label, np.nan) for label in y.tolist()], dtype=float)
    if score is None and np.isnan(codes).any():
        raise HeckselectError(
            f"`validation` has the outcome {listing(pd.unique(y[np.isnan(codes)]))}, and the "
            f"model's classes are {listing(layout.family.levels)}. Leave those rows out, or "
            "give a `score` that allows for them."
        )
    return codes
