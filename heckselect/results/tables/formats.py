"""A table of fits as text, HTML, LaTeX, Word or Excel."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from heckselect.errors import HeckselectError, import_extra, listing
from heckselect.postestimation.render import Section, Summary, latex_text

FACTS = "Fit"  # the last group of rows
_LINES_PER_PAGE, _LONGEST_HEADING = 43, 11
_CHARACTERS_PER_LINE = {r"\small": 72, r"\footnotesize": 79}  # in LaTeX's article class
_GREEK = re.compile(r"^(sigma|rho|lambda|tau|theta|alpha)(?=$|\W)")
_FORMATS = (".txt", ".html", ".tex", ".docx", ".xlsx")


class Cell(NamedTuple):
    text: str = ""
    stars: str = ""
    below: str = ""  # the standard error, in parentheses


class Heading(NamedTuple):
    name: str
    outcome: str
    part: str  # the regime or class, where a fit has a column for each

    @property
    def title(self) -> str:
        return f"{self.name} {self.part}".strip()


class Row(NamedTuple):
    group: str
    label: str
    cells: list[Cell]
    is_symbol: bool = False  # such as rho, which is typeset as its letter


@dataclass(frozen=True, repr=False)
class RegressionTable:
    """What `table` returns. It prints as text, and shows as HTML in a notebook.

    Attributes
    ----------
    caption, note
        What stands above the table, and below it.
    """

    caption: str
    note: str
    _headings: list[Heading]
    _rows: list[Row]

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self._on_screen.as_html()

    def as_frame(self) -> pd.DataFrame:
        """The cells as text, with each standard error on the row below its estimate."""
        lines = []
        for group, label, cells, _ in self._rows:
            lines.append((group, label, *(cell.text + cell.stars for cell in cells)))
            if any(cell.below for cell in cells):
                lines.append((group, "", *(cell.below for cell in cells)))
        table = pd.DataFrame(lines).set_index([0, 1]).rename_axis([None, None])
        columns = [(own.title, own.outcome) for own in self._headings]
        return table.set_axis(pd.MultiIndex.from_tuples(columns), axis=1)

    def as_text(self) -> str:
        """Plain text."""
        return self._on_screen.as_text()

    def as_html(self) -> str:
        """A self-contained fragment of HTML."""
        return self._typeset().make(type="gt").as_raw_html()

    def as_latex(self) -> str:
        """LaTeX that needs the packages booktabs, longtable, makecell and threeparttable."""
        frame = self.as_frame()
        width = frame.droplevel(0).reset_index().map(len).max().sum() + len(self._headings)
        sizes = (size for size, most in _CHARACTERS_PER_LINE.items() if width <= most)
        size = next(sizes, r"\scriptsize")
        height = len(frame) + 2 * len({row.group for row in self._rows})
        style = {
            "tab_width": None,
            "group_intro": size + r"\centering",
            "data_addlinespace": "0.2ex",
        }
        latex = str(self._typeset(is_latex=True).make(type="tex", tex_style=style))
        return latex if height <= _LINES_PER_PAGE else self._across_pages(latex, size)

    def _across_pages(self, latex: str, size: str) -> str:
        """maketables writes a float, which would run off the page."""
        body = latex[latex.index(r"\begin{tabular}") : latex.index(r"\end{tabular}")]
        columns, _, body = body.removeprefix(r"\begin{tabular}").partition("\n")
        head, rule, rows = body.partition(r"\midrule")
        caption = rf"\caption{{{latex_text(self.caption)}}}\\" if self.caption else ""
        lines = (
            rf"\begingroup{size}\tabcolsep=3pt\renewcommand\cellalign{{t}}",
            rf"\begin{{longtable}}{columns}{caption}",
            rf"{head}{rule}\endfirsthead",
            rf"{head}{rule}\endhead{rows}\end{{longtable}}",
            rf"\noindent {latex_text(self.note)}\par\endgroup",
        )
        return "\n".join(lines)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the table to a file.

        Parameters
        ----------
        path
            It ends in `.txt`, `.html`, `.tex`, `.docx` for Word, or `.xlsx` for Excel.
        """
        if (suffix := Path(path).suffix.lower()) not in _FORMATS:
            raise HeckselectError(f"A table's file must end in one of {listing(_FORMATS)}.")
        if suffix == ".docx":
            self._save_document(path)
        elif suffix == ".xlsx":
            self._save_sheet(path)
        else:
            write = {".txt": self.as_text, ".html": self.as_html, ".tex": self.as_latex}[suffix]
            Path(path).write_text(write() + "\n", encoding="utf-8")

    def _save_document(self, path: str | PathLike[str]) -> None:
        document = self._typeset().make(type="docx", docx_style={"first_col_width": "1.9in"})
        if self.caption:  # maketables puts "Table" and an empty number before it
            *numbering, words = document.paragraphs[0].runs
            for run in numbering:
                run.clear()
            words.text = self.caption
        document.save(str(path))

    def _save_sheet(self, path: str | PathLike[str]) -> None:
        book, screen = import_extra("openpyxl", "tables").Workbook(), self._on_screen
        lines: list[Sequence[str]] = [[self.caption]] if self.caption else []
        lines.append(["", *screen.columns])
        for section in screen.sections:
            lines += [[section.title], *section.rows] if section.title else section.rows
        for line in (*lines, [self.note]):
            book.active.append(line)
        for column in book.active.columns:
            book.active.column_dimensions[column[0].column_letter].width = 20
            for cell in column:
                cell.data_type = "s" if cell.value else "n"  # a label with "=" is no formula
        book.save(path)

    @property
    def _on_screen(self) -> Summary:
        names, outcomes = zip(*((own.title, own.outcome) for own in self._headings), strict=True)
        sections = [Section("", (("", *outcomes),))] if any(outcomes) else []
        for group, part in self.as_frame().droplevel(1, axis=1).groupby(level=0, sort=False):
            rows = tuple(part.droplevel(0).itertuples(name=None))
            sections.append(Section("" if group == FACTS else str(group), rows))
        return Summary(self.caption, columns=names, sections=tuple(sections), notes=(self.note,))

    def _typeset(self, *, is_latex: bool = False) -> Any:
        escape, write = (latex_text, _latex_cell) if is_latex else (str, _plain_cell)

        def letter(name: re.Match[str]) -> str:
            return rf"$\{name[0]}$" if is_latex else html.unescape(f"&{name[0]};")

        index = [
            (
                escape(row.group or "Estimates"),
                _GREEK.sub(letter, escape(row.label)) if row.is_symbol else escape(row.label),
            )
            for row in self._rows
        ]
        columns = [(escape(own.outcome), escape(own.title)) for own in self._headings]
        if is_latex:  # a long heading would widen its column
            columns = [(outcome, _on_two_lines(name)) for outcome, name in columns]
        cells = [[write(cell) for cell in row.cells] for row in self._rows]
        frame = pd.DataFrame(
            cells, pd.MultiIndex.from_tuples(index), pd.MultiIndex.from_tuples(columns)
        )
        caption = escape(self.caption) or None
        maketables = import_extra("maketables", "tables")
        return maketables.MTable(frame, escape(self.note), caption, rgroup_display=True)


def _on_two_lines(heading: str) -> str:
    first, _, last = heading.rpartition(" ")
    return f"{first}\n{last}" if first and len(heading) > _LONGEST_HEADING else heading


def _plain_cell(cell: Cell) -> str:
    return "\n".join(filter(None, (cell.text + cell.stars, cell.below)))


def _latex_cell(cell: Cell) -> str:
    text, below = (re.sub(r"(?<!\w)-", "$-$", latex_text(own)) for own in (cell.text, cell.below))
    return _plain_cell(Cell(text, cell.stars and f"$^{{{cell.stars}}}$", below))
