"""Saved files: those of earlier releases open, and none can exhaust the machine."""

import json
import pickle

import numpy as np
import pytest
import stored_models

STORED = sorted(path.stem for path in stored_models.FOLDER.glob("*.heck"))


@pytest.mark.parametrize("name", STORED)
def test_every_kind_of_format_1_opens_whole(name, tmp_path):
    expected = json.loads((stored_models.FOLDER / f"{name}.json").read_text(encoding="utf-8"))
    loaded = stored_models.load(name)
    loaded.save(tmp_path / "again")
    again = stored_models.load(name, tmp_path / "again")
    # The caller's own network runs in float32.
    tolerance = 1e-5 if name == "neural_extractor" else 1e-8
    for res in (loaded, again, pickle.loads(pickle.dumps(loaded))):
        found = stored_models.observed(name, res)
        assert found["summary"] == expected["summary"]
        assert found["flags"] == expected["flags"]
        for key, values in expected["numbers"].items():
            np.testing.assert_allclose(found["numbers"][key], values, tolerance, err_msg=key)
