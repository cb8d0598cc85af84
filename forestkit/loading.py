"""Opening a saved model."""

import io
import os
import sys
from typing import Any, BinaryIO

from forestkit import ensemble
from forestkit.ensemble import base
from forestkit.estimators import decision_tree
from forestkit.estimators.stored import StoredEstimator, read_estimator
from forestkit.io.files import is_path, read_file
from forestkit.io.migration import migrate_header
from forestkit.io.state import Reader

_CLASSES = {
    name: kind
    for name, kind in (vars(ensemble) | vars(base) | vars(decision_tree)).items()
    if isinstance(kind, type) and issubclass(kind, StoredEstimator)
}
# A pickle names its class's module, and those of releases 0.1 and 0.2 name these.
for _old in ("tree.estimators", "ensemble.estimators", "ensemble.blended"):
    sys.modules[f"forestkit.{_old}"] = decision_tree if _old.startswith("tree") else ensemble


def load(path: str | os.PathLike[str] | BinaryIO) -> Any:
    """The model that `save` wrote, from a path or an open binary file. This runs no code from it, and checks it all."""
    source: Any = path
    is_named = is_path(path, "read")
    name = os.fspath(source) if is_named else getattr(path, "name", "The file")
    with open(source, "rb") if is_named else io.BytesIO(source.read()) as file:  # A stream may be unable to seek.
        try:
            header, arrays = read_file(file)
            reader = Reader(migrate_header(header, arrays), arrays)
            return read_estimator(_CLASSES[header["class"]], reader)
        except MemoryError:
            raise
        except Exception as error:  # A damaged file can make any step of parsing fail, each in its own way.
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise ValueError(f"{name} is not a model that forestkit can load: {cause}") from error
