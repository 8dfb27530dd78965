"""Tables of estimates for functions of the parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from heckselect.errors import HeckselectError
from heckselect.estimation.scales import from_working
from heckselect.estimation.walks import ProfileLikelihood, Walk
from heckselect.families.base import Range
from heckselect.numerics.mixed import dense
from heckselect.numerics.types import Floats
from heckselect.postestimation.delta import interval
from heckselect.postestimation.inference import Parameters, critical_value, p_values

ALPHA = "alpha"  # the key in a table's `attrs` for the level of its intervals
_STEP = 1e-3  # in standard errors


def estimate_table(
    values: Floats,
    errors: Floats,
    index: pd.Index,
    alpha: float,
    *,
    df: float | None = None,
    bounds: Range = "real",
    profile: ProfileLikelihood | None = None,
) -> pd.DataFrame:
    """With the columns of a result's `ancillary`."""
    z = values / np.where(errors > 0, errors, np.nan)
    lower, upper = interval(values, errors, alpha, bounds, df)
    if profile is not None:
        has_error = errors > 0
        ends = profile.intervals(critical_value(alpha, df)).T
        ends = ends.clip(
            -np.inf if bounds == "real" else 0, 1 if bounds == "probability" else np.inf
        )
        lower, upper = np.where(has_error, ends, (lower, upper))
        z = np.where(has_error, np.copysign(profile.statistics(0 * values, z), z), z)
    columns = {"estimate": values, "std_err": errors, "z": z, "pvalue": p_values(z, df)}
    table = pd.DataFrame(columns | {"lower": lower, "upper": upper}, index)
    table.attrs[ALPHA] = float(alpha)
    return table


def profile_of(
    parameters: Parameters,
    evaluate: Callable[[Floats], Floats],
    errors: Floats,
    gradients: Floats,
) -> ProfileLikelihood | None:
    """The profile likelihood of some functions, where the parameters have one.

    `evaluate` maps (steps, parameters) to (steps, functions). Given ρ, each function's variance
    is taken to stay as it is at the estimate.
    """
    if (profile := parameters.profile) is None:
        return None
    layout, uncertainty, walks = parameters.layout.whole, parameters.uncertainty, []
    scale = profile.scales[layout.rho].mean()
    for position, walk in enumerate(profile.ridges, layout.rho.start):
        of_rho = dense(uncertainty.basis[[position]])[0]
        shared = gradients @ uncertainty.basis @ (uncertainty.covariance @ of_rho)
        given_rho = np.nan_to_num(errors**2 - (shared / parameters.errors[position]) ** 2)
        centres = np.nan_to_num(evaluate(from_working(layout, walk.centres.T).T))
        spreads = np.broadcast_to(np.sqrt(given_rho.clip(0) / scale), centres.shape)
        walks.append(Walk(walk.held, walk.roots, centres, spreads))
    return ProfileLikelihood(tuple(walks), np.full(len(errors), scale))


def as_statistics(found: Any, option: str) -> pd.Series:
    """What a caller's function returned, as labelled numbers."""
    if isinstance(found, pd.DataFrame) and "estimate" in found:
        found = found["estimate"]
    try:
        if isinstance(found, pd.Series | Mapping):
            series = pd.Series(found, dtype=float)
        elif found is not None and np.ndim(found) <= 1:
            series = pd.Series(np.ravel(np.asarray(found, dtype=float)))
        else:
            series = pd.Series([], dtype=float)
    except (TypeError, ValueError):
        series = pd.Series([], dtype=float)
    if series.empty:
        raise HeckselectError(
            f"The function given to `{option}` must return a number, or a list, dict or Series of "
            f"numbers, not {type(found).__name__}."
        )
    return series


def check_function(function: object, option: str, example: str) -> None:
    if not callable(function):
        raise HeckselectError(f"`{option}` takes a function, such as {example}.")


def nonlinear_combinations(
    parameters: Parameters, function: Callable[[pd.Series], object], alpha: float
) -> pd.DataFrame:
    """The delta method, by central differences along the conditioned axes, to keep the digits."""
    check_function(function, "nlcom", 'lambda b: b["rho"] * b["sigma"]')
    uncertainty, names = parameters.uncertainty, pd.Index(parameters.layout.names)

    def labelled(values: Floats) -> pd.Series:
        return as_statistics(function(pd.Series(values[: len(names)], names, copy=True)), "nlcom")

    def evaluate(points: Floats) -> Floats:
        return np.array([labelled(point).to_numpy() for point in points])

    found = labelled(parameters.values)
    if not np.isfinite(values := found.to_numpy()).all():
        raise HeckselectError("The function given to `nlcom` is not finite at the estimates.")
    basis, spreads = dense(uncertainty.basis), np.sqrt(np.abs(uncertainty.covariance.diagonal()))
    steps = _STEP * np.where(spreads > 0, np.minimum(spreads, 0.1), 1e-3)
    moves = (basis * steps).T
    directions = (evaluate(parameters.values + moves) - evaluate(parameters.values - moves)).T
    directions /= 2 * steps
    errors = np.sqrt(uncertainty.variances(directions))
    errors[uncertainty.is_undetermined(directions)] = np.nan
    for position in parameters.lacks_error[: len(names)].nonzero()[0]:
        moved = parameters.values.copy()
        moved[position] *= 1 - _STEP
        errors[labelled(moved).to_numpy() != values] = np.nan
    profile = None
    if parameters.profile is not None:
        profile = profile_of(parameters, evaluate, errors, np.linalg.solve(basis.T, directions.T).T)
    return estimate_table(values, errors, found.index, alpha, df=parameters.df, profile=profile)
