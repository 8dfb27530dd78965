"""Binary, ordered and multinomial outcomes, through the public models."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from comparisons import assert_same_fit
from references import reference_frame
from statsmodels.miscmodels.ordinal_model import OrderedModel

import heckselect as hs

MODELS = {"binary": hs.heckprobit, "ordered": hs.heckoprobit, "multinomial": hs.heckmprobit}
SELECTION = "inlf ~ educ + exper + nwifeinc + age + kidslt6"


@pytest.fixture
def mroz():
    return reference_frame("mroz_ordered").assign(high=lambda d: 1 * (d["wage"] >= 4))


@pytest.mark.parametrize("method", ["mle", "twostep"])
def test_two_levels_reproduce_the_binary_model(mroz, method):
    formula = f"high ~ educ + exper | {SELECTION}"
    binary, ordered, multinomial = (build(formula, mroz).fit(method) for build in MODELS.values())
    assert binary.method == ("mle" if method == "mle" else "sequential")
    renamed = ordered.params.rename({"cut1": "outcome.Intercept"})[binary.params.index]
    np.testing.assert_allclose(renamed * np.r_[-1, np.ones(9)], binary.params, rtol=1e-7)
    np.testing.assert_allclose(np.sort(ordered.bse), np.sort(binary.bse), rtol=1e-6)
    scale = np.r_[np.full(3, 2**0.5), np.ones(6), 2**-0.5]
    np.testing.assert_allclose(multinomial.params, binary.params * scale, rtol=1e-7)
    np.testing.assert_allclose(multinomial.bse, binary.bse * scale, rtol=1e-6)
    for res in (ordered, multinomial):
        assert res.llf == pytest.approx(binary.llf, abs=1e-9)
        for which in ("population", "conditional", "unselected"):
            np.testing.assert_allclose(
                res.predict(which=which)[1], binary.predict(which=which), atol=1e-8
            )


def test_rho_held_at_zero_reproduces_statsmodels(mroz):
    working = mroz[mroz["inlf"] == 1]
    res = hs.heckprobit(f"high ~ educ + exper | {SELECTION}", mroz).fit(fix_rho=0)
    probit = smf.probit("high ~ educ + exper", working).fit(disp=0)
    np.testing.assert_allclose(res.params[:3], probit.params, rtol=1e-7)
    np.testing.assert_allclose(res.bse[:3], probit.bse, rtol=1e-6)

    res = hs.heckoprobit(f"band ~ educ + exper | {SELECTION}", mroz).fit(fix_rho=0)
    model = OrderedModel(working["band"], working[["educ", "exper"]])
    ordered = model.fit(method="newton", disp=0)
    np.testing.assert_allclose(res.params[:2], ordered.params[:2], rtol=1e-5)
    np.testing.assert_allclose(res.bse[:2], ordered.bse[:2], rtol=1e-4)
    cuts = model.transform_threshold_params(ordered.params.to_numpy())[1:-1]
    np.testing.assert_allclose(res.params.filter(like="cut"), cuts, rtol=1e-5)


@pytest.mark.parametrize("outcome", MODELS)
def test_recovery_and_predicted_frequencies(outcome):
    drawn = hs.simulate.domains(20_000, 2, outcome=outcome, rho=[0.6, -0.5], seed=3)
    data = drawn.data
    res = MODELS[outcome](drawn.formula, data).fit()
    assert res.params.index.equals(drawn.params.index)
    assert ((res.params - drawn.params) / res.bse).abs().max() < 4
    classes = pd.get_dummies(data["y_full"], dtype=float)
    for which, domain, rows in [
        ("population", None, slice(None)),
        ("conditional", "s1", data["s1"] == 1),
        ("conditional", "s2", data["s2"] == 1),
        ("unselected", "s1", data["s1"] == 0),
    ]:
        predicted = res.predict(which=which, domain=domain)
        if outcome == "binary":
            predicted = pd.DataFrame({0: 1 - predicted, 1: predicted})
        np.testing.assert_allclose(predicted.sum(axis=1), 1, atol=1e-12)
        gaps = (classes - predicted)[rows].groupby(data["z1"] > 0).mean()
        assert gaps.abs().max().max() < 0.025


def test_more_nodes_move_no_estimate():
    drawn = hs.simulate.domains(1200, outcome="multinomial", n_classes=5, rho=0.7, seed=4)
    model = hs.heckmprobit(drawn.formula, drawn.data)
    res = model.fit()
    assert res.params.equals(model.fit().params)
    layout = replace(model.sample.layout, family=replace(model.sample.family, resolution=2))
    model.sample = replace(model.sample, layout=layout)
    finer = model.fit(start_params=res.params)
    assert ((finer.params - res.params) / res.bse).abs().max() < 0.05


@pytest.mark.parametrize("outcome", MODELS)
def test_every_covariance_agrees_in_a_correct_model(outcome):
    drawn = hs.simulate.domains(3000, outcome=outcome, seed=5)
    model = MODELS[outcome](drawn.formula, drawn.data)
    res = model.fit()
    errors, refit = res.bse, partial(model.fit, start_params=res.params)
    robust = refit(cov_type="HC0").bse
    singletons = refit(cov_type="cluster", cov_kwds={"groups": np.arange(3000)})
    np.testing.assert_allclose(singletons.bse, robust * (3000 / 2999) ** 0.5)
    for other in (robust, refit(cov_type="opg").bse, model.fit("twostep").bse):
        np.testing.assert_allclose(other, errors, rtol=0.12)


def test_outcomes_as_booleans_strings_and_categoricals(mroz):
    formula = f"{{}} ~ educ + exper | {SELECTION}".format
    expected = hs.heckprobit(formula("high"), mroz).fit()
    mroz["answer"] = np.where(mroz["high"], "yes", "no")
    for outcome, event in ("wage >= 4", "True"), ("answer", "yes"), ("C(answer)", "yes"):
        res = hs.heckprobit(formula(outcome), mroz).fit()
        assert_same_fit(res, expected)
        assert f"The event is {event}" in res.summary().as_text()

    names = ["low", "middle", "high", "top"]
    mroz["name"] = np.array(names)[mroz["band"]]
    with pytest.raises(hs.HeckselectError, match="ordered categorical"):
        hs.heckoprobit(formula("name"), mroz)
    mroz["name"] = pd.Categorical(mroz["name"], names, ordered=True)
    res = hs.heckoprobit(formula("name"), mroz).fit()
    assert_same_fit(res, hs.heckoprobit(formula("band"), mroz).fit())
    assert list(res.predict(mroz.head()).columns) == names
    np.testing.assert_allclose(res.resid.dropna().sum(axis=1), 0, atol=1e-12)


def test_multinomial_names_and_base():
    drawn = hs.simulate.domains(1500, 2, outcome="multinomial", seed=6)
    data = drawn.data.assign(y=lambda d: d["y"].map({0: "bus", 1: "car", 2: "walk"}))
    res = hs.heckmprobit(drawn.formula, data).fit()
    assert (
        res.params.index[0] == "outcome[car].Intercept" and res.params.index[-1] == "rho[s2,walk]"
    )
    data["y"] = pd.Categorical(data["y"], ["walk", "bus", "car"])
    other = hs.heckmprobit(drawn.formula, data).fit()
    assert other.llf == pytest.approx(res.llf, abs=1e-3)
    predicted = res.predict(which="conditional")
    np.testing.assert_allclose(
        other.predict(which="conditional")[predicted.columns], predicted, atol=1e-4
    )
    assert other.params["rho[s1,bus]"] == pytest.approx(
        -res.params.filter(like="rho[s1").sum(), abs=1e-4
    )


@pytest.mark.parametrize("outcome", MODELS)
def test_separation_by_a_regressor_is_refused(outcome):
    data = hs.simulate.domains(400, seed=7).data
    data["y"] = np.digitize(data["x1"], [0] if outcome == "binary" else [-0.5, 0.5])
    with pytest.raises(hs.HeckselectError, match="separation in the outcome equation.*`x1`"):
        MODELS[outcome](
            "y ~ x1 + x2 | s ~ x1 + x2 + z1", data.assign(y=data["y"].where(data["s"] == 1))
        ).fit()


@pytest.mark.parametrize("outcome", MODELS)
def test_a_dummy_with_one_outcome_is_named(outcome):
    data = hs.simulate.domains(600, outcome=outcome, seed=8).data
    data["rare"] = 1 * ((data["y"] == data["y"].max()) & (data.index < 80))
    with pytest.warns(hs.BoundaryWarning, match=r"No finite estimate.*\.rare`"):
        res = MODELS[outcome]("y ~ x1 + x2 + rare | s ~ x1 + x2 + z1", data).fit()
    assert res.converged and all(name.endswith("rare") for name in res.flags)
    assert res.bse.drop(list(res.flags)).between(0, 1).all()


@pytest.mark.parametrize("outcome", MODELS)
def test_rho_at_its_bound_is_named(outcome):
    drawn = hs.simulate.domains(300, outcome=outcome, rho=0.999999, seed=9)
    with pytest.warns(hs.BoundaryWarning, match="Boundary solution.*rho"):
        res = MODELS[outcome](drawn.formula, drawn.data).fit()
    assert res.converged and res.bse.filter(like="rho").isna().all()


def test_an_empty_class_is_named(mroz):
    mroz["band"] = pd.Categorical(mroz["band"], [0, 1, 2, 3, 4], ordered=True)
    for build in (hs.heckoprobit, hs.heckmprobit):
        with pytest.raises(hs.HeckselectError, match="empty class.*`4`"):
            build(f"band ~ educ | {SELECTION}", mroz)
