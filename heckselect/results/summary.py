"""What a summary says."""

import math
import textwrap
from collections.abc import Iterator

import numpy as np

from heckselect.data.rows import describe_dropped
from heckselect.design.layout import tagged
from heckselect.errors import count
from heckselect.families.predictors import Role
from heckselect.postestimation.cells import column_titles, format_rows, number_format
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.info import COVARIANCES, FitInfo, LikelihoodStatistics, ModelInfo
from heckselect.postestimation.render import Row, Section, Summary
from heckselect.postestimation.terms import MOST_SHOWN, Term, terms_of
from heckselect.postestimation.wald import wald_tests

_METHODS = {
    "mle": "maximum likelihood",
    "twostep": "two-step (Heckman 1979)",
    "sequential": "sequential (selection first)",
    "pooled": "pooled (outcome first)",
    "series": "two-step with a series (Newey 2009)",
}
_CHOSEN = {
    "mle": "maximum likelihood",
    "twostep": "the two-step estimator",
    "pooled": "the pooled estimator",
    "truncated": "the truncated likelihood",
}
_STATUS = {"fixed": "(fixed)", "boundary": "(boundary)", "undetermined": "(none)"}
_FEW_CLUSTERS = 30


def summarize(
    model: ModelInfo,
    fit: FitInfo,
    parameters: Parameters,
    statistics: LikelihoodStatistics,
    alpha: float,
    all_levels: bool = False,
) -> Summary:
    tests = [*wald_tests(model, fit, parameters), *statistics.tests] if fit.converged else []
    family = model.layout.family
    title = family.title
    if model.layout.is_treatment and family.n_regimes == 1:
        title = "Binary outcome" if family.has_levels() else "Regression"
        title += " with an endogenous treatment"
    if model.likelihood == "truncated":
        title += ", truncated likelihood"
    terms = () if all_levels else terms_of(model.layout)
    folded = [term for term in terms if _is_folded(term, model)]
    return Summary(
        title=title,
        alerts=fit.alerts,
        left=tuple(_left_header(model, fit, parameters.df)),
        right=tuple(_right_header(model, fit, statistics)),
        columns=column_titles(alpha, parameters.df),
        sections=tuple(_sections(model, fit, parameters, alpha, folded)),
        tests=tuple((test.name, test.describe()) for test in tests),
        notes=(
            *_how_estimated(model, fit, parameters),
            *statistics.notes,
            *fit.notes,
            *_notes(model, fit),
            *(
                ["`summary(all_levels=True)` lists the columns of each folded term."]
                if folded
                else []
            ),
        ),
    )


def _is_folded(term: Term, model: ModelInfo) -> bool:
    """A long term is, and so is each term of a panel's probits where those are long together."""
    is_by_period = model.panel is not None and model.layout.has_dependence_equation
    is_probit = is_by_period and term.equation.design == "selection"
    is_crowded = is_probit and len(term.equation.columns) > 2 * MOST_SHOWN
    return len(term.positions) > (1 if is_crowded else MOST_SHOWN)


def _selection_word(model: ModelInfo) -> str:
    return "Treatment" if model.layout.is_treatment else "Selection"


def _left_header(model: ModelInfo, fit: FitInfo, df: float | None) -> Iterator[tuple[str, str]]:
    covariance = COVARIANCES[fit.cov_type]
    if fit.cov_type == "nonrobust" and fit.method != "mle":
        covariance = "corrected for the first step"
    if fit.n_clusters:
        covariance += f", {count(fit.n_clusters, 'cluster' if df is None else 'PSU')}"
    if df is not None:
        covariance += f", {df:,.0f} df"
    n_domains = len(model.layout.domains)
    yield "Outcome:", model.endog_names
    if model.layout.family.description:
        yield "Levels:", model.layout.family.description
    if model.layout.family.assumptions:
        yield "Errors:", ", ".join(model.layout.family.assumptions)
    if exposure := model.layout.other_columns.get("exposure"):
        yield "Offset:", exposure[0]
    selection = textwrap.shorten(model.selection_name, 60, placeholder=" ...")
    selection = f"{selection} ({n_domains} domains)" if n_domains > 1 else selection
    yield f"{_selection_word(model)}:", selection
    is_control = model.layout.is_treatment and fit.method == "twostep"
    method = (
        "two-step (control function)"
        if is_control
        else model.layout.family.method_title or _METHODS.get(fit.method, fit.method)
    )
    yield "Method:", method
    yield "Covariance:", covariance
    if model.weighting:
        yield "Weights:", " and ".join(model.weighting)
    yield "Converged:", f"{'yes' if fit.converged else 'NO'}, {count(fit.iterations, 'iteration')}"


def _right_header(
    model: ModelInfo, fit: FitInfo, statistics: LikelihoodStatistics
) -> Iterator[tuple[str, str]]:
    yield "Rows used:", f"{model.nobs:,}"
    members, others = "Selected:", "Unselected:" if model.population_size is None else "Reference:"
    if model.layout.is_treatment:
        members, others = "Treated:", "Untreated:"
    yield members, f"{model.nobs_selected:,}"
    yield others, f"{model.nobs - model.nobs_selected:,}"
    if model.population_size is not None:
        yield "Population:", f"{model.population_size:,.0f}"
    if model.panel is not None:
        yield "Entities:", f"{model.panel.n_entities:,}"
        yield "Periods:", f"{model.panel.n_periods:,}"
    yield "Dropped:", f"{sum(model.dropped.values()):,}"
    if fit.method not in ("twostep", "pooled") and not math.isnan(statistics.llf):
        label = "Log pseudolikelihood:" if model.is_composite else "Log-likelihood:"
        yield label, f"{statistics.llf:.4f}"


def _sections(
    model: ModelInfo, fit: FitInfo, parameters: Parameters, alpha: float, folded: list[Term]
) -> Iterator[Section]:
    layout, table = model.layout, parameters.table(alpha)
    if not fit.converged:
        table["std_err"] = np.nan
    is_shown = np.ones(len(table), dtype=bool)
    for positions in [own.positions for own in layout.effects] + [t.positions for t in folded]:
        is_shown[positions] = False
    number = number_format(table[["estimate", "std_err"]].to_numpy()[is_shown])
    cells = format_rows(table, number)
    for position, status in parameters.status.items():
        bounds = table.iloc[position][["lower", "upper"]].to_numpy()
        has_interval = status == "boundary" and fit.converged and np.isfinite(bounds).all()
        shown = [f"{bound:.4f}" for bound in bounds] if has_interval else ["", ""]
        cells[position] = (cells[position][0], _STATUS[status], "", "", *shown)
    remaining, starts = enumerate(cells), {term.positions[0]: term for term in folded}

    components = iter(fit.components)

    def section(title: str, names: tuple[str, ...], design: str = "", fold: str = "") -> Section:
        """A shrunken term has one row, for the standard deviation of its effects."""
        rows = []
        for name, (position, own_cells) in zip(names, remaining, strict=False):
            if is_shown[position]:
                rows.append((name, *own_cells))
            elif position in starts:
                rows.append(_folded_row(starts[position], parameters, fit))
        if design in layout.shrunken:
            for term, own in zip(layout.shrunken[design], components, strict=False):
                error = number(own.std_err) if own.sd else "(boundary)"
                rows.append((f"sd of {term}", number(own.sd), error, "", "", "", ""))
        return Section(title, tuple(rows), fold)

    fold = f"The {len(layout.domains)} selection equations" if len(layout.domains) > 4 else ""
    if model.panel is not None and layout.has_dependence_equation:
        fold = "Each period's probit"

    for label in layout.family.index_labels if layout.outcome_columns else ():
        yield section(
            f"{tagged('Outcome equation', label)}: {model.endog_names}",
            layout.outcome_columns,
            "outcome",
        )
    for domain, size in zip(layout.domains, model.domain_sizes, strict=True):
        who = f"{domain} ({count(size)})" if len(layout.domains) > 1 else model.selection_name
        if layout.selection_columns:
            title = f"{_selection_word(model)} equation: {who}"
            yield section(title, layout.selection_columns, "selection", fold)
    title = "Thresholds and errors" if layout.family.replaces_intercept else "Errors"
    if fit.method == "series":
        title = "Correction, in powers of the inverse Mills ratio"
    yield section(title, parameters.names[layout.shared.start :])


def _folded_row(term: Term, parameters: Parameters, fit: FitInfo) -> Row:
    size = count(len(term.positions), "column")
    has_test = fit.converged and fit.cov_type != "none"
    is_named = term.equation.role in (Role.OUTCOME, Role.SELECTION)  # by its section's title
    name = term.name if is_named else f"{term.equation.name}.{term.name}"
    return name, f"{size}: {term.test(parameters).describe()}" if has_test else size


def _how_estimated(model: ModelInfo, fit: FitInfo, parameters: Parameters) -> Iterator[str]:
    if fit.reason:
        name = "truncated" if model.likelihood == "truncated" else fit.method
        yield f"With no method named, fit() took {_CHOSEN[name]}, since {fit.reason}"
    if parameters.profile is not None:
        yield (
            "Intervals, z and P>|z| come from the profile likelihood, since with no excluded "
            "variable those made from standard errors are too confident."
        )


def _notes(model: ModelInfo, fit: FitInfo) -> Iterator[str]:
    yield from model.notes
    for own in fit.components:
        yield (
            f"`{own.name}` has {own.n_levels:,} effects, which are shrunk to the worth of "
            f"{own.effective_levels:,.1f}. They are in `params`."
        )
    if model.dropped:
        yield f"Rows dropped, by their first cause: {describe_dropped(model.dropped)}."
    if fit.method == "pooled":
        yield (
            "The fit describes the pool of these domains. Its outcome equation does not depend "
            "on the selection equations or on rho."
        )
    elif model.nobs == model.nobs_selected and model.likelihood == "censored":
        has_pooled = "pooled" in model.layout.family.estimators
        advice = ' For that, fit("pooled") is safer.' if has_pooled else ""
        yield (
            "There are no unselected rows, so each domain is contrasted with the others and the "
            f"fit describes the pool of these domains.{advice}"
        )
    if not model.excluded and fit.method != "pooled":
        basis = "normality" if model.layout.family.is_classical else "the errors' distribution"
        yield f"No variable is excluded from the outcome: identification rests on {basis}."
    if fit.cov_type != "survey" and fit.n_clusters and fit.n_clusters < _FEW_CLUSTERS:
        yield f"With only {fit.n_clusters} clusters, the standard errors tend to be too small."
