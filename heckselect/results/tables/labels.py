"""The user's own words for a table's variables, levels and rows."""

import re
from collections.abc import Mapping

from heckselect.errors import HeckselectError, listing
from heckselect.postestimation.terms import parts_of
from heckselect.results.tables.formats import FACTS, Heading, Row

_FACTOR = re.compile(r"C\((\w+)[,)]")


def relabelled(
    headings: list[Heading], rows: list[Row], labels: Mapping[str, str]
) -> tuple[list[Heading], list[Row]]:
    if not isinstance(labels, Mapping):
        raise HeckselectError('`labels` is a dict, such as {"educ": "Years of school"}.')
    words = _Words({str(name): str(label) for name, label in labels.items()})
    headings = [own._replace(outcome=words.one(own.outcome)) for own in headings]
    rows = [
        row._replace(
            group=row.group if row.group == FACTS else words.phrase(row.group),
            label=words.phrase(row.label),
        )
        for row in rows
    ]
    if unused := [name for name in words.labels if name not in words.seen]:
        names = [name for name in words.seen if name]
        raise HeckselectError(
            f"`labels` has {listing(unused)}, but the table has {listing(names)}."
        )
    return headings, rows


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

    def _column(self, column: str) -> str:
        """`C(region)[T.west]:educ` is "Region: west x educ", once any part of it has a label."""
        parts = []
        for code, bracket in parts_of(column):
            factor, level = _FACTOR.match(code), bracket[1:-1].removeprefix("T.")
            name = factor[1] if factor and code not in self.labels else code
            parts.append([name, level] if level else [name])
        worded = [list(map(self.one, part)) for part in parts]
        return column if worded == parts else " x ".join(map(": ".join, worded))
