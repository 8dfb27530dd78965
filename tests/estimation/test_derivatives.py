"""The analytic derivatives, and every covariance built on them, against numerical ones."""

import numpy as np
import pytest
from scipy.stats import norm
from statsmodels.tools.numdiff import approx_fprime

import heckselect as hs
from heckselect.estimation.objective import Objective, row_scores
from heckselect.numerics.threads import numerics


@pytest.fixture(scope="module")
def overlapping():
    drawn = hs.simulate.domains(900, 3, rho=[0.6, -0.3, 0.2], sigma=2, seed=1)
    rng = np.random.default_rng(2)
    data = drawn.data.assign(
        w=rng.uniform(0.5, 3, 900), c=rng.integers(1, 4, 900), site=rng.integers(0, 40, 900)
    )
    return drawn.formula, data


@pytest.mark.parametrize("weights", [{}, {"weights": "w", "freq_weights": "c"}])
@numerics
def test_score_and_hessian(overlapping, weights):
    sample = hs.heckman(*overlapping, **weights).sample
    theta = np.random.default_rng(3).normal(0, 0.5, sample.layout.size)
    value, score, hessian = Objective.of(sample)(theta)
    assert value == pytest.approx(Objective.of(sample).value(theta), rel=1e-13)
    numerical = approx_fprime(theta, lambda t: Objective.of(sample).value(t), centered=True)
    np.testing.assert_allclose(score, numerical, rtol=1e-6, atol=1e-4)
    numerical = approx_fprime(theta, lambda t: Objective.of(sample)(t).gradient, centered=True)
    np.testing.assert_allclose(hessian, numerical, rtol=1e-6, atol=1e-4)
    (block,) = sample.blocks.blocks
    np.testing.assert_allclose(
        block.weigh(
            row_scores(sample.layout, Objective.of(sample).row_functions(theta), block)
        ).sum(1),
        score,
    )


def plain_parts(data, params):
    x = np.column_stack([np.ones(len(data)), data[["x1", "x2"]]])
    z = np.column_stack([x, data["z1"]])
    s = data[["s1", "s2", "s3"]].to_numpy()
    return (
        x,
        z,
        s,
        data["y"].fillna(0).to_numpy() - x @ params[:3],
        z @ params[3:15].reshape(3, 4).T,
    )


def plain_log_likelihood(data, params):
    _, _, s, residual, g = plain_parts(data, params)
    sigma, rho = params[15], params[16:]
    u = residual[:, None] / sigma
    selected = norm.logpdf(u) - np.log(sigma) + norm.logcdf((g + rho * u) / np.sqrt(1 - rho**2))
    return np.where(s, selected, norm.logcdf(-g)).sum(axis=1)


def probit_scores(data, params):
    _, z, s, _, g = plain_parts(data, params)
    slopes = (2 * s - 1) * norm.pdf(g) / norm.cdf((2 * s - 1) * g)
    return (slopes[:, :, None] * z[:, None, :]).reshape(len(z), -1)


def mle_equations(data, params):
    return approx_fprime(params, lambda p: plain_log_likelihood(data, p), 1e-4, centered=True)


def sequential_equations(data, params):
    scores = mle_equations(data, params)
    scores[:, 3:15] = probit_scores(data, params)
    return scores


def twostep_equations(data, params):
    x, _, s, residual, g = plain_parts(data, params)
    sigma, lambdas = params[15], params[15] * params[16:]
    mills = norm.pdf(g) / norm.cdf(g)
    v = s * (residual[:, None] - lambdas * mills)
    variance = v**2 + s * (lambdas**2 * mills * (mills + g) - sigma**2)
    by_beta = x * v.sum(axis=1, keepdims=True)
    return np.column_stack([by_beta, probit_scores(data, params), variance.sum(axis=1), mills * v])


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize(
    ("method", "equations"),
    [("mle", mle_equations), ("sequential", sequential_equations), ("twostep", twostep_equations)],
)
def test_sandwich_of_independently_written_equations(overlapping, method, equations, clustered):
    formula, data = overlapping
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "site"}} if clustered else {}
    res = hs.heckman(formula, data, weights="w").fit(method, **options)
    params, weights = res.params.to_numpy(), data["w"].to_numpy()
    rows = weights[:, None] * equations(data, params)
    jacobian = approx_fprime(params, lambda p: weights @ equations(data, p), 1e-4, centered=True)
    assert np.abs(np.linalg.solve(jacobian, rows.sum(axis=0)) / res.bse).max() < 1e-5
    if clustered:
        rows = np.sqrt(40 / 39) * np.eye(40)[data["site"]].T @ rows
    influence = np.linalg.solve(jacobian, rows.T)
    gaps = (res.cov_params() - influence @ influence.T) / np.outer(res.bse, res.bse)
    assert np.abs(gaps.to_numpy()).max() < 1e-5
    assert res.llf == pytest.approx(weights @ plain_log_likelihood(data, params), rel=1e-11)


@pytest.mark.parametrize("method", ["mle", "twostep", "sequential"])
def test_model_based_covariance_meets_the_sandwich_in_a_large_sample(method):
    drawn = hs.simulate.domains(400_000, rho=0.85, sigma=3, seed=4)
    model = hs.heckman(drawn.formula, drawn.data)
    plain, robust = model.fit(method), model.fit(method, "HC0")
    gaps = (plain.cov_params() - robust.cov_params()) / np.outer(plain.bse, plain.bse)
    assert np.abs(gaps.to_numpy()).max() < 0.02
    assert ((plain.params - drawn.params) / plain.bse).abs().max() < 4
