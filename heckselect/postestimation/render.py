"""A summary's content, laid out as text, HTML or LaTeX."""

import html
import itertools
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

Row = tuple[str, ...]

_NAME_WIDTH = 30  # a longer name gets a line of its own
_LATEX_NAME_WIDTH = 22
_ROWS_PER_PAGE = 36
_STYLE = """<style>
.heckselect{font-family:system-ui,sans-serif;font-size:13px;width:fit-content;max-width:100%;\
overflow-x:auto}
.heckselect table{border-collapse:collapse;width:100%;margin:6px 0;table-layout:auto}
.heckselect table tr{background:none!important}
.heckselect table td,.heckselect table th{padding:2px 9px;border:0;text-align:right;\
white-space:nowrap;font-variant-numeric:tabular-nums;font-size:13px}
.heckselect table .name{text-align:left;font-weight:normal}
.heckselect table .value{text-align:left;white-space:normal;max-width:28em}
.heckselect table .label{text-align:left;font-weight:normal;opacity:.7}
.heckselect table .section th{text-align:left;white-space:normal;padding-top:9px;\
border-bottom:1px solid #8888}
.heckselect thead th{border-bottom:2px solid #888}
.heckselect p{margin:5px 9px;width:0;min-width:calc(100% - 30px)}
.heckselect .title{font-size:15px;font-weight:bold}
.heckselect .alert{border-left:4px solid #d33;background:#dd333318;padding:4px}
.heckselect summary{margin:8px 9px;font-weight:bold;cursor:pointer;display:list-item}
</style>"""
# pdflatex has no such characters, and HTML and LaTeX have the same names for them.
_MATHEMATICAL = (
    *("ge", "le", "ne", "approx", "alpha", "beta", "gamma", "delta", "Delta"),
    *("theta", "lambda", "mu", "pi", "rho", "sigma", "tau"),
)
_LATEX = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": "'", "\n": " "}
    | {"[": "{[}", "]": "{]}", "*": "{*}", '"': "''"}
    | {html.unescape(f"&{name};"): rf"$\{name}$" for name in _MATHEMATICAL}
    | {html.unescape("&minus;"): "$-$"}
)
# A name in backticks, or a call such as fit(), fit("mle") or plots.qq(res).
_CODE = re.compile(r"""`([^`]+)`|(\b[\w.]+\((?:res|[^()\s]*"[^()]*)?\)|\b\w+="[^"]*")""")


def latex_text(text: str) -> str:
    return text.translate(_LATEX)


def _latex_code(code: str) -> str:
    escaped = r"\char34{}".join(map(latex_text, code.split('"')))  # straight quotes, as typed
    return rf"\texttt{{{escaped}}}"


def _html_code(code: str) -> str:
    return f"<code>{html.escape(code)}</code>"


def _with_code(text: str, escape: Callable[[str], str], as_code: Callable[[str], str]) -> str:
    """Prose in which code is marked as code."""
    pieces = enumerate(_CODE.split(text))
    return "".join(as_code(own) if i % 3 else escape(own) for i, own in pieces if own)


@dataclass(frozen=True)
class Section:
    title: str
    rows: tuple[Row, ...]  # a name, then one cell per column, or else one across them all
    fold: str = ""  # HTML folds the sections that have this heading away under it


@dataclass(frozen=True, repr=False)
class Summary:
    """A table that prints as text, shows as HTML in a notebook, and converts to LaTeX.

    Attributes
    ----------
    title
        The first line.
    alerts
        What is wrong with the fit. They stand at the top.
    left, right
        The two halves of the header, as pairs of a label and a value.
    columns
        The titles of the columns of numbers.
    sections
        The groups of rows, such as each equation.
    tests
        Pairs of a test's name and its result.
    notes
        The paragraphs under the table.
    """

    title: str
    alerts: tuple[str, ...] = ()
    left: tuple[tuple[str, str], ...] = ()
    right: tuple[tuple[str, str], ...] = ()
    columns: Row = ()
    sections: tuple[Section, ...] = ()
    tests: tuple[tuple[str, str], ...] = ()
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    @property
    def _rows(self) -> list[Row]:
        return [row for section in self.sections for row in section.rows]

    def _is_across(self, row: Row) -> bool:
        return len(row) <= len(self.columns)

    @property
    def _header(self) -> list[tuple[tuple[str, str], tuple[str, str]]]:
        return list(itertools.zip_longest(self.left, self.right, fillvalue=("", "")))

    def as_text(self) -> str:
        """Plain text, about 80 characters wide."""
        full = (row for row in self._rows if not self._is_across(row))
        _, *cells = zip(("", *self.columns), *full, strict=True)
        names = ["", *(row[0] for row in self._rows)]
        widths = [max(map(len, column)) + 2 for column in cells]
        longest = max(len(name) for name in names if len(name) <= _NAME_WIDTH)
        name_width = max(longest + 2, 78 - sum(widths))
        width = name_width + sum(widths)

        def line(name: str, *values: str) -> str:
            start = f"  {name}\n" if len(name) + 2 > name_width else f"  {name}"
            padding = " " * (name_width - len(start.rpartition("\n")[2]))
            sizes = [sum(widths)] if self._is_across((name, *values)) else widths
            return (start + padding + "".join(map(str.rjust, values, sizes))).rstrip()

        def paragraphs(prefix: str, texts: tuple[str, ...]) -> list[str]:
            wrapper = textwrap.TextWrapper(width, prefix, subsequent_indent=" " * len(prefix))
            return [wrapper.fill(text) for text in texts]

        lines = [*filter(None, [self.title]), *paragraphs("WARNING: ", self.alerts), "=" * width]
        right_width = max((len(a) + len(b) + 2 for a, b in self.right), default=0)
        for (label, value), (right_label, right_value) in self._header:
            first, *rest = textwrap.wrap(value, width - right_width - 16) or [""]
            right = right_label + right_value.rjust(right_width - len(right_label))
            lines.append((f"{label:<13}{first}".ljust(width - right_width) + right).rstrip())
            lines += [" " * 13 + part for part in rest]
        if self._header:
            lines.append("=" * width)
        lines.append(line("", *self.columns))
        for section in self.sections:
            lines += ["-" * width, section.title] if section.title else ["-" * width]
            lines += [line(*row) for row in section.rows]
        lines.append("=" * width)
        lines += [f"{name}  " + result.rjust(width - len(name) - 2) for name, result in self.tests]
        return "\n".join(lines + paragraphs("Note: ", self.notes))

    def as_html(self) -> str:
        """A self-contained fragment of HTML."""

        def tag(name: str, text: str, style: str = "") -> str:
            opening = f"{name} class={style!r}" if style else name
            return f"<{opening}>{html.escape(text)}</{name}>"

        def table_row(*cells: str) -> str:
            return f"<tr>{''.join(cells)}</tr>"

        def paragraph(text: str, opening: str = "p") -> str:
            return f"<{opening}>{_with_code(text, html.escape, _html_code)}</p>"

        def cells_of(row: Row) -> str:
            if self._is_across(row):
                return f"<td colspan={len(self.columns)}>{html.escape(row[1])}</td>"
            return "".join(tag("td", cell) for cell in row[1:])

        header = [
            table_row(
                tag("th", a, "label"), tag("td", b, "value"), tag("th", c, "label"), tag("td", d)
            )
            for (a, b), (c, d) in self._header
        ]
        columns = table_row(*(tag("th", name) for name in ("", *self.columns)))
        bodies: dict[str, list[str]] = {"": []}
        for section in self.sections:
            body = bodies.setdefault(section.fold, [])
            title = f"<th colspan={len(self.columns) + 1}>{html.escape(section.title)}</th>"
            if section.title:
                body.append(f"<tr class='section'>{title}</tr>")
            body += [table_row(tag("th", row[0], "name"), cells_of(row)) for row in section.rows]
        tables = []
        for fold, body in bodies.items():
            table = "\n".join(
                (f"<table><thead>{columns}</thead><tbody>", *body, "</tbody></table>")
            )
            tables.append(f"<details>{tag('summary', fold)}{table}</details>" if fold else table)
        tests = [
            table_row(tag("th", name, "name"), tag("td", result)) for name, result in self.tests
        ]
        parts = [
            # The last two classes keep MathJax from reading a label's dollar signs as maths.
            f"<div class='heckselect tex2jax_ignore mathjax_ignore'>{_STYLE}",
            tag("p", self.title, "title"),
            *(paragraph(f"Warning: {alert}", "p class='alert'") for alert in self.alerts),
            *("<table>", *header, "</table>"),
            *tables,
            *("<table>", *tests, "</table>"),
            *(paragraph(f"Note: {note}") for note in self.notes),
            "</div>",
        ]
        return "\n".join(parts)

    def as_latex(self) -> str:
        """LaTeX that needs the package booktabs, and longtable if it runs over a page."""

        def table_row(*cells: str) -> str:
            return " & ".join(latex_text(cell) for cell in cells) + r" \\"

        def spanning(markup: str) -> str:
            return rf"\multicolumn{{{len(self.columns) + 1}}}{{l}}{{{markup}}} \\"

        def paragraph(text: str) -> str:
            return r"\par\noindent " + _with_code(text, latex_text, _latex_code)

        def tabular(kind: str, columns: str, rows: list[str]) -> list[str]:
            return [
                rf"\par\smallskip\noindent\begin{{{kind}}}{{{columns}}}",
                *rows,
                rf"\end{{{kind}}}",
            ]

        is_long = len(self._rows) + len(self.sections) > _ROWS_PER_PAGE
        body = [r"\toprule", table_row("", *self.columns)]
        if is_long:
            body.append(r"\endhead")
        for section in self.sections:
            title = spanning(rf"\textbf{{{latex_text(section.title)}}}")
            body += [r"\midrule", title] if section.title else [r"\midrule"]
            for name, *cells in section.rows:
                label = latex_text(name)
                if len(name) > _LATEX_NAME_WIDTH:
                    body, label = [*body, spanning(label)], ""
                numbers = [latex_text(cell).replace("-", "$-$") for cell in cells]
                if self._is_across((name, *cells)):
                    numbers = [rf"\multicolumn{{{len(self.columns)}}}{{r}}{{{numbers[0]}}}"]
                body.append(" & ".join((label, *numbers)) + r" \\")
        header = [table_row(*left, *right) for left, right in self._header]
        lines = [
            rf"\begingroup\footnotesize\tabcolsep=4pt\noindent\textbf{{{latex_text(self.title)}}}",
            *(paragraph(f"Warning: {alert}") for alert in self.alerts),
            *(tabular("tabular", r"lp{0.36\linewidth}lr", header) if header else ()),
            *tabular(
                "longtable" if is_long else "tabular",
                "l" + "r" * len(self.columns),
                [*body, r"\bottomrule"],
            ),
            r"\par\smallskip",
            *(paragraph(f"{name}: {result}") for name, result in self.tests),
            *(paragraph(f"Note: {note}") for note in self.notes),
            r"\par\endgroup",
        ]
        return "\n".join(lines)
