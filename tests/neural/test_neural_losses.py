import numpy as np
import pytest
import torch
from scipy import stats
from torch.func import functional_call

from heckselect import HeckselectError
from heckselect.neural import losses, objective
from heckselect.neural.losses import (
    HeckmanLoss,
    HeckmanMultinomialLoss,
    HeckmanProbitLoss,
    SelectionLoss,
)

KINDS = ("continuous", "binary", "multinomial")


@pytest.fixture(params=["host", "device"])
def path(request, monkeypatch):
    """Runs a test on NumPy views, and again on the torch code that a GPU runs."""
    if request.param == "device":
        for module in (objective, losses):
            monkeypatch.setattr(module, "is_on_host", lambda values: False)


def case(kind, n=12, n_domains=3, n_classes=4, overlap=False, reduction="none"):
    torch.manual_seed(0)
    f, y = torch.randn(n), torch.randn(n)
    loss = HeckmanLoss(n_domains, reduction)
    if kind == "binary":
        loss, y = HeckmanProbitLoss(n_domains, reduction), torch.randint(2, (n,))
    if kind == "multinomial":
        loss = HeckmanMultinomialLoss(n_classes, n_domains, reduction)
        f, y = torch.randn(n, n_classes), torch.randint(n_classes, (n,))
    for values in loss.parameters():
        values.detach().normal_(0, 0.6 / loss.correlations.shape[1] ** 0.5)
    domain = torch.rand(n, n_domains) < 0.4 if overlap else torch.randint(-1, n_domains, (n,))
    return loss.double(), f.double(), torch.randn(n, n_domains).double(), y, domain


def test_continuous_loss_is_heckmans_formula(path):
    loss, f, g, y, s = case("continuous", overlap=True)
    sigma, rho = loss.sigma.item(), loss.rho.numpy()
    u, index = ((y - f) / sigma).numpy()[:, None], g.numpy()
    member = stats.norm.logcdf((index + rho * u) / np.sqrt(1 - rho**2)) + stats.norm.logpdf(u)
    expected = -np.where(s, member - np.log(sigma), stats.norm.logcdf(-index)).sum(axis=1)
    np.testing.assert_allclose(loss(f, g, y, s).detach(), expected, rtol=1e-10)


def test_selection_loss_is_a_probit_for_each_domain(path):
    _, _, g, _, domain = case("continuous")
    signs = np.where(domain.numpy()[:, None] == np.arange(3), 1, -1)
    expected = -stats.norm.logcdf(signs * g.numpy()).sum(axis=1)
    np.testing.assert_allclose(SelectionLoss("none")(g, domain), expected, rtol=1e-10)
    assert SelectionLoss()(g, domain).item() == pytest.approx(expected.mean())
    assert SelectionLoss("sum")(g, domain).item() == pytest.approx(expected.sum())
    assert torch.autograd.gradcheck(SelectionLoss("none"), (g.requires_grad_(), domain))


@pytest.mark.parametrize("kind", ["binary", "multinomial"])
def test_discrete_losses_match_simulated_frequencies(kind, path):
    loss, f, g, _, _ = case(kind, n=1, n_domains=1)
    rng, rho, n = np.random.default_rng(0), loss.rho[0].numpy(), 400_000
    rho = np.r_[-rho.sum(), rho] if kind == "multinomial" else rho[None]
    errors = rng.standard_normal((n, len(rho)))
    selected = g.item() + errors @ rho + np.sqrt(1 - rho @ rho) * rng.standard_normal(n) > 0
    utilities = f.numpy() + errors
    chosen = utilities.argmax(axis=1) if kind == "multinomial" else utilities[:, 0] > 0
    for y, share in enumerate(np.bincount(chosen[selected]) / n):
        value = loss(f, g, torch.tensor([y]), torch.tensor([0]))
        assert value.neg().exp().item() == pytest.approx(share, abs=4 * (share / n) ** 0.5)


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_gradients_match_numerical_ones(kind, overlap, path):
    loss, f, g, y, domain = case(kind, n=6, overlap=overlap)

    def of(f, g, shared, correlations):
        parameters = {"shared": shared, "correlations": correlations}
        return functional_call(loss, parameters, (f, g, y, domain))

    arguments = (f.requires_grad_(), g.requires_grad_(), loss.shared, loss.correlations)
    assert torch.autograd.gradcheck(of, arguments, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_float32_holds_in_the_far_tails(kind, path):
    loss, f, g, y, domain = case(kind, n=200)
    found = []
    for dtype in (torch.float64, torch.float32):
        indices = [(10 * values).to(dtype).requires_grad_() for values in (f, g)]
        value = loss.to(dtype)(*indices, y, domain)
        found.append([value.detach(), *torch.autograd.grad(value.sum(), indices)])
    assert found[0][0].max() > 300  # a probability that float32 cannot hold
    for double, single in zip(*found, strict=True):
        np.testing.assert_allclose(single, double, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_unselected_rows_ignore_f_and_y(kind, path):
    loss, f, g, y, domain = case(kind)
    expected = loss(f, g, y, domain)
    f[domain < 0] = torch.nan
    value = loss(f.requires_grad_(), g, y.where(domain >= 0, torch.nan), domain)
    value.sum().backward()
    torch.testing.assert_close(value, expected)
    assert f.grad.isfinite().all() and loss.correlations.grad.isfinite().all()
    nobody = torch.full_like(domain, -1)
    torch.testing.assert_close(loss(f, g, y, nobody), SelectionLoss("none")(g, nobody))


@pytest.mark.parametrize(("n_classes", "n_domains", "n"), [(1139, 33, 75), (182, 243, 16)])
def test_the_papers_largest_cases(n_classes, n_domains, n, path):
    loss, f, g, y, domain = case("multinomial", n, n_domains, n_classes)
    loss, g, domain = loss.float(), g.float(), domain.clamp(min=0)
    loss(f.float(), g, y, domain).sum().backward()
    assert loss.correlations.grad.isfinite().all() and loss.correlations.grad.any()
    # With equal utilities and no correlation, every class is as likely.
    loss.correlations.detach().zero_()
    own = loss(torch.zeros(n, n_classes), g, y, domain) - SelectionLoss("none")(g, domain)
    np.testing.assert_allclose(own.detach(), np.log(n_classes), atol=2e-3)


def test_half_precision_is_raised_to_float32():
    loss, f, g, y, domain = case("continuous")
    assert loss.float()(f.bfloat16(), g.bfloat16(), y, domain).dtype == torch.float32


def test_bad_arguments_are_refused():
    loss, f, g, y, domain = case("multinomial")
    for arguments, message in [
        ((f[:, 1:], g, y, domain), r"`f` must have shape \(12, 4\)"),
        ((f, g.T, y, domain), r"`g` must have shape \(12, 3\)"),
        ((f, g, y + 4, domain), "a class from 0 to 3"),
        ((f, g, y, domain + 3), "from 0 to 2"),
        ((f, g, y, domain.float()), "one integer per row"),
        ((f, g, y, g), "must hold 0 or 1"),
    ]:
        with pytest.raises(HeckselectError, match=message):
            loss(*arguments)
    with pytest.raises(HeckselectError, match="Unknown reduction"):
        HeckmanLoss(reduction="max")
