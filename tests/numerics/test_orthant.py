"""The multinomial probability against SciPy, exact special cases and a finer rule."""

import numpy as np
import pytest
from scipy.special import log_ndtr, logsumexp
from scipy.stats import multivariate_normal, norm

from heckselect.errors import HeckselectError
from heckselect.families.multinomial import Multinomial
from heckselect.numerics.bivariate import log_bivariate_cdf
from heckselect.numerics.complex_normal import complex_cdf
from heckselect.numerics.normal import NUMPY
from heckselect.numerics.orthant import choose_grid, log_orthant, selected_choice_probabilities

NONE = np.zeros(0)


def draw(classes, strength, rows, spread=1.0):
    """An outcome, the arguments of its `rows`, and every class's ρ."""
    rng, outcome = np.random.default_rng(classes), Multinomial(tuple(range(classes)))
    rho = rng.normal(size=classes)
    rho = (rho - rho.mean()) * strength / np.linalg.norm(rho - rho.mean())
    f, g = spread * rng.normal(size=(classes - 1, rows)), spread * rng.normal(size=rows)
    y = rng.integers(classes, size=rows).astype(float)
    return outcome, (y, f, g, NONE, outcome.working_correlations(rho[1:])), rho


def scipy_log_probability(chosen, f, g, rho, points):
    """The orthant of the other classes' utility gaps and the selection error."""
    gaps = np.delete(np.eye(len(rho)), chosen, axis=0) - np.eye(len(rho))[chosen]
    covariance = np.block([[gaps @ gaps.T, -gaps @ rho[:, None]], [-gaps @ rho, 1]])
    normal = multivariate_normal(cov=covariance, seed=0)
    normal.maxpts, normal.abseps, normal.releps = points, 0, 0
    return np.log(normal.cdf(np.r_[-gaps @ np.r_[0, f], g]))


def test_complex_cdf_matches_scipy():
    u, v = np.random.default_rng(0).normal(size=(2, 5000)) * np.geomspace(0.1, 30, 5000)
    log_size, direction, mills = complex_cdf(u, v, NUMPY)
    exact = log_ndtr(u + 1j * v)
    np.testing.assert_allclose(np.exp(log_size - exact) * direction, 1, atol=1e-7)
    exact_mills = np.exp(-0.5 * (u + 1j * v) ** 2 - exact) / np.sqrt(2 * np.pi)
    np.testing.assert_allclose(mills, exact_mills, rtol=1e-7, atol=1e-300)


@pytest.mark.parametrize("classes", [3, 4, 10])
@pytest.mark.parametrize("strength", [0.5, 0.9])
def test_matches_scipy(classes, strength):
    outcome, (y, f, g, *rest), rho = draw(classes, strength, rows=5)
    rows = zip(y.astype(int), f.T, g, strict=True)
    exact = [scipy_log_probability(*row, rho, points=400_000) for row in rows]
    assert np.abs(outcome.rows(y, f, g, *rest, 0).value - exact).mean() < 1e-4


@pytest.mark.parametrize("rho", [-0.9, 0.0, 0.6])
def test_two_classes_give_the_bivariate_normal_far_into_the_tails(rho):
    d, g = np.random.default_rng(0).uniform(-25, 25, (2, 500)) * np.linspace(0, 1, 500)
    own, grid = np.full(500, rho / np.sqrt(2)), choose_grid(2, np.sqrt([1 - rho**2]), 1, NUMPY)
    (found,) = log_orthant(d[:, None], 2 * own[:, None], g, own, grid, 0)
    exact = log_bivariate_cdf(d / np.sqrt(2), g, np.arctanh(rho), np.ones(500), 0)[0]
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-6)


@pytest.mark.parametrize("spread", [1, 10])
@pytest.mark.parametrize("strength", [0.3, 0.8, 0.98])
def test_classes_add_up_to_the_selection_probability(strength, spread):
    outcome, (y, f, g, *rest), rho = draw(4, strength, rows=100, spread=spread)
    joint = np.array([outcome.rows(0 * y + code, f, g, *rest, 0).value for code in range(4)])
    np.testing.assert_allclose(logsumexp(joint, axis=0), log_ndtr(g), rtol=0, atol=1e-6)
    conditional = outcome.conditional(f, g, NONE, rho[1:])
    np.testing.assert_allclose(conditional, np.exp(joint - log_ndtr(g)), rtol=0, atol=1e-6)


@pytest.mark.parametrize("spread", [1, 6])
@pytest.mark.parametrize(("classes", "strength"), [(3, 0.98), (4, 0.6), (10, 0.8)])
def test_more_nodes_change_nothing(classes, strength, spread):
    outcome, arguments, _ = draw(classes, strength, rows=40, spread=spread)
    finer = Multinomial(outcome.levels, resolution=2).rows(*arguments, 2)
    for found, exact in zip(outcome.rows(*arguments, 2), finer, strict=True):
        np.testing.assert_allclose(found, exact, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("spread", [1, 4])
@pytest.mark.parametrize("strength", [0.0, 0.5, 0.9, 0.99])
def test_the_rule_for_three_classes_matches_the_general_one(strength, spread, monkeypatch):
    outcome, arguments, rho = draw(3, strength, rows=100, spread=spread)
    _, f, g, *_ = arguments
    found, conditional = outcome.rows(*arguments, 2), outcome.conditional(f, g, NONE, rho[1:])
    exact = selected_choice_probabilities(np.pad(f, ((1, 0), (0, 0))), g, rho, resolution=2)
    np.testing.assert_allclose(conditional, exact, rtol=0, atol=1e-6)
    monkeypatch.setattr("heckselect.families.multinomial.STRONGEST", -1)
    general = Multinomial(outcome.levels, resolution=2).rows(*arguments, 2)
    np.testing.assert_allclose(found.value, general.value, rtol=0, atol=1e-6)
    for own, expected in zip(found, general, strict=True):
        np.testing.assert_allclose(own, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("strength", [0.995, 0.997, 0.999999])
@pytest.mark.parametrize("spread", [1, 15])
def test_finite_as_the_strength_nears_one(strength, spread):
    outcome, arguments, _ = draw(3, strength, rows=200, spread=spread)
    terms = outcome.rows(*arguments, 2)
    assert all(np.isfinite(part).all() for part in terms)
    assert (terms.value < log_ndtr(arguments[2]) + 1e-3).all()


@pytest.mark.parametrize("classes", [182, 1139])
def test_many_independent_classes(classes):
    outcome, (y, f, g, *rest), _ = draw(classes, 0.0, rows=4, spread=2)
    y[0] = 1 + f[:, 0].argmax()
    x = np.linspace(-10, 20, 601)[:, None, None]
    gaps = np.pad(f, ((1, 0), (0, 0)))
    gaps = gaps[y.astype(int), range(4)] - gaps
    heights = log_ndtr(x + gaps).sum(axis=1) + (norm.logpdf(x) - log_ndtr(x))[:, 0]
    exact = logsumexp(heights, axis=0) + np.log(0.05)
    found = outcome.rows(y, f, g, *rest, 1).value
    np.testing.assert_allclose(found, exact + log_ndtr(g), rtol=0, atol=1e-5)
    predicted = outcome.population(f, NONE)[y.astype(int), range(4)]
    np.testing.assert_allclose(predicted, np.exp(exact), rtol=0, atol=1e-7)
    with pytest.raises(HeckselectError, match="Merge classes"):
        outcome.rows(y, f, g, *rest, 2)


def test_free_correlations_cover_the_valid_region():
    outcome, (*_, free), rho = draw(5, 0.999, rows=1)
    natural, jacobian = outcome.reported_correlations(free)
    np.testing.assert_allclose(natural, rho[1:])
    assert outcome.strength(natural) == pytest.approx(0.999)
    moved = [outcome.reported_correlations(free + step)[0] for step in 1e-7 * np.eye(4)]
    np.testing.assert_allclose((np.array(moved) - natural).T / 1e-7, jacobian, atol=1e-6)
