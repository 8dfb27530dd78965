"""The covariance of θ: A⁻¹ B A⁻ᵀ, with A = −∂Σψ/∂θ' and B the variance of Σψ."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from heckselect.blocks import Block, Sums
from heckselect.estimation.estimate import Estimate
from heckselect.sample import Sample
from heckselect.types import Floats, Integers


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
) -> Floats:
    """Zero along any direction that is restricted or undetermined."""
    jacobian, variance = estimate.moments(cov_type == "nonrobust")
    if variance is None:
        variance = score_variance(sample, estimate.scores, clusters)
    if cov_type == "opg":
        jacobian = variance
    bread = inverse_along(estimated_directions(estimate), jacobian)
    covariance = bread if variance is jacobian else bread @ variance @ bread.T
    if estimate.freedom is None:
        return covariance
    widening = np.full(len(covariance), np.sqrt(estimate.freedom.inflation))
    widening[sample.layout.gamma] = 1
    return covariance * np.outer(widening, widening)


def influence_map(estimate: Estimate) -> Floats:
    """A⁻¹, which turns a row's scores into its influence on θ."""
    return inverse_along(estimated_directions(estimate), estimate.moments(False)[0])


def score_variance(
    sample: Sample, scores: Callable[[Block], Floats], clusters: Clusters | None
) -> Floats:
    """The sum of outer products of the scores: of rows, or of clusters times G/(G − 1)."""
    if clusters is None:
        return sample.blocks.total(partial(_block_variance, scores))[0]
    sums = sample.blocks.total(partial(_block_cluster_sums, scores, clusters))[0].sums
    return sums.T @ sums * (clusters.size / (clusters.size - 1))


def estimated_directions(estimate: Estimate) -> Floats | None:
    """Columns that span the directions in which θ is estimated, or None for all."""
    return unflat_directions(estimate.free, estimate.undetermined)


def unflat_directions(free: Floats | None, flat: Floats | None) -> Floats | None:
    """The span of `free`, or of everything, without the `flat` directions."""
    if flat is None:
        return free
    free = np.eye(len(flat)) if free is None else free
    return free @ scipy.linalg.null_space(flat.T @ free)


def inverse_along(directions: Floats | None, matrix: Floats) -> Floats:
    """N (N'AN)⁻¹ N', and NaN if there is no such inverse."""
    if directions is not None:
        return directions @ inverse_along(None, directions.T @ matrix @ directions) @ directions.T
    if not matrix.size:
        return matrix
    *_, inverse, failed = lapack.dgesv(matrix, np.eye(len(matrix)))
    return np.full_like(matrix, np.nan) if failed else inverse


def _block_variance(scores: Callable[[Block], Floats], block: Block) -> Sums:
    """A row with frequency c and sampling weight w adds c w² ψψ'."""
    rows = scores(block)
    if block.weights is not None:
        rows *= block.weights / (1 if block.counts is None else np.sqrt(block.counts))
    return (rows.dot(rows.T),)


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


def _block_cluster_sums(
    scores: Callable[[Block], Floats], clusters: Clusters, block: Block
) -> Sums:
    present, codes = np.unique(clusters.codes(block), return_inverse=True)
    rows = block.weigh(scores(block))
    sums = np.array([np.bincount(codes, row, len(present)) for row in rows]).T
    return (_ClusterSums(sums, present, clusters.size),)
