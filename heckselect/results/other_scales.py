"""statsmodels' estimates as a reader expects them, where its `params` are on a working scale."""

from typing import Any

import numpy as np
import pandas as pd

from heckselect.numerics.types import Floats


def is_mixed(res: Any) -> bool:
    return hasattr(res, "fe_params")


def is_ordered(res: Any) -> bool:
    return hasattr(getattr(res, "model", None), "transform_threshold_params")


def reported(res: Any) -> tuple[pd.Series, Floats]:
    """The estimates and their covariance."""
    estimates, covariance = res.params, np.asarray(res.cov_params(), dtype=float)
    if np.ndim(estimates) == 2:  # a multinomial's covariance runs through each class in turn
        estimates = pd.DataFrame(estimates).unstack()
    estimates = pd.Series(estimates)
    if is_mixed(res):  # the rest are variances over the residual's, which has no error
        return estimates.iloc[: res.k_fe], covariance[: res.k_fe, : res.k_fe]
    return (
        _with_cuts(res.model, estimates, covariance) if is_ordered(res) else (estimates, covariance)
    )


def _with_cuts(model: Any, estimates: pd.Series, covariance: Floats) -> tuple[pd.Series, Floats]:
    """The estimates end with the first threshold and the logs of the steps."""
    cuts = model.transform_threshold_params(estimates.to_numpy())[1:-1]
    first, slopes = len(estimates) - len(cuts), np.eye(len(estimates))
    slopes[first:, first:] = np.tri(len(cuts)) * np.r_[1, np.diff(cuts)]
    named = pd.Series(cuts, [f"cut{number + 1}" for number in range(len(cuts))])
    return pd.concat([estimates.iloc[:first], named]), slopes @ covariance @ slopes.T
