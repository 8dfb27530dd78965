"""The global search for a higher maximum."""

import numpy as np
import pandas as pd
import pytest
from references import REFERENCE, reference_model

import heckselect as hs


@pytest.mark.parametrize("name", REFERENCE)
@pytest.mark.filterwarnings("ignore::heckselect.NormalityWarning")
@pytest.mark.filterwarnings("ignore:The fit puts the population")
def test_other_maxima(name):
    model, others = reference_model(name), REFERENCE[name]["mle"]["other_maxima"]
    notes, best = " ".join(model.fit("mle").summary().notes), model.fit("mle", search="global")
    assert ("higher maximum" in notes) == bool(others)
    assert best.llf == pytest.approx((others or [REFERENCE[name]["mle"]])[0]["llf"], abs=1e-3)
    for other in others:
        assert f"{other['llf']:.4f}" in notes
        np.testing.assert_allclose(best.params.filter(like="rho"), other["rho"], atol=1e-4)


@pytest.mark.filterwarnings("ignore::heckselect.NormalityWarning")
def test_a_higher_maximum_is_found_in_a_large_sample():
    case = REFERENCE["mroz_greene"]
    frame = reference_model("mroz_greene").dataset.table.frame
    res = hs.heckman(case["formula"], pd.concat([frame] * 150)).fit("mle")
    assert res.params["rho"] == pytest.approx(case["mle"]["params"]["rho"], abs=1e-6)
    assert "rho = 0.9931" in " ".join(res.summary().notes)
