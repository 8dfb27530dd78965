"""Files that `save` would never write."""

import json

import numpy as np

from heckselect.storage.values import decode, encode


def read(path):
    """A file's document, and its arrays."""
    with np.load(path) as file:
        arrays = dict(file)
    return json.loads(arrays.pop("document").tobytes()), arrays


def write(path, document, arrays):
    with path.open("wb") as file:
        np.savez(file, document=np.frombuffer(json.dumps(document).encode(), np.uint8), **arrays)
    return path


def with_state(source, target, change):
    """A copy of a file, after `change` has altered its decoded results in place."""
    document, arrays = read(source)
    state = decode(document["results"], arrays)
    change(state)
    arrays = {}
    return write(target, document | {"results": encode(state, arrays)}, arrays)


def with_term(source, target, code, **fields):
    """A copy of a file in which `code` replaces the outcome equation's term x1."""

    def change(state):
        design = state["designs"][0]
        next(f for f in design["factors"] if f["code"] == "x1").update(code=code, **fields)
        state["model"]["variables"] = {}
        design["products"] = tuple(
            ((code, None),) if product == (("x1", None),) else product
            for product in design["products"]
        )

    return with_state(source, target, change)
