"""Compiled kernels on disk: one checked file for each kernel, set of argument types and processor.

numba's own cache trusts its files, notices edits to a kernel's own file only, and cannot be read where it cannot write.
"""

import contextlib
import functools
import hashlib
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

import llvmlite
import numba
import numpy as np
from platformdirs import user_cache_path

_PACKAGE = Path(__file__).parents[1]
_PREFIX = f"forestkit-{sys.implementation.cache_tag}-"
# A file that names the installation which wrote a cache folder. Installations that share a cache directory must not
# remove each other's kernels.
_OWNER = "installed-at.txt"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _sources(folder: Traversable) -> Iterator[bytes]:
    """Yield the content of every Python file under `folder`, in a fixed order."""
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry.read_bytes()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry)


# The folder is named by a digest of the dependencies' versions and all of the package's sources. They are read at
# import: otherwise code that is already loaded could be stored under the digest of a later edit.
_VERSIONS = f"{numba.__version__} {llvmlite.__version__} {np.__version__}".encode()
_FOLDER_NAME = _PREFIX + hashlib.sha256(b"".join([_VERSIONS, *_sources(resources.files("forestkit"))])).hexdigest()[:16]


def folders() -> list[Path]:
    """The cache folders. Kernels are read from any of them, and written to the first that is writable."""
    in_package = _PACKAGE / "__pycache__"
    roots = [Path(numba.config.CACHE_DIR)] if numba.config.CACHE_DIR else [in_package, user_cache_path("forestkit")]
    return [root / _FOLDER_NAME for root in roots]


def writable_folder() -> Path | None:
    """The first of `folders()` that can be created and written to, or None."""
    for folder in folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            # Only a real write tells: on Windows, `os.access` ignores access lists and the limit on a path's length.
            probe = _temporary_path(folder)
            probe.touch()
            probe.unlink()
            return folder
    return None


def _file_name(kernel_name: str, variant: str) -> str:
    """As long as a temporary file's name, so that a folder which takes one takes every kernel."""
    return hashlib.sha256(f"{kernel_name} {variant}".encode()).hexdigest()[:32] + ".nbc"


def _temporary_path(folder: Path) -> Path:
    return folder / f"{uuid.uuid4().hex}.tmp"


def _checksum(name: str, content: bytes) -> bytes:
    """A digest of a file's content and name, so that a file that was renamed or moved to another digest is refused."""
    return hashlib.sha256(f"{_FOLDER_NAME}/{name}".encode() + content).digest()


def read(kernel_name: str, variant: str) -> bytes | None:
    """The stored kernel, or None if no intact file is found. `variant` describes the argument types and processor."""
    name = _file_name(kernel_name, variant)
    for folder in folders():
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored[:_CHECKSUM_BYTES] == _checksum(name, stored[_CHECKSUM_BYTES:]):
                return stored[_CHECKSUM_BYTES:]
    return None


def write(kernel_name: str, variant: str, content: bytes) -> None:
    """Store a kernel atomically. A failure is ignored, and the next process compiles again."""
    if (folder := writable_folder()) is None:
        return
    _remove_stale_files(folder)
    name = _file_name(kernel_name, variant)
    partial = _temporary_path(folder)
    try:
        partial.write_bytes(_checksum(name, content) + content)
        os.replace(partial, folder / name)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()


@functools.cache
def _remove_stale_files(current: Path) -> None:
    """Remove the kernels that this installation wrote for other sources or other versions of its dependencies."""
    owner = os.fsencode(_PACKAGE)
    with contextlib.suppress(OSError):
        (current / _OWNER).write_bytes(owner)
    for folder in current.parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if folder != current and (_PACKAGE in folder.parents or (folder / _OWNER).read_bytes() == owner):
                shutil.rmtree(folder)
    for path in _PACKAGE.glob("**/__pycache__/*.nb[ci]"):  # Files of numba's own cache, which is never read.
        with contextlib.suppress(OSError):
            path.unlink()
