"""Data as people bring it gives the clean result, or says what was done, in every model."""

import io

import numpy as np
import pandas as pd
import polars
import pytest
import statsmodels.formula.api as smf
from comparisons import assert_same_fit
from input_cases import FORMULA, MODELS, Case, where
from references import MROZ_FORMULA

import heckselect as hs


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    return Case(request.param)


# The same result as the clean input


@pytest.mark.parametrize("filler", [0, -99, ".", np.inf])
def test_fillers_on_unselected_rows(case, filler):
    data = case.data
    data["y"] = data["y"].astype(str if filler == "." else float).where(data["s"] == 1, filler)
    assert case.check(data).nobs == 360


def test_the_outcome_equation_is_evaluated_on_selected_rows_only(case):
    data = case.data.assign(level=lambda d: np.exp(d["y"]).fillna(0))
    data["years"] = data["years"].where(data["s"] == 1)
    outcome = "np.log(level)" if case.outcome == "continuous" else "np.round(np.log(level))"
    res = case.check(data, FORMULA.replace("y ~", outcome + " ~"))
    assert not res.dropped and res.fittedvalues.loc[where(data, 0)].isna().all(axis=None)


def test_levels_that_the_rows_used_do_not_have(case):
    data = case.data.assign(h=lambda d: d["g"].where(d["s"] == 1, "aa"))
    data["g"] = pd.Categorical(data["g"], ["0", "a", "b", "c", "dropped"])
    extra = data[:1].assign(g=pd.Categorical(["dropped"], dtype=data["g"].dtype), z1=np.nan)
    case.check(pd.concat([data, extra]), FORMULA.replace("years + g", "years + h"))


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.convert_dtypes,
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype(object),
        lambda d: d.astype({"s": "boolean", "g": "category", "years": "uint8"}),
        lambda d: d.astype({"s": "category", "x1": str, "g": "string"}),
        lambda d: d.assign(s=np.where(d["s"], "TRUE", "FALSE")),
        lambda d: d.astype({"s": str}),
        lambda d: d.to_dict("list"),
        polars.from_pandas,
    ],
)
def test_dtypes(case, convert):
    incomplete = case.data[:2].assign(z1=[np.nan, 0], g=["a", None])
    data = convert(pd.concat([case.data, incomplete], ignore_index=True))
    res = case.check(data)
    assert res.dropped == {"missing z1": 1, "missing g": 1}
    predicted = res.predict(data, "conditional")
    np.testing.assert_allclose(predicted[:-2], case.clean.predict(which="conditional"), atol=1e-7)
    assert predicted[-2:].isna().all(axis=None)


def test_small_types_do_not_overflow(case):
    formula = FORMULA.replace("years", "years + I(years**2) + I(x1 * x1)")
    small = case.data.astype({"years": "int8", "x1": "float32"})
    assert_same_fit(
        case.fit(small, formula), case.fit(small.astype({"years": float, "x1": float}), formula)
    )


@pytest.mark.parametrize("term", ["center(x2)", "standardize(x2)", "bs(x2, df=3)", "I(x2 > 0.2)"])
def test_missing_values_under_transforms(case, term):
    data, formula = case.data, f"y ~ x1 + {term} | s ~ {term} + z1"
    data.loc[[3, 30, 200], "x2"] = np.nan
    res = case.fit(data, formula)
    assert_same_fit(res, case.fit(data.drop([3, 30, 200]), formula))
    assert res.dropped == {"missing x2": 3} and "missing x2: 3 rows" in " ".join(
        res.summary().notes
    )
    assert res.predict(data.loc[[3]]).isna().all(axis=None)


@pytest.mark.parametrize("method", ["mle", "twostep"])
def test_row_order_index_labels_and_dropped_rows(case, method):
    def fit(data, weights, groups):
        model = case.build(FORMULA, data, weights=weights)
        return model.fit(method, "cluster", {"groups": groups})

    expected = fit(case.data, "w", "firm")
    data = pd.concat([case.data, case.data[:9].assign(z1=np.nan, w=np.nan, firm=np.nan)])
    data = data.sample(frac=1, random_state=1).replace({"g": {"a": "1st", "b": "2nd", "c": "é"}})
    data["firm"] = data["firm"].map("firm {}".format, na_action="ignore")
    for frame in (data, data.set_index(["firm", "years"], drop=False)):
        before = frame.copy(deep=True)
        res = fit(frame, frame["w"].to_numpy(), frame["firm"])
        assert_same_fit(res, expected, 1e-6)
        assert res.predict(frame).index.equals(frame.index)
        pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("unit", [1e9, 1e-9])
def test_units(case, unit):
    data = case.data
    data["x1"] *= unit
    y_unit = 1 / unit if case.outcome == "continuous" else 1
    data["y"] *= y_unit
    names = case.clean.params.index
    scale = np.where(names.str.endswith("x1"), 1 / unit, 1)
    scale = scale * np.where(names.str.match("outcome|sigma"), y_unit, 1)
    res = case.fit(data)
    np.testing.assert_allclose(res.params, case.clean.params * scale, rtol=1e-7)
    np.testing.assert_allclose(res.bse, case.clean.bse * scale, rtol=1e-7)


def test_a_year_with_its_square(case):
    formula = "y ~ x1 + years + I(years**2) | s ~ z1 + years + I(years**2)"
    expected = case.fit(case.data, formula)
    res = case.fit(case.data.assign(years=lambda d: d["years"] + 1990), formula)
    same = ~res.params.index.str.contains(r"Intercept|\.years|cut")
    np.testing.assert_allclose(res.params[same], expected.params[same], rtol=1e-6)
    np.testing.assert_allclose(res.bse[same], expected.bse[same], rtol=1e-6)
    assert res.summary().tests == expected.summary().tests


@pytest.mark.parametrize(
    ("method", "cov_type"),
    [
        ("mle", "nonrobust"),
        ("mle", "opg"),
        ("twostep", "nonrobust"),
        ("twostep", "HC0"),
        ("sequential", "cluster"),
    ],
)
def test_frequency_weights_equal_repeated_rows(case, method, cov_type):
    data, formula = case.data, "y ~ standardize(x1) + I(x2 - x2.mean()) | s ~ bs(x1, df=4) + z1"
    data.loc[:5, "w"] = 0
    keywords = {"groups": "firm"} if cov_type == "cluster" else None
    res = case.build(formula, data, freq_weights="w").fit(method, cov_type, keywords)
    expected = case.build(formula, data.loc[data.index.repeat(data["w"])]).fit(
        method, cov_type, keywords
    )
    assert_same_fit(res, expected, 1e-6)
    assert (res.nobs, res.dropped) == (expected.nobs, {"zero weight": 6})
    assert res.llf == pytest.approx(expected.llf)


def test_prediction_data(case):
    new = case.data.query("g != 'a'")[["x1", "years", "g"]][:8]
    expected = case.clean.predict().loc[new.index]
    new["g"] = pd.Categorical(new["g"], ["unused", "c", "b"])
    np.testing.assert_allclose(case.clean.predict(new), expected)
    np.testing.assert_allclose(case.clean.predict(new.iloc[0].to_dict()), expected[:1])
    assert case.clean.predict(new[:0]).empty
    for column, value, message in [
        ("g", "d", "`g` has the unseen level `d` on 8 rows"),
        ("x1", np.inf, "`x1` is not finite"),
        ("x1", "1,5", "`x1` is text: '1,5'"),
    ]:
        with pytest.raises(hs.HeckselectError, match=message):
            case.clean.predict(new.assign(**{column: value}))


def test_arrays_take_the_same_care(case):
    data = pd.concat([case.data, case.data[:1].assign(z1=np.nan)], ignore_index=True)
    data["years"] = data["years"].where(data["s"] == 1).astype("Int64")
    y, x, s, z = case.arrays(data)
    for arrays in [
        (y, x, s, z),
        (y.to_numpy(), x.to_numpy(object), s.tolist(), z.astype(float).to_numpy()),
    ]:
        res = case.from_arrays(*arrays).fit("mle")
        assert res.llf == pytest.approx(case.clean.llf, abs=1e-8) and sum(res.dropped.values()) == 1
    for arrays, message in [
        ((y[s == 1], x, s, z), "one row per observation"),
        ((y, x[::-1], s, z), "another order"),
        ((y, x.assign(x1=np.inf), s, z), "`x1` is not finite"),
        ((y, x.assign(x1="1,5"), s, z), "`x1` is text"),
    ]:
        with pytest.raises(hs.HeckselectError, match=message):
            case.from_arrays(*arrays)


@pytest.mark.parametrize("kind", ["csv", "excel", "stata", "parquet"])
def test_saved_files(mroz, kind):
    file = io.BytesIO()
    getattr(mroz, f"to_{kind}")(file)
    data = getattr(pd, f"read_{kind}")(io.BytesIO(file.getvalue()))
    assert_same_fit(hs.heckman(MROZ_FORMULA, data).fit(), hs.heckman(MROZ_FORMULA, mroz).fit())


@pytest.mark.parametrize(
    ("written", "read", "message"),
    [
        ({"na_rep": "."}, {}, None),
        ({"na_rep": " "}, {}, None),
        ({"sep": ";", "decimal": ","}, {"sep": ";"}, "`lwage` is text"),
        ({"sep": ";"}, {}, "`lwage` is not a column.*separator"),
    ],
)
def test_untidy_csv(mroz, written, read, message):
    data = pd.read_csv(
        io.StringIO(mroz.to_csv(index=False, **written) + ",,\n" * ("sep" not in written)), **read
    )
    if message is None:
        assert hs.heckman(MROZ_FORMULA, data).fit("mle").llf == pytest.approx(-832.885081, abs=1e-6)
    else:
        with pytest.raises(hs.HeckselectError, match=message):
            hs.heckman(MROZ_FORMULA, data)


def test_a_filler_among_the_outcomes_categories(case):
    case.check(case.data.assign(y=lambda d: d["y"].fillna(-99).astype("category")))


def test_one_row_for_an_array_model(mroz):
    x = mroz[["educ", "exper"]].assign(const=1.0)
    z = x.assign(kidslt6=mroz["kidslt6"])
    res = hs.Heckman(mroz["lwage"], x, mroz["inlf"], z).fit()
    expected = hs.heckman("lwage ~ educ + exper | inlf ~ educ + exper + kidslt6", mroz).fit()
    row = pd.Series({"const": 1, "kidslt6": 1, "exper": 12, "educ": 12})
    assert res.predict(row).iloc[0] == pytest.approx(expected.predict(row).iloc[0])
    effects = res.get_margeff("selection", data=row.to_frame().T).margeff
    np.testing.assert_allclose(
        effects, expected.get_margeff("selection", row.drop("const").to_dict()).margeff
    )


# Fits, and says what it did


def test_a_selected_row_without_an_outcome_is_dropped(case):
    data = case.data
    rows = where(data, 1, 4)
    data.loc[rows, "y"] = np.nan
    res = case.fit(data)
    assert_same_fit(res, case.fit(data.drop(rows)))
    assert res.dropped == {"missing y": 4}
    case.refuses("missing y: 4 rows", data, missing="raise")


def test_outcomes_that_vary_on_unselected_rows(case):
    with pytest.warns(hs.HeckselectWarning, match=r"C\(s\)"):
        case.check(case.data.assign(y=lambda d: d["y_full"]))


@pytest.mark.parametrize("method", ["mle", "twostep", "sequential"])
def test_a_level_that_is_always_selected(case, method):
    data = case.data.assign(keen=0)
    data.loc[where(data, 1, 12), "keen"] = 1
    with pytest.warns(hs.BoundaryWarning, match="No finite estimate.*`selection.keen`"):
        res = case.build(FORMULA + " + keen", data).fit(method)
    assert res.converged and res.flags == {"selection.keen": "undetermined"}
    assert res.bse.isna().sum() == 1 and "(none)" in res.summary().as_text()
    assert (res.bse / case.clean.bse).dropna().between(0.5, 2).all()
    if method != "mle":  # in the limit, those rows drop out of the probit
        probit = smf.probit(FORMULA.split("|")[1], data[data["keen"] == 0]).fit(disp=0)
        names = "selection." + probit.params.index
        np.testing.assert_allclose(res.params[names], probit.params, atol=1e-7)
        np.testing.assert_allclose(res.bse[names], probit.bse, rtol=1e-6)


def test_rho_at_its_bound():
    drawn = hs.simulate.domains(200, rho=0.999999, seed=14)
    with pytest.warns(hs.BoundaryWarning, match="Boundary solution"):
        res = hs.heckman(drawn.formula, drawn.data).fit("mle")
    assert res.flags == {"rho": "boundary", "lambda": "boundary"}
    assert res.conf_int().loc["rho"].isna().all()
    assert res.summary().as_text().splitlines()[1].startswith("WARNING: Boundary solution")


def test_no_excluded_variable_is_noted(case):
    model = case.build("y ~ x1 + z1 | s ~ x1 + z1", case.data)
    assert "rests on normality" in " ".join(model.fit(fix_rho=0.2).summary().notes)


def test_a_default_index_against_sorted_rows_warns(mroz):
    with pytest.warns(hs.HeckselectWarning, match="another order"):
        hs.heckman(MROZ_FORMULA, mroz.sort_values("age"), weights=mroz["educ"])


def test_an_array_column_that_is_one_on_all_selected_rows_is_no_constant(mroz):
    mroz["eligible"] = 1.0 * (mroz.index < 700)
    x = mroz[["educ"]].assign(const=1.0)
    with pytest.warns(hs.BoundaryWarning):
        res = hs.Heckman(
            mroz["lwage"], x, mroz["inlf"], x.join(mroz[["kidslt6", "eligible"]])
        ).fit()
        expected = hs.heckman("lwage ~ educ | inlf ~ educ + kidslt6 + eligible", mroz).fit()
    ours, theirs = (r.get_margeff("selection").margeff for r in (res, expected))
    pd.testing.assert_series_equal(ours, theirs, rtol=1e-6)
