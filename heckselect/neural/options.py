"""The options of a neural fit, checked without loading torch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, TypeAlias

from heckselect.errors import HeckselectError, check_choice, check_count, check_flag, check_keywords

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "str | torch.device"
_COV_KEYWORDS = {"HC0": (), "robust": (), "cluster": ("groups",), "none": ()}


@dataclass(frozen=True)
class Settings:
    """How the networks are trained. `NeuralHeckman.fit` describes each field."""

    folds: int
    epochs: int = 500
    patience: int = 10
    batch_size: int | None = None
    learning_rate: float | None = None
    rho_learning_rate: float = 0.01
    weight_decay: float | None = None
    seed: int = 0
    device: Device = "auto"
    workers: int = 0
    progress: bool | None = None

    def __post_init__(self) -> None:
        least = {"folds": 1, "epochs": 1, "patience": 1, "seed": 0, "workers": 0}
        for option, value in least.items():
            check_count(option, getattr(self, option), value)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size, least=1)
        if self.progress is not None:
            check_flag("progress", self.progress)
        _check_rate("rho_learning_rate", self.rho_learning_rate)
        if self.learning_rate is not None:
            _check_rate("learning_rate", self.learning_rate)
        if self.weight_decay is not None and self.weight_decay != 0:
            _check_rate("weight_decay", self.weight_decay)


def _check_rate(option: str, value: object) -> None:
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 < float(value) < math.inf:
        raise HeckselectError(f"`{option}` must be a positive number, not {value!r}.")


def neural_method(method: str) -> str:
    """A network has no Mills regression, so "twostep" means "sequential"."""
    check_choice("method", method, ("mle", "twostep", "sequential"))
    return "mle" if method == "mle" else "sequential"


def neural_cov_type(cov_type: str | None, cov_kwds: object) -> str:
    """Only sandwiches are valid, since the networks are never the true indices."""
    cov_type = "HC0" if cov_type is None else cov_type
    check_choice("cov_type for a neural model", cov_type, _COV_KEYWORDS)
    if not isinstance(cov_kwds, Mapping):
        raise HeckselectError("`cov_kwds` must be a dict.")
    if (cov_type == "cluster") != (cov_kwds.get("groups") is not None):
        raise HeckselectError('Give cov_type="cluster" and cov_kwds={"groups": ...} together.')
    check_keywords(f'cov_type="{cov_type}"', cov_kwds, _COV_KEYWORDS[cov_type])
    return "HC0" if cov_type == "robust" else cov_type


def hidden_sizes(hidden: object) -> tuple[int, ...]:
    if not isinstance(hidden, tuple | list):
        raise HeckselectError(
            f"`hidden` must list the layers' widths, such as (64, 64) or (), not {hidden!r}."
        )
    for width in hidden:
        check_count("hidden", width, least=1)
    return tuple(map(int, hidden))
