"""A model's data and networks on a device, and the stages that train them."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor, nn

from heckselect.data.dataset import EQUATIONS, ByEquation, Regressors
from heckselect.data.rows import Rows
from heckselect.neural.directions import LastLayer, equation_rows
from heckselect.neural.indices import features
from heckselect.neural.inputs import Items, Scaling, Source
from heckselect.neural.losses import JointLoss
from heckselect.neural.networks import Copies, Extractor, Network, Perceptrons
from heckselect.neural.objective import joint_losses, selection_losses
from heckselect.neural.options import Settings
from heckselect.neural.training import Stage, Trainer, batches, pass_size
from heckselect.numerics.types import Floats, Integers

if TYPE_CHECKING:
    from heckselect.neural.model import NeuralHeckman


class Stages:
    def __init__(
        self, model: "NeuralHeckman", folds: Integers, settings: Settings, device: torch.device
    ) -> None:
        dataset, outcome, rows = model.dataset, model.sample.family, model.dataset.rows
        self.settings, self.folds = settings, torch.from_numpy(folds)
        self.weights = torch.from_numpy(rows.row_weights)
        self.rows = ByEquation(*map(torch.from_numpy, map(np.flatnonzero, equation_rows(rows))))
        self.slots = torch.from_numpy(_slots(rows)).to(device)

        _, y = outcome.encode(dataset.response, dataset.outcome_name)
        self.center, self.spread = 0.0, 1.0
        if outcome.index_is_mean:
            self.center, self.spread = float(y.mean()), float(y.std())
        self.y = np.zeros(len(folds))
        self.y[rows.selected] = (y - self.center) / self.spread
        self._y = torch.from_numpy(self.y).to(device, torch.float32)

        f_scaling, f_source = self._inputs(dataset.outcome, model.items.outcome, device)
        g_scaling, g_source = self._inputs(dataset.selection, model.items.selection, device)
        self.scalings = ByEquation(f_scaling, g_scaling)
        self.sources = ByEquation(f_source, g_source)
        extractor = partial(self._extractor, model.hidden)
        extractors = map(extractor, EQUATIONS, model.extractors, self.sources, self.rows)
        n_indices = len(outcome.index_labels), len(rows.domains)
        self.networks = ByEquation(*map(Network, extractors, n_indices))
        totals = model.sample.totals.weights
        with torch.no_grad():
            self.networks.selection.head.bias.add_(
                torch.from_numpy(ndtri(totals.by_domain[:, None] / totals.all))
            )
        self.errors = JointLoss(outcome.coarse(), len(rows.domains))
        for module in (*self.networks, self.errors):
            module.to(device, torch.float32)

    def _inputs(
        self, regressors: Regressors, items: Items | None, device: torch.device
    ) -> tuple[Scaling | None, Source]:
        if items is not None:
            return None, Source.of(items, device, self.settings.workers)
        scaling = Scaling.of(regressors)
        return scaling, Source.of(scaling.tensor(regressors), device)

    def _extractor(
        self,
        hidden: tuple[int, ...],
        where: str,
        module: nn.Module | None,
        source: Source,
        rows: Tensor,
    ) -> Extractor:
        _, example = next(batches([source], rows[:2], 2))
        if module is None:
            return Perceptrons(self.settings.folds, example.shape[1], hidden)
        return Copies.tried_on(self.settings.folds, module, example, where)

    def trainer(self, stage: Stage) -> Trainer:
        return Trainer(stage, self.folds, self.weights, self.settings)

    def of(self, method: str) -> Iterator[Stage]:
        """The paper's Algorithm 1, or one stage for all. Train each before asking for the next."""
        (f, g), (f_source, g_source), (selected, used) = self.networks, self.sources, self.rows
        if method == "mle":
            yield Stage("joint", [f, g], self.sources, self.errors, self._joint_losses, used)
            return
        yield Stage("selection", [g], [g_source], None, self._selection_losses, used)
        losses = partial(self._outcome_losses, self._frozen_selection())
        yield Stage("outcome", [f], [f_source], self.errors, losses, selected)

    def last_layer(self, network: Network, source: Source) -> LastLayer:
        def chunks(fold: int, positions: Integers) -> Iterator[Floats]:
            if len(positions):
                size = pass_size([network], self.settings)
                for _, inputs in batches([source], torch.from_numpy(positions), size):
                    yield features(network.extractor, inputs, fold)

        network.eval()
        heads = torch.cat((network.head.bias, network.head.weight), dim=2).double()
        return LastLayer(chunks, heads.numpy(force=True), network.is_linear)

    @torch.no_grad()
    def _frozen_selection(self) -> Tensor:
        """g of every fold on the selected rows, as (folds, domains, all rows)."""
        network = self.networks.selection.eval()
        g = self._y.new_zeros(*network.head.bias.shape[:2], len(self.y))
        size = pass_size([network], self.settings)
        for rows, inputs in batches([self.sources.selection], self.rows.outcome, size):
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
        f_by_row, g_by_row = _side_by_side(f), _side_by_side(g)
        y, slots = self._y.take(rows), _columns(self.slots, rows)
        parameters = errors.shared, errors.correlations
        losses = joint_losses(
            errors.outcome, f_by_row, g_by_row, y, slots, *parameters, members_only=members_only
        )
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
