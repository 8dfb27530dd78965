"""Models that are too large to fit, refused before their matrices are made."""

from collections.abc import Mapping

import numpy as np

from heckselect.errors import HeckselectError, count

MAX_PARAMETERS = 50_000  # whose covariance takes 20 GB. Memory usually sets a lower limit.
_SQUARE_MATRICES = 16  # about as many as a fit holds at once: Hessians, bases and covariances
_SQUARE_MATRICES_IF_SPARSE = 2  # the covariance, in two bases
_HEADROOM = 1.25  # the system grants nearly all its memory, but the data and others need some
_FEW_NUMBERS = 10_000_000
TermSizes = Mapping[str, int]  # the number of columns that each term makes


def refuse_too_large(
    outcome: TermSizes, selection: TermSizes, selection_name: str, n_domains: int
) -> None:
    """Refuse a model with too many parameters."""
    total = _n_parameters(outcome, selection, n_domains)
    if total > MAX_PARAMETERS:
        terms = {**outcome, **selection}
        sizes = {f"`{term}` makes {count(n, 'column')}": n for term, n in terms.items()}
        sizes[f"`{selection_name}` makes {count(n_domains, 'domain')}"] = n_domains
        raise HeckselectError(
            f"The model would have at least {total:,} parameters, and the limit is "
            f"{MAX_PARAMETERS:,}: {max(sizes, key=sizes.__getitem__)}. Make that smaller. If it is "
            "an identifier, remove it; if it is a number stored as text, convert it."
        )


def refuse_too_few_rows(terms: TermSizes, n_rows: int, where: str) -> None:
    """Refuse an equation with more columns than rows."""
    if (total := sum(terms.values())) > n_rows:
        largest = max(terms, key=terms.__getitem__)
        culprit = f" (`{largest}` makes {terms[largest]:,})" if terms[largest] > 1 else ""
        raise HeckselectError(
            f"There are too few rows for {where}: {count(n_rows)} for {count(total, 'column')}"
            f"{culprit}. Use fewer terms, or more data."
        )


def refuse_beyond_memory(
    outcome: TermSizes,
    selection: TermSizes,
    *,
    n_domains: int,
    n_cells: int,
    n_rows: int,
    is_sparse: bool,
) -> None:
    """Refuse a model that cannot be held. `n_cells` counts the dense designs in memory at once."""
    n_matrices = _SQUARE_MATRICES_IF_SPARSE if is_sparse else _SQUARE_MATRICES
    n_numbers = n_cells + n_matrices * _n_parameters(outcome, selection, n_domains) ** 2
    terms = {**outcome, **selection}
    largest = max(terms, key=terms.__getitem__)
    refuse_unaffordable(n_numbers, largest, terms[largest], n_rows)


def refuse_unaffordable(n_numbers: int, term: str, n_columns: int, n_rows: int) -> None:
    """Ask the system for the memory. That is instant, since none of it is written to."""
    if n_numbers < _FEW_NUMBERS:
        return
    n_numbers = int(_HEADROOM * n_numbers)
    try:
        np.empty(n_numbers)
    except MemoryError:
        raise HeckselectError(
            f"The model needs about {8 * n_numbers / 1e9:,.1f} GB, which is more memory than "
            f"there is: `{term}` makes {count(n_columns, 'column')} on {count(n_rows)}. Use fewer "
            "columns, for instance by merging levels."
        ) from None


def _n_parameters(outcome: TermSizes, selection: TermSizes, n_domains: int) -> int:
    return sum(outcome.values()) + n_domains * (sum(selection.values()) + 1)
