"""Several fits side by side, as a paper prints them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

from heckselect.errors import (
    HeckselectError,
    check_count,
    check_flag,
    check_keywords,
    warn,
)
from heckselect.results.tables.alignment import aligned_rows, hidden_terms
from heckselect.results.tables.columns import columns_of
from heckselect.results.tables.entries import Column, Entry
from heckselect.results.tables.formats import FACTS, Cell, Heading, RegressionTable, Row
from heckselect.results.tables.labels import relabelled


def table(
    fits: Mapping[str, Any] | Iterable[Any],
    *,
    hide: str | Iterable[str] | None = None,
    selection: bool = True,
    labels: Mapping[str, str] | None = None,
    digits: int = 3,
    intervals: bool = False,
    stars: Sequence[float] = (0.1, 0.05, 0.01),
    caption: str = "",
    **unknown: Any,
) -> RegressionTable:
    """Put fits side by side, with each variable on one row.

    Parameters
    ----------
    fits
        A list, or a dict by the columns' names. Each is one of our results, a statsmodels result,
        marginal effects, or a table of estimates such as that of `treatment_effects()`.
    hide
        Variables or terms whose rows become one line that says "yes". That happens to any term
        with more than 12 columns too, unless this is an empty list.
    selection
        Whether to show the selection equations.
    labels
        What to call variables, levels, rows or groups of rows, such as `{"educ": "Schooling"}`.
    digits
        Decimal places. A number that they would leave with no digit gets more.
    intervals
        Puts intervals under the estimates, in place of standard errors.
    stars
        The p-values below which an estimate gets one more star. An empty list gives none.
    caption
        The table's title.

    Returns
    -------
    RegressionTable
        It prints, and its `save` writes text, HTML, LaTeX, Word or Excel.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> import heckselect as hs
    >>> drawn = hs.simulate.domains(20_000)
    >>> ols = smf.ols("y ~ x1 + x2", drawn.data).fit()
    >>> res = hs.heckman(drawn.formula, drawn.data).fit()
    >>> hs.table([ols, res], digits=2).as_frame().iloc[0].tolist()
    ['0.73***', '0.66***']
    """
    valid = "hide", "selection", "labels", "digits", "intervals", "stars", "caption"
    check_keywords("table", unknown, valid)
    check_flag("intervals", intervals)
    check_flag("selection", selection)
    check_count("digits", digits, least=0)
    is_list = isinstance(stars, list | tuple)
    if not is_list or not all(isinstance(level, Real) and 0 < level < 1 for level in stars):
        raise HeckselectError(
            "`stars` is a list of p-values, such as [0.05, 0.01], or [] for none."
        )
    headings, columns = _read(fits)
    if not selection:
        columns = [_without_selection(column) for column in columns]
    write = partial(_cell, digits=digits, stars=stars, intervals=intervals)
    rows = aligned_rows(columns, hidden_terms(columns, hide), write)
    below = _interval_name(columns) if intervals else "Standard errors"
    notes = dict.fromkeys([_note(rows, stars, below), *(column.note for column in columns)])
    headings, rows = relabelled(headings, rows, {} if labels is None else labels)
    alerts = {
        alert: heading.name
        for heading, own in zip(headings, columns, strict=True)
        for alert in own.alerts
    }
    for alert, name in alerts.items():
        warn(f"Column {name} of the table: {alert}")
    return RegressionTable(caption, " ".join(filter(None, notes)), headings, rows)


def _read(fits: Any) -> tuple[list[Heading], list[Column]]:
    if not isinstance(fits, Mapping):
        given = (
            list(fits) if isinstance(fits, Iterable) and not hasattr(fits, "columns") else [fits]
        )
        fits = {f"({number})": own for number, own in enumerate(given, 1)}
    named = [(str(name), column) for name, own in fits.items() for column in columns_of(own)]
    if not named:
        raise HeckselectError("`table` needs at least one fit.")
    headings = [Heading(name, column.title, column.part) for name, column in named]
    return headings, [column for _, column in named]


def _without_selection(column: Column) -> Column:
    titles = "Selection equation", "Treatment equation"
    kept = [entry for entry in column.entries if not entry.group.startswith(titles)]
    return column._replace(entries=kept)


def _cell(entry: Entry, digits: int, stars: Sequence[float], intervals: bool) -> Cell:
    if math.isnan(entry.estimate):
        return Cell()
    size = entry.std_err if entry.std_err > 0 else abs(entry.estimate)
    if size and not round(size, digits):
        digits = 1 - math.floor(math.log10(size))
    form = f"z,.{digits}f" if digits <= 8 else "z.2e"
    below = f"({entry.std_err:{form}})" if entry.std_err > 0 else ""
    if intervals and below:
        below = "" if math.isnan(entry.lower) else f"({entry.lower:{form}}, {entry.upper:{form}})"
    return Cell(f"{entry.estimate:{form}}", "*" * sum(entry.pvalue < p for p in stars), below)


def _interval_name(columns: list[Column]) -> str:
    """pandas can lose a table's `alpha`, and the level then goes unnamed."""
    levels = sorted({f"{100 * (1 - own.alpha):g}%" for own in columns if own.alpha is not None})
    if len(levels) > 1:
        raise HeckselectError(
            f"The columns have {' and '.join(levels)} intervals. Make them with one `alpha`."
        )
    return "Intervals" if any(own.alpha is None for own in columns) else f"{levels[0]} intervals"


def _note(rows: list[Row], stars: Sequence[float], below: str) -> str:
    cells = [cell for row in rows if row.group != FACTS for cell in row.cells]
    sentences = [f"{below} are in parentheses."]
    if any(cell.text not in ("", "yes") and not cell.below for cell in cells):
        sentences.append("An estimate without them is fixed, on a boundary or not determined.")
    if any(cell.stars for cell in cells):
        levels = enumerate(sorted(stars, reverse=True), 1)
        sentences.append(", ".join(f"{'*' * n} p < {p:g}" for n, p in levels) + ".")
    return " ".join(sentences)
