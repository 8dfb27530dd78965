"""One small clean sample per model, for the tests of untidy and refused inputs."""

import io
import itertools

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from comparisons import assert_same_fit

import heckselect as hs

MODELS = {
    "continuous": (hs.heckman, hs.Heckman),
    "binary": (hs.heckprobit, hs.HeckmanProbit),
    "ordered": (hs.heckoprobit, hs.HeckmanOrderedProbit),
    "multinomial": (hs.heckmprobit, hs.HeckmanMultinomialProbit),
}
FORMULA = "y ~ x1 + years + g | s ~ x1 + z1 + g"


class Case:
    """A small clean sample for one model, and its fit."""

    def __init__(self, outcome):
        self.outcome, (self.build, self.from_arrays) = outcome, MODELS[outcome]
        data = hs.simulate.domains(360, outcome=outcome, rho=0.3, seed=12).data
        rng = np.random.default_rng(13)
        data["years"] = (20 + 4 * data["x2"]).round().astype(int)
        data["g"] = rng.choice(["a", "b", "c"], len(data))
        data["w"], data["firm"] = rng.integers(1, 4, len(data)), rng.integers(0, 40, len(data))
        self._data = data
        self.clean = self.fit(data)

    @property
    def data(self):
        return self._data.copy()

    def fit(self, data, formula=FORMULA, **keywords):
        return self.build(formula, data, **keywords).fit("mle")

    def check(self, data, formula=FORMULA, **keywords):
        res = self.fit(data, formula, **keywords)
        assert_same_fit(res, self.clean, 1e-6)
        return res

    def refuses(self, message, data, formula=FORMULA, **keywords):
        with pytest.raises(hs.HeckselectError, match=message):
            self.fit(data, formula, **keywords)

    def arrays(self, data):
        x, z = (
            pd.get_dummies(data[[*side, "g"]], drop_first=True)
            for side in (["x1", "years"], ["x1", "z1"])
        )
        x = x if self.outcome == "ordered" else x.assign(const=1)
        return data["y"], x, data["s"], z.assign(const=1)


def where(data, selected, n=None):
    return data.index[data["s"] == selected][:n]


def partitioned(frame, n=3):
    """Uneven partitions in the frame's own order, two of them empty."""
    cuts = [0, 0, *np.linspace(0, len(frame), n + 1)[1:].astype(int), len(frame)]
    return dd.from_map(
        pd.DataFrame.copy,
        [frame[a:b] for a, b in itertools.pairwise(cuts)],
        meta=frame[:0],
    )


def through_stata(data, value_labels, **reading):
    file = io.BytesIO()
    data.to_stata(file, write_index=False, value_labels=value_labels)
    return pd.read_stata(io.BytesIO(file.getvalue()), **reading)
