"""Where each parameter stands in the parameter vector, and what it is called."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heckselect.outcomes.base import Outcome
from heckselect.types import Floats, Integers


@dataclass(frozen=True)
class Layout:
    """The order is β by outcome index, γ by domain, the shared parameters, then ρ by domain."""

    outcome: Outcome
    outcome_columns: tuple[str, ...]
    selection_columns: tuple[str, ...]
    domains: tuple[str, ...]

    @cached_property
    def n_indices(self) -> int:
        return len(self.outcome.index_labels)

    @cached_property
    def beta(self) -> slice:
        return slice(0, self.n_indices * len(self.outcome_columns))

    @cached_property
    def gamma(self) -> slice:
        return _after(self.beta, len(self.domains) * len(self.selection_columns))

    @cached_property
    def shared(self) -> slice:
        return _after(self.gamma, len(self.outcome.shared_names))

    @cached_property
    def rho(self) -> slice:
        return _after(self.shared, len(self.domains) * self.n_indices)

    @property
    def size(self) -> int:
        return self.rho.stop

    def split(self, theta: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Views of β (indices, columns), γ (domains, columns), shared, and ρ (domains, indices)."""
        return (
            theta[self.beta].reshape(self.n_indices, -1),
            theta[self.gamma].reshape(len(self.domains), -1),
            theta[self.shared],
            theta[self.rho].reshape(len(self.domains), -1),
        )

    @cached_property
    def by_domain(self) -> Integers:
        """For each domain, the positions of the parameters in its terms: β, γ_k, shared, ρ_k."""
        beta, gamma, shared, rho = self.split(np.arange(self.size))
        rows = [
            np.concatenate((beta.ravel(), g, shared, r)) for g, r in zip(gamma, rho, strict=True)
        ]
        return np.array(rows)

    @property
    def limits(self) -> Floats:
        """The largest size that each free parameter may reach."""
        limits = np.full(self.size, np.inf)
        limits[self.rho] = self.outcome.correlation_limit
        return limits

    def assemble(self, by_domain: Floats) -> Floats:
        """Add one vector, or one matrix, per domain into one over all parameters."""
        if len(by_domain) == 1:
            return by_domain[0]
        positions = self.by_domain
        if by_domain.ndim == 3:
            positions = positions[:, :, None] * self.size + positions[:, None, :]
        shape = (self.size,) * (by_domain.ndim - 1)
        return np.bincount(positions.ravel(), by_domain.ravel(), np.prod(shape)).reshape(shape)

    @cached_property
    def domain_tags(self) -> tuple[str, ...]:
        return self.domains if len(self.domains) > 1 else ("",)

    @cached_property
    def names(self) -> tuple[str, ...]:
        labels, tags = self.outcome.index_labels, self.domain_tags
        equations = [(tagged("outcome", label), self.outcome_columns) for label in labels]
        equations += [(tagged("selection", tag), self.selection_columns) for tag in tags]
        return (
            *(f"{equation}.{column}" for equation, columns in equations for column in columns),
            *self.outcome.shared_names,
            *(tagged("rho", tag, label) for tag in tags for label in labels),
        )

    @cached_property
    def derived_names(self) -> tuple[str, ...]:
        """λ_k = ρ_k σ, which is reported after the parameters."""
        return tuple(tagged("lambda", tag) for tag in self.domain_tags if self.outcome.is_linear)


def tagged(name: str, *tags: str) -> str:
    return f"{name}[{','.join(filter(None, tags))}]" if any(tags) else name


def _after(previous: slice, length: int) -> slice:
    return slice(previous.stop, previous.stop + length)
