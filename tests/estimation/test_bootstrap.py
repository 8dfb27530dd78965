"""Resamples that lose a parameter or fail, and joblib's backends."""

import itertools

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from references import MROZ_FORMULA

import heckselect as hs

SERIAL = {"reps": 100, "n_jobs": 1}


def interviews(n_refusals):
    """Twenty interviewers. The first, who is the base level, is refused `n_refusals` times."""
    x, z, eta, noise = np.random.default_rng(70).standard_normal((4, 800))
    interviewer, index = np.arange(800) % 20, 1.6 + 0.5 * x + z + eta
    first = interviewer == 0
    selected = np.where(first, index >= np.sort(index[first])[n_refusals], index > 0)
    y = np.where(selected, 1 + x + 0.3 * eta + noise, np.nan)
    return pd.DataFrame({"y": y, "x": x, "z": z, "s": selected, "interviewer": interviewer})


@pytest.mark.parametrize("method", ["mle", "twostep", "sequential"])
def test_a_level_that_becomes_always_selected_costs_no_replicate(method):
    data = interviews(n_refusals=1)
    res, rebased = (
        hs.heckman(f"y ~ x | s ~ x + z + {term}", data).fit(method, "bootstrap", SERIAL)
        for term in ("C(interviewer)", "C(interviewer, Treatment(7))")
    )
    kept = ["outcome.Intercept", "outcome.x", "selection.x", "selection.z", "sigma", "rho"]
    assert res.replicates[kept].notna().all(axis=None) and not res.flags
    np.testing.assert_allclose(res.cov_params().loc[kept, kept], res.replicates[kept].cov())
    assert np.linalg.eigvalsh(res.cov_params()).min() > 0
    # The one refusal is not drawn with probability 1/e, and the base level takes the intercept.
    assert res.replicates["selection.Intercept"].isna().mean() == pytest.approx(0.37, abs=0.15)
    n_losing = res.replicates.isna().any(axis=1).sum()
    notes = " ".join(res.summary().notes)
    assert f"0 failed. In {n_losing} replicates" in notes and "always selected" in notes

    assert (res.bse / res.model.fit(method, "HC0").bse).between(0.67, 1.5).all()
    np.testing.assert_allclose(res.bse[kept], rebased.bse[kept], rtol=1e-4)
    ours, expected = (r.get_prediction(data.head(20), "selection").se for r in (res, rebased))
    np.testing.assert_allclose(ours, expected, rtol=1e-3)


def test_a_base_level_that_the_sample_always_selects_spoils_no_other_error():
    model = hs.heckman("y ~ x | s ~ x + z + C(interviewer)", interviews(n_refusals=0))
    with pytest.warns(hs.BoundaryWarning, match="No finite estimate"):
        res, sandwich = model.fit("twostep", "bootstrap", SERIAL), model.fit("twostep", "HC0")
    assert res.flags == sandwich.flags and res.replicates["rho"].notna().all()
    assert (res.bse / sandwich.bse).dropna().between(0.67, 1.5).all()


def test_a_dummy_that_is_not_drawn(mroz):
    formula = "lwage ~ educ + rare | inlf ~ educ + age + kidslt6"
    model = hs.heckman(formula, mroz.assign(rare=mroz.index < 2))
    lost, by_mle = (model.fit(m, "bootstrap", SERIAL).replicates.isna() for m in ("twostep", "mle"))
    assert (
        lost.equals(by_mle) and lost.pop("outcome.rare[T.True]").any() and not lost.any(axis=None)
    )


def nearly_separated():
    """One row keeps `z` from separating the selected rows."""
    data = interviews(n_refusals=1).assign(s=lambda d: (d["z"] > 0) ^ (d.index == 0))
    return data.assign(y=data["x"].where(data["s"]))


def test_failures_are_put_down_to_their_cause():
    model = hs.heckman("y ~ 1 | s ~ z", nearly_separated())
    with pytest.warns(hs.HeckselectWarning, match="Complete separation in the selection"):
        model.fit("twostep", "bootstrap", SERIAL)


@pytest.mark.parametrize("backend", ["multiprocessing", "threading"])
def test_the_backend_changes_no_replicate(mroz, backend):
    model = hs.heckman(MROZ_FORMULA, mroz)
    expected = model.fit("mle", "bootstrap", {"reps": 9, "n_jobs": 1})
    with joblib.parallel_config(backend, n_jobs=2):
        res = model.fit("mle", "bootstrap", {"reps": 9})
    np.testing.assert_allclose(res.replicates, expected.replicates, rtol=1e-10)


def test_failures_under_a_fixed_rho_are_no_boundary_warning():
    model = hs.heckman("y ~ 1 | s ~ z", nearly_separated())
    with pytest.warns(hs.HeckselectWarning, match="failed and were left out") as caught:
        model.fit("sequential", "bootstrap", SERIAL, fix_rho=0)
    assert [warning.category for warning in caught] == [hs.HeckselectWarning]


def test_the_order_in_which_dask_reads_the_rows_changes_no_replicate():
    data, seeds = interviews(n_refusals=1), itertools.count()
    frame = dd.from_pandas(data, 2)
    shuffled = frame.map_partitions(
        lambda part: part.sample(frac=1, random_state=next(seeds), ignore_index=True), meta=data
    )
    res, expected = (
        hs.heckman("y ~ x | s ~ x + z", rows).fit("twostep", "bootstrap", {"reps": 4})
        for rows in (shuffled, frame)
    )
    np.testing.assert_allclose(res.replicates, expected.replicates, rtol=1e-6)
