"""The rival for an outcome with natural bounds, such as a wage or a test score.

Such an outcome has edges, a skew and a variance that moves with its mean, as a truncated one has.
With a and b its distances from a lower and an upper bound, the rival is least squares for log a,
for log b or for log(a/b). Its log-likelihood adds the logarithm of that transformation's slope,
which is 1/a, 1/b or (a + b)/(ab). Each bound is the best of a few places beyond the outcome.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from heckselect.estimation.truncated.domain_rows import DomainRows
from heckselect.numerics.types import Floats

_GAPS = np.array([0.03, 0.1, 0.25, 0.5, 1, 2, 4])  # in standard deviations of the outcome
_N_BOUND_PARAMETERS = 2  # two places, or a side and a place


class BoundedFit(NamedTuple):
    value: float  # the log-likelihood, in the units of the conditioned outcome
    n_parameters: int


def bounded_fits(domains: Sequence[DomainRows]) -> Iterator[BoundedFit]:
    """The best transformation with one intercept, and then with one for each domain."""
    x, y, weights = (
        np.concatenate([getattr(domain, name) for domain in domains], axis=-1)
        for name in ("x", "outcome", "weights")
    )
    gaps = _GAPS[:, None] * np.sqrt(np.cov(y, aweights=weights, ddof=0))
    columns = np.vstack((np.log(y - y.min() + gaps), np.log(y.max() - y + gaps), x))
    log_means, total = columns[: 2 * len(gaps)] @ weights / weights.sum(), weights.sum()
    of_a, of_b = np.split(log_means, 2)
    log_slopes = np.r_[-log_means, (np.log(np.ptp(y) + gaps + gaps.T) - of_a[:, None] - of_b).flat]

    ends = np.cumsum([len(domain.y) for domain in domains[:-1]], dtype=np.intp)
    for groups in [ends[:0], ends] if len(domains) > 1 else [ends]:
        pieces = zip(np.split(columns, groups, axis=1), np.split(weights, groups), strict=True)
        within = sum(np.cov(c, aweights=w, ddof=0) * w.sum() for c, w in pieces) / total
        values = log_slopes - 0.5 * (1 + np.log(2 * np.pi * _residual_variances(within)))
        size = len(x) + len(groups) + 1 + _N_BOUND_PARAMETERS
        yield BoundedFit(total * float(np.nanmax(values)), size)


def _residual_variances(covariance: Floats) -> Floats:
    """Of each log a, each log b and each log(a/b) given x, from the covariance of all three."""
    logs, x = slice(2 * len(_GAPS)), slice(2 * len(_GAPS), None)
    slopes = np.linalg.lstsq(covariance[x, x], covariance[x, logs], rcond=1e-10)[0]
    left = covariance[logs, logs] - covariance[logs, x] @ slopes
    of_a, of_b = np.split(left.diagonal(), 2)
    of_ratios = of_a[:, None] + of_b - 2 * left[: len(_GAPS), len(_GAPS) :]
    return np.r_[of_a, of_b, of_ratios.flat]
