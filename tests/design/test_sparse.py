"""A factor with many levels is kept sparse, and that changes no number."""

import warnings

import dask.dataframe as dd
import numpy as np
import pytest
from comparisons import assert_same_fit

import heckselect as hs
from heckselect.formula import indicators

MODELS = {"continuous": hs.heckman, "binary": hs.heckprobit, "ordered": hs.heckoprobit}
BOTH = "y ~ x1 + C(a) + x2 | s ~ x1 + x2 + C(a) + z1"


def with_factors(outcome="continuous", n_domains=1, n=3000):
    data = hs.simulate.domains(n, n_domains, outcome=outcome, seed=11).data
    rng = np.random.default_rng(12)
    return data.assign(
        a=rng.integers(0, 60, n),
        b=np.char.add("b", rng.integers(0, 55, n).astype(str)),
        k=rng.integers(0, 2, n),
        w=rng.uniform(0.5, 2, n),
        firm=rng.integers(0, 400, n),
    )


@pytest.fixture
def both_ways(monkeypatch):
    """Calls a function with dense factors, and then with those of 50 levels or more sparse."""

    def run(function):
        dense = function()
        with monkeypatch.context() as patch:
            patch.setattr(indicators, "LEAST_LEVELS", 50)
            found = function()
        assert found.model.sample.layout.is_sparse and not dense.model.sample.layout.is_sparse
        assert found.params.index.equals(dense.params.index)
        return found, dense

    return run


@pytest.mark.parametrize(
    "formula",
    [
        BOTH,
        "y ~ x1 + x2 + b | s ~ x1 + x2 + z1",
        "y ~ x1 + x2 | s ~ x1 + x2 + z1 + C(a, Treatment(7))",
        "y ~ 0 + C(a) + x1 + x2 | s ~ x1 + x2 + z1 + b",
        "y ~ x1 + x2 + C(a) + b | s ~ x1 + x2 + z1 + C(a) + b",
        "y ~ x1 * C(a) + x2 | s ~ x1 + x2 + z1 + C(k) * C(a)",
    ],
)
@pytest.mark.parametrize("method", ["mle", "twostep"])
def test_every_kind_of_term(both_ways, formula, method):
    data = with_factors(n=6000)
    assert_same_fit(*both_ways(lambda: hs.heckman(formula, data).fit(method)), 1e-5)


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("continuous", {}),
        (
            "continuous",
            {"method": "twostep", "cov_type": "cluster", "cov_kwds": {"groups": "firm"}},
        ),
        ("continuous", {"method": "sequential", "fix_rho": 0.3}),
        ("continuous", {"cov_type": "bootstrap", "cov_kwds": {"reps": 4, "n_jobs": 1}}),
        ("binary", {}),
        ("ordered", {"method": "sequential"}),
    ],
)
def test_estimators_covariances_and_what_follows(both_ways, outcome, options, tmp_path):
    data = with_factors(outcome)
    res, dense = both_ways(lambda: MODELS[outcome](BOTH, data, weights="w").fit(**options))
    np.testing.assert_allclose(res.params, dense.params, atol=1e-6)
    np.testing.assert_allclose(res.bse, dense.bse, rtol=1e-5)
    res.save(tmp_path / "m")
    for found in (res, hs.load(tmp_path / "m")):
        for call in (
            lambda r: r.get_prediction(data.head(50), "conditional").summary_frame(),
            lambda r: r.get_margeff("expected", data=data.head(200)).summary_frame(),
        ):
            np.testing.assert_allclose(call(found), call(dense), rtol=1e-4, atol=1e-5)
    assert res.summary().tests == dense.summary().tests
    np.testing.assert_allclose(res.diagnostics().tests, dense.diagnostics().tests, rtol=1e-3)


@pytest.mark.parametrize("method", ["mle", "twostep", "pooled"])
def test_several_domains(both_ways, method):
    data = with_factors(n_domains=2, n=8000)
    data = data.dropna() if method == "pooled" else data
    formula = BOTH.replace("| s ~", "| s1 + s2 ~")
    assert_same_fit(*both_ways(lambda: hs.heckman(formula, data).fit(method)), 1e-5)


def test_profile_intervals_and_smearing(both_ways):
    data = with_factors(n=8000)
    res, dense = both_ways(
        lambda: hs.heckman("y ~ x1 + x2 + z1 + C(a) | s ~ x1 + x2 + z1", data).fit()
    )
    np.testing.assert_allclose(res.conf_int(), dense.conf_int(), atol=1e-4)
    res, dense = both_ways(lambda: hs.heckman(BOTH, data).fit())
    found, expected = (r.get_prediction(data.head(), exponentiate=True) for r in (res, dense))
    np.testing.assert_allclose(found.summary_frame(), expected.summary_frame(), rtol=1e-6)


@pytest.mark.parametrize("method", ["mle", "twostep"])
@pytest.mark.parametrize("always", [[3, 8], [0], [0, 5]])
def test_levels_that_are_always_selected(both_ways, always, method):
    data = with_factors().query("a not in @always or s == 1")
    with pytest.warns(hs.BoundaryWarning):
        res, dense = both_ways(lambda: hs.heckman(BOTH, data).fit(method))
    assert res.converged and res.flags == dense.flags
    sound = dense.bse.notna()
    np.testing.assert_allclose(res.params[sound], dense.params[sound], atol=1e-6)
    np.testing.assert_allclose(res.bse, dense.bse, rtol=1e-5)
    found, expected = (r.get_prediction(data.head(99), "conditional").se for r in (res, dense))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("term", ["I(a % 7)", "C(a // 10)"])
def test_collinear_columns_are_omitted_as_when_dense(both_ways, term):
    data = with_factors()
    with warnings.catch_warnings(action="ignore", category=hs.HeckselectWarning):
        res, dense = both_ways(lambda: hs.heckman(f"y ~ x1 + {term} + C(a) | s ~ z1", data).fit())
    assert res.omitted and res.omitted == dense.omitted
    assert_same_fit(res, dense, 1e-6)


def test_units_offsets_and_large_effects_do_not_matter(both_ways):
    data = with_factors()
    data = data.assign(y=1e7 * data["a"] + data["y"], x1=2000 + 1e-3 * data["x1"])
    res, dense = both_ways(lambda: hs.heckman(BOTH, data).fit("mle"))
    assert_same_fit(res, dense, 1e-4)


def test_dask_equals_memory(both_ways):
    data = with_factors().sort_values("a")  # so that each partition lacks most levels
    options = "mle", "cluster", {"groups": "firm"}
    res, _ = both_ways(lambda: hs.heckman(BOTH, dd.from_pandas(data, 3)).fit(*options))
    assert_same_fit(res, hs.heckman(BOTH, data).fit(*options), 1e-5)
