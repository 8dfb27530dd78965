"""Predictions of an amount, from a model of its logarithm."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import stored_models
from scipy import stats

import heckselect as hs

FORMULA = "y ~ x | s ~ x + z"


def skewed(n, seed=0):
    """y = 1 + x/2 + 0.4η + v, where v is minus an exponential variable with mean 1.5."""
    rng = np.random.default_rng(seed)
    x, z, eta = rng.standard_normal((3, n))
    full = 1 + 0.5 * x + 0.4 * eta - rng.exponential(1.5, n)
    s = 0.3 + 0.5 * x + z + eta > 0
    return pd.DataFrame({"y": np.where(s, full, np.nan), "full": full, "x": x, "z": z, "s": s})


def test_the_twostep_predicts_the_mean_when_the_error_is_not_normal(tmp_path):
    res, point = hs.heckman(FORMULA, skewed(400_000)).fit(), {"x": 0.0, "z": 0.0}
    population = np.exp(1 + 0.4**2 / 2) / 2.5
    truths = {
        "population": population,
        "conditional": population * stats.norm.cdf(0.7) / stats.norm.cdf(0.3),
        "unselected": population * stats.norm.cdf(-0.7) / stats.norm.cdf(-0.3),
    }
    res.save(tmp_path / "m")
    for which, truth in truths.items():
        found = res.get_prediction(point, which, exponentiate=True).summary_frame().iloc[0]
        assert abs(found["mean"] - truth) < 3 * found["mean_se"] < 0.06 * truth
        loaded = hs.load(tmp_path / "m").get_prediction(point, which, exponentiate=True)
        np.testing.assert_allclose(loaded.summary_frame().iloc[0], found)
    # What normal errors would give is far off.
    assert np.exp(res.predict(point)[0] + res.params["sigma"] ** 2 / 2) > 1.5 * population


def test_standard_errors_match_the_spread_over_samples():
    rows = []
    for seed in range(300):
        res = hs.heckman(FORMULA, skewed(2000, seed)).fit()
        at = {"x": 1.0, "z": 0.0}
        prediction = res.get_prediction(at, "conditional", exponentiate=True)
        effect = res.get_margeff(data=at, exponentiate=True)
        found = prediction.predicted, effect.margeff, prediction.se, effect.margeff_se
        rows.append(np.concatenate(found))
    estimates, errors = np.split(np.array(rows), 2, axis=1)
    np.testing.assert_allclose(errors.mean(axis=0), estimates.std(axis=0), rtol=0.12)


def test_a_pool_is_smeared_as_duan_does():
    data = skewed(3000).assign(n=lambda d: 1 + d.index % 2)
    res = hs.heckman("full ~ x | C(s) ~ x + z", data, freq_weights="n").fit("pooled")
    plain = smf.ols("full ~ x", data.loc[data.index.repeat(data["n"])]).fit()
    expected = np.exp(plain.predict(data)) * np.exp(plain.resid).mean()
    np.testing.assert_allclose(res.predict(exponentiate=True), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("outcome", "objection"),
    [
        ("100*np.log10(wage)", "another expression"),
        ("wage**0.5", "another expression"),
        ("I(np.log(wage) / 2)", "another expression"),
        ("np.log1p(wage)", "another expression"),
        ("wage", "above its prediction"),
        ("hours", "its size reaches"),
        ("years", "whole numbers"),
    ],
)
def test_an_outcome_that_is_no_natural_logarithm_is_refused(mroz, outcome, objection, tmp_path):
    mroz["years"] = mroz["motheduc"].where(mroz["inlf"] == 1)
    res = hs.heckman(f"{outcome} ~ educ | inlf ~ educ + age + kidslt6", mroz).fit()
    res.save(tmp_path / "m")
    for call in (res.predict, res.get_prediction, hs.load(tmp_path / "m").predict):
        with pytest.raises(hs.HeckselectError, match=f"no natural logarithm.*{objection}"):
            call(mroz, exponentiate=True)


def test_every_spelling_of_a_logarithm_is_accepted(mroz):
    predictions = [
        hs.heckman(f"{outcome} ~ educ | inlf ~ educ + age + kidslt6", mroz)
        .fit()
        .predict(exponentiate=True)
        for outcome in ("lwage", "Q('lwage')", "log(wage)", "I(np.log(wage))")
    ]
    np.testing.assert_allclose(predictions[1:], [predictions[0]] * 3, rtol=1e-5)


def test_a_twostep_file_of_format_1_says_that_it_has_no_smearing():
    with pytest.warns(hs.HeckselectWarning, match="holds no smearing factor"):
        stored_models.load("twostep").predict(stored_models.new_rows(), exponentiate=True)
