"""What the estimators need from an outcome type."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from heckselect.numerics.normal import NUMPY
from heckselect.types import Array, Floats, Namespace


class RowTerms(NamedTuple):
    """log p(y, s = 1 | x) for m rows, and its derivatives in L variables.

    The variables are, in order: the outcome indices f, the selection index g, the shared
    parameters and the free correlations. Derivatives above the requested order are None.
    """

    value: Array  # (m,)
    first: Array = None  # (L, m)
    second: Array = None  # (L(L + 1)/2, m): the upper triangle, row by row


@dataclass(frozen=True)
class Outcome(ABC):
    """An outcome type. It knows nothing of designs, optimisers or covariances.

    Its parameters are *shared* by all domains (σ, thresholds) or are one domain's
    *correlations*. Likelihoods take them on an unconstrained, *free* scale. Predictions take
    them on the natural scale, as they are reported.
    """

    levels: tuple[Any, ...] = ()  # what the codes 0, 1, … of a discrete outcome stand for

    title: ClassVar[str]
    # y = f + error: the outcome has units, and Heckman's Mills regression is valid.
    is_linear: ClassVar[bool] = False
    # The shared parameters are thresholds on f, which take the place of its intercept.
    has_thresholds: ClassVar[bool] = False
    # No free correlation goes beyond this. A fit that reaches it is on the boundary.
    correlation_limit: ClassVar[float] = float(np.arctanh(1 - 1e-6))

    @classmethod
    @abstractmethod
    def encode(cls, values: Any, name: str) -> tuple[Self, Floats]:
        """Check the selected rows' outcomes (floats or a Categorical) and code them as floats."""

    @property
    def index_labels(self) -> tuple[str, ...]:
        """One label per outcome index, and per correlation of a domain. A lone one is empty."""
        return ("",)

    @property
    def shared_names(self) -> tuple[str, ...]:
        return ()

    @property
    def prediction_labels(self) -> tuple[Any, ...]:
        """One label per row of a prediction. Empty where a prediction is one number."""
        return ()

    @property
    def description(self) -> str:
        """What a summary says about the levels, such as which one is the event."""
        return ""

    @abstractmethod
    def rows(
        self,
        y: Array,
        f: Array,
        g: Array,
        shared: Array,
        correlations: Array,
        order: int,
        xp: Namespace = NUMPY,
    ) -> RowTerms:
        """Evaluate m selected rows, with derivatives up to `order`.

        y and g are (m,), and f is (indices, m). `shared` is (S,). `correlations` is (indices,)
        for rows of one domain, or (indices, m) for rows of several.
        """

    def start_shared(self, shares: Floats) -> Floats:
        """Free shared parameters that suit f = 0, given each level's share of the rows."""
        return np.zeros(len(self.shared_names))

    def natural_shared(self, free: Floats) -> tuple[Floats, Floats]:
        """The shared parameters as reported, and the derivative of each in its free value."""
        return free, np.ones_like(free)

    def free_shared(self, natural: Floats) -> Floats:
        """The inverse of `natural_shared`."""
        return natural

    def natural_correlations(self, free: Floats) -> tuple[Floats, Floats]:
        """One domain's correlations as reported, and their Jacobian in the free values."""
        return np.tanh(free), np.diag(np.cosh(free) ** -2)

    def free_correlations(self, rho: Floats) -> Floats:
        """The inverse of `natural_correlations`, for values with `strength` below 1."""
        return np.arctanh(rho)

    def strength(self, rho: Floats) -> float:
        """The multiple correlation of a domain's selection error with the outcome's errors."""
        return float(abs(rho[0]))

    @abstractmethod
    def population(self, f: Floats, shared: Floats) -> Floats:
        """E[y | x] as (1, m), or one row of probabilities per prediction label."""

    @abstractmethod
    def conditional(self, f: Floats, g: Floats, shared: Floats, rho: Floats) -> Floats:
        """The same among selected rows. Negating g and ρ gives it among unselected rows."""
