"""Likelihoods written as their formulas, against hand-fused ones, integrals and autograd."""

import numpy as np
import pytest
import torch
from comparisons import assert_same_fit
from poisson_family import Poisson
from scipy import special, stats

import heckselect as hs
from heckselect.families.base import FormulaFamily
from heckselect.families.continuous import Continuous
from heckselect.models import SelectionModel
from heckselect.neural import objective
from heckselect.numerics.jets import log, log_cdf, log_density, sqrt


class WrittenOut(FormulaFamily, Continuous):
    def log_likelihood(self, y, outcome, selection, sigma, rho):
        u = (y - outcome) / sigma
        return log_density(u) - log(sigma) + log_cdf((selection + rho * u) / sqrt(1 - rho**2))


class WrittenOutModel(SelectionModel):
    family_type = WrittenOut


def heckman_in_torch(y, f, g, log_sigma, atanh_rho):
    sigma, rho = log_sigma.exp(), atanh_rho.tanh()
    index = (g + rho * (y - f) / sigma) / (1 - rho**2).sqrt()
    return torch.distributions.Normal(f, sigma).log_prob(y) + torch.special.log_ndtr(index)


def rows(n=40, seed=0):
    """Counts, f, g, log σ, and an atanh ρ for each row."""
    rng = np.random.default_rng(seed)
    f, g = rng.normal(size=(2, n))
    y = rng.poisson(np.exp(f + rng.normal(size=n))).astype(float)
    return y, f[None], g, np.array([-0.2]), rng.uniform(-1, 1, (1, n))


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("has_one_rho", [False, True])
def test_heckmans_formula_equals_the_hand_fused_rows(order, has_one_rho):
    *given, correlations = rows()
    given = *given, correlations[:, 0] if has_one_rho else correlations, order
    found, expected = WrittenOut().rows(*given), Continuous().rows(*given)
    for part in range(order + 1):
        np.testing.assert_allclose(found[part], expected[part], rtol=1e-9, atol=1e-10)


def test_heckmans_formula_gives_the_same_fit():
    drawn = hs.simulate.domains(2000, 2, rho=[0.6, -0.3], sigma=3)
    found = WrittenOutModel.from_formula(drawn.formula, drawn.data).fit("mle")
    expected = hs.heckman(drawn.formula, drawn.data).fit("mle")
    assert_same_fit(found, expected)
    assert found.llf == pytest.approx(expected.llf, rel=1e-12)


@pytest.mark.parametrize(("sigma", "rho"), [(0.3, 0.0), (0.5, -0.5), (1.0, 0.7)])
def test_poisson_equals_a_brute_force_integral(sigma, rho):
    rng = np.random.default_rng(1)
    f, g, error = rng.normal([[0.5], [0.3], [0]], [[1.5], [1], [1]], (3, 200))
    y = rng.poisson(np.exp(f + sigma * error)).astype(float)
    assert y.min() == 0 and y.max() > 50
    u, step = np.linspace(-10, 10, 4001, retstep=True)
    u = u[:, None]
    heights = stats.poisson.logpmf(y, np.exp(f + sigma * u)) + stats.norm.logpdf(u)
    heights += stats.norm.logcdf((g + rho * u) / np.sqrt(1 - rho**2))
    found = Poisson().rows(y, f[None], g, np.log([sigma]), np.arctanh([rho]), 0).value
    np.testing.assert_allclose(found, special.logsumexp(heights, axis=0, b=step), atol=1e-4)


def test_rows_on_torch_agree_with_autograd():
    y, f, g, shared, correlations = map(torch.as_tensor, rows())
    found = WrittenOut().rows(y, f, g, shared, correlations, 2, xp=objective.TORCH)
    variables = [v.clone().requires_grad_() for v in (f[0], g, shared.expand(40), correlations[0])]
    value = heckman_in_torch(y, *variables)
    first = torch.autograd.grad(value.sum(), variables, create_graph=True)
    second = [
        curvature
        for i, slope in enumerate(first)
        for curvature in torch.autograd.grad(slope.sum(), variables[i:], retain_graph=True)
    ]
    for part, expected in zip(found, (value, torch.stack(first), torch.stack(second)), strict=True):
        torch.testing.assert_close(part, expected, rtol=1e-8, atol=1e-9)


def test_a_quadrature_on_torch_agrees_with_numpy():
    found = Poisson().rows(*map(torch.as_tensor, rows()), 2, xp=objective.TORCH)
    for part, expected in zip(found, Poisson().rows(*rows(), 2), strict=True):
        np.testing.assert_allclose(part, expected, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("is_on_host", [True, False])
def test_the_neural_loss_of_a_formula_agrees_with_autograd(is_on_host, monkeypatch):
    monkeypatch.setattr(objective, "is_on_host", lambda _: is_on_host)
    rng = np.random.default_rng(2)
    y, by_row = torch.as_tensor(rng.normal(size=(2, 40)))
    f, g, shared, correlations = inputs = [
        torch.tensor(rng.normal(0, 0.6, shape), requires_grad=True)
        for shape in [(1, 40), (2, 40), (1,), (2, 1)]
    ]
    is_member = torch.as_tensor(rng.random((2, 40)) < 0.5)
    slots = torch.where(is_member, torch.arange(2)[:, None], -1).sort(0, descending=True).values
    found = objective.joint_losses(WrittenOut(), f, g, y, slots, shared, correlations)
    inside = heckman_in_torch(y, f, g, shared, correlations)
    expected = -torch.where(is_member, inside, torch.special.log_ndtr(-g)).sum(0)
    torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-10)
    gradients = (torch.autograd.grad(losses @ by_row, inputs) for losses in (found, expected))
    torch.testing.assert_close(*gradients, rtol=1e-9, atol=1e-10)
