"""Read the arrays that a document names, and no others, after a look at their sizes."""

import math
from dataclasses import dataclass, field
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
from numpy.lib import format as npy

from heckselect.storage.checks import RefusedError
from heckselect.storage.formulas.plain import cells

DOCUMENT = "document"
MAX_DOCUMENT_BYTES = 64 * 2**20
# Format 1 compressed every file. Its 10,000 parameters take 800 MB, and contrasts as much again.
MAX_ARRAY_BYTES = 2 * 2**30
# Beyond that, arrays are stored uncompressed, or are a network's weights, which hardly compress.
MAX_EXPANSION = 4


@dataclass(frozen=True)
class Archive:
    entries: ZipFile
    file_bytes: int

    def read_document(self) -> bytes:
        if _bytes(self.outline(DOCUMENT)) > MAX_DOCUMENT_BYTES:
            raise RefusedError(
                f"its names, levels and constants take more than {MAX_DOCUMENT_BYTES / 2**20:g} MiB"
            )
        return self[DOCUMENT].tobytes()

    def __getitem__(self, name: str) -> np.ndarray:
        with self.entries.open(f"{name}.npy") as entry:
            return npy.read_array(entry, allow_pickle=False)

    def outline(self, name: str) -> np.ndarray:
        """An array of the stored one's shape and type, which takes no memory."""
        info = self.entries.getinfo(f"{name}.npy")
        # zipfile unpacks other methods, and NumPy reads later headers, with no limit on size.
        if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise RefusedError("it is compressed by another method")
        with self.entries.open(info) as entry:
            if npy.read_magic(entry) != (1, 0):
                raise RefusedError("an array has another kind of header")
            shape, _, dtype = npy.read_array_header_1_0(entry)
            data_bytes = info.file_size - entry.tell()
        if dtype.kind not in "biufU" or not dtype.itemsize:
            raise RefusedError("an array holds neither numbers nor text")
        if math.prod(shape) * dtype.itemsize != data_bytes:
            raise RefusedError("an array is not of the size that its header gives")
        return np.broadcast_to(np.zeros((), dtype), shape)


@dataclass
class Outlines:
    """Gives each array's outline in place of the array, and counts it against the limit."""

    archive: Archive
    _reserved: set[str] = field(default_factory=set, init=False)
    _reserved_bytes: int = field(default=0, init=False)

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self._reserved:
            raise RefusedError("it uses one array twice")
        outline = self.archive.outline(name)
        self._reserved.add(name)
        self._reserved_bytes += _bytes(outline)
        if self._reserved_bytes > max(MAX_ARRAY_BYTES, MAX_EXPANSION * self.archive.file_bytes):
            raise RefusedError(
                f"its arrays take more than {MAX_ARRAY_BYTES / 2**30:g} GiB, and more than "
                f"{MAX_EXPANSION} times the size of the file"
            )
        return outline


def _bytes(outline: np.ndarray) -> int:
    return cells(outline.shape) * outline.itemsize
