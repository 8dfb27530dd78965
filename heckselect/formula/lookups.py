"""Expressions that look for particular labels, such as `g == "b"` or `g.isin(["a", "b"])`.

Any other label silently gives False, a misspelt one too. So the labels of the estimation data are
checked for lookalikes, and kept, so that a new one can be refused as it is under C(g).
"""

import ast
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from heckselect.data.columns import seen_levels
from heckselect.data.table import Table
from heckselect.data.text import refuse_lookalikes, spelling
from heckselect.errors import HeckselectError, count, listing
from heckselect.formula.evaluate import Memory
from heckselect.formula.expression import Expression, column_of
from heckselect.formula.functions import identity
from heckselect.numerics.types import Booleans

KnownLabels = Mapping[str, list[object]]  # of each column
_KNOWN_LABELS = -1  # their key in a factor's memory, where the calls count from 0
_MOST_LABELS = 10_000  # a column with more is an identifier
_TESTS = frozenset({"eq", "isin", "ne"})
_RECODINGS = frozenset({"map", "replace"})
_TIDYING = frozenset({"casefold", "lower", "strip", "upper"})
_KEEPING = frozenset({"astype", "fillna", "str", "to_numpy", "values"})


class Lookup(NamedTuple):
    column: str
    is_tidied: bool  # the expression changes its case, strips it or recodes it


def lookups(expression: Expression) -> list[Lookup]:
    if expression.column is not None:
        return []
    found = (lookup for node in ast.walk(expression.tree) for lookup in _lookups_at(node))
    return list(dict.fromkeys(found))


def labels_looked_up(expressions: list[Expression], table: Table) -> dict[str, list[object]]:
    """The labels, on all rows, of each column that is looked up. An identifier's are cut short."""
    columns = (table[lookup.column] for item in expressions for lookup in lookups(item))
    return {
        column.name: seen_levels(column.values)[: _MOST_LABELS + 1]
        for column in columns
        if column.kind in ("text", "category")
    }


def refuse_misspellings(expressions: list[Expression], labels: KnownLabels) -> None:
    """Refuse "Yes" beside "yes", which would compare unequal."""
    for lookup in (lookup for item in expressions for lookup in lookups(item)):
        if lookup.column in labels and not lookup.is_tidied:
            refuse_lookalikes(lookup.column, labels[lookup.column])


def remember(expression: Expression, labels: KnownLabels) -> Memory:
    """What to add to a factor's memory. An identifier is left out: its new values are no fault."""
    names = [lookup.column for lookup in lookups(expression) if lookup.column in labels]
    known = {name: labels[name] for name in names if len(labels[name]) <= _MOST_LABELS}
    return {_KNOWN_LABELS: known} if known else {}


def known_labels(memory: Memory) -> KnownLabels:
    return memory.get(_KNOWN_LABELS, {})


def unseen_rows(
    expression: Expression,
    memory: Memory,
    table: Table,
    rows: Booleans,
    where: str,
    *,
    strict: bool,
) -> Booleans | None:
    """The `rows` whose label is in neither the estimation data nor the expression.

    None if there are none. If `strict`, any is an error.
    """
    if not (known := known_labels(memory)):
        return None
    written = [node.value for node in ast.walk(expression.tree) if isinstance(node, ast.Constant)]
    unseen = np.zeros_like(rows)
    for name, is_tidied in lookups(expression):
        if name not in known:
            continue
        key = spelling if is_tidied else identity
        labels, allowed = table[name].labels(), set(map(key, [*known[name], *written]))
        is_new = [key(label) not in allowed for label in labels.categories.tolist()]
        new = np.array([*is_new, False])[labels.codes] & rows
        if strict and new.any():
            raise HeckselectError(
                f"In {where}, `{expression.code}` meets the unseen level "
                f"{listing(seen_levels(labels[new]))} of `{name}` on {count(new.sum())}. Its "
                f"levels are {listing(known[name])}. Recode those rows, or leave them out."
            )
        unseen |= new
    return unseen if unseen.any() else None


def _lookups_at(node: ast.AST) -> Iterator[Lookup]:
    match node:
        case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
            for operand, other in (left, right), (right, left):
                if not _is_number(other) and not any(map(column_of, ast.walk(other))):
                    yield from _source(operand)
        case ast.Call(ast.Attribute(owner, method)) if method in _TESTS:
            yield from _source(owner)
        case ast.Call(ast.Attribute(owner, method), [ast.Dict() | ast.Constant(), *_]) if (
            method in _RECODINGS and column_of(owner)
        ):
            yield from _source(owner, is_tidied=True)
        case ast.Call(ast.Name(function), [first, *_]) if function.endswith(".isin"):
            yield from _source(first)


def _source(node: ast.expr, *, is_tidied: bool = False) -> Iterator[Lookup]:
    """The column whose labels a node holds, if it has them whole."""
    match node:
        case ast.Call(ast.Attribute(owner, name)) | ast.Attribute(owner, name):
            if name in _KEEPING | _TIDYING:
                yield from _source(owner, is_tidied=is_tidied or name in _TIDYING)
        case _ if column := column_of(node):
            yield Lookup(column, is_tidied)


def _is_number(node: ast.expr) -> bool:
    node = node.operand if isinstance(node, ast.UnaryOp) else node
    return isinstance(node, ast.Constant) and not isinstance(node.value, str)
