"""Share the processor's cores between BLAS and this package's own threads."""

import contextlib
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
Item = TypeVar("Item")

# Apple's BLAS reads the second. joblib's and Dask's worker processes set the first.
_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class _ThreadState(threading.local):
    """What one thread found on entering `numerics`, and how to put it back."""

    def __init__(self) -> None:
        self.undo: list[contextlib.ExitStack] = []  # one for each nested entry
        self.blas_threads: list[int] = []
        self.process_id: int | None = None


class _Numerics(contextlib.ContextDecorator):
    """Inside, NumPy is silent and BLAS has one thread, while we take the threads that it had.

    Whatever limits BLAS (threadpoolctl, OMP_NUM_THREADS, a joblib or Dask worker) so limits us.

    MKL has a limit for each thread. OpenBLAS usually has one for the process, which threadpoolctl
    lets only the thread that set it change. So each thread restores the limits that it lowered
    itself, and leaves alone any that is 1 already.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._state = _ThreadState()
        # Once it has freed a large array, glibc keeps smaller ones for reuse. Until then it
        # returns each block's temporaries to the system, which doubles the time of a pass.
        np.empty(3_000_000)

    @property
    def n_threads(self) -> int:
        """One, in a thread or a forked process of somebody else's pool."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or self._state.process_id != os.getpid():
            return 1
        return min(self._state.blas_threads or [_cores_allowed()])

    def __enter__(self) -> None:
        with contextlib.ExitStack() as undo:
            undo.enter_context(np.errstate(all="ignore"))
            if not self._state.undo:
                self._limit_blas(undo)
            self._state.undo.append(undo.pop_all())

    def __exit__(self, *_: object) -> None:
        self._state.undo.pop().close()

    def _limit_blas(self, undo: contextlib.ExitStack) -> None:
        self._state.process_id, self._state.blas_threads = os.getpid(), []
        with self._lock:
            for library in _blas_libraries():
                n_threads = library.lib_controllers[0].num_threads or 1
                self._state.blas_threads.append(n_threads)
                if n_threads > 1:
                    undo.enter_context(library.limit(limits=1))


numerics = _Numerics()


@functools.cache
def _blas_libraries() -> list[ThreadpoolController]:
    """One controller for each. NumPy and SciPy often have a library apiece."""
    blas = ThreadpoolController().select(user_api="blas")
    return [blas.select(filepath=library.filepath) for library in blas.lib_controllers]


def _cores_allowed() -> int:
    """For a BLAS that threadpoolctl cannot ask, such as Apple's."""
    from joblib import cpu_count  # slow to import

    settings = (os.environ.get(name, "").partition(",")[0] for name in _LIMIT_VARIABLES)
    limits = [int(text) for text in settings if text.isdecimal() and int(text) > 0]
    return min([cpu_count(), *limits])


def threaded_map(function: Callable[[Item], T], items: Sequence[Item]) -> Iterator[T]:
    """Results in order. Few are computed ahead, which bounds memory and the wait for Ctrl-C."""
    if len(items) <= 1 or (n_threads := min(numerics.n_threads, len(items))) == 1:
        yield from map(function, items)
        return
    pending: deque[Future[T]] = deque()
    pool, in_worker = ThreadPoolExecutor(n_threads), numerics(function)
    try:
        for item in items:
            pending.append(pool.submit(in_worker, item))
            if len(pending) > 2 * n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
