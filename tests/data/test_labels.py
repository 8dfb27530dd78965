"""Labels stay distinct, numbers stay numbers, and a column that could be either is refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from comparisons import assert_same_fit
from input_cases import FORMULA, MODELS, Case, partitioned, through_stata, where

import heckselect as hs

MARKED = FORMULA.replace("+ g", "+ C(g)")
LONG = 10**17


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    return Case(request.param)


@pytest.fixture(scope="module")
def linear():
    return Case("continuous")


def relabelled(data, labels):
    return data.assign(g=data["g"].map(dict(zip("abc", labels, strict=True))))


def assert_same_predictions(res, data, case):
    expected = case.clean.predict(which="conditional")
    np.testing.assert_allclose(res.predict(data, "conditional"), expected, atol=1e-7)


@pytest.mark.parametrize(
    "labels", [(LONG, LONG + 1, LONG + 2), ("AA", "Aa", "aa"), ("01.1", "01.10", "47.11")]
)
def test_labels_stay_distinct(case, labels):
    data = relabelled(case.data, labels)
    assert_same_predictions(case.check(data, MARKED), data, case)


@pytest.mark.parametrize("labels", [(LONG, LONG + 1, LONG + 2), ("AA", "Aa", "aa")])
@pytest.mark.parametrize("convert", [pd.DataFrame.copy, partitioned])
@pytest.mark.filterwarnings("ignore:An equation has . coefficients")
def test_distinct_as_factors_domains_and_clusters(linear, labels, convert, tmp_path):
    def fit(data):
        options = {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}
        by_factor = hs.heckman("y ~ x1 + C(g) | s ~ x1 + z1", data).fit("twostep", **options)
        return by_factor, hs.heckman("y_full ~ x1 | C(g) ~ z1", data).fit("twostep")

    data = relabelled(linear.data.sort_values("g"), labels)
    results = fit(convert(data))
    for res, expected in zip(results, fit(linear.data), strict=True):
        assert_same_fit(res, expected, 1e-6)
    results[0].save(tmp_path / "m")
    predicted = hs.load(tmp_path / "m").predict(data)
    np.testing.assert_allclose(predicted, results[0].predict(data))


@pytest.mark.parametrize("twins", [("caf\u00e9", "cafe\u0301"), ("a", "\uff41"), ("St", "St.")])
def test_labels_that_look_the_same(linear, twins):
    linear.refuses(
        r"`g` has labels that differ only.*C\(g\)", relabelled(linear.data, (*twins, "z"))
    )


def test_clusters_that_differ_by_spaces(linear):
    groups = linear.data["g"].replace("b", "a ")
    with pytest.raises(hs.HeckselectError, match="differ by spaces"):
        linear.clean.model.fit("mle", "cluster", {"groups": groups})


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d,
        lambda d: d.astype({"g": "UInt64"}),
        lambda d: d.astype({"g": object}),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        polars.from_pandas,
    ],
)
def test_long_integers_with_a_missing_one(linear, convert):
    data = relabelled(linear.data, (LONG, LONG + 1, LONG + 2)).astype({"g": "Int64"})
    data = convert(pd.concat([data, data[:1].assign(g=pd.array([None], "Int64"))]))
    assert linear.check(data, MARKED).dropped == {"missing g": 1}


def test_long_integers_in_expressions(linear):
    data = relabelled(linear.data, (LONG, LONG + 1, LONG + 2))
    for term in ("C(g % 10)", f"I(g == {LONG + 1}) + g.isin([{LONG + 2}]) "):
        res = linear.fit(data, FORMULA.replace("+ g", f"+ {term}"))
        assert res.llf == pytest.approx(linear.clean.llf)
    effects = linear.fit(data, MARKED).get_margeff(variables="g").margeff
    np.testing.assert_allclose(effects, linear.clean.get_margeff(variables="g").margeff)
    linear.refuses("may have merged", data.astype({"g": float}), MARKED)


@pytest.mark.parametrize("codes", [("01.11", "1.2", "47.1"), ("10.20", "47.11", "62.01")])
def test_codes_as_text(case, codes):
    case.refuses(rf"`g` holds.*codes as text.*{codes[0]}.*C\(g\)", relabelled(case.data, codes))


def test_codes_in_an_array(linear):
    y, x, s, z = linear.arrays(linear.data)
    with pytest.raises(hs.HeckselectError, match="`x1` holds codes"):
        hs.Heckman(y, x.assign(x1="01.11"), s, z)


def test_true_and_false_as_text(case):
    formula = "y ~ x1 + b | s ~ z1 + b"
    plain = case.data.assign(b=lambda d: d["x2"] > 0)
    worded = plain.astype({"b": str})
    expected = case.fit(plain, formula)
    for res in (expected, case.fit(worded, formula)):
        np.testing.assert_allclose(res.fittedvalues, expected.fittedvalues)
        np.testing.assert_allclose(res.predict(worded), expected.fittedvalues)
        np.testing.assert_allclose(res.predict(plain), expected.fittedvalues)


def test_a_value_label_on_one_number(case):
    data = through_stata(case.data, {"years": {20: "twenty"}})
    message = "`years` mixes numbers with the label 'twenty'.*convert_categoricals=False"
    for frame in (data, partitioned(data)):
        case.refuses(message, frame)
    case.refuses(message, data, "y ~ I(years**2) | s ~ z1")
    with pytest.raises(hs.HeckselectError, match=message):
        case.from_arrays(*case.arrays(case.data)[:3], data[["years"]])
    with pytest.raises(hs.HeckselectError, match=message):
        case.clean.predict(data)


def test_value_labels_on_the_outcome(linear):
    data = linear.data.assign(y=lambda d: (10 * d["y"]).round().fillna(-99).astype(int))
    assert_same_fit(linear.fit(through_stata(data, {"y": {-99: "not asked"}})), linear.fit(data))
    linear.refuses("convert_categoricals", through_stata(data, {"y": {10: "ten"}}))
    ordered = Case("ordered")
    ordered.check(through_stata(ordered.data, {"y": {0: "poor", 2: "good"}}))


def test_statas_extended_missing_values(linear):
    data = linear.data.assign(years=lambda d: d["years"].mask(d.index < 3))
    # The labels are on `.a` alone, so pandas makes a category of every number.
    labelled = through_stata(data, {"years": {2147483622: "refused"}})
    linear.refuses("`years` has .* ordered categories.*convert_categoricals", labelled)
    as_objects = through_stata(data, None, convert_missing=True)
    linear.refuses(r"`years` is text: '\.'", as_objects)
    linear.check(as_objects.assign(years=linear.data["years"]))
    few = linear.data.assign(z1=np.resize(["1", "2", ".a", ".b", ".c"], 360))
    linear.refuses(r"`z1` is text: '\.a'", few)


def test_dots_in_an_outcome_regressor_on_unselected_rows(linear):
    data = linear.data.assign(
        years=lambda d: d["years"].astype(float).astype(str).where(d["s"] == 1, ".")
    )
    assert linear.check(data).fittedvalues.isna().equals(data["s"] == 0)


def test_a_column_whose_name_python_would_respell(linear):
    data = linear.data.assign(**{"x¹": 0.0})
    linear.check(data)
    renamed = linear.data.rename(columns={"x1": "x¹"})
    linear.check(renamed.assign(x1=0.0), FORMULA.replace("x1", "Q('x¹')"))
    with pytest.raises(hs.HeckselectError, match="`x1` is not a column"):
        linear.clean.predict(renamed)
    both = linear.data.assign(**{"nº": linear.data["x1"], "no": linear.data["x2"]})
    linear.refuses(r"Write Q\('nº'\)", both, "y ~ I(2 * nº) | s ~ z1")


@pytest.mark.parametrize("library", ["polars", "arrow", "arrow in pandas", "series"])
def test_the_order_of_rows_chooses_no_base_and_no_event(library):
    case = Case("binary")
    data = case.data.assign(y=lambda d: d["y"].map({0: "no", 1: "yes"}))
    for ascending in (True, False):
        rows = data.sort_values(["y", "g"], ascending=ascending)
        frame = polars.from_pandas(rows).cast({"y": polars.Categorical, "g": polars.Categorical})
        if library == "series":
            res = hs.HeckmanProbit(frame["y"], *case.arrays(rows.reset_index())[1:]).fit("mle")
            assert res.params["outcome.x1"] == pytest.approx(case.clean.params["outcome.x1"])
            continue
        if library != "polars":
            frame = pyarrow.table(frame.to_arrow())
        if library == "arrow in pandas":
            frame = frame.to_pandas(types_mapper=pd.ArrowDtype)
        case.check(frame)


def test_an_enum_keeps_its_order():
    case, names = Case("ordered"), ["low", "mid", "high"]
    frame = polars.from_pandas(case.data.assign(y=lambda d: d["y"].map(dict(enumerate(names)))))
    case.check(frame.cast({"y": polars.Enum(names)}))


@pytest.mark.parametrize(
    "term",
    [
        'I(g == "b")',
        'I("b" != g)',
        'g.isin(["b", "new"])',
        'np.isin(g, ["b"])',
        'g.eq("b")',
        'np.where(g == "b", x2, 0)',
        'I(g.str.lower() == "b")',
    ],
)
@pytest.mark.parametrize("convert", [pd.DataFrame.copy, partitioned])
def test_an_unseen_label_in_a_comparison(linear, term, convert):
    data = linear.data.sort_values("g")
    data.loc[where(data, 0, 5), "g"] = "only unselected"
    res = linear.fit(convert(data), f"y ~ x1 + {term} | s ~ x1 + z1")
    assert res.predict(data).notna().all()
    with pytest.raises(hs.HeckselectError, match="unseen level `bb` of `g` on 360 rows"):
        res.predict(data.assign(g="bb"))


def test_labels_that_a_comparison_accepts(linear, tmp_path):
    def fit(term):
        linear.fit(linear.data, f"y ~ x1 + {term} | s ~ x1 + z1").save(tmp_path / "m")
        return hs.load(tmp_path / "m")

    def predict(res, label):
        return res.predict({"x1": 0, "g": label})[0]

    listed, tidied = fit('g.isin(["b", "new"])'), fit('I(g.str.lower() == "b")')
    assert predict(listed, "new") == predict(listed, "b") != predict(listed, "a")
    assert predict(tidied, "B") == predict(tidied, "b")
    assert np.isnan(predict(listed, None))
    searched = fit('g.str.contains("b")')
    assert predict(searched, "abc") == predict(searched, "b")
    with pytest.raises(hs.HeckselectError, match="unseen level `B`"):
        predict(listed, "B")
    lookalikes = relabelled(linear.data, ("a", "b", "B"))
    linear.refuses("differ only by case", lookalikes, 'y ~ g.isin(["b"]) | s ~ z1')


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, partitioned])
def test_an_absent_level_keeps_its_place(linear, convert):
    def fit(term, data):
        return linear.fit(convert(data), f"y ~ x1 + {term} | s ~ x1 + z1")

    data = relabelled(linear.data, (1, 2, 4))
    expected = fit("C(g, Poly([1, 2, 4]))", data)
    assert_same_fit(fit("C(g, Poly, levels=[1, 2, 3, 4])", data), expected)
    assert_same_fit(fit("C(g, Poly([1, 2, 3, 4]), levels=[1, 2, 3, 4])", data), expected)
    declared = data.assign(g=pd.Categorical(data["g"], [1, 2, 3, 4], ordered=True))
    assert_same_fit(fit("C(g, Poly)", declared), expected)
    res = fit("C(g, Treatment(2), levels=['absent', 'a', 'b', 'c'])", linear.data)
    assert_same_fit(res, fit("C(g, Treatment('b'))", linear.data))


@pytest.mark.parametrize("term", ["g", 'I(g == "c")', "I(g.cat.codes)"])
def test_dask_categories_known_or_not(linear, term):
    data, formula = linear.data.sort_values("g"), f"y ~ x1 + {term} | ~ x1 + z1"
    expected = linear.fit(data.astype({"g": "category"}), formula)
    frame = dd.from_pandas(data.reset_index(drop=True), 4)
    known = frame.categorize(columns=["g"])
    for converted in (known, known.assign(z1=known["z1"] + 0), frame.astype({"g": "category"})):
        res = linear.fit(converted, formula)
        assert_same_fit(res, expected, 1e-6)
        np.testing.assert_allclose(res.predict(converted).compute(), expected.predict(), atol=1e-7)
