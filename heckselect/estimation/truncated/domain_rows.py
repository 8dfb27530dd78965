"""A truncated sample, one domain at a time. Given β and σ, the domains have nothing in common."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from heckselect.design.blocks import Block, LocalBlocks
from heckselect.design.building import BLOCK_ROWS
from heckselect.design.sample import Sample
from heckselect.estimation.climb import Restriction, climb
from heckselect.estimation.objective import Objective
from heckselect.estimation.truncated.penalties import CorrelationPenalty, IndexPenalty
from heckselect.families import cases
from heckselect.families.predictors import Penalty
from heckselect.numerics.chunks import row_slices
from heckselect.numerics.mixed import take_rows
from heckselect.numerics.newton import Maximum
from heckselect.numerics.types import Floats

_RANKING_TOLERANCE, _RANKING_ITERATIONS = 0.02, 30
_SHARE_ROWS = 3000
_SHARE_ROWS_PER_COLUMN = 60


@dataclass(frozen=True)
class DomainRows:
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
    def index_penalty(self) -> IndexPenalty:
        return IndexPenalty(self.z, self.penalty_rate * self.weights)

    @cached_property
    def correlation_penalty(self) -> CorrelationPenalty:
        return CorrelationPenalty(self.penalty_rate * self.weights.sum())

    @cached_property
    def objective(self) -> Objective:
        """This domain's own."""
        return joint_objective([self])

    @cached_property
    def shares(self) -> Floats:
        """Weights that add up to 1, so that `values @ shares` is a mean."""
        return self.weights / self.weights.sum()

    @cached_property
    def outcome(self) -> Floats:
        """The outcome itself, where `y` is its residual. Both are in the same units."""
        return self.y + self.whole.basis.fitted @ self.x

    def projector(self, columns: Floats) -> Floats:
        """`values @ projector` are the least-squares coefficients of `values` on `columns`."""
        weighted = columns * self.shares
        return weighted.T @ np.linalg.pinv(weighted @ columns.T, rcond=1e-10, hermitian=True)


def joint_objective(domains: Sequence[DomainRows]) -> Objective:
    """The truncated log-likelihood of these domains, less their penalties."""
    penalties: dict[tuple[str, int | None], Penalty] = {}
    for k, domain in enumerate(domains):
        penalties |= {
            ("selection", k): domain.index_penalty,
            ("rho", k): domain.correlation_penalty,
        }
    layout = domains[0].whole.layout
    layout = replace(layout, domains=layout.domains[: len(domains)], penalties=penalties)
    weight = sum(domain.weights.sum() for domain in domains)
    return Objective(layout, as_blocks(domains), cases.truncated(layout.family), weight)


def as_blocks(domains: Sequence[DomainRows]) -> LocalBlocks:
    """Each block has rows of one domain only."""
    blocks = []
    for k, domain in enumerate(domains):
        for rows in row_slices(len(domain.y), BLOCK_ROWS):
            y, weights = domain.y[rows], domain.weights[rows]
            members = tuple(slice(0, len(y) if other == k else 0) for other in range(len(domains)))
            positions = np.arange(len(y))
            blocks.append(
                Block(domain.z[:, rows], domain.x[:, rows], y, members, weights, weights, positions)
            )
    return LocalBlocks(blocks)


def rough_climb(
    objective: Objective, start: Floats, restriction: Restriction | None = None
) -> Maximum:
    """A few steps uphill, enough to rank maxima. A climb that fails has the value −∞."""
    found = climb(
        objective, start, restriction, tolerance=_RANKING_TOLERANCE, maxiter=_RANKING_ITERATIONS
    )
    return found if np.isfinite(found.value) else replace(found, value=-np.inf)


def split_domains(sample: Sample) -> list[DomainRows]:
    """Each domain's rows, gathered from all blocks."""
    row_weight, domains = sample.weight / sample.totals.counts.all, []
    sizes = zip(sample.totals.weights.by_domain, sample.totals.counts.by_domain, strict=True)
    for k, (weight, count) in enumerate(sizes):

        def gather(block: Block, k: int = k) -> tuple[list[Floats], ...]:
            weights = block.weigh(np.ones(len(block.y)))
            return tuple(
                [take_rows(v, block.members[k])] for v in (block.x, block.z, block.y, weights)
            )

        x, z, y, weights = (np.concatenate(v, axis=-1) for v in sample.blocks.total(gather))
        domains.append(DomainRows(sample, x, z, y, weights, count, row_weight / weight))
    return domains


def subsample(sample: Sample, domains: list[DomainRows]) -> list[DomainRows]:
    """A few thousand rows of each large domain, and the small ones whole. If all are, `domains`.

    Rows are taken at even steps of weight along the sorted residual, so the choice depends
    neither on their order nor on whether repeats are written out or counted.
    """
    size = max(_SHARE_ROWS, _SHARE_ROWS_PER_COLUMN * (len(domains[0].x) + len(domains[0].z)))
    if sample.totals.counts.by_domain.max() <= size:
        return domains
    return [at_most(domain, size) for domain in domains]


def at_most(domain: DomainRows, size: int) -> DomainRows:
    """The domain itself, or `size` rows that carry its weight."""
    if domain.count <= size:
        return domain
    order = np.lexsort((domain.z.sum(axis=0), domain.y.round(9)))
    # An irrational offset keeps the steps off the boundaries between rows.
    steps = (np.arange(size) + 0.5**0.5) / size
    rows = order[domain.shares[order].cumsum().searchsorted(steps)]
    weights = np.full(size, domain.weights.sum() / size)
    rate = domain.penalty_rate * domain.count / size
    return DomainRows(
        domain.whole, domain.x[:, rows], domain.z[:, rows], domain.y[rows], weights, size, rate
    )
