"""The short cuts for a factor with many levels give what the plain computations give."""

import numpy as np
import pytest

import heckselect as hs
from heckselect.postestimation import averages, changes

MODELS = {"continuous": hs.heckman, "binary": hs.heckprobit, "ordered": hs.heckoprobit}
MODELS["multinomial"] = hs.heckmprobit
BOTH = "y ~ x1 + x2 + C(a) | s ~ x1 + x2 + z1 + C(a)"


def with_factor(outcome, n, n_levels):
    data, rng = hs.simulate.domains(n, outcome=outcome, seed=3).data, np.random.default_rng(4)
    return data.assign(a=rng.integers(0, n_levels, n), w=rng.uniform(0.5, 2, n))


def assert_shifts_equal_steps(res, monkeypatch, *args, **options):
    found = res.get_margeff(*args, **options)
    with monkeypatch.context() as patch:
        patch.setattr(changes, "_MANY_LEVELS", np.inf)
        expected = res.get_margeff(*args, **options)
    assert found.margeff.index.equals(expected.margeff.index)
    np.testing.assert_allclose(found.margeff, expected.margeff, atol=1e-10)
    np.testing.assert_allclose(found.margeff_se, expected.margeff_se, rtol=1e-5)


@pytest.mark.parametrize("outcome", MODELS)
def test_shifts_equal_a_design_for_each_level(outcome, monkeypatch):
    data = with_factor(outcome, 1500 if outcome == "multinomial" else 6000, 11)
    data["a"] = "level " + data["a"].astype(str)
    res = MODELS[outcome](BOTH, data, weights="w").fit("twostep")
    rows = data[:60] if outcome == "multinomial" else None  # its probabilities are slow
    for which in ("population", "conditional", "unselected", "expected", "mills", "linear"):
        assert_shifts_equal_steps(res, monkeypatch, which, variables="a", data=rows)
    assert_shifts_equal_steps(res, monkeypatch, "expected", at="mean", variables="a", data=rows)
    if outcome == "continuous":
        assert_shifts_equal_steps(res, monkeypatch, "expected", exponentiate=True)


def test_rows_far_from_the_rest_do_not_fool_the_grid(monkeypatch):
    data = with_factor("binary", 6000, 11)
    res = hs.heckprobit(BOTH, data).fit("mle")
    data.loc[0, "x1"] = 3000
    assert_shifts_equal_steps(res, monkeypatch, data=data)


@pytest.fixture(scope="module")
def sparse_fit():
    data = with_factor("continuous", 9000, 110).assign(b=np.arange(9000) % 101)
    formula = "y ~ x1 + x2 + C(a) + C(b) | s ~ x1 + x2 + z1 + C(a)"
    return hs.heckman(formula, data).fit("mle"), data


def test_sparse_effects_are_differences_in_predictions(sparse_fit, monkeypatch):
    res, data = sparse_fit
    monkeypatch.setattr(
        averages.Averages, "of_discrete_changes", lambda *_: pytest.fail("level by level")
    )
    effects = res.get_margeff("expected").margeff
    for level in (1, 57, 109):
        ends = [res.predict(data.assign(a=a), "expected").mean() for a in (level, 0)]
        assert effects[f"a[{level}]"] == pytest.approx(ends[0] - ends[1], abs=1e-11)
    plain = res.get_margeff(variables="b")
    np.testing.assert_allclose(plain.margeff_se, res.bse.filter(like="outcome.C(b)"), rtol=1e-9)


def test_sparse_errors_equal_a_design_for_each_level(sparse_fit, monkeypatch):
    res, data = sparse_fit
    assert_shifts_equal_steps(res, monkeypatch, "conditional", variables="a", data=data[:1000])


@pytest.mark.filterwarnings("ignore:An equation has 212 coefficients")
def test_the_test_of_many_slopes_equals_the_general_wald_test(sparse_fit):
    res, data = sparse_fit
    slopes = res.params.index.str.match(r"outcome\.(?!Intercept)")
    expected = res.wald_test(np.eye(len(slopes))[slopes]).statistic
    assert res.summary().tests[0][1].startswith(f"chi2({slopes.sum()}) = {expected:.2f},")
    few_clusters = res.model.fit("twostep", "cluster", {"groups": data["a"]})
    assert few_clusters.summary().tests[0][1] == "not available"
