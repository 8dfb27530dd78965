"""A sparse factor has the names and the columns that patsy gives it."""

import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from comparisons import assert_same_fit

import heckselect as hs
from heckselect.data.rows import RowOptions
from heckselect.formula import indicators
from heckselect.formula.build import dataset_from_formula

CODES = np.random.default_rng(0).permutation(600) % 120
TEXT = np.array([f"[g{code:03}]" for code in CODES], dtype=object)
LEVELS = {
    "text": TEXT,
    "bytes": [label.encode() for label in TEXT],
    "integers": CODES - 7,
    "floats": CODES / 4,
    "dates": pd.Timestamp("2020-01-01") + pd.to_timedelta(CODES, "D"),
    "categories": pd.Categorical(TEXT, sorted(set(TEXT), reverse=True)),
    "intervals": pd.cut(CODES, 120),
}


def regressors(terms, levels=TEXT):
    x = np.random.default_rng(1).normal(size=len(CODES))
    data = pd.DataFrame({"g": levels, "x": x, "k": np.arange(600) % 3, "flag": x > 0})
    data["y"] = data["x"] ** 2
    dataset = dataset_from_formula(f"y ~ 1 | ~ {terms}", data, {}, RowOptions(), thresholds=False)
    return dataset.selection, data


def assert_as_in_patsy(terms, levels=TEXT):
    found, data = regressors(terms, levels)
    expected, rows = patsy.dmatrix(terms, data), np.arange(len(data))
    assert found.design.is_sparse
    assert list(found.design.names) == expected.design_info.column_names
    np.testing.assert_allclose(found.mixed(rows).toarray().T, expected, atol=1e-12)
    np.testing.assert_allclose(found.take(rows).T, expected, atol=1e-12)
    assert found.mixed(rows[:0]).shape == (expected.shape[1], 0)


@pytest.mark.parametrize("kind", LEVELS)
@pytest.mark.parametrize("terms", ["C(g)", "0 + C(g)"])
def test_every_kind_of_level(kind, terms):
    assert_as_in_patsy(terms, LEVELS[kind])


def test_booleans(monkeypatch):
    monkeypatch.setattr(indicators, "LEAST_LEVELS", 2)
    assert_as_in_patsy("g + C(k)", CODES > 50)


@pytest.mark.parametrize(
    "terms", ["x * g", "g:C(k)", "C(k, Sum) * g", "0 + flag:g:x", "x + bs(x, df=3):g"]
)
def test_interactions(terms):
    assert_as_in_patsy(terms)


@pytest.mark.parametrize(
    ("kind", "reference"),
    [("text", "'[g005]'"), ("text", 5), ("text", -1), ("integers", 0), ("integers", -1)],
)
def test_a_reference_by_label_or_position(kind, reference):
    assert_as_in_patsy(f"C(g, Treatment({reference}))", LEVELS[kind])


@pytest.mark.parametrize("reference", ["'absent'", "''", "120", "-121", "0.0"])
def test_a_reference_that_is_no_level(reference):
    with pytest.raises(hs.HeckselectError, match=f"level {reference} not found"):
        regressors(f"C(g, Treatment({reference}))")


def test_an_interaction_is_never_dense():
    data = hs.simulate.domains(20_000).data.assign(g=np.arange(20_000) % 500)
    tracemalloc.start()
    hs.heckman("y ~ x1 * C(g) | s ~ z1", data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * 500 * data["s"].sum() / 2


def test_a_row_that_needs_an_omitted_column_is_not_predicted():
    data = hs.simulate.domains(4000, seed=2).data.assign(g=np.arange(4000) % 120)
    data["size"] = data["g"] % 7 - 3.0
    with pytest.warns(hs.HeckselectWarning, match="`size` is omitted"):
        res = hs.heckman("y ~ x1 + C(g) + size | s ~ x1 + z1", data).fit("mle")
    plain = hs.heckman("y ~ x1 + C(g) | s ~ x1 + z1", data).fit("mle")
    is_changed = data.index % 5 == 0
    found = res.predict(data.assign(size=data["size"] + is_changed))
    np.testing.assert_allclose(found, plain.predict(data).mask(is_changed), atol=1e-8)


def test_partitions_without_rows_or_without_selected_ones():
    data = hs.simulate.domains(4000, seed=2).data.assign(g=np.arange(4000) % 100)
    data = data.sort_values("s", ignore_index=True).assign(n=np.arange(4000))
    formula, kept = "y ~ x1 * C(g) | s ~ x1 + z1 + C(g)", "n < 800 or n >= 1600"
    frame = dd.from_pandas(data, 5).query(kept)
    res, expected = (hs.heckman(formula, d).fit("twostep") for d in (frame, data.query(kept)))
    assert_same_fit(res, expected, 1e-5)
    np.testing.assert_allclose(res.predict(frame).compute(), expected.predict(), atol=1e-6)
