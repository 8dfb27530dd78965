"""The user's own words for a table's variables, levels and rows."""

import re
from collections.abc import Mapping
from difflib import get_close_matches

from heckselect.errors import HeckselectError, listing, warn
from heckselect.postestimation.terms import parts_of
from heckselect.results.tables.entries import FIRST_STAGE
from heckselect.results.tables.formats import FACTS, Heading, Row

_FACTOR = re.compile(r"C\((?P<name>\w+)(?:, *(?P<coding>.*))?\)")
_BASE = re.compile(r"Treatment\((?:reference=)?['\"]?(.*?)['\"]?\)")
_QUOTED = re.compile(r"""Q\(['"](.*)['"]\)""")
_VARIABLE = re.compile(r"(?<![\w.'\"])[A-Za-z_]\w*(?![\w.(=])")


def relabelled(
    headings: list[Heading], rows: list[Row], labels: Mapping[str, str]
) -> tuple[list[Heading], list[Row]]:
    if not isinstance(labels, Mapping):
        raise HeckselectError('`labels` is a dict, such as {"educ": "Years of school"}.')
    words = _Words({str(name): str(label) for name, label in labels.items()})
    headings = [
        own._replace(outcome=words.code(own.outcome), part=words.one(own.part)) for own in headings
    ]
    by_label: dict[tuple[str, str], Row] = {}
    for row in rows:
        if row.group == FACTS:
            by_label[FACTS, row.label] = _relabelled_fact(row, words)
            continue
        group = words.phrase(row.group)
        if (group, label := words.phrase(row.label)) in by_label:  # another coding of a factor
            label = f"{label} ({row.label})"
        by_label[group, label] = row._replace(group=group, label=label)
    # One dict may serve many tables, so a name that this one lacks need be no mistake.
    names = [name for name in words.seen if name]
    unused = [name for name in words.labels if name not in words.seen]
    if unused and len(unused) == len(words.labels):
        raise HeckselectError(
            f"`labels` has {listing(unused)}, but the table has {listing(names)}."
        )
    unlabelled = [name for name in names if name not in words.labels]
    for name in unused:
        if near := get_close_matches(name, unlabelled, n=1, cutoff=0.85):
            warn(f"`labels` has `{name}`, which the table lacks. It has `{near[0]}`.")
    return headings, list(by_label.values())


def _relabelled_fact(row: Row, words: "_Words") -> Row:
    """Variables stand in "First-stage F, educ", and in the cells of "At"."""
    label, cells = words.one(row.label), row.cells
    if label == row.label and label.startswith(FIRST_STAGE):
        label = FIRST_STAGE + words.phrase(label.removeprefix(FIRST_STAGE))
    if row.label == "At":
        cells = [own._replace(text=words.phrase(own.text)) for own in cells]
    return row._replace(label=label, cells=cells)


class _Words:
    def __init__(self, labels: dict[str, str]) -> None:
        self.labels = labels
        self.seen: dict[str, None] = {}  # in order

    def one(self, name: str) -> str:
        self.seen[name] = None
        return self.labels.get(name, name)

    def phrase(self, text: str) -> str:
        """A name, a design's column, or groups such as "sex = male, region = west"."""
        if self.one(text) != text:
            return self.labels[text]
        if " = " in text and "(" not in text.partition(" = ")[0]:
            pieces = re.split(r"( = |, (?=\w+ = ))", text)
            pieces[::2] = map(self.one, pieces[::2])
            return "".join(pieces)
        return self._column(text)

    def code(self, code: str) -> str:
        """Such as `log(inc)`, which may have a label as a whole or for its variable."""
        if self.one(code) != code or "(" not in code:
            return self.one(code)
        if quoted := _QUOTED.fullmatch(code):
            return code if self.one(quoted[1]) == quoted[1] else self.labels[quoted[1]]
        short = code.replace("np.", "")
        worded = _VARIABLE.sub(lambda name: self.one(name[0]), short)
        if worded == short:
            return code
        return re.sub(r"^I\((.*)\)$", r"\1", worded).replace(" ** ", "^")

    def _column(self, column: str) -> str:
        """`C(region)[T.west]:educ` is "Region: west x educ", once any part of it has a label."""
        plain, worded = [], []
        for code, bracket in parts_of(column):
            factor = None if code in self.labels else _FACTOR.fullmatch(code)
            name, level = factor["name"] if factor else code, bracket[1:-1].removeprefix("T.")
            plain.append(_with_level(name, level))
            worded.append(_with_level(self.code(name), self.one(level)))
            if factor and factor["coding"]:  # it decides what the coefficient means
                base = _BASE.fullmatch(factor["coding"])
                coding = f" (against {base[1]})" if base else f" ({factor['coding']})"
                plain[-1], worded[-1] = plain[-1] + coding, worded[-1] + coding
        return column if worded == plain else " x ".join(worded)


def _with_level(name: str, level: str) -> str:
    return f"{name}: {level}" if level else name
