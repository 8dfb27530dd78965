"""Where training runs, and the one piece of it that only a GPU runs."""

import gc
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from heckselect.errors import HeckselectError

_WARM_UP_STEPS = 3


def find_device(given: Any) -> torch.device:
    if given == "auto":
        given = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = str(given).partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdecimal():
        raise HeckselectError(f'Unknown device {given!r}. Use "auto", "cpu", "cuda" or "cuda:1".')
    if kind == "cpu":
        return torch.device("cpu")
    if int(number or 0) >= (n_found := torch.cuda.device_count()):
        raise HeckselectError(
            f"The device {given!r} is not available: torch {torch.__version__} finds {n_found} "
            'CUDA devices. Use device="cpu" or "auto", or install a CUDA build of torch.'
        )
    return torch.device("cuda", int(number) if number else torch.cuda.current_device())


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
