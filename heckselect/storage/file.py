"""The file: a NumPy .npz archive of one JSON document and the arrays that it names."""

import json
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from heckselect.errors import HeckselectError
from heckselect.results.base import SelectionResults
from heckselect.storage.results import results_from_state, results_to_state
from heckselect.storage.values import Arrays, decode, encode

FORMAT, VERSION = "heckselect results", 1


def save(results: SelectionResults, path: str | os.PathLike[str]) -> None:
    """Write beside `path` and then rename, so that a failure leaves an older file whole."""
    arrays: Arrays = {}
    document = {
        "format": FORMAT,
        "version": VERSION,
        "results": encode(results_to_state(results), arrays),
    }
    arrays["document"] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir() or path.is_dir():
        raise HeckselectError(f"Cannot save to {path}: give a file name in a folder that exists.")
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("xb") as file:
            np.savez_compressed(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(
    path: str | os.PathLike[str], functions: Mapping[str, Any] | None = None, extractor: Any = None
) -> Any:
    """Read a result that `res.save(path)` wrote. No code in the file is run.

    Parameters
    ----------
    path
        The file.
    functions
        By name, any functions of your own that the formula calls.
    extractor
        For a neural model built on your own modules, the same as the model took. The file holds
        their weights.
    """
    path = Path(path).expanduser()
    with path.open("rb") as file:
        try:
            arrays = dict(np.load(file, allow_pickle=False))
            document = json.loads(arrays["document"].tobytes())
            if document["format"] != FORMAT:
                raise ValueError("it is in another format")
            if document["version"] > VERSION:
                raise HeckselectError(
                    f"{path} is in format {document['version']}, and this heckselect reads up to "
                    f"{VERSION}. Upgrade heckselect."
                )
            return results_from_state(
                decode(document["results"], arrays), functions or {}, extractor
            )
        except HeckselectError:
            raise
        except Exception as error:  # damage can surface anywhere in zip, JSON or the content
            raise HeckselectError(
                f"{path} is damaged, or was not written by res.save() ({type(error).__name__})."
            ) from error
