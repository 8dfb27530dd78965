"""Averages, effects by group, functions of the parameters, influence and the caller's bootstrap."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pandas.testing import assert_frame_equal
from scipy.stats import norm
from surveys import DESIGN, FORMULA, design_variance, survey

import heckselect as hs

DATA, BINARY = survey(), survey("binary")
PREVALENCE = hs.heckprobit(FORMULA, BINARY, weights="w").fit("mle", "survey", DESIGN)


def prevalence_terms(res, data, is_inside):
    """Each row's influence on a weighted mean of Φ(x'β), by its own calculus."""
    x = sm.add_constant(data[["x1", "x2"]]).to_numpy()
    f, shares = x @ res.params.iloc[:3], data["w"] * is_inside / (data["w"] * is_inside).sum()
    mean = shares @ norm.cdf(f)
    return mean, shares * (norm.cdf(f) - mean) + res.influence().iloc[:, :3] @ (
        shares * norm.pdf(f) @ x
    )


@pytest.mark.parametrize("by", ["g", "s", ["stratum", "psu"]])
def test_a_subgroups_prevalence_keeps_the_whole_design(by):
    table = PREVALENCE.average(by=by)
    for name, group in list(BINARY.groupby(by))[:3]:
        mean, terms = prevalence_terms(PREVALENCE, BINARY, BINARY.index.isin(group.index))
        expected = mean, design_variance(terms, BINARY).item() ** 0.5
        np.testing.assert_allclose(table.loc[name].iloc[:2], expected, 1e-5)
    assert list(table) == list(PREVALENCE.ancillary) and table["lower"].between(0, 1).all()


@pytest.mark.parametrize("by", ["g", "s", ["stratum", "psu"]])
def test_a_subgroups_own_rows_give_its_prevalence(by, monkeypatch):
    # The usual step magnifies the processor's rounding, and a tiny p-value does so again.
    monkeypatch.setattr("heckselect.postestimation.delta._FORWARD_STEP", 0.01)
    table = PREVALENCE.average(by=by)
    for name, group in list(BINARY.groupby(by))[:3]:
        np.testing.assert_allclose(PREVALENCE.average(data=group).iloc[0], table.loc[name], 1e-9)


def test_the_error_of_a_mean_counts_the_covariates(tmp_path):
    res = hs.heckman(FORMULA, DATA).fit("mle")
    at_means = res.get_prediction(DATA[["x1", "x2"]].mean()).se.item()
    expected = np.sqrt(at_means**2 + res.predict().var(ddof=0) / len(DATA))
    assert res.average()["std_err"].item() == pytest.approx(expected)
    res.save(tmp_path / "fit")
    assert_frame_equal(hs.load(tmp_path / "fit").average(data=DATA), res.average())


@pytest.mark.parametrize(
    ("build", "outcome"), [(hs.heckman, "continuous"), (hs.heckoprobit, "ordered")]
)
def test_values_are_the_means_of_predictions(build, outcome):
    data = survey(outcome, n_domains=2)
    res = build("y ~ x1 * g | s1 + s2 ~ x1 + z1", data, weights="w").fit("sequential")
    table = res.average("conditional", by="k", at={"x1": [0, 2], "g": "west"})
    for (k, x1), part in table.groupby(level=[0, 1]):
        rows = data[data["k"] == k].assign(x1=x1, g="west")
        expected = np.average(res.predict(rows, "conditional"), weights=rows["w"], axis=0)
        np.testing.assert_allclose(part["estimate"], expected)


def test_weights_order_and_arrays():
    def table(data, **options):
        return (
            hs.heckprobit(FORMULA, data, **options).fit("mle", "HC0").average(by="g", at={"x1": 1})
        )

    expected = table(BINARY.loc[BINARY.index.repeat(BINARY["k"])])
    assert_frame_equal(table(BINARY[::-1], freq_weights="k"), expected, rtol=1e-5)
    z = sm.add_constant(BINARY[["x1", "x2", "z1"]])
    res = hs.HeckmanProbit(BINARY["y"], z.iloc[:, :3], BINARY["s"], z, freq_weights=BINARY["k"])
    assert_frame_equal(
        res.fit("mle", "HC0").average(by=BINARY["g"], at={"x1": 1}), expected, rtol=1e-5
    )


def test_a_missing_label_is_a_group_and_categories_keep_their_order():
    groups = pd.Categorical(DATA["g"].where(DATA["g"] != "south"), ["west", "east", "north"])
    index = hs.heckman(FORMULA, DATA.assign(h=groups)).fit().average(by="h").index
    assert index[:2].tolist() == ["west", "north"] and pd.isna(index[2])


@pytest.mark.parametrize("at", ["overall", "mean", "median", {"x2": 1}])
def test_effects_by_group_are_those_of_each_groups_rows(at):
    res = hs.heckprobit("y ~ x1 * C(k) + x2 | s ~ x1 + z1", BINARY, weights="w").fit()
    table = res.get_margeff("conditional", at, by="g").summary_frame()
    for name, rows in BINARY.groupby("g"):
        assert_frame_equal(
            table.loc[name],
            res.get_margeff("conditional", at, data=rows, weights="w").summary_frame(),
        )


def test_dask_gives_the_same():
    formula, data = "y ~ x1 + g + I(x2 > 1) | s ~ x1 + k + z1", BINARY.sort_values(["g", "x2"])
    data = data.reset_index(drop=True).assign(a=lambda d: d.index % 40, b=lambda d: d.index % 53)
    frame = dd.from_pandas(data, npartitions=3)
    local, spread = (hs.heckprobit(formula, own, weights="w") for own in (data, frame))
    keywords = {"survey": DESIGN, "cluster": {"groups": ["a", "b"]}}
    for cov_type in ("cluster", "survey"):
        expected, res = (own.fit("mle", cov_type, keywords[cov_type]) for own in (local, spread))
        assert_frame_equal(res.cov_params(), expected.cov_params(), rtol=1e-5)
    plain = {"rtol": 1e-5, "check_index_type": False}
    assert_frame_equal(res.average(by=["g", "k"]), expected.average(by=["g", "k"]), **plain)
    effects = (
        own.get_margeff("conditional", "mean", by="k").summary_frame() for own in (res, expected)
    )
    assert_frame_equal(*effects, **plain)
    effects = (own.get_margeff().summary_frame() for own in (res, expected))
    assert_frame_equal(*effects, **plain)
    assert_frame_equal(
        res.get_prediction().summary_frame().compute(),
        expected.get_prediction().summary_frame(),
        **plain,
    )
    assert_frame_equal(res.influence().compute(), expected.influence(), atol=1e-8)
    elsewhere = data.assign(x1=data["x1"] + 1)
    averages = (
        expected.average(data=own, weights="w") for own in (dd.from_pandas(elsewhere, 2), elsewhere)
    )
    assert_frame_equal(*averages, **plain)
    completed = res.impute(1)[0].compute()
    assert completed["y"].notna().all() and completed["y"][data["s"] == 1].equals(
        data["y"].dropna()
    )


def test_nlcom_is_the_delta_method():
    res = hs.heckman(FORMULA, DATA).fit()
    table = res.nlcom(
        lambda b: {"lambda": b["rho"] * b["sigma"], "ratio": b["outcome.x1"] / b["outcome.x2"]}
    )
    np.testing.assert_allclose(table.loc["lambda"], res.ancillary.loc["lambda"], 1e-6)
    top, bottom = res.params.iloc[1:3]
    slopes = np.array([1 / bottom, -top / bottom**2])
    assert table.loc["ratio", "std_err"] ** 2 == pytest.approx(
        slopes @ res.cov_params().iloc[1:3, 1:3] @ slopes
    )


def test_nlcom_keeps_its_digits_for_a_cubic_in_years():
    data = DATA.assign(t=2000 + 3 * DATA["x2"])
    res = hs.heckman("y ~ t + I(t**2) + I(t**3) | s ~ x1 + z1", data).fit()
    found = res.nlcom(lambda b: np.polyval(b.iloc[:4][::-1], 2001))["std_err"].item()
    assert found == pytest.approx(res.get_prediction({"t": 2001}).se.item(), rel=1e-2)


def test_with_no_exclusion_functions_get_profile_intervals():
    res = hs.heckman("y ~ x1 + x2 | s ~ x1 + x2", DATA).fit()
    expected, wald = res.conf_int().iloc[0], res.model.fit("mle").conf_int().iloc[0]
    width = np.ptp(expected)
    assert np.abs(expected - wald).max() > 0.1 * width
    for table in (res.nlcom(lambda b: b.iloc[0]), res.average(at={"x1": 0, "x2": 0})):
        np.testing.assert_allclose(table[["lower", "upper"]].iloc[0], expected, atol=0.03 * width)


@pytest.mark.parametrize("method", ["mle", "twostep"])
def test_influence_is_the_effect_of_leaving_a_row_out(method):
    res = hs.heckman(FORMULA, DATA, weights="w").fit(method)
    table = res.influence()
    np.testing.assert_allclose(table.T @ table, res.cov_params(), atol=1e-12)
    for row in (0, 1, 2):
        without = hs.heckman(FORMULA, DATA.drop(index=row), weights="w").fit(method)
        np.testing.assert_allclose(
            table.loc[row], res.params - without.params, atol=0.03 * table.loc[row].abs().max()
        )


@pytest.mark.parametrize("keywords", [{}, {"groups": np.arange(len(DATA)) // 9}])
def test_a_replicate_is_the_fit_to_its_own_rows(keywords):
    res = hs.heckman(FORMULA, DATA, weights="w").fit("twostep")

    def gaps(r):
        again = hs.heckman(FORMULA, r.model.data, weights=r.model.weights).fit("twostep")
        return [
            (r.params - again.params).abs().max(),
            (r.resid - again.resid).abs().max(),
            r.average()["estimate"].item() - np.average(again.predict(), weights=r.model.weights),
            r.predict(exponentiate=True).mean() - again.predict(exponentiate=True).mean(),
        ]

    _, replicates = res.bootstrap(gaps, 3, return_replicates=True, **keywords)
    assert replicates.abs().to_numpy().max() < 1e-6
    drawn = res.model.fit("twostep", "bootstrap", keywords | {"reps": 20, "seed": 3})
    np.testing.assert_allclose(
        res.bootstrap(lambda r: r.params, 20, 3, **keywords)["std_err"], drawn.bse
    )


@pytest.mark.parametrize("keywords", [DESIGN | {"fpc": 0.5}, {"strata": "stratum"}])
def test_the_bootstrap_follows_a_surveys_design(keywords):
    res = hs.heckman(FORMULA, DATA, weights="w").fit("twostep", "survey", keywords)
    table = res.bootstrap(lambda r: r.average(), 200, n_jobs=1, progress=False)
    np.testing.assert_allclose(table["std_err"], res.average()["std_err"], 0.17)


def test_a_profile_has_the_errors_and_averages_of_fits_with_rho_held():
    curve = PREVALENCE.profile_rho([-0.4, 0.5])
    for rho in (-0.4, 0.5):
        held = PREVALENCE.model.fit("mle", "survey", DESIGN, fix_rho=rho)
        np.testing.assert_allclose(curve.std_err.loc[rho], held.bse, 1e-5)
        np.testing.assert_allclose(
            curve.summary_frame().loc[rho, ["lower", "upper"]], held.conf_int(), 1e-5
        )
        assert_frame_equal(curve.average(by="g").loc[rho], held.average(by="g"), rtol=1e-4)
    assert len(hs.plots.profile(curve.average(by="g")).collections) == 3
    assert len(hs.plots.profile(curve.average()).collections) == 1
    assert len(hs.plots.profile(curve, parameter="outcome.x1").collections) == 1


def test_rows_with_no_prediction():
    data = DATA.assign(v=DATA["w"].where(DATA["s"] == 1))
    res = hs.heckman("y ~ x1 + v | s ~ x1 + z1", data).fit()
    with pytest.raises(hs.HeckselectError, match="unselected rows lack `v`"):
        res.average()
    assert res.average(data=data.dropna())["estimate"].item() == pytest.approx(res.predict().mean())
    with pytest.warns(hs.HeckselectWarning, match="leaves out"):
        res.average(data=data.assign(x1=0))


def test_other_rows_after_a_weighted_fit_warn():
    with pytest.warns(hs.HeckselectWarning, match="this average over `data` is not"):
        PREVALENCE.average(data=survey(seed=5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.average(by="h"), "`h` is not a column"),
        (lambda r: r.average(at={"z1": 0}), "Unknown keyword `z1`"),
        (lambda r: r.average(at="mean"), "`at` is a dict"),
        (lambda r: r.average(by=[1, 2]), "has 2 values"),
        (lambda r: r.average(groups="g"), "Unknown keyword `groups`"),
        (lambda r: r.nlcom("rho * 2"), "takes a function"),
        (lambda r: r.nlcom(lambda b: None), "must return a number"),
        (lambda r: r.nlcom(lambda b: np.inf), "not finite"),
        (lambda r: r.bootstrap(lambda own: own.params, reps=1), "`reps`"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(hs.HeckselectError, match=message):
        call(PREVALENCE)


def test_unweighted_rows_for_a_weighted_fit_give_a_warning():
    drawn = hs.simulate.domains(500)
    data = drawn.data.eval("w = exp(x1)")
    res = hs.heckman(drawn.formula, data, weights="w").fit()
    assert "given rows, unweighted" in hs.table(res.get_margeff(data=data)).as_text()
    with pytest.warns(hs.HeckselectWarning, match="The fit is weighted"):
        res.average(data=dd.from_pandas(data, npartitions=2))
    with pytest.raises(hs.HeckselectError, match='`z1` does not enter the "population"'):
        res.get_margeff(variables="z1")
