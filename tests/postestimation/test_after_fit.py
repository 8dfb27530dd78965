"""Intervals, marginal effects, the bootstrap, profiles and diagnostics."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from references import MROZ_FORMULA, reference_model
from scipy import stats
from scipy.special import logit

import heckselect as hs
from heckselect.postestimation.prediction import KINDS, LinearIndices, Target, predict

MODELS = {
    "continuous": hs.heckman,
    "binary": hs.heckprobit,
    "ordered": hs.heckoprobit,
    "multinomial": hs.heckmprobit,
}
FORMULA = "y ~ x1 + I(x1**2) + x2 * d + g | s1 + s2 ~ x1 + x2 + z1 + d"


def sample(outcome, n, seed=20):
    data = hs.simulate.domains(n, 2, outcome=outcome, rho=[0.6, -0.3], seed=seed).data
    rng = np.random.default_rng(seed + 1)
    return data.assign(d=rng.integers(0, 2, n), g=rng.choice(["a", "b", "c"], n))


@pytest.fixture(scope="module", params=MODELS)
def fitted(request):
    data = sample(request.param, 1500)
    return MODELS[request.param](FORMULA, data).fit("mle"), data[:40]


def predict_at(res, params, data, which, domain):
    layout, old = res._parameters.layout, res._indices
    indices = LinearIndices(old.outcome_design, old.selection_design, *layout.split(params)[:2])
    return predict(Target.of(layout, which, domain), indices, params, data, strict=True).to_numpy()


def delta_errors(res, function):
    """The delta method by brute force: every parameter moved in turn."""
    params, steps = res.params.to_numpy(), np.diag(1e-3 * res.bse.to_numpy())
    slopes = np.array(
        [(function(params + s) - function(params - s)).ravel() / (2 * s.sum()) for s in steps]
    )
    return np.sqrt(np.einsum("ia,ij,ja->a", slopes, res.cov_params(), slopes))


@pytest.mark.parametrize("which", KINDS)
def test_prediction_errors(fitted, which):
    res, new = fitted[0], fitted[1][:5]
    domain = None if which in ("population", "linear") else "s2"
    frame = res.get_prediction(new, which, domain).summary_frame()
    np.testing.assert_allclose(frame["mean"], res.predict(new, which, domain), atol=1e-12)
    expected = delta_errors(res, lambda params: predict_at(res, params, new, which, domain))
    np.testing.assert_allclose(np.ravel(frame["mean_se"]), expected, rtol=1e-3)
    assert (frame["mean_ci_lower"] < frame["mean"]).all(axis=None)
    assert (frame["mean"] < frame["mean_ci_upper"]).all(axis=None)
    if which == "selection":
        assert frame["mean_ci_lower"].gt(0).all() and frame["mean_ci_upper"].lt(1).all()


@pytest.mark.parametrize("which", ["population", "conditional", "unselected", "expected"])
def test_marginal_effects_are_changes_in_predictions(fitted, which):
    res, data = fitted[0], fitted[1][:8]
    domain = None if which == "population" else "s1"
    moves = {
        "x1": ({"x1": data["x1"] - 1e-3}, {"x1": data["x1"] + 1e-3}, 2e-3),
        "d": ({"d": 0}, {"d": 1}, 1),
        "g[c]": ({"g": "a"}, {"g": "c"}, 1),
    }
    table = res.get_margeff(which, domain=domain, data=data).summary_frame()
    for name, (low, high, length) in moves.items():
        both = pd.concat([data.assign(**low), data.assign(**high)])

        def effect(params, both=both, length=length):
            values = predict_at(res, params, both, which, domain)
            return np.atleast_1d((values[8:] - values[:8]).mean(axis=0) / length)

        rows = table[table.index.get_level_values("variable") == name]
        np.testing.assert_allclose(rows["estimate"], effect(res.params.to_numpy()), atol=2e-5)
        np.testing.assert_allclose(rows["std_err"], delta_errors(res, effect), rtol=2e-3)


def test_exponentiated_predictions_and_effects_match_simulation(mroz):
    res = hs.heckman("np.log(wage) ~ educ + exper | inlf ~ educ + age + kidslt6", mroz).fit(
        "mle", fix_rho=0.7
    )
    point = pd.DataFrame({"educ": [11.5, 12.5], "exper": 8, "age": 40, "kidslt6": 1})
    f, g = res.predict(point, "linear").to_numpy(), stats.norm.ppf(res.predict(point, "selection"))
    u, e = np.random.default_rng(22).standard_normal((2, 2_000_000, 1))
    wage, works = np.exp(f + res.params["sigma"] * u), g + 0.7 * u + 0.51**0.5 * e > 0
    simulated = {
        "population": wage.mean(axis=0),
        "conditional": wage.mean(axis=0, where=works),
        "unselected": wage.mean(axis=0, where=~works),
        "expected": (wage * works).mean(axis=0),
    }
    at = point.mean().to_dict()
    for which, means in simulated.items():
        np.testing.assert_allclose(res.predict(point, which, exponentiate=True), means, rtol=3e-3)
        held = {k: v for k, v in at.items() if which != "population" or k in ("educ", "exper")}
        effect = res.get_margeff(which, held, exponentiate=True).margeff["educ"]
        assert effect == pytest.approx(means[1] - means[0], rel=0.02)
    with pytest.raises(hs.HeckselectError, match="undoes np.log only"):
        hs.heckman("np.log10(wage) ~ educ | inlf ~ age", mroz).fit("mle").predict(exponentiate=True)


def test_marginal_effects_of_splines_steps_weights_and_arrays(mroz):
    formula = (
        "lwage ~ bs(exper, df=4, upper_bound=46) + I(age > 45) + np.floor(educ)"
        " | inlf ~ exper + nwifeinc + kidslt6"
    )
    res = hs.heckman(formula, mroz, freq_weights=1 + mroz["city"]).fit("mle")
    effects = res.get_margeff()
    assert effects.kinds == {"exper": "derivative", "age": "+1", "educ": "+1"}
    for name, step in ("exper", 1e-6), ("age", 1), ("educ", 1):
        rise = res.predict(mroz.assign(**{name: mroz[name] + step})) - res.predict(mroz)
        assert effects.margeff[name] == pytest.approx(
            np.average(rise / step, weights=1 + mroz["city"]), rel=1e-4
        )
    assert "age (+1)" in effects.summary().as_text() and "educ" in effects._repr_html_()

    res = hs.heckman("lwage ~ educ + city | inlf ~ educ + nwifeinc", mroz).fit("twostep")
    x, z = (mroz.assign(c=1.0)[["c", "educ", last]].to_numpy() for last in ("city", "nwifeinc"))
    arrays = hs.Heckman(mroz["lwage"], x, mroz["inlf"], z).fit("twostep")
    for at in ("overall", "mean"):
        ours, expected = (r.get_margeff("conditional", at).summary_frame() for r in (arrays, res))
        np.testing.assert_allclose(ours, expected, rtol=1e-6, atol=1e-12)
    probit = smf.probit("inlf ~ educ + nwifeinc", mroz).fit(disp=0).get_margeff()
    np.testing.assert_allclose(res.get_margeff("selection").margeff, probit.margeff, rtol=1e-6)
    np.testing.assert_allclose(
        res.get_margeff("selection").margeff_se, probit.margeff_se, rtol=1e-4
    )
    for options in ({"at": "means"}, {"at": {"agee": 1}}, {"variables": ["x"]}, {"dummy": True}):
        with pytest.raises(hs.HeckselectError, match="Unknown"):
            res.get_margeff(**options)


@pytest.mark.parametrize(
    ("outcome", "method"),
    [("continuous", "mle"), ("continuous", "twostep"), ("binary", "sequential")],
)
def test_delta_method_errors_match_the_bootstrap(outcome, method):
    data = sample(outcome, 2500)
    model, new = MODELS[outcome](FORMULA, data), data[:6]
    res, boot = model.fit(method), model.fit(method, "bootstrap", {"reps": 400, "n_jobs": 1})
    assert boot.params.equals(res.params) and "400 replicates" in " ".join(boot.summary().notes)
    np.testing.assert_allclose(boot.bse, res.bse, rtol=0.15)
    both = pd.concat([new.assign(d=0), new.assign(d=1)])
    draws = np.array(
        [
            predict_at(res, p, both, "conditional", "s1")
            for p in boot.replicates[res.params.index].to_numpy()
        ]
    )
    predicted = res.get_prediction(both, "conditional", "s1")
    errors, spreads = predicted.se, draws.std(axis=0)
    if outcome == "binary":  # on the logit scale, where the intervals are made
        errors, spreads = (
            errors / predicted.predicted / (1 - predicted.predicted),
            logit(draws).std(axis=0),
        )
    np.testing.assert_allclose(errors, spreads, rtol=0.15)
    error = res.get_margeff("conditional", domain="s1", data=new).margeff_se["d"]
    assert error == pytest.approx((draws[:, 6:] - draws[:, :6]).mean(axis=1).std(), rel=0.15)


def test_bootstrap_over_clusters_and_repeated_rows():
    drawn = hs.simulate.domains(600, seed=23)
    expected = hs.heckman(drawn.formula, drawn.data).fit("mle", cov_type="HC0").bse
    copies = drawn.data.loc[drawn.data.index.repeat(4)].rename_axis("person")
    keywords = {"reps": 400, "n_jobs": 1}
    res = hs.heckman(drawn.formula, copies).fit("mle", "bootstrap", keywords | {"groups": "person"})
    np.testing.assert_allclose(res.bse, expected, rtol=0.2)
    res = hs.heckman(drawn.formula, drawn.data, freq_weights=np.full(600, 4)).fit(
        "mle", "bootstrap", keywords
    )
    np.testing.assert_allclose(res.bse, expected / 2, rtol=0.15)


def test_bootstrap_is_seeded(mroz):
    model = hs.heckman(MROZ_FORMULA, mroz)
    serial, parallel, other = (
        model.fit(
            "mle", cov_type="bootstrap", cov_kwds={"reps": 20, "n_jobs": n_jobs, "seed": seed}
        )
        for n_jobs, seed in ((1, 5), (2, 5), (1, 6))
    )
    np.testing.assert_allclose(serial.replicates, parallel.replicates, rtol=1e-10)
    assert not np.allclose(serial.bse, other.bse)


def test_profile(mroz):
    model = hs.heckman(MROZ_FORMULA, mroz)
    profile = model.fit("mle").profile_rho()
    held = model.fit("mle", fix_rho=-0.5)
    np.testing.assert_allclose(profile.table.loc[-0.5], [held.llf, *held.params], rtol=1e-7)
    for bound in profile.conf_int(0.1):
        assert 2 * (model.fit("mle").llf - model.fit("mle", fix_rho=bound).llf) == pytest.approx(
            stats.chi2.isf(0.1, 1)
        )
    sequential = model.fit("twostep").profile_rho([0.4])
    np.testing.assert_allclose(
        sequential.table.iloc[0, 1:], model.fit("sequential", fix_rho=0.4).params, rtol=1e-7
    )
    with pytest.raises(hs.HeckselectError, match="likelihood-based interval needs"):
        sequential.conf_int()
    with pytest.warns(hs.HeckselectWarning, match="another maximum"):
        reference_model("mroz_greene").fit("mle").profile_rho().conf_int()
    model = reference_model("mroz_two_domains")
    row = model.fit("mle").profile_rho([0.2], domain="part").table.iloc[0]
    assert row["llf"] == pytest.approx(model.fit("mle", fix_rho={"part": 0.2}).llf)


def test_diagnostics(mroz):
    res = hs.heckman(MROZ_FORMULA, mroz).fit("twostep", "HC0")
    found, working = res.diagnostics(), mroz[mroz["inlf"] == 1]
    ols = smf.ols(MROZ_FORMULA.split("|")[0], working).fit(cov_type="HC0")
    np.testing.assert_allclose(found.comparison.iloc[:, 2:].T, [ols.params, ols.bse], rtol=1e-6)
    mills = smf.ols(
        "m ~ educ + exper + I(exper**2)", working.assign(m=res.predict(which="mills"))
    ).fit()
    row = found.identification.loc["inlf"]
    assert row["mills_r2"] == pytest.approx(mills.rsquared)
    excluded = [f"selection.{name} = 0" for name in ("nwifeinc", "age", "kidslt6", "kidsge6")]
    assert row["excluded_chi2"] == pytest.approx(res.wald_test(excluded).statistic)
    assert "VIF" in repr(found) and "uncorrected" in found._repr_html_()


def test_diagnostics_of_every_model(fitted):
    res = fitted[0]
    tests = res.diagnostics().tests
    assert tests.loc["Moment test of joint normality", "pvalue"] > 0.001
    pairs = res.params.filter(like="rho").index.to_numpy().reshape(2, -1).T
    expected = res.wald_test([f"{a} = {b}" for a, b in pairs]).statistic
    assert tests.loc["Wald test of equal rho in all domains", "statistic"] == pytest.approx(
        expected
    )


def test_skewed_errors_fail_the_normality_test():
    drawn = hs.simulate.domains(2000, rho=0, seed=24)
    data = drawn.data.assign(y=lambda d: d["y"] + np.random.default_rng(25).exponential(2, 2000))
    tests = hs.heckman(drawn.formula, data).fit("mle").diagnostics().tests
    assert tests.loc["Moment test of joint normality", "pvalue"] < 0.001


@pytest.mark.filterwarnings("ignore::heckselect.NormalityWarning")
def test_the_normality_statistic_is_chi_squared_under_normality():
    """Its mean would be about halved if its variance took the parameters as known."""
    found = []
    for seed in range(150):
        drawn = hs.simulate.domains(2000, rho=0.6, seed=seed)
        tests = hs.heckman(drawn.formula, drawn.data).fit("mle").diagnostics().tests
        found.append(tests.loc["Moment test of joint normality"])
    found = pd.DataFrame(found)
    assert (found["df"] == 5).all()
    assert found["statistic"].mean() == pytest.approx(5, abs=3 * np.sqrt(10 / 150))
    assert stats.kstest(found["pvalue"], "uniform").pvalue > 0.001


def test_derivatives_where_a_column_is_zero(mroz):
    res = hs.heckman(
        "lwage ~ np.log1p(exper) + standardize(educ) | inlf ~ age + kidslt6", mroz
    ).fit("mle")
    assert res.get_margeff(at={"exper": 0}).margeff["exper"] == pytest.approx(res.params.iloc[1])
    assert set(res.get_margeff(at="mean").kinds.values()) == {"derivative"}


def test_effects_that_do_not_exist_are_noted(mroz):
    mroz["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(mroz.index % 40 * 30, "D")
    formula = (
        "lwage ~ sqrt(exper) + day.dt.year + pd.cut(age, [29, 45, 60]) | inlf ~ educ + kidslt6"
    )
    effects = hs.heckman(formula, mroz).fit("mle").get_margeff()
    assert effects.kinds == {"exper": "+1"} and "`day`, `age`" in effects.summary().notes[0]


def test_effects_over_given_rows_take_weights(mroz):
    res = hs.heckman(MROZ_FORMULA, mroz, weights="age").fit("mle")
    expected = res.get_margeff("expected").summary_frame()
    pd.testing.assert_frame_equal(
        res.get_margeff("expected", data=mroz, weights="age").summary_frame(), expected
    )
    assert "unweighted" in repr(res.get_margeff("expected", data=mroz))


def test_a_broken_fit_gives_no_ordinary_table(mroz):
    with pytest.warns(hs.ConvergenceWarning):
        res = hs.heckman(MROZ_FORMULA, mroz).fit("mle", maxiter=1)
    for call in (
        res.get_margeff,
        res.get_prediction,
        res.diagnostics,
        lambda: res.t_test("rho = 0"),
    ):
        with pytest.raises(hs.HeckselectError, match="did not converge"):
            call()
    with pytest.warns(hs.BoundaryWarning):
        res = hs.heckman(MROZ_FORMULA + " + keen", mroz.assign(keen=mroz.index < 8)).fit("mle")
    effects = res.get_margeff("selection")
    assert effects.margeff_se.drop("keen").gt(0).all() and "No finite estimate" in repr(effects)


def test_the_uncorrected_fit_counts_a_row_once():
    drawn = hs.simulate.domains(800, 3, seed=26)
    table = hs.heckman(drawn.formula, drawn.data).fit("mle").compare_uncorrected()
    ols = smf.ols("y ~ x1 + x2", drawn.data).fit(cov_type="HC0")
    np.testing.assert_allclose(table.iloc[:, 2:].T, [ols.params, ols.bse], rtol=1e-6)
