"""Plots of a fit. Each takes matplotlib axes, or makes them, and returns them."""

import math
import textwrap
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from heckselect.errors import HeckselectError, check_choice, check_keywords, import_extra
from heckselect.postestimation.inference import critical_value
from heckselect.postestimation.profile import Profile
from heckselect.postestimation.shared_text import with_shared_text
from heckselect.postestimation.terms import MOST_SHOWN, columns_by_term
from heckselect.results.base import SelectionResults
from heckselect.results.comparison import Comparison
from heckselect.results.linear import HeckmanResults
from heckselect.results.treatment import TreatmentMethods, TreatmentResults

if TYPE_CHECKING:  # these load matplotlib and torch
    from matplotlib.axes import Axes

    from heckselect.neural.results import NeuralResults

__all__ = [
    "coefficients",
    "comparison",
    "history",
    "marginal_treatment_effect",
    "overlap",
    "profile",
    "qq",
    "rho",
]

_ROW_INCHES, _CHARACTER_INCHES = 0.24, 0.085
_MOST_PANELS = 5  # side by side
_GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8}


@with_shared_text
def profile(
    res: HeckmanResults | Profile | pd.DataFrame,
    ax: "Axes | None" = None,
    *,
    parameter: str | None = None,
) -> "Axes":
    """The profile likelihood of ρ, or a parameter or an average along it, with its 95% band.

    Parameters
    ----------
    res
        A fit, or what its `profile_rho()` returned, or that profile's `average()`.
    {axes}
    parameter
        A name in `res.params`, to draw in place of the likelihood.

    Returns
    -------
    Axes
        Those that were drawn on.
    """
    if isinstance(res, pd.DataFrame):
        return _average_profile(res, _axes(ax), parameter)
    curve = res if isinstance(res, Profile) else res.profile_rho()
    column = parameter or "llf"
    check_choice("parameter", column, list(curve.table))
    ax, values = _axes(ax), curve.table[column].sort_index()
    ax.plot(values.index, values)
    if column != "llf":
        band = curve.summary_frame().xs(column, level=1).sort_index()
        ax.fill_between(band.index, band["lower"], band["upper"], alpha=0.25, label="95% band")
    if np.isfinite(curve.estimate):
        ax.axvline(curve.estimate, linestyle="--", label="estimate", **_GUIDE)
    if curve.has_interval:
        ax.axvspan(*curve.conf_int(), alpha=0.15, color="0.5", label="95% likelihood interval")
    is_rho = curve.table.index.name == "held rho"
    if parameter is None:
        # The ends fall so steeply that they would flatten the part that matters.
        is_inner = np.abs(values.index) <= 0.8 if is_rho else values >= values.quantile(0.25)
        depth = values.max() - values[is_inner].min()
        if depth > 0:
            ax.set_ylim(values.max() - 1.1 * depth, values.max() + 0.1 * depth)
    ax.set(**{"xlabel": "ρ", "xlim": (-1, 1)} if is_rho else {"xlabel": "θ"})
    ax.set_ylabel(textwrap.fill(parameter or "profile log-likelihood", 45), parse_math=False)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False)
    return ax


def _average_profile(table: pd.DataFrame, ax: "Axes", parameter: str | None) -> "Axes":
    symbol = {"held rho": "ρ", "held theta": "θ"}.get(table.index.names[0])
    if parameter is not None or symbol is None or "lower" not in table:
        raise HeckselectError("A table to draw must come from a profile's `average()`, alone.")
    return _bands(table, ax, symbol, "average, with 95% band")


def _bands(table: pd.DataFrame, ax: "Axes", xlabel: str, ylabel: str) -> "Axes":
    """Estimates along the first level of the index, with a curve for each group of the others."""
    levels = list(range(1, table.index.nlevels))
    groups = (
        table.groupby(level=levels if len(levels) > 1 else 1, sort=False, dropna=False)
        if levels
        else [(None, table)]
    )
    for name, part in groups:
        part = part.sort_index(level=0)
        along = part.index.get_level_values(0)
        label = ", ".join(map(str, name)) if isinstance(name, tuple) else str(name)
        (line,) = ax.plot(along, part["estimate"], label=label)
        ax.fill_between(along, part["lower"], part["upper"], alpha=0.2, color=line.get_color())
    ax.set(xlabel=xlabel, ylabel=ylabel)
    if levels:
        legend = ax.legend(frameon=False, title=", ".join(map(str, table.index.names[1:])))
        for text in (legend.get_title(), *legend.get_texts()):
            text.set_parse_math(False)
    return ax


@with_shared_text
def marginal_treatment_effect(
    res: TreatmentResults | pd.DataFrame, ax: "Axes | None" = None
) -> "Axes":
    """The effect of the treatment against the resistance to it, with its pointwise band.

    Parameters
    ----------
    res
        A treatment model's fit, or what its `marginal_treatment_effect()` returned. For a fit,
        grey marks the resistances beyond the overlap, where only the model draws the curve.
    {axes}

    Returns
    -------
    Axes
        Those that were drawn on.
    """
    table = res.marginal_treatment_effect() if isinstance(res, TreatmentMethods) else res
    if not isinstance(table, pd.DataFrame) or table.index.names[-1] != "resistance":
        raise HeckselectError("This plot is of a treatment model, or of its marginal effect.")
    if table.index.nlevels > 1:
        table = table.reorder_levels(np.roll(range(table.index.nlevels), 1).tolist())
    ax = _bands(table, _axes(ax), "resistance to treatment", "effect, with its band")
    ax.axhline(0, **_GUIDE)
    if isinstance(res, TreatmentResults):
        ranges = res._overlap
        for span in ((0, ranges["lowest"].max()), (ranges["highest"].min(), 1)):
            ax.axvspan(*span, alpha=0.15, color="0.5", linewidth=0)
    ax.set_xlim(0, 1)
    return ax


@with_shared_text
def coefficients(
    res: HeckmanResults,
    ax: "Axes | None" = None,
    *,
    terms: list[str] | None = None,
    alpha: float = 0.05,
) -> "Axes":
    """The outcome's slopes with and without the correction, with intervals.

    Parameters
    ----------
    res
        A fit.
    {axes}
    terms
        The terms to draw. By default, all but the intercept and any factor with many levels.
    {alpha}

    Returns
    -------
    Axes
        Those that were drawn on.
    """
    table = res.compare_uncorrected()
    if terms is None:
        by_term = columns_by_term([name.rpartition("].")[2] for name in table.index])
        by_term.pop(res.model.info.intercept, None)
        most = MOST_SHOWN * res.model.info.layout.n_indices
        few = [columns for columns in by_term.values() if len(columns) <= most]
        terms = list(table.index[sorted(j for own in few or by_term.values() for j in own)])
    check_keywords("`terms`", terms, list(table.index))
    ax, table = _axes(ax, terms), table.loc[terms]
    for shift, kind in ((-0.12, "corrected"), (0.12, "uncorrected")):
        margins = critical_value(alpha) * table[f"{kind}_std_err"]
        ax.errorbar(table[kind], np.arange(len(table)) + shift, xerr=margins, fmt="o", label=kind)
    _name_rows(ax, terms, f"coefficient, with {100 * (1 - alpha):g}% interval")
    # Above the axes, where its markers cannot pass for estimates.
    ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


@with_shared_text
def rho(res: SelectionResults, ax: "Axes | None" = None, *, alpha: float = 0.05) -> "Axes":
    """Each correlation, or a copula's τ, with its interval. One that has none is drawn hollow.

    Parameters
    ----------
    res
        A fit.
    {axes}
    {alpha}

    Returns
    -------
    Axes
        Those that were drawn on.
    """
    table = res.tidy(alpha).query("equation == 'correlation'")
    if table.empty:
        raise HeckselectError("This fit has no one correlation for each domain to draw.")
    term = "rho" if (table["term"] == "rho").any() else "tau"
    table, symbol = table[table["term"] == term], {"rho": "ρ", "tau": "Kendall's τ"}[term]
    ax, rows = _axes(ax, list(table.index)), np.arange(len(table))
    ax.hlines(rows, table["lower"], table["upper"])
    faces = np.where(table["std_err"] > 0, "C0", "none")
    ax.scatter(table["estimate"], rows, edgecolors="C0", facecolors=faces, zorder=3)
    _name_rows(ax, list(table.index), f"{symbol}, with {100 * (1 - alpha):g}% interval")
    ax.set_xlim(-1.05, 1.05)
    return ax


@with_shared_text
def overlap(
    res: SelectionResults, ax: "Axes | None" = None, *, domain: Hashable = None, bins: int = 30
) -> "Axes":
    """Selection probabilities inside and outside a domain. The correction needs overlap.

    Parameters
    ----------
    res
        A fit.
    {axes}
    domain
        A domain's name, where there are several.
    bins
        The number of bars between 0 and 1.

    Returns
    -------
    Axes
        Those that were drawn on.
    """
    table = res.selection_overlap(domain)
    ax = _axes(ax)
    is_treatment = isinstance(res, TreatmentResults)
    labels = ("treated", "untreated") if is_treatment else ("selected", "not selected")
    for is_member, label in zip((True, False), labels, strict=True):
        part = table[table["member"] == is_member]
        if len(part):
            ax.hist(
                part["probability"],
                bins,
                range=(0, 1),
                weights=part["weight"],
                alpha=0.55,
                label=label,
            )
    event = "selection" if domain is None else f"selection into {domain}"
    ax.set_xlabel(f"probability of {'treatment' if is_treatment else event}", parse_math=False)
    ax.set(ylabel="rows", xlim=(0, 1))
    ax.legend(frameon=False)
    return ax


@with_shared_text
def qq(
    res: HeckmanResults, ax: "Axes | None" = None, *, domain: Hashable = None, seed: int = 0
) -> "Axes":
    """The quantile residuals against the normal's quantiles. A right model follows the line.

    Parameters
    ----------
    res
        A fit.
    {axes}
    domain
        A domain's name. Without one, a model with several has a curve for each.
    seed
        For the draws of a discrete outcome.

    Returns
    -------
    Axes
        Those that were drawn on.
    """
    table, ax = pd.DataFrame(res.quantile_residuals(domain, seed)), _axes(ax)
    weights = res.model.weights.to_numpy()
    for name, column in table.items():
        residuals = column.to_numpy()
        order = np.argsort(residuals)[: column.count()]
        shares = weights[order] / weights[order].sum()
        ax.plot(
            ndtri(shares.cumsum() - shares / 2), residuals[order], ".", markersize=3, label=name
        )
    ax.axline((0, 0), slope=1, **_GUIDE)
    ax.set(xlabel="normal quantile", ylabel="quantile residual")
    if table.shape[1] > 1:
        for text in ax.legend(frameon=False).get_texts():
            text.set_parse_math(False)
    return ax


def comparison(found: Comparison, *, quantities: list[str] | None = None) -> "list[Axes]":
    """Each quantity under each fit, with intervals, in a new figure. A band marks their spread.

    Parameters
    ----------
    found
        What `compare` or `compare_families` returned.
    quantities
        Columns of its `table`. By default, all.

    Returns
    -------
    list of Axes
        One for each quantity.
    """
    table = found.table.assign(bic=found.table["bic"] - found.table["bic"].min())
    quantities = [*found.lower, "bic"] if quantities is None else quantities
    check_keywords("`quantities`", quantities, list(table))
    across = min(len(quantities), _MOST_PANELS)
    down = math.ceil(len(quantities) / across)
    size = 1.5 + 2.1 * across, down * (1 + 0.28 * len(table))
    _, grid = import_extra("matplotlib.pyplot", "plot").subplots(
        down, across, sharey=True, squeeze=False, figsize=size, layout="constrained"
    )
    axes = grid.ravel()[: len(quantities)]
    for spare in grid.ravel()[len(quantities) :]:
        spare.remove()
    rows = np.arange(len(table))
    for ax, name in zip(axes, quantities, strict=True):
        if name != "bic":
            ax.axvspan(table[name].min(), table[name].max(), color="0.92")
            ax.hlines(rows, found.lower[name], found.upper[name])
        ax.plot(table[name], rows, "o")
        label = "BIC above the least" if name == "bic" else textwrap.fill(name, 24)
        ax.set_xlabel(label, parse_math=False)
        ax.locator_params(axis="x", nbins=3)
    axes[0].set_yticks(rows, list(map(str, table.index)), parse_math=False)
    axes[0].set_ylim(len(table) - 0.5, -0.5)
    return list(axes)


@with_shared_text
def history(res: "NeuralResults", ax: "Axes | None" = None, *, column: str | None = None) -> "Axes":
    """A neural fit's losses by epoch.

    Parameters
    ----------
    res
        A neural fit.
    {axes}
    column
        A column of `res.history`, such as "rho", to draw in place of the losses.

    Returns
    -------
    Axes
        Those that were drawn on.
    """
    if not hasattr(res, "history"):
        raise HeckselectError("Only a neural fit has a history.")
    table = res.history.reset_index(drop=True)
    columns = ["train_loss", "validation_loss"] if column is None else [column]
    check_choice("column", columns[0], list(table.select_dtypes("float")))
    ax = _axes(ax)
    for number, (stage, part) in enumerate(table.groupby("stage", sort=False)):
        for i, name in enumerate(columns):
            ax.plot(
                part.index + 1,
                part[name],
                f"C{i}",
                label=None if number else name.replace("_", " "),
            )
        kept = part[part["is_best"]]
        ax.plot(kept.index + 1, kept[columns[-1]], "ko", label=None if number else "epoch kept")
        ax.axvline(part.index[0] + 0.5, **_GUIDE)
        ax.text(part.index[0] + 1, 1.01, f"{stage} stage", transform=ax.get_xaxis_transform())
    ax.set_xlabel("epoch")
    ax.set_ylabel(column or "loss per row", parse_math=False)
    for text in ax.legend(frameon=False).get_texts():
        text.set_parse_math(False)
    return ax


def _axes(ax: "Axes | None", names: Sequence[str] = ()) -> "Axes":
    """A new figure is large enough for rows with these names."""
    if ax is not None:
        return ax
    figure, new = import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")
    figure.set_figheight(max(figure.get_figheight(), 1 + _ROW_INCHES * len(names)))
    longest = max(map(len, names), default=0)
    figure.set_figwidth(max(figure.get_figwidth(), 4.5 + _CHARACTER_INCHES * longest))
    return new


def _name_rows(ax: "Axes", names: list[str], label: str) -> None:
    ax.axvline(0, **_GUIDE)
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
