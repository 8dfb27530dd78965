"""A resample of the rows or clusters, as the same blocks with other weights."""

from dataclasses import replace
from functools import partial

import numpy as np

from heckselect.design.blocks import Block, Sums
from heckselect.design.sample import Sample
from heckselect.estimation.covariance import Clusters
from heckselect.numerics.types import Floats


def block_sizes(sample: Sample) -> dict[int, float]:
    """The rows that each block stands for, by the block's number."""
    return dict(sample.blocks.total(_block_size)[0])


def resample(
    sample: Sample, clusters: Clusters | None, sizes: dict[int, float], seed: list[int]
) -> Sample:
    rng = np.random.default_rng(seed)
    if clusters is not None:
        draws = np.bincount(
            rng.integers(clusters.size, size=clusters.size), minlength=clusters.size
        )
        return sample.with_blocks(sample.blocks.apply(partial(_by_cluster, clusters, draws)))
    # First how many rows each block gives, then which: together, one multinomial draw.
    total = sum(sizes.values())
    shares = dict(
        zip(sizes, rng.multinomial(int(total), [n / total for n in sizes.values()]), strict=True)
    )
    return sample.with_blocks(sample.blocks.apply(partial(_by_row, shares, seed)))


def _block_size(block: Block) -> Sums:
    size = len(block.positions) if block.counts is None else block.counts.sum()
    return ([(block.number, size)],)


def _by_cluster(clusters: Clusters, draws: Floats, block: Block) -> Block:
    return _recounted(
        block, draws[clusters.codes(block)] * (1.0 if block.counts is None else block.counts)
    )


def _by_row(shares: dict[int, int], seed: list[int], block: Block) -> Block:
    rng, n = np.random.default_rng([*seed, 1 + block.number]), len(block.positions)
    if block.counts is None:
        return _recounted(
            block,
            1.0 * np.bincount(rng.integers(max(n, 1), size=shares[block.number]), minlength=n),
        )
    return _recounted(
        block, 1.0 * rng.multinomial(shares[block.number], block.counts / block.counts.sum())
    )


def _recounted(block: Block, counts: Floats) -> Block:
    sampling = (
        1.0
        if block.weights is None
        else block.weights / (1 if block.counts is None else block.counts)
    )
    return replace(block, weights=counts * sampling, counts=counts)
