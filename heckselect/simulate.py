"""Seeded data with known parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from heckselect.errors import HeckselectError, check_choice, check_count
from heckselect.layout import Layout
from heckselect.outcomes.registry import OUTCOMES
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
    outcome: str = "continuous",
    rho: Any = 0.5,
    sigma: float | None = None,
    n_classes: int | None = None,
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
    outcome
        "continuous", "binary", "ordered" or "multinomial". Classes are numbered from 0.
    rho
        One correlation for all domains, or one for each. For a multinomial outcome it is spread
        over the classes, so that their correlations sum to 0 and their squares to its square.
    sigma
        The standard deviation of a continuous outcome's error. By default 1.
    n_classes
        Of an ordered or multinomial outcome. By default 3.
    n_regressors, n_excluded
        The numbers of x and of z columns.
    share
        The expected share of rows in each domain. By default about 60% are in any.
    seed
        Anything that `numpy.random.default_rng` takes.
    """
    if np.size(rho) not in (1, n_domains) or not (np.abs(rho) < 1).all():
        raise HeckselectError("`rho` must be one value, or one per domain, inside (-1, 1).")
    check_choice("outcome", outcome, OUTCOMES)
    if sigma is not None and (outcome != "continuous" or not sigma > 0):
        raise HeckselectError("`sigma` is a positive number, for a continuous outcome.")
    if n_classes is not None and outcome in ("continuous", "binary"):
        raise HeckselectError("`n_classes` is for an ordered or multinomial outcome.")
    n_classes = {"continuous": 2, "binary": 2}.get(outcome, 3 if n_classes is None else n_classes)
    check_count("n", n, least=1)
    check_count("n_domains", n_domains, least=1)
    check_count("n_classes", n_classes, least=2)
    check_count("n_regressors", n_regressors, least=1)
    check_count("n_excluded", n_excluded, least=0)
    share = 1 - 0.4 ** (1 / n_domains) if share is None else share
    if not 0 < share < 1:
        raise HeckselectError("`share` must lie between 0 and 1.")
    rng, rho = np.random.default_rng(seed), np.broadcast_to(rho, n_domains)
    x_names = [f"x{j + 1}" for j in range(n_regressors)]
    z_names = x_names + [f"z{j + 1}" for j in range(n_excluded)]
    indicators = [f"s{k + 1}" for k in range(n_domains)] if n_domains > 1 else ["s"]

    z = rng.standard_normal((len(z_names), n))
    y, u, beta, shared, loadings = _draw_outcome(
        outcome, z[:n_regressors], sigma or 1, n_classes, rng
    )
    columns, gammas = dict(zip(z_names, z, strict=True)), []
    for k, name in enumerate(indicators):
        slopes = np.r_[0.7 * _slopes(n_regressors, k + 1), _slopes(n_excluded, k + 2)]
        gammas.append(np.r_[ndtri(share) * np.sqrt(1 + slopes @ slopes), slopes])
        eta = rho[k] * u + np.sqrt(1 - rho[k] ** 2) * rng.standard_normal(n)
        columns[name] = (gammas[k][0] + slopes @ z + eta > 0).astype(np.int8)
    selected = np.any([columns[name] for name in indicators], axis=0)

    kind = OUTCOMES[outcome](() if outcome == "continuous" else tuple(range(n_classes)))
    x_columns = ("Intercept", *x_names)[kind.has_thresholds :]
    layout = Layout(kind, x_columns, ("Intercept", *z_names), tuple(indicators))
    return Simulated(
        pd.DataFrame({"y": np.where(selected, y, np.nan), "y_full": y} | columns),
        f"y ~ {' + '.join(x_names)} | {' + '.join(indicators)} ~ {' + '.join(z_names)}",
        pd.Series(
            np.concatenate((beta, *gammas, shared, np.outer(rho, loadings).ravel())),
            index=layout.names,
        ),
    )


def _draw_outcome(
    outcome: str, x: Floats, sigma: float, n_classes: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """y, the error that selection depends on, β, the shared parameters, and each ρ's share."""
    if outcome == "multinomial":
        beta = np.array([np.r_[0.2 * (-1) ** j, _slopes(len(x), j)] for j in range(n_classes - 1)])
        utilities = rng.standard_normal((n_classes, x.shape[1]))
        loadings = np.linspace(-1, 1, n_classes)
        loadings /= np.linalg.norm(loadings)
        u = loadings @ utilities
        utilities[1:] += beta[:, :1] + beta[:, 1:] @ x
        return utilities.argmax(axis=0), u, beta.ravel(), np.zeros(0), loadings[1:]
    beta, u = np.r_[0.5, _slopes(len(x), 0)], rng.normal(size=x.shape[1:])
    latent = beta[0] + beta[1:] @ x + sigma * u
    if outcome == "ordered":
        cuts = np.sqrt(2) * ndtri(np.arange(1, n_classes) / n_classes)
        return cuts.searchsorted(latent - beta[0]), u, beta[1:], cuts, np.ones(1)
    if outcome == "binary":
        return 1 * (latent > 0), u, beta, np.zeros(0), np.ones(1)
    return latent, u, beta, np.array([sigma]), np.ones(1)


def _slopes(size: int, variant: int) -> Floats:
    """A vector of length 1, with no element near zero, whose direction depends on `variant`."""
    waves = np.cos((1 + np.arange(size)) * (1.1 + 1.7 * variant))
    slopes = waves + 0.5 * np.sign(waves)
    return slopes / (np.linalg.norm(slopes) or 1)
