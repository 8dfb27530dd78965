import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from neural_samples import FORMULA, QUICK, TRUTH, draw, quietly, rms
from scipy.stats import norm
from sklearn.datasets import load_digits
from torch import nn

import heckselect as hs
from heckselect.neural.folds import assign_folds
from heckselect.neural.indices import indices_from_state
from heckselect.neural.model import NeuralHeckman, heckneural


@pytest.fixture(scope="module")
def data():
    return draw(1000)


@pytest.fixture(scope="module")
def model(data):
    return heckneural(FORMULA, data, hidden=(8,))


@pytest.fixture(scope="module")
def res():
    return heckneural(FORMULA, draw(5000), hidden=(32, 32)).fit()


def test_importing_the_model_loads_no_extra():
    code = "import sys, heckselect.neural.model; assert not {'torch', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_recovers_sigma_rho_and_the_population_f(res):
    assert res.converged and list(res.params.index) == list(TRUTH.index)
    assert (abs(res.params - TRUTH) < 3 * res.bse).all()
    # No estimator does better than the one that knows f and g.
    oracle = hs.heckman("y ~ f | A + B ~ g_A + g_B", draw(5000)).fit("twostep").bse[TRUTH.index]
    assert (res.bse / oracle).between(0.95, 2).all()
    new = draw(4000, seed=1)
    assert rms(res.predict(new) - new.f) < 0.5 * new.u[new.y.notna()].mean()
    assert "5,000 held-out rows" in " ".join(str(res.summary()).split())


def test_every_kind_of_prediction(res):
    new = draw(2000, seed=2).set_index(np.arange(2000)[::-1])
    inside, outside = (norm.pdf(new.g_A) / norm.cdf(sign * new.g_A) for sign in (1, -1))
    expected = {
        "selection": (norm.cdf(new.g_A), 0.05),
        "mills": (inside, 0.2),
        "conditional": (new.f + 0.8 * inside, 0.2),
        "unselected": (new.f - 0.8 * outside, 0.2),
        "expected": (norm.cdf(new.g_A) * (new.f + 0.8 * inside), 0.15),
    }
    for which, (truth, tolerance) in expected.items():
        assert rms(res.predict(new, which, "A") - truth) < tolerance
    gappy = new[["x1", "x2"]].head(3).assign(x1=[0.0, np.nan, 1.0])
    assert res.predict(gappy, "linear").isna().to_dict() == {1999: False, 1998: True, 1997: False}
    assert res.resid.notna().sum() == res.nobs_selected


def test_history(res):
    history = res.history
    best = history[history.is_best].set_index("stage")
    assert list(best.index) == ["selection", "outcome"]
    assert (
        best.validation_loss == history.groupby("stage").validation_loss.min()[best.index]
    ).all()
    assert history["rho[A]"].isna().equals(history.stage == "selection")
    np.testing.assert_allclose(best.loc["outcome", TRUTH.index].astype(float), TRUTH, atol=0.1)


def test_state_rebuilds_the_indices(res):
    state, dataset = res._indices.state(), res.model.dataset
    json.dumps({key: value for key, value in state.items() if not isinstance(value, np.ndarray)})
    rebuilt = indices_from_state(state, *res._indices.designs)
    np.testing.assert_array_equal(rebuilt.outcome(dataset.source, strict=True)[0][0], res.predict())
    g = rebuilt.selection(dataset.source, [1], strict=True).values[0]
    np.testing.assert_allclose(norm.cdf(g), res.predict(which="selection", domain="B"))


def test_results_pickle(res):
    copy = pickle.loads(pickle.dumps(res))
    assert str(copy.summary()) == str(res.summary())
    assert copy.to("cpu").predict(draw(9), "expected").equals(res.predict(draw(9), "expected"))


@pytest.mark.parametrize(
    ("outcome", "linear", "method", "keywords"),
    [
        ("continuous", "heckman", "mle", {"weights": "w"}),
        ("continuous", "heckman", "sequential", {"freq_weights": "w"}),
        ("continuous", "heckman", "twostep", {"weights": "w"}),
        ("binary", "heckprobit", "sequential", {}),
        ("multinomial", "heckmprobit", "mle", {}),
    ],
)
def test_no_hidden_layers_is_the_linear_model(data, outcome, linear, method, keywords):
    cuts = {"binary": [0.5], "multinomial": [0, 1]}.get(outcome)
    y = data.y if cuts is None else np.digitize(data.y, cuts) + 0 * data.y
    data = data.assign(y=y, w=1 + data.firm % 3)
    covariance = (method, "cluster", {"groups": "firm"})
    expected = getattr(hs, linear)(FORMULA, data, **keywords).fit(*covariance)
    res = heckneural(FORMULA, data, outcome, (), **keywords).fit(*covariance, folds=1, epochs=1)
    pd.testing.assert_frame_equal(res.ancillary, expected.ancillary, atol=1e-4)
    assert res.converged and res.llf == pytest.approx(expected.llf)
    np.testing.assert_allclose(
        res.predict(data, "conditional"), expected.predict(data, "conditional"), atol=1e-4
    )


@pytest.mark.parametrize("method", ["mle", "sequential", "twostep"])
def test_training_alone_reaches_the_weighted_linear_fit(method):
    data = draw(3000).assign(w=lambda d: np.exp(d.x2.clip(-1, 1)))
    expected = hs.heckman(FORMULA, data, weights="w").fit(method)
    res = heckneural(FORMULA, data, hidden=(), weights="w").fit(method, "none", folds=3)
    assert (abs(res.params - expected.params) / expected.bse).max() < 1
    assert rms(res.predict() - expected.predict()) < 0.04
    assert res.bse.isna().all() and "not computed" in str(res.summary())


def test_errors_allow_for_the_estimation_of_the_networks():
    """These networks are linear, but the refit sees only their indices and directions.

    Without the directions it would take f and g as known, and the errors would be a third smaller.
    """
    x1, x2, z, eta, noise = np.random.default_rng(0).standard_normal((5, 3000))
    data = pd.DataFrame({"x1": x1, "x2": x2, "z": z, "s": 0.2 + x1 + 0.4 * z + eta > 0})
    data["y"] = np.where(data.s, x2 + 0.5 * eta + 0.75**0.5 * noise, np.nan)
    formula, names = "y ~ x1 + x2 | s ~ x1 + x2 + z", ["sigma", "rho"]
    expected = hs.heckman(formula, data).fit("mle", "HC0")
    res = heckneural(formula, data, extractor=nn.Identity()).fit("mle", **QUICK)
    assert (abs(res.params - expected.params[names]) < 0.3 * expected.bse[names]).all()
    np.testing.assert_allclose(res.bse, expected.bse[names], rtol=0.1)


def test_the_seed_decides_the_fit_and_nothing_else(model):
    before = torch.get_rng_state()
    first, again, other = (model.fit(seed=seed, **QUICK).params for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    assert torch.equal(before, torch.get_rng_state())


def test_units_and_unselected_covariates_do_not_matter(model, data):
    changed = data.assign(y=1e9 * data.y + 1e12, x2=1e-9 * data.x2, x=data.x1.where(data.y.notna()))
    res = heckneural("y ~ x + x2 | A + B ~ x1 + x2 + z", changed, hidden=(8,)).fit("mle", **QUICK)
    np.testing.assert_allclose(res.params / [1e9, 1, 1], model.fit("mle", **QUICK).params, 1e-3)


def test_repeated_rows_add_no_information_when_clustered(model, data):
    plain = model.fit(**QUICK)
    repeated = heckneural(FORMULA, data.loc[data.index.repeat(4)].reset_index(), hidden=(8,))
    res = repeated.fit(cov_type="cluster", cov_kwds={"groups": "index"}, **QUICK)
    assert (res.bse > 0.8 * plain.bse).all()  # four times the rows would halve them


def test_folds_keep_clusters_whole_and_domains_even(model, data):
    rows, rng = model.dataset.rows, np.random.default_rng(0)
    by_cluster = pd.Series(assign_folds(rows, 5, data.firm.to_numpy(), rng))
    assert (by_cluster.groupby(data.firm).nunique() == 1).all()
    assert np.ptp(np.bincount(assign_folds(rows, 5, None, rng)[~rows.selected])) <= 1
    assert (assign_folds(rows, 1, None, rng) == 0).mean() == 0.2


def test_errors_allow_for_the_bias_from_many_inputs():
    data, noise = draw(2000), np.random.default_rng(5).standard_normal((2000, 15))
    x = np.column_stack((data[["x1", "x2"]], noise))
    res = NeuralHeckman(data.y, x, data[["A", "B"]], np.column_stack((x, data.z))).fit(folds=3)
    oracle = hs.heckman("y ~ f | A + B ~ g_A + g_B", data).fit("sequential")
    error = res.params["sigma"] - 1
    assert 2 * oracle.bse["sigma"] < error < 2 * res.bse["sigma"]


@pytest.mark.parametrize(
    ("formula", "outcome", "cause"),
    [
        ("y ~ x1 + x2 | site ~ x1 + x2 + z", "continuous", "almost perfectly"),
        ("y ~ x1 + x2 | A ~ 1", "continuous", "any better than a constant"),
        ("y > 0.5 ~ x1 + x2 | A ~ x1 + x2", "binary", "no variable is excluded"),
        ("y ~ x1 + x2 | A ~ x1 + x2", "continuous", "no variable is excluded"),
    ],
)
def test_says_when_rho_is_not_identified(data, formula, outcome, cause):
    data = data.assign(site=np.where(data.z > 0, "east", "west"))
    data["y"] = (data.f + data.u).where(data.A | ("site" in formula))
    with pytest.warns(hs.HeckselectWarning) as caught:
        res = heckneural(formula, data, outcome, (8,)).fit(folds=2, epochs=25)
    assert any(cause in str(warning.message) for warning in caught)
    assert "cannot identify rho" in str(res.summary())
    assert res.bse.filter(like="rho").isna().all() and res.predict().notna().all()


def test_too_few_held_out_rows_give_no_errors():
    with pytest.warns(hs.HeckselectWarning, match="too few held-out"):
        res = heckneural(FORMULA, draw(120), hidden=(8,)).fit(folds=1)
    assert res.bse.isna().all() and res.predict().notna().all()


def test_running_out_of_epochs_is_not_convergence(model, capsys):
    with pytest.warns(hs.ConvergenceWarning, match="Raise `epochs`"):
        assert not model.fit(epochs=3, folds=2, progress=True).converged
    assert "selection" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"learning_rate": 1e12}, "became NaN"),
        ({"lr": 0.1}, "Unknown keyword `lr`"),
        ({"method": "adam"}, "Unknown method"),
        ({"cov_type": "nonrobust"}, "Unknown cov_type"),
        ({"cov_kwds": {"groups": "firm"}}, "together"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": "A"}}, "2 clusters cannot be split"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": "A"}, "folds": 2}, "domain `A` cannot"),
        ({"folds": 0}, "`folds` must be"),
        ({"weight_decay": -1}, "`weight_decay` must be"),
        ({"workers": 2}, "has none"),
        ({"precision": "bfloat16"}, "is for your own `extractor`"),
        ({"precision": "half"}, "Unknown precision"),
        ({"optimizer": ("sgd", "lion")}, "Unknown optimizer"),
        ({"learning_rate": (0.1, 0.1, 0.1)}, "one value, or a pair"),
        ({"method": "mle", "epochs": (3, 4)}, "must be one number"),
        ({"holdout": 0.1}, "needs folds=1"),
        ({"holdout": 0.9, "folds": 1}, "at most 0.5"),
        ({"score": max}, "which is not given"),
        ({"validation": "site"}, "must be a pair"),
        ({"checkpoint": True}, "the name of a file"),
        ({"checkpoint": "no/such/folder"}, "a folder that exists"),
        ({"method": "pooled"}, "needs an outcome on every row"),
        ({"method": "twostep", "fix_rho": 0.5}, "cannot restrict rho"),
        ({"fix_rho": 1}, "must lie inside"),
        ({"common_rho": True}, "Unknown keyword"),
    ],
)
def test_bad_fit_options_are_refused(model, keywords, message):
    with pytest.raises(hs.HeckselectError, match=message):
        model.fit(**keywords)


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        (FORMULA, {"outcome": "poisson"}, "Unknown outcome"),
        (FORMULA, {"hidden": 64}, "list the layers' widths"),
        (FORMULA, {"likelihood": "truncated"}, "Unknown keyword"),
        (FORMULA, {"copula": "frank"}, "Unknown keyword"),
        (FORMULA, {"extractor": "resnet"}, "must be a torch.nn.Module"),
        (FORMULA, {"extractor": nn.Identity(), "hidden": (8,)}, "`extractor` replaces"),
        (FORMULA, {"extractor": nn.Linear(7, 2)}, r"fails on a batch of shape \(2, 2\)"),
        ("y ~ 0 + x1 | A + B ~ z", {}, "always has an intercept"),
    ],
)
def test_bad_models_are_refused(data, formula, keywords, message):
    with pytest.raises(hs.HeckselectError, match=message):
        heckneural(formula, data, **keywords).fit()


def test_tensors_and_an_own_extractor(data):
    x, z = torch.tensor(data[["x1", "x2"]].values), torch.tensor(data[["x1", "x2", "z"]].values)
    own = nn.Sequential(nn.Linear(2, 16), nn.BatchNorm1d(16), nn.Tanh())
    weights = own[0].weight.clone()
    arrays = torch.tensor(data.y.values), x, data[["A", "B"]], z
    model = NeuralHeckman(*arrays, hidden=(8,), extractor=(own, None))
    res = model.fit(learning_rate=0.01, **QUICK)
    assert torch.equal(own[0].weight, weights)
    assert (abs(res.params - TRUTH) < 3 * res.bse).all()
    assert res.predict((x, z), "conditional").equals(res.predict(which="conditional"))

    with pytest.raises(hs.HeckselectError, match=r"new inputs of shape \(3,\)"):
        res.predict(z)

    saved = res._indices.state(), *res._indices.designs
    rebuilt = indices_from_state(*saved, extractor=(own, None))
    np.testing.assert_array_equal(rebuilt.outcome(x, strict=True).values[0], res.predict(x))
    for wrong, message in [(None, "own extractor"), ((nn.Linear(2, 16), None), "not the saved")]:
        with pytest.raises(hs.HeckselectError, match=message):
            indices_from_state(*saved, extractor=wrong)


@quietly
def test_a_convolutional_network_trains_through_a_dataset():
    digits, rng = load_digits(), np.random.default_rng(0)
    images = torch.tensor(digits.images[:, None] / 16)
    ink = digits.data.sum(axis=1)
    domain = (
        np.digitize((ink - ink.mean()) / ink.std() + rng.standard_normal(len(ink)), [-1, 0]) - 1
    )
    items = torch.utils.data.TensorDataset(images, *map(torch.tensor, (digits.target, domain)))
    with pytest.raises(hs.HeckselectError, match="needs an `extractor`"):
        NeuralHeckman.from_dataset(items, outcome="multinomial")
    cnn = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2))
    model = NeuralHeckman.from_dataset(items, outcome="multinomial", extractor=cnn)
    res = model.fit(epochs=8, learning_rate=0.02)
    assert res.domains == ("0", "1") and res.nobs_selected == (domain >= 0).sum()
    unseen = domain < 0
    assert (res.predict(images[unseen]).idxmax(axis=1) == digits.target[unseen]).mean() > 0.85
    assert res.predict(items, "selection").equals(res.predict(images.numpy(), "selection"))


@pytest.mark.parametrize(
    ("dtype", "filler", "n_domains"), [(bool, 0, 1), (bool, None, 1), (int, 0, 1), (int, None, 2)]
)
def test_a_datasets_flag_is_an_indicator_unless_both_labels_have_outcomes(dtype, filler, n_domains):
    drawn = hs.simulate.domains(200).data
    y = drawn["y_full"] if filler is None else drawn["y"].fillna(filler)
    columns = drawn[["x1", "z1"]], y, drawn["s"].astype(dtype)
    items = torch.utils.data.TensorDataset(*(torch.tensor(own.to_numpy()) for own in columns))
    info = NeuralHeckman.from_dataset(items, extractor=nn.Linear(2, 2)).info
    assert len(info.layout.domains) == n_domains
    assert info.nobs_selected == (drawn["s"].sum() if n_domains == 1 else 200)
