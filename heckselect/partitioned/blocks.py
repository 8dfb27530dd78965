"""Blocks that Dask makes from each partition, afresh for every pass.

Nothing is held between passes, so the data may exceed the workers' memory, and a lost worker
costs only its running tasks. A frame that does fit is faster if the caller persists it.
"""

import copy
import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import cloudpickle
import dask
import pandas as pd

from heckselect.design.blocks import Block, Sums, add, every_nth_row
from heckselect.numerics.progress import count_pass
from heckselect.numerics.threads import numerics

T = TypeVar("T")
_FAN_IN = 8


class SharedFunction:
    """A function that a worker passes on as the bytes that it came in.

    Pickling it again would race with the tasks that fill its caches, and Dask waits for ever
    on a transfer that fails.
    """

    def __init__(self, function: Callable[..., Any], pickled: bytes | None = None) -> None:
        self._function, self._pickled = function, pickled

    def __call__(self, *arguments: Any) -> Any:
        with numerics:
            return self._function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self._pickled or cloudpickle.dumps(self._function),)


def _received(pickled: bytes) -> SharedFunction:
    return SharedFunction(cloudpickle.loads(pickled), pickled)


@dataclass(frozen=True)
class Partitions:
    parts: Sequence[Any]  # delayed
    columns: Sequence[Hashable] = ()  # those that they hold

    def map(self, function: Callable[[Any, int], Any]) -> list[Any]:
        """Delayed results of `function(partition, number)`."""
        # Dask neither looks inside it nor hashes it, and it is sent to a worker once.
        shared = dask.delayed(SharedFunction(function), traverse=False)
        return [dask.delayed(operator.call)(shared, part, i) for i, part in enumerate(self.parts)]

    def collect(self, function: Callable[[pd.DataFrame], T | None]) -> list[T]:
        """The results of the partitions that have rows, less any that are None."""
        count_pass()
        results = dask.compute(*self.map(lambda part, _: function(part) if len(part) else None))
        return [result for result in results if result is not None]


@dataclass(frozen=True)
class DaskBlocks:
    partitions: Partitions
    make: Callable[[Any, int], Sequence[Block]]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (cloudpickle.dumps((self.partitions, self.make)),)  # `make` is a closure

    def total(self, function: Callable[[Block], Sums]) -> Sums:
        """A fixed tree of additions, so that no bit depends on the workers."""
        make = self.make
        sums = self.partitions.map(lambda part, i: _sum(*map(function, make(part, i))))
        while len(sums) > 1:
            sums = [
                dask.delayed(_sum)(*sums[i : i + _FAN_IN]) for i in range(0, len(sums), _FAN_IN)
            ]
        count_pass()
        return sums[0].compute()

    def apply(self, function: Callable[[Block], Block]) -> "DaskBlocks":
        make = self.make
        return DaskBlocks(self.partitions, lambda part, i: [function(b) for b in make(part, i)])

    def thinned(self, stride: int) -> "DaskBlocks":
        """These are few rows that many passes read, so the workers keep them."""
        kept = self.partitions.map(self.apply(functools.partial(every_nth_row, stride)).make)
        return DaskBlocks(Partitions(dask.persist(*kept)), lambda blocks, _: blocks)

    def in_fixed_order(self) -> "DaskBlocks":
        """After a shuffle or a merge, a partition's rows can come in another order each time."""
        make = self.make
        return DaskBlocks(self.partitions, lambda part, i: make(_sorted_by_content(part), i))


def _sorted_by_content(frame: pd.DataFrame) -> pd.DataFrame:
    """Only an index with a name can be a variable of the model."""
    keys = pd.util.hash_pandas_object(frame, index=any(frame.index.names))
    return frame.iloc[keys.to_numpy().argsort()]


def _unpickled(fields: bytes) -> DaskBlocks:
    return DaskBlocks(*cloudpickle.loads(fields))


def _sum(*sums: Sums | None) -> Sums | None:
    """None stands for a partition with no rows. Dask may run this twice on the same inputs."""
    present = [item for item in sums if item is not None]
    return functools.reduce(add, present[1:], copy.deepcopy(present[0])) if present else None
