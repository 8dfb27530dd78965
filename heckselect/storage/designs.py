"""Designs as plain values. A loaded formula can call known functions and the caller's only."""

import ast
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from heckselect.data.arrays import ArrayDesign
from heckselect.data.dataset import Design
from heckselect.data.table import Table
from heckselect.errors import HeckselectError, listing
from heckselect.formula.design import FormulaDesign
from heckselect.formula.expression import Expression, parse_expression
from heckselect.formula.factors import Factor
from heckselect.formula.functions import BUILTINS
from heckselect.storage.values import UnsavableError, encode

# Each of these computes a value from its arguments, and none calls, opens or imports by name.
_NUMPY = (
    "clip column_stack digitize isin linspace max mean median "
    "min nan_to_num percentile quantile round select std where"
)
KNOWN: dict[str, Any] = {
    **{name: value for name, value in BUILTINS.items() if not isinstance(value, ModuleType)},
    **{f"np.{name}": value for name, value in vars(np).items() if isinstance(value, np.ufunc)},
    **{f"np.{name}": getattr(np, name) for name in _NUMPY.split()},
    **{f"pd.{name}": getattr(pd, name) for name in ("cut", "isna", "notna", "to_numeric")},
}
_METHODS = frozenset(
    [
        "abs",
        "astype",
        "between",
        "cat",
        "clip",
        "codes",
        "contains",
        "day",
        "dayofweek",
        "dt",
        "endswith",
        "fillna",
        "hour",
        "isin",
        "isna",
        "isnull",
        "len",
        "lower",
        "map",
        "mask",
        "max",
        "mean",
        "median",
        "min",
        "month",
        "notna",
        "notnull",
        "quantile",
        "quarter",
        "replace",
        "round",
        "startswith",
        "std",
        "str",
        "strip",
        "sum",
        "upper",
        "values",
        "var",
        "where",
        "year",
    ]
)


def design_to_state(design: Design) -> dict[str, Any]:
    if isinstance(design, ArrayDesign):
        return {"names": design.names, "is_named": design.is_named, "argument": design.argument}
    assert isinstance(design, FormulaDesign)
    factors = [_factor_to_state(factor) for factor in design.factors.values()]
    return {
        "names": design.names,
        "factors": factors,
        "products": design.products,
        "where": design.where,
    }


def design_from_state(state: dict[str, Any], supplied: Mapping[str, Any]) -> Design:
    if "factors" not in state:
        return ArrayDesign(state["names"], state["is_named"], state["argument"])
    factors = {item["code"]: _factor_from_state(item, supplied) for item in state["factors"]}
    return FormulaDesign(state["names"], factors, state["products"], state["where"])


def _factor_to_state(factor: Factor) -> dict[str, Any]:
    expression = factor.expression
    _refuse_unknown_methods(expression, "cannot be saved. Put that step in a function of your own")
    known, constants, own = {}, {}, []
    for name, value in expression.objects.items():
        if key := next((key for key, candidate in KNOWN.items() if candidate is value), None):
            known[name] = key
            continue
        try:
            encode(value, {})
            constants[name] = value
        except UnsavableError:
            own.append(name)
    return {
        "code": expression.code,
        "variables": expression.variables,
        "known": known,
        "constants": constants,
        "own": own,
        "memory": factor.memory,
        "levels": factor.levels,
        "width": factor.width,
        "categories": factor.categories,
    }


def _factor_from_state(state: dict[str, Any], supplied: Mapping[str, Any]) -> Factor:
    if absent := [name for name in state["own"] if name not in supplied]:
        raise HeckselectError(
            f"The term `{state['code']}` uses {listing(absent)}, which a file cannot hold. If you "
            f'trust it, supply it: load(path, functions={{"{absent[0]}": ...}}).'
        )
    objects = {name: KNOWN[key] for name, key in state["known"].items()}
    objects |= state["constants"] | {name: supplied[name] for name in state["own"]}
    # Stand-in modules hold only the names above, so the real NumPy and pandas are out of reach.
    root = ModuleType("scope")
    vars(root).update(np=ModuleType("np"), pd=ModuleType("pd"))
    for name, value in objects.items():
        *path, last = name.split(".")
        module = root
        for part in path:
            module = vars(module).setdefault(part, ModuleType(part))
            if not isinstance(module, ModuleType):
                raise ValueError(f"`{name}` is not in a module")
        vars(module)[last] = value
    if any(part.startswith("__") for name in objects for part in name.split(".")):
        raise ValueError("a formula names a special attribute")
    table = Table({name: np.zeros(0) for name in state["variables"]})
    expression = parse_expression(state["code"], table, vars(root))
    _refuse_unknown_methods(expression, "is not allowed in a saved model")
    if strangers := [n for n in expression.objects if n not in objects and n not in KNOWN]:
        raise HeckselectError(f"`{strangers[0]}` is not allowed in a saved model.")
    return Factor(expression, state["memory"], state["levels"], state["width"], state["categories"])


def _refuse_unknown_methods(expression: Expression, verdict: str) -> None:
    for node in ast.walk(expression.tree):
        if isinstance(node, ast.Attribute) and node.attr not in _METHODS:
            raise HeckselectError(
                f"The term `{expression.code}` uses `.{node.attr}`, which {verdict}."
            )
