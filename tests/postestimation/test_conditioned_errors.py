"""Errors and tests that do not depend on how the same model is written."""

import numpy as np
import pytest
from altered_files import with_state

import heckselect as hs

SERIAL = {"reps": 30, "n_jobs": 1}


@pytest.fixture(scope="module")
def data():
    data = hs.simulate.domains(3000, seed=4).data
    return data.assign(year=2015 + data.index % 6, t=data.index % 6 - 2, k=data.index // 7 % 4)


def cubic(data, t, *options):
    terms = f"x1 + x2 + {t} + I({t}**2) + I({t}**3)"
    return hs.heckman(f"y ~ {terms} | s ~ {terms} + z1", data).fit(*options)


def trend_results(res, t, data):
    trend = [f"outcome.{term} = 0" for term in (t, f"I({t}**2)", f"I({t}**3)")]
    effects = res.get_margeff("conditional", variables=t, data=data)
    return np.r_[
        res.get_prediction(data.head(6), "expected").se,
        effects.margeff_se,
        res.wald_test(trend).statistic,
        res.wald_test(trend[1:]).statistic,
    ]


@pytest.mark.parametrize("options", [("mle",), ("twostep", "HC0"), ("mle", "bootstrap", SERIAL)])
def test_a_cubic_in_calendar_year_equals_the_centred_one(data, options, tmp_path):
    res, centred = cubic(data, "year", *options), cubic(data, "t", *options)
    res.save(tmp_path / "m")
    expected = trend_results(centred, "t", data)
    for found in (res, hs.load(tmp_path / "m")):
        np.testing.assert_allclose(trend_results(found, "year", data), expected, rtol=1e-3)
        assert found.summary().tests[0] == centred.summary().tests[0]


def test_a_covariance_stored_without_its_basis_gives_no_wrong_error(data, tmp_path):
    res = cubic(data, "year", "mle")
    res.save(tmp_path / "m")
    as_reported = {"basis": None, "covariance": res._parameters.covariance}
    old = hs.load(with_state(tmp_path / "m", tmp_path / "old", lambda s: s.update(as_reported)))
    with pytest.warns(hs.HeckselectWarning, match="Fit and save the model again"):
        assert old.get_prediction(data.head()).se.isna().all()
    with pytest.raises(hs.HeckselectError, match="cannot be tested"):
        trend = [f"outcome.{term} = 0" for term in ("year", "I(year**2)", "I(year**3)")]
        old.wald_test(trend)


@pytest.mark.parametrize("method", ["mle", "twostep"])
def test_it_does_not_matter_whether_the_always_selected_level_is_the_base(data, method):
    data = data.query("k > 0 or s == 1")
    with pytest.warns(hs.BoundaryWarning):
        first, other = (
            hs.heckman(f"y ~ x1 + x2 | s ~ x1 + x2 + z1 + {term}", data).fit(method)
            for term in ("C(k)", "C(k, Treatment(2))")
        )
    for call in (
        lambda res: res.get_prediction(data.head(30), "conditional").se,
        lambda res: res.get_margeff("conditional", variables="x1").margeff_se,
        lambda res: res.diagnostics().identification.iloc[0, :2],
    ):
        assert np.isfinite(call(first)).all()
        np.testing.assert_allclose(call(first), call(other), rtol=1e-4)
    contrast = first.t_test("selection.C(k)[T.1] = selection.C(k)[T.2]")
    assert contrast.tvalue == pytest.approx(
        other.tvalues["selection.C(k, Treatment(2))[T.1]"], 1e-4
    )
    with pytest.raises(hs.HeckselectError, match="has no standard error"):
        first.t_test("selection.C(k)[T.1] = 0")
