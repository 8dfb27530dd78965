"""Data as people bring it gives the clean result or a message, in every model."""

import io
import re
import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import polars
import pytest
import statsmodels.formula.api as smf
from conftest import MROZ_FORMULA, assert_same_fit

import heckselect as hs

MODELS = {
    "continuous": (hs.heckman, hs.Heckman),
    "binary": (hs.heckprobit, hs.HeckmanProbit),
    "ordered": (hs.heckoprobit, hs.HeckmanOrderedProbit),
    "multinomial": (hs.heckmprobit, hs.HeckmanMultinomialProbit),
}
FORMULA = "y ~ x1 + years + g | s ~ x1 + z1 + g"


class Case:
    """A small clean sample for one model, and its fit."""

    def __init__(self, outcome):
        self.outcome, (self.build, self.from_arrays) = outcome, MODELS[outcome]
        data = hs.simulate.domains(360, outcome=outcome, rho=0.3, seed=12).data
        rng = np.random.default_rng(13)
        data["years"] = (20 + 4 * data["x2"]).round().astype(int)
        data["g"] = rng.choice(["a", "b", "c"], len(data))
        data["w"], data["firm"] = rng.integers(1, 4, len(data)), rng.integers(0, 40, len(data))
        self._data = data
        self.clean = self.fit(data)

    @property
    def data(self):
        return self._data.copy()

    def fit(self, data, formula=FORMULA, **keywords):
        return self.build(formula, data, **keywords).fit()

    def check(self, data, formula=FORMULA, **keywords):
        res = self.fit(data, formula, **keywords)
        assert_same_fit(res, self.clean, 1e-6)
        return res

    def refuses(self, message, data, formula=FORMULA, **keywords):
        with pytest.raises(hs.HeckselectError, match=message):
            self.fit(data, formula, **keywords)

    def arrays(self, data):
        x, z = (
            pd.get_dummies(data[[*side, "g"]], drop_first=True)
            for side in (["x1", "years"], ["x1", "z1"])
        )
        x = x if self.outcome == "ordered" else x.assign(const=1)
        return data["y"], x, data["s"], z.assign(const=1)


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    return Case(request.param)


def where(data, selected, n=None):
    return data.index[data["s"] == selected][:n]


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
        res = case.from_arrays(*arrays).fit()
        assert res.llf == pytest.approx(case.clean.llf, abs=1e-8) and sum(res.dropped.values()) == 1
    for arrays, message in [
        ((y[s == 1], x, s, z), "one row per observation"),
        ((y, x[::-1], s, z), "another order"),
        ((y, x.assign(x1=np.inf), s, z), "`x1` is not finite"),
        ((y, x.assign(x1="1,5"), s, z), "`x1` is text"),
        ((y, x, s, z.assign(twin=z["z1"])), "`twin` is collinear with `z1`"),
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
        assert hs.heckman(MROZ_FORMULA, data).fit().llf == pytest.approx(-832.885081, abs=1e-6)
    else:
        with pytest.raises(hs.HeckselectError, match=message):
            hs.heckman(MROZ_FORMULA, data)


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
        res = hs.heckman(drawn.formula, drawn.data).fit()
    assert res.flags == {"rho": "boundary", "lambda": "boundary"}
    assert res.conf_int().loc["rho"].isna().all()
    assert res.summary().as_text().splitlines()[1].startswith("WARNING: Boundary solution")


def test_no_excluded_variable_is_noted(case):
    model = case.build("y ~ x1 + z1 | s ~ x1 + z1", case.data)
    assert "rests on normality" in " ".join(model.fit(fix_rho=0.2).summary().notes)


# Refused, with the cause


@pytest.mark.parametrize("text", ["1,5", "$3", ".", "n/a", "12%"])
def test_a_number_read_as_text(case, text):
    data = case.data.astype({"z1": object})
    data.loc[7, "z1"] = text
    case.refuses(f"selection equation, `z1` is text: '{re.escape(text)}' .*1 row", data)


def test_ambiguous_columns(case):
    data, dates = case.data, pd.date_range("2020-01-01", periods=360)
    case.refuses(r"whole numbers as text.*C\(years\)", data.astype({"years": str}))
    for values in (dates, dates.astype(str), dates.date):
        case.refuses("`z1` holds dates, such as 2020-01-01", data.assign(z1=values))
    data.loc[5, "g"] = "A "
    case.refuses("differ only by case.*'A '.*'a'", data)
    case.refuses("differ only by case", data, "y ~ x1 | g ~ z1")
    case.refuses("several columns named `x1`", pd.concat([data, data["x1"]], axis=1))


@pytest.mark.parametrize(("labels", "advice"), [(("no", "yes"), 's == "yes"'), ((2, 1), "s == 1")])
def test_labels_that_mean_selected_or_not(case, labels, advice):
    data = case.data.assign(y=lambda d: d["y"].fillna(0), s=lambda d: np.array(labels)[d["s"]])
    case.refuses(advice, data)
    case.check(data, FORMULA.replace("| s", "| " + advice))
    case.check(data.assign(y=case.data["y"]))


def test_collinearity(case):
    data = case.data.assign(total=lambda d: d["x1"] - 2 * d["z1"])
    case.refuses(
        "selection equation, `total` is collinear with `x1`, `z1`", data, FORMULA + " + total"
    )
    case.refuses("outcome equation, `s` is collinear.*selected rows", data, "y ~ x1 + s | s ~ z1")
    case.refuses("outcome equation, `I.s > 0.` is True", data, "y ~ x1 + I(s > 0) | s ~ z1")


def test_samples_that_cannot_be_fitted(case):
    data = case.data.assign(y=lambda d: d["y_full"])
    case.refuses("Complete separation.*`z1`", case.data.assign(z1=lambda d: d["z1"] + 20 * d["s"]))
    case.refuses("No row is selected", data.assign(s=0))
    case.refuses("Every row is selected", data.assign(s=1))
    case.refuses("Every row is selected.*missing s", data.assign(s=data["s"].replace(0, np.nan)))
    case.refuses("outcome `y` is", case.data.assign(y=lambda d: 0 * d["y"] + 1))
    case.refuses("empty", data[:0])
    case.refuses("empty.*missing z1: 360", case.data.assign(z1=np.nan))
    data.loc[:1, "g"] = "tiny"
    case.refuses("domain `tiny`: 2 rows", data, "y ~ x1 | g ~ x1 + z1")


def test_separation_in_a_large_sample():
    data = hs.simulate.domains(200_000, seed=15).data
    data = data.assign(s=data["z1"] > 0, y=data["y_full"].where(data["z1"] > 0))
    with pytest.raises(hs.HeckselectError, match="Complete separation.*`z1`"):
        hs.heckman("y ~ x1 | s ~ x1 + z1", data).fit()


def test_values_that_are_not_finite(case):
    data = case.data
    data.loc[where(data, 1, 3), "years"] = 0
    case.refuses(
        r"`np.log\(years\)` is not finite \(-inf\) on 3 rows", data, "y ~ np.log(years) | s ~ z1"
    )
    data.loc[where(data, 0, 2), "z1"] = np.inf
    case.refuses("selection equation, `z1` is not finite .inf. on 2 rows", data)


def test_bad_weights_and_clusters(case):
    data = case.data.astype({"w": float})
    for value, option, message in [
        (-1, "weights", "negative"),
        (np.nan, "weights", "missing"),
        (0.5, "freq_weights", "not a whole number"),
    ]:
        data.loc[:1, "w"] = value
        case.refuses(f"`w` is {message} on 2 rows", data, **{option: "w"})
    case.refuses("`weights` has 3 values", data, weights=[1, 2, 3])
    case.refuses("another order", data, weights=data["firm"][::-1])
    for groups, message in (np.ones(360), "single cluster"), (data["y"], "missing on"):
        with pytest.raises(hs.HeckselectError, match=message):
            case.clean.model.fit(cov_type="cluster", cov_kwds={"groups": groups})


def test_a_binary_outcome_with_three_values(mroz):
    with pytest.raises(hs.HeckselectError, match="`0`, `1`, `2`.*heckoprobit"):
        hs.heckprobit(
            "kidslt6 ~ educ | inlf ~ age", mroz.assign(kidslt6=mroz["kidslt6"] * mroz["inlf"])
        )


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_too_many_parameters_are_refused_under_a_memory_cap():
    code = """
        import resource, numpy as np, heckselect as hs
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        data = hs.simulate.domains(300_000).data.assign(n=np.arange(300_000))
        data["id"] = "p" + data["n"].astype(str)
        data["a"], data["b"] = data["n"] % 900, data["n"] % 301
        for right in ("id | s", "C(n) | s", "x1 | id", "C(a):C(b) | s", "x1 | a"):
            try:
                hs.heckman(f"y ~ {right} ~ C(b % 20)", data)
            except hs.HeckselectError as error:
                print(error)
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True
    )
    for line, term in zip(
        done.stdout.splitlines(), ("id", "C(n)", "id", "C(a):C(b)", "a"), strict=True
    ):
        assert f"limit is 10,000: `{term}` makes" in line


def test_a_default_index_against_sorted_rows_warns(mroz):
    with pytest.warns(hs.HeckselectWarning, match="another order"):
        hs.heckman(MROZ_FORMULA, mroz.sort_values("age"), weights=mroz["educ"])


def test_a_filler_under_one_of_three_labels(case):
    data = case.data.assign(y=lambda d: d["y"].fillna(0))
    data["answer"] = np.where(data["s"] == 1, "yes", np.where(data.index % 3, "no", "refused"))
    case.refuses('answer == "yes"', data, "y ~ x1 | answer ~ z1")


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
