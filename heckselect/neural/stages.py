"""A model's data and networks on a device, and the stages that train them."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from heckselect.data.dataset import OUTCOME, SELECTION
from heckselect.data.rows import Rows
from heckselect.neural.directions import LastLayer
from heckselect.neural.indices import features
from heckselect.neural.inputs import Scaling, Source
from heckselect.neural.losses import JointLoss
from heckselect.neural.networks import Copies, Extractor, Network, Perceptrons
from heckselect.neural.objective import joint_losses, selection_losses
from heckselect.neural.options import Settings
from heckselect.neural.training import Stage, Trainer, batches, pass_size
from heckselect.numerics.types import Floats, Integers

if TYPE_CHECKING:
    from heckselect.neural.model import NeuralHeckman


class Stages:
    """In each pair, the outcome equation comes first and the selection equation second."""

    def __init__(
        self, model: "NeuralHeckman", folds: Integers, settings: Settings, device: torch.device
    ) -> None:
        dataset, outcome, rows = model.dataset, model.sample.family, model.dataset.rows
        self.settings, self.folds = settings, torch.from_numpy(folds)
        self.weights = torch.from_numpy(rows.row_weights)
        self.rows = [torch.from_numpy(mask.nonzero()[0]) for mask in (rows.selected, rows.used)]
        self.slots = torch.from_numpy(_slots(rows)).to(device)

        y = outcome.encode(dataset.response, dataset.outcome_name)[1]
        self.center, self.spread = 0.0, 1.0
        if outcome.index_is_mean:
            self.center, self.spread = float(y.mean()), float(y.std())
        self.y = np.zeros(len(folds))
        self.y[rows.selected] = (y - self.center) / self.spread
        self._y = torch.from_numpy(self.y).to(device, torch.float32)

        self.scalings: list[Scaling | None] = []
        self.sources: list[Source] = []
        for regressors, items in zip(
            (dataset.outcome, dataset.selection), model.items, strict=True
        ):
            self.scalings.append(scaling := Scaling.of(regressors) if items is None else None)
            items = items if scaling is None else scaling.tensor(regressors)
            self.sources.append(Source.of(items, device, settings.workers))
        sizes = (len(outcome.index_labels), len(rows.domains))
        self.networks = [Network(self._extractor(model, side), sizes[side]) for side in (0, 1)]
        totals = model.sample.totals.weights
        with torch.no_grad():
            self.networks[1].head.bias.add_(
                torch.from_numpy(ndtri(totals.by_domain[:, None] / totals.all))
            )
        self.errors = JointLoss(outcome.coarse(), len(rows.domains))
        for module in (*self.networks, self.errors):
            module.to(device, torch.float32)

    def _extractor(self, model: "NeuralHeckman", side: int) -> Extractor:
        source, module, n_folds = self.sources[side], model.extractors[side], self.settings.folds
        _, example = next(batches([source], self.rows[side][:2], 2))
        if module is None:
            return Perceptrons(n_folds, example.shape[1], model.hidden)
        return Copies.tried_on(n_folds, module, example, (OUTCOME, SELECTION)[side])

    def trainer(self, stage: Stage) -> Trainer:
        return Trainer(stage, self.folds, self.weights, self.settings)

    def of(self, method: str) -> Iterator[Stage]:
        """The paper's Algorithm 1, or one stage for all. Train each before asking for the next."""
        networks, sources, (selected, used) = self.networks, self.sources, self.rows
        if method == "mle":
            yield Stage("joint", networks, sources, self.errors, self._joint_losses, used)
            return
        yield Stage("selection", networks[1:], sources[1:], None, self._selection_losses, used)
        losses = partial(self._outcome_losses, self._frozen_selection())
        yield Stage("outcome", networks[:1], sources[:1], self.errors, losses, selected)

    def last_layer(self, side: int) -> LastLayer:
        network = self.networks[side].eval()
        heads = torch.cat((network.head.bias, network.head.weight), dim=2).double()
        return LastLayer(partial(self._features, side), heads.numpy(force=True), network.is_linear)

    def pass_size(self, side: int) -> int:
        return pass_size([self.networks[side]], self.settings)

    def _features(self, side: int, fold: int, positions: Integers) -> Iterator[Floats]:
        pieces = batches([self.sources[side]], torch.from_numpy(positions), self.pass_size(side))
        for _, inputs in pieces if len(positions) else ():
            yield features(self.networks[side].extractor, inputs, fold)

    @torch.no_grad()
    def _frozen_selection(self) -> Tensor:
        """g of every fold on the selected rows, as (folds, domains, all rows)."""
        network = self.networks[1].eval()
        g = self._y.new_zeros(*network.head.bias.shape[:2], len(self.y))
        for rows, inputs in batches(self.sources[1:], self.rows[0], self.pass_size(1)):
            g[:, :, rows] = network(inputs)
        return g

    def _selection_losses(self, rows: Tensor, folds: slice, g: Tensor) -> Tensor:
        slots = _columns(self.slots, torch.cat([rows] * len(g)))
        return selection_losses(_side_by_side(g), slots).view(len(g), -1)

    def _outcome_losses(self, frozen: Tensor, rows: Tensor, folds: slice, f: Tensor) -> Tensor:
        return self._joint_losses(rows, folds, f, _columns(frozen[folds], rows), members_only=True)

    def _joint_losses(
        self, rows: Tensor, folds: slice, f: Tensor, g: Tensor, members_only: bool = False
    ) -> Tensor:
        errors, rows = self.errors, torch.cat([rows] * len(f))
        known = self._y.take(rows), _columns(self.slots, rows), errors.shared, errors.correlations
        indices = _side_by_side(f), _side_by_side(g)
        losses = joint_losses(errors.outcome, *indices, *known, members_only=members_only)
        return losses.view(len(f), -1)


def _columns(values: Tensor, rows: Tensor) -> Tensor:
    return values.gather(-1, rows.expand(*values.shape[:-1], -1))


def _side_by_side(values: Tensor) -> Tensor:
    """To the loss, the folds are just more rows: they share σ and the correlations."""
    return values.transpose(0, 1).flatten(1)


def _slots(rows: Rows) -> Integers:
    """Each row's domains, padded with −1 to the most that any row is in."""
    filled = np.zeros(len(rows.used), dtype=int)
    slots = np.full((np.bincount(np.concatenate(rows.members)).max(), len(filled)), -1)
    for k, members in enumerate(rows.members):
        slots[filled[members], members] = k
        filled[members] += 1
    return slots
