"""What a network reads: a design's standardised columns, a tensor, or a `Dataset`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from heckselect.data.dataset import Design, Regressors
from heckselect.errors import HeckselectError
from heckselect.numerics.types import Floats, Integers

Items: TypeAlias = Tensor | Dataset  # inputs that an extractor takes as they are


@dataclass(frozen=True)
class Scaling:
    """A design's columns, less a formula's intercept, centred and of unit spread."""

    design: Design
    center: Floats
    spread: Floats

    @classmethod
    def of(cls, regressors: Regressors) -> "Scaling":
        n, kept = regressors.valid.sum(), _kept(regressors.design)
        origin = regressors.take(regressors.valid.nonzero()[0][:1])[kept]
        shift = sum((x[kept] - origin).sum(axis=1, keepdims=True) for _, x in regressors.chunks())
        center = origin + shift / n  # exact for a constant column, which so becomes zero
        squares: Any = sum(((x[kept] - center) ** 2).sum(axis=1) for _, x in regressors.chunks())
        return cls(regressors.design, center[:, 0], np.where(squares, np.sqrt(squares / n), 1))

    def chunks(self, regressors: Regressors) -> Iterator[tuple[Integers, Tensor]]:
        """The valid rows' positions and (rows, columns) values, a piece at a time."""
        for positions, x in regressors.chunks():
            yield positions, torch.from_numpy((x[_kept(self.design)].T - self.center) / self.spread)

    def tensor(self, regressors: Regressors) -> Tensor:
        """All rows in float32, with zeros where a row is not valid."""
        values = torch.zeros(len(regressors.valid), len(self.center), dtype=torch.float32)
        for positions, chunk in self.chunks(regressors):
            values[positions] = chunk.float()
        return values


def _kept(design: Design) -> list[int]:
    return [j for j, name in enumerate(design.names) if name != "Intercept"]


@dataclass(frozen=True)
class Source:
    """One equation's inputs, read in batches onto a device."""

    items: Items
    device: torch.device
    workers: int = 0

    @classmethod
    def of(cls, items: Items, device: torch.device, workers: int = 0) -> "Source":
        """A table moves to the device once. Anything larger goes a batch at a time."""
        if isinstance(items, Tensor) and items.ndim <= 2:
            items = _on_device(items, device)
        return cls(items, device, workers)

    def batches(self, rows: Sequence[Tensor], on_device: Sequence[Tensor]) -> Iterator[Tensor]:
        """The inputs at each batch of positions, which are given on the host and on the device."""
        if isinstance(self.items, Tensor):
            for batch in on_device if self.items.device == self.device else rows:
                yield _on_device(
                    self.items.index_select(0, batch.to(self.items.device)), self.device
                )
            return
        yield from (
            _on_device(batch, self.device)
            for batch in DataLoader(
                _InputsOnly(self.items),
                batch_sampler=[batch.tolist() for batch in rows],
                num_workers=self.workers,
                pin_memory=self.device.type == "cuda",
            )
        )


def _on_device(values: Tensor, device: torch.device) -> Tensor:
    dtype = torch.float32 if values.is_floating_point() else values.dtype
    return values.to(device, dtype, non_blocking=device.type == "cuda")


@dataclass
class _InputsOnly(Dataset):
    dataset: Any

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, position: int) -> Tensor:
        item = self.dataset[position]
        return torch.as_tensor(item[0] if isinstance(item, tuple | list) else item)


def as_items(argument: str, given: object) -> Any:
    """A tensor or a `Dataset`, as an extractor of the user's own takes it."""
    if isinstance(given, Dataset):
        if isinstance(given, IterableDataset) or not hasattr(given, "__len__"):
            raise HeckselectError(
                f"`{argument}` must be a Dataset with `__len__` and `__getitem__`, since its "
                "rows are split into folds."
            )
        return given
    if not isinstance(given, Tensor | np.ndarray) or not given.ndim:
        raise HeckselectError(
            f"`{argument}` must be a tensor or a torch Dataset, not {type(given).__name__}."
        )
    return given.detach() if isinstance(given, Tensor) else torch.tensor(given)


def table_and_items(
    argument: str, given: object, extractor: nn.Module | None
) -> tuple[object, Items | None]:
    """Inputs as columns to check and standardise, or else as items to pass on as they are.

    Beside items stands a column of ones, so that their rows are checked like any others.
    """
    if isinstance(given, Tensor):
        is_table = given.ndim <= 2 and extractor is None
    else:
        is_table = not isinstance(given, Dataset) and getattr(given, "ndim", 2) <= 2
    if is_table:
        return untensored(given), None
    if extractor is None:
        raise HeckselectError(
            f"`{argument}` is not a table, so its network needs an `extractor`: a "
            "torch.nn.Module that turns a batch of inputs into features."
        )
    items = as_items(argument, given)
    return np.ones(len(items)), items


def untensored(given: Any) -> Any:
    return given.numpy(force=True) if isinstance(given, Tensor) else given


def read_labels(dataset: Any) -> tuple[pd.Series, pd.DataFrame]:
    """The outcomes and domain indicators of items `(input, y, domain)`, from one pass."""
    outcomes, domains = [], []
    for position in range(len(as_items("dataset", dataset))):
        item = dataset[position]
        if not isinstance(item, tuple | list) or len(item) != 3:
            raise HeckselectError(f"Item {position} of the dataset is not (input, y, domain).")
        _, y, domain = item
        outcomes.append(np.squeeze(untensored(y)).tolist())
        domains.append(np.squeeze(untensored(domain)).tolist())
    if np.ndim(domains[:1]) == 2:
        indicators = pd.DataFrame(domains)
    else:
        labels = pd.Series([None if label == -1 else label for label in domains], dtype=object)
        indicators = pd.get_dummies(labels.where(pd.notna(pd.Series(outcomes))))
    return pd.Series(outcomes, name="y").where(indicators.any(axis=1)), indicators
