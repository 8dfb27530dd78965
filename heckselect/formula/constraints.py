"""Linear hypotheses written as text."""

from collections.abc import Sequence
from typing import Any

import patsy

from heckselect.errors import HeckselectError, listing
from heckselect.types import Floats


def parse_constraints(text: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    """R and q of R b = q, from text such as "rho[A] = rho[B]", a list of such, or a dict."""
    try:
        constraint = patsy.DesignInfo(list(names)).linear_constraint(text)
    except (patsy.PatsyError, ValueError, IndexError) as error:
        raise HeckselectError(
            f"The hypothesis {text!r} cannot be read: {getattr(error, 'message', error)}. "
            f"Name parameters as `params` does: {listing([*names[:3], *names[3:][-3:]])}."
        ) from error
    return constraint.coefs, constraint.constants.ravel()
