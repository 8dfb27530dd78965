"""What a formula or a set of arrays becomes: checked rows, ready to be cut into blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import pandas as pd

from heckselect.types import Booleans, Floats, Integers


class Design(Protocol):
    """How one equation's columns are made from data. It holds no rows, and it pickles."""

    @property
    def names(self) -> tuple[str, ...]:
        """One name per column."""

    @property
    def variables(self) -> tuple[str, ...]:
        """The raw variables that the columns are made from."""

    def linear(self, data: Any, coefficients: Floats, *, strict: bool = True) -> Floats:
        """`coefficients @ self.matrix(data)`, without holding the whole matrix."""

    def matrix(self, data: Any, *, strict: bool = True) -> Floats:
        """The (columns, rows) matrix for `data`, NaN in each row that has a missing value.

        A level that the fit never saw is an error if `strict`, and a NaN row otherwise.
        """


@dataclass(frozen=True)
class Equation:
    """One equation on the estimation data."""

    design: Design
    source: Any  # the estimation data, in the form that `design` reads
    # Writes the given positions' columns into a (columns, positions) array. Thread-safe.
    fill: Callable[[Integers, Floats], None]


@dataclass(frozen=True)
class Dataset:
    """Everything is aligned by position with the caller's rows, dropped ones included."""

    index: pd.Index
    outcome_name: str
    selection_name: str
    outcome: Equation  # defined on selected rows
    selection: Equation  # defined on used rows
    response: Any  # one value per selected row: finite floats, or a Categorical of seen levels
    used: Booleans
    selected: Booleans  # used, and a member of at least one domain
    domains: tuple[str, ...]
    members: tuple[Integers, ...]  # each domain's positions, ascending
    weights: Floats | None  # sampling weights, positive on used rows
    freq_weights: Floats | None  # whole numbers, positive on used rows
    dropped: dict[str, int]  # rows by cause, such as "missing educ"
    frame: pd.DataFrame | None  # where a column given by name is looked up
