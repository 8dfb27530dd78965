"""Samples that are a pool, or nearly one, and that a model for selection would misread."""

import numpy as np
import pandas as pd
import pytest
from comparisons import assert_same_fit

import heckselect as hs

FORMULA = "y ~ x | band ~ x + z"


def in_bands(n, seed):
    """A random sample with y = 1 + x/2 + u, in three ordered classes that depend on u."""
    x, z, e, v = np.random.default_rng(seed).standard_normal((4, n))
    band = np.array(["low", "middle", "high"])[np.digitize(0.5 * x + z + e, [-0.6, 0.6])]
    return pd.DataFrame({"x": x, "z": z, "y": 1 + 0.5 * x + 0.5 * e + 0.866 * v, "band": band})


def in_regions(n):
    """Here z moves the outcome too, so the two-step's exclusion is false."""
    data = in_bands(n, 0)
    return data.assign(y=data["y"] + data["z"] ** 2)


@pytest.mark.parametrize("seed", range(3))
def test_ordered_classes_of_a_random_sample_are_pooled(seed):
    res = hs.heckman(FORMULA, in_bands(3000, seed)).fit()
    assert res.method == "pooled"
    assert abs(res.params["outcome.Intercept"] - 1) < 4 * res.bse["outcome.Intercept"]


def test_the_truncated_check_says_that_domains_only_sort_the_rows():
    with pytest.raises(hs.SpecificationError, match="pool shows no sign of selection"):
        hs.heckman(FORMULA, in_bands(3000, 4), likelihood="truncated").fit()


@pytest.mark.parametrize("method", [None, "pooled"])
def test_a_few_rows_in_no_domain_leave_the_pooled_fit_as_it_is(method):
    data = in_regions(2000)
    data.loc[:2, "band"] = None
    with pytest.warns(hs.HeckselectWarning, match="leaves out 3 rows in no domain"):
        res = hs.heckman(FORMULA, data).fit(method)
    assert_same_fit(res, hs.heckman(FORMULA, data.dropna()).fit("pooled"), 1e-6)
    assert res.method == "pooled" and "leaves out 3 rows" in str(res.summary())


def test_a_shift_that_the_unselected_rows_cannot_explain_is_flagged():
    data = in_regions(4000)
    data.loc[:79, "band"] = None
    with pytest.warns(hs.HeckselectWarning) as caught:
        hs.heckman(FORMULA, data).fit()
    assert any("impossible with 2.0% of the rows" in str(own.message) for own in caught)


def test_many_missing_outcomes_in_a_pool_are_flagged():
    data = in_bands(1000, 0)
    data["y"] = data["y"].where(data.index >= 100)
    with pytest.warns(hs.HeckselectWarning, match="100 rows in a domain have no outcome"):
        hs.heckman(FORMULA, data).fit("pooled")


def test_the_pooled_estimator_refuses_the_domains_as_regressors():
    with pytest.raises(hs.HeckselectError, match="biased effect"):
        hs.heckman("y ~ x + band | band ~ x + z", in_bands(500, 0)).fit("pooled")
