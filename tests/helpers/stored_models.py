"""What the models in fixtures/format1 need to be loaded, and what is compared once they are."""

from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import heckselect as hs

FOLDER = Path(__file__).parents[1] / "fixtures" / "format1"
FROM_DIFFERENCES = ("conditional_se", "effects_se")


def hinge(x, at):
    return np.maximum(x - at, 0)


def extractor():
    from torch import nn

    return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Tanh())


def load(name, path=None):
    modules = extractor() if name == "neural_extractor" else None
    return hs.load(path or FOLDER / f"{name}.heck", {"hinge": hinge}, modules)


def new_rows():
    rows = pd.read_csv(FOLDER / "rows.csv", parse_dates=["day"])
    return rows.assign(grade=pd.Categorical(rows["grade"], ["low", "mid", "high"], ordered=True))


def inputs(name, data):
    """The data as the model of this name takes them."""
    if name == "arrays":
        data = data.assign(const=1.0)
        return data[["const", "x1"]], data[["const", "x1", "z1"]].to_numpy()
    if name == "neural_extractor":
        import torch

        return tuple(torch.tensor(data[["x1", other]].to_numpy()) for other in ("x2", "z1"))
    return data


def observed(name, res):
    """Everything that a loaded result reports, as JSON values."""
    data, domain = inputs(name, new_rows()), res.domains[-1]
    numbers = {"params": res.params, "bse": res.bse, "criteria": [res.llf, res.aic, res.bic]}
    numbers["covariances"] = res.cov_params().iloc[0]
    numbers["population"] = res.predict(data)
    for which in ("conditional", "selection"):
        numbers[which] = res.predict(data, which, domain)
    if name.startswith("neural"):
        numbers["losses"] = res.history["validation_loss"]
    else:
        prediction = res.get_prediction(data, "conditional", domain)
        numbers["conditional_se"] = prediction.se
        effects = res.get_margeff("conditional", domain=domain, variables="x1", data=data)
        numbers |= {"effects": effects.margeff, "effects_se": effects.margeff_se}
    return {
        "summary": res.summary().as_text().splitlines(),
        "flags": res.flags,
        "numbers": {key: np.ravel(values).tolist() for key, values in numbers.items()},
    }


def errors_with_wide_steps(name, res, delta_module="heckselect.postestimation.delta"):
    """The errors that come from finite differences, free of the processor's rounding."""
    with mock.patch.multiple(
        delta_module, _FORWARD_STEP=0.01, _CENTRAL_STEP=0.01, _OUTER_STEP=0.01
    ):
        numbers = observed(name, res)["numbers"]
    return {key: numbers[key] for key in FROM_DIFFERENCES if key in numbers}
