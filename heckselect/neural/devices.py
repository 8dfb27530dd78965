"""Where training runs, and the one piece of it that only a GPU runs."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from heckselect.errors import HeckselectError

CPU = torch.device("cpu")
_WARM_UP_STEPS = 3


def find_device(given: object) -> torch.device:
    if given == "auto":
        given = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = str(given).partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdecimal():
        raise HeckselectError(f'Unknown device {given!r}. Use "auto", "cpu", "cuda" or "cuda:1".')
    if kind == "cpu":
        return CPU
    if int(number or 0) >= (n_found := torch.cuda.device_count()):
        raise HeckselectError(
            f"The device {given!r} is not available: torch {torch.__version__} finds {n_found} "
            'CUDA devices. Use device="cpu" or "auto", or install a CUDA build of torch.'
        )
    return torch.device("cuda", int(number) if number else torch.cuda.current_device())


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """Run apart from the caller's random streams, default device and autocast."""
    gpus = [device] if device.type == "cuda" else []
    # A device context slows every call of torch, so it is entered only to undo another.
    # torch 2.5's get_default_device fails once a default has been unset.
    on_host = nullcontext() if torch.empty(0).device == CPU else CPU
    with on_host, torch.random.fork_rng(gpus, device_type="cuda"), without_autocast(device):
        yield


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


def seed_streams(seed: int, device: torch.device) -> None:
    """Those that `isolated` restores. `torch.manual_seed` would seed every other device too."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


class Graphed:
    """A training step that is recorded as a CUDA graph, and from then on replayed.

    This is torch's recipe for whole-network capture: warm up on a side stream, record on static
    inputs, then copy each batch into them. The warm-up steps are real ones and recording runs
    nothing, so the updates are those of calling `step` itself.
    """

    def __init__(self, step: Callable[..., None], device: torch.device) -> None:
        self.step, self.device, self.calls = step, device, 0
        self.stream, self.graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
        self.inputs: list[Tensor] = []
        # torch says this of the warm-up steps. Restoring the filters would undo other threads'.
        warnings.filterwarnings("ignore", ".*constructed with capturable=True")

    def __call__(self, *batch: Tensor) -> None:
        self.calls += 1
        with torch.cuda.device(self.device):
            if self.calls <= _WARM_UP_STEPS:
                self.stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self.stream):
                    self.step(*batch)
                torch.cuda.current_stream().wait_stream(self.stream)
                return
            if not self.inputs:
                self.inputs = [values.clone() for values in batch]
                gc.collect()  # freeing an earlier graph in mid-recording is an error
                with torch.cuda.graph(self.graph, stream=self.stream):
                    self.step(*self.inputs)
            for static, values in zip(self.inputs, batch, strict=True):
                static.copy_(values)
            self.graph.replay()
