"""Optimisers, validation rows, precision, checkpoints and the user's own modules."""

import os

import numpy as np
import pandas as pd
import pytest
import torch
from neural_samples import FORMULA, draw, quietly
from torch import nn
from torch.utils.data import Dataset

import heckselect as hs
from heckselect.neural.devices import CPU
from heckselect.neural.options import Settings
from heckselect.neural.problem import problem_of
from heckselect.neural.stages import Stages
from heckselect.neural.training import Trainer

pytestmark = quietly
SHORT = {"cov_type": "none", "folds": 1, "epochs": 3, "batch_size": 100}
GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=GPU)]


class Noisy(Dataset):
    """Inputs with a random augmentation. Each process that reads one leaves a file."""

    def __init__(self, data, folder=None):
        self.inputs, self.folder = torch.tensor(data[["x1", "x2", "z"]].to_numpy()), folder

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, position):
        if self.folder is not None:
            (self.folder / str(os.getpid())).touch()
        return self.inputs[position] + 0.1 * torch.randn(3)


@pytest.fixture(scope="module")
def data():
    return draw(400)


@pytest.fixture(scope="module")
def model(data):
    return hs.heckneural(FORMULA, data, hidden=(8,))


def own_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 6), nn.BatchNorm1d(6), nn.Dropout(0.2), nn.Tanh())


def of_items(data, items, extractor=None):
    return hs.NeuralHeckman(data.y, items, data[["A", "B"]], extractor=extractor or own_network())


def test_each_network_has_its_own_optimiser_and_rates(model):
    rates = {"learning_rate": (1e-3, 1e-5), "weight_decay": (1e-4, 0), "optimizer": ("sgd", "adam")}
    problem, folds = problem_of(model, "sequential", None, None), np.arange(400) % 2
    stages = Stages(model, problem, folds, Settings(folds=2, **rates), CPU)
    found = {
        stage.name: [
            (type(own).__name__, group["lr"], group["weight_decay"])
            for own in stages.trainer(stage).optimizers.members
            for group in own.param_groups
        ]
        for stage in stages
    }
    outcome = [("SGD", 1e-3, 1e-4), ("AdamW", 1e-2, 0)]  # the second is for σ and ρ
    assert found == {"selection": [("Adam", 1e-5, 0)], "outcome": outcome}


def test_sgd_reaches_least_squares_and_each_stage_has_its_epochs(data):
    pool = data.dropna()
    options = {"optimizer": "sgd", "learning_rate": 0.05, "epochs": (30, 2), "patience": 30}
    res = hs.heckneural(FORMULA, pool, hidden=()).fit(cov_type="none", **options)
    assert res.history.groupby("stage").size().to_dict() == {"outcome": 30, "selection": 2}
    expected = hs.heckman(FORMULA, pool).fit("pooled").predict()
    assert abs(res.predict() - expected).mean() < 0.05


def test_holdout_is_the_share_that_is_held_out():
    res = hs.heckneural(FORMULA, draw(2000), hidden=(4,)).fit(folds=1, holdout=0.3, epochs=2)
    assert "600 held-out rows" in " ".join(str(res.summary()).split())


@pytest.mark.parametrize("outcome", ["continuous", "binary", "ordered"])
def test_validation_rows_choose_the_epoch(data, outcome):
    def coded(y):
        cuts = {"binary": [0.5], "ordered": [0, 1]}.get(outcome)
        return y if cuts is None else np.digitize(y, cuts) + 0 * y

    new = draw(300, seed=1)
    y, options = coded(new.f + new.u), SHORT | {"folds": 2, "epochs": 6}
    model = hs.heckneural(FORMULA, data.assign(y=coded(data.y)), outcome, (8,))
    res = model.fit(validation=(new, y), **options)
    predicted, losses = res.predict(new), res.history.query("stage != 'selection'").validation_loss
    if outcome == "continuous":
        expected = np.mean((y - predicted) ** 2)
    else:
        by_class = np.c_[1 - predicted, predicted] if outcome == "binary" else predicted.to_numpy()
        expected = -np.log(by_class[np.arange(300), y.astype(int)]).mean()
    assert losses.min() == pytest.approx(expected, rel=1e-5)


def test_a_score_chooses_the_epoch_and_stops_the_training(model, data):
    scores, seen = iter([1, 3, 2, 3, 0]), []

    def score(y, prediction):
        seen.append(prediction)
        return next(scores)

    new = data.dropna()
    res = model.fit(validation=(new, new.y), score=score, **SHORT | {"epochs": 9, "patience": 2})
    assert res.history.query("stage == 'outcome'").is_best.tolist() == [False, True, False, False]
    pd.testing.assert_series_equal(res.predict(new), seen[1], atol=1e-5)


def test_bad_validation_rows_are_refused(model, data):
    new = data.dropna()
    faults = {
        "has no outcome on": (data, data.y),
        "has no prediction on 1 row": (new.assign(x1=new.x1.shift()), new.y),
        "outcomes of shape": (new, new.y[1:]),
        "different indexes": (new, new.y[::-1]),
        "finite numbers": (new, ["high"] * len(new)),
    }
    for message, validation in faults.items():
        with pytest.raises(hs.HeckselectError, match=message):
            model.fit(validation=validation)
    binary = hs.heckneural(FORMULA, data.assign(y=np.sign(data.y)), "binary")
    with pytest.raises(hs.HeckselectError, match="has the outcome `0`"):
        binary.fit(validation=(new, 1 * (new.y > 0)))


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_trains_the_extractor_in_half(data, precision):
    extractor, types = own_network(), set()
    extractor[0].register_forward_hook(lambda layer, x, out: types.add((layer.training, out.dtype)))
    model = of_items(data, torch.tensor(data[["x1", "x2", "z"]].to_numpy()), extractor)
    options = SHORT | {"learning_rate": 0.03, "device": "cpu", "epochs": 6}
    half = model.fit(precision=precision, **options).predict()
    assert {dtype for is_training, dtype in types if is_training} == {getattr(torch, precision)}
    full = model.fit(**options).predict()
    assert 0 < abs(half - full).max() < 0.2 * full.std()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("method", "stops"), [("twostep", (2, 4)), ("pooled", (4, 2))])
def test_an_interrupted_fit_resumes_to_the_same_result(
    data, method, stops, device, tmp_path, monkeypatch
):
    data = data.dropna() if method == "pooled" else data
    options = SHORT | {"optimizer": ("sgd", "adamw"), "device": device, "method": method}
    expected, run, path = of_items(data, Noisy(data)).fit(**options), [], tmp_path / "state"
    train_epoch, budget = Trainer.train_epoch, iter(range(0))

    def interrupted(trainer, number):
        if next(budget, None) is None:
            raise KeyboardInterrupt
        run.append((trainer.stage.name, number))
        return train_epoch(trainer, number)

    monkeypatch.setattr(Trainer, "train_epoch", interrupted)
    budget = iter(range(stops[0]))
    with pytest.raises(KeyboardInterrupt):
        of_items(data, Noisy(data)).fit(checkpoint=path, **options)
    for n_epochs in (stops[1], 0):  # a finished checkpoint needs no more
        budget = iter(range(n_epochs))
        res = of_items(data, Noisy(data)).fit(checkpoint=path, **options)
        assert res.history.equals(expected.history) and res.params.equals(expected.params)
        assert res.predict(which="conditional").equals(expected.predict(which="conditional"))
    assert len(run) == len(set(run)) == 6 and os.listdir(tmp_path) == ["state"]


def test_another_fits_checkpoint_is_refused_and_kept(model, data, tmp_path):
    path = tmp_path / "state"
    model.fit(checkpoint=path, **SHORT)
    saved = path.read_bytes()
    others = {
        "`seed`": (model, {"seed": 1}),
        "`method`": (model, {"method": "sequential"}),
        "`networks`": (hs.heckneural(FORMULA, data, hidden=(9,)), {}),
        "`data`": (hs.heckneural(FORMULA, data.assign(x1=-data.x1), hidden=(8,)), {}),
    }
    for name, (other, changes) in others.items():
        with pytest.raises(hs.HeckselectError, match=f"differs in {name}"):
            other.fit(checkpoint=path, **SHORT | changes)
    assert path.read_bytes() == saved
    for content in (saved[:200], b"", b"y,x\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(hs.HeckselectError, match="is not a checkpoint"):
            model.fit(checkpoint=path, **SHORT)
        assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("prepare", "is_frozen"),
    [
        (lambda network: network[1].eval(), True),
        (lambda network: network[1].requires_grad_(False), True),
        (lambda network: network.requires_grad_(False).eval(), True),
        (lambda network: network.eval(), False),
    ],
)
def test_a_frozen_norm_keeps_its_statistics(data, prepare, is_frozen):
    prepare(extractor := own_network())
    res = of_items(data, Noisy(data), extractor).fit(**SHORT | {"epochs": 1})
    for index in (res._indices.f, res._indices.g):
        norm = index.extractor.copies[0][1]
        assert torch.equal(norm.running_mean, extractor[1].running_mean) == is_frozen


def test_workers_stay_and_change_nothing(data, tmp_path):
    options = SHORT | {"epochs": 2}
    res = of_items(data, Noisy(data, tmp_path)).fit(workers=1, **options)
    assert len(os.listdir(tmp_path)) == 2  # this process, and one worker
    assert res.history.equals(of_items(data, Noisy(data)).fit(**options).history)

    before = torch.get_rng_state()
    assert res.predict().equals(res.predict())
    assert torch.equal(torch.get_rng_state(), before)


def test_more_correlations_than_rows_can_be_trained_and_saved(tmp_path):
    """As with camera traps: many classes, and domains of as little as one image."""
    inputs, domains = torch.randn(130, 2, 2), pd.get_dummies(np.r_[np.arange(129) % 4, 4])
    keywords = {"outcome": "multinomial", "extractor": nn.Flatten()}
    model = hs.NeuralHeckman(np.arange(130) % 60, inputs, domains, **keywords)
    res = model.fit("sequential", **SHORT | {"epochs": 1})
    assert len(res.params) == 5 * 59 and "not computed" in str(res.summary())
    np.testing.assert_allclose(res.predict().sum(axis=1), 1, atol=1e-6)
    res.save(tmp_path / "model")
    assert hs.load(tmp_path / "model", extractor=nn.Flatten()).predict(inputs).equals(res.predict())


@quietly
def test_a_checkpoint_knows_its_layers_and_frozen_weights(data, tmp_path):
    def fit(activation, frozen_seed, seed):
        torch.manual_seed(frozen_seed)
        backbone = nn.Linear(2, 4).requires_grad_(False)
        torch.manual_seed(seed)
        extractor = nn.Sequential(backbone, activation, nn.Linear(4, 4))
        model = hs.heckneural(FORMULA, data, extractor=(extractor, None), hidden=(4,))
        return model.fit(checkpoint=tmp_path / "state", **SHORT).predict()

    assert fit(nn.ReLU(), 0, seed=1).equals(fit(nn.ReLU(), 0, seed=2))
    for other in ((nn.Tanh(), 0), (nn.ReLU(), 1)):
        with pytest.raises(hs.HeckselectError, match="differs in `networks`"):
            fit(*other, seed=1)


def test_a_score_is_one_number(model, data):
    with pytest.raises(hs.HeckselectError, match="must return one number"):
        model.fit(validation=(data, data["f"]), score=lambda y, found: y - found, **SHORT)
