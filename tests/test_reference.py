"""Agreement with R, with Stata's published output and with a separate implementation."""

import numpy as np
import pandas as pd
import pytest
from references import REFERENCE, reference_model

FITS = [
    (name, method, cov_type)
    for name, case in REFERENCE.items()
    for method in ("mle", "sequential", "twostep")
    for cov_type in case.get(method, {}).get("bse", ())
]


@pytest.mark.parametrize(("name", "method", "cov_type"), FITS)
@pytest.mark.filterwarnings("ignore::heckselect.NormalityWarning")
@pytest.mark.filterwarnings("ignore:The fit puts the population")
def test_agrees_with_reference(name, method, cov_type):
    case = REFERENCE[name]
    keywords = {"groups": case["groups"]} if cov_type == "cluster" else None
    res = reference_model(name).fit(method, cov_type, keywords)
    derived = res.ancillary.filter(like="lambda", axis=0)
    params = pd.concat([res.params, derived["estimate"]])
    bse = pd.concat([res.bse, derived["std_err"]])

    expected = pd.Series(case[method]["params"])
    assert set(res.params.index) <= set(expected.index)
    assert ((params[expected.index] - expected) / bse[expected.index]).abs().max() < 1e-5
    expected = pd.Series(case[method]["bse"][cov_type])
    np.testing.assert_allclose(bse[expected.index], expected, rtol=1e-5)
    assert (res.nobs, res.nobs_selected) == (case["nobs"], case["nobs_selected"])
    assert res.converged and np.isfinite(res.cov_params().to_numpy()).all()
    if method == "mle":
        assert res.llf == pytest.approx(case["mle"]["llf"], abs=1e-6)


def test_agrees_with_statas_published_output():
    res = reference_model("mroz_wooldridge").fit("mle")
    intervals = res.conf_int()
    for name, published in ("rho", (-0.2560319, 0.3050564)), ("sigma", (0.6203517, 0.7094303)):
        assert (intervals.loc[name] - list(published)).abs().max() < 1e-5 * res.bse[name]
    text = res.summary().as_text()
    assert "-832.8851" in text
    assert "chi2(3) = 59.67" in text
    assert "chi2(1) = 0.03, p = 0.8577" in text
    assert reference_model("rand_year2").fit("mle").llf == pytest.approx(-10170.11, abs=0.005)
