"""The truncated likelihood: its estimate, its search and its specification check."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import heckselect as hs
from heckselect.estimation.scales import Reporting
from heckselect.estimation.truncated import domain_rows
from heckselect.estimation.truncated.rivals import rivals
from heckselect.families.departures import Departure
from heckselect.numerics.threads import numerics


def selected(n, n_domains=1, rho=0.8, **design):
    simulated = hs.simulate.domains(n, n_domains, rho=rho, **design)
    return simulated.formula, simulated.data.dropna().reset_index(drop=True), simulated.params


def truncated(formula, data, **keywords):
    return hs.heckman(formula, data, likelihood="truncated", **keywords)


def textbook(params, data, indicators):
    """Each row's log-likelihood, and the penalty, on the natural scale."""
    x, z = (np.c_[np.ones(len(data)), data[["x1", "x2", "z1"][:size]]] for size in (2, 3))
    size = len(indicators)
    beta, gamma, (sigma,), rhos = np.split(params, np.cumsum([3, 4 * size, 1]))
    u, rows, penalty = (data["y"].to_numpy() - x @ beta) / sigma, 0, 0
    for name, g, rho in zip(indicators, gamma.reshape(size, 4) @ z.T, rhos, strict=True):
        members = data[name].to_numpy() == 1
        terms = stats.norm.logcdf((g + rho * u) / np.sqrt(1 - rho**2)) - stats.norm.logcdf(g)
        rows = rows + members * (terms + stats.norm.logpdf(u) - np.log(sigma))
        penalty += 5 * np.mean(np.minimum(g[members] + 2, 0) ** 2) - 0.5 * np.log(1 - rho**2)
    return rows, penalty


@pytest.mark.parametrize("indicators", [["s"], ["s1", "s2"]])
def test_estimate_llf_and_covariance_match_the_textbook_formula(indicators):
    formula, data, _ = selected(30_000, len(indicators), share=0.04)
    result = truncated(formula, data).fit()
    params = result.params.to_numpy()

    def penalised(values):
        rows, penalty = textbook(values, data, indicators)
        return rows.sum() - penalty

    rows, penalty = textbook(params, data, indicators)
    assert penalty > -0.5 * np.log(1 - params[-len(indicators) :] ** 2).sum() + 0.01
    assert result.llf == pytest.approx(rows.sum(), abs=1e-7)
    assert np.abs(approx_fprime(params, penalised, centered=True)).max() < 1e-3
    covariance = np.linalg.inv(-approx_hess3(params, penalised, 2e-4))
    if len(indicators) > 1:
        scores = approx_fprime(params, lambda v: textbook(v, data, indicators)[0], centered=True)
        covariance = covariance @ scores.T @ scores @ covariance
    np.testing.assert_allclose(result.bse, np.sqrt(covariance.diagonal()), rtol=2e-3)
    summary = " ".join(str(result.summary()).split())
    assert "Specification check passed" in summary
    assert f"here {penalty:.2f}" in summary


@pytest.mark.parametrize(
    ("n", "n_domains", "rho", "design"),
    [
        (4000, 1, -0.8, {}),
        (6000, 3, [0.8, -0.7, 0.6], {}),
        (5000, 2, 0.8, {"n_regressors": 5, "n_excluded": 0}),
        (90_000, 1, 0.6, {}),  # searched on a share of the rows, which fill several blocks
    ],
)
def test_search_finds_the_maximum_near_the_truth(n, n_domains, rho, design):
    formula, data, truth = selected(n, n_domains, rho, **design)
    model = truncated(formula, data)
    result = model.fit()
    assert result.converged
    np.testing.assert_allclose(result.params, model.fit(start_params=truth).params, atol=1e-6)
    assert (np.abs(result.params - truth) < 4 * result.bse).all()


def test_start_params_replace_the_search_but_not_the_check():
    formula, data, truth = selected(4000)
    start = truth.copy()
    start["rho"] = -0.8
    start[start.index.str.startswith("selection")] *= -1
    with pytest.raises(hs.SpecificationError, match="`start_params` may also have missed"):
        truncated(formula, data).fit(start_params=start)


def test_maxiter_bounds_the_last_climb():
    formula, data, truth = selected(4000)
    with pytest.warns(hs.ConvergenceWarning):
        assert not truncated(formula, data).fit(start_params=truth, maxiter=1).converged


@pytest.mark.parametrize("n", [2000, 8000])
def test_frequency_weights_equal_repeated_rows(n):
    formula, data, _ = selected(n, 2)
    data["count"] = np.random.default_rng(0).integers(0, 4, len(data))
    counted = truncated(formula, data, freq_weights="count").fit()
    repeated = truncated(formula, data.loc[data.index.repeat(data["count"])]).fit()
    np.testing.assert_allclose(counted.params, repeated.params, atol=1e-6)
    np.testing.assert_allclose(counted.bse, repeated.bse, rtol=1e-5)
    assert counted.summary().notes[:2] == repeated.summary().notes[:2]


def test_sampling_weights_count_but_their_scale_does_not():
    formula, data, _ = selected(5000)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(data))
    small, large = (truncated(formula, data, weights=weights * unit).fit() for unit in (1e-3, 1e3))
    np.testing.assert_allclose(small.params, large.params, atol=1e-6)
    np.testing.assert_allclose(small.bse, large.bse, rtol=1e-5)
    assert small.summary().notes[0] == large.summary().notes[0]
    rows, _ = textbook(large.params.to_numpy(), data, ["s"])
    assert large.llf == pytest.approx(1e3 * weights @ rows)


def test_row_order_units_and_domain_order_do_not_matter():
    formula, data, _ = selected(4000, 2)
    original = truncated(formula, data).fit()
    changed = data.sample(frac=1, random_state=0).assign(
        y=lambda d: 7 - 1e4 * d["y"], x1=lambda d: 1e-3 * d["x1"] + 5, z1=lambda d: -50 * d["z1"]
    )
    other = truncated("y ~ x2 + x1 | s2 + s1 ~ z1 + x1 + x2", changed).fit()
    np.testing.assert_allclose(
        other.predict().sort_index(), 7 - 1e4 * original.predict(), atol=0.01
    )
    assert other.params["rho[s1]"] == pytest.approx(-original.params["rho[s1]"], abs=1e-6)
    assert other.summary().notes == original.summary().notes


def test_share_of_a_large_domain_ignores_row_order():
    formula, data, _ = selected(20_000)
    samples = [truncated(formula, rows).sample for rows in (data, data[::-1])]
    one, other = (
        domain_rows.subsample(sample, domain_rows.split_domains(sample))[0] for sample in samples
    )
    assert len(one.y) < len(data) / 2
    np.testing.assert_allclose(one.z, other.z, atol=1e-9)


def unselected(error):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.standard_normal(2000), "site": np.tile(["a", "b"], 1000)})
    return data.assign(y=1 + 2 * data["x"] + error(rng, data))


@pytest.mark.parametrize(
    ("error", "finding"),
    [
        (
            lambda rng, d: rng.normal(size=len(d)),
            "least squares fits as well.*no sign of selection",
        ),
        (lambda rng, d: rng.chisquare(6, len(d)), "skewed or heavy-tailed"),
        (lambda rng, d: rng.standard_t(5, len(d)), "skewed or heavy-tailed"),
        (lambda rng, d: rng.normal(0, np.exp(0.3 * d["x"])), "variance that moves"),
        (lambda rng, d: rng.normal(0.2 * d["x"] ** 2), "mean that bends"),
        (lambda rng, d: rng.normal(d["site"] == "a"), "of its own in each domain"),
    ],
)
def test_check_refuses_what_only_looks_like_selection(error, finding):
    with pytest.raises(hs.SpecificationError, match=f"{finding}.*Use least squares.*check=False"):
        truncated("y ~ x | site ~ x", unselected(error)).fit()


def test_check_refuses_heavy_tails_under_selection_and_does_not_advise_least_squares():
    formula, data, truth = selected(8000)
    mean = truth.iloc[0] + data[["x1", "x2"]] @ truth.iloc[1:3].to_numpy()
    data["y"] = mean + stats.t.ppf(stats.norm.cdf(data["y"] - mean), 4)
    with pytest.raises(hs.SpecificationError, match="least squares is not safe either"):
        truncated(formula, data).fit()


@pytest.mark.parametrize("sign", [1, -1])
def test_check_refuses_a_censored_outcome(sign):
    data = unselected(lambda rng, d: rng.normal(size=len(d)))
    with pytest.raises(hs.SpecificationError, match=f"{(data['y'] < -2).sum()} rows share"):
        truncated("y ~ x | ~ x", data.assign(y=sign * data["y"].clip(-2))).fit()


def test_a_cut_on_the_outcome_itself_is_recovered():
    data = unselected(lambda rng, d: rng.normal(size=len(d))).query("y > 1")
    result = truncated("y ~ x | ~ x", data).fit()
    assert result.params["rho"] > 0.99
    assert result.params.iloc[:2].tolist() == pytest.approx([1, 2], abs=0.2)


def test_unchecked_fit_carries_the_verdict_above_its_estimates():
    model = truncated("y ~ x | ~ x", unselected(lambda rng, d: rng.chisquare(6, len(d))))
    with pytest.warns(hs.HeckselectWarning, match="FAILED its specification check"):
        summary = str(model.fit(check=False).summary())
    assert summary.index("FAILED") < summary.index("Outcome equation")


def test_a_domain_without_selection_is_named():
    _, chosen, _ = selected(4000)
    everyone = hs.simulate.domains(2000, seed=1).data.eval("y = y_full")
    data = pd.concat([chosen.assign(site="chosen"), everyone.assign(site="census")])
    with pytest.warns(hs.HeckselectWarning, match="no sign of selection in `census`, so"):
        truncated("y ~ x1 + x2 | site ~ x1 + x2 + z1", data).fit()


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x | site ~ 1",
        "y ~ x - 1 | site ~ x - 1",
        "y ~ x + site | site ~ site",
        "high ~ x | ~ x",
    ],
)
def test_degenerate_designs_are_refused_without_numerical_warnings(formula):
    data = unselected(lambda rng, d: rng.normal(size=len(d)) - 1).head(200)
    with warnings.catch_warnings(action="error"), pytest.raises(hs.SpecificationError):
        truncated(formula, data.assign(high=1.0 * (data["y"] > 0))).fit()


@numerics
def test_every_objective_has_the_derivatives_of_its_value():
    formula, data, truth = selected(3000, 2, share=0.03)
    rng = np.random.default_rng(0)
    sample = truncated(formula, data, weights=rng.uniform(1, 2, len(data))).sample
    domains, theta = domain_rows.split_domains(sample), Reporting(sample).theta(truth.to_numpy())
    objectives = [(domain_rows.joint_objective(domains), theta)]
    for rival in rivals(domains, theta):
        own = rival.objective(domains)
        objectives.append((own, rival.start_from(own.layout, sample.layout, theta)))
    for objective, start in objectives:
        x, step = start + rng.normal(0, 0.1, len(start)), rng.normal(0, 1e-6, len(start))
        below, at, above = (objective(x + sign * step) for sign in (-1, 0, 1))
        assert (above.value - below.value) / 2 == pytest.approx(at.gradient @ step, rel=1e-5)
        np.testing.assert_allclose(
            (above.gradient - below.gradient) / 2, at.hessian @ step, rtol=1e-5, atol=1e-10
        )


def test_rival_density_integrates_to_one():
    y = np.linspace(-150, 150, 30_001)
    family = Departure(selection="by domain", has_shape=True)
    values = np.array([0.3, -0.7, 0.2, 0.5, -0.3, 0.9])[:, None] * np.ones_like(y)
    assert np.trapezoid(np.exp(family.terms(y, values, 0).value), y) == pytest.approx(1, abs=1e-8)
