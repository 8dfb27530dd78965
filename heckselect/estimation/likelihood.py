"""The objective and its derivatives: row terms from the outcome, and the chain rule.

The objective is a sum over domains of one-domain likelihoods: log p(y, s_k = 1 | x) on a
domain's members, and log Φ(−g_k) on all other rows. The truncated likelihood has no other rows,
and subtracts log Φ(g_k) on the members.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from heckselect.blocks import Block, Sums, columns_of
from heckselect.layout import Layout
from heckselect.numerics.newton import Point
from heckselect.numerics.normal import log_cdf_and_mills
from heckselect.numerics.products import scaled_cross
from heckselect.outcomes.base import RowTerms
from heckselect.sample import Sample
from heckselect.types import Booleans, Floats, Integers


class DomainTerms(NamedTuple):
    """One domain's unweighted terms in one block."""

    rows: slice | Integers  # those whose terms involve the outcome
    joint: RowTerms  # on those rows
    by_g: Floats  # (1 + order, n): each row's term, and its derivatives in g

    @classmethod
    def on_rows(
        cls, rows: slice | Integers, joint: RowTerms, by_g: Floats, n_indices: int
    ) -> "DomainTerms":
        """Completes `by_g`, which is given for the other rows."""
        by_g[0, rows], d = joint.value, n_indices
        if len(by_g) > 1:
            by_g[1, rows] = joint.first[d]
        if len(by_g) > 2:
            by_g[2, rows] = joint.second[d * len(joint.first) - d * (d - 1) // 2]
        return cls(rows, joint, by_g)


# From θ, a block, a domain's number and the highest order of derivative.
Terms = Callable[[Floats, Block, int, int], DomainTerms]


def log_likelihood(sample: Sample, theta: Floats) -> float:
    return float(
        sample.blocks.total(partial(_block_value, sample.layout, sample.truncated, theta))[0]
    )


def derivatives(sample: Sample, theta: Floats) -> Point:
    """The value, score and Hessian, from one pass over the rows."""
    return derivatives_of(partial(domain_terms, sample.layout, sample.truncated), sample, theta)


def derivatives_of(terms: Terms, sample: Sample, theta: Floats) -> Point:
    layout = sample.layout
    value, scores, hessians = sample.blocks.total(partial(_block_derivatives, terms, layout, theta))
    return Point(value, layout.assemble(scores), layout.assemble(hessians))


def row_scores(layout: Layout, truncated: bool, theta: Floats, block: Block) -> Floats:
    """Each row's unweighted score, summed over domains: (parameters, rows)."""
    return scores_of(partial(domain_terms, layout, truncated), layout, theta, block)


def scores_of(terms: Terms, layout: Layout, theta: Floats, block: Block) -> Floats:
    def by_index(k: int) -> tuple[slice | Integers, Floats, Floats]:
        rows, joint, by_g = terms(theta, block, k, 1)
        return rows, joint.first, by_g[1]

    return chain_rows(layout, block, by_index)


def chain_rows(
    layout: Layout, block: Block, by_index: Callable[[int], tuple[slice | Integers, Floats, Floats]]
) -> Floats:
    """Multiply estimating functions by the designs.

    `by_index(k)` gives the rows of domain k that involve the outcome, the functions on those
    rows, ordered as `RowTerms.first`, and the function for g on all rows.
    """
    n_indices, (p, m) = layout.n_indices, block.x.shape
    scores = np.zeros((layout.size, len(block.positions)))
    by_f = np.zeros((n_indices, m))
    for k in range(len(block.members)):
        rows, first, by_g = by_index(k)
        positions = layout.by_domain[k, layout.beta.stop :]
        by_f[:, rows] += first[:n_indices]
        np.multiply(block.z, by_g, out=scores[positions[0] : positions[0] + len(block.z)])
        for position, values in zip(positions[len(block.z) :], first[n_indices + 1 :], strict=True):
            scores[position, rows] += values
    for j in range(n_indices):
        np.multiply(block.x, by_f[j], out=scores[j * p : (j + 1) * p, :m])
    return scores


def domain_terms(
    layout: Layout, truncated: bool, theta: Floats, block: Block, k: int, order: int
) -> DomainTerms:
    beta, gamma, shared, correlations = layout.split(theta)
    rows, g = block.members[k], gamma[k].dot(block.z)
    f = beta.dot(columns_of(block.x, rows))
    members = layout.outcome.rows(block.y[rows], f, g[rows], shared, correlations[k], order)
    by_g = np.zeros((1 + order, len(g)))
    if not truncated:
        # With many domains, computing every row costs less than picking out the non-members.
        others = slice(rows.stop, None) if isinstance(rows, slice) else slice(None)
        _write_log_cdf(-g[others], by_g[:, others])
        by_g[1:2] *= -1
    terms = DomainTerms.on_rows(rows, members, by_g, layout.n_indices)
    if truncated:
        by_g[:, rows] -= _write_log_cdf(g[rows], np.empty((1 + order, len(members.value))))
    return terms


def _write_log_cdf(t: Floats, out: Floats) -> Floats:
    """log Φ(t) and as many of its derivatives as `out` has room for."""
    out[0], mills = log_cdf_and_mills(t)
    out[1:2] = mills
    if len(out) > 2:
        np.multiply(-mills, mills + t, out=out[2])
    return out


def _block_value(layout: Layout, truncated: bool, theta: Floats, block: Block) -> Sums:
    domains = range(len(block.members))
    terms = (domain_terms(layout, truncated, theta, block, k, 0) for k in domains)
    return (sum(block.weigh(term.by_g[0]).sum() for term in terms),)


def _block_derivatives(terms: Terms, layout: Layout, theta: Floats, block: Block) -> Sums:
    """Each domain's derivatives in its own parameters, so the cost is linear in the domains.

    The Hessian is filled from the diagonal down, with the score as one more row.
    """
    d, p, q = layout.n_indices, len(block.x), len(block.z)
    n_rest = len(layout.outcome.shared_names) + d
    size = d * p + q + n_rest
    value, lower = 0.0, np.zeros((len(block.members), size + 1, size))
    for k, out in enumerate(lower):
        rows, joint, by_g = terms(theta, block, k, 2)
        first, second = block.weigh(joint.first, rows), block.weigh(joint.second, rows)
        by_g, x, z = block.weigh(by_g), columns_of(block.x, rows), columns_of(block.z, rows)
        value += by_g[0].sum()
        for i in range(d):
            row, second = second[: len(first) - i], second[len(first) - i :]
            scaled = [*((x, curvature) for curvature in row[: d - i]), (z, row[d - i])]
            out[i * p :, i * p : (i + 1) * p] = scaled_cross(
                scaled, [*row[d - i + 1 :], first[i]], x
            )
        crossed = np.zeros((n_rest, len(by_g[0])))
        crossed[:, rows] = second[1 : 1 + n_rest]
        out[d * p :, d * p : -n_rest] = scaled_cross(
            [(block.z, by_g[2])], [*crossed, by_g[1]], block.z
        )
        out[-n_rest - 1 : -1, -n_rest:].T[_upper(n_rest)] = second[1 + n_rest :].sum(axis=1)
        out[-1, -n_rest:] = first[d + 1 :].sum(axis=1)
    hessians = lower[:, :-1]
    return value, lower[:, -1], np.where(_upper(size), hessians.transpose(0, 2, 1), hessians)


@cache
def _upper(size: int) -> Booleans:
    return np.tri(size, dtype=bool).T
