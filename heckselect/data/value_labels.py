"""Quantities that read_stata turned into categories, because they had value labels."""

import pandas as pd

from heckselect.errors import HeckselectError, count

_FEW_CODES = 12


def refuse_partly_labelled(name: str, labels: pd.Categorical, where: str) -> None:
    """Refuse categories that mix numbers with words, as value labels on some numbers give."""
    categories = labels.categories
    if not labels.ordered or not categories.inferred_type.startswith("mixed"):
        return
    if words := [level for level in categories if isinstance(level, str)]:
        n_rows = count(labels.isin(words[:1]).sum())
        raise _value_label_error(
            name, f"mixes numbers with the label {words[0]!r} ({n_rows})", where
        )


def refuse_labelled_numbers(name: str, labels: pd.Categorical, where: str) -> None:
    """Refuse a quantity that would become one dummy per number, because it had value labels.

    Where only missing values such as `.a` are labelled, read_stata gives ordered categories that
    are all numbers. A few integers are taken to be the caller's own classes.
    """
    refuse_partly_labelled(name, labels, where)
    categories, kind = labels.categories, labels.categories.dtype.kind
    if labels.ordered and (kind == "f" or (kind in "iu" and len(categories) > _FEW_CODES)):
        fault = f"has {len(categories):,} ordered categories that are numbers, such as "
        raise _value_label_error(name, fault + str(categories[0]), where)


def _value_label_error(name: str, fault: str, where: str) -> HeckselectError:
    return HeckselectError(
        f"In {where}, `{name}` {fault}. Stata's value labels do that, on some numbers or on "
        "missing values such as `.a`. For the numbers, read the file with "
        f"pd.read_stata(..., convert_categoricals=False). For a dummy each, write C({name})."
    )
