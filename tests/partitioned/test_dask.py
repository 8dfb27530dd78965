"""Dask data frames give the in-memory results, on a real cluster of two processes too."""

import contextlib
import os
import pickle
import signal
import threading
from contextlib import nullcontext

import dask
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from comparisons import assert_same_fit
from distributed import Client, LocalCluster
from input_cases import partitioned
from references import MROZ_FORMULA, REFERENCE, reference_frame, reference_model

import heckselect as hs
from heckselect.partitioned.blocks import DaskBlocks, SharedFunction


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    workers = LocalCluster(host="127.0.0.1", **options)
    with Client(workers, set_as_default=False) as client:
        yield client
    with contextlib.suppress(TimeoutError):  # distributed 2025.1 can wait here for ever
        workers.close(timeout=20)


@pytest.fixture
def on_cluster(cluster):
    with dask.config.set(scheduler=cluster):
        yield cluster


@pytest.mark.parametrize("name", REFERENCE)
@pytest.mark.filterwarnings("ignore:The fit puts the population")
def test_reference_fits_on_a_cluster(on_cluster, name):
    case = REFERENCE[name]
    model = getattr(hs, case["model"])(
        case["formula"], partitioned(reference_frame(name)), weights=case.get("weights")
    )
    options = (
        {"cov_type": "cluster", "cov_kwds": {"groups": case["groups"]}} if "groups" in case else {}
    )
    for method in ("mle", "twostep"):
        is_rejected = name == "rand_clustered" and method == "mle"
        with pytest.warns(hs.HeckselectWarning, match="Hausman") if is_rejected else nullcontext():
            res, expected = (own.fit(method, **options) for own in (model, reference_model(name)))
        assert_same_fit(res, expected)
        assert res.params.index.equals(expected.params.index) and res.dropped == expected.dropped


def test_a_worker_passes_on_a_function_as_it_came_whatever_it_has_cached():
    cache = []

    def n_calls():
        cache.append(threading.Lock())  # which cannot be pickled
        return len(cache)

    on_worker = pickle.loads(pickle.dumps(SharedFunction(n_calls)))
    assert [on_worker(), on_worker()] == [1, 2]
    assert pickle.loads(pickle.dumps(on_worker))() == 1


def test_levels_and_transforms_are_learned_over_all_partitions(on_cluster):
    data = hs.simulate.domains(70_000, 2, seed=40).data
    data["site"] = np.select([data["s1"] == 1, data["s2"] == 1], ["A", "B"], "unlabeled")
    data["g"] = np.where(data.index > 69_000, "a last", np.where(data.index % 2, "odd", "even"))
    data["age"], data["n"] = (40 + 5 * data["x2"]).round(), 1 + data.index % 3
    data.loc[::50, "z1"] = np.nan
    formula = (
        "y ~ standardize(x1) + g + cr(age, df=3, constraints='center')"
        " | site ~ bs(center(z1), df=5) + x1"
    )
    model, in_memory = (hs.heckman(formula, d, freq_weights="n") for d in (partitioned(data), data))
    with pytest.warns(hs.HeckselectWarning, match="Hausman"):
        res, expected = model.fit("mle"), in_memory.fit("mle")
    assert_same_fit(res, expected, 1e-5)
    assert res.summary().sections == expected.summary().sections
    lazy = res.predict(partitioned(data[:900]), "conditional", "B")
    assert isinstance(lazy, dd.Series)
    pd.testing.assert_series_equal(lazy.compute(), expected.predict(data[:900], "conditional", "B"))


def test_the_bootstrap_runs_on_a_cluster(cluster, mroz):
    model, options = (
        hs.heckman(MROZ_FORMULA, mroz),
        {"cov_type": "bootstrap", "cov_kwds": {"reps": 12}},
    )
    with joblib.parallel_config("dask", client=cluster):
        res = model.fit(**options)
    np.testing.assert_allclose(res.replicates, model.fit(**options).replicates, rtol=1e-10)


def test_a_killed_worker_changes_no_result(on_cluster, monkeypatch):
    drawn = hs.simulate.domains(60_000, seed=41)
    model = hs.heckman(drawn.formula, partitioned(drawn.data, 6))
    expected, total, passes = model.fit(), DaskBlocks.total, []

    def total_and_kill(blocks, function):
        passes.append(None)
        if len(passes) == 3:  # while the workers hold the pilot
            os.kill(min(on_cluster.run(os.getpid).values()), signal.SIGKILL)
        return total(blocks, function)

    monkeypatch.setattr(DaskBlocks, "total", total_and_kill)
    res = model.fit()
    assert len(passes) > 3 and res.params.equals(expected.params) and res.bse.equals(expected.bse)


@pytest.mark.parametrize("build", [hs.heckprobit, hs.heckoprobit])
def test_results_of_a_labelled_outcome(build, tmp_path):
    data = hs.simulate.domains(1500, outcome="ordered", seed=42).data
    names = ["low", "mid", "high"] if build is hs.heckoprobit else ["low", "high", "high"]
    data["y"] = pd.Categorical(
        data["y"].map(dict(enumerate(names))), list(dict.fromkeys(names)), ordered=True
    )
    data = data.sort_values("y")
    with dask.config.set(scheduler="sync"):
        res, expected = (
            build("y ~ x1 + x2 | ~ x1 + z1", d).fit() for d in (partitioned(data), data)
        )
        assert repr(res.diagnostics()) == repr(expected.diagnostics())
        np.testing.assert_allclose(res.resid.compute(), expected.resid, atol=1e-9)
        assert len(res.model.fit("mle", "bootstrap", {"reps": 3}).replicates.dropna()) == 3
        assert pickle.loads(pickle.dumps(res)).llf == res.llf
        res.save(tmp_path / "m")
    np.testing.assert_allclose(hs.load(tmp_path / "m").predict(data), expected.predict(), atol=1e-9)
    with pytest.raises(hs.HeckselectError, match="rows in memory"):
        res.selection_overlap(res.domains[0])


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("lwage ~ I(educ - educ.mean()) | inlf ~ age", {}, r"center\(\)"),
        ("lwage ~ educ | hours > hours.median() ~ age", {}, "as a column"),
        ("lwage ~ educ.rank() | inlf ~ age", {}, "other rows"),
        ("lwage ~ educ | answer == 'yes' ~ age", {}, "differ only by case"),
        ("paid ~ educ | lwage ~ age", {}, "swap the two equations"),
        ("lwage ~ eduk | inlf ~ age", {}, "Did you mean"),
        ("lwage ~ educ | inlf > 1 ~ age", {}, "No row is selected"),
        ("lwage ~ educ + inlf | inlf ~ age", {}, "hecktreat or heckswitch"),
        ("hours ~ educ | I(inlf + 2 * (hours > 2000)) ~ age", {}, "filler"),
        ("lwage ~ educ | inlf ~ age", {"weights": np.ones(753)}, "column's name"),
        ("lwage ~ educ | inlf ~ age", {"likelihood": "truncated"}, "pandas"),
    ],
)
def test_refusals(mroz, formula, keywords, message):
    mroz["answer"] = np.select([mroz.index < 251, mroz["inlf"] == 1], ["Yes", "yes"], "no")
    mroz["paid"] = np.where(mroz["wage"] > 4, "yes", "no")
    with pytest.raises(hs.HeckselectError, match=message):
        hs.heckman(formula, partitioned(mroz), **keywords)


@pytest.mark.parametrize(
    "disturb",
    [
        lambda part, rng: part.assign(educ=part["educ"] + 1e-3 * rng.random(len(part))),
        lambda part, rng: part.assign(age=rng.permutation(part["age"])),
        lambda part, rng: part.sample(frac=0.9, random_state=rng),
    ],
)
def test_a_frame_that_differs_on_each_read(mroz, disturb):
    rng = np.random.default_rng(0)
    frame = dd.from_pandas(mroz, 2).map_partitions(lambda part: disturb(part, rng), meta=mroz[:0])
    with dask.config.set(scheduler="sync"), pytest.raises(hs.HeckselectError, match="differs each"):
        hs.heckman(MROZ_FORMULA, frame).fit("mle")


def test_rows_may_come_in_another_order_on_each_read(mroz):
    rng = np.random.default_rng(0)
    frame = dd.from_pandas(mroz, 2).map_partitions(
        lambda part: part.sample(frac=1, random_state=rng), meta=mroz[:0]
    )
    with dask.config.set(scheduler="sync"):
        assert_same_fit(*(hs.heckman(MROZ_FORMULA, data).fit("mle") for data in (frame, mroz)))


@pytest.mark.parametrize("effects", ["correlated", "random"])
def test_a_panel_sends_the_workers_none_of_the_callers_variables(on_cluster, effects):
    drawn = hs.simulate.panel(150, n_periods=2)
    frame = dd.from_pandas(drawn.data, npartitions=2)  # `on_cluster` is a local, with no pickle
    model = hs.heckpanel(drawn.formula, frame, "id", "year", effects=effects)
    assert model.info.panel.n_entities == 150 and model.info.nobs == 300
