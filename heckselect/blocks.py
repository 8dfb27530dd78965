"""Rows in blocks that fit the processor's cache, and sums over them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from heckselect.numerics.threads import numerics as numerics
from heckselect.numerics.threads import threaded_map
from heckselect.progress import count_pass
from heckselect.types import Booleans, Floats, Integers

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


def rows_of(block: Block, kept: Booleans) -> Block:
    """A copy of the rows of a mask."""
    rows, new_row = kept.nonzero()[0], kept.cumsum() - 1
    selected = rows[rows < len(block.y)]
    members = tuple(
        slice(0, len(selected)) if isinstance(own, slice) else new_row[own[kept[own]]]
        for own in block.members
    )
    weights, counts = (None if w is None else w[rows] for w in (block.weights, block.counts))
    z, x, y = columns_of(block.z, rows), columns_of(block.x, selected), block.y[selected]
    return Block(z, x, y, members, weights, counts, block.positions[rows], block.number)


def thin(stride: int, block: Block) -> Block:
    """Every `stride`th row."""
    return rows_of(block, np.arange(len(block.positions)) % stride == 0)


def join(blocks: Sequence[Block]) -> Block:
    """One block with the rows of several."""
    sizes = [len(block.y) for block in blocks]

    def by_row(parts: Sequence[Floats]) -> Floats:
        selected = [part[..., :size] for part, size in zip(parts, sizes, strict=True)]
        unselected = [part[..., size:] for part, size in zip(parts, sizes, strict=True)]
        return np.concatenate(selected + unselected, axis=-1)

    def optional(parts: Sequence[Floats | None]) -> Floats | None:
        present = [part for part in parts if part is not None]
        return by_row(present) if present else None

    starts = np.cumsum([0, *sizes[:-1]])
    members = tuple(
        slice(0, sum(sizes))
        if isinstance(own[0], slice)
        else np.concatenate([rows + start for rows, start in zip(own, starts, strict=True)])
        for own in zip(*(block.members for block in blocks), strict=True)
    )
    return Block(
        z=by_row([block.z for block in blocks]),
        x=np.hstack([block.x for block in blocks]),
        y=np.concatenate([block.y for block in blocks]),
        members=members,
        weights=optional([block.weights for block in blocks]),
        counts=optional([block.counts for block in blocks]),
        positions=by_row([block.positions for block in blocks]),
        number=blocks[0].number,
    )


class Blocks(Protocol):
    """Wherever the blocks are kept, this is all that is done with them."""

    def total(self, function: Callable[[Block], Sums]) -> Sums:
        """Add up the function's results, element by element and in a fixed order."""

    def apply(self, function: Callable[[Block], Block]) -> "Blocks":
        """The blocks that the function makes from these."""

    def thinned(self, stride: int) -> "Blocks":
        """Every `stride`th row, ready for many passes."""

    def in_fixed_order(self) -> "Blocks":
        """The same rows, each at the same place in the same block on every pass."""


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

    def in_fixed_order(self) -> "LocalBlocks":
        return self

    def joined(self, n_blocks: int) -> "LocalBlocks":
        """Each run of `n_blocks` as one. A pass over many small blocks is slow."""
        starts = range(0, len(self.blocks), n_blocks)
        return LocalBlocks([join(self.blocks[start : start + n_blocks]) for start in starts])


def add(left: Sums, right: Sums) -> Sums:
    return tuple(a + b for a, b in zip(left, right, strict=True))
