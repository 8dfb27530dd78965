"""What the plots draw."""

import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
from references import MROZ_FORMULA, reference_model

import heckselect as hs


def axes():
    return Figure().subplots()


def test_plots_draw_the_fit():
    res = reference_model("mroz_two_domains").fit()
    ax = axes()
    assert hs.plots.rho(res, ax) is ax
    bounds = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(bounds, res.conf_int().filter(like="rho", axis=0))
    ax = hs.plots.coefficients(res, axes())
    np.testing.assert_allclose(ax.containers[0][0].get_xdata().astype(float), res.params[1:3])
    ax = hs.plots.overlap(res, axes(), domain="full")
    assert sum(bar.get_height() for bar in ax.patches) == 753
    profile = res.profile_rho([-0.5, 0, 0.5])
    ax = hs.plots.profile(profile, axes(), parameter="outcome.educ")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), profile.table["outcome.educ"])


def test_a_missing_extra_gives_the_install_command(mroz, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(hs.HeckselectError, match=r'pip install "\.\[plot\]"'):
        hs.plots.rho(hs.heckman(MROZ_FORMULA, mroz).fit())
