"""Given groups, a block holds all of a group's rows or none."""

import copy

import numpy as np
import pytest
from comparisons import assert_same_fit

import heckselect as hs
from heckselect.design import building
from heckselect.design.sample import build_sample

N_ROWS = 3000
GROUPS = {
    "scattered": np.random.default_rng(0).integers(0, 300, N_ROWS),
    "runs, with gaps in their numbers": np.arange(N_ROWS) // 7 * 3,
    "one larger than a block": np.maximum(np.arange(N_ROWS) - 1500, 0) // 4,
}


@pytest.fixture(params=[*GROUPS, "none selected in the first blocks"])
def models(request, monkeypatch):
    """A model in one block, the same in many blocks of whole groups, and those groups."""
    drawn = hs.simulate.domains(N_ROWS, 2, seed=1)
    data = drawn.data.assign(w=1 + np.arange(N_ROWS) % 3, firm=np.arange(N_ROWS) % 50)
    data.loc[::100, "z1"] = np.nan
    groups = GROUPS.get(request.param, np.arange(N_ROWS) // 9 + 1000 * data["y"].notna().to_numpy())
    plain = hs.heckman(drawn.formula, data, weights="w")
    monkeypatch.setattr(building, "BLOCK_ROWS", 400)
    grouped = copy.copy(plain)
    grouped.sample = build_sample(plain.dataset, plain.family_type, truncated=False, groups=groups)
    assert len(grouped.sample.blocks.blocks) > 3
    return plain, grouped, groups


def rows_in_whole_groups(blocks, groups, used):
    """The blocks' rows, once it is checked that no group is split or has lost a row."""
    for block in blocks.blocks:
        np.testing.assert_array_equal(block.groups, groups[block.positions])
        whole = np.flatnonzero(used & np.isin(groups, block.groups))
        np.testing.assert_array_equal(np.sort(block.positions), whole)
    return np.sort(np.concatenate([block.positions for block in blocks.blocks]))


def test_each_group_is_in_one_block(models):
    plain, grouped, groups = models
    used, blocks = plain.dataset.rows.used, grouped.sample.blocks
    for own in (blocks, blocks.joined(3)):
        np.testing.assert_array_equal(rows_in_whole_groups(own, groups, used), used.nonzero()[0])


def test_thinning_keeps_groups_whole(models):
    plain, grouped, groups = models
    used, blocks = plain.dataset.rows.used, grouped.sample.blocks
    kept = rows_in_whole_groups(blocks.thinned(3), groups, used)
    third = len(set(groups[used])) / 3
    assert third <= len(set(groups[kept])) < third + len(blocks.blocks)


@pytest.mark.parametrize("method", ["mle", "twostep"])
def test_groups_change_no_estimate(models, method):
    plain, grouped, _ = models
    options = method, "cluster", {"groups": "firm"}
    assert_same_fit(grouped.fit(*options), plain.fit(*options), 1e-6)
