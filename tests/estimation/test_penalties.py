"""`Layout.penalties` takes any function of a predictor's coefficients: here, a ridge."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from input_cases import partitioned
from scipy import optimize, sparse, stats

import heckselect as hs
from heckselect.estimation.climb import Restriction, climb
from heckselect.estimation.objective import Objective
from heckselect.estimation.scales import Reporting
from heckselect.formula.indicators import LEAST_LEVELS
from heckselect.numerics.mixed import dense
from heckselect.numerics.newton import Point
from heckselect.numerics.threads import numerics

FORMULA = "y ~ C(a) + x1 + x2 | s ~ C(a) + x1 + x2 + z1"
STRENGTH = 7.0


@dataclass(frozen=True)
class Ridge:
    """Half of `STRENGTH` times the squared length of `matrix` · coefficients + `offset`."""

    matrix: sparse.csr_array
    offset: np.ndarray

    def __call__(self, coefficients):
        effects = self.matrix @ coefficients + self.offset
        slopes, curvatures = effects @ self.matrix, self.matrix.T @ self.matrix
        return Point(STRENGTH * effects @ effects / 2, STRENGTH * slopes, STRENGTH * curvatures)


def with_ridge(sample):
    """The objective, with the factor's effects penalised as they are reported."""
    layout, reporting, penalties = sample.layout, Reporting(sample), {}
    for own in layout.predictors[:2]:
        effects = own.start + np.flatnonzero([name.startswith("C(a)") for name in own.columns])
        matrix = sparse.csr_array(reporting.basis)[effects][:, own.positions]
        penalties[own.name, own.domain] = Ridge(matrix, reporting.offset[effects])
    return replace(Objective.of(sample), layout=replace(layout, penalties=penalties))


def design(data, names):
    """The dense columns, and the ridge's strength on each."""
    dummies = pd.get_dummies(data["a"], drop_first=True, dtype=float)
    columns = np.c_[np.ones(len(data)), dummies, data[names]]
    return columns, np.r_[0, np.full(dummies.shape[1], STRENGTH), np.zeros(len(names))]


def ridge_probit(z, s, strengths):
    signed = z * (2 * s - 1)[:, None]

    def score(gamma):
        t = signed @ gamma
        return np.exp(stats.norm.logpdf(t) - stats.norm.logcdf(t)) @ signed - strengths * gamma

    found = optimize.root(score, np.zeros(z.shape[1]), tol=1e-12)
    assert np.abs(found.fun).max() < 1e-8
    return found.x


@pytest.fixture(scope="module")
def data():
    data = hs.simulate.domains(3000, sigma=2, seed=1).data
    data["a"] = np.arange(len(data)) % (LEAST_LEVELS + 10)
    return data.assign(y=data["y"] + np.sin(data["a"])).sort_values("a")


@pytest.mark.parametrize("stored", [pd.DataFrame, partitioned], ids=["memory", "dask"])
@numerics
def test_a_ridge_on_a_sparse_factor_equals_the_dense_one(data, stored):
    """At ρ = 0 the outcome is a ridge regression given σ, and the selection a ridge probit."""
    sample = hs.heckman(FORMULA, stored(data)).sample
    layout, reporting, objective = sample.layout, Reporting(sample), with_ridge(sample)
    assert layout.is_sparse
    found = climb(objective, np.zeros(layout.size), Restriction.none(layout).fixing(layout.rho))
    assert found.converged and sparse.issparse(found.hessian)
    own = slice(layout.size)
    (beta,), (gamma,), _, _ = layout.split(
        reporting.basis[own, own] @ found.x + reporting.offset[own]
    )
    variance = (sample.outcome_scale * np.exp(found.x[layout.shared].item())) ** 2

    selected = data.dropna()
    (x, strengths), y = design(selected, ["x1", "x2"]), selected["y"].to_numpy()
    expected = np.linalg.solve(x.T @ x + variance * np.diag(strengths), x.T @ y)
    np.testing.assert_allclose(beta, expected, atol=1e-8)
    assert variance == pytest.approx(np.mean((y - x @ expected) ** 2), rel=1e-8)
    z, strengths = design(data, ["x1", "x2", "z1"])
    np.testing.assert_allclose(gamma, ridge_probit(z, data["s"].to_numpy(), strengths), atol=1e-8)


@numerics
def test_a_penalised_objective_has_the_derivatives_of_its_value(data):
    objective = with_ridge(hs.heckman(FORMULA, data).sample)
    theta, *directions = np.random.default_rng(2).normal(0, 0.1, (4, objective.layout.size))
    value, score, hessian = objective(theta)
    assert value == pytest.approx(objective.value(theta), rel=1e-13)
    for step in 1e-5 * np.array(directions):
        low, high = objective(theta - step), objective(theta + step)
        assert score @ step == pytest.approx((high.value - low.value) / 2, rel=1e-6)
        rises = (high.gradient - low.gradient) / 2
        np.testing.assert_allclose(dense(hessian) @ step, rises, rtol=1e-6, atol=1e-10)
