"""Saved files: those of earlier releases open, and none can exhaust the machine."""

import json
import os
import pickle
import random
import stat
import tracemalloc
import zipfile

import numpy as np
import pytest
import stored_models
from altered_files import read, with_state, write

import heckselect as hs
from heckselect.storage import archive

PLAIN = stored_models.FOLDER / "mle.heck"
STORED = sorted(path.stem for path in stored_models.FOLDER.glob("*.heck"))


@pytest.mark.parametrize(
    "path",
    sorted(stored_models.FOLDER.parent.glob("format*/*.heck")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_every_kind_of_released_file_opens_whole(path, tmp_path, monkeypatch):
    # The stored predictions for three classes carry the general rule's own error, of about 1e-7.
    monkeypatch.setattr("heckselect.families.multinomial.STRONGEST", -1)
    name, expected = path.stem, json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    errors = json.loads(path.with_name("wide_step_errors.json").read_text(encoding="utf-8"))[name]
    loaded = stored_models.load(name, path)
    loaded.save(tmp_path / "again")
    again = stored_models.load(name, tmp_path / "again")
    # The caller's own network runs in float32.
    tolerance = 1e-5 if name == "neural_extractor" else 1e-8
    for res in (loaded, again, pickle.loads(pickle.dumps(loaded))):
        found = stored_models.observed(name, res)
        assert found["summary"] == expected["summary"]
        assert found["flags"] == expected["flags"]
        found_errors = stored_models.errors_with_wide_steps(name, res)
        for key, values in expected["numbers"].items():
            if key in stored_models.FROM_DIFFERENCES:
                np.testing.assert_allclose(found_errors[key], errors[key], 1e-10, err_msg=key)
            else:
                np.testing.assert_allclose(found["numbers"][key], values, tolerance, err_msg=key)


def with_header(path, name, shape, *, is_honest=True):
    """A copy of a file with an array that claims this shape, and has no content to be read."""
    with zipfile.ZipFile(PLAIN) as source, zipfile.ZipFile(path, "w") as target:
        for entry in set(source.namelist()) - {f"{name}.npy"}:
            target.writestr(entry, source.read(entry))
        with target.open(f"{name}.npy", "w") as entry:
            header = {"descr": "<f8", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(entry, header)
        if is_honest:
            target.getinfo(f"{name}.npy").file_size += 8 * int(np.prod(shape))
    return path


def test_an_array_that_the_document_does_not_name_is_not_read(tmp_path):
    res = hs.load(with_header(tmp_path / "m", "unused", (3 * 2**27,)))
    assert res.summary() == hs.load(PLAIN).summary()


@pytest.mark.parametrize(
    ("name", "shape", "is_honest", "message"),
    [
        ("array0", (3 * 2**27,), True, "more than 2 GiB"),
        ("array0", (10**12, 0), True, "more than 2 GiB"),
        ("array1", (12_000, 12_000), True, "do not match their names"),
        ("array0", (2**27,), False, "size that its header gives"),
        ("document", (2**24,), True, "more than 64 MiB"),
    ],
)
def test_sizes_are_checked_before_anything_is_read(name, shape, is_honest, message, tmp_path):
    path = with_header(tmp_path / "m", name, shape, is_honest=is_honest)
    tracemalloc.start()
    try:
        with pytest.raises(hs.HeckselectError, match=message):
            hs.load(path)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


def test_a_method_that_unpacks_without_limit_is_refused(tmp_path):
    with zipfile.ZipFile(PLAIN) as source, zipfile.ZipFile(tmp_path / "m", "w") as target:
        for entry in source.namelist():
            target.writestr(entry, source.read(entry), zipfile.ZIP_BZIP2)
    with pytest.raises(hs.HeckselectError, match="another method"):
        hs.load(tmp_path / "m")


def test_the_limit_admits_the_largest_covariance_with_its_contrasts():
    assert archive.MAX_ARRAY_BYTES > 2 * 8 * 10_001**2


def test_weights_that_do_not_compress_may_pass_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_ARRAY_BYTES", 0)
    stored_models.load("neural").save(tmp_path / "m")
    assert hs.load(tmp_path / "m").summary() == stored_models.load("neural").summary()


@pytest.mark.parametrize("limit", ["MAX_ARRAY_BYTES", "MAX_DOCUMENT_BYTES"])
def test_save_does_not_write_a_file_too_large_to_load(limit, tmp_path, monkeypatch):
    res = hs.load(PLAIN)
    monkeypatch.setattr(archive, limit, 100)
    monkeypatch.setattr(archive, "MAX_EXPANSION", 0)
    with pytest.raises(hs.HeckselectError, match="cannot be saved.*more than"):
        res.save(tmp_path / "m")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="needs Unix permissions")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_saving_over_a_file_keeps_its_permissions(mode, tmp_path):
    res, path, other = hs.load(PLAIN), tmp_path / "m", tmp_path / "other"
    res.save(path)
    other.touch()
    assert path.stat().st_mode == other.stat().st_mode
    path.chmod(mode)
    res.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == mode


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("neural", {"f.hidden": [4] * 100_000}, "layers"),
        ("neural", {"f.hidden": [10**9, 4]}, "units"),
        ("neural", {"f.hidden": [90_000, 90_000, 4]}, "not the saved one"),
        ("neural", {"f.batch_size": 0}, "wrong form"),
        ("neural", {"f.center": np.zeros(9)}, "wrong form"),
        ("neural_extractor", {"f.heads": np.zeros((100_000, 1, 4))}, "folds"),
        ("neural_extractor", {"f.heads": np.zeros((900, 1, 4))}, "not the saved one"),
    ],
)
def test_an_altered_network_is_refused(name, changes, message, tmp_path):
    source = stored_models.FOLDER / f"{name}.heck"
    path = with_state(source, tmp_path / "m", lambda s: s["neural"]["indices"].update(changes))
    with pytest.raises(hs.HeckselectError, match=message):
        stored_models.load(name, path)


ODD_VALUES = [None, True, 0, -1, 3, 10**12, 10**400, 0.5, np.nan, "", "x1", "np.save", [], [[]], {}]
ODD_VALUES += [{"tuple": []}, {"dict": []}, {"array": "array0"}, {"array": "document"}]
ODD_VALUES += [{"timestamp": "now"}, {"period": [1, "M"]}, {"interval": [0, 1, "left"]}]


def places(value):
    """Each container in a document, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutate(document, arrays, rng):
    everywhere = list(places(document))
    (container, key), (other, other_key) = rng.sample(everywhere, 2)
    name = rng.choice(sorted(arrays))
    match rng.choice(["replace", "replace", "copy", "delete", "array"]):
        case "replace":
            container[key] = rng.choice(ODD_VALUES)
        case "copy":
            container[key] = json.loads(json.dumps(other[other_key]))
        case "delete":
            del container[key]
        case "array":
            old = np.atleast_1d(arrays[name])
            arrays[name] = rng.choice([old[1:], old[None], old.T, old.astype(str), old == 0])


def fuzz_documents(seed, n_files, folder):
    """How many of the altered files were usable. Any error but ours is raised."""
    rng, n_usable = random.Random(seed), 0
    for _ in range(n_files):
        name = rng.choice(STORED)
        document, arrays = read(stored_models.FOLDER / f"{name}.heck")
        mutate(document, arrays, rng)
        try:
            res = stored_models.load(name, write(folder / "m", document, arrays))
            stored_models.observed(name, res)
            n_usable += 1
        except hs.HeckselectError:
            pass
        assert [path.name for path in folder.iterdir()] == ["m"]
    return n_usable


@pytest.mark.filterwarnings("ignore")
def test_random_documents_work_or_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert 10 < fuzz_documents(0, 500, tmp_path) < 250
