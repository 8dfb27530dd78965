"""A model's predictors in order: where each parameter stands, and what it is called."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from heckselect.data.dataset import further_name
from heckselect.families.base import Family, Reported
from heckselect.families.predictors import Penalty, Predictor, Role
from heckselect.numerics.mixed import Piece, assemble
from heckselect.numerics.types import Floats, Integers, Matrix


class ParameterGroups(NamedTuple):
    """Views of a vector with one element per parameter."""

    beta: Floats  # (indices, columns)
    gamma: Floats  # (domains, columns)
    shared: Floats
    rho: Floats  # (domains, indices), or (regimes, 1)


class Effects(NamedTuple):
    """The shrunken effects of one term in one predictor."""

    name: str  # such as `selection[A].re(g)`
    design: str
    domain: int | None
    axis: tuple[str, str, str]  # the same in every domain
    columns: slice  # of the design
    positions: slice  # among the parameters

    @property
    def size(self) -> int:
        return self.columns.stop - self.columns.start


@dataclass(frozen=True)
class Layout:
    """The order is by role, and within a role by domain: β, each γ_k, the shared ones, each ρ_k."""

    family: Family
    outcome_columns: tuple[str, ...]
    selection_columns: tuple[str, ...]
    domains: tuple[str, ...]
    # By design. Two have no parameters: "exposure", and "constant" for an intercept left out.
    other_columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # By a predictor's name and domain.
    penalties: Mapping[tuple[str, int | None], Penalty] = field(default_factory=dict)
    is_sparse: bool = False  # a design has sparse columns, so matrices over the parameters are too
    # By design, the number of columns of each shrunken term. They are the design's last.
    shrunken: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    # Where the one domain is a treatment: how many outcome columns are its effect. They are last.
    n_effect_columns: int | None = None

    @property
    def is_treatment(self) -> bool:
        """Whether every row has an outcome, and the domain's members are the treated."""
        return self.n_effect_columns is not None

    @property
    def fault(self) -> str:
        """What a dependence would mean for the uncorrected fit."""
        return "endogeneity" if self.is_treatment else "selection"

    @cached_property
    def regimes(self) -> tuple["RegimeLayout", ...]:
        """Of a treatment model: the untreated, and the treated."""
        family, columns = self.family.of_one_regime, (self.outcome_columns, self.selection_columns)
        return tuple(
            RegimeLayout(
                family, *columns, self.domains, is_sparse=self.is_sparse, of=self, regime=regime
            )
            for regime in (0, 1)
        )

    @property
    def whole(self) -> "Layout":
        return self

    @cached_property
    def predictors(self) -> tuple[Predictor, ...]:
        """The family's predictors, those of a domain once for each, with their places."""
        columns = {"outcome": self.outcome_columns, "selection": self.selection_columns}
        columns |= self.other_columns
        placed, start = [], 0
        for (_, per_domain), run in groupby(
            self.family.predictors, attrgetter("role", "per_domain")
        ):
            together = list(run)
            for domain in range(len(self.domains)) if per_domain else [None]:
                for predictor in together:
                    own = replace(
                        predictor,
                        domain=domain,
                        columns=() if predictor.design is None else columns[predictor.design],
                        start=start,
                        penalty=self.penalties.get((predictor.name, domain)),
                    )
                    placed.append(own)
                    start += own.size
        return tuple(placed)

    @cached_property
    def predictors_by_domain(self) -> tuple[tuple[Predictor, ...], ...]:
        """For each domain, the predictors in its terms, in the family's order."""
        by_key = {predictor.key: predictor for predictor in self.predictors}
        return tuple(
            tuple(
                by_key[p.name, p.label, k if p.per_domain else None] for p in self.family.predictors
            )
            for k in range(len(self.domains))
        )

    @cached_property
    def effects(self) -> tuple[Effects, ...]:
        found = []
        for own in self.predictors:
            if own.design is None or own.design not in self.shrunken or not own.columns:
                continue
            start = self.n_plain(own.design)
            for term, size in self.shrunken[own.design].items():
                effects = Effects(
                    name=f"{tagged(own.name, self._tag(own.domain), own.label)}.{term}",
                    design=own.design,
                    domain=own.domain,
                    axis=(own.name, own.label, term),
                    columns=slice(start, start + size),
                    positions=slice(own.start + start, own.start + start + size),
                )
                found.append(effects)
                start += size
        return tuple(found)

    def n_plain(self, design: str) -> int:
        """The number of a design's columns that are not shrunken."""
        columns = {"outcome": self.outcome_columns, "selection": self.selection_columns}
        n_columns = len({**columns, **self.other_columns}[design])
        return max(n_columns - sum(self.shrunken.get(design, {}).values()), 0)

    @cached_property
    def positions_by_domain(self) -> Integers:
        """For each domain, the positions of the parameters in its terms."""
        return np.array([self.positions_of(predictors) for predictors in self.predictors_by_domain])

    @cached_property
    def size(self) -> int:
        return self.predictors[-1].positions.stop

    @cached_property
    def n_indices(self) -> int:
        return len(self.family.index_labels)

    @cached_property
    def beta(self) -> slice:
        return self._of_role(Role.OUTCOME)

    @cached_property
    def gamma(self) -> slice:
        return self._of_role(Role.SELECTION)

    @cached_property
    def shared(self) -> slice:
        return self._of_role(Role.SHARED)

    @cached_property
    def rho(self) -> slice:
        return self._of_role(Role.DEPENDENCE)

    @property
    def derived(self) -> slice:
        """Of what is reported after the parameters, such as each λ."""
        return slice(self.size, self.size + len(self.derived_names))

    @cached_property
    def _role_starts(self) -> list[int]:
        sizes = [0] * len(Role)
        for own in self.predictors:
            sizes[own.role] += own.size
        return [0, *accumulate(sizes)]

    def _of_role(self, role: Role) -> slice:
        return slice(*self._role_starts[role : role + 2])

    @cached_property
    def local_starts(self) -> list[int]:
        """Where each of the family's predictors starts, among one domain's parameters."""
        return [0, *accumulate(own.size for own in self.predictors_by_domain[0])]

    def positions_of(self, predictors: Iterable[Predictor]) -> Integers:
        positions = [i for own in predictors for i in range(own.start, own.start + own.size)]
        return np.array(positions, dtype=np.intp)

    def split(self, values: Floats) -> ParameterGroups:
        return ParameterGroups(
            values[self.beta].reshape(self.n_indices, -1),
            values[self.gamma].reshape(len(self.domains), -1),
            values[self.shared],
            values[self.rho].reshape(len(self.domains) * self.family.n_regimes, -1),
        )

    @cached_property
    def positions(self) -> ParameterGroups:
        return self.split(np.arange(self.size))

    @cached_property
    def limits(self) -> Floats:
        """The least and the greatest value of each working parameter, as two rows."""
        bounds = np.array([own.bounds for own in self.predictors])
        return bounds.T.repeat([own.size for own in self.predictors], axis=1)

    @property
    def has_dependence_equation(self) -> bool:
        return self.predictors[-1].design is not None

    @cached_property
    def design_columns(self) -> tuple[str, ...]:
        """Those of the outcome's design, which holds the equations for σ and ρ as well."""
        further = dict(self.other_columns)
        constant = further.pop("constant", ())
        names = (further_name(own, column) for own in further for column in further[own])
        return *constant, *self.outcome_columns, *names

    @cached_property
    def design_places(self) -> Integers:
        """For each index that the outcome's design makes, each column's parameter, or −1.

        The indices are f, and then any equations for σ and for each domain's ρ.
        """
        indices = [own for own in self.predictors if own.design not in (None, "selection")]
        places = np.full((len(indices), len(self.design_columns)), -1)
        for row, own in zip(places, indices, strict=True):
            start = len(self.other_columns.get("constant", ()))
            if own.design != "outcome":
                start = self.design_columns.index(further_name(str(own.design), own.columns[0]))
            row[start : start + own.size] = self.positions_of([own])
        return places

    def design_coefficients(self, values: Floats) -> Floats:
        """What multiplies the outcome's design to give those indices."""
        if not self.other_columns:
            return self.split(values).beta
        coefficients = np.where(self.design_places < 0, 0, values[self.design_places])
        if "exposure" in self.other_columns:
            coefficients[0, -1] = 1
        return coefficients

    @cached_property
    def scalar_positions(self) -> Integers:
        """For each domain, the positions of the parameters in its terms that have no design."""
        by_domain = [
            [p.start for p in own if p.design is None] for own in self.predictors_by_domain
        ]
        return np.array(by_domain, dtype=np.intp)

    def arguments(
        self, domain: int, indices: Floats, scalars: Floats, *, are_working: bool = False
    ) -> tuple[Floats, Reported, Reported]:
        """f, the shared parameters and ρ, from the design's indices and a domain's scalars."""
        d, n_shared = self.n_indices, len(self.family.shared)
        if len(indices) == d:
            return indices, scalars[:n_shared], scalars[n_shared:]
        keys = [own.key for own in self.predictors if own.design not in (None, "selection")]
        values, remaining = [], iter(scalars)
        for own in self.predictors_by_domain[domain][d + 1 :]:
            if own.design is None:
                values.append(next(remaining))
            else:
                index = indices[keys.index(own.key)]
                values.append(index if are_working else own.link.reported(index)[0])
        return indices[:d], values[:n_shared], values[n_shared:]

    def matrix(self, pieces: Iterable[Piece]) -> Matrix:
        """A square matrix over the parameters, which is the sum of these pieces."""
        return assemble((self.size, self.size), pieces, is_sparse=self.is_sparse)

    @cached_property
    def names(self) -> tuple[str, ...]:
        names: list[str] = []
        for own in self.predictors:
            name = tagged(own.name, self._tag(own.domain), own.label)
            names += [name] if own.design is None else [f"{name}.{c}" for c in own.columns]
        return tuple(names)

    @cached_property
    def derived_names(self) -> tuple[str, ...]:
        name, tags = self.family.derived_name, tuple(map(self._tag, range(len(self.domains))))
        if self.family.n_regimes > 1:
            tags = self.family.index_labels
        return tuple(tagged(name, tag) for tag in tags) if name else ()

    def _tag(self, domain: int | None) -> str:
        return self.domains[domain] if domain is not None and len(self.domains) > 1 else ""


@dataclass(frozen=True, kw_only=True)
class RegimeLayout(Layout):
    """One regime of a treatment model, as a selection model whose parameters keep their places."""

    of: Layout
    regime: int

    @property
    def whole(self) -> Layout:
        return self.of

    @cached_property
    def predictors(self) -> tuple[Predictor, ...]:
        return tuple(own for own in self.of.predictors if own.label in ("", str(self.regime)))

    @cached_property
    def predictors_by_domain(self) -> tuple[tuple[Predictor, ...], ...]:
        return (self.predictors,)

    @cached_property
    def size(self) -> int:
        return self.of.size

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.of.names

    @cached_property
    def derived_names(self) -> tuple[str, ...]:
        return self.of.derived_names

    def _of_role(self, role: Role) -> slice:
        own = [predictor.positions for predictor in self.predictors if predictor.role is role]
        return slice(own[0].start, own[-1].stop) if own else self.of._of_role(role)

    @cached_property
    def design_places(self) -> Integers:
        places = self.positions.beta.copy()
        if self.regime == 0 and self.of.n_effect_columns:
            places[:, -self.of.n_effect_columns :] = -1
        return places

    def design_coefficients(self, values: Floats) -> Floats:
        return np.where(self.design_places < 0, 0, values[self.design_places])


def tagged(name: str, *tags: str) -> str:
    """Such as `rho[A,2]`. Empty tags are left out."""
    return f"{name}[{','.join(filter(None, tags))}]" if any(tags) else name


def regression_names(names: Collection[str]) -> list[str]:
    """`educ` for `outcome.educ`, unless another parameter has that name, as `sigma` may."""
    taken, shortened = set(names), (name.removeprefix("outcome.") for name in names)
    return [name if short in taken else short for name, short in zip(names, shortened, strict=True)]
