"""What a table says of a fit, and of the fit behind an average or an effect."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from heckselect.postestimation.effects import MarginalEffects
from heckselect.postestimation.groups import AveragedRows
from heckselect.postestimation.prediction import Target
from heckselect.results.base import SelectionResults

ORIGIN = "heckselect"  # a key in a data frame's `attrs`
COVARIANCE_NAMES = {"nonrobust": "model", "HC0": "robust", "cluster": "clustered", "opg": "OPG"}
USUAL_ERRORS = {"Distribution": "normal", "Copula": "normal", "Selection link": "probit"}
_METHODS = {"mle": "ML", "twostep": "two-step"}
_LOGARITHM = re.compile(r"(?:np\.)?log\((\w+)\)")


class Averaging(NamedTuple):
    """What was averaged, and where."""

    target: Target
    at: str | Mapping[str, Any] | None
    rows: AveragedRows
    has_data: bool  # the caller gave `data`, though it may be some of the fit's own rows


def fit_facts(res: SelectionResults) -> Iterator[tuple[str, str]]:
    layout, panel = res._parameters.layout, res._info.panel
    yield "Observations", f"{res.nobs:,}"
    yield "Treated" if layout.whole.is_treatment else "Selected", f"{res.nobs_selected:,}"
    if panel is not None:
        yield "Entities", f"{panel.n_entities:,}"
    method, is_linear = _METHODS.get(res.method, res.method), hasattr(res._indices, "beta")
    yield "Method", method if is_linear else f"neural {method}"
    is_corrected = res.cov_type == "nonrobust" and res.method != "mle"
    errors = "corrected" if is_corrected else COVARIANCE_NAMES.get(res.cov_type, res.cov_type)
    yield "Standard errors", errors
    family = layout.whole.family
    margin, copula, link = family.distributions
    if res.method in ("twostep", "series") and not family.assumptions:
        margin = copula = ""  # it assumes neither
    names = zip(USUAL_ERRORS, (margin, copula, link), strict=True)
    yield from ((label, name) for label, name in names if name)


def with_origin(
    means: pd.DataFrame, res: SelectionResults, averaging: Averaging, doubts: Sequence[str] = ()
) -> pd.DataFrame:
    means.attrs[ORIGIN] = _origin(res, averaging, "Mean of", doubts)
    return means


def treatment_with_origin(
    effects: pd.DataFrame, res: SelectionResults, averaging: Averaging
) -> pd.DataFrame:
    effects.attrs[ORIGIN] = _origin(res, averaging, None)
    return effects


def effects_with_origin(
    effects: MarginalEffects,
    res: SelectionResults,
    averaging: Averaging,
    doubts: Sequence[str] = (),
) -> MarginalEffects:
    return replace(effects, _origin=_origin(res, averaging, "Effect on", doubts))


def _origin(
    res: SelectionResults, averaging: Averaging, kind: str | None, doubts: Sequence[str] = ()
) -> dict[str, Any]:
    """Plain values only, since pandas writes `attrs` into Parquet files."""
    target, facts = averaging.target, dict(fit_facts(res))
    title = res._info.endog_names if target.uses_outcome else res._info.selection_name
    is_treatment = target.layout.whole.is_treatment
    if target.exponentiate:
        title = inside[1] if (inside := _LOGARITHM.fullmatch(title)) else f"exp({title})"
    if kind is not None:
        description = replace(target, exponentiate=False).description
        facts[kind] = description.removeprefix("the ").replace(" prediction", "")
    if place := _place(averaging.at):
        facts["At"] = place
    if averaging.has_data:
        rows = averaging.rows
        lost_weights = res._info.weighting and rows.is_given and rows.weights is None
        facts["Averaged over"] = "given rows, unweighted" if lost_weights else "given rows"
    elif kind is not None and target.which in ("conditional", "unselected") and not is_treatment:
        # And not only over those that were, or were not, selected.
        facts["Averaged over"] = "each group's rows" if averaging.rows.by else "all rows"
    return {"title": title, "facts": facts, "alerts": [*res._fit_info.alerts, *doubts]}


def _place(at: str | Mapping[str, Any] | None) -> str:
    """A variable with several values is in the rows' labels already."""
    if isinstance(at, Mapping):
        return ", ".join(f"{name} = {value}" for name, value in at.items() if not np.ndim(value))
    return "" if at in (None, "overall") else f"{at}s"
