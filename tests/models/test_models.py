"""The ways of writing a model, and the options of `fit`."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from comparisons import assert_same_fit
from references import MROZ_FORMULA

import heckselect as hs
import heckselect.design.sample

METHODS = ["mle", "twostep", "sequential"]
RIGHT = "x1 + x2 + z1"


@pytest.fixture(scope="module")
def sites():
    data = hs.simulate.domains(2000, 2, seed=5).data
    data["s2"] &= 1 - data["s1"]
    data["site"] = np.select([data["s1"] == 1, data["s2"] == 1], ["A", "B"], None)
    return data


def test_spellings_of_one_domain(mroz):
    formula = "lwage ~ educ + exper | {} ~ educ + exper + age + kidslt6".format
    expected = hs.heckman(formula("inlf"), mroz).fit()
    mroz["works"] = mroz["inlf"] == 1
    mroz["label"] = np.where(mroz["works"], "working", None)
    for selection in ("works", "hours > 0", "", "label", "lwage.notna()", "I(~np.isnan(lwage))"):
        res = hs.heckman(formula(selection), mroz).fit()
        assert_same_fit(res, expected)
        assert res.params.index.equals(expected.params.index)


@pytest.mark.parametrize("method", METHODS)
def test_spellings_of_several_domains(sites, method):
    expected = hs.heckman(f"y ~ x1 + x2 | s1 + s2 ~ {RIGHT}", sites).fit(method)
    assert list(expected.params.index[-3:]) == ["sigma", "rho[s1]", "rho[s2]"]
    data = sites.assign(
        unlabeled=sites["site"].fillna("C"), code=sites["site"].map({"A": 3, "B": 7})
    )
    for selection, last in ("site", "B"), ("C(site)", "B"), ("unlabeled", "B"), ("code", "7"):
        res = hs.heckman(f"y ~ x1 + x2 | {selection} ~ {RIGHT}", data).fit(method)
        assert_same_fit(res, expected)
        assert res.params.index[-1] == f"rho[{last}]"


def test_arrays(sites):
    expected = hs.heckman(f"y ~ x1 + x2 | site ~ {RIGHT}", sites).fit()
    x, z = sites[["x1", "x2"]], sites[["x1", "x2", "z1"]]
    x, z = (part.assign(const=1.0)[["const", *part]] for part in (x, z))
    for selection in (sites["site"], sites[["s1", "s2"]], sites[["s1", "s2"]].to_numpy()):
        assert_same_fit(hs.Heckman(sites["y"], x, selection, z).fit(), expected)
    res = hs.Heckman(sites["y"].tolist(), x.to_numpy(), sites["site"].tolist(), z.to_numpy()).fit()
    assert_same_fit(res, expected)
    assert list(res.params.index[:4]) == [
        "outcome.const",
        "outcome.x1",
        "outcome.x2",
        "selection[A].const",
    ]
    np.testing.assert_allclose(res.predict(x.to_numpy()), expected.predict())
    pair = (x.to_numpy(), z.to_numpy())
    np.testing.assert_allclose(res.predict(pair, "expected"), expected.predict(which="expected"))
    assert res.summary().tests == expected.summary().tests
    assert "normality" not in res.summary().as_text()
    assert (
        "normality"
        in hs.Heckman(sites["y"], x, sites["s1"] | sites["s2"], x).fit().summary().as_text()
    )


@pytest.mark.parametrize("method", METHODS)
def test_recovers_known_parameters(method):
    drawn = hs.simulate.domains(60_000, 4, rho=[0.7, -0.5, 0.0, 0.3], sigma=2, seed=6)
    res = hs.heckman(drawn.formula, drawn.data).fit(method)
    assert res.params.index.equals(drawn.params.index)
    assert ((res.params - drawn.params) / res.bse).abs().max() < 4


def test_rho_held_at_zero_is_least_squares_and_a_probit(mroz):
    res = hs.heckman(MROZ_FORMULA, mroz).fit(fix_rho=0)
    outcome, selection = MROZ_FORMULA.split("|")
    ols, probit = smf.ols(outcome, mroz).fit(), smf.probit(selection, mroz).fit(disp=0)
    np.testing.assert_allclose(res.params[:12], pd.concat([ols.params, probit.params]), rtol=1e-7)
    np.testing.assert_allclose(res.bse[4:12], probit.bse, rtol=1e-6)
    assert res.llf == pytest.approx(ols.llf + probit.llf, abs=1e-8)
    assert res.flags["rho"] == "fixed" and res.aic == pytest.approx(-2 * res.llf + 26)


@pytest.mark.parametrize("method", ["mle", "sequential"])
def test_common_and_fixed_rho(sites, method):
    model = hs.heckman(f"y ~ x1 + x2 | site ~ {RIGHT}", sites)
    common = model.fit(method, common_rho=True)
    rho = common.params["rho[A]"]
    assert rho == common.params["rho[B]"] and common.bse["rho[A]"] > 0
    np.testing.assert_allclose(model.fit(method, fix_rho=rho).params, common.params, atol=1e-9)
    assert max(model.fit(method, fix_rho=rho + d).llf for d in (-0.01, 0.01)) < common.llf
    one = model.fit(method, fix_rho={"A": 0.1})
    assert one.flags == {"rho[A]": "fixed"} and one.params["rho[A]"] == pytest.approx(0.1)


def test_start_params(mroz):
    model = hs.heckman(MROZ_FORMULA, mroz)
    res = model.fit("mle")
    again = model.fit(start_params=res.params[::-1], maxiter=1)
    assert_same_fit(again, res, 1e-6)


def test_twostep_rho_beyond_one_is_truncated_as_in_stata():
    data = hs.simulate.domains(2000, rho=0.9, seed=7).data
    data["y"] += 5 * data["z1"]  # the excluded variable belongs in the outcome
    with pytest.warns(hs.BoundaryWarning, match=r"estimate of `rho` is -?1\.\d{4}"):
        res = hs.heckman(f"y ~ x1 + x2 | s ~ {RIGHT}", data).fit("twostep")
    table = res.ancillary
    assert abs(res.params["rho"]) == 1 and res.flags == {"rho": "boundary"}
    assert res.params["sigma"] == abs(table.loc["lambda", "estimate"])
    assert table.loc["lambda", "std_err"] > 0 and "(boundary)" in res.summary().as_text()


def test_no_convergence_is_announced(mroz):
    with pytest.warns(hs.ConvergenceWarning, match="did not converge in 1 iteration") as caught:
        res = hs.heckman(MROZ_FORMULA, mroz).fit(maxiter=1)
    assert not res.converged and caught[0].filename == __file__
    assert res.summary().as_text().splitlines()[1].startswith("WARNING: The fit did not converge")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "ml"}, "`mle`, `twostep`, `sequential`"),
        ({"cov_type": "HC1"}, "`nonrobust`, `opg`, `HC0`"),
        ({"robust": True}, "Unknown keyword `robust`.*`cov_type`"),
        ({"cov_type": "cluster"}, "needs cov_kwds"),
        ({"cov_kwds": {"groups": "age"}}, 'needs cov_type="cluster"'),
        ({"cov_type": "cluster", "cov_kwds": {"groups": "age", "df": 1}}, "Unknown keyword `df`"),
        ({"method": "twostep", "cov_type": "opg"}, "only with"),
        ({"method": "twostep", "fix_rho": 0}, "cannot restrict"),
        ({"method": "twostep", "start_params": [0]}, "takes no `start_params`"),
        ({"start_params": [0, 1]}, "needs a number for each"),
        ({"fix_rho": 1}, "inside"),
        ({"fix_rho": True}, "the value at which"),
        ({"maxiter": 0}, "whole number"),
        ({"check": False}, "truncated"),
    ],
)
def test_bad_options(mroz, options, message):
    with pytest.raises(hs.HeckselectError, match=message):
        hs.heckman(MROZ_FORMULA, mroz).fit(**options)


@pytest.mark.parametrize("keywords", [{"weight": "age"}, {"missing": "none"}, {"likelihood": "x"}])
def test_bad_model_keywords(mroz, keywords):
    with pytest.raises(hs.HeckselectError, match="Unknown"):
        hs.heckman(MROZ_FORMULA, mroz, **keywords)


@pytest.mark.parametrize("cov_type", ["nonrobust", "opg"])
def test_invalid_covariances_are_refused(sites, mroz, cov_type):
    with pytest.raises(hs.HeckselectError, match="invalid with several domains"):
        hs.heckman(f"y ~ x1 | site ~ {RIGHT}", sites).fit(cov_type=cov_type)
    with pytest.raises(hs.HeckselectError, match="invalid with sampling weights"):
        hs.heckman(MROZ_FORMULA, mroz, weights="age").fit(cov_type=cov_type)


def test_import_loads_no_heavy_library():
    code = "import sys, heckselect; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    heavy = {"torch", "matplotlib", "sklearn", "dask", "statsmodels", "scipy.stats", "joblib"}
    assert "heckselect.models.linear" in loaded.stdout and heavy.isdisjoint(loaded.stdout.split())
