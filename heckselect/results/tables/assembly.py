"""Several fits side by side, as a paper prints them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from heckselect.errors import (
    HeckselectError,
    check_count,
    check_flag,
    check_keywords,
    listing,
    warn,
)
from heckselect.postestimation.terms import MOST_SHOWN, Part, columns_by_term, parts_of, term_of
from heckselect.results.tables.columns import ERRORS, MAIN, Column, Entry, columns_of
from heckselect.results.tables.formats import FACTS, Cell, Heading, RegressionTable, Row
from heckselect.results.tables.labels import relabelled

_FACT_ORDER = ("Observations", "Selected", "Treated", "Entities", "Method", "Standard errors")
_HIDDEN = Cell("yes")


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
    if not isinstance(stars, list | tuple) or not all(0 < level < 1 for level in stars):
        raise HeckselectError(
            "`stars` is a list of p-values, such as [0.05, 0.01], or [] for none."
        )
    headings, columns = _read(fits)
    if not selection:
        columns = [_without_selection(column) for column in columns]
    hidden = _hidden_terms(columns, hide)
    by_key: dict[tuple[str, frozenset[Part]], Row] = {}

    def cells_of(group: str, name: str) -> list[Cell]:
        row = Row(group, name, [Cell()] * len(columns), is_symbol=group == ERRORS)
        return by_key.setdefault((group, _identity(name)), row).cells

    for j, column in enumerate(columns):
        for entry in column.entries:
            if (term := term_of(entry.name)) in hidden and entry.group != ERRORS:
                cells_of(entry.group, term)[j] = _HIDDEN
            else:
                name = "Intercept" if entry.name == "const" else entry.name
                cells_of(entry.group, name)[j] = _cell(entry, digits, stars, intervals)
        for name, text in column.facts.items():
            cells_of(FACTS, name)[j] = Cell(text)
    groups = list(dict.fromkeys([MAIN, *(row.group for row in by_key.values())]))
    rows = sorted(by_key.values(), key=lambda row: _place(groups, row))
    below = _interval_level(columns) + " intervals" if intervals else "Standard errors"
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


def _identity(column: str) -> frozenset[Part]:
    """One key for a column, whichever way it is spelled: `b:a`, `C(g)`, `np.log`, `d[T.True]`."""
    parts = set()
    for code, level in parts_of(column):
        name = re.sub(r"^C\((\w+)\)$", r"\1", code) if level else code
        name = re.sub(r"\bnp\.", "", name)
        parts.add(Part(name, "" if level == "[T.True]" else level))
    return frozenset(parts)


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


def _hidden_terms(columns: list[Column], hide: str | Iterable[str] | None) -> set[str]:
    widths: dict[str, int] = {}
    for column in columns:
        rows = dict.fromkeys(entry.name for entry in column.entries if entry.group != ERRORS)
        for term, own in columns_by_term(list(rows)).items():
            widths[term] = max(widths.get(term, 0), len(own))
    names = [hide] if isinstance(hide, str) else list(() if hide is None else hide)
    if hide is not None and not names:
        return set()
    hidden = {term for term, width in widths.items() if width > MOST_SHOWN}
    for name in names:
        word = re.compile(rf"(?<![\w.]){re.escape(name)}(?![\w(])")
        if not (found := {term for term in widths if term == name or word.search(term)}):
            raise HeckselectError(f"`hide` has `{name}`, but the terms are {listing(widths)}.")
        hidden |= found
    return hidden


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


def _place(groups: list[str], row: Row) -> tuple[int, ...]:
    """An intercept follows the slopes, and hidden terms follow that. Otherwise rows keep order."""
    if row.group == FACTS:
        return 2, (*_FACT_ORDER, row.label).index(row.label)
    is_hidden, is_intercept = _HIDDEN in row.cells, row.label == "Intercept"
    return row.group == ERRORS, groups.index(row.group), is_hidden, is_intercept


def _interval_level(columns: list[Column]) -> str:
    levels = sorted({f"{100 * (1 - column.alpha):g}%" for column in columns})
    if len(levels) > 1:
        raise HeckselectError(
            f"The columns have {' and '.join(levels)} intervals. Make them with one `alpha`."
        )
    return levels[0]


def _note(rows: list[Row], stars: Sequence[float], below: str) -> str:
    cells = [cell for row in rows if row.group != FACTS for cell in row.cells]
    sentences = [f"{below} are in parentheses."]
    if any(cell.text not in ("", "yes") and not cell.below for cell in cells):
        sentences.append("An estimate without them is fixed, on a boundary or not determined.")
    if any(cell.stars for cell in cells):
        levels = enumerate(sorted(stars, reverse=True), 1)
        sentences.append(", ".join(f"{'*' * n} p < {p:g}" for n, p in levels) + ".")
    return " ".join(sentences)
