"""How rows are cut into blocks, which changes no estimate."""

import numpy as np
import pytest
from comparisons import assert_same_fit

import heckselect as hs
import heckselect.design.sample


@pytest.mark.parametrize("method", ["mle", "twostep", "sequential"])
@pytest.mark.parametrize("oddity", ["none", "rare level", "outlier", "sorted"])
def test_blocks_and_pilot_change_nothing(method, oddity, monkeypatch):
    data = hs.simulate.domains(70_000, 2, seed=8).data
    data["firm"], data["rare"] = np.arange(len(data)) % 5000, np.arange(len(data)) % 3 == 0
    if oddity == "rare level":
        selected = data["y"].notna()
        data["rare"] = selected.cumsum().isin(range(2, 10)) & selected
    elif oddity == "outlier":
        data.loc[data.index[data["y"].notna()][1], "z1"] = 3000
    elif oddity == "sorted":
        data = data.sort_values(["s1", "s2", "y"])
    formula = "y ~ x1 + x2 + rare | s1 + s2 ~ x1 + x2 + z1"
    options = {"method": method, "cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
    model = hs.heckman(formula, data)
    assert len(model.sample.blocks.blocks) > 1
    assert (model.sample.pilot is None) == (oddity in ("rare level", "outlier"))
    monkeypatch.setattr(heckselect.design.building, "BLOCK_ROWS", 10**6)
    monkeypatch.setattr(heckselect.design.sample, "pilot_stride", lambda *_: None)
    assert_same_fit(model.fit(**options), hs.heckman(formula, data).fit(**options), 1e-5)
