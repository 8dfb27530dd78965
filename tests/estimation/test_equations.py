"""Two steps' estimating equations stack into one set."""

import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import norm
from statsmodels.tools.numdiff import approx_fprime

import heckselect as hs
from heckselect.estimation.equations import partial_score, stack
from heckselect.estimation.objective import Objective
from heckselect.estimation.probit import fit_probits
from heckselect.estimation.scales import Reporting
from heckselect.families.predictors import Role
from heckselect.numerics.threads import numerics


@pytest.fixture(scope="module")
@numerics
def steps():
    """A probit, and then the likelihood's score in the other parameters."""
    drawn = hs.simulate.domains(500, rho=0.6, seed=1)
    res = hs.heckman(drawn.formula, drawn.data).fit("sequential")
    sample = res.model.sample
    theta, objective = Reporting(sample).theta(res.params.to_numpy()), Objective.of(sample)
    roles = Role.OUTCOME, Role.SHARED, Role.DEPENDENCE
    functions, information = objective.row_functions(theta), -objective(theta).hessian
    return SimpleNamespace(
        first=fit_probits(sample, 1e-10, 50).equations,
        second=partial_score(sample.layout, functions, information, roles),
        theta=theta,
        layout=sample.layout,
        block=sample.blocks.blocks[0],
    )


def plain_scores(steps, theta):
    """(parameters, rows), by differences of the two log-likelihoods as a textbook has them."""
    block, gamma, m = steps.block, steps.layout.gamma, len(steps.block.y)

    def probit(theta):
        g = theta[gamma] @ block.z
        return norm.logcdf(np.r_[g[:m], -g[m:]])

    def joint(theta):
        g, sigma, rho = theta[gamma] @ block.z, np.exp(theta[-2]), np.tanh(theta[-1])
        u = (block.y - theta[steps.layout.beta] @ block.x) / sigma
        index = (g[:m] + rho * u) / np.sqrt(1 - rho**2)
        return np.r_[norm.logpdf(u) - np.log(sigma) + norm.logcdf(index), norm.logcdf(-g[m:])]

    scores = approx_fprime(theta, joint, 1e-4, centered=True).T
    scores[gamma] = approx_fprime(theta, probit, 1e-4, centered=True).T[gamma]
    return scores


def test_the_stacked_scores_and_jacobian_are_those_of_both_steps(steps):
    both = pickle.loads(pickle.dumps(stack(steps.first, steps.second)))
    scores = plain_scores(steps, steps.theta)
    np.testing.assert_allclose(both.scores(steps.block), scores, atol=1e-6)
    slopes = approx_fprime(
        steps.theta, lambda t: plain_scores(steps, t).sum(1), 1e-4, centered=True
    )
    np.testing.assert_allclose(both.jacobian(), -slopes, atol=1e-3)


def test_the_models_moments_give_murphy_and_topels_covariance(steps):
    jacobian, variance = stack(steps.first, steps.second).by_model()
    found = np.linalg.solve(jacobian, np.linalg.solve(jacobian, variance).T)
    one = np.r_[steps.layout.gamma]
    two = np.setdiff1d(np.arange(steps.layout.size), one)
    v1 = np.linalg.inv(steps.first.by_model().variance[np.ix_(one, one)])
    slopes = approx_fprime(
        steps.theta, lambda t: plain_scores(steps, t).sum(1), 1e-4, centered=True
    )
    v2, c = np.linalg.inv(-slopes[np.ix_(two, two)]), slopes[np.ix_(two, one)]
    np.testing.assert_allclose(found[np.ix_(one, one)], v1, atol=1e-12)
    np.testing.assert_allclose(found[np.ix_(two, one)], v2 @ c @ v1, atol=1e-7)
    np.testing.assert_allclose(found[np.ix_(two, two)], v2 + v2 @ c @ v1 @ c.T @ v2, atol=1e-7)


def test_a_step_with_no_model_leaves_only_the_sandwich(steps):
    assert stack(replace(steps.first, by_model=None), steps.second).by_model is None
    assert stack(steps.first, replace(steps.second, by_model=None)).by_model is None
