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
_OWNER = "installed-at.txt"  # Installations that share a folder must not remove each other's kernels.
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry.read_bytes()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry)


# Read at import: a later edit must not give its name to the code that is already loaded.
_VERSIONS = f"{numba.__version__} {llvmlite.__version__} {np.__version__}".encode()
_FOLDER_NAME = _PREFIX + hashlib.sha256(b"".join([_VERSIONS, *_sources(resources.files("forestkit"))])).hexdigest()[:16]


def folders() -> list[Path]:
    """Kernels are read from any of these, and written to the first that is writable."""
    own = _PACKAGE / "__pycache__"
    roots = [Path(numba.config.CACHE_DIR)] if numba.config.CACHE_DIR else [own, user_cache_path("forestkit")]
    return [root / _FOLDER_NAME for root in roots]


def writable_folder() -> Path | None:
    for folder in folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return None


def _file_name(kernel_name: str, variant: str) -> str:
    return f"{kernel_name}-{hashlib.sha256(variant.encode()).hexdigest()[:16]}.nbc"


def _checksum(name: str, content: bytes) -> bytes:
    """It covers the name too, so that a file is of no use under another."""
    return hashlib.sha256(f"{_FOLDER_NAME}/{name}".encode() + content).digest()


def read(kernel_name: str, variant: str) -> bytes | None:
    """None if no whole file is found. `variant` describes the argument types and the processor."""
    name = _file_name(kernel_name, variant)
    for folder in folders():
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored[:_CHECKSUM_BYTES] == _checksum(name, stored[_CHECKSUM_BYTES:]):
                return stored[_CHECKSUM_BYTES:]
    return None


def write(kernel_name: str, variant: str, content: bytes) -> None:
    """If this fails, the next process compiles again."""
    if (folder := writable_folder()) is None:
        return
    _remove_stale_files(folder)
    name = _file_name(kernel_name, variant)
    partial = folder / f"{uuid.uuid4().hex}.tmp"
    try:
        partial.write_bytes(_checksum(name, content) + content)
        os.replace(partial, folder / name)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()


@functools.cache
def _remove_stale_files(current: Path) -> None:
    """Those that this installation wrote for other sources, or for other versions of numba."""
    owner = os.fsencode(_PACKAGE)
    with contextlib.suppress(OSError):
        (current / _OWNER).write_bytes(owner)
    for folder in current.parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if folder != current and (_PACKAGE in folder.parents or (folder / _OWNER).read_bytes() == owner):
                shutil.rmtree(folder)
    for path in _PACKAGE.glob("**/__pycache__/*.nb[ci]"):  # In numba's own layout, which is never read.
        with contextlib.suppress(OSError):
            path.unlink()
