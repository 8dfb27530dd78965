"""Every outcome type: derivatives, torch, predictions and the coding of levels."""

from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pandas as pd
import pytest

from heckselect.errors import HeckselectError
from heckselect.families.binary import Binary
from heckselect.families.continuous import Continuous
from heckselect.families.multinomial import Multinomial
from heckselect.families.ordered import Ordered
from heckselect.numerics.normal import log_cdf_and_mills

CASES = {
    "continuous": (Continuous(), [0.3]),
    "binary": (Binary((0, 1)), []),
    "ordered-2": (Ordered((0, 1)), [0.2]),
    "ordered-5": (Ordered(tuple("abcde")), [-1.0, 0.2, 0.22, 1.5]),
    "multinomial-2": (Multinomial((0, 1)), []),
    "multinomial-4": (Multinomial(tuple("abcd")), []),
}
every_outcome = pytest.mark.parametrize("case", CASES)
every_discrete_outcome = pytest.mark.parametrize("case", list(CASES)[1:])


def draw(case, rows=200, spread=1.0, per_row=False):
    """An outcome, and arguments for its `rows`."""
    outcome, shared = CASES[case]
    rng, indices = np.random.default_rng(0), len(outcome.index_labels)
    y = rng.integers(len(outcome.levels), size=rows) if outcome.levels else rng.normal(size=rows)
    f, g = spread * rng.normal(size=(indices, rows)), spread * rng.normal(size=rows)
    free = rng.uniform(-1.5, 1.5, (indices, rows) if per_row else indices) / indices
    return outcome, [y.astype(float), f, g, np.array(shared), free]


def error(found, exact):
    return np.max(np.abs(np.asarray(found) - exact) / np.maximum(1, np.abs(exact)))


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def xp(torch):
    compat = pytest.importorskip("array_api_compat.torch")
    return SimpleNamespace(**{**vars(compat), "special": torch.special})


@every_outcome
@pytest.mark.parametrize("per_row", [False, True])
@pytest.mark.parametrize("spread", [1, 5])
def test_derivatives_match_differences(case, spread, per_row):
    outcome, (y, f, g, shared, free) = draw(case, 60, spread, per_row)
    terms = outcome.rows(y, f, g, shared, free, 2)
    size, ends = len(terms.first), np.cumsum([len(f), 1, len(shared)])
    hessian = np.empty((size, size, len(y)))
    hessian[np.triu_indices(size)] = hessian[np.triu_indices(size)[::-1]] = terms.second
    assert np.array_equal(outcome.rows(y, f, g, shared, free, 0).value, terms.value)

    def moved(step):
        by_f, by_g, by_shared, by_free = np.split(step, ends)
        by_f = by_f[:, None]
        return outcome.rows(y, f + by_f, g + by_g, shared + by_shared, (free.T + by_free).T, 1)

    for variable, step in enumerate(1e-5 * np.eye(size)):
        up, down = moved(step), moved(-step)
        assert error((up.value - down.value) / 2e-5, terms.first[variable]) < 2e-6
        assert error((up.first - down.first) / 2e-5, hessian[variable]) < 2e-5


@every_outcome
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("float32", 2e-3)])
def test_torch_agrees_with_numpy(case, dtype, tolerance, torch, xp):
    outcome, arguments = draw(case, spread=2, per_row=True)
    tensors = [torch.tensor(array, dtype=getattr(torch, dtype)) for array in arguments]
    order = 2 if dtype == "float64" else 1
    found, exact = outcome.rows(*tensors, order, xp), outcome.rows(*arguments, order)
    for part in range(order + 1):
        assert found[part].dtype == tensors[0].dtype
        assert error(found[part], exact[part]) < tolerance


@every_outcome
def test_runs_without_reading_the_data(case, torch, xp):
    outcome, arguments = draw(case, rows=8, per_row=True)
    tensors = [torch.tensor(array, dtype=torch.float32, device="meta") for array in arguments]
    first = outcome.rows(*tensors, 1, xp).first
    assert first.device.type == "meta"
    assert first.shape == outcome.rows(*arguments, 1).first.shape


@pytest.mark.parametrize("case", ["continuous", "binary", "multinomial-4"])
def test_single_precision_is_finite_in_the_tails(case, torch, xp):
    outcome, arguments = draw(case, rows=1000, spread=15, per_row=True)
    arguments[-1] *= outcome.correlation_limit / np.abs(arguments[-1]).max()
    terms = outcome.rows(*(torch.tensor(a, dtype=torch.float32) for a in arguments), 1, xp)
    assert terms.first.isfinite().all()
    assert error(terms.value, outcome.rows(*arguments, 0).value) < 0.01


def test_log_cdf_and_mills_match_mpmath():
    t = np.linspace(-40, 40, 321)
    log_cdf, mills = log_cdf_and_mills(t)
    with mp.workdps(30):
        assert error(log_cdf, np.array([float(mp.log(mp.ncdf(x))) for x in t])) < 1e-14
        exact = [float(mp.npdf(x) / mp.ncdf(x)) for x in t]
    np.testing.assert_allclose(mills, exact, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("rho", [-0.9999, -0.5, 0.0, 0.9, 0.9999])
def test_continuous_matches_mpmath(rho):
    line = np.linspace(-40, 40, 11)
    f, g = (grid.ravel() for grid in np.meshgrid(line, line))
    found = Continuous().rows(0 * g + 1, f[None], g, np.log([2.0]), np.arctanh([rho]), 0).value
    with mp.workdps(30):
        u, root = [(1 - mp.mpf(x)) / 2 for x in f], mp.sqrt(1 - mp.mpf(rho) ** 2)
        pairs = zip(u, g, strict=True)
        exact = [float(mp.log(mp.npdf(u) / 2 * mp.ncdf((g + rho * u) / root))) for u, g in pairs]
    assert error(found, np.array(exact)) < 1e-11


@every_discrete_outcome
def test_predictions_match_simulated_frequencies(case):
    outcome, (_, f, g, shared, free) = draw(case, rows=1)
    rho, rng, draws = outcome.reported_correlations(free)[0], np.random.default_rng(1), 400_000
    if isinstance(outcome, Multinomial):
        loadings = np.r_[-rho.sum(), rho]
        errors = rng.normal(size=(draws, len(loadings)))
        y = np.argmax(np.r_[0, f[:, 0]] + errors, axis=1)
    else:
        loadings, errors = rho, rng.normal(size=(draws, 1))
        y = np.searchsorted(shared if len(shared) else [0], f[0] + errors[:, 0])
    noise = np.sqrt(1 - outcome.strength(rho) ** 2) * rng.normal(size=draws)
    selected = g + errors @ loadings + noise > 0
    for predicted, sample in [
        (outcome.population(f, shared), y),
        (outcome.conditional(f, g, shared, rho), y[selected]),
        (outcome.conditional(f, -g, shared, -rho), y[~selected]),
    ]:
        shares = np.bincount(sample, minlength=len(outcome.levels))[-len(predicted) :] / len(sample)
        np.testing.assert_allclose(predicted[:, 0], shares, atol=2 / np.sqrt(len(sample)))


@pytest.mark.parametrize("case", list(CASES)[2:])
def test_predictions_sum_to_one_and_keep_missing_rows(case):
    outcome, (_, f, g, shared, free) = draw(case, spread=12)
    f[0, 0], rho = np.nan, outcome.reported_correlations(free)[0]
    for predicted in (outcome.population(f, shared), outcome.conditional(f, g, shared, rho)):
        assert predicted.shape == (len(outcome.prediction_labels), len(g))
        assert np.isnan(predicted[:, 0]).all() and (predicted[:, 1:] >= 0).all()
        np.testing.assert_allclose(predicted[:, 1:].sum(axis=0), 1, rtol=1e-14)


def test_two_levels_reproduce_the_binary_model():
    binary, (y, f, g, none, a) = draw("binary", spread=3)
    exact = binary.rows(y, f, g, none, a, 0).value
    assert error(Ordered((0, 1)).rows(y, f + 1, g, np.ones(1), a, 0).value, exact) < 1e-11
    multinomial = Multinomial((0, 1))
    free = multinomial.working_correlations(np.tanh(a) / np.sqrt(2))
    assert error(multinomial.rows(y, f * np.sqrt(2), g, none, free, 0).value, exact) < 1e-11


def test_thresholds_out_of_order_have_no_likelihood():
    outcome, (y, f, g, shared, free) = draw("ordered-5")
    with np.errstate(all="ignore"):
        value = outcome.rows(y, f, g, shared[[0, 2, 1, 3]], free, 2).value
    assert not np.isfinite(value[y == 2]).any()


def test_ordered_start_reproduces_the_shares():
    outcome, shares = Ordered((1, 2, 3)), np.array([0.2, 0.5, 0.3])
    predicted = outcome.population(np.zeros((1, 1)), outcome.start_shared(shares))
    np.testing.assert_allclose(predicted[:, 0], shares)


@pytest.mark.parametrize(
    ("kind", "values", "levels", "codes"),
    [
        (Binary, np.array([2.0, 1.0, 2.0]), (1, 2), [1, 0, 1]),
        (Binary, pd.Categorical([True, False]), (False, True), [1, 0]),
        (Binary, pd.Categorical(["a", "c"], ["c", "b", "a"]), ("c", "a"), [1, 0]),
        (Ordered, np.array([1.5, 0.5, 1.0]), (0.5, 1.0, 1.5), [2, 0, 1]),
        (Ordered, pd.Categorical(["hi", "lo"], ["lo", "hi"], True), ("lo", "hi"), [1, 0]),
        (Ordered, pd.Categorical([1, 2], [2, 1]), (1, 2), [0, 1]),
        (Ordered, pd.cut([1, 3], [0, 2, 4]), ("(0, 2]", "(2, 4]"), [0, 1]),
        (Multinomial, pd.Categorical(["bus", "car"], ["car", "bus"]), ("car", "bus"), [1, 0]),
    ],
)
def test_levels_are_plain_values(kind, values, levels, codes):
    outcome, found = kind.encode(values, "y")
    assert repr(outcome.levels) == repr(levels) and found.tolist() == codes
    assert kind(levels=levels) == outcome and str(levels[0]) in outcome.description


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        (Binary, np.ones(5), "`y` is `1` on all 5 selected rows"),
        (Binary, np.arange(3.0), "`0`, `1`, `2`. Use heckoprobit"),
        (Ordered, pd.Categorical(["low", "high"]), "ordered categorical"),
        (Ordered, pd.Categorical([1, 3], [1, 2, 3], True), "empty class.*`2`"),
        (Multinomial, pd.Categorical(["a", "c"], ["a", "b", "c"]), "empty class.*`b`"),
        (Ordered, np.arange(1000.0) % 200, "200 different values"),
        (Multinomial, np.arange(1000.0) % 30 / 7, "looks continuous"),
        (Multinomial, np.arange(1000.0), "looks continuous"),
    ],
)
def test_unusable_outcomes_are_refused(kind, values, message):
    with pytest.raises(HeckselectError, match=message):
        kind.encode(values, "y")
