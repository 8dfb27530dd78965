"""The estimates as one long table."""

import itertools

import pandas as pd

from heckselect.design.layout import Layout
from heckselect.families.predictors import Role
from heckselect.postestimation.functions import ALPHA
from heckselect.postestimation.inference import Parameters


def tidy(parameters: Parameters, alpha: float) -> pd.DataFrame:
    table = roles(parameters.layout).join(parameters.table(alpha).rename_axis("parameter"))
    table.attrs[ALPHA] = float(alpha)
    return table


def roles(layout: Layout) -> pd.DataFrame:
    """What each parameter is, and each λ after them."""
    family = layout.family
    equations = {
        Role.OUTCOME: "outcome",
        Role.SELECTION: "selection",
        Role.SHARED: "threshold" if family.replaces_intercept else "scale",
        Role.DEPENDENCE: "correlation" if family.has_distribution else "mills",
    }
    rows = []
    for own in layout.predictors:
        domain = None if own.domain is None else layout.domains[own.domain]
        terms = (own.name,) if own.design is None else own.columns
        equation = equations[own.role] if own.design is None else own.name
        rows += [(equation, domain, own.label or None, term) for term in terms]
    if family.derived_name:
        equation = "correlation" if family.derived_is_dependence else "mills"
        levels = family.index_labels if family.n_regimes > 1 else (None,)
        owners = itertools.product(layout.domains, levels)
        rows += [(equation, domain, level, family.derived_name) for domain, level in owners]
    index = pd.Index([*layout.names, *layout.derived_names], name="parameter")
    return pd.DataFrame(rows, index, ["equation", "domain", "level", "term"])
