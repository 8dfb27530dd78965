"""Two arrays of regressors, seen as variables in a table and designs made from them."""

from typing import Any

import numpy as np

from heckselect.data.dataset import OUTCOME, SELECTION, Design
from heckselect.data.table import Table
from heckselect.formula.design import FormulaDesign
from heckselect.formula.expression import parse_expression
from heckselect.formula.factors import Factor
from heckselect.types import Floats


def as_variables(
    outcome: Design | None, selection: Design | None, data: Any
) -> tuple[Table, FormulaDesign, FormulaDesign]:
    """Columns with equal values are one variable, which acts through both equations."""
    columns: dict[str, Floats] = {}
    sides = [
        [] if design is None else _add_columns(design, data, columns)
        for design in (outcome, selection)
    ]
    table, designs = Table(columns), []
    for design, codes, where in zip((outcome, selection), sides, (OUTCOME, SELECTION), strict=True):
        factors = {
            code: Factor(parse_expression(code, table, {}), {}, None) for code in codes if code
        }
        products = tuple(((code, None),) if code else () for code in codes)
        designs.append(FormulaDesign(design.names if design else (), factors, products, where))
    return table, designs[0], designs[1]


def _add_columns(design: Design, data: Any, columns: dict[str, Floats]) -> list[str]:
    """Each column's variable, or "" for a constant of 1."""
    regressors = design.bind(data, strict=False)
    valid, earlier, codes = regressors.valid, dict(columns), []
    for name, values in zip(design.names, regressors.times(np.eye(len(design.names))), strict=True):
        twins = (n for n, other in earlier.items() if not (np.abs(other - values) > 0).any())
        code = (
            ""
            if (values[valid] == 1).all()
            else next(twins, name + " (selection)" * (name in earlier))
        )
        if code:
            columns.setdefault(code, values)
        codes.append(code)
    return codes
