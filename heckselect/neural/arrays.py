"""Arrays, tensors and torch Datasets in, a dataset out."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import ConcatDataset, Dataset, TensorDataset

from heckselect.data import dataset as tables
from heckselect.data.arrays import dataset_from_arrays
from heckselect.data.dataset import ByEquation
from heckselect.data.reference import refuse_stray_options
from heckselect.data.rows import RowOptions
from heckselect.errors import HeckselectError
from heckselect.neural.inputs import Items, as_items, untensored

_ARGUMENTS = ByEquation("exog", "exog_select")


def dataset_and_items(
    endog: object,
    given: ByEquation[object],
    selection: object,
    options: RowOptions,
    extractors: ByEquation[nn.Module | None],
) -> tuple[tables.Dataset, ByEquation[Items | None]]:
    """The checked rows, and each equation's inputs where they are no table."""
    refuse_stray_options(options)
    columns, items = _read(_ARGUMENTS, given, extractors)
    weights = ("weights", "freq_weights", "reference_weights")
    options = replace(options, **{name: untensored(getattr(options, name)) for name in weights})
    of_reference = ByEquation[Items | None](None, None)
    if options.reference is not None:
        reference, of_reference = _read_reference(options.reference, given, items, extractors)
        options = replace(options, reference=reference)
    dataset = dataset_from_arrays(
        untensored(endog), columns.outcome, untensored(selection), columns.selection, options
    )
    source = _in_place_of(columns, items)
    if dataset.reference is None:
        return replace(dataset, source=source), items
    f, g = map(_stacked, items, of_reference)
    is_shared = items.outcome is items.selection and of_reference.outcome is of_reference.selection
    stacked = ByEquation(f, f if is_shared else g)
    both = _in_place_of(ByEquation(*dataset.source), stacked)
    own = replace(dataset.reference, data_source=source)
    return replace(dataset, source=both, reference=own), stacked


def _read(
    arguments: ByEquation[str], given: ByEquation[object], extractors: ByEquation[nn.Module | None]
) -> tuple[ByEquation[object], ByEquation[Items | None]]:
    (x, f), (z, g) = map(_table_and_items, arguments, given, extractors)
    if given.outcome is given.selection and f is not None and g is not None:
        g = f  # one object, so that a batch is read once for both networks
    return ByEquation(x, z), ByEquation(f, g)


def _read_reference(
    reference: object,
    given: ByEquation[object],
    items: ByEquation[Items | None],
    extractors: ByEquation[nn.Module | None],
) -> tuple[object, ByEquation[Items | None]]:
    """Its columns, as `dataset_from_arrays` takes them, and its items."""
    arguments = ByEquation("reference", "reference")
    if isinstance(reference, tuple) and len(reference) == 2:
        own = ByEquation(*reference)
    elif given.outcome is given.selection:
        own = ByEquation(reference, reference)
    elif items.outcome is not None:
        raise HeckselectError(
            "`exog` is no table, so `reference` must be a pair (exog, exog_select)."
        )
    else:
        columns, g = _table_and_items("reference", reference, extractors.selection)
        return columns, ByEquation(None, g)
    both, own_items = _read(arguments, own, extractors)
    return tuple(both), own_items


def _stacked(of_data: Items | None, of_reference: Items | None) -> Items | None:
    if of_data is None and of_reference is None:
        return None
    if of_data is None or of_reference is None:
        raise HeckselectError(
            "The data's and the reference's inputs must both be tables, or both be tensors or "
            "Datasets."
        )
    parts = of_data, of_reference
    if not isinstance(of_data, Tensor) or not isinstance(of_reference, Tensor):
        return ConcatDataset(
            TensorDataset(own) if isinstance(own, Tensor) else own for own in parts
        )
    if of_data.shape[1:] != of_reference.shape[1:]:
        raise HeckselectError(
            f"A row of the reference has the shape {tuple(of_reference.shape[1:])}, and one of the "
            f"data has {tuple(of_data.shape[1:])}."
        )
    return torch.cat((of_data, of_reference.to(of_data.device)))


def _in_place_of(
    columns: ByEquation[object], items: ByEquation[Items | None]
) -> tuple[object, ...]:
    return tuple(table if own is None else own for table, own in zip(columns, items, strict=True))


def _table_and_items(
    argument: str, given: object, extractor: nn.Module | None
) -> tuple[object, Items | None]:
    """Inputs as columns to check and standardise, or else as items to pass on as they are.

    Beside items stands a column of ones, so that their rows are checked like any others.
    """
    if isinstance(given, Tensor):
        is_table = given.ndim <= 2 and extractor is None
    else:
        is_table = not isinstance(given, Dataset) and getattr(given, "ndim", 2) <= 2
    if is_table:
        return untensored(given), None
    if extractor is None:
        raise HeckselectError(
            f"`{argument}` is not a table, so its network needs an `extractor`: a "
            "torch.nn.Module that turns a batch of inputs into features."
        )
    items = as_items(argument, given)
    return np.ones(len(items)), items


def read_labels(dataset: Any) -> tuple[pd.Series, pd.DataFrame]:
    """The outcomes and domain indicators of items `(input, y, domain)`, from one pass."""
    outcomes, domains = [], []
    for position in range(len(as_items("dataset", dataset))):
        item = dataset[position]
        if not isinstance(item, tuple | list) or len(item) != 3:
            raise HeckselectError(f"Item {position} of the dataset is not (input, y, domain).")
        _, y, domain = item
        outcomes.append(np.squeeze(untensored(y)).tolist())
        domains.append(np.squeeze(untensored(domain)).tolist())
    if np.ndim(domains[:1]) == 2:
        indicators = pd.DataFrame(domains)
    else:
        labels = pd.Series([None if label == -1 else label for label in domains], dtype=object)
        if _is_selection_flag(labels, pd.Series(outcomes)):
            labels = labels.where(labels == 1)
        indicators = pd.get_dummies(labels.where(pd.notna(pd.Series(outcomes))))
    return pd.Series(outcomes, name="y").where(indicators.any(axis=1)), indicators


def _is_selection_flag(labels: pd.Series, outcomes: pd.Series) -> bool:
    """True and False, or 1 and 0 with nothing but a filler under 0. Otherwise 0 is a domain."""
    if set(labels) != {0, 1}:
        return False
    return isinstance(labels[0], bool) or outcomes[labels == 0].nunique() <= 1
