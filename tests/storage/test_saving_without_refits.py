"""`save` stores what has been computed, and the loaded summary says what has not."""

from dataclasses import replace

import numpy as np
import pytest

import heckselect as hs
from heckselect.results import likelihood
from heckselect.storage import archive, file


@pytest.fixture
def model():
    drawn = hs.simulate.domains(800)
    return hs.heckman(drawn.formula, drawn.data)


def reloaded(res, folder):
    res.save(folder / "m")
    return hs.load(folder / "m")


def test_save_makes_no_refit_and_says_so(model, tmp_path, monkeypatch):
    res = model.fit("mle")
    with monkeypatch.context() as patch:
        for refit in ("estimate", "higher_maximum"):
            patch.setattr(likelihood, refit, lambda *_: pytest.fail("refitted"))
        loaded = reloaded(reloaded(res, tmp_path), tmp_path)
    assert (loaded.llf, loaded.aic, loaded.bic) == (res.llf, res.aic, res.bic)
    found, whole = loaded.summary(), res.summary()
    (note,) = found.notes
    assert "likelihood-ratio test and the search" in note and "summary() before save()" in note
    assert found == replace(whole, tests=whole.tests[:-1], notes=(note,))
    assert reloaded(res, tmp_path).summary() == whole


def test_the_note_names_only_what_is_left_out(model, tmp_path):
    (note,) = reloaded(model.fit("mle", "HC0"), tmp_path).summary().notes
    assert "other maxima" in note and "likelihood-ratio" not in note
    (note,) = reloaded(model.fit("mle", search="global"), tmp_path).summary().notes
    assert "other maxima" not in note and "likelihood-ratio" in note


@pytest.mark.parametrize("method", ["twostep", "sequential"])
def test_other_estimators_lose_nothing(model, method, tmp_path):
    res = model.fit(method)
    assert reloaded(res, tmp_path).summary() == res.summary()


def test_a_large_model_loads_however_well_it_would_compress(tmp_path, monkeypatch):
    data = hs.simulate.domains(4000).data.assign(a=np.arange(4000) % 90)
    res = hs.heckman("y ~ x1 + C(a) | s ~ x1 + z1", data).fit("twostep")
    monkeypatch.setattr(archive, "MAX_ARRAY_BYTES", 0)
    monkeypatch.setattr(archive, "MAX_EXPANSION", 1)
    monkeypatch.setattr(file, "MAX_COMPRESSED_BYTES", 0)
    assert reloaded(res, tmp_path).summary() == res.summary()
