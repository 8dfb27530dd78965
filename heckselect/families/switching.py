"""A switching regression: the untreated and the treated each have an outcome equation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NoReturn

import numpy as np

from heckselect.families.amount import Amount
from heckselect.families.base import Distributions, Family
from heckselect.families.continuous import Continuous
from heckselect.families.predictors import Predictor
from heckselect.numerics.types import Floats

REGIMES = (0, 1)  # untreated, treated


def _by_regime_only(*_: object, **__: object) -> NoReturn:
    raise TypeError("Likelihoods, predictions and draws are those of `of_one_regime`.")


@dataclass(frozen=True)
class Switching(Family):
    """It lists the parameters of two regimes. Each has a β, a σ and a ρ, and they share g."""

    title = "Switching regression"
    estimators: ClassVar[tuple[str, ...]] = ("mle", "sequential", "twostep")
    index_is_mean = True
    n_regimes = 2

    rows = population = conditional = draw = _by_regime_only

    @cached_property
    def of_one_regime(self) -> Family:
        return Continuous()

    @property
    def index_labels(self) -> tuple[str, ...]:
        return tuple(map(str, REGIMES))

    @property
    def shared(self) -> tuple[Predictor, ...]:
        (sigma,) = self.of_one_regime.shared
        return tuple(replace(sigma, label=label) for label in self.index_labels)

    @property
    def dependence(self) -> Predictor:
        return self.of_one_regime.dependence

    @property
    def derived_name(self) -> str:
        return self.of_one_regime.derived_name

    @property
    def distributions(self) -> Distributions:
        return self.of_one_regime.distributions

    @property
    def assumptions(self) -> tuple[str, ...]:
        return self.of_one_regime.assumptions

    @property
    def short_name(self) -> str:
        return self.of_one_regime.short_name

    def strength(self, rho: Floats) -> float:
        return self.of_one_regime.strength(rho)

    def is_on_boundary(self, rho: Floats) -> bool:
        return self.of_one_regime.is_on_boundary(rho)

    def independent(self) -> Family:
        return Switching()

    def derived(self, shared: Floats, rho: Floats) -> tuple[Floats, Floats]:
        values, jacobian = np.empty(len(rho)), np.zeros((len(rho), len(shared) + len(rho)))
        for regime in REGIMES:
            own: Sequence[int] = [regime] if len(shared) else []
            (values[regime],), (jacobian[regime, [*own, len(shared) + regime]],) = (
                self.of_one_regime.derived(shared[own], rho[[regime]])
            )
        return values, jacobian


@dataclass(frozen=True)
class JoinedSwitching(Switching):
    """The same copula in both regimes, with a parameter for each."""

    copula: str = "normal"

    estimators = ("mle", "sequential")
    derived_is_dependence = True
    is_classical = False
    keywords: ClassVar[tuple[str, ...]] = ("copula",)

    @cached_property
    def of_one_regime(self) -> Family:
        return Amount(copula=self.copula)
