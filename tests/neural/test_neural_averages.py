"""Debiased averages and effects, and reference samples."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from neural_samples import FORMULA, QUICK, TRUTH, draw, quietly
from torch import nn
from torch.utils.data import TensorDataset

import heckselect as hs

BRIEF = {"folds": 2, "epochs": 1}
RICH = " ~ x1 + I(x1**2) + I(x2 > 0) + kind + many | A + B ~ x1 + x2 + kind + z"
SLOPE = 1.5 * np.exp(-1.125)  # the mean of 1.5 cos(1.5 x) over a standard normal x


@pytest.fixture(scope="module")
def data():
    d = draw(900)
    return d.assign(
        kind=np.array(["a", "b", "c"])[d.index % 3],
        many=pd.Categorical(d.index % 10),
        w=1 + d.firm % 3,
        high=(d.y > 0.5) + 0 * d.y,
        grade=np.digitize(d.y, [0, 1]) + 0 * d.y,
    )


@pytest.fixture(scope="module")
def large():
    return draw(3000)


@pytest.fixture(scope="module")
def res(large):
    return hs.heckneural(FORMULA, large, hidden=(16, 16)).fit(folds=2)


def assert_same(found, expected, columns=("estimate", "std_err")):
    columns = list(columns)
    pd.testing.assert_frame_equal(found[columns], expected[columns], rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("y", "outcome", "linear", "options", "keywords"),
    [
        ("y", "continuous", hs.heckman, {"method": "twostep"}, {"weights": "w"}),
        ("y", "continuous", hs.heckman, {"method": "mle", "fix_rho": {"B": 0.4}}, {}),
        ("high", "binary", hs.heckprobit, {"method": "sequential"}, {"freq_weights": "w"}),
        ("grade", "ordered", hs.heckoprobit, {"method": "mle"}, {}),
    ],
)
def test_no_hidden_layers_gives_the_linear_models(data, y, outcome, linear, options, keywords):
    options = options | {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
    expected = linear(y + RICH, data, **keywords).fit(**options)
    res = hs.heckneural(y + RICH, data, outcome, (), **keywords).fit(**options, **BRIEF)
    for asked in (
        {"by": "kind", "at": {"x1": [0, 1]}},
        {"which": "conditional", "data": data.query("x1 > 0")},
        {"which": "selection", "data": data.assign(z=data.z + 1), "weights": "w", "domain": "B"},
        {"which": "expected"},
    ):
        assert_same(res.average(**asked), expected.average(**asked))
    if outcome == "continuous":  # each allows for the smearing factor's error in its own way
        found, wanted = (own.average("expected", exponentiate=True) for own in (res, expected))
        assert_same(found, wanted, ["estimate"])
        np.testing.assert_allclose(found.std_err, wanted.std_err, rtol=0.01)
    # A linear model's effects take the rows as given, so only the estimates are the same.
    asked = {"which": "conditional", "by": "kind", "domain": "A"}
    found, wanted = (own.get_margeff(**asked).summary_frame() for own in (res, expected))
    assert_same(found, wanted, ["estimate"])
    held = {"at": {"x1": 0.5, "x2": 1, "kind": "b", "many": 3}}
    assert_same(*(own.get_margeff(**held).summary_frame() for own in (res, expected)))


def test_averages_and_effects_of_a_nonlinear_f(res, large):
    found = pd.concat([res.average(), res.get_margeff().summary_frame()])
    assert (abs(found.estimate - [0.4, SLOPE, 0]) < 3 * found.std_err).all()
    # No estimator beats one that sees every outcome, whose error is that of a mean.
    complete = (large.f + large.u).std() / len(large) ** 0.5
    assert complete < found.std_err["population"] < 3 * complete

    by_side = res.get_margeff(variables="x2", by=large.x2 > 0).summary_frame()
    truth = 0.8 * large.x2.groupby(large.x2 > 0).mean().to_numpy()
    assert (abs(by_side.estimate - truth) < 3 * by_side.std_err).all()
    with pytest.warns(hs.HeckselectWarning, match="`x1` is held at one value"):
        curve = res.average(at={"x1": [-1, 1]})
    with pytest.warns(hs.HeckselectWarning, match="`x1`, `x2` is held at one value"):
        assert "bias remains" in " ".join(str(res.get_margeff(at="mean")).split())
    assert (abs(curve.estimate - 0.4 - np.sin([-1.5, 1.5])) < 3 * curve.std_err).all()
    assert pickle.loads(pickle.dumps(res)).average().equals(res.average())


def test_debiasing_undoes_a_gross_error_in_f(res):
    spoilt = pickle.loads(pickle.dumps(res))
    spoilt._indices.f.heads[:] *= 0.5
    np.testing.assert_allclose(spoilt.predict(), 0.5 * res.predict())
    for table in (lambda own: own.average(), lambda own: own.get_margeff().summary_frame()):
        found, wanted = table(spoilt), table(res)
        assert (abs(found.estimate - wanted.estimate) < wanted.std_err).all()


def test_the_units_do_not_matter(data):
    changed = data.assign(y=1e6 * data.y + 1e9, x1=1e-3 * data.x1)
    plain, scaled = (
        hs.heckneural(FORMULA, own, hidden=(8,)).fit(**QUICK).get_margeff("conditional", domain="A")
        for own in (data, changed)
    )
    for name in ("margeff", "margeff_se"):
        np.testing.assert_allclose(
            getattr(scaled, name) / [1e9, 1e6, 1e6], getattr(plain, name), 1e-2
        )


@quietly
def test_arrays_an_own_extractor_and_tensors(data):
    x, z, domains = data[["x1", "x2"]], data[["x1", "x2", "z"]], data[["A", "B"]]
    expected = hs.heckman(FORMULA, data).fit()
    res = hs.NeuralHeckman(data.y, x, domains, z, extractor=nn.Identity()).fit(**QUICK)
    found, wanted = (own.get_margeff("conditional").summary_frame() for own in (res, expected))
    assert (abs(found.estimate - wanted.estimate) < wanted.std_err).all()
    np.testing.assert_allclose(found.std_err, wanted.std_err, rtol=0.15)

    x, z = (torch.tensor(own.to_numpy())[:, None] for own in (x, z))
    res = hs.NeuralHeckman(data.y, x, domains, z, extractor=nn.Flatten()).fit(**QUICK)
    for found, wanted in [
        (res.average(by=data.kind), expected.average(by="kind")),
        (res.average(data=x + 1), expected.average(data=data[["x1", "x2"]] + 1)),
    ]:
        assert (abs(found.estimate - wanted.estimate) < wanted.std_err).all()
        np.testing.assert_allclose(found.std_err, wanted.std_err, rtol=0.15)
    for call in (res.get_margeff, lambda: res.average(at={"x1": 0})):
        with pytest.raises(hs.HeckselectError, match="needs named variables"):
            call()


@quietly
def test_an_unidentified_correlation_leaves_no_error(data):
    res = hs.heckneural("high ~ x1 + z | A ~ x1 + z", data, "binary", (4,)).fit(**BRIEF)
    found = res.average().iloc[0]
    assert 0 < found.estimate < 1 and np.isnan(found.std_err)


@quietly
def test_what_cannot_be_averaged_is_refused(res, data, tmp_path):
    res.save(tmp_path / "model")
    plain = hs.heckneural(FORMULA, data, hidden=(4,)).fit(cov_type="none", **BRIEF)
    for other in (hs.load(tmp_path / "model"), plain):
        with pytest.raises(hs.HeckselectError, match="debiased on its held-out rows"):
            other.average(data=data)
    for method in (res.nlcom, res.impute, res.bootstrap, res.get_prediction):
        with pytest.raises(hs.HeckselectError, match="a network does not have"):
            method()
    gappy = data.assign(x=data.x1.where(data.y.notna()))
    res = hs.heckneural("y ~ x | A + B ~ x1 + z", gappy, hidden=(4,)).fit(**BRIEF)
    with pytest.raises(hs.HeckselectError, match="The population has no average"):
        res.average()
    with pytest.raises(hs.HeckselectError, match="cannot be averaged over the population"):
        res.get_margeff()


def with_reference(n_rows, n_reference):
    keywords = {
        "reference": draw(n_reference, seed=1)[["x1", "x2", "z"]],
        "population_size": n_rows,
    }
    return draw(n_rows).dropna(), keywords


@pytest.mark.parametrize("method", ["twostep", "mle"])
def test_a_reference_sample_with_no_hidden_layers(method):
    selected, keywords = with_reference(2000, 900)
    keywords["reference_weights"] = 1 + np.arange(900) % 3
    expected = hs.heckman(FORMULA, selected, **keywords).fit(method)
    model = hs.heckneural(FORMULA, selected, hidden=(), **keywords)
    res = model.fit(method, **BRIEF)
    assert_same(res.ancillary, expected.ancillary)
    assert_same(res.average("expected"), expected.average("expected"))
    assert res.predict().index.equals(selected.index)

    trained = model.fit(method, "none", folds=3, learning_rate=0.03)  # the losses alone
    gaps = trained.predict(which="selection") - expected.predict(which="selection")
    assert abs(gaps).mean(axis=None) < 0.02
    assert (abs(trained.params - expected.params) / expected.bse).max() < 1


def test_a_reference_sample_reaches_the_population():
    selected, keywords = with_reference(4000, 1500)
    res = hs.heckneural(FORMULA, selected, hidden=(16, 16), **keywords).fit(folds=2)
    assert res.method == "twostep" and (abs(res.params - TRUTH) < 3 * res.bse).all()
    mean = res.average().iloc[0]
    assert abs(mean.estimate - 0.4) < 3 * mean.std_err < abs(selected.y.mean() - 0.4)


@quietly
def test_a_reference_of_tensors_or_a_dataset():
    selected, keywords = with_reference(800, 400)
    x, others = (
        torch.tensor(own[["x1", "x2", "z"]].to_numpy()) for own in (selected, keywords["reference"])
    )

    def fit(reference):
        arrays = selected.y, x, selected[["A", "B"]]
        options = {"extractor": nn.Tanh(), "reference": reference, "population_size": 800}
        return hs.NeuralHeckman(*arrays, **options).fit(**BRIEF)

    res = fit(others)
    assert len(res.predict()) == len(x) and res.average().equals(
        fit(TensorDataset(others)).average()
    )
    with pytest.raises(hs.HeckselectError, match="has the shape"):
        fit(others[:, :2])


def test_what_a_network_cannot_honour_is_refused(data):
    selected, keywords = with_reference(500, 300)
    model, plain = hs.heckneural(FORMULA, selected, **keywords), hs.heckneural(FORMULA, data)
    calls = {
        "no clustered errors": lambda: model.fit(None, "cluster", {"groups": "firm"}),
        "is one column": lambda: plain.fit(None, "cluster", {"groups": ["firm", "kind"]}),
        "Unknown cov_type": lambda: plain.fit(cov_type="survey"),
        "no shrunken effects": lambda: hs.heckneural(FORMULA + " + re(many)", data),
        "Unknown method": lambda: plain.fit("series"),
        "Unknown keyword `sigma`": lambda: hs.heckneural(FORMULA, data, sigma="~ x1"),
        "heckinterval": lambda: hs.heckneural("interval(y, y + 1)" + FORMULA[1:], data),
        "Pass `reference` too": lambda: hs.heckneural(FORMULA, data, population_size=10**6),
        "size of the population": lambda: hs.heckneural(FORMULA, selected, reference=data),
    }
    for message, call in calls.items():
        with pytest.raises(hs.HeckselectError, match=message):
            call()


def test_warnings_of_what_a_network_cannot_learn(data):
    data = data.assign(income=np.exp(1.5 * data["x2"]), state=np.arange(len(data)) % 12)
    model = hs.heckneural("y ~ x1 + income + C(state) | A + B ~ x1 + z", data, hidden=(4,))
    with pytest.warns(hs.HeckselectWarning) as caught:
        res = model.fit(cov_type="cluster", cov_kwds={"groups": "state"}, **BRIEF)
        res.get_margeff(variables=["x1", "income"])
        res.average(by="x2_sign", data=data.assign(x2_sign=data["x2"] > 0))
    messages = " ".join(str(own.message) for own in caught)
    assert "each lie within one cluster" in messages
    assert "`income` is very skewed" in messages and "`x1`" not in messages
    assert "does not have `x2_sign`" in messages
