"""A model's data and networks on a device, and the stages that train them."""

from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor, nn

from heckselect.data.dataset import EQUATIONS, ByEquation, Regressors
from heckselect.data.rows import Rows
from heckselect.errors import HeckselectError
from heckselect.neural.ancillary import Errors, LikelihoodErrors, MillsErrors
from heckselect.neural.checkpoints import Checkpoint, digest
from heckselect.neural.devices import seed_streams
from heckselect.neural.indices import features
from heckselect.neural.inputs import Items, Scaling
from heckselect.neural.last_layers import LastLayer, equation_rows
from heckselect.neural.networks import Copies, Extractor, Network, Perceptrons
from heckselect.neural.objective import (
    complete_losses,
    joint_losses,
    outcome_losses,
    reference_losses,
    selection_losses,
)
from heckselect.neural.options import Settings
from heckselect.neural.problem import Problem
from heckselect.neural.sources import Source, batches
from heckselect.neural.training import Stage, Trained, Trainer, pass_size
from heckselect.neural.validation import Validation
from heckselect.numerics.normal import log_cdf_and_mills
from heckselect.numerics.types import Floats, Integers

if TYPE_CHECKING:
    from heckselect.neural.model import NeuralHeckman

# A fit may resume with other values of these. Functions and inputs have no lasting text.
_NOT_COMPARED = ("device", "workers", "progress", "checkpoint", "validation", "score")


class Stages:
    def __init__(
        self,
        model: "NeuralHeckman",
        problem: Problem,
        folds: Integers,
        settings: Settings,
        device: torch.device,
    ) -> None:
        seed_streams(settings.seed, device)
        dataset, sample, rows = problem.dataset, problem.sample, problem.dataset.rows
        self.problem, self.settings, self.device = problem, settings, device
        self.reference_ratio = sample.reference_ratio
        self.folds, self.weights = torch.from_numpy(folds), torch.from_numpy(rows.row_weights)
        self.rows = ByEquation(*map(torch.from_numpy, map(np.flatnonzero, equation_rows(rows))))
        self.slots = torch.from_numpy(_slots(rows)).to(device)
        self.y = torch.from_numpy(problem.outcome.y).to(device, torch.float32)

        f_scaling, f_source = self._inputs(dataset.outcome, model.items.outcome)
        g_scaling, g_source = self._inputs(dataset.selection, model.items.selection)
        self.scalings = ByEquation(f_scaling, g_scaling)
        self.sources = ByEquation(
            f_source, f_source if g_source.items is f_source.items else g_source
        )
        self.validation = None
        if settings.validation is not None:
            self.validation = Validation.of(settings, f_scaling, sample.layout, device)

        extractor = partial(self._extractor, model.hidden)
        f, g = map(extractor, EQUATIONS, model.extractors, self.sources, self.rows)
        self.networks = ByEquation(
            Network(f, sample.layout.n_indices, settings.precision),
            Network(g, len(rows.domains), settings.precision),
        )
        shares = sample.totals.weights.by_domain[:, None] / sample.population_weight
        self.networks.selection.head.bias.detach().add_(torch.from_numpy(ndtri(shares)))
        self.likelihood = LikelihoodErrors(
            sample.family.coarse(), len(rows.domains), sample.totals.levels, problem.fixed_rho
        )
        self.errors: Errors = self.likelihood  # the two-step replaces them
        for module in (*self.networks, self.likelihood):
            module.to(device, torch.float32)

    def _inputs(self, regressors: Regressors, items: Items | None) -> tuple[Scaling | None, Source]:
        if items is not None:
            return None, Source.of(items, self.device, self.settings.workers)
        scaling = Scaling.of(regressors)
        return scaling, Source.of(scaling.tensor(regressors), self.device)

    def _extractor(
        self,
        hidden: tuple[int, ...],
        where: str,
        module: nn.Module | None,
        source: Source,
        rows: Tensor,
    ) -> Extractor:
        ((_, example),) = batches([source], rows[:2], 2)
        if module is None:
            return Perceptrons(self.settings.folds, example.shape[1], hidden)
        return Copies.tried_on(self.settings.folds, module, example, where)

    def train(self) -> dict[str, Trained]:
        checkpoint = self.checkpoint()
        return {stage.name: self.trainer(stage).train(checkpoint) for stage in self}

    def trainer(self, stage: Stage) -> Trainer:
        return Trainer(stage, self.folds, self.weights, self.settings)

    def __iter__(self) -> Iterator[Stage]:
        """The estimator's stages. Train each before asking for the next."""
        method, (f, g) = self.problem.method, self.networks
        if method == "mle":
            yield self._joint_stage()
        elif method == "pooled":
            yield self.outcome_stage(self.uncorrected_losses)
            losses = partial(self._pooled_losses, self._frozen(f, self.sources.outcome))
            yield self._selection_stage(losses, self.likelihood)
        else:
            yield self._selection_stage(self._selection_losses, None)
            frozen = self._frozen(g, self.sources.selection)
            if method == "sequential":
                yield self.outcome_stage(partial(self._sequential_losses, frozen))
            else:
                mills, self.errors = self._mills_regression(frozen)
                yield self.outcome_stage(partial(self._mills_losses, mills))
                f.head.bias.detach().sub_(self.errors.offset.detach())

    def outcome_stage(self, losses: Callable[..., Tensor]) -> Stage:
        return Stage(
            name="outcome",
            networks=[self.networks.outcome],
            sources=[self.sources.outcome],
            schedules=[self.settings.schedules.outcome],
            rows=self.rows.outcome,
            losses=losses,
            errors=self.errors,
            validate=self._validate if self.validation else None,
        )

    def _selection_stage(self, losses: Callable[..., Tensor], errors: Errors | None) -> Stage:
        return Stage(
            name="selection",
            networks=[self.networks.selection],
            sources=[self.sources.selection],
            schedules=[self.settings.schedules.selection],
            rows=self.rows.selection,
            losses=losses,
            errors=errors,
        )

    def _joint_stage(self) -> Stage:
        schedules = self.settings.schedules
        if schedules.outcome.epochs != schedules.selection.epochs:
            raise HeckselectError(
                '"mle" trains both networks at once, so `epochs` must be one number. To train them '
                'in turn, use method="sequential".'
            )
        return Stage(
            name="joint",
            networks=self.networks,
            sources=self.sources,
            schedules=schedules,
            rows=self.rows.selection,
            losses=self._joint_losses,
            errors=self.likelihood,
            validate=self._validate if self.validation else None,
        )

    def _validate(self) -> float:
        assert self.validation is not None
        network, units = self.networks.outcome, self.problem.outcome
        f = self.validation.index(network, pass_size([network], self.settings))
        with torch.no_grad():
            f = units.center + units.spread * (f - float(self.errors.offset))
        shared = self.errors.reported()[: len(self.problem.sample.family.shared)]
        return self.validation.loss(f, units.spread * shared)

    def checkpoint(self) -> Checkpoint | None:
        settings = self.settings
        if settings.checkpoint is None:
            return None
        names = (own.name for own in fields(settings) if own.name not in _NOT_COMPARED)
        tensors = [self.y, self.slots, self.weights, self.folds]
        tensors += [s.items.float() for s in self.sources if isinstance(s.items, Tensor)]
        identity = {name: repr(getattr(settings, name)) for name in names} | {
            "method": self.problem.method,
            "fix_rho": repr(self.problem.fixed_rho),
            "population_size": repr(self.reference_ratio),
            "data": digest(values.numpy(force=True) for values in tensors),
            "networks": repr([_outline(own) for own in self.networks]),
            "validation": digest([self.validation.codes] if self.validation else []),
            "score": getattr(settings.score, "__name__", type(settings.score).__name__),
        }
        return Checkpoint(settings.checkpoint, identity)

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
    def _frozen(self, network: Network, source: Source) -> Tensor:
        """Every fold's indices on the selected rows, as (folds, indices, all rows)."""
        values = self.y.new_zeros(*network.eval().head.bias.shape[:2], len(self.y))
        size = pass_size([network], self.settings)
        for rows, inputs in batches([source], self.rows.outcome, size):
            values[:, :, rows] = network(inputs)
        return values

    def _mills_regression(self, g: Tensor) -> tuple[Tensor, MillsErrors]:
        """The Mills ratio in each slot, as (folds, slots, all rows), and the parameters."""
        slots = self.slots.numpy(force=True)
        own = np.take_along_axis(g.double().numpy(force=True), slots[None].clip(min=0), axis=1)
        errors = MillsErrors(own, slots, self.weights.numpy())
        return torch.from_numpy(log_cdf_and_mills(own)[1]).to(g), errors.to(g)

    # The losses of a batch. Each takes the rows' positions, the folds, and the indices.

    def _selection_losses(self, rows: Tensor, folds: slice, g: Tensor) -> Tensor:
        if self.reference_ratio is not None:
            return self._reference_losses(rows, g, with_probits=True)
        slots = _columns(self.slots, torch.cat([rows] * len(g)))
        return selection_losses(_side_by_side(g), slots).view(len(g), -1)

    def _reference_losses(self, rows: Tensor, g: Tensor, *, with_probits: bool) -> Tensor:
        slots, ratio = _columns(self.slots, torch.cat([rows] * len(g))), self.reference_ratio
        assert ratio is not None
        losses = reference_losses(_side_by_side(g), slots, ratio, with_probits=with_probits)
        return losses.view(len(g), -1)

    def _mills_losses(self, mills: Tensor, rows: Tensor, folds: slice, f: Tensor) -> Tensor:
        residuals = self.y.take(rows) - f
        return self.errors(residuals, _columns(mills[folds], rows), _columns(self.slots, rows))

    def _sequential_losses(self, g: Tensor, rows: Tensor, folds: slice, f: Tensor) -> Tensor:
        losses = partial(joint_losses, members_only=True)
        return self._by_likelihood(losses, rows, f, _columns(g[folds], rows))

    def _joint_losses(self, rows: Tensor, folds: slice, f: Tensor, g: Tensor) -> Tensor:
        if self.reference_ratio is None:
            return self._by_likelihood(joint_losses, rows, f, g)
        of_members = self._by_likelihood(partial(joint_losses, members_only=True), rows, f, g)
        return of_members + self._reference_losses(rows, g, with_probits=False)

    def uncorrected_losses(self, rows: Tensor, folds: slice, f: Tensor) -> Tensor:
        y, errors = self.y.take(torch.cat([rows] * len(f))), self.likelihood
        losses = outcome_losses(errors.outcome, _side_by_side(f), y, errors.working_shared)
        return losses.view(len(f), -1)

    def _pooled_losses(self, f: Tensor, rows: Tensor, folds: slice, g: Tensor) -> Tensor:
        f = _columns(f[folds], rows)
        return self._by_likelihood(complete_losses, rows, f, g, trains_shared=False)

    def _by_likelihood(
        self,
        losses: Callable[..., Tensor],
        rows: Tensor,
        f: Tensor,
        g: Tensor,
        *,
        trains_shared: bool = True,
    ) -> Tensor:
        errors, rows = self.likelihood, torch.cat([rows] * len(f))
        shared = errors.working_shared if trains_shared else errors.working_shared.detach()
        by_row = _side_by_side(f), _side_by_side(g), self.y.take(rows), _columns(self.slots, rows)
        return losses(errors.outcome, *by_row, shared, errors.correlations).view(len(f), -1)


def _outline(network: Network) -> tuple[object, ...]:
    """Its layers, shapes and frozen weights. The others may start at random in each run."""
    weights = list(network.parameters())
    frozen = digest(own.numpy(force=True) for own in weights if not own.requires_grad)
    return [type(own).__name__ for own in network.modules()], [own.shape for own in weights], frozen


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
