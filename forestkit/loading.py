"""Opening a saved model."""

import os
from typing import Any

from forestkit.ensemble import (
    BlendedForestClassifier,
    BlendedForestRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from forestkit.io.files import read_file
from forestkit.io.migration import migrate_header
from forestkit.io.state import Reader
from forestkit.tree import DecisionTreeClassifier, DecisionTreeRegressor
from forestkit.tree.base import read_estimator

_CLASSES = {
    kind.__name__: kind
    for kind in (
        BlendedForestClassifier,
        BlendedForestRegressor,
        DecisionTreeClassifier,
        DecisionTreeRegressor,
        ExtraTreesClassifier,
        ExtraTreesRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
    )
}


def load(path: str | os.PathLike[str]) -> Any:
    """The tree or forest that `save` wrote. This runs no code from the file, and checks all of it first."""
    with open(path, "rb") as file:
        try:
            header, arrays = read_file(file)
            header = migrate_header(header)
            return read_estimator(_CLASSES[header["class"]], Reader(arrays), header)
        except MemoryError:
            raise
        except Exception as error:  # A damaged file can make any step of parsing fail, each in its own way.
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise ValueError(f"{os.fspath(path)} is not a model that forestkit can load: {cause}") from error
