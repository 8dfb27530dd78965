"""Whether an outcome is a natural logarithm, and how its exponential is predicted."""

import ast
from dataclasses import dataclass

from heckselect.errors import HeckselectError
from heckselect.estimation.smearing import Smearing

_NATURAL_LOGS = ("log", "np.log", "numpy.log", "math.log")


@dataclass(frozen=True)
class Exponentiation:
    """What a fit knows of exp(outcome)."""

    sign_of_a_level: str = ""  # why the outcome's values cannot be logarithms
    smearing: Smearing | None = None  # None where the estimator assumes normal errors


def is_stated_logarithm(outcome: str) -> bool:
    """True for `log(...)` and False for a plain column. Any other expression is refused."""
    try:
        node = ast.parse(outcome, mode="eval").body
    except SyntaxError:  # only a column's own name can be no expression
        return False
    while isinstance(node, ast.Call) and ast.unparse(node.func) == "I" and len(node.args) == 1:
        node = node.args[0]
    function = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    if isinstance(node, ast.Name | ast.Attribute) or function == "Q":
        return False
    if isinstance(node, ast.Call) and function in _NATURAL_LOGS and len(node.args) == 1:
        return True
    raise HeckselectError(
        f"`exponentiate` undoes np.log only, and the outcome is `{outcome}`. Fit np.log of the "
        "amount that you want to predict."
    )


def refuse_a_level(outcome: str, sign: str) -> None:
    if sign:
        raise HeckselectError(
            f"`exponentiate` is for a natural logarithm, and `{outcome}` does not look like one: "
            f"{sign}. Leave it out, or fit np.log of the amount that you want to predict."
        )
