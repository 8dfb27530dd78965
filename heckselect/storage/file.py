"""The file: a NumPy .npz archive of one JSON document and the arrays that it names."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from heckselect.errors import HeckselectError
from heckselect.storage.archive import DOCUMENT, Archive, Outlines
from heckselect.storage.checks import RefusedError, check_state
from heckselect.storage.migration import VERSION, migrated
from heckselect.storage.record import Record, record_from_state, record_to_state
from heckselect.storage.values import Arrays, decode, encode

FORMAT = "heckselect results"
# A larger model is not compressed, so that `load` can bound its memory by the file's size.
MAX_COMPRESSED_BYTES = 16 * 2**20


def write(record: Record, path: str | os.PathLike[str]) -> None:
    """Write beside `path` and then rename, so that a failure leaves an older file whole."""
    arrays: Arrays = {}
    document = {
        "format": FORMAT,
        "version": VERSION,
        "results": encode(record_to_state(record), arrays),
    }
    arrays[DOCUMENT] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir() or path.is_dir():
        raise HeckselectError(f"Cannot save to {path}: give a file name in a folder that exists.")
    draft, is_replacing = path.with_name(f".{secrets.token_hex(8)}.draft"), path.exists()
    is_small = sum(array.nbytes for array in arrays.values()) <= MAX_COMPRESSED_BYTES
    # The draft is private until it has the older file's permissions.
    opener = partial(os.open, mode=0o600 if is_replacing else 0o666)
    try:
        with open(draft, "xb", opener=opener) as file:
            (np.savez_compressed if is_small else np.savez)(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        with ZipFile(draft) as written:
            _checked_document(Archive(written, draft.stat().st_size), path)
        if is_replacing:
            shutil.copymode(path, draft)
        draft.replace(path)
    except RefusedError as error:
        raise HeckselectError(f"This model cannot be saved: {error}.") from error
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], functions: Mapping[str, object]) -> Record:
    path = Path(path).expanduser()
    with path.open("rb") as file, refusing_damage(path):
        archive = Archive(ZipFile(file), path.stat().st_size)
        document = _checked_document(archive, path)
        state = migrated(decode(document["results"], archive), document["version"])
        return record_from_state(state, functions)


@contextmanager
def refusing_damage(path: str | os.PathLike[str]) -> Iterator[None]:
    """Damage can surface anywhere in zip, JSON or the content, and as any error."""
    verdict = f"{path} is damaged, or was not written by res.save()"
    try:
        yield
    except HeckselectError:
        raise
    except RefusedError as error:
        raise HeckselectError(f"{verdict}: {error}.") from error
    except Exception as error:
        raise HeckselectError(f"{verdict} ({type(error).__name__}).") from error


def _checked_document(archive: Archive, path: Path) -> Any:
    """The document, checked against its arrays' headers before any array is read."""
    document = json.loads(archive.read_document())
    if document["format"] != FORMAT:
        raise RefusedError("it is in another format")
    if document["version"] > VERSION:
        raise HeckselectError(
            f"{path} is in format {document['version']}, and this heckselect reads up to "
            f"{VERSION}. Upgrade heckselect."
        )
    check_state(migrated(decode(document["results"], Outlines(archive)), document["version"]))
    return document
