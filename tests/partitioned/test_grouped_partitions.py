"""On a Dask data frame, a group's rows can be kept in one block, and that changes no number."""

import dask.dataframe as dd
import numpy as np
import pytest
from comparisons import assert_same_fit

import heckselect as hs
from heckselect.data.rows import RowOptions
from heckselect.design import building
from heckselect.partitioned.build import build_partitioned

FORMULA = "y ~ x1 + x2 | s ~ x1 + x2 + z1"


@pytest.fixture
def data():
    data, rng = hs.simulate.domains(1500, seed=3).data, np.random.default_rng(4)
    # A row's weight tells whose it is, whatever the blocks do with the labels.
    person = rng.integers(1, 200, len(data))
    return data.assign(person=person, w=person * 1.0, firm=rng.integers(0, 40, len(data)))


def grouped(frame, groups="person"):
    model = hs.Heckman.__new__(hs.Heckman)
    model.formula, model.likelihood = FORMULA, None
    model.dataset, model.sample, model.partitioned = build_partitioned(
        FORMULA, frame, {}, RowOptions(weights="w"), model.family_type, groups=groups
    )
    return model


@pytest.mark.parametrize("kind", ["int", "str", "category", "index"])
def test_each_group_lies_in_one_block(data, kind, monkeypatch):
    monkeypatch.setattr(building, "BLOCK_ROWS", 200)
    labelled = data.set_index("person") if kind == "index" else data.astype({"person": kind})
    blocks = grouped(dd.from_pandas(labelled, 3, sort=False)).sample.blocks
    (found,) = blocks.total(lambda block: ([(block.weights, block.groups)],))
    assert len(found) > 3
    people, numbers = (np.concatenate(parts) for parts in zip(*found, strict=True))
    assert sorted(people) == sorted(data["w"])
    n_people = data["person"].nunique()
    assert sum(len(set(weights)) for weights, _ in found) == n_people
    assert len(set(numbers)) == len(set(zip(people, numbers, strict=True))) == n_people


@pytest.mark.parametrize("options", [("mle",), ("twostep", "cluster", {"groups": "firm"})])
def test_no_estimate_changes(data, options):
    res = grouped(dd.from_pandas(data, 3)).fit(*options)
    expected = hs.heckman(FORMULA, data, weights="w").fit(*options)
    assert_same_fit(res, expected, 1e-6)
    np.testing.assert_allclose(res.fittedvalues.compute(), expected.fittedvalues, atol=1e-6)


def test_fewer_groups_than_partitions(data):
    res = grouped(dd.from_pandas(data.assign(person=data["person"] % 2), 4)).fit("mle")
    assert_same_fit(res, hs.heckman(FORMULA, data, weights="w").fit("mle"), 1e-6)


def test_a_missing_or_unknown_group_is_refused(data):
    frame = dd.from_pandas(data.assign(person=data["person"].mask(data.index < 2)), 3)
    with pytest.raises(hs.HeckselectError, match="`person` is missing on 2 rows"):
        grouped(frame)
    with pytest.raises(hs.HeckselectError, match="`persn` is not a column"):
        grouped(frame, "persn")
