"""The pooled estimator, for domains that between them hold every row."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from comparisons import assert_same_fit
from references import MROZ_FORMULA
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.numdiff import approx_fprime

import heckselect as hs

MODELS = {
    "continuous": hs.heckman,
    "binary": hs.heckprobit,
    "ordered": hs.heckoprobit,
    "multinomial": hs.heckmprobit,
}
FORMULA = "y ~ x1 + x2 | s + other ~ x1 + x2 + z1"


def divided(n, outcome="continuous", seed=0):
    """A population with every outcome, in one domain and its complement, and the truth."""
    drawn = hs.simulate.domains(n, outcome=outcome, rho=0.6, seed=seed)
    return drawn.data.assign(y=drawn.data["y_full"], other=1 - drawn.data["s"]), drawn.params


@pytest.mark.parametrize("outcome", MODELS)
def test_recovers_known_parameters(outcome):
    data, truth = divided(4000 if outcome == "multinomial" else 50_000, outcome)
    res = MODELS[outcome](FORMULA, data).fit("pooled")
    is_other = res.params.index.str.contains("other")
    assert (np.abs(res.params[~is_other] - truth.to_numpy()) < 4 * res.bse[~is_other]).all()
    own = res.params.index.str.contains(r"\[s[],]")
    np.testing.assert_allclose(res.params[is_other], -res.params[own], atol=1e-6)
    np.testing.assert_allclose(res.bse[is_other], res.bse[own], rtol=1e-5)


def test_the_outcome_equation_is_the_plain_fit():
    data, _ = divided(2000)
    plain = smf.ols("y ~ x1 + x2", data).fit(cov_type="HC0")
    res = hs.heckman(FORMULA, data).fit("pooled")
    np.testing.assert_allclose(res.params[:3], plain.params, rtol=1e-9)
    np.testing.assert_allclose(res.bse[:3], plain.bse, rtol=1e-7)
    data, _ = divided(2000, "binary")
    plain = smf.probit("y ~ x1 + x2", data).fit(cov_type="HC0", disp=False)
    res = hs.heckprobit(FORMULA, data).fit()
    np.testing.assert_allclose(res.params[:3], plain.params, rtol=1e-7)
    np.testing.assert_allclose(res.bse[:3], plain.bse, rtol=1e-6)
    data, _ = divided(2000, "ordered")
    plain = OrderedModel(data["y"], data[["x1", "x2"]]).fit(method="newton", disp=False)
    np.testing.assert_allclose(
        hs.heckoprobit(FORMULA, data).fit().params[:2], plain.params[:2], 1e-5
    )


def test_estimates_and_errors_match_the_equations_written_again():
    """With overlapping domains, sampling weights and clusters."""
    data = hs.simulate.domains(1500, 2, rho=[0.6, -0.3]).data.dropna().reset_index()
    data = data.assign(w=1 + data.index % 3, firm=data.index % 200)
    model = hs.heckman("y ~ x1 + x2 | s1 + s2 ~ x1 + z1", data, weights="w")
    res = model.fit("pooled", "cluster", {"groups": "firm"})
    x, z = (sm.add_constant(data[names]).to_numpy() for names in (["x1", "x2"], ["x1", "z1"]))

    def equations(params):
        beta, *gammas, (sigma,), rhos = np.split(params, [3, 6, 9, 10])
        u, by_gamma, by_rho = (data["y"].to_numpy() - x @ beta) / sigma, [], []
        for name, gamma, rho in zip(("s1", "s2"), gammas, rhos, strict=True):
            side, g = 2 * data[name].to_numpy() - 1, z @ gamma
            t = side * (g + rho * u) / np.sqrt(1 - rho**2)
            ratio = side * np.exp(stats.norm.logpdf(t) - stats.norm.logcdf(t))
            by_gamma.append(z * ratio[:, None])
            by_rho.append(ratio * (u + rho * g))
        return np.column_stack([x * u[:, None], *by_gamma, u * u - 1, *by_rho]) * data[["w"]].values

    params = res.params.to_numpy()
    assert np.abs(equations(params).sum(axis=0)).max() < 1e-6
    bread = np.linalg.inv(approx_fprime(params, lambda p: equations(p).sum(axis=0), centered=True))
    sums = pd.DataFrame(equations(params)).groupby(data["firm"]).sum().to_numpy()
    covariance = bread @ sums.T @ sums @ bread.T * 200 / 199
    np.testing.assert_allclose(res.cov_params(), covariance, rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("outcome", ["continuous", "ordered"])
def test_row_order_weights_dask_and_saving_change_nothing(outcome, tmp_path):
    data = divided(1500, outcome)[0].assign(n=lambda d: 1 + d.index % 3)
    build, repeated = MODELS[outcome], data.loc[data.index.repeat(data["n"])]
    res = build(FORMULA, data, freq_weights="n").fit("pooled")
    assert_same_fit(
        res, build(FORMULA, repeated.sample(frac=1, random_state=0)).fit("pooled"), 1e-6
    )
    assert_same_fit(res, build(FORMULA, dd.from_pandas(repeated, 2)).fit("pooled"), 1e-6)
    res.save(tmp_path / "m")
    assert hs.load(tmp_path / "m").summary() == res.summary()


def test_the_bootstrap_agrees_with_the_sandwich():
    model = hs.heckprobit(FORMULA, divided(1500, "binary")[0])
    boot = model.fit(cov_type="bootstrap", cov_kwds={"reps": 200, "n_jobs": 1})
    np.testing.assert_allclose(boot.bse, model.fit().bse, rtol=0.2)


@pytest.mark.parametrize(
    "domains",
    [lambda d: {"s": d["z1"] > 0, "other": d["z1"] <= 0}, lambda d: {"s": True}],
    ids=["separated", "all rows"],
)
def test_a_domain_with_nothing_to_estimate_leaves_the_rest(domains):
    data = divided(1000)[0]
    data = data.assign(**domains(data))
    with pytest.warns(hs.BoundaryWarning):
        res = hs.heckman(FORMULA, data).fit("pooled")
    assert res.converged and "rho[s]" in res.flags and "sigma" not in res.flags
    plain = smf.ols("y ~ x1 + x2", data).fit(cov_type="HC0")
    np.testing.assert_allclose(res.bse[:3], plain.bse, rtol=1e-7)
    assert res.get_prediction(data.head()).se.notna().all()
    with pytest.raises(hs.HeckselectError, match="Complete separation|Every row is in"):
        hs.heckman(FORMULA, data).fit("mle")


def test_what_follows_a_pooled_fit():
    res = hs.heckman(FORMULA, divided(3000)[0]).fit("pooled")
    rho = res.params["rho[s]"]
    table = res.profile_rho([0, rho], "s").table
    assert np.ptp(table["outcome.x1"]) < 1e-12 and table["llf"].iloc[1] == pytest.approx(res.llf)
    assert res.model.fit("pooled", fix_rho={"s": 0}).llf == pytest.approx(table["llf"].iloc[0])
    found = res.diagnostics()
    np.testing.assert_allclose(found.comparison["corrected"], found.comparison["uncorrected"])
    assert found.tests.loc["Moment test of joint normality", "pvalue"] > 0.001


def test_unselected_rows_are_refused(mroz):
    with pytest.raises(hs.HeckselectError, match="none on the 325 unselected rows"):
        hs.heckman(MROZ_FORMULA, mroz).fit("pooled")
