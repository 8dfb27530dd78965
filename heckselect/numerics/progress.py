"""A count of the passes over the rows, shown once a fit has taken a while."""

import time
from contextvars import ContextVar
from typing import Any

_QUIET_SECONDS = 3.0


class Progress:
    """Inside this context, `count_pass` is shown."""

    def __init__(self, is_wanted: bool) -> None:
        self._show_from = time.monotonic() + (_QUIET_SECONDS if is_wanted else float("inf"))
        self._passes = 0
        self._bar: Any = None

    def __enter__(self) -> None:
        self._token = _current.set(self)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)
        if self._bar is not None:
            self._bar.close()

    def count(self) -> None:
        self._passes += 1
        if self._bar is not None:
            self._bar.update()
        elif time.monotonic() > self._show_from:
            from tqdm import tqdm

            self._bar = tqdm(desc="Fitting", unit=" passes", initial=self._passes, leave=False)


_current: ContextVar[Progress | None] = ContextVar("progress", default=None)


def count_pass() -> None:
    if (progress := _current.get()) is not None:
        progress.count()
