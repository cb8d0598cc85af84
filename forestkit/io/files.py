"""The stored state as one file: an uncompressed ZIP archive of a JSON header and NumPy arrays, each with a CRC-32."""

import io
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from forestkit.io.state import require

_HEADER = "model.json"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A temporary file that takes the path's place at the end, so that a failure leaves an older file untouched."""
    if path.exists() and not path.is_file():  # A device or a pipe must stay one.
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: its folder does not exist.")
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if path.is_file():
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_archive(file: BinaryIO, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                npy.write_array(entry, np.asarray(array, order="C"), version=(1, 0), allow_pickle=False)


def is_path(path: Any, method: str) -> bool:
    """Whether the argument is a path. If not, it must be a binary file that has this method."""
    if isinstance(path, str | os.PathLike):
        return True
    if isinstance(path, io.TextIOBase) or not hasattr(path, method):
        raise TypeError(
            f"path must be a path or a file that is open in binary mode, but it is a {type(path).__name__}."
        )
    return False


def read_file(file: BinaryIO) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays. Nothing is allocated for a size that the file declares but does not hold."""
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        require(all(entry.compress_type == zipfile.ZIP_STORED for entry in entries), "it is compressed")
        require(sum(entry.compress_size for entry in entries) <= file.seek(0, os.SEEK_END), "it is cut short")
        arrays = {
            name.removesuffix(".npy"): _read_array(archive.read(name)) for name in archive.namelist() if name != _HEADER
        }
        return json.loads(archive.read(_HEADER)), arrays


def _read_array(data: bytes) -> np.ndarray:
    stream = io.BytesIO(data)
    require(npy.read_magic(stream) == (1, 0), "an array has an unknown format")
    shape, is_fortran, dtype = npy.read_array_header_1_0(stream)
    require(not is_fortran and min(shape, default=0) >= 0, "an array has an unknown layout")
    return np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape)
