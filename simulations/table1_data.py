"""The population and the domains of the paper's simulation, and variations on them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

POPULATION = 100_000
DOMAIN_ROWS = 1000
RHO = 0.8
BETA = np.array([1, 1.5, 3, -1, 0.5, 2])  # the paper has the first three


@dataclass(frozen=True)
class Population:
    """y = 1 + 1.5 x₁ + 3 x₂ + ε, and one selection error η per row, with corr(η, ε) = 0.8."""

    x: np.ndarray
    y: np.ndarray
    eta: np.ndarray

    @classmethod
    def draw(cls, rng, n_covariates=2, rho=RHO, distort=None):
        """`distort(rng, x)` draws an ε that is not standard normal."""
        x = rng.standard_normal((POPULATION, n_covariates))
        error, noise = rng.standard_normal((2, POPULATION))
        error = error if distort is None else distort(rng, x)
        y = BETA[0] + x @ BETA[1 : 1 + n_covariates] + error
        return cls(x, y, rho * error + np.sqrt(1 - rho**2) * noise)

    def domain(self, slopes):
        """The rows with the highest x'slopes + η, and the intercept that cuts them off."""
        index = self.x @ slopes + self.eta
        order = np.argpartition(-index, DOMAIN_ROWS)
        return np.sort(order[:DOMAIN_ROWS]), -index[order[DOMAIN_ROWS]]

    def frame(self, rows, domains):
        """`rows` with an indicator s1, s2, … per domain. Only members have an outcome."""
        columns = {f"x{j + 1}": values for j, values in enumerate(self.x[rows].T)}
        flags = {f"s{k + 1}": np.isin(rows, members) for k, members in enumerate(domains)}
        y = np.where(np.any(list(flags.values()), axis=0), self.y[rows], np.nan)
        return pd.DataFrame({"y": y} | columns | flags)


@dataclass(frozen=True)
class Trial:
    """One draw of Table 1's design, as rows of its population."""

    population: Population
    sources: list
    oracle: np.ndarray
    tests: dict  # Train, ID, OOD and Random

    @classmethod
    def draw(cls, rng):
        population = Population.draw(rng)
        slopes = rng.normal([5, 5, 5, -5], 3)
        *sources, similar, distant = (population.domain([0, slope])[0] for slope in slopes)
        random, oracle = rng.choice(POPULATION, (2, DOMAIN_ROWS), replace=False)
        tests = {"Train": np.union1d(*sources), "ID": similar, "OOD": distant, "Random": random}
        return cls(population, sources, oracle, tests)

    @property
    def train(self):
        return self.tests["Train"]

    def design(self, rows):
        """A constant and the covariates, and the outcome."""
        return np.c_[np.ones(len(rows)), self.population.x[rows]], self.population.y[rows]

    def errors(self, beta):
        """The mean squared error of x'β on each test set."""
        designs = {name: self.design(rows) for name, rows in self.tests.items()}
        return {name: np.mean((y - x @ beta) ** 2) for name, (x, y) in designs.items()}
