"""Rewrite a stored expression so that the evaluator can only call the table of operations.

Each operator, attribute, subscript and call becomes a call of a `Step`. Steps on constants run
here, once, so that a bad one is refused when the file is loaded.

Comparisons stay as they are, and so do `//`, `%` and np.isin on a bare column, since the evaluator
may read the column in its own way there. Their other operands are checked, so they cannot grow.
"""

import ast
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from heckselect.formula.evaluate import Memory
from heckselect.formula.expression import Expression, column_of, dotted_name
from heckselect.formula.functions import AsLabels
from heckselect.formula.transforms import TRANSFORMS, Transform
from heckselect.storage.formulas import operations
from heckselect.storage.formulas.operations import Operation, Step
from heckselect.storage.formulas.plain import MAX_VALUES, NotAllowedError, count_values
from heckselect.storage.formulas.transforms import stored_transform

CONTRASTS = ("Diff", "Helmert", "Poly", "Sum", "Treatment")
_MOST_STEPS = 1000  # in a term
_COMPARISONS = ast.Eq | ast.NotEq | ast.Lt | ast.LtE | ast.Gt | ast.GtE
_ACCESSORS = ("cat", "dt", "str")
_SCALAR_TYPES = ("bool", "float", "int", "str")
Keywords = dict[str, ast.expr]


@dataclass
class ConstantBudget:
    """The values that an equation's terms may still hold as constants."""

    left: int = MAX_VALUES

    def spend(self, value: object) -> None:
        self.left -= count_values(value)
        if self.left < 0:
            raise NotAllowedError(f"the equation has more than {MAX_VALUES:,} constant values")


class CompiledCall(ast.Call):
    """The root of a compiled tree.

    The evaluator runs it as the call that it is. `ast.walk` follows `_fields`, so code that looks
    for a rounding or a comparison in a term sees the term as it was written.
    """

    _fields = ("written",)
    written: ast.expr

    @classmethod
    def of(cls, call: ast.Call, written: ast.expr) -> "CompiledCall":
        root = cls.__new__(cls)
        root.func, root.args, root.keywords = call.func, call.args, call.keywords
        root.written = written
        return root

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (ast.Call(self.func, self.args, self.keywords), self.written)


@dataclass
class Compiler:
    """Compiles one expression. Its names that are neither `known` nor `own` are constants."""

    source: Expression
    known: Mapping[str, str]  # each function's name in the table, by its name in the formula
    own: Collection[str]  # the names that the caller supplied
    memory: Memory
    width: int
    budget: ConstantBudget
    _objects: dict[str, Any] = field(default_factory=dict, init=False)
    _n_calls: int = field(default=0, init=False)  # as `Evaluation` counts them, to read `memory`
    _n_steps: int = field(default=0, init=False)

    def compile(self) -> Expression:
        if self.source.column is not None:
            return self.source
        tree = self._term(self.source.tree)
        if max(self.memory, default=-1) >= self._n_calls:
            raise NotAllowedError("what it learned does not fit its calls")
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        objects = {name: value for name, value in self._objects.items() if name in used}
        return replace(self.source, tree=CompiledCall.of(tree, self.source.tree), objects=objects)

    def _term(self, node: ast.expr) -> ast.Call:
        """The whole expression, which alone may be `C(...)`."""
        match node:
            case ast.Call(ast.Name(name), [ast.Call(ast.Name(inner)) as labels], []) if (
                self.known.get(name) == "I" and self.known.get(inner) == "C"
            ):
                return self._term(labels)
            case ast.Call(ast.Name(name)) if self.known.get(name) == "C":
                return ast.Call(self._name(AsLabels), [self._labelled(node)], [])
            case ast.Call() | ast.Compare() | ast.BinOp() | ast.UnaryOp():
                return self._of_stored_width(self._value(node))
        return self._of_stored_width(self._step(operations.FUNCTIONS["I"], [self._value(node)], {}))

    def _labelled(self, call: ast.Call) -> ast.expr:
        """The data of `C(...)`. Its contrast and levels are stored apart, and are only checked."""
        given = [(keyword.arg, keyword.value) for keyword in call.keywords]
        given += zip(("data", "contrast", "levels")[: len(call.args)], call.args, strict=True)
        compiled = {
            name: self._contrast(node) if name == "contrast" else self._value(node)
            for name, node in given
        }
        if "data" not in compiled or not set(compiled) <= {"data", "contrast", "levels"}:
            raise NotAllowedError("C() takes data, a contrast and levels")
        data = compiled["data"]
        if column_of(data):
            return data
        return self._of_stored_width(self._step(operations.FUNCTIONS["I"], [data], {}))

    def _contrast(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Name(name) if self.known.get(name) in CONTRASTS or name in self.own:
                return ast.Constant(None)
            case ast.Call(ast.Name(name)) if self.known.get(name) in CONTRASTS:
                self._arguments(node, self._value)
                self._next_position()
                return ast.Constant(None)
        return self._value(node)

    def _value(self, node: ast.expr | None) -> ast.expr:
        """Parts are compiled in the order in which `Evaluation` runs them."""
        match node:
            case None:
                return ast.Constant(None)
            case ast.Constant(None | int() | float() | str() as value):
                count_values(value)
                return ast.Constant(value)
            case ast.Name(name, ast.Store()):
                return ast.Name(name, ast.Store())
            case ast.Name(name) if name in self.known:
                raise NotAllowedError(f"it uses the function `{name}` as a value")
            case ast.Name(name):
                return self._constant(self.source.objects[name])
            case ast.BinOp(left, ast.FloorDiv() | ast.Mod() as op, right) if column_of(left):
                return ast.BinOp(self._value(left), op, self._beside_column(right))
            case ast.BinOp(left, op, right) if type(op) in operations.OPERATORS:
                operands = [self._value(left), self._value(right)]
                return self._step(operations.OPERATORS[type(op)], operands, {})
            case ast.UnaryOp(sign, operand) if type(sign) in operations.OPERATORS:
                return self._step(operations.OPERATORS[type(sign)], [self._value(operand)], {})
            case ast.Compare(left, ops, others) if all(isinstance(op, _COMPARISONS) for op in ops):
                return ast.Compare(
                    self._beside_column(left), ops, list(map(self._beside_column, others))
                )
            case ast.Call(ast.Attribute() as method):
                return self._method_call(method, node)
            case ast.Call(ast.Name(name, ast.Load())) if name in self.known:
                return self._known_call(self.known[name], node)
            case ast.Call(ast.Name(name, ast.Load())) if name in self.own:
                return self._own_call(self.source.objects[name], node)
            case ast.Attribute():
                operation, owner = self._member(operations.ATTRIBUTES, node)
                return self._step(operation, [owner], {})
            case ast.Subscript(ast.Attribute(text, "str"), key):
                parts = [self._owner(text), self._value(key)]
                return self._step(operations.TEXT_SUBSCRIPT, parts, {})
            case ast.Subscript(indexed, key):
                parts = [self._value(indexed), self._value(key)]
                return self._step(operations.SUBSCRIPT, parts, {})
            case ast.Slice(lower, upper, step):
                bounds = list(map(self._value, (lower, upper, step)))
                return self._collection(ast.Slice(*bounds), bounds, lambda values: slice(*values))
            case ast.List(items):
                items = list(map(self._value, items))
                return self._collection(ast.List(items, ast.Load()), items, list)
            case ast.Tuple(items):
                items = list(map(self._value, items))
                return self._collection(ast.Tuple(items, ast.Load()), items, tuple)
            case ast.Dict(keys, values) if None not in keys:
                items = [self._value(n) for pair in zip(keys, values, strict=True) for n in pair]
                return self._collection(ast.Dict([*items[::2]], items[1::2]), items, _paired)
        raise NotAllowedError("it is not made of arithmetic, comparisons and calls")

    def _known_call(self, name: str, call: ast.Call) -> ast.expr:
        if name not in operations.FUNCTIONS and name not in TRANSFORMS:
            raise NotAllowedError(f"it calls `{name}` inside an expression")
        if name == "np.isin" and call.args and column_of(call.args[0]):
            arguments, keywords = self._arguments(call, self._beside_column)
            operations.FUNCTIONS[name].named(tuple(arguments), keywords)
            return self._stored_summary() or self._call(np.isin, arguments, keywords)
        arguments, keywords = self._arguments(call, self._value)
        if name in operations.FUNCTIONS:
            summary = self._stored_summary()
            return summary or self._step(operations.FUNCTIONS[name], arguments, keywords)
        transform = stored_transform(name, self._stored_state(), self._most_per_row)
        return self._step(transform, arguments, keywords)

    def _own_call(self, function: Any, call: ast.Call) -> ast.expr:
        arguments, keywords = self._arguments(call, self._handed_over)
        if isinstance(function, Transform):
            function = partial(function.apply, self._stored_state())
        elif summary := self._stored_summary():
            return summary
        return self._call(function, arguments, keywords)

    def _method_call(self, method: ast.Attribute, call: ast.Call) -> ast.expr:
        operation, owner = self._member(operations.METHODS, method)
        is_map = method.attr == "map" and len(call.args) == 1
        if is_map and (function := self._function(call.args[0])):
            operation = operations.mapping_with(function)
            call = ast.Call(method, [], call.keywords)
        compile_one = self._dtype if method.attr == "astype" else self._value
        arguments, keywords = self._arguments(call, compile_one)
        return self._stored_summary() or self._step(operation, [owner, *arguments], keywords)

    def _member(
        self, table: Mapping[str, Operation], node: ast.Attribute
    ) -> tuple[Operation, ast.expr]:
        """The operation and its owner. `.str.lower` is one name, so `.str` is never a value."""
        owner, path = node.value, node.attr
        if isinstance(owner, ast.Attribute) and owner.attr in _ACCESSORS:
            path = f"{owner.attr}.{path}"
            owner = owner.value
        if path not in table:
            raise NotAllowedError(f"it uses `.{path}`")
        return table[path], self._owner(owner)

    def _owner(self, node: ast.expr) -> ast.expr:
        if column_of(node):
            # A column's text is left as it is only under an attribute. `.T` is the column itself.
            return ast.Attribute(self._value(node), "T", ast.Load())
        return self._value(node)

    def _beside_column(self, node: ast.expr) -> ast.expr:
        value = self._value(node)
        if column_of(value) or isinstance(value, ast.Constant):
            return value
        return self._step(operations.AT_MOST_ONE_AXIS, [value], {})

    def _arguments(
        self, call: ast.Call, compile_one: Callable[[ast.expr], ast.expr]
    ) -> tuple[list[ast.expr], Keywords]:
        keywords = {}
        for keyword in call.keywords:
            if keyword.arg is None:
                raise NotAllowedError("it unpacks arguments with `**`")
            compile_keyword = self._dtype if keyword.arg == "dtype" else compile_one
            keywords[keyword.arg] = compile_keyword(keyword.value)
        return list(map(compile_one, call.args)), keywords

    def _dtype(self, node: ast.expr) -> ast.expr:
        """A type as its name, which is a plain value."""
        if isinstance(node, ast.Name) and not column_of(node):
            kind = self.source.objects[node.id]
            if self.known.get(node.id) in _SCALAR_TYPES or isinstance(kind, type):
                return ast.Constant(kind.__name__)
        return self._value(node)

    def _handed_over(self, node: ast.expr) -> ast.expr:
        """An argument of the caller's function, which may be any object of the caller's."""
        if isinstance(node, ast.Name) and not column_of(node) and node.id in self.own:
            return self._name(self.source.objects[node.id])
        function = self._function(node)
        return self._value(node) if function is None else self._name(function)

    def _function(self, node: ast.expr) -> Callable[..., Any] | None:
        """The function that a node names, if it is one that may be passed on."""
        if any(map(column_of, ast.walk(node))):
            return None
        name = dotted_name(node)
        if name in self.own and callable(self.source.objects[name]):
            return self.source.objects[name]
        if isinstance(node, ast.Attribute) and self.known.get(dotted_name(node.value)) == "str":
            return operations.ON_ONE_VALUE.get(f"str.{node.attr}")
        return operations.ON_ONE_VALUE.get(self.known.get(name, ""))

    def _next_position(self) -> int:
        self._n_calls += 1
        return self._n_calls - 1

    def _stored_summary(self) -> ast.expr | None:
        """The value that a call such as x.mean() had on the estimation data."""
        position = self._next_position()
        if position not in self.memory:
            return None
        if not isinstance(self.memory[position], int | float):
            raise NotAllowedError("a summary in it is not a number")
        return self._constant(self.memory[position])

    def _stored_state(self) -> dict[str, Any]:
        state = self.memory.get(self._next_position())
        if not isinstance(state, dict):
            raise NotAllowedError("what its transform learned is missing")
        return state

    @property
    def _most_per_row(self) -> int:
        return 100 + 4 * (self.width + len(self.source.variables))

    def _step(
        self, operation: Operation, arguments: list[ast.expr], keywords: Keywords
    ) -> ast.expr:
        self._n_steps += 1
        if self._n_steps > _MOST_STEPS:
            raise NotAllowedError(f"it has more than {_MOST_STEPS:,} steps")
        step = Step(operation, self._most_per_row)
        given = operation.named(tuple(arguments), keywords)
        constants = {name: self._read(n) for name, n in given.items() if _is_constant(n)}
        if len(constants) < len(given):
            operation.check_arguments(constants)
            return self._call(step, [self._n_rows(), *arguments], keywords)
        with np.errstate(all="ignore"):
            value = step(0, *map(self._read, arguments), **{k: constants[k] for k in keywords})
        return self._constant(value)

    def _of_stored_width(self, value: ast.expr) -> ast.Call:
        if _is_constant(value):
            raise NotAllowedError("it has no value for each row")
        return self._call(partial(_with_width, self.width), [value], {})

    def _collection(
        self, node: ast.expr, items: list[ast.expr], build: Callable[[list[Any]], object]
    ) -> ast.expr:
        if all(map(_is_constant, items)):
            return self._name(build(list(map(self._read, items))))
        return node

    def _call(self, function: Any, arguments: list[ast.expr], keywords: Keywords) -> ast.Call:
        named = [ast.keyword(name, value) for name, value in keywords.items()]
        return ast.Call(self._name(function), arguments, named)

    def _n_rows(self) -> ast.expr:
        return ast.Attribute(ast.Name(self.source.variables[0], ast.Store()), "size", ast.Load())

    def _constant(self, value: object) -> ast.expr:
        self.budget.spend(value)
        return self._name(value)

    def _name(self, value: object) -> ast.expr:
        name = f"object{len(self._objects)}"
        self._objects[name] = value
        return ast.Name(name, ast.Load())

    def _read(self, constant: ast.expr) -> Any:
        if isinstance(constant, ast.Constant):
            return constant.value
        return self._objects[dotted_name(constant)]


def _is_constant(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant | ast.Name) and not column_of(node)


def _paired(items: list[Any]) -> dict[Any, Any]:
    return dict(zip(items[::2], items[1::2], strict=True))


def _with_width(width: int, value: Any) -> Any:
    if not isinstance(value, pd.Series | pd.Categorical):
        value = np.asarray(value)
    if value.ndim == 2:
        value = value.astype(float, copy=False)
    if (found := value.shape[1] if value.ndim == 2 else 1) != width:
        raise NotAllowedError(f"it gives {found} columns, and the model has {width}")
    return value
