"""Formulas as people write them."""

import math
import random

import numpy as np
import pandas as pd
import patsy
import pytest
from comparisons import assert_same_fit

import heckselect as hs
from heckselect.formula.split import split_formula

SELECTION = "inlf ~ educ + age + kidslt6 + nwifeinc"


@pytest.fixture
def mroz(mroz):
    mroz["region"] = np.array(["north", "south", "west"])[np.arange(753) % 3]
    return mroz


def fit(terms, data):
    return hs.heckman(f"lwage ~ {terms} | {SELECTION}", data).fit()


@pytest.mark.parametrize(
    "terms",
    [
        "educ + exper",
        "educ:exper + age + np.log(faminc)",
        "educ * region + C(city)",
        "0 + region + region:educ",
        "(educ + exper + region)**2 - educ:exper",
        "C(region, Treatment('west')) + C(city, Sum):age + C(kidsge6 > 1)",
        "C(region, Poly) + C(age // 10) + C(city) / educ",
        "center(age) + standardize(exper) + scale(educ, ddof=1)",
        "bs(age, df=5) + cr(exper, df=3, constraints='center'):city",
        "bs(age, knots=[40, 50], degree=2):region",
        "I(educ > 12) + I(center(age)**2) + Q('exper')",
    ],
)
def test_designs_are_patsys(mroz, terms):
    expected = patsy.dmatrix(terms, mroz[mroz["inlf"] == 1], return_type="dataframe")
    res = fit(terms, mroz)
    beta = res.params[: expected.shape[1]]
    assert list(beta.index) == [f"outcome.{name}" for name in expected]
    new = mroz[:428:7]
    np.testing.assert_allclose(res.predict(new), expected[::7] @ beta.to_numpy(), rtol=1e-9)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("I(exper^2/100)", "I(exper**2 / 100)"),
        ("(educ + exper)^2", "educ * exper"),
        (
            "log(faminc) + exp(unem / 10) + sqrt(exper)",
            "np.log(faminc) + np.exp(unem / 10) + I(exper**0.5)",
        ),
        ("factor(kidslt6)", "C(kidslt6)"),
        ("I((educ > 12) | (age > 50))", "I(np.maximum(educ - 12, age - 50) > 0)"),
        ("I((educ > 12) + (age > 50))", "I(1.0 * (educ > 12) + 1.0 * (age > 50))"),
        ("educ +\n  exper \\\n + age", "educ + exper + age"),
        ("I(age - age.mean())", "center(age)"),
        ("I(faminc**5 / 1e25)", "I((faminc / 1e5)**5)"),
    ],
)
def test_spellings(mroz, written, meant):
    res, expected = fit(written, mroz), fit(meant, mroz)
    assert_same_fit(res, expected)
    np.testing.assert_allclose(res.predict(mroz[:9]), expected.predict(mroz[:9]))


@pytest.mark.parametrize(
    ("name", "written"),
    [
        *(
            (name, name)
            for name in ("lambda", "C", "sigma", "rho", "I", "np", "éducation", "µ", "a.b")
        ),
        *((name, f"I({name} + 0)") for name in ("lambda", "class", "C", "µ", "a.b")),
        ("years of school", "Q('years of school')"),
        ("years of school", "`years of school`"),
        ("a|b~c", 'Q("a|b~c")'),
    ],
)
def test_awkward_column_names(mroz, name, written):
    res = fit(f"{written} + C(city)", mroz.assign(**{name: mroz["exper"]}))
    assert_same_fit(res, fit("exper + C(city)", mroz))


def test_the_callers_variables_are_captured_once(mroz):
    def hinge(x):
        return np.maximum(x - 40, 0)

    knot, log, C, scale = 10, math.log, 1.0, 2  # noqa: F841 (these must not hide the built-ins)
    res = hs.heckman(
        f"lwage ~ hinge(age) + I(exper > knot) + log(educ) + C(city) + scale(unem) | {SELECTION}",
        mroz,
    ).fit()
    expected = fit(
        "np.maximum(age - 40, 0) + I(exper > 10) + np.log(educ) + C(city) + standardize(unem)", mroz
    )
    knot = hinge = None  # noqa: F811, F841
    np.testing.assert_allclose(res.predict(mroz), expected.predict(mroz))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("lwage ~ exper^2 | inlf ~ age", r"I\(exper\*\*2\)"),
        (
            "lwage ~ exper | inlf ~ age + np.log(age)**2",
            r"selection equation.*I\(np.log\(age\)\*\*2\)",
        ),
        ("lwage ~ educ", "no selection part"),
        ("lwage ~ educ | age", r"\| ~ age"),
        ("lwage ~ educ | city | inlf ~ age", "one `\\|`"),
        ("~ educ | inlf ~ age", "no outcome"),
        ("lwage ~ | inlf ~ age", "nothing after"),
        ("lwage ~ 0 | inlf ~ age", "no terms"),
        ("lwage + wage ~ educ | inlf ~ age", "one outcome"),
        ("lwage ~ Educ | inlf ~ age", "Did you mean `educ`"),
        ("lwage ~ np.log(famimc) | inlf ~ age", "Did you mean `faminc`"),
        ("lwage ~ i.city | inlf ~ age", r"C\(city\)"),
        ("lwage ~ educ#city | inlf ~ age", r"C\(a\):C\(b\)"),
        ("lwage ~ educ exper | inlf ~ age", "Join terms"),
        ("lwage ~ educ / 10 | inlf ~ age", r"inside I\("),
        ("lwage ~ I(educ | inlf ~ age", "closing"),
        ("lwage ~ Q('educ) | inlf ~ age", "never closed"),
        ("lwage ~ ln(educ) | inlf ~ age", "`ln`, which is not a known function"),
        ("lwage ~ I(educ > 12 | age > 40) | inlf ~ age", "bracket each comparison"),
        ("lwage ~ age.rank() | inlf ~ age", "depends on the other rows"),
        ("lwage ~ pd.qcut(age, 3) | inlf ~ age", "depends on the other rows"),
        ("lwage ~ C(region, Treatment('east')) | inlf ~ age", "reference level"),
        ("lwage ~ C(region, levels=['north', 'west']) | inlf ~ age", "`south`"),
        ("lwage ~ educ | inlf + region ~ age", "must be 0/1"),
        ("lwage ~ educ | inlf + inlf ~ age", "twice"),
        (None, "must be text"),
    ],
)
def test_malformed_formulas(mroz, formula, message):
    with pytest.raises(hs.HeckselectError, match=message):
        hs.heckman(formula, mroz)


def test_a_loose_array_is_not_taken_for_a_column(mroz):
    extra = mroz["age"].to_numpy()  # noqa: F841
    with pytest.raises(hs.HeckselectError, match="`extra` is one of your variables"):
        hs.heckman(f"lwage ~ extra | {SELECTION}", mroz)


def test_a_spline_warns_when_it_extrapolates(mroz):
    res = fit("bs(age, df=4)", mroz)
    with pytest.warns(hs.HeckselectWarning, match="extrapolated on 1 row"):
        assert np.isfinite(res.predict(pd.DataFrame({"age": [40, 61]}))).all()


@pytest.mark.filterwarnings("ignore::heckselect.HeckselectWarning", "ignore::SyntaxWarning")
def test_generated_text_is_parsed_or_refused(mroz):
    pieces = [*"~|+-*/:^()[]{}'\"`#\\,.=<>&%\n\t\0é012 ", "**", "educ", "age", "region", "inlf"]
    pieces += ["I(", "C(", "Q(", "np.log(", "bs(", "lambda", "1e9", "educ", "age", "+", "+"]
    rng, data, built = random.Random(0), mroz[::6], 0
    for _ in range(4000):
        sides = ["lwage", "educ", "inlf", "age"]
        sides[rng.randrange(4)] = "".join(rng.choices(pieces, k=rng.randint(0, 5)))
        try:
            formula = "{} ~ {} | {} ~ {}".format(*sides)
            assert split_formula(formula).outcome
            hs.heckman(formula, data)
            built += 1
        except hs.HeckselectError:
            pass
    assert 100 < built < 2000


def test_an_unbracketed_comparison_is_refused(mroz):
    with pytest.raises(hs.HeckselectError, match="bracket each comparison"):
        hs.heckman("lwage ~ educ | hours > 0 & city ~ age", mroz)


def test_float32_compares_as_it_was_typed(mroz):
    mroz["v"] = np.arange(753) % 10 / 10
    assert_same_fit(fit("I(v >= 0.7)", mroz.astype({"v": "float32"})), fit("I(v >= 0.7)", mroz))


@pytest.mark.parametrize("term", ['I(level >= "secondary")', "I(level.cat.codes)"])
def test_expressions_keep_the_fitted_categories(mroz, term, tmp_path):
    mroz["level"] = pd.cut(
        mroz["educ"], [0, 11, 12, 20], labels=["primary", "secondary", "college"]
    )
    fit(term, mroz).save(tmp_path / "m")
    res = hs.load(tmp_path / "m")
    by_level = res.predict(mroz).groupby(mroz["level"], observed=True).first()
    assert res.predict({"level": "college"})[0] == by_level["college"]
    effect = res.get_margeff(data=mroz).margeff["level[college]"]
    assert effect == pytest.approx(by_level["college"] - by_level["primary"])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("pd.get_dummies(region, drop_first=True)", "other rows"),
        ("I(region.astype('category').cat.codes)", "other rows"),
        ("C(kidslt6, Treatment(3))", "reference level"),
    ],
)
def test_terms_that_would_change_their_meaning(mroz, term, message):
    with pytest.raises(hs.HeckselectError, match=message):
        fit(term, mroz)
