"""One column of a table, before it is lined up with the others."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import pandas as pd

from heckselect.postestimation.treatment_effects import EFFECTS

MAIN, ERRORS, TREATMENT_EFFECTS = "", "Errors", "Treatment effects"
FIRST_STAGE = "First-stage F, "
NUMBERS = ["estimate", "std_err", "pvalue", "lower", "upper"]


class Entry(NamedTuple):
    group: str
    name: str
    estimate: float
    std_err: float
    pvalue: float = math.nan
    lower: float = math.nan
    upper: float = math.nan


class Column(NamedTuple):
    title: str  # such as the outcome's name
    entries: list[Entry]
    facts: dict[str, str]
    alerts: tuple[str, ...] = ()
    alpha: float | None = 0.05  # of its intervals, if that is known
    has_terms: bool = True  # its rows are a design's columns, and not groups or statistics
    note: str = ""
    part: str = ""  # the regime or class, where a fit has a column for each


def of_estimates(title: str, table: pd.DataFrame, *, are_rows_levels: bool = False) -> Column:
    """The last level of the index names a row, and any others its group."""
    entries, (*grouping, variable) = [], table.index.names
    for key, *numbers in table[NUMBERS].itertuples():
        keys = key if isinstance(key, tuple) else (key,)
        *levels, name = ("missing" if pd.isna(own) else own for own in keys)
        group = ", ".join(_level(*pair) for pair in zip(grouping, levels, strict=False))
        if not group and name in EFFECTS:
            group = TREATMENT_EFFECTS
        # A bare "yes" would share its row with another variable's.
        is_level = are_rows_levels or not isinstance(name, str)
        entries.append(Entry(group, _level(variable if is_level else None, name), *numbers))
    return Column(title, entries, {})


def _level(variable: Hashable, level: object) -> str:
    return str(level) if variable is None else f"{variable} = {level}"
