"""A probit per period, and then one regression."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panel_steps import probit, ragged_panel, sandwich, two_stage
from scipy.stats import norm

import heckselect as hs

PLAIN = "y ~ x1 + x2 + female | s ~ x1 + z1"
INSTRUMENTED = "y ~ x1 + x2 + female + [d ~ w1 + w2] | s ~ x1 + z1"


def fitted(formula, data, weights=None, **options):
    return hs.heckpanel(formula, data, "id", "year", weights=weights).fit(**options)


@pytest.fixture(scope="module")
def data():
    return ragged_panel(endogenous=True)


@pytest.fixture(scope="module")
def fit(data):
    return fitted(PLAIN, data)


def with_means(data, varying):
    means = data.groupby("id")[varying].transform("mean").rename(columns="mean({})".format)
    return data.join(means), list(means)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("endogenous", [[], ["d"]])
def test_estimates_are_the_steps_by_statsmodels_and_linearmodels(data, endogenous, weights):
    res = fitted(INSTRUMENTED if endogenous else PLAIN, data, weights)
    excluded = ["z1", "w1", "w2"] if endogenous else ["z1"]
    rows, means = with_means(data, ["x1", "x2", *excluded])
    for year in (2, 3, 4):
        columns = ["x1", "x2", "female", *excluded, *means]
        gamma, mills = probit(rows[rows["year"] == year], "s", columns, weights)
        names = [f"selection.year[{year}]", *(f"selection.year[{year}]:{c}" for c in columns)]
        assert_allclose(res.params[names], gamma, atol=1e-7)
        rows[f"year[{year}]"] = mills.reindex(rows.index, fill_value=0)
    exogenous = ["x1", "x2", "female", *means, "year[2]", "year[3]", "year[4]"]
    expected = (
        two_stage(rows.query("s == 1"), exogenous, endogenous, excluded, weights).fit().params
    )
    ours = res.params.rename(lambda name: name.partition(".")[2].replace("Intercept", "const"))
    ours = ours[~res.params.index.str.startswith("selection")]
    assert_allclose(ours[expected.index], expected, atol=1e-7)
    assert res.flags == {"selection.year[1]": "fixed", "lambda.year[1]": "fixed"}


def test_errors_are_the_clustered_sandwich_of_all_the_steps(data, fit):
    rows, means = with_means(data, ["x1", "z1", "x2"])
    s, y = rows["s"].to_numpy(), rows["y"].fillna(0).to_numpy()
    z = np.c_[np.ones(len(s)), rows[["x1", "z1", "x2", "female", *means]]]
    x, dummies = np.delete(z, 2, axis=1), rows["year"].to_numpy()[:, None] == [2, 3, 4]
    by_period = (dummies[:, :, None] * z[:, None]).reshape(len(s), -1)

    def functions(theta):
        beta, g, sigma, lambdas = theta[:7], by_period @ theta[7:31], theta[31], theta[32:]
        mills, side = dummies * (norm.pdf(g) / norm.cdf(g))[:, None], 2 * s - 1
        v = s * (y - x @ beta - mills @ lambdas)
        of_sigma = v**2 + s * ((mills * (mills + g[:, None])) @ lambdas**2 - sigma**2)
        of_gamma = side * norm.pdf(g) / norm.cdf(side * g)
        return np.c_[x * v[:, None], by_period * of_gamma[:, None], of_sigma, mills * v[:, None]]

    theta, n_entities = fit.params.drop(list(fit.flags)), data["id"].nunique()
    errors = sandwich(functions, theta.to_numpy(), rows["id"])
    assert_allclose(
        fit.bse[theta.index], errors * np.sqrt(n_entities / (n_entities - 1)), rtol=1e-4
    )
    joint = fit.wald_test([f"lambda.year[{year}] = 0" for year in (2, 3, 4)])
    reported = fit.diagnostics().tests.loc["Wald test of no selection (all lambda = 0)"]
    assert (reported["statistic"], reported["df"]) == pytest.approx((joint.statistic, 3))


def test_order_labels_and_units_do_not_matter(data, fit):
    other = data.sort_values("x1").assign(
        id="p" + data["id"].astype(str),
        year=pd.to_datetime((data["year"] + 1990).astype(str), format="%Y"),
        y=1e6 * data["y"],
    )
    res = fitted(PLAIN, other.set_index(["id", "year"]))
    assert "lambda.year[1992-01-01]" in res.params
    assert_allclose(res.tvalues, fit.tvalues, rtol=1e-6)
    ours, expected = (own.get_margeff("conditional") for own in (res, fit))
    assert_allclose(ours.margeff, 1e6 * expected.margeff, rtol=1e-5)
    assert_allclose(ours.margeff_se, 1e6 * expected.margeff_se, rtol=1e-4)


def test_many_blocks_give_the_steps_too():
    data = hs.simulate.panel(25_000, 2, correlated=True).data.sample(frac=1, random_state=0)
    res, (rows, means) = fitted("y ~ x1 | s ~ x1 + z1", data), with_means(data, ["x1", "z1"])
    assert len(res.model.sample.blocks.blocks) > 1
    for year in (1, 2):
        mills = probit(rows[rows["year"] == year], "s", ["x1", "z1", *means])[1]
        rows[f"m{year}"] = mills.reindex(rows.index, fill_value=0)
    steps = two_stage(rows.query("s == 1"), ["x1", *means, "m1", "m2"], [], []).fit()
    assert_allclose(res.params.filter(regex="outcome|lambda"), steps.params, atol=1e-7)
    assert_allclose(res.bse, res.model.fit(cov_type="survey").bse, rtol=1e-8)


def test_year_dummies_and_age_in_a_balanced_panel():
    data = hs.simulate.panel(400, 3, correlated=True).data
    data["age"] = 20 + data["id"] % 30 + data["year"]
    res = fitted("y ~ x1 + age + C(year) | s ~ age + z1 + C(year)", data)
    assert res.params.filter(regex="outcome.mean").index.tolist() == [
        "outcome.mean(z1)",
        "outcome.mean(x1)",
    ]
    assert "no mean of `age`" in " ".join(res.summary().notes)

    trend = fitted("y ~ x1 + age | s ~ age + z1", data)
    assert trend.omitted == tuple(f"selection.year[{year}]:mean(age)" for year in (1, 2, 3))
    assert trend.predict(which="selection").notna().all()
    assert_allclose(trend.predict(which="selection"), res.predict(which="selection"), atol=1e-6)
    assert "age" in trend.get_margeff().margeff
    assert "age" not in trend.get_margeff("selection").margeff


def test_a_slope_for_each_period_is_zero_in_the_other_periods_probits(data):
    res = fitted("y ~ x1 + x2:C(year) | s ~ z1", data)
    assert "selection.year[2]:x2:C(year)[3]" in res.omitted
    conditional = res.predict(which="conditional")
    assert conditional.notna().all()
    assert conditional[data["s"] == 1].mean() == pytest.approx(data["y"].mean())


def test_with_nothing_to_correct_the_slopes_are_those_of_fixed_effects(data):
    data = data.assign(y=data["y_full"] + 0.2 * data["year"], x1=data["x1"] + data["year"], s=1)
    extra = ragged_panel(seed=1).assign(id=lambda rows: -rows["id"], s=0, y=np.nan)
    extra = extra.assign(x1=extra["x1"] + extra["year"], z1=extra["z1"] + 1)
    res = fitted("y ~ x1 + C(year) | s ~ z1", pd.concat([data, extra], ignore_index=True))
    within = pd.get_dummies(data[["y", "x1", "z1", "year"]], columns=["year"], dtype=float)
    within -= within.groupby(data["id"]).transform("mean")
    slopes = np.linalg.lstsq(within[["x1", "year_2", "year_3", "year_4"]], within["y"])[0]
    assert res.compare_uncorrected().loc["x1", "uncorrected"] == pytest.approx(slopes[0], rel=1e-8)


def test_predictions_use_each_rows_own_period_and_hold_the_means(data, fit):
    rows, b = fit.model.data, fit.params
    year = rows[rows["year"] == 3]
    names = ["x1", "z1", "x2", "female", "mean(x1)", "mean(z1)", "mean(x2)"]
    g = (
        b["selection.year[3]"]
        + year[names] @ b[[f"selection.year[3]:{n}" for n in names]].to_numpy()
    )
    expected = fit.predict(year) + b["lambda.year[3]"] * norm.pdf(g) / norm.cdf(g)
    assert_allclose(fit.predict(year, "conditional"), expected)
    assert (fit.predict(which="selection")[rows["year"] == 1] == 1).all()
    assert_allclose(fit.predict(data, "expected"), fit.predict(which="expected"))
    with pytest.warns(hs.HeckselectWarning, match="1 of the fit's 4 periods"):
        fit.predict(data[data["year"] == 3])

    effects = fit.get_margeff("conditional").margeff
    assert effects.index.tolist() == ["x1", "x2", "female", "z1"]
    ends = [fit.predict(rows.assign(x1=rows.x1 + h), "conditional").mean() for h in (-1e-4, 1e-4)]
    assert effects["x1"] == pytest.approx((ends[1] - ends[0]) / 2e-4, rel=1e-6)


def test_the_bootstrap_draws_entities_and_agrees_with_the_formulas(data, fit):
    def statistics(res):
        effect = res.get_margeff("conditional", variables="z1").margeff["z1"]
        return [res.params["outcome.x1"], res.predict().mean(), effect]

    expected = [
        fit.bse["outcome.x1"],
        fit.average()["std_err"].item(),
        fit.get_margeff("conditional").margeff_se["z1"],
    ]
    assert_allclose(fit.bootstrap(statistics, 100, n_jobs=1)["std_err"], expected, rtol=0.2)
    drawn = fit.model.fit(cov_type="bootstrap", cov_kwds={"reps": 100, "n_jobs": 1})
    assert_allclose(drawn.bse[:4], fit.bse[:4], rtol=0.2)
    assert drawn.flags == fit.flags


def test_other_covariances_hold_whole_entities(data, fit):
    by_entity = fit.influence().groupby(data["id"]).sum()
    factor = np.sqrt(len(by_entity) / (len(by_entity) - 1))
    assert_allclose(np.sqrt((by_entity**2).sum()) * factor, fit.bse, atol=1e-10)
    same = [
        {"cov_type": "robust"},
        {"cov_type": "survey"},
        {"cov_type": "cluster", "cov_kwds": {"groups": -data["id"]}},
    ]
    for options in same:
        assert_allclose(fit.model.fit(**options).bse, fit.bse, atol=1e-10)
    assert "60 clusters" in str(fit.model.fit(cov_kwds={"groups": "region"}).summary())
    for options in (
        {"cov_kwds": {"groups": "year"}},
        {"cov_type": "survey", "cov_kwds": {"psu": "s"}},
    ):
        with pytest.raises(hs.HeckselectError, match="split the rows of an entity"):
            fit.model.fit(**options)
    with pytest.raises(hs.HeckselectError, match="split the rows of an entity"):
        fit.bootstrap(lambda r: r.params, groups="year")


def test_a_saved_fit_is_whole(data, tmp_path):
    res = fitted("y ~ np.exp(x1) + C(year) + [d ~ w1 + w2] | s ~ x2 + z1", data)
    res.save(tmp_path / "fit.heck")
    for copy in (hs.load(tmp_path / "fit.heck"), pickle.loads(pickle.dumps(res))):
        assert copy.summary() == res.summary()
        assert_allclose(copy.predict(data, "conditional"), res.predict(which="conditional"))
        effects = copy.get_margeff("expected", data=data), res.get_margeff("expected")
        assert_allclose(*(own.margeff_se for own in effects), rtol=1e-6)


def test_dask_gives_the_same(data):
    frame = dd.from_pandas(data.sort_index(), npartitions=2)
    res, expected = fitted(INSTRUMENTED, frame, "w"), fitted(INSTRUMENTED, data, "w")
    assert_allclose(res.tidy().iloc[:, 4:6], expected.tidy().iloc[:, 4:6], atol=1e-7)
    assert_allclose(res.average("conditional"), expected.average("conditional"), rtol=1e-6)
    with pytest.warns(hs.HeckselectWarning, match="lacks the means"):
        # As from one file for each wave, the partitions repeat their labels.
        repeating = frame.reset_index(drop=True)
        predicted = repeating.assign(mean=res.predict(repeating)).compute()["mean"]
        by_entity = res.predict(dd.from_pandas(data.set_index("id"), 2, sort=False)).compute()
    assert_allclose(by_entity, expected.predict(), rtol=1e-6)
    assert_allclose(predicted, expected.predict().sort_index(), rtol=1e-6)
    assert_allclose(res.influence().compute().loc[data.index], expected.influence(), atol=1e-7)


def test_a_period_with_nobody_selected_still_counts_in_the_means(data):
    is_early = data["year"] < 4
    res = fitted(PLAIN, data.assign(s=data["s"] * is_early, y=data["y"].where(is_early)))
    assert res.flags["lambda.year[4]"] == "fixed"
    assert res.predict(which="selection")[data["year"] == 4].max() < 1e-20


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        (PLAIN, lambda d: pd.concat([d, d.query("id == 7").head(1)]), "repeated on 1 row.*id = 7"),
        (PLAIN, lambda d: d.assign(id=d.id.where(d.id != 7)), "entity `id` is missing"),
        (PLAIN, lambda d: d.assign(year=d.year.where(d.id != 7)), "time `year` is missing"),
        (PLAIN, lambda d: d.assign(id=range(len(d))), "no panel"),
        (PLAIN, lambda d: d.drop(columns="year"), "`year` is not a column"),
        (PLAIN, lambda d: d.assign(x2=d.x2.where(d.s == 1)), "`x2` is missing on unselected"),
        (
            PLAIN,
            lambda d: d.assign(s=d.year < 3, y=d.y_full.where(d.year < 3)),
            "No `year` has both",
        ),
        (PLAIN, lambda d: d.assign(z1=d.z1.where(d.year != 3, d.s)), r"probit of `year\[3\]`"),
        ("y ~ x1 | s ~ z1 + C(id)", lambda d: d, r"Remove `C\(id\)`"),
        ("y ~ x1 + re(region) | s ~ z1", lambda d: d, "`re` term cannot be used"),
        ("y ~ x1 | s + female ~ z1", lambda d: d.assign(y=d.y_full), "one 0/1 selection"),
    ],
)
def test_data_that_are_refused(data, formula, change, message):
    with pytest.raises(hs.HeckselectError, match=message):
        fitted(formula, change(data))


def test_options_that_are_refused(data, fit):
    for option in ("freq_weights", "reference", "copula", "likelihood"):
        with pytest.raises(hs.HeckselectError, match=option):
            hs.heckpanel(PLAIN, data, "id", "year", **{option: "w"})
    with pytest.raises(hs.HeckselectError, match="names of two columns"):
        hs.heckpanel(PLAIN, data)
    options = {"method": "mle", "cov_type": "nonrobust", "fix_rho": 0, "points": 8, "series": 2}
    for name, value in options.items():
        with pytest.raises(hs.HeckselectError, match=f'`{name}`|"{value}"'):
            fit.model.fit(**{name: value})
    for method in (fit.impute, fit.profile_rho, fit.quantile_residuals):
        with pytest.raises(hs.HeckselectError, match="a panel"):
            method()
    with pytest.raises(hs.HeckselectError, match='effects="random"'):
        fit.predict(exponentiate=True)
    assert not hasattr(fit, "first_stage")


@pytest.mark.filterwarnings("ignore::heckselect.BoundaryWarning")
def test_entity_dummies_in_a_probit_point_here():
    data = hs.simulate.panel(40, 6).data
    with pytest.warns(hs.HeckselectWarning, match=r"`C\(id\)` has 40 levels.*heckpanel"):
        hs.heckman("y ~ x1 | s ~ x1 + z1 + C(id)", data).fit()
