"""Whatever `table` is given, as columns of estimates."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from heckselect.design.layout import Layout, tagged
from heckselect.errors import HeckselectError
from heckselect.postestimation.effects import MarginalEffects
from heckselect.postestimation.functions import ALPHA
from heckselect.postestimation.wald import no_selection_test
from heckselect.results.base import SelectionResults
from heckselect.results.rubin import Combined
from heckselect.results.tables.entries import (
    ERRORS,
    FIRST_STAGE,
    MAIN,
    NUMBERS,
    TREATMENT_EFFECTS,
    Column,
    Entry,
    of_estimates,
)
from heckselect.results.tables.origin import ORIGIN, USUAL_ERRORS, fit_facts
from heckselect.results.tables.other_fits import of_other_effects, of_other_fit
from heckselect.results.tidy import roles

_SAME_IN_EVERY_FIT = {
    *("Observations", "Selected", "Treated", "Entities", "Method", "Standard errors", "Base class"),
    *("Mean of", "Effect on", "At", "Averaged over", *USUAL_ERRORS),
}
_ONE_SIDED = (
    "A Clayton, Gumbel or Joe copula's dependence gets no stars, since independence lies at the "
    "end of its range."
)


def columns_of(source: Any) -> list[Column]:
    """One, or one for each regime or class."""
    if isinstance(source, SelectionResults):
        return _of_fit(source)
    if isinstance(source, Combined):
        return _of_pool(source)
    if isinstance(source, MarginalEffects):
        return [_of_effects(source)]
    if isinstance(source, pd.DataFrame) and set(NUMBERS) <= set(source):
        return [_of_frame(source)]
    if hasattr(source, "margeff_se"):  # statsmodels'
        return [of_other_effects(source)]
    if hasattr(source, "trimmed") and hasattr(source, "nobs_selected"):
        return [_of_bounds(source)]
    if hasattr(source, "params") and hasattr(source, "conf_int"):
        return of_other_fit(source)
    raise HeckselectError(
        f"`table` cannot show a {type(source).__name__}. It takes fits, marginal effects, "
        "and tables such as that of treatment_effects()."
        + (" Call fit() on the model first." if hasattr(source, "fit") else "")
    )


def _of_fit(res: SelectionResults) -> list[Column]:
    if not res.converged:
        raise HeckselectError("A fit did not converge, so its numbers are no estimates to show.")
    layout, tidy = res._parameters.layout, res.tidy()
    if layout.derived_names:  # with ρ assumed, λ = 0 would test only that σ is not
        pairs = zip(layout.names[layout.rho], layout.derived_names, strict=True)
        tidy.loc[[own for rho, own in pairs if res.flags.get(rho) == "fixed"], "pvalue"] = math.nan
    if _has_many_probits(res):
        tidy = tidy[~tidy["equation"].isin(["selection", "lambda"])]
    facts = dict(_facts(res))
    note = _ONE_SIDED if layout.family.dependence.is_one_sided else ""
    shared = Column(res.model.endog_names, [], facts, res._fit_info.alerts, note=note)
    columns = _by_index(layout, tidy, shared)
    columns[0].entries.extend(
        Entry(ERRORS, f"sd of {own.name}", own.sd, own.std_err) for own in res._fit_info.components
    )
    return columns


def _of_pool(pooled: Combined) -> list[Column]:
    """It is laid out and described as one of its fits, but for that fit's own statistics."""
    example, estimates = pooled._example, pooled.summary_frame()
    if isinstance(example, pd.DataFrame):
        estimates.attrs = example.attrs | estimates.attrs
        like = _of_frame(estimates)
    else:
        like = columns_of(example)[0]
    facts = {name: text for name, text in like.facts.items() if name in _SAME_IN_EVERY_FIT}
    column = like._replace(facts=facts | {"Imputations": str(pooled.n_imputations)}, part="")
    if isinstance(example, pd.DataFrame):
        return [column]
    if isinstance(example, SelectionResults):
        layout = example._parameters.layout
        return _by_index(layout, roles(layout).join(estimates, how="inner"), column)
    ancillary = {own.name: own for own in like.entries if own.group == ERRORS}
    entries = of_estimates("", estimates).entries
    for i, entry in enumerate(entries):
        if own := ancillary.get(entry.name):
            pvalue = math.nan if math.isnan(own.pvalue) else entry.pvalue
            entries[i] = entry._replace(group=ERRORS, pvalue=pvalue)
    return [column._replace(entries=entries)]


def _by_index(layout: Layout, tidy: pd.DataFrame, shared: Column) -> list[Column]:
    """A column for each regime or class. What those have in common stands in the first."""
    shrunken = [name for own in layout.effects for name in np.array(layout.names)[own.positions]]
    entries: dict[str, list[Entry]] = {label: [] for label in layout.family.index_labels}
    has_design = {own.name for own in layout.predictors if own.design is not None}
    for row in tidy.drop(shrunken, errors="ignore").itertuples():
        domain = row.domain if len(layout.domains) > 1 and isinstance(row.domain, str) else ""
        level = row.level if isinstance(row.level, str) else ""
        group, name = ERRORS, tagged(row.term, domain, "" if level in entries else level)
        if row.equation in has_design:
            group, name = _equation_title(row.equation, domain, layout.is_treatment), row.term
        own = entries.get(level, next(iter(entries.values())))
        own.append(Entry(group, name, row.estimate, row.std_err, row.pvalue, row.lower, row.upper))
    if layout.family.has_levels() and layout.n_indices > 1:
        shared = shared._replace(facts=shared.facts | {"Base class": str(layout.family.levels[0])})
    regimes = {"0": "untreated", "1": "treated"} if layout.is_treatment else {}
    return [
        shared._replace(entries=own, part=regimes.get(label, label))
        for label, own in entries.items()
    ]


def _of_bounds(bounds: Any) -> Column:
    """Lee's. That one bound is not 0 is no test of the effect, so they get no stars."""
    estimates, summary = bounds.summary_frame().assign(pvalue=math.nan), bounds.summary()
    column = of_estimates(dict(summary.left)["Outcome:"], estimates)
    facts = {"Observations": f"{bounds.nobs:,}", "Selected": f"{bounds.nobs_selected:,}"}
    facts |= {"Method": "Lee bounds", **dict(summary.tests)}
    entries = [
        own._replace(group=TREATMENT_EFFECTS, name=f"{own.name} bound") for own in column.entries
    ]
    return column._replace(entries=entries, facts=facts, alerts=summary.alerts, has_terms=False)


def _equation_title(equation: str, domain: str, is_treatment: bool) -> str:
    if equation == "outcome":
        return MAIN
    name = "treatment" if is_treatment and equation == "selection" else equation.replace("_", " ")
    return f"{name[0].upper()}{name[1:]} equation{f': {domain}' if domain else ''}"


def _facts(res: SelectionResults) -> Iterator[tuple[str, str]]:
    yield from fit_facts(res)
    info = res._info
    if res.method == "mle":
        yield f"Log {'pseudo' if info.is_composite else ''}likelihood", f"{res.llf:,.1f}"
    if _has_many_probits(res):
        yield "A probit for each period", "yes"
        if test := no_selection_test(info, res._fit_info, res._parameters):
            yield "No selection, p", f"{test.pvalue:.3f}"
    if (stages := getattr(res, "first_stage", None)) is not None:
        for name, statistic in stages["f_statistic"].items():
            yield f"{FIRST_STAGE}{name}", f"{statistic:.1f}"
    if not info.layout.family.has_likelihood:  # which has no tests that need a refit
        for test in res._statistics.tests:
            if "over-identifying" in test.name:
                yield "Over-identification, p", f"{test.pvalue:.3f}"


def _has_many_probits(res: SelectionResults) -> bool:
    """A panel's, one for each period. Their coefficients and λs would fill pages."""
    return res._info.panel is not None and res._parameters.layout.has_dependence_equation


def _of_effects(effects: MarginalEffects) -> Column:
    """A change from a factor's first level takes the name of that level's dummy."""
    as_dummies = {
        name: name.replace("[", "[T.", 1)
        for name, kind in effects.kinds.items()
        if kind.startswith("from ")
    }
    steps = {name: f"{name} (+1)" for name, kind in effects.kinds.items() if kind == "+1"}
    estimates = effects.summary_frame().rename(index=as_dummies | steps, level="variable")
    bases = dict.fromkeys(
        f"{name.partition('[')[0]} {effects.kinds[name]}" for name in as_dummies if "[" in name
    )
    note = f"A factor's effects are changes: {', '.join(bases)}." if bases else ""
    estimates.attrs[ORIGIN] = effects._origin
    return _of_frame(estimates)._replace(note=note, has_terms=True)


def _of_frame(estimates: pd.DataFrame) -> Column:
    origin = estimates.attrs.get(ORIGIN) or {"title": "", "facts": {}, "alerts": []}
    alpha, are_means = estimates.attrs.get(ALPHA), "Mean of" in origin["facts"]
    if are_means:  # that a mean is not 0 is no finding, so it gets no stars
        estimates = estimates.assign(pvalue=math.nan)
        if estimates.index.names == [None] and len(estimates) == 1:
            estimates = estimates.set_axis(["Mean"])
    column = of_estimates(origin["title"], estimates, are_rows_levels=are_means)
    alerts = tuple(origin["alerts"])
    return column._replace(facts=origin["facts"], alerts=alerts, alpha=alpha, has_terms=False)
