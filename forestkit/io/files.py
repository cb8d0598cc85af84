"""The stored state as one file: an uncompressed ZIP archive of a JSON header and NumPy arrays, each with a CRC-32."""

import io
import json
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from forestkit.io.state import require

_HEADER = "model.json"


def write_file(path: Path, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """The file appears only when it is whole, so a failure leaves an older one untouched."""
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: its folder does not exist.")
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if path.is_file():
                shutil.copymode(path, draft)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, allow_nan=False))
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        npy.write_array(member, np.asarray(array, order="C"), version=(1, 0), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_file(file: io.BufferedReader) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Nothing is allocated for a size that the file only declares."""
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        require(all(member.compress_type == zipfile.ZIP_STORED for member in members), "it is compressed")
        require(sum(member.compress_size for member in members) <= os.fstat(file.fileno()).st_size, "it is cut short")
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
