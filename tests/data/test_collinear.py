"""A collinear column is omitted and named. One that is only nearly so never is."""

import dask
import numpy as np
import pandas as pd
import pytest
from comparisons import assert_same_fit
from input_cases import MODELS, partitioned

import heckselect as hs
from heckselect.storage.checks import RefusedError, check_state
from heckselect.storage.record import record_to_state

SELECTION = "s ~ x1 + z1"


def sample(n=900, outcome="continuous"):
    data = hs.simulate.domains(n, outcome=outcome, rho=0.3, seed=60).data
    rng = np.random.default_rng(61)
    data["f"], data["k"] = rng.integers(0, 2, n), rng.integers(0, 4, n)
    data["year"] = 2015 + rng.integers(0, 6, n)
    return data.assign(m=1 - data["f"], never=(1 - data["s"]) * (data["k"] == 0), const=1.0)


@pytest.fixture
def data():
    return sample()


def fit_omitting(model, message="is omitted", method="mle", **options):
    with pytest.warns(hs.HeckselectWarning, match=message):
        return model.fit(method, **options)


def assert_same_predictions(res, expected, data=None):
    for which in ("population", "conditional", "selection"):
        ours, theirs = (r.get_prediction(data, which).summary_frame() for r in (res, expected))
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("outcome", MODELS)
def test_every_dummy(outcome, tmp_path):
    data, build = sample(outcome=outcome), MODELS[outcome][0]
    message = "In the outcome equation, `m` is omitted because it is collinear with `.*`, `f` on"
    with pytest.warns(hs.HeckselectWarning, match="selection equation, `m` is omitted"):
        res = fit_omitting(build(f"y ~ f + m + x1 | {SELECTION} + f + m", data), message)
    expected = build(f"y ~ f + x1 | {SELECTION} + f", data).fit("mle")
    assert_same_fit(res, expected)
    assert_same_predictions(res, expected)
    assert res.params.index.equals(expected.params.index) and expected.omitted == ()
    equations = ["outcome[1]", "outcome[2]"] if outcome == "multinomial" else ["outcome"]
    assert res.omitted == (*(f"{name}.m" for name in equations), "selection.m")

    res.save(tmp_path / "m")
    new = data[:4].assign(f=[0, 1, 1, 0], m=[1, 0, 1, 0])
    for own in (res, hs.load(tmp_path / "m")):
        assert own.omitted == res.omitted and "`m` is omitted" in " ".join(own.summary().notes)
        assert_same_predictions(own, expected, new[:2])
        for which in ("population", "selection"):
            assert own.predict(new, which)[2:].isna().all(axis=None)
            assert own.get_prediction(new, which).se[2:].isna().all(axis=None)
        effects = own.get_margeff("conditional", data=data)
        others = expected.get_margeff("conditional", variables=["x1", "z1"])
        pd.testing.assert_frame_equal(effects.summary_frame(), others.summary_frame(), rtol=1e-5)
        assert "`f`, `m`: moving it alone needs" in " ".join(effects.summary().notes)


@pytest.mark.parametrize("outcome", ["continuous", "ordered"])
@pytest.mark.parametrize("read", [pd.DataFrame.copy, pd.DataFrame.to_numpy])
def test_arrays(outcome, read, tmp_path):
    data, build = sample(outcome=outcome), MODELS[outcome][1]
    x, z = ["const", "f", "m", "x1"], ["const", "f", "m", "x1", "z1"]
    res = fit_omitting(build(data["y"], read(data[x]), data["s"], read(data[z])))
    expected = MODELS[outcome][0]("y ~ f + x1 | s ~ f + x1 + z1", data).fit("mle")
    assert_same_fit(res, expected)
    assert res.diagnostics().identification["excluded_df"].item() == 1
    res.save(tmp_path / "m")
    pair, broken = ((read(d[x]), read(d[z])) for d in (data, data.assign(m=1)))
    for own in (res, hs.load(tmp_path / "m")):
        predicted = own.predict(broken, "conditional")
        np.testing.assert_allclose(
            predicted, expected.predict(which="conditional").where(data["f"] == 0, axis=0)
        )
        np.testing.assert_allclose(
            own.get_margeff("conditional", data=pair).summary_frame(),
            expected.get_margeff("conditional", variables=["x1", "z1"]).summary_frame(),
            rtol=1e-5,
            atol=1e-9,
        )


@pytest.mark.parametrize("method", ["mle", "twostep"])
@pytest.mark.parametrize("empty", [(0, 0), (0, 1), (3, 0), (3, 1)])
def test_an_empty_cell(data, empty, method):
    data["cell"] = 2 * data["k"] + data["f"]
    is_in_cell = (data["k"] == empty[0]) & (data["f"] == empty[1])
    res = fit_omitting(
        hs.heckman(f"y ~ x1 + C(k) * C(f) | {SELECTION}", data[~is_in_cell]), method=method
    )
    expected = hs.heckman(f"y ~ x1 + C(cell) | {SELECTION}", data[~is_in_cell]).fit(method)
    assert res.llf == pytest.approx(expected.llf, abs=1e-8) and len(res.omitted) == 1
    assert_same_predictions(res, expected)
    assert res.predict(data).isna().equals(is_in_cell)
    assert res.predict(data, "selection").notna().all()
    assert list(res.get_margeff().margeff.index) == ["x1"]
    with pytest.raises(hs.HeckselectError, match="`f`: moving it alone"):
        res.get_margeff(variables="f")
    assert res.get_margeff(at={"k": 1}, variables="f").margeff_se.item() > 0


def test_hundreds_of_empty_cells_are_found_at_once(monkeypatch):
    data = sample(3000).assign(a=lambda d: d.index % 20, b=lambda d: (d["a"] + d["f"]) % 20)
    builds, build = [], hs.models.base.build_sample
    monkeypatch.setattr(
        hs.models.base, "build_sample", lambda *a, **k: builds.append(1) or build(*a, **k)
    )
    res = fit_omitting(hs.heckman(f"y ~ C(a) * C(b) | {SELECTION}", data), "lists 355 more")
    assert len(builds) == 2 and len(res.omitted) == 360
    assert_same_predictions(res, hs.heckman(f"y ~ C(2 * a + f) | {SELECTION}", data).fit("mle"))


@pytest.mark.parametrize("kind", [float, bool])
def test_a_dummy_that_is_never_selected(data, kind):
    data = data.astype({"never": kind})
    res = fit_omitting(hs.heckman(f"y ~ never + x1 | {SELECTION}", data), "`never.* selected rows")
    expected = hs.heckman(f"y ~ x1 | {SELECTION}", data).fit("mle")
    assert_same_fit(res, expected)
    with dask.config.set(scheduler="sync"):
        in_parts = fit_omitting(hs.heckman(f"y ~ never + x1 | {SELECTION}", partitioned(data)))
    assert in_parts.omitted == res.omitted
    for predicted in (res.predict(), res.predict(data), in_parts.predict(data)):
        np.testing.assert_allclose(predicted, expected.predict().mask(data["never"] == 1))
    assert res.get_margeff().margeff.to_dict() == pytest.approx({"x1": res.params["outcome.x1"]})
    with pytest.raises(
        hs.HeckselectError, match="`never` is .* no selected row has.*cannot be averaged"
    ):
        res.get_margeff("conditional")


def test_a_factor_with_one_level_on_the_selected_rows(data):
    data["g"] = np.where(data["never"], "b", "a")
    res = fit_omitting(hs.heckman(f"y ~ g + x1 | {SELECTION}", data), "collinear with `Intercept`")
    assert res.omitted == ("outcome.g[a]",) and res.predict().isna().equals(data["g"] == "b")


@pytest.mark.filterwarnings("ignore:An equation has . coefficients")
def test_nested_factors_in_dask_and_in_a_large_sample():
    data = sample(60_000).assign(half=lambda d: d["k"] // 2, w=lambda d: 1 + d["x2"] ** 2)
    formula = "y ~ C(k) + C(half) + x1 | s ~ C(k) + half + z1 + x1"
    expected = hs.heckman("y ~ C(k) + x1 | s ~ C(k) + z1 + x1", data, weights="w")
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "year"}}
    new = data[:50].assign(half=0)
    with dask.config.set(scheduler="sync"):
        for frame in (data, partitioned(data)):
            res = fit_omitting(hs.heckman(formula, frame, weights="w"), **options)
            assert res.omitted == ("outcome.C(half)[T.1]", "selection.half")
            assert_same_fit(res, expected.fit("mle", **options), 1e-5)
            assert res.predict(partitioned(new)).compute().isna().equals(new["k"] > 1)


def test_units_and_row_order_do_not_change_what_is_omitted(data):
    rng = np.random.default_rng(62)
    for _ in range(10):
        a, b, c = 10 ** rng.uniform(-9, 9, 3)
        scaled = data.sample(frac=1, random_state=rng).assign(
            u=a * data["x1"], v=b * data["x2"], total=c * (3 + data["x1"] - 0.1 * data["x2"])
        )
        res = fit_omitting(hs.heckman(f"y ~ u + v + total + f | {SELECTION}", scaled))
        assert res.omitted == ("outcome.total",) and res.predict().notna().all()
        assert res.predict(scaled.assign(v=scaled["v"] + 1e-6 * b)).isna().all()


def powers(name, degree):
    return " + ".join(f"I({name}**{d})" for d in range(1, degree + 1))


def test_a_cubic_in_calendar_year_is_fitted_beside_an_omitted_column(data):
    res, expected = (
        fit_omitting(
            hs.heckman(f"y ~ {powers(year, 3)} + f + m | {SELECTION}", data),
            "`m` is omitted because it is collinear with `Intercept`, `f` on",
        )
        for year in ("year", "(year - 2017)")
    )
    assert res.omitted == ("outcome.m",)
    np.testing.assert_allclose(res.predict(), expected.predict(), atol=1e-5)


@pytest.mark.parametrize(
    "terms",
    [
        powers("year", 4),
        powers("year", 5),
        f"{powers('year', 3)} + I(year**7)",
        f"f + m + {powers('year', 4)}",
        powers("(1.7e9 + 10 * x1)", 2),
        powers("(2e5 + x1)", 3),
        "I(1e12 + x1)",
        "x1 + I(x1 + 1e-12 * x2)",
    ],
)
def test_a_column_that_is_collinear_only_through_rounding_is_refused(data, terms):
    for formula in (f"y ~ {terms} | {SELECTION}", f"y ~ x1 | s ~ z1 + {terms}"):
        with pytest.raises(hs.HeckselectError, match="nearly collinear.*centre"):
            hs.heckman(formula, data)


def test_columns_that_rounding_keeps_apart_are_fitted(data):
    total = data["x1"] + data["x2"]
    for rounded in (total.astype("float32"), total.round(6)):
        res = hs.heckman(f"y ~ x1 + x2 + t | {SELECTION}", data.assign(t=rounded)).fit("mle")
        assert res.omitted == () and "outcome.t" in res.params
    assert hs.heckman(f"y ~ {powers('center(year)', 5)} | {SELECTION}", data).fit().omitted == ()


def test_the_square_of_two_years_is_omitted_and_has_no_derivative(data):
    data["year"] = 2019 + data["f"]
    res = fit_omitting(hs.heckman(f"y ~ x1 + year + I(year**2) | {SELECTION}", data))
    assert res.predict(data[:3].assign(year=[2019, 2020, 2021])).isna().tolist() == [0, 0, 1]
    assert list(res.get_margeff().margeff.index) == ["x1"]


def test_an_effect_that_keeps_the_dependence_is_given(data):
    res = fit_omitting(hs.heckman(f"y ~ x1 + x2 + I(x1 + x2) | {SELECTION}", data))
    expected = hs.heckman(f"y ~ x1 + x2 | {SELECTION}", data).fit("mle")
    ours, theirs = (r.get_margeff("conditional").summary_frame() for r in (res, expected))
    pd.testing.assert_frame_equal(ours, theirs)


def test_a_hypothesis_on_an_omitted_column():
    data = hs.simulate.domains(900, 2, seed=63).data
    res = fit_omitting(hs.heckman("y ~ x1 + I(2 * x1) | s1 + s2 ~ z1 + I(-z1)", data))
    assert res.omitted == ("outcome.I(2 * x1)", "selection[s1].I(-z1)", "selection[s2].I(-z1)")
    for test in (res.t_test, res.wald_test, res.f_test):
        for given in (
            "outcome.I(2*x1) = outcome.x1",
            ["selection[s2].I(-z1)"],
            {res.omitted[0]: 0},
        ):
            with pytest.raises(hs.HeckselectError, match=r"I\(.*` was omitted"):
                test(given)
    assert res.t_test("outcome.x1").effect == res.params["outcome.x1"]


def test_an_omitted_column_is_no_excluded_variable(data):
    x, z = data[["const", "x1", "f"]], data[["const", "x1", "f", "m"]]
    for model in (
        hs.heckman("y ~ x1 + f | s ~ x1 + f + m", data),
        hs.heckman("y ~ x1 + f + m | s ~ x1 + m", data),
        hs.Heckman(data["y"], x, data["s"], z),
    ):
        res = fit_omitting(model, method=None)
        assert res.method == "mle" and "rests on normality" in " ".join(res.summary().notes)


def test_what_is_still_refused(data):
    data["exact"] = (data["x1"] + data["f"]).where(data["s"] == 1)
    for formula, message in {
        "exact ~ x1 + f + m": "an exact function of `x1`, `f`",
        "const ~ f + m": "`const` is constant",
        "y ~ 0 + never": "every column is zero",
    }.items():
        with pytest.raises(hs.HeckselectError, match=message):
            hs.heckman(f"{formula} | {SELECTION}", data)


@pytest.mark.parametrize(
    "damage", [{"positions": (9,)}, {"names": ()}, {"weights": np.zeros((1, 5))}]
)
def test_a_damaged_omission_is_refused(data, damage):
    state = record_to_state(fit_omitting(hs.heckman(f"y ~ f + m | {SELECTION}", data))._record())
    check_state(state)
    state["designs"][0]["omission"] |= damage
    with pytest.raises(RefusedError, match="omitted columns"):
        check_state(state)


def test_networks(data, tmp_path):
    nn = pytest.importorskip("torch").nn
    options = {"folds": 2, "epochs": 300, "patience": 1}
    model = hs.heckneural(f"y ~ x1 + f + m | {SELECTION}", data, hidden=(4,))
    res = fit_omitting(model, method="twostep", **options)
    expected = hs.heckneural(f"y ~ x1 + f | {SELECTION}", data, hidden=(4,)).fit(**options)
    pd.testing.assert_series_equal(res.params, expected.params)
    res.save(tmp_path / "m")
    assert hs.load(tmp_path / "m").predict(data.assign(m=1)).isna().equals(data["f"] == 1)
    own = hs.heckneural(f"y ~ x1 + f + m | {SELECTION}", data, extractor=(nn.Linear(3, 2), None))
    assert own.fit(learning_rate=0.05, **options).predict().notna().all()
