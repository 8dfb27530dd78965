"""What a summary says."""

import math
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from heckselect.data.rows import describe_dropped
from heckselect.design.layout import tagged
from heckselect.errors import HeckselectError, count
from heckselect.estimation.chi_squared import ChiSquared
from heckselect.postestimation.hypotheses import Hypothesis
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.info import Findings, FitInfo, ModelInfo
from heckselect.postestimation.render import Row, Section, Summary

_METHODS = {
    "mle": "maximum likelihood",
    "twostep": "two-step (Heckman 1979)",
    "sequential": "sequential (selection first)",
    "pooled": "pooled (outcome first)",
}
_CHOSEN = {
    "mle": "maximum likelihood",
    "twostep": "the two-step estimator",
    "pooled": "the pooled estimator",
    "truncated": "the truncated likelihood",
}
COVARIANCES = {
    "nonrobust": "observed information",
    "opg": "outer product of scores",
    "HC0": "robust (HC0 sandwich)",
    "cluster": "cluster-robust",
    "bootstrap": "bootstrap",
    "none": "not computed",
}
_STATUS = {"fixed": "(fixed)", "boundary": "(boundary)", "undetermined": "(none)"}
_FEW_CLUSTERS = 30


def summarize(
    model: ModelInfo, fit: FitInfo, parameters: Parameters, findings: Findings, alpha: float
) -> Summary:
    tests = [*wald_tests(model, fit, parameters), *findings.tests] if fit.converged else []
    return Summary(
        model.layout.family.title + ", truncated likelihood" * (model.likelihood == "truncated"),
        fit.alerts,
        tuple(_left_header(model, fit)),
        tuple(_right_header(model, fit, findings)),
        column_titles(alpha),
        tuple(_sections(model, fit, parameters, alpha)),
        tuple((test.name, test.describe()) for test in tests),
        (*_how_estimated(model, fit, parameters), *findings.notes, *fit.notes, *_notes(model, fit)),
    )


def column_titles(alpha: float) -> Row:
    return ("estimate", "std err", "z", "P>|z|", f"[{100 * (1 - alpha):g}%", "interval]")


def format_rows(table: pd.DataFrame) -> list[Row]:
    """Cells for a table of estimates, with one number of decimals so that the points align."""
    sizes = table[["estimate", "std_err"]].abs().to_numpy()
    decimals = min(6, max(4, 2 - math.floor(math.log10(sizes[sizes >= 1e-4].min(initial=1)))))

    def number(value: float, smallest: float = 1e-4) -> str:
        is_plain = smallest <= abs(value) < 1e5 or value == 0
        return f"{value:.{decimals}f}" if is_plain else f"{value:.3e}"

    def cells(estimate: float, error: float, z: float, p: float, lower: float, upper: float) -> Row:
        if not error > 0:
            return (number(estimate), "", "", "", "", "")
        smallest = 1e-4 if error < 1e-4 else 0  # a bound near zero needs no more digits
        test = (f"{z:.2f}", f"{p:.3f}") if math.isfinite(z) else ("", "")
        return (
            number(estimate),
            number(error),
            *test,
            number(lower, smallest),
            number(upper, smallest),
        )

    return [cells(*row) for row in table.to_numpy().tolist()]


def wald_tests(model: ModelInfo, fit: FitInfo, parameters: Parameters) -> Iterator[ChiSquared]:
    layout = model.layout
    columns = layout.outcome_columns * layout.n_indices
    if slopes := [i for i, column in enumerate(columns) if column != model.intercept]:
        yield wald("Wald test of the outcome slopes", parameters, parameters.selecting(slopes))
    if (test := no_selection_test(model, fit, parameters)) is not None:
        yield test


def no_selection_test(model: ModelInfo, fit: FitInfo, parameters: Parameters) -> ChiSquared | None:
    """The two-step's test is on λ, as Heckman's is.

    None where a ρ was fixed, and under the truncated likelihood, where ρ = 0 leaves γ unidentified.
    """
    if "fixed" in parameters.status.values() or model.likelihood == "truncated":
        return None
    layout = parameters.layout
    on_lambda = fit.method == "twostep" and bool(layout.outcome_columns)
    name, positions = ("lambda", slice(layout.size, None)) if on_lambda else ("rho", layout.rho)
    rows = parameters.selecting(positions)
    return wald(
        f"Wald test of no selection ({'all ' * (len(rows) > 1)}{name} = 0)", parameters, rows
    )


def wald(name: str, parameters: Parameters, rows: Any) -> ChiSquared:
    try:
        return ChiSquared(name, *Hypothesis.of(parameters, rows).wald())
    except HeckselectError:
        return ChiSquared(name, math.nan, len(rows))


def _left_header(model: ModelInfo, fit: FitInfo) -> Iterator[tuple[str, str]]:
    covariance = COVARIANCES[fit.cov_type]
    if fit.cov_type == "nonrobust" and fit.method != "mle":
        covariance = "corrected for the first step"
    if fit.n_clusters:
        covariance += f", {count(fit.n_clusters, 'cluster')}"
    n_domains = len(model.layout.domains)
    yield "Outcome:", model.endog_names
    if model.layout.family.description:
        yield "Levels:", model.layout.family.description
    selection = textwrap.shorten(model.selection_name, 60, placeholder=" ...")
    yield "Selection:", selection + f" ({n_domains} domains)" * (n_domains > 1)
    yield "Method:", _METHODS.get(fit.method, fit.method)
    yield "Covariance:", covariance
    if model.weighting:
        yield "Weights:", " and ".join(model.weighting)
    yield "Converged:", f"{'yes' if fit.converged else 'NO'}, {count(fit.iterations, 'iteration')}"


def _right_header(model: ModelInfo, fit: FitInfo, findings: Findings) -> Iterator[tuple[str, str]]:
    yield "Rows used:", f"{model.nobs:,}"
    yield "Selected:", f"{model.nobs_selected:,}"
    yield "Unselected:", f"{model.nobs - model.nobs_selected:,}"
    yield "Dropped:", f"{sum(model.dropped.values()):,}"
    if fit.method not in ("twostep", "pooled") and not math.isnan(findings.llf):
        label = "Log pseudolikelihood:" if model.is_composite else "Log-likelihood:"
        yield label, f"{findings.llf:.4f}"


def _sections(
    model: ModelInfo, fit: FitInfo, parameters: Parameters, alpha: float
) -> Iterator[Section]:
    layout, table = model.layout, parameters.table(alpha)
    untested = layout.positions_of(own for own in layout.predictors if not own.link.can_be_zero)
    table.iloc[untested, table.columns.get_indexer(["z", "pvalue"])] = np.nan
    if not fit.converged:
        table["std_err"] = np.nan
    cells = format_rows(table)
    for position, status in parameters.status.items():
        bounds = table.iloc[position, -2:].to_numpy()
        has_interval = status == "boundary" and fit.converged and np.isfinite(bounds).all()
        shown = [f"{bound:.4f}" for bound in bounds] if has_interval else ["", ""]
        cells[position] = (cells[position][0], _STATUS[status], "", "", *shown)
    remaining = iter(cells)

    def section(title: str, names: tuple[str, ...], fold: str = "") -> Section:
        return Section(title, tuple((name, *next(remaining)) for name in names), fold)

    fold = f"The {len(layout.domains)} selection equations" * (len(layout.domains) > 4)

    for label in layout.family.index_labels if layout.outcome_columns else ():
        yield section(
            f"{tagged('Outcome equation', label)}: {model.endog_names}", layout.outcome_columns
        )
    for domain, size in zip(layout.domains, model.domain_sizes, strict=True):
        who = f"{domain} ({count(size)})" if len(layout.domains) > 1 else model.selection_name
        if layout.selection_columns:
            yield section(f"Selection equation: {who}", layout.selection_columns, fold)
    title = "Thresholds and errors" if layout.family.replaces_intercept else "Errors"
    yield section(title, parameters.names[layout.shared.start :])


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
    if model.dropped:
        yield f"Rows dropped, by their first cause: {describe_dropped(model.dropped)}."
    if fit.method == "pooled":
        yield (
            "The fit describes the pool of these domains. Its outcome equation does not depend "
            "on the selection equations or on rho."
        )
    elif model.nobs == model.nobs_selected and model.likelihood == "censored":
        # A network has no pooled estimator.
        advice = ' For that, fit("pooled") is safer.' if model.layout.outcome_columns else ""
        yield (
            "There are no unselected rows, so each domain is contrasted with the others and the "
            f"fit describes the pool of these domains.{advice}"
        )
    if not model.excluded and fit.method != "pooled":
        yield "No variable is excluded from the outcome: identification rests on normality."
    if fit.n_clusters and fit.n_clusters < _FEW_CLUSTERS:
        yield f"With only {fit.n_clusters} clusters, the standard errors tend to be too small."
