"""Maxima that a plain climb steps past, or that a few rows make."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import heckselect as hs
from heckselect.design.blocks import LocalBlocks, every_nth_row
from heckselect.estimation.objective import Objective

FORMULA = "y ~ x | s ~ x + z"


def draw(n, seed):
    x, z, eta, noise = np.random.default_rng(seed).standard_normal((4, n))
    selected = 0.3 + 0.5 * x + z + eta > 0
    y = np.where(selected, 1 + x + 0.8 * eta + 0.6 * noise, np.nan)
    return pd.DataFrame({"y": y, "x": x, "z": z, "s": selected})


# In these samples, Newton's steps from the two-step estimate pass the peak and reach the bound.
@pytest.mark.parametrize("seed", [1, 61, 139, 178])
def test_a_peak_before_the_boundary_is_returned(seed):
    model = hs.heckman(FORMULA, draw(60, seed))
    res = model.fit("mle")
    assert res.converged and not res.flags and res.params["rho"] < 0.99
    beside = np.tanh(np.arctanh(res.params["rho"]) + np.array([-0.02, 0.02]))
    assert all(model.fit("mle", fix_rho=rho).llf < res.llf for rho in beside)


def with_outliers(n, n_outliers, seed):
    data = draw(n, seed)
    data.loc[data[data["s"]].sample(n_outliers, random_state=seed).index, "y"] = -150
    return data


def highest_from_both_signs(model):
    starts = (model.fit("mle", fix_rho=rho).params for rho in (-0.92, 0.92))
    return max(model.fit("mle", start_params=start).llf for start in starts)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("n", "n_outliers"), [(45_000, 3), (100_000, 8)])
@pytest.mark.filterwarnings("ignore::heckselect.NormalityWarning")
def test_a_maximum_that_a_few_outliers_make_is_found(n, n_outliers, seed):
    model = hs.heckman(FORMULA, with_outliers(n, n_outliers, seed))
    highest, res = highest_from_both_signs(model), model.fit("mle")
    assert model.fit("mle", search="global").llf == pytest.approx(highest, abs=1e-3)
    assert ("higher maximum" in " ".join(res.summary().notes)) == (highest > res.llf + 1e-3)


@pytest.mark.filterwarnings("ignore::heckselect.NormalityWarning")
def test_the_search_keeps_the_outliers_on_dask():
    data = with_outliers(45_000, 3, seed=0)
    res = hs.heckman(FORMULA, dd.from_pandas(data, 2)).fit("mle", search="global")
    assert res.llf == pytest.approx(highest_from_both_signs(hs.heckman(FORMULA, data)), abs=1e-3)


@pytest.mark.parametrize("n_domains", [1, 3])
def test_joining_blocks_changes_no_sum(n_domains):
    drawn = hs.simulate.domains(900, n_domains, seed=80)
    sample = hs.heckman(drawn.formula, drawn.data, freq_weights=1 + np.arange(900) % 3).sample
    apart = LocalBlocks([every_nth_row(stride, sample.blocks.blocks[0]) for stride in (2, 3, 5)])
    theta = np.random.default_rng(81).normal(0, 0.3, sample.layout.size)
    one, other = sample.with_blocks(apart), sample.with_blocks(apart.joined(2))
    assert Objective.of(other).value(theta) == pytest.approx(
        Objective.of(one).value(theta), rel=1e-12
    )
    np.testing.assert_array_equal(np.hstack(other.totals.counts), np.hstack(one.totals.counts))
