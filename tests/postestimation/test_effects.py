"""Which kind of marginal effect a variable gets, and which rows it is averaged over."""

import numpy as np
import pandas as pd
import pytest

import heckselect as hs


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(60)
    x, w, z, eta, noise = rng.standard_normal((5, 2000))
    share, age = rng.random(2000), rng.integers(20, 70, 2000)
    selected = 0.2 + 0.6 * x + z + eta > 0
    y = x + 0.3 * x**2 + 0.5 * w + 3 * np.abs(share - 0.4) + 0.5 * eta + noise
    columns = {"x": x, "w": w, "z": z, "share": share, "age": age, "d": rng.integers(0, 2, 2000)}
    return pd.DataFrame(columns).assign(s=selected, y=np.where(selected, y, np.nan))


def own_hinge(values):
    return np.where(values > 0.4, values - 0.4, 0)


def own_step(values):
    return np.where(values > 0.4, 1.0, 0.0)


def own_reciprocal(values):
    return 1 / (values + 0.5)


def fit(terms, data):
    return hs.heckman(f"y ~ {terms} | s ~ x + z", data).fit("mle")


@pytest.mark.parametrize(
    "term",
    [
        "I((share - .4) * (share > .4))",
        "I((share - .4)**2 * (share >= .4))",
        "I(share > .4):I(share - .4)",
        "I((share - .4) * (share > .4)):d",
        "np.where(share < .4, share, .4)",
        "I((share - .4) * np.sign(share - .4))",
        "I(np.log(share / .4) * (share < .4))",
        "share.clip(upper=.4)",
        "np.exp(share.astype(float))",
        "own_hinge(share)",
        "own_reciprocal(share)",
        "I(1 / (share + .5))",
    ],
)
def test_a_continuous_term_has_a_derivative_however_it_is_written(data, term):
    res = fit(f"x + {term}", data)
    for rows in (data, data[data["share"] < 0.1].head(1)):
        effects = res.get_margeff(variables="share", data=rows)
        low, high = (res.predict(rows.assign(share=rows["share"] + h)) for h in (-1e-8, 1e-8))
        assert effects.kinds == {"share": "derivative"}
        assert effects.margeff["share"] == pytest.approx((high - low).mean() / 2e-8, rel=1e-3)


@pytest.mark.parametrize(
    ("term", "name"),
    [
        ("I(share * (share > .4))", "share"),
        ("I(share > .4):share", "share"),
        ("I((share - .39) * (share > .4))", "share"),
        ("I((age - 50) * (age >= 51))", "age"),
        ("I(age * (age == 40))", "age"),
        ("I(age % 10)", "age"),
        ("share.gt(.4)", "share"),
        ("np.heaviside(share - .4, 0)", "share"),
        ("own_step(share)", "share"),
    ],
)
def test_a_term_that_jumps_has_the_effect_of_adding_one(data, term, name):
    res = fit(f"x + {name} + {term}", data)
    effects = res.get_margeff(variables=name)
    rise = res.predict(data.assign(**{name: data[name] + 1})) - res.predict(data)
    assert effects.kinds == {name: "+1"} and effects.margeff[name] == pytest.approx(rise.mean())
    assert res.get_margeff(variables=name, data=data.head(1)).kinds == {name: "+1"}


@pytest.mark.parametrize("which", ["population", "expected"])
@pytest.mark.parametrize("terms", ["w.fillna(0)", "w.fillna(0) + w.isna()", "w.fillna(0).round()"])
def test_a_filled_variable_moves_only_where_it_has_a_value(data, terms, which):
    gappy = data.assign(w=data["w"].where(data["age"] > 35))
    res = fit(f"x + {terms}", gappy)
    effects, present = res.get_margeff(which), res.get_margeff(which, data=gappy.dropna(subset="w"))
    np.testing.assert_allclose(effects.summary_frame().loc["w"], present.summary_frame().loc["w"])
    assert f"{gappy['w'].count():,} rows on which it has a value" in effects.summary().notes[0]
    if which == "population":
        name = f"outcome.{terms.partition(' + ')[0]}"
        assert effects.margeff["w"] == pytest.approx(res.params[name])
        assert effects.margeff_se["w"] == pytest.approx(res.bse[name], rel=1e-5)
        at_means = res.get_margeff(which, {"x": data["x"].mean(), "w": gappy["w"].mean()})
        np.testing.assert_allclose(res.get_margeff(which, "mean").margeff, at_means.margeff)


@pytest.mark.filterwarnings("ignore::heckselect.NormalityWarning")
def test_the_selected_rows_do_not_stand_in_for_the_population(data):
    gappy = data.assign(w=data["w"].where(data["s"]))
    res, complete = (fit("x + I(x**2) + center(w) + C(d)", frame) for frame in (gappy, data))
    message = rf"`w` is missing on {(~data['s']).sum()} unselected rows.*`data=`"
    for options in ({}, {"at": "mean"}, {"which": "conditional", "variables": "w"}):
        with pytest.raises(hs.HeckselectError, match=message):
            res.get_margeff(**options)

    # The rows cannot matter to these.
    for options in (
        {"variables": ["w", "d"]},
        {"variables": "w", "which": "linear", "at": "median"},
        {"at": {"x": 1}},
        {"at": {"w": 0}, "which": "expected"},
        {"which": "selection"},
        {"data": gappy[gappy["s"]]},
        {"weights": 1.0 * data["s"]},
    ):
        ours, expected = (r.get_margeff(**options).summary_frame() for r in (res, complete))
        np.testing.assert_allclose(ours, expected, rtol=1e-5)
    assert "Left out for a missing value" in res.get_margeff(data=gappy).summary().notes[0]


def test_rows_matter_to_a_probability_and_where_a_level_is_never_selected(data):
    gappy = data.assign(w=data["w"].where(data["s"]), g=np.where(data["s"], data["d"], 2))
    with pytest.raises(hs.HeckselectError, match="`w` is missing"):
        hs.heckprobit("y > 1 ~ x + w | s ~ x + z", gappy).fit("mle").get_margeff()
    with pytest.raises(hs.HeckselectError, match="`g` is `2`, which no selected row has"):
        fit("x * C(g)", gappy).get_margeff()
