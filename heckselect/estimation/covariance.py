"""The covariance of θ: A⁻¹ B A⁻ᵀ, with A = −∂Σψ/∂θ' and B the variance of Σψ."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from heckselect.design.blocks import Block, Sums
from heckselect.design.sample import Sample
from heckselect.estimation.estimate import Estimate
from heckselect.numerics.elimination import LowRank, inverse, sandwich
from heckselect.numerics.mixed import DesignMatrix, Mixed, assemble, cross
from heckselect.numerics.newton import FLAT
from heckselect.numerics.types import Floats, Integers, Matrix

Scores = Callable[[Block], DesignMatrix]


@dataclass(frozen=True)
class Clusters:
    """Each row's cluster, numbered from 0."""

    codes: Callable[[Block], Integers]
    size: int

    @classmethod
    def by_position(cls, codes: Integers, size: int) -> "Clusters":
        """From one code for each of the caller's rows."""
        return cls(partial(_at_positions, codes), size)


def _at_positions(codes: Integers, block: Block) -> Integers:
    return codes[block.positions]


def theta_covariance(
    sample: Sample, estimate: Estimate, cov_type: str, clusters: Clusters | None = None
) -> Floats | LowRank:
    """Zero along any direction that is restricted or undetermined."""
    equations = estimate.equations
    if cov_type == "nonrobust":
        assert equations.by_model is not None
        jacobian, variance = equations.by_model()
    else:
        variance = score_variance(sample, equations.scores, clusters)
        jacobian = variance if cov_type == "opg" else equations.jacobian()
    bread = _inverse(sample, estimate, jacobian)
    return bread if variance is jacobian else sandwich(bread, variance)


def influence_map(sample: Sample, estimate: Estimate) -> Floats | LowRank:
    """A⁻¹, which turns a row's scores into its influence on θ."""
    return _inverse(sample, estimate, estimate.equations.jacobian())


def score_variance(sample: Sample, scores: Scores, clusters: Clusters | None) -> Matrix:
    """The sum of outer products of the scores: of rows, or of clusters times G/(G − 1)."""
    if clusters is None:
        return sample.blocks.total(partial(_block_variance, scores))[0]
    (sums,) = sample.blocks.total(partial(_block_cluster_sums, scores, clusters))
    sums = sums.sums if isinstance(sums, _ClusterSums) else sums
    return sums.T @ sums * (clusters.size / (clusters.size - 1))


def _inverse(sample: Sample, estimate: Estimate, matrix: Matrix) -> Floats | LowRank:
    return inverse(matrix, estimate.unrestricted, estimate.undetermined, floor=FLAT * sample.weight)


def _block_variance(scores: Scores, block: Block) -> Sums:
    """A row with frequency c and sampling weight w adds c w² ψψ'."""
    rows = scores(block)
    if block.weights is not None:
        rows *= block.weights / (1 if block.counts is None else np.sqrt(block.counts))
    return (cross(rows, rows) if isinstance(rows, Mixed) else rows.dot(rows.T),)


@dataclass
class _ClusterSums:
    """Sums of scores by cluster. A block's own are few, and are added into one full table."""

    sums: Floats
    clusters: Integers | None  # None once there is a row for every cluster
    size: int

    def full(self) -> Floats:
        if self.clusters is None:
            return self.sums
        table = np.zeros((self.size, self.sums.shape[1]))
        table[self.clusters] = self.sums
        return table

    def __add__(self, other: "_ClusterSums") -> "_ClusterSums":
        table = self.full()
        table[slice(None) if other.clusters is None else other.clusters] += other.sums
        return _ClusterSums(table, None, self.size)


def _block_cluster_sums(scores: Scores, clusters: Clusters, block: Block) -> Sums:
    present, codes = np.unique(clusters.codes(block), return_inverse=True)
    rows = block.weigh(scores(block))
    if not isinstance(rows, Mixed):
        sums = np.array([np.bincount(codes, row, len(present)) for row in rows]).T
        return (_ClusterSums(sums, present, clusters.size),)
    members = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    pieces = [(present, places, members @ part.T) for places, part in rows.parts]
    return (assemble((clusters.size, len(rows)), pieces, is_sparse=True),)
