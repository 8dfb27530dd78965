"""Evaluate an expression on some rows of a table."""

import ast
import numbers
import operator
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from heckselect.data.columns import Column
from heckselect.data.limits import refuse_too_few_rows, refuse_too_large, refuse_unaffordable
from heckselect.data.table import Table
from heckselect.data.value_labels import refuse_labelled_numbers
from heckselect.errors import HeckselectError, count
from heckselect.formula.expression import Expression, column_of
from heckselect.formula.functions import AsLabels
from heckselect.formula.transforms import Transform
from heckselect.numerics.types import Booleans, Floats

# What each call learned from the estimation data, by its position in the order of evaluation.
Memory = dict[int, Any]
_COPIES_OF_A_BASIS = 4  # as it is computed, transposed, spread over all rows and put in blocks


@dataclass(eq=False)
class UnlearnedError(Exception):
    """A call would learn from rows that are only a part of the data."""

    position: int  # of the call, in the order of evaluation
    transform: Transform | None  # None for a summary, such as x.mean()
    arguments: list[Any]
    keywords: dict[str, Any]
    counts: Floats | None


def _has_text(nodes: Iterable[ast.AST]) -> bool:
    return any(isinstance(node, ast.Constant) and isinstance(node.value, str) for node in nodes)


def _number(value: Any) -> Any:
    """Booleans as 0 and 1, since NumPy adds two of them as `or`."""
    return value.astype(float) if getattr(value, "dtype", None) == np.dtype(bool) else value


def _truth(value: Any) -> Any:
    if np.asarray(value).dtype == bool:
        return value
    if not np.isin(value, (0, 1)).all():
        raise TypeError("&, | and ~ need true/false values, so bracket each comparison")
    return value == 1


OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: lambda a, b: _number(a) + _number(b),
    ast.Sub: lambda a, b: _number(a) - _number(b),
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: _number(a) / b,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda a, b: (1.0 * a) ** b,
    ast.MatMult: operator.matmul,
    ast.BitAnd: lambda a, b: _truth(a) & _truth(b),
    ast.BitOr: lambda a, b: _truth(a) | _truth(b),
    ast.Invert: lambda a: ~_truth(a),
    ast.USub: lambda a: -_number(a),
    ast.UAdd: _number,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


@dataclass
class Evaluation:
    """One pass over an expression. While `learning`, it fills `memory`; later it reads it."""

    expression: Expression
    table: Table
    rows: Booleans | None  # None for all
    where: str
    _: KW_ONLY
    memory: Memory = field(default_factory=dict)
    learning: bool = False
    counts: Floats | None = None  # frequency weights of `rows`
    is_partial: bool = False  # the table is one partition, so `memory` cannot be filled from it
    _calls: int = field(default=0, init=False)

    def run(self) -> Any:
        try:
            with np.errstate(all="ignore"):  # values that are not finite are reported by name
                return self._value(self.expression.tree)
        except (HeckselectError, UnlearnedError):
            raise
        except Exception as error:  # the formula can call any function
            raise HeckselectError(
                f"In {self.where}, `{self.expression.code}` cannot be evaluated: {error}"
                f"{self._text_hint()}"
            ) from error

    def _text_hint(self) -> str:
        for column in map(self._column, self.expression.variables):
            if column.kind == "category":
                refuse_labelled_numbers(column.name, column.values, self.where)
            if not column.is_numeric and len(column.values):
                return f". Note that `{column.name}` holds labels, such as {column.values[0]!r}."
        return "."

    def _column(self, name: str) -> Column:
        return self.table[name].take(self.rows)

    def _value(self, node: ast.AST | None, *, keep_text: bool = False, exact: bool = False) -> Any:
        """Text may be read as numbers unless `keep_text`. Integers are floats unless `exact`."""
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Name(name, ast.Store()):
                column = self._column(name)
                return (column if keep_text else column.interpreted(self.where)).series(exact=exact)
            case ast.Name(name):
                return self.expression.objects[name]
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                takes_digits = isinstance(op, ast.FloorDiv | ast.Mod)
                operands = self._value(left, exact=takes_digits), self._value(right)
                return OPERATORS[type(op)](*operands)
            case ast.UnaryOp(unary, operand) if type(unary) in OPERATORS:
                return OPERATORS[type(unary)](self._value(operand))
            case ast.Compare(left, ops, others) if all(type(op) in OPERATORS for op in ops):
                return self._compare([left, *others], ops)
            case ast.Call():
                return self._call(node)
            case ast.Attribute(owner, name):
                return getattr(self._value(owner, keep_text=True, exact=True), name)
            case ast.Subscript(owner, key):
                return self._value(owner)[self._value(key)]
            case ast.Slice(lower, upper, step):
                return slice(*map(self._value, (lower, upper, step)))
            case ast.List(items):
                return list(map(self._value, items))
            case ast.Tuple(items):
                return tuple(map(self._value, items))
            case ast.Dict(keys, values):
                return dict(zip(map(self._value, keys), map(self._value, values), strict=True))
        raise TypeError(
            "formulas take arithmetic, comparisons, &, |, ~ and calls. Use .isin([...]) for `in`, "
            "and a function of your own for anything else"
        )

    def _compare(self, nodes: list[ast.expr], ops: list[ast.cmpop]) -> Any:
        is_text = _has_text(nodes)
        if any(isinstance(getattr(n, "op", None), ast.BitAnd | ast.BitOr) for n in nodes):
            raise TypeError("bracket each comparison, as in (a > 1) & (b > 1)")
        values = [self._value(node, keep_text=is_text, exact=True) for node in nodes]
        # 0.7 in float32 is below 0.7 in float64, so a constant is rounded as the column was.
        if any(self.table[name].is_single for name in filter(None, map(column_of, nodes))):
            values = [float(np.float32(v)) if isinstance(v, float) else v for v in values]
        steps = zip(ops, values, values[1:], strict=False)
        return reduce(operator.and_, (OPERATORS[type(op)](a, b) for op, a, b in steps))

    def _call(self, node: ast.Call) -> Any:
        function = self._value(node.func)
        keywords = {str(argument.arg): self._value(argument.value) for argument in node.keywords}
        if function is AsLabels and node.args and (name := column_of(node.args[0])):
            return AsLabels(self._column(name), *map(self._value, node.args[1:]), **keywords)
        is_lookup = function is np.isin
        keep_text = is_lookup and _has_text(ast.walk(node))
        arguments = [self._value(item, keep_text=keep_text, exact=is_lookup) for item in node.args]
        position, self._calls = self._calls, self._calls + 1
        if isinstance(function, Transform):
            if position not in self.memory:
                if function.width is not None:
                    self._refuse_too_wide(function.width(*arguments, **keywords))
                if self.is_partial:
                    raise UnlearnedError(position, function, arguments, keywords, self.counts)
                self.memory[position] = function.learn(self.counts, *arguments, **keywords)
            return function.apply(self.memory[position], *arguments, **keywords)
        if position in self.memory:
            return self.memory[position]
        value = function(*arguments, **keywords)
        # A summary such as x.mean() keeps its value from the estimation data.
        if (
            self.learning
            and isinstance(value, numbers.Real)
            and any(map(column_of, ast.walk(node)))
        ):
            if self.is_partial:
                raise UnlearnedError(position, None, arguments, keywords, self.counts)
            if self.counts is not None:
                value = self._on_repeated_rows(node)
            self.memory[position] = value
        return value

    def _refuse_too_wide(self, width: int) -> None:
        code = self.expression.code
        n_rows = len(self.table) if self.rows is None else int(np.count_nonzero(self.rows))
        refuse_too_large({code: width}, {}, selection_name="", n_domains=0)
        if not self.is_partial:
            refuse_too_few_rows({code: width}, n_rows, self.where)
        cause = f"`{code}` makes {count(width, 'column')} on {count(n_rows)}"
        refuse_unaffordable(_COPIES_OF_A_BASIS * width * max(n_rows, width), cause)

    def _on_repeated_rows(self, node: ast.Call) -> Any:
        assert self.counts is not None
        columns = {name: self._column(name).series() for name in self.expression.variables}
        frame = pd.DataFrame(columns)
        repeated = Table(frame.loc[frame.index.repeat(self.counts.astype(np.intp))])
        return Evaluation(self.expression, repeated, None, self.where, learning=True)._value(node)
