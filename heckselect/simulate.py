"""Seeded data with known parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from heckselect.errors import HeckselectError
from heckselect.layout import Layout
from heckselect.outcomes.continuous import Continuous
from heckselect.types import Floats

__all__ = ["Simulated", "domains"]


@dataclass(frozen=True)
class Simulated:
    """A sample, the formula that fits it, and the true parameters, named as a fit names them.

    `data` has the outcome `y`, which is NaN on unselected rows, and `y_full`, which never is.
    """

    data: pd.DataFrame
    formula: str
    params: pd.Series


def domains(
    n: int = 1000,
    n_domains: int = 1,
    *,
    rho: Any = 0.5,
    sigma: float = 1.0,
    n_regressors: int = 2,
    n_excluded: int = 1,
    share: float | None = None,
    seed: Any = 0,
) -> Simulated:
    """Draw a population, and select overlapping domains from it.

    The regressors x1, x2, … are in both equations and z1, z2, … in the selection only. All are
    independent and standard normal. The coefficients do not depend on the seed.

    Parameters
    ----------
    n
        Rows, selected or not.
    n_domains
        The indicators are `s` for one domain, and `s1`, `s2`, … for several.
    rho
        One correlation for all domains, or one for each.
    sigma
        The standard deviation of the outcome's error.
    n_regressors, n_excluded
        The numbers of x and of z columns.
    share
        The expected share of rows in each domain. By default about 60% are in any.
    seed
        Anything that `numpy.random.default_rng` takes.
    """
    if np.size(rho) not in (1, n_domains) or not (np.abs(rho) < 1).all():
        raise HeckselectError("`rho` must be one value, or one per domain, inside (-1, 1).")
    if min(n, n_domains, n_regressors) < 1 or n_excluded < 0 or not sigma > 0:
        raise HeckselectError("`n`, `n_domains`, `n_regressors` and `sigma` must be positive.")
    share = 1 - 0.4 ** (1 / n_domains) if share is None else share
    if not 0 < share < 1:
        raise HeckselectError("`share` must lie between 0 and 1.")
    rng, rho = np.random.default_rng(seed), np.broadcast_to(rho, n_domains)
    x_names = [f"x{j + 1}" for j in range(n_regressors)]
    z_names = x_names + [f"z{j + 1}" for j in range(n_excluded)]
    indicators = [f"s{k + 1}" for k in range(n_domains)] if n_domains > 1 else ["s"]

    z = rng.standard_normal((len(z_names), n))
    beta = np.r_[0.5, _slopes(n_regressors, 0)]
    u = rng.standard_normal(n)
    y = beta[0] + beta[1:] @ z[:n_regressors] + sigma * u
    columns, gammas = dict(zip(z_names, z, strict=True)), []
    for k, name in enumerate(indicators):
        slopes = np.r_[0.7 * _slopes(n_regressors, k + 1), _slopes(n_excluded, k + 2)]
        gammas.append(np.r_[ndtri(share) * np.sqrt(1 + slopes @ slopes), slopes])
        eta = rho[k] * u + np.sqrt(1 - rho[k] ** 2) * rng.standard_normal(n)
        columns[name] = (gammas[k][0] + slopes @ z + eta > 0).astype(np.int8)
    selected = np.any([columns[name] for name in indicators], axis=0)

    layout = Layout(
        Continuous(), ("Intercept", *x_names), ("Intercept", *z_names), tuple(indicators)
    )
    return Simulated(
        pd.DataFrame({"y": np.where(selected, y, np.nan), "y_full": y} | columns),
        f"y ~ {' + '.join(x_names)} | {' + '.join(indicators)} ~ {' + '.join(z_names)}",
        pd.Series(np.concatenate((beta, *gammas, [sigma], rho)), index=layout.names),
    )


def _slopes(size: int, variant: int) -> Floats:
    """A vector of length 1, with no element near zero, whose direction depends on `variant`."""
    waves = np.cos((1 + np.arange(size)) * (1.1 + 1.7 * variant))
    slopes = waves + 0.5 * np.sign(waves)
    return slopes / (np.linalg.norm(slopes) or 1)
