"""Rows in blocks that fit the processor's cache, and sums over them."""

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from heckselect.progress import count_pass
from heckselect.types import Floats, Integers

T = TypeVar("T")
Item = TypeVar("Item")
Sums = tuple[Any, ...]  # numbers, arrays, or anything else that adds


@dataclass(frozen=True)
class Block:
    """n rows stored by column, of which the first m are selected."""

    z: Floats  # (selection regressors, n)
    x: Floats  # (outcome regressors, m)
    y: Floats  # (m,)
    members: tuple[slice | Integers, ...]  # each domain's rows
    weights: Floats | None  # (n,): sampling weights times frequency weights
    counts: Floats | None  # (n,): frequency weights
    positions: Integers  # (n,): each row's key for looking up its cluster
    number: int = 0  # unique among a model's blocks, so that each can have its own seed

    def weigh(self, values: Floats, rows: slice | Integers = slice(None)) -> Floats:
        """Values for `rows`, along the last axis, times those rows' weights."""
        return values if self.weights is None else values * self.weights[rows]


def columns_of(matrix: Floats, rows: slice | Integers) -> Floats:
    return matrix[:, rows] if isinstance(rows, slice) else matrix.take(rows, axis=1)


def thin(stride: int, block: Block) -> Block:
    """Every `stride`th row."""
    y, rows = block.y[::stride].copy(), slice(None, None, stride)
    members = tuple(
        slice(0, len(y)) if isinstance(own, slice) else own[own % stride == 0] // stride
        for own in block.members
    )
    weights, counts = (None if w is None else w[rows].copy() for w in (block.weights, block.counts))
    z, x = block.z[:, rows].copy(), block.x[:, rows].copy()
    return Block(z, x, y, members, weights, counts, block.positions[rows], block.number)


class Blocks(Protocol):
    """Wherever the blocks are kept, this is all that is done with them."""

    def total(self, function: Callable[[Block], Sums]) -> Sums:
        """Add up the function's results, element by element and in a fixed order."""

    def apply(self, function: Callable[[Block], Block]) -> "Blocks":
        """The blocks that the function makes from these."""

    def thinned(self, stride: int) -> "Blocks":
        """Every `stride`th row, ready for many passes."""


@dataclass(frozen=True)
class LocalBlocks:
    """Blocks in this process, worked on by threads."""

    blocks: Sequence[Block]

    def total(self, function: Callable[[Block], Sums]) -> Sums:
        if len(self.blocks) == 1:
            return function(self.blocks[0])
        count_pass()
        return functools.reduce(add, threaded_map(function, self.blocks))

    def apply(self, function: Callable[[Block], Block]) -> "LocalBlocks":
        return LocalBlocks(list(threaded_map(function, self.blocks)))

    def thinned(self, stride: int) -> "LocalBlocks":
        return self.apply(functools.partial(thin, stride))


def add(left: Sums, right: Sums) -> Sums:
    return tuple(a + b for a, b in zip(left, right, strict=True))


class _Numerics(contextlib.ContextDecorator):
    """Inside, NumPy is silent and BLAS has one thread, while we take the threads that it had.

    Whatever limits BLAS (threadpoolctl, OMP_NUM_THREADS, a joblib or Dask worker) so limits us.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._local = threading.local()
        self._depth = 0
        self._allowed: list[int] = []
        # Once it has freed a large array, glibc keeps smaller ones for reuse. Until then it
        # returns each block's temporaries to the system, which doubles the time of a pass.
        np.empty(3_000_000)

    @functools.cached_property
    def _libraries(self) -> list[Any]:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    @property
    def n_threads(self) -> int:
        """One, in a thread of somebody else's pool."""
        is_main = threading.current_thread() is threading.main_thread()
        return min(self._allowed, default=1) if is_main else 1

    def __enter__(self) -> None:
        vars(self._local).setdefault("errors", []).append(np.seterr(all="ignore"))
        with self._lock:
            if self._depth == 0:
                self._allowed = [library.num_threads for library in self._libraries]
                for library in self._libraries:
                    library.set_num_threads(1)
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        np.seterr(**self._local.errors.pop())
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                for library, allowed in zip(self._libraries, self._allowed, strict=True):
                    library.set_num_threads(allowed)


numerics = _Numerics()


def threaded_map(function: Callable[[Item], T], items: Sequence[Item]) -> Iterator[T]:
    """Results in order. Few are computed ahead, which bounds memory and the wait for Ctrl-C."""
    n_threads = min(numerics.n_threads, len(items))
    if n_threads <= 1:
        yield from map(function, items)
        return
    pending: deque[Future[T]] = deque()
    pool = ThreadPoolExecutor(n_threads, initializer=np.seterr, initargs=("ignore",))
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
