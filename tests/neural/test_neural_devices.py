"""What a GPU runs: on a GPU if there is one, and as far as it goes without."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from heckselect import HeckselectError, simulate
from heckselect.neural import objective
from heckselect.neural.devices import Graphed
from heckselect.neural.model import heckneural
from heckselect.neural.options import Settings
from heckselect.neural.stages import Stages
from heckselect.neural.training import batches

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
KINDS = ("continuous", "binary", "multinomial")
SHORT = {"folds": 2, "epochs": 2, "batch_size": 100, "cov_type": "none"}


def small_model(kind):
    sample = simulate.domains(600, 2, outcome=kind, seed=1)
    return heckneural(sample.formula, sample.data, kind, (8,))


def assert_same_training(left, right):
    numbers = [res.history.select_dtypes(float) for res in (left, right)]
    np.testing.assert_allclose(*numbers, atol=2e-3)
    np.testing.assert_allclose(left.predict(), right.predict(), atol=5e-3)


class Devices(TorchDispatchMode):
    """Collects the devices of all arrays that any operation touches."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        tensors = (t for t in tree_leaves((args, kwargs, result)) if isinstance(t, torch.Tensor))
        self.seen |= {t.device.type for t in tensors if t.ndim}
        return result


@pytest.mark.parametrize("method", ["sequential", "mle"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_step_never_touches_the_host(kind, method):
    # A meta tensor has no values, so reading one back, or a shape that depends on one, raises.
    settings = Settings(folds=2, batch_size=50)
    stages = Stages(small_model(kind), np.arange(600) % 2, settings, torch.device("meta"))
    for stage in stages.of(method):
        trainer = stages.trainer(stage)
        trainer.optimizer = torch.optim.SGD(trainer.modules.parameters())  # meta has no fused Adam
        stream = batches(stage.sources, stage.rows, 50)
        trainer.step(*next(stream))  # the quadrature nodes move once
        with Devices() as devices:
            trainer.step(*next(stream))
        assert devices.seen == {"meta"}


@pytest.mark.filterwarnings("ignore::heckselect.HeckselectWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_the_devices_code_trains_as_the_hosts_does(kind, monkeypatch):
    model = small_model(kind)
    expected = model.fit(device="cpu", **SHORT)
    monkeypatch.setattr(objective, "is_on_host", lambda values: False)
    assert_same_training(model.fit(device="cpu", **SHORT), expected)


def test_a_graph_runs_each_batch_once(monkeypatch):
    """On a stand-in for CUDA: recording runs nothing, and a replay runs what was recorded."""
    recorded, ran, log = [], [], []
    log.append(lambda batch: ran.append(batch.item()))

    @contextlib.contextmanager
    def record(graph, stream):
        log.append(recorded.append)
        yield
        log.pop()

    cuda = mock.MagicMock(graph=record)
    cuda.CUDAGraph().replay = lambda: log[0](*recorded)
    monkeypatch.setattr(torch, "cuda", cuda)
    step = Graphed(lambda batch: log[-1](batch), torch.device("cpu"))
    for batch in torch.arange(7):
        step(batch)
    assert ran == list(range(7)) and len(recorded) == 1


def test_a_missing_device_is_a_clear_error():
    model = small_model("continuous")
    with pytest.raises(HeckselectError, match="'cuda:99' is not available"):
        model.fit(device="cuda:99")
    with pytest.raises(HeckselectError, match="Unknown device 'gpu'"):
        model.fit(device="gpu")


@needs_gpu
@pytest.mark.filterwarnings("ignore::heckselect.HeckselectWarning")
@pytest.mark.parametrize("method", ["twostep", "mle"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_gpu_agrees_with_the_cpu(kind, method):
    model = small_model(kind)
    res = model.fit(method, **SHORT)
    assert_same_training(res, model.fit(method, device="cpu", **SHORT))
    assert all(values.is_cpu for values in res._indices.f.extractor.parameters())
    np.testing.assert_allclose(res.to("cuda").predict(), res.predict(), atol=1e-6)


@needs_gpu
def test_a_whole_fit_on_a_gpu_with_an_own_extractor():
    sample = simulate.domains(4000, seed=2)
    extractor = torch.nn.Sequential(torch.nn.LazyLinear(8), torch.nn.Tanh())
    res = heckneural(sample.formula, sample.data, extractor=extractor).fit(device="cuda")
    assert (abs(res.params - sample.params[res.params.index]) < 3.5 * res.bse).all()
