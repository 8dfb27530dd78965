"""Calls that cannot give what they seem to ask for."""

import inspect

import numpy as np
import pytest

import heckselect as hs

FORMULA = "y ~ x1 + g | s ~ x1 + z1"


@pytest.fixture
def data():
    frame = hs.simulate.domains(1200).data
    return frame.assign(g=np.array(list("abcdefghijkl"))[frame.index % 12])


def test_dummies_for_the_clusters_have_no_clustered_error(data):
    with pytest.warns(hs.HeckselectWarning, match="13 coefficients for 12 clusters"):
        hs.heckman(FORMULA, data).fit("twostep", "cluster", {"groups": "g"})


def test_an_effect_names_the_level_that_is_never_selected(data):
    data.loc[data["g"] == "c", ["s", "y"]] = 0, np.nan
    res = hs.heckman(FORMULA, data).fit()
    with pytest.raises(hs.HeckselectError, match="`g` is `c`, which no selected row has, on 100"):
        res.get_margeff("conditional")


def test_empty_and_unreadable_options(data):
    res = hs.heckman(FORMULA, data).fit()
    for call, message in [
        (lambda: res.get_margeff(variables=[]), "`variables` is empty"),
        (lambda: res.get_margeff(at=data.iloc[0]), "or a dict of values"),
        (lambda: res.get_margeff(at={"z1": 0}), "variables that this prediction uses"),
        (lambda: res.wald_test(np.full((1, len(res.params)), np.nan)), "finite numbers"),
    ]:
        with pytest.raises(hs.HeckselectError, match=message):
            call()


def test_a_result_can_be_inspected_and_saved_under_a_long_name(data, tmp_path):
    res = hs.heckman(FORMULA, data).fit()
    assert not hasattr(res, "replicates") and "params" in dict(inspect.getmembers(res))
    res.save(path := tmp_path / ("m" * 250))
    assert not hasattr(hs.load(path), "replicates")
