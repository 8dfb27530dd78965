"""Row-wise work in pieces that stay in the processor's cache."""

from collections.abc import Callable

import numpy as np

from heckselect.numerics.types import Floats


def row_slices(count: int, size: int) -> list[slice]:
    """Cover `count` rows, `size` at a time. No rows make one empty slice."""
    size = max(size, 1)
    return [slice(start, start + size) for start in range(0, max(count, 1), size)]


def by_chunks(function: Callable[..., Floats], *arrays: Floats, size: int = 8192) -> Floats:
    """`function(*arrays)`, where rows lie along the last axis of the arrays and of the result."""
    chunks = row_slices(arrays[0].shape[-1], size)
    return np.concatenate([function(*(a[..., rows] for a in arrays)) for rows in chunks], axis=-1)
