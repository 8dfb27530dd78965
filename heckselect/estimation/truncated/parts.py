"""A truncated sample, one domain at a time. Given β and σ, the domains have nothing in common."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from heckselect.blocks import Block, LocalBlocks
from heckselect.sample import BLOCK_ROWS, Sample
from heckselect.types import Floats

_SHARE_ROWS = 3000
_SHARE_ROWS_PER_COLUMN = 60


@dataclass(frozen=True)
class Part:
    """One domain's members, or a share of them."""

    whole: Sample
    x: Floats
    z: Floats
    y: Floats
    weights: Floats
    count: float  # of rows, with their frequency weights
    # A row's part in the penalty, per unit of its weight. Over a domain, these add up to the
    # weight of one average row.
    penalty_rate: float

    @cached_property
    def sample(self) -> Sample:
        """The same rows as a sample with one domain."""
        pieces = np.array_split(np.arange(len(self.y)), -(-len(self.y) // BLOCK_ROWS))
        blocks = []
        for positions in pieces:
            rows = slice(positions[0], positions[-1] + 1)
            columns = self.z[:, rows], self.x[:, rows], self.y[rows]
            everyone = (slice(0, len(positions)),)
            blocks.append(Block(*columns, everyone, self.weights[rows], None, positions))
        layout = replace(self.whole.layout, domains=("",))
        return replace(self.whole, layout=layout).with_blocks(LocalBlocks(blocks))

    @cached_property
    def shares(self) -> Floats:
        """Weights that add up to 1, so that `values @ shares` is a mean."""
        return self.weights / self.weights.sum()

    @cached_property
    def outcome(self) -> Floats:
        """The outcome itself, where `y` is its residual. Both are in the same units."""
        to_outcome = np.linalg.inv(self.whole.basis.outcome)[-1]
        return self.y + to_outcome[:-1] @ self.x / to_outcome[-1]

    def projector(self, columns: Floats) -> Floats:
        """`values @ projector` are the least-squares coefficients of `values` on `columns`."""
        weighted = columns * self.shares
        return weighted.T @ np.linalg.pinv(weighted @ columns.T, rcond=1e-10, hermitian=True)


def split_domains(sample: Sample) -> list[Part]:
    """Each domain's rows, gathered from all blocks."""
    row_weight, parts = sample.weight / sample.totals.counts[0], []
    sizes = zip(sample.totals.weights[2:], sample.totals.counts[2:], strict=True)
    for k, (weight, count) in enumerate(sizes):

        def gather(block: Block, k: int = k) -> tuple[list[Floats], ...]:
            weights = block.weigh(np.ones(len(block.y)))
            return tuple([v[..., block.members[k]]] for v in (block.x, block.z, block.y, weights))

        x, z, y, weights = (np.concatenate(v, axis=-1) for v in sample.blocks.total(gather))
        parts.append(Part(sample, x, z, y, weights, count, row_weight / weight))
    return parts


def thin(sample: Sample, parts: list[Part]) -> list[Part]:
    """A few thousand rows of each large domain, and the small ones whole: `parts` if all are.

    Rows are taken at even steps of weight along the sorted residual, so the choice depends
    neither on their order nor on whether repeats are written out or counted.
    """
    size = max(_SHARE_ROWS, _SHARE_ROWS_PER_COLUMN * (len(parts[0].x) + len(parts[0].z)))
    if sample.totals.counts[2:].max() <= size:
        return parts
    return [thinned(part, size) for part in parts]


def thinned(part: Part, size: int) -> Part:
    """The part itself, or `size` rows that carry its weight."""
    if part.count <= size:
        return part
    order = np.lexsort((part.z.sum(axis=0), part.y.round(9)))
    # An irrational offset keeps the steps off the boundaries between rows.
    steps = (np.arange(size) + 0.5**0.5) / size
    rows = order[part.shares[order].cumsum().searchsorted(steps)]
    weights = np.full(size, part.weights.sum() / size)
    rate = part.penalty_rate * part.count / size
    return Part(part.whole, part.x[:, rows], part.z[:, rows], part.y[rows], weights, size, rate)
