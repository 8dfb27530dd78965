"""The training loop: Adam on all folds at once, with averaged weights and early stopping."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from tqdm import tqdm

from heckselect.errors import HeckselectError
from heckselect.neural.devices import Graphed
from heckselect.neural.inputs import Source
from heckselect.neural.losses import JointLoss
from heckselect.neural.networks import ALL, Network, Perceptrons
from heckselect.neural.options import Settings

# Learning rate and weight decay. The user's extractor may be deep, or already trained.
_BUILT_IN_RATES, _OWN_RATES = (1e-2, 0.1), (1e-3, 0.01)
_STEPS_PER_EPOCH, _LEAST_BATCH, _MOST_BATCH, _OWN_BATCH_SIZE = 32, 32, 1024, 64
_TABLE_PASS_ROWS = 2048
_AVERAGED_STEPS = 200
_LEAST_GAIN = 0.5  # in held-out log-likelihood, for an epoch to count as progress


@dataclass(frozen=True)
class Stage:
    """Some networks, and the loss that they are trained on."""

    name: str
    networks: Sequence[Network]
    sources: Sequence[Source]  # one for each network
    errors: JointLoss | None  # σ and the correlations, if this stage trains them
    # The losses (folds, rows), from the rows' positions, the folds, and each network's indices.
    losses: Callable[..., Tensor]
    rows: Tensor  # the positions that this stage uses, on the host


class Epoch(NamedTuple):
    train_loss: float
    validation_loss: float
    shared: Tensor | None  # on the free scale
    rho: Tensor | None


class Trained(NamedTuple):
    epochs: list[Epoch]
    best: int
    has_stopped: bool  # the held-out loss stopped falling before the epochs ran out


def pass_size(networks: Sequence[Network], settings: Settings) -> int:
    """Rows per batch when nothing is trained."""
    return _TABLE_PASS_ROWS if _are_built_in(networks) else settings.batch_size or _OWN_BATCH_SIZE


def batches(sources: Sequence[Source], rows: Tensor, size: int) -> Iterator[tuple[Tensor, ...]]:
    """Each batch's positions and its inputs from every source, on the device."""
    on_host, on_device = rows.split(size), rows.to(sources[0].device).split(size)
    first, last = sources[0], sources[-1]
    if first.items is last.items:  # then each batch is read only once
        for positions, inputs in zip(on_device, first.batches(on_host, on_device), strict=True):
            yield positions, *[inputs] * len(sources)
    else:
        yield from zip(on_device, *(s.batches(on_host, on_device) for s in sources), strict=True)


def _are_built_in(networks: Sequence[Network]) -> bool:
    return all(isinstance(network.extractor, Perceptrons) for network in networks)


class Trainer:
    """All folds see the same batch, and each gives its own held-out rows a weight of zero."""

    def __init__(self, stage: Stage, folds: Tensor, weights: Tensor, settings: Settings) -> None:
        self.stage, self.settings, self.device = stage, settings, stage.sources[0].device
        own_folds = folds[stage.rows]
        self.rows = stage.rows[own_folds < 0] if settings.folds == 1 else stage.rows
        self.held_out = [stage.rows[own_folds == fold] for fold in range(settings.folds)]
        by_fold = weights * (folds != torch.arange(settings.folds)[:, None])
        by_row = by_fold.T.contiguous() / by_fold[:, self.rows].mean()
        self.train_weights = by_row.to(self.device, torch.float32)
        self.weights = (weights / weights[torch.cat(self.held_out)].sum()).to(self.device)
        self.batch_size = min(settings.batch_size or self._batch_size(), len(self.rows))
        self.n_steps = math.ceil(len(self.rows) / self.batch_size)

        self.modules = nn.ModuleList([*stage.networks, *filter(None, [stage.errors])])
        self.state = [t for t in self.modules.state_dict().values() if t.is_floating_point()]
        self.average = [values.clone() for values in self.state]
        self.update_average = get_ema_multi_avg_fn(1 - 1 / min(_AVERAGED_STEPS, self.n_steps))
        self.total = torch.zeros((), dtype=torch.float32, device=self.device)
        self.generator = torch.Generator().manual_seed(settings.seed)
        # The user's modules may branch on their data, which a recorded graph cannot.
        is_graphed = self.device.type == "cuda" and _are_built_in(stage.networks)
        self.optimizer = torch.optim.AdamW(list(self._groups()), fused=True, capturable=is_graphed)
        self.run_step = Graphed(self.step, self.device) if is_graphed else self.step

    def _batch_size(self) -> int:
        if not _are_built_in(self.stage.networks):
            return _OWN_BATCH_SIZE
        return min(max(math.ceil(len(self.rows) / _STEPS_PER_EPOCH), _LEAST_BATCH), _MOST_BATCH)

    def _groups(self) -> Iterator[dict]:
        settings, by_rates = self.settings, defaultdict[tuple, list](list)
        for network in self.stage.networks:
            rate, decay = _BUILT_IN_RATES if _are_built_in([network]) else _OWN_RATES
            decay = 0 if network.is_linear else decay
            decay = decay if settings.weight_decay is None else settings.weight_decay
            by_rates[settings.learning_rate or rate, decay] += network.parameters()
        for (rate, decay), values in by_rates.items():
            yield {"params": values, "lr": rate, "weight_decay": decay}
        if (errors := self.stage.errors) is not None:
            free = [values for values in errors.parameters() if values.numel()]
            yield {"params": free, "lr": settings.rho_learning_rate, "weight_decay": 0}

    def _losses(self, folds: slice, rows: Tensor, *inputs: Tensor) -> Tensor:
        pairs = zip(self.stage.networks, inputs, strict=True)
        return self.stage.losses(rows, folds, *(network(x, folds) for network, x in pairs))

    def step(self, rows: Tensor, *inputs: Tensor) -> None:
        """One update. It reads nothing back from the device."""
        self.optimizer.zero_grad()
        weights = self.train_weights.index_select(0, rows).T
        loss = (self._losses(ALL, rows, *inputs) * weights).mean()
        loss.backward()
        self.optimizer.step()
        if (errors := self.stage.errors) is not None:
            limit = errors.outcome.correlation_limit
            errors.correlations.detach().clamp_(-limit, limit)
        self.update_average(self.average, self.state, None)
        self.total += loss.detach()

    def train_epoch(self) -> Tensor:
        """One pass in a new order, and its mean loss. The last batch wraps round to be full."""
        self.modules.train()
        self.total.zero_()
        order = self.rows[torch.randperm(len(self.rows), generator=self.generator)]
        order = torch.cat((order, order[: self.n_steps * self.batch_size - len(order)]))
        for batch in batches(self.stage.sources, order, self.batch_size):
            self.run_step(*batch)
        return self.total / self.n_steps

    @torch.no_grad()
    def validation_loss(self) -> Tensor:
        """The mean loss of each held-out row under the networks that were kept from it."""
        self.modules.eval()
        size = pass_size(self.stage.networks, self.settings)
        parts = [
            (
                self._losses(slice(fold, fold + 1), positions, *inputs)[0] * self.weights[positions]
            ).sum()
            for fold, rows in enumerate(self.held_out)
            if len(rows)
            for positions, *inputs in batches(self.stage.sources, rows, size)
        ]
        return torch.stack(parts).sum()

    def train(self) -> Trained:
        """Train until the held-out loss stops falling, and keep the best epoch's weights."""
        settings, epochs = self.settings, list[Epoch]()
        least_gain = _LEAST_GAIN / sum(map(len, self.held_out))
        best, last_gain, best_state = 0, 0, self.average
        hidden = None if settings.progress is None else not settings.progress
        with tqdm(desc=self.stage.name, unit=" epochs", leave=False, disable=hidden) as bar:
            while len(epochs) < settings.epochs and len(epochs) - last_gain <= settings.patience:
                epochs.append(epoch := self._checked_epoch(len(epochs) + 1))
                if len(epochs) == 1 or epoch.validation_loss < epochs[best].validation_loss:
                    best, best_state = len(epochs) - 1, [t.clone() for t in self.average]
                if epoch.validation_loss < epochs[last_gain].validation_loss - least_gain:
                    last_gain = len(epochs) - 1
                bar.set_postfix_str(f"held-out loss {epoch.validation_loss:.4f}", refresh=False)
                bar.update()
        self._load(best_state)
        self.optimizer.zero_grad()
        return Trained(epochs, best, len(epochs) - last_gain > settings.patience)

    def _checked_epoch(self, number: int) -> Epoch:
        train_loss, errors = float(self.train_epoch()), self.stage.errors
        latest = [values.clone() for values in self.state]
        self._load(self.average)
        validation_loss = float(self.validation_loss())
        if not math.isfinite(train_loss + validation_loss):
            raise HeckselectError(
                f"The {self.stage.name} loss became NaN or infinite in epoch {number}. Lower "
                "`learning_rate`, and check that the inputs and an extractor's outputs are finite."
            )
        found = (
            (None, None) if errors is None else (errors.shared.detach().cpu().clone(), errors.rho)
        )
        self._load(latest)
        return Epoch(train_loss, validation_loss, *found)

    def _load(self, state: list[Tensor]) -> None:
        for target, values in zip(self.state, state, strict=True):
            target.copy_(values)
