"""The results of statsmodels and linearmodels, as columns of a table."""

import math
from typing import Any

import numpy as np
import pandas as pd

from heckselect.errors import HeckselectError
from heckselect.postestimation.inference import critical_value, p_values
from heckselect.results.other_scales import is_mixed, is_ordered, reported
from heckselect.results.tables.entries import ERRORS, MAIN, NUMBERS, Column, Entry, of_estimates
from heckselect.results.tables.origin import COVARIANCE_NAMES


def of_other_fit(res: Any) -> list[Column]:
    columns = _of_classes(res) if np.ndim(res.params) == 2 else [_of_one_equation(res)]
    optimizer = getattr(res, "mle_retvals", None) or {}
    if getattr(res, "converged", optimizer.get("converged", True)):
        return columns
    return [own._replace(alerts=("The fit did not converge.",)) for own in columns]


def of_other_effects(effects: Any) -> Column:
    options, model = effects.margeff_options, effects.results.model
    table = effects.summary_frame().iloc[:, [0, 1, 3, 4, 5]].set_axis(NUMBERS, axis=1)
    facts = {"Method": options["method"]}
    if options["at"] != "overall":
        facts["At"] = options["at"]
    return of_estimates(str(model.endog_names), table)._replace(facts=facts)


def _of_one_equation(res: Any) -> Column:
    model = getattr(res, "model", None)
    names = res.params.index if isinstance(res.params, pd.Series) else model.exog_names  # type: ignore[union-attr]
    errors = res.bse if hasattr(res, "bse") else res.std_errors
    numbers = res.params, errors, res.pvalues, *np.asarray(res.conf_int()).T
    rows = zip(names, *numbers, strict=True)
    entries = [Entry(MAIN, str(name), *own) for name, *own in rows]
    if type(model).__name__.startswith("NegativeBinomial") and entries[-1].name == "alpha":
        entries[-1] = entries[-1]._replace(group=ERRORS, pvalue=math.nan)  # beside hecknegbin's
    facts = _facts(res)
    if is_mixed(res):  # its later parameters are variances over the residual's
        entries, variances = entries[: res.k_fe], entries[res.k_fe :]
        facts |= {own.name: f"{own.estimate * res.scale:.4g}" for own in variances}
        facts["Residual Var"] = f"{res.scale:.4g}"
    if is_ordered(res):
        cuts = _cuts(res)
        entries[-len(cuts) :] = cuts
    return Column(_outcome(model), entries, facts)


def _cuts(res: Any) -> list[Entry]:
    estimates, covariance = reported(res)
    first = res.model.k_vars
    cuts, errors = estimates.to_numpy()[first:], np.sqrt(covariance.diagonal()[first:])
    lower, upper = cuts + critical_value(0.05) * np.outer([-1, 1], errors)
    numbers = cuts, errors, p_values(cuts / errors, None), lower, upper
    return [Entry(ERRORS, *row) for row in zip(estimates.index[first:], *numbers, strict=True)]


def _of_classes(res: Any) -> list[Column]:
    """statsmodels' multinomial logit, with a column for each class but the first."""
    if type(res.model).__name__ != "MNLogit":
        raise HeckselectError(f"`table` cannot show the several equations of {type(res).__name__}.")
    base, *others = (name.rpartition("=")[2] for name in res.model._ynames_map.values())
    shape = len(others), len(res.model.exog_names), 2
    numbers = np.dstack([np.asarray(own).T for own in (res.params, res.bse, res.pvalues)])
    numbers = np.dstack((numbers, np.reshape(np.asarray(res.conf_int()), shape)))
    facts = _facts(res) | {"Base class": base}
    return [
        Column(
            _outcome(res.model),
            [Entry(MAIN, name, *row) for name, row in zip(res.model.exog_names, rows, strict=True)],
            facts,
            part=label,
        )
        for label, rows in zip(others, numbers, strict=True)
    ]


def _outcome(model: Any) -> str:
    if (dependent := getattr(model, "dependent", None)) is None:
        names = getattr(model, "endog_names", "")
        is_binomial = isinstance(names, list) and hasattr(model, "n_trials")
        return str(names[0] if is_binomial else names)  # its first column is the event
    names = dependent.vars if hasattr(dependent, "vars") else dependent.cols  # linearmodels'
    return str(names[0])


def _facts(res: Any) -> dict[str, str]:
    facts, model = {}, getattr(res, "model", None)
    if hasattr(res, "nobs"):
        facts["Observations"] = f"{_count_rows(res.nobs, model):,.0f}"
    if model is not None:
        facts["Method"] = _method(res)
    cov_type = getattr(res, "cov_type", None) or getattr(res, "_cov_type", "").lower()
    if cov_type and not hasattr(res, "q"):  # a quantile regression's is always "nonrobust"
        facts["Standard errors"] = COVARIANCE_NAMES.get(cov_type, cov_type)
    if np.isfinite(getattr(res, "rsquared", math.nan)):
        facts["R-squared"] = f"{res.rsquared:.3f}"
    return facts


def _count_rows(nobs: float, model: Any) -> float:
    if hasattr(model, "endog_orig"):  # an ordinal or nominal GEE repeats each row
        return len(model.endog_orig)
    counts = getattr(model, "freq_weights", None)
    # Fractions are sampling weights, which people pass there for want of another place.
    return nobs if counts is None or (counts % 1).any() else counts.sum()


def _method(res: Any) -> str:
    """The model's class, with what that leaves open."""
    model, details = res.model, []
    if hasattr(res, "q"):
        details = [f"{res.q:g}"]
    elif is_ordered(res):
        details = [{"norm": "probit", "logistic": "logit"}.get(model.distr.name, model.distr.name)]
    elif hasattr(model, "freq_weights"):  # a GLM or a GEE
        details = [
            type(own).__name__.lower().strip("_") for own in (model.family, model.family.link)
        ]
    return ", ".join([type(model).__name__, *details])
