"""Which estimates of different columns share a row, and the order of the rows."""

import re
from collections.abc import Callable, Hashable, Iterable

from heckselect.errors import HeckselectError, listing, warn
from heckselect.postestimation.terms import MOST_SHOWN, Part, columns_by_term, parts_of, term_of
from heckselect.results.tables.entries import ERRORS, MAIN, Column, Entry
from heckselect.results.tables.formats import FACTS, Cell, Row
from heckselect.results.tables.origin import USUAL_ERRORS

_FACT_ORDER = (
    "Observations",
    "Selected",
    "Treated",
    "Entities",
    "Method",
    *USUAL_ERRORS,
    "Standard errors",
)
_HIDDEN = Cell("yes")


def aligned_rows(
    columns: list[Column], hidden: set[str], write: Callable[[Entry], Cell]
) -> list[Row]:
    by_key: dict[Hashable, Row] = {}

    def cells_of(group: str, name: str, key: Hashable) -> list[Cell]:
        row = Row(group, name, [Cell()] * len(columns), is_symbol=group == ERRORS)
        return by_key.setdefault((group, key), row).cells

    for j, column in enumerate(columns):
        has_intercept = any(entry.name == "Intercept" for entry in column.entries)
        for entry in column.entries:
            is_term = column.has_terms and entry.group != ERRORS
            if is_term and (term := term_of(entry.name)) in hidden:
                cells_of(entry.group, term, (_HIDDEN, _variables(entry.name)))[j] = _HIDDEN
                continue
            name = "Intercept" if entry.name == "const" and not has_intercept else entry.name
            key = _identity(name) if column.has_terms else frozenset([Part(name, "")])
            if (cells := cells_of(entry.group, name, key))[j] != Cell():
                raise HeckselectError(
                    f"Column {j + 1} has two rows named `{name}`. Pass each table as a column of "
                    "its own, or give `keys` to pd.concat."
                )
            cells[j] = write(entry)
        for name, text in column.facts.items():
            cells_of(FACTS, name, name)[j] = Cell(text)
    _warn_of_unequal_levels(columns, hidden)
    groups = list(dict.fromkeys([MAIN, *(row.group for row in by_key.values())]))
    return sorted(filter(_is_informative, by_key.values()), key=lambda row: _place(groups, row))


def _is_informative(row: Row) -> bool:
    """A distribution is named only where some column departs from the usual one."""
    usual = USUAL_ERRORS.get(row.label) if row.group == FACTS else None
    return usual is None or any(cell.text not in ("", usual) for cell in row.cells)


def hidden_terms(columns: list[Column], hide: str | Iterable[str] | None) -> set[str]:
    given = [hide] if isinstance(hide, str) else () if hide is None else hide
    names = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(name, str) for name in names):
        raise HeckselectError("`hide` is a list of variables' names, or [] to show every row.")
    if hide is not None and not names:
        return set()
    widths: dict[str, int] = {}
    for column in columns:
        rows = dict.fromkeys(entry.name for entry in _terms_entries(column))
        for term, own in columns_by_term(list(rows)).items():
            widths[term] = max(widths.get(term, 0), len(own))
    hidden = {term for term, width in widths.items() if width > MOST_SHOWN}
    for name in names:
        word = re.compile(rf"(?<![\w.]){re.escape(name)}(?![\w(])")
        if not (found := {term for term in widths if term == name or word.search(term)}):
            raise HeckselectError(f"`hide` has `{name}`, but the terms are {listing(widths)}.")
        hidden |= found
    return hidden


def _terms_entries(column: Column) -> list[Entry]:
    return [entry for entry in column.entries if column.has_terms and entry.group != ERRORS]


def _variable(code: str, *, is_factor: bool) -> str:
    """The name inside `Q("my var")`, and inside a plain `C(g)`."""
    code = re.sub(r"^C\(([^,]+)\)$", r"\1", code) if is_factor else code
    return re.sub(r"""^Q\(['"](.*)['"]\)$""", r"\1", code).replace("np.", "")


def _variables(column: str) -> frozenset[tuple[str, bool]]:
    """Each with whether it is a factor, since a year's dummies are not its trend."""
    return frozenset((part.code, bool(part.level)) for part in _identity(column))


def _identity(column: str) -> frozenset[Part]:
    """One key for a column, whichever way it is spelled: `b:a`, `C(g)`, `np.log`, `d[T.True]`."""
    return frozenset(
        Part(_variable(code, is_factor=bool(level)), "" if level == "[T.True]" else level)
        for code, level in parts_of(column)
    )


def _warn_of_unequal_levels(columns: list[Column], hidden: set[str]) -> None:
    """A dummy's name does not say which level it is measured from."""
    levels_by_factor: dict[tuple[str, str], dict[int, set[str]]] = {}
    for j, column in enumerate(columns):
        for entry in _terms_entries(column):
            part, *others = _identity(entry.name)
            is_dummy = not others and part.level.startswith("[T.") and "Treatment(" not in part.code
            if is_dummy and term_of(entry.name) not in hidden:
                by_column = levels_by_factor.setdefault((entry.group, part.code), {})
                by_column.setdefault(j, set()).add(part.level)
    unequal = {
        factor
        for (_, factor), by_column in levels_by_factor.items()
        if len(set(map(frozenset, by_column.values()))) > 1
    }
    if unequal:
        warn(
            f"The columns have different dummies for {listing(sorted(unequal))}, so a row may be "
            'measured from different base levels. Name one, as in C(g, Treatment("west")).'
        )


def _place(groups: list[str], row: Row) -> tuple[int, ...]:
    """An intercept follows the slopes, and hidden terms follow that. Otherwise rows keep order."""
    if row.group == FACTS:
        return 2, (*_FACT_ORDER, row.label).index(row.label)
    is_hidden, is_intercept = _HIDDEN in row.cells, row.label == "Intercept"
    return row.group == ERRORS, groups.index(row.group), is_hidden, is_intercept
