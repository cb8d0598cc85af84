"""Opening a saved model."""

import io
import os
from typing import Any, BinaryIO

from forestkit import ensemble, tree
from forestkit.io.files import is_path, read_file
from forestkit.io.migration import migrate_header
from forestkit.io.state import Reader
from forestkit.tree.base import StoredEstimator, read_estimator

_CLASSES = {
    name: kind
    for package in (ensemble, tree)
    for name in package.__all__
    if isinstance(kind := getattr(package, name), type) and issubclass(kind, StoredEstimator)
}


def load(path: str | os.PathLike[str] | BinaryIO) -> Any:
    """The model that `save` wrote, from a path or an open binary file. This runs no code from it, and checks it all."""
    source: Any = path
    is_named = is_path(path, "read")
    name = os.fspath(source) if is_named else getattr(path, "name", "The file")
    with open(source, "rb") if is_named else io.BytesIO(source.read()) as file:  # A stream may be unable to seek.
        try:
            header, arrays = read_file(file)
            header = migrate_header(header)
            return read_estimator(_CLASSES[header["class"]], Reader(arrays), header)
        except MemoryError:
            raise
        except Exception as error:  # A damaged file can make any step of parsing fail, each in its own way.
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise ValueError(f"{name} is not a model that forestkit can load: {cause}") from error
