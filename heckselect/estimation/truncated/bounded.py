"""The rival for an outcome with a natural bound, such as a wage: a regression for its logarithm.

Such an outcome has an edge, a skew and a variance that rises with its mean, as a truncated one
has. The rival is least squares for h = log(distance from the bound), and its log-likelihood adds
Σ log |dh/dy| = −Σ h. The bound is the best of a few places beyond either end of the outcome.
"""

from collections.abc import Sequence

import numpy as np

from heckselect.estimation.truncated.parts import Part

_GAPS = np.array([0.03, 0.1, 0.25, 0.5, 1, 2, 4])  # in standard deviations of the outcome
N_BOUND_PARAMETERS = 2  # its side and its place


def log_regression_value(parts: Sequence[Part]) -> float:
    """The rival's log-likelihood, in the units of the conditioned outcome."""
    x = np.hstack([part.x for part in parts])
    x = np.vstack((np.ones(x.shape[1]), x))
    y = np.concatenate([part.outcome for part in parts])
    weights = np.concatenate([part.weights for part in parts])
    weighted, total = x * weights, weights.sum()
    inverse = np.linalg.pinv(weighted @ x.T, rcond=1e-10, hermitian=True)
    spread = np.sqrt(np.cov(y, aweights=weights, ddof=0))
    values = []
    for distance in (y - y.min(), y.max() - y):
        for gap in _GAPS * spread:
            h = np.log(distance + gap)
            residual = h - inverse @ (weighted @ h) @ x
            variance = residual**2 @ weights / total
            values.append(-0.5 * total * (1 + np.log(2 * np.pi * variance)) - h @ weights)
    return max(values)
