"""Average marginal effects, per raw variable, with delta-method errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from heckselect.data.table import Table
from heckselect.errors import HeckselectError, check_keywords, count, listing
from heckselect.formula.design import FormulaDesign
from heckselect.formula.variables import Variable, describe_variables
from heckselect.numerics.types import Booleans, Floats
from heckselect.postestimation.averages import Averages
from heckselect.postestimation.cells import column_titles, format_rows
from heckselect.postestimation.changes import (
    AdditiveLevels,
    Change,
    Derivative,
    DiscreteChanges,
    VariableMover,
)
from heckselect.postestimation.delta import Designs, DomainPrediction, interval
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.prediction import LinearIndices, Target
from heckselect.postestimation.render import Section, Summary
from heckselect.postestimation.shared_text import with_shared_text
from heckselect.postestimation.shifts import LevelAverages

_PLACES = {
    "overall": "the observed values",
    "mean": "the means of the continuous variables",
    "median": "the medians of the continuous variables",
}


@dataclass(frozen=True, repr=False)
class MarginalEffects:
    """Effects by variable and, where there are several, by domain and level.

    Attributes
    ----------
    margeff, margeff_se
        The effects and their standard errors.
    kinds
        For each variable: "derivative", the level that it changes from, or "+1" for a variable
        that enters through a step, such as `I(age > 50)`.
    """

    margeff: pd.Series
    margeff_se: pd.Series
    kinds: dict[str, str]
    _frame: Summary  # the summary, but for its rows

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    @with_shared_text
    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The effects with standard errors, tests and intervals.

        Parameters
        ----------
        {alpha}

        Returns
        -------
        DataFrame
            The columns are `estimate`, `std_err`, `z`, `pvalue`, `lower` and `upper`.
        """
        effects, errors = self.margeff, self.margeff_se
        z = effects / errors.where(errors > 0)
        lower, upper = interval(effects.to_numpy(), errors.to_numpy(), alpha, "real")
        columns = {"estimate": effects, "std_err": errors, "z": z, "pvalue": 2 * ndtr(-z.abs())}
        return pd.DataFrame(columns | {"lower": lower, "upper": upper})

    @with_shared_text
    def summary(self, alpha: float = 0.05) -> Summary:
        """The effects as a table.

        Parameters
        ----------
        {alpha}

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and has `as_latex()`.
        """
        table = self.summary_frame(alpha)
        groups: dict[str, list[tuple[str, ...]]] = {}
        for key, cells in zip(table.index, format_rows(table), strict=True):
            *group, name = key if isinstance(key, tuple) else (key,)
            title = ", ".join(
                f"{what} {label}" for what, label in zip(table.index.names, group, strict=False)
            )
            kind = self.kinds[name]
            label = name if kind == "derivative" else f"{name} ({kind})"
            groups.setdefault(title, []).append((label, *cells))
        sections = tuple(Section(title, tuple(rows)) for title, rows in groups.items())
        return replace(self._frame, columns=column_titles(alpha), sections=sections)


def marginal_effects(
    target: Target,
    indices: LinearIndices,
    parameters: Parameters,
    table: Table,
    *,
    weights: Floats,
    at: str | Mapping[str, object],
    wanted: Any,
    known: Mapping[str, Variable],
    alerts: tuple[str, ...],
    data_was_given: bool,
) -> MarginalEffects:
    """Average over the rows of `table` that have a positive weight and a prediction.

    Where the caller gave the rows, any that have no prediction are left out, with a note.
    """
    designs = Designs.bind(target, indices, table, strict=data_was_given)
    rows: Booleans = designs.valid & (weights > 0)
    if not rows.any():
        raise HeckselectError("No row has all the variables that these effects need.")
    x_design, z_design = designs.outcome.design, designs.selection.design
    assert isinstance(x_design, FormulaDesign) and isinstance(z_design, FormulaDesign)
    variables = VariableMover(
        (x_design, z_design),
        table,
        rows,
        known or describe_variables((x_design, z_design), table, rows),
    )
    has_omission = bool(x_design.omission or z_design.omission)
    names: Sequence[str] = variables.names
    if wanted is not None:
        names = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
    check_keywords("`variables`", names, variables.names)
    if not names and wanted is not None:
        raise HeckselectError("`variables` is empty. Leave it out to get every variable's effect.")
    if not names:
        raise HeckselectError(f'which="{target.which}" depends on no variable in this model.')
    if (held := variables.set_to(at, weights)) is not table:
        designs = Designs.bind(target, indices, held, strict=False)
        if not designs.valid[rows].all():
            or_omitted = ", and `res.omitted`" if has_omission else ""
            raise HeckselectError(
                f"The model has no prediction at {at!r}: check levels and ranges{or_omitted}."
            )
        if isinstance(at, Mapping):  # a variable that is held cannot be missing
            rows = designs.valid & (weights > 0)
            variables = replace(variables, rows=rows)
    by_name = {name: variables.change(name, held) for name in names}
    changes, notes = [change for change in by_name.values() if change is not None], []
    if (left_out := (weights > 0) & ~rows).any():
        if data_was_given:
            cause = "a missing value or an omitted column" if has_omission else "a missing value"
            notes.append(f"Left out for {cause}: {count(left_out.sum())} of `data`.")
        else:
            # A mean or a median depends on the rows too, so it cannot make an effect uniform.
            _refuse_partial_average(
                target, variables, names, held if isinstance(at, Mapping) else table, left_out
            )
    notes += [
        f"The effect of `{change.labels[0]}` is averaged over the "
        f"{count((rows & change.movable).sum())} on which it has a value."
        for change in changes
        if change.movable is not None
    ]
    if skipped := [name for name, own in by_name.items() if own is None]:
        reasons = _why_skipped(skipped, (x_design, z_design))
        notes += reasons
        if wanted is not None or not changes:
            raise HeckselectError(" ".join(reasons))
    shares = weights / weights[rows].sum()
    effects, errors = zip(
        *(
            _estimates(
                Averages(DomainPrediction(target, parameters, k), designs, rows, shares), changes
            )
            for k in target.domains
        ),
        strict=True,
    )
    if np.isnan(errors).any():
        notes.append(
            "An effect has no standard error if it depends on a parameter that has none. Where "
            "that parameter has no finite estimate, the effect's own value is arbitrary too."
        )
    kinds = {label: change.kind for change in changes for label in change.labels}
    index = _index(target, [label for change in changes for label in change.labels])
    place = _PLACES[at] if isinstance(at, str) else ", ".join(f"{k} = {v}" for k, v in at.items())
    header = (
        ("On:", target.description),
        ("At:", place or _PLACES["overall"]),
        (
            "Averaged:",
            f"over {count(rows.sum())}, {'weighted' if np.ptp(weights[rows]) else 'unweighted'}",
        ),
    )
    return MarginalEffects(
        pd.Series(np.ravel(effects), index, name="estimate"),
        pd.Series(np.ravel(errors), index, name="std_err"),
        kinds,
        Summary("Marginal effects", alerts=alerts, left=header, notes=tuple(notes)),
    )


def _estimates(averages: Averages, changes: Sequence[Change]) -> tuple[Floats, Floats]:
    """One domain's effects and their standard errors, each as (classes, effects)."""
    derivatives = averages.of_derivatives([own for own in changes if isinstance(own, Derivative)])
    effects, errors = [], []
    for change in changes:
        if isinstance(change, AdditiveLevels):
            values, gradients = LevelAverages(averages, change).effects()
        elif isinstance(change, DiscreteChanges):
            values, gradients = averages.of_discrete_changes(change)
        else:
            values, gradients = next(derivatives)
        coverage = 1.0
        if change.movable is not None:
            coverage = averages.shares[averages.rows & change.movable].sum()
        own = averages.prediction.errors(values.ravel(), gradients)
        effects.append(values / coverage)
        errors.append(own.reshape(values.shape) / coverage)
    return np.vstack(effects).T, np.vstack(errors).T


def _why_skipped(names: Sequence[str], designs: Sequence[FormulaDesign]) -> list[str]:
    reasons = []
    if tied := [name for name in names if any(design.is_tied(name) for design in designs)]:
        reasons.append(
            f"No effect is given for {listing(tied)}: moving it alone needs the coefficient of an "
            "omitted column. Holding other variables with `at`, or passing `data`, may help."
        )
    if others := [name for name in names if name not in tied]:
        reasons.append(
            f"No effect is given for {listing(others)}: it is a date or has no value, or a term "
            "is undefined when it moves. Holding it at a value with `at` may help."
        )
    return reasons


def _refuse_partial_average(
    target: Target, variables: VariableMover, names: Sequence[str], table: Table, left_out: Booleans
) -> None:
    """The rows left out are unselected, so the rest do not stand for the population.

    That cannot matter to an effect that is the same on every row, such as a plain slope.
    """
    if target.is_index:
        changes = {name: variables.change(name, table) for name in names}
        names = [
            name for name, own in changes.items() if own and not own.is_uniform(variables.rows)
        ]
    if not names:
        return
    gaps = {name: table[name].missing for name in variables.designs[0].variables}
    missing = [name for name, rows in gaps.items() if rows is not None and rows[left_out].any()]
    cause = "a term has an unseen level or no value"
    if unseen := _unseen_levels(variables, left_out):
        cause = f"{unseen}, which no selected row has,"
    elif missing:
        cause = f"{listing(missing)} is missing"
    elif omission := variables.designs[0].omission:
        cause = f"the omitted {listing(omission.names)} is needed, or {cause},"
    raise HeckselectError(
        f"In the outcome equation, {cause} on {count(left_out.sum(), 'unselected row')}, so the "
        f"effect of {listing(names)} cannot be averaged over the population. Say which rows are "
        "meant with `data=`, such as the selected ones, or hold that variable at a value with `at`."
    )


def _unseen_levels(variables: VariableMover, left_out: Booleans) -> str:
    """The first variable with levels that occur only on the rows left out, and those levels."""
    for name in variables.designs[0].variables:
        if variables.descriptions[name].levels:
            values = pd.Series(variables.table.raw(name))
            if unseen := set(values[left_out].dropna()) - set(values[variables.rows]):
                return f"`{name}` is {listing(sorted(unseen, key=str), 3)}"
    return ""


def _index(target: Target, labels: list[str]) -> pd.Index:
    levels: dict[str, Any] = {}
    if len(target.domains) > 1:
        levels["domain"] = [target.layout.domains[k] for k in target.domains]
    if target.labels:
        levels["level"] = target.labels
    if not levels:
        return pd.Index(labels, name="variable")
    return pd.MultiIndex.from_product([*levels.values(), labels], names=[*levels, "variable"])
