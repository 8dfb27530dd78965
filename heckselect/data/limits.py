"""Models that are too large to fit, refused before their matrices are made."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from heckselect.errors import HeckselectError, count

MAX_PARAMETERS = 50_000  # whose covariance takes 20 GB. Memory usually sets a lower limit.
_COVARIANCES = 2  # dense even where a design is sparse: before and after the change of units
_WORKING_MATRICES = 14  # Hessians, bases and the like, which are dense for dense columns only
_HEADROOM = 1.25  # the system grants nearly all its memory, but the data and others need some
_FEW_NUMBERS = 10_000_000
TermSizes = Mapping[str, int]  # the number of columns that each term makes


@dataclass(frozen=True)
class EquationSize:
    terms: TermSizes = field(default_factory=dict)
    n_rows: int = 0  # in memory at once
    sparse: TermSizes = field(default_factory=dict)  # the numbers per row of each sparse term

    @property
    def n_dense_columns(self) -> int:
        return sum(size for term, size in self.terms.items() if term not in self.sparse)

    @property
    def n_numbers(self) -> int:
        return (self.n_dense_columns + sum(self.sparse.values())) * self.n_rows


@dataclass(frozen=True)
class ModelSize:
    """What decides the memory that a fit needs."""

    outcome: EquationSize = EquationSize()
    selection: EquationSize = EquationSize()
    selection_name: str = ""
    n_domains: int = 1

    def as_dense(self) -> "ModelSize":
        """The size for an estimator that makes no use of sparse factors."""
        outcome, selection = replace(self.outcome, sparse={}), replace(self.selection, sparse={})
        return replace(self, outcome=outcome, selection=selection)

    def refuse_beyond_memory(self, n_indices: int = 1) -> None:
        """A multinomial outcome has several indices, each with its own coefficients."""
        x, z, n_domains = self.outcome, self.selection, self.n_domains
        n_all = _n_parameters(sum(x.terms.values()), sum(z.terms.values()), n_domains, n_indices)
        n_dense = _n_parameters(x.n_dense_columns, z.n_dense_columns, n_domains, n_indices)
        in_matrices = _COVARIANCES * n_all**2 + _WORKING_MATRICES * n_dense**2
        if (n_numbers := x.n_numbers + z.n_numbers + in_matrices) >= _FEW_NUMBERS:
            cause = _largest_part(x.terms, z.terms, self.selection_name, n_domains)
            refuse_unaffordable(n_numbers, cause)


def refuse_too_large(
    outcome: TermSizes, selection: TermSizes, selection_name: str, n_domains: int
) -> None:
    """Refuse a model with too many parameters."""
    total = _n_parameters(sum(outcome.values()), sum(selection.values()), n_domains)
    if total > MAX_PARAMETERS:
        raise HeckselectError(
            f"The model would have at least {total:,} parameters, and the limit is "
            f"{MAX_PARAMETERS:,}: {_largest_part(outcome, selection, selection_name, n_domains)}. "
            "Make that smaller. If it is an identifier, remove it; if it is a number stored as "
            "text, convert it."
        )


def refuse_too_many_domains(selection_name: str, n_domains: int) -> None:
    """Refuse domains that no model could have, even with only an intercept for each."""
    intercept = {"Intercept": 1}
    refuse_too_large({}, intercept, selection_name, n_domains)
    size = ModelSize(EquationSize(), EquationSize(intercept), selection_name, n_domains)
    size.refuse_beyond_memory()


def refuse_too_few_rows(terms: TermSizes, n_rows: int, where: str) -> None:
    """Refuse an equation with a column for every row, as an identifier gives, or with more."""
    if (total := sum(terms.values())) >= max(n_rows, 2):
        largest = max(terms, key=terms.__getitem__)
        culprit = f" (`{largest}` makes {terms[largest]:,})" if terms[largest] > 1 else ""
        raise HeckselectError(
            f"There are too few rows for {where}: {count(n_rows)} for {count(total, 'column')}"
            f"{culprit}. Use fewer terms, or more data."
        )


def refuse_unaffordable(n_numbers: int, cause: str) -> None:
    """Ask the system for the memory. That is instant, since none of it is written to."""
    n_numbers = int(_HEADROOM * n_numbers)
    try:
        np.empty(n_numbers)
    except MemoryError:
        raise HeckselectError(
            f"The model needs about {8 * n_numbers / 1e9:,.1f} GB, which is more memory than "
            f"there is: {cause}. Make that smaller, for instance by merging levels. If it is an "
            "identifier, remove it."
        ) from None


def _n_parameters(n_outcome: int, n_selection: int, n_domains: int, n_indices: int = 1) -> int:
    """β for each index, and for each domain its γ and its correlations."""
    return n_indices * n_outcome + n_domains * (n_selection + n_indices)


def _largest_part(
    outcome: TermSizes, selection: TermSizes, selection_name: str, n_domains: int
) -> str:
    terms = (*outcome.items(), *selection.items())
    sizes = {f"`{term}` makes {count(size, 'column')}": size for term, size in terms}
    sizes[f"`{selection_name}` makes {count(n_domains, 'domain')}"] = n_domains
    return max(sizes, key=sizes.__getitem__)
