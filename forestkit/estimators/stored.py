"""What all the estimators have in common: they check parameters, call, and keep the result."""

import io
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, ClassVar, Protocol, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from forestkit.data.columns.schema import Schema
from forestkit.io.fields import ANY, CHECKSUM, Field, Maybe, Record
from forestkit.io.files import is_path, replacing, write_archive
from forestkit.io.migration import migrate_header
from forestkit.io.models import MODEL
from forestkit.io.state import Reader, Unstorable, Writer, require
from forestkit.model.model import Model
from forestkit.parameters import Parameter, check_parameters

# With metadata routing, groups are usually meant for a splitter. `set_fit_request(groups=True)` routes them here too.
GROUPS_NOT_ROUTED = {"groups": False}


class Fitted(Protocol):
    """The result of a fit, such as a `FittedTree` or a `FittedForest`."""

    @property
    def model(self) -> Model: ...


class StoredEstimator(BaseEstimator):
    """The base of every estimator. It checks its parameters, and keeps and stores the result of a fit."""

    n_jobs: int | None = None

    _storage: ClassVar[Field | None] = None  # The specification of a fit's result, if it has more than a model.
    _parameters: ClassVar[dict[str, Parameter]] = {}
    # Each fitted attribute must be listed, in its class: the list goes to `help`, and says what a new fit removes.
    _attributes: ClassVar = {
        "n_features_in_": "The number of columns in X.",
        "feature_names_in_": "Their labels, if all are text.",
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    @property
    def _fitted(self) -> Fitted:
        try:
            return self._state
        except AttributeError:
            message = f"This {type(self).__name__} instance is not fitted yet. Call 'fit' before using it."
            raise NotFittedError(message) from None

    @property
    def _schema(self) -> Schema:
        return self._fitted.model.schema

    def _derive[Result](self, key: Any, compute: Callable[..., Result], *arguments: Any) -> Result:
        """`compute(*arguments)`, which follows from the fit. It is kept until the next fit, and never saved."""
        if key not in self._derived:
            self._derived[key] = compute(*arguments)
        return self._derived[key]

    def _check(self) -> None:
        check_parameters(self)

    def _fitted_attributes(self, fitted: Any) -> dict[str, Any]:
        """The public attributes that show a fit's result, as scikit-learn names them. None stands for absent."""
        return schema_attributes(fitted.model.schema)

    def _unfitted_attributes(self) -> dict[str, Any]:
        """The parameters, and whatever a user or a subclass has set."""
        fitted_names = {"_state", "_derived", *self._attributes}
        return {name: value for name, value in vars(self).items() if name not in fitted_names}

    def _write(self, writer: Writer) -> None:
        # A user's subclass is stored as the class of ours that it extends, and with that class's parameters.
        kind: Any = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("forestkit."))
        parameters = {name: getattr(self, name) for name in kind._get_param_names() if hasattr(self, name)}
        writer.header |= {"class": kind.__name__, "parameters": writer.parameters(parameters)}
        if self.__sklearn_is_fitted__():
            fitted: Any = self._fitted
            storage = self._storage or _plain_storage(type(fitted), getattr(fitted, "_fields", None) or vars(fitted))
            writer.header["fitted"] = storage.write(fitted, writer)

    def _read(self, reader: Reader, result_class: type = SimpleNamespace) -> None:
        self.__dict__.update(reader.fields(reader.header["parameters"]))
        if "model" in reader.header:
            stored = reader.header["fitted"]
            storage = self._storage or _plain_storage(result_class, stored)
            set_fitted(self, storage.read(stored, reader, {"estimator_type": self.__sklearn_tags__().estimator_type}))

    def __getstate__(self) -> dict[str, Any]:
        self._write(writer := Writer(keeps_objects=True))
        parameters = writer.header["parameters"]
        others = {name: value for name, value in self._unfitted_attributes().items() if name not in parameters}
        state = {"header": writer.header, "arrays": writer.arrays, "objects": writer.objects, "attributes": others}
        return state if self._storage or "_state" not in vars(self) else state | {"result_class": type(self._fitted)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state["attributes"])
        reader = Reader(migrate_header(state["header"], state["arrays"]), state["arrays"], state["objects"])
        self._read(reader, state.get("result_class", SimpleNamespace))

    def save(self, path: str | os.PathLike[str] | BinaryIO) -> None:
        """Write the model to a path or an open binary file. `forestkit.load` opens it without running any code.

        A parameter that is code, such as a splitter for `cv`, is left out and loads as its default.
        """
        _ = self._fitted
        self._check()
        writer = Writer(keeps_objects=False)
        try:
            self._write(writer)
        except Unstorable as kind:
            raise TypeError(
                f"A label or link of type {kind} cannot be saved. Use text or numbers as labels, or pickle the model."
            ) from None
        if is_path(path, "write"):
            with replacing(Path(cast(str, path))) as file:
                write_archive(file, writer.header, writer.arrays)
        else:
            buffer = io.BytesIO()  # An archive seeks back, as few streams can.
            write_archive(buffer, writer.header, writer.arrays)
            cast(BinaryIO, path).write(buffer.getbuffer())

    @property
    def is_categorical_(self) -> np.ndarray | None:
        """A mask of the columns that are split by subsets of their levels, or None if there are none."""
        mask = self._schema.n_codes[: self.n_features_in_] > 0
        return mask if mask.any() else None


def _plain_storage(result_class: type, names: Iterable[str]) -> Record:
    """For a result without a specification. Any field besides these two is stored as it is, unchecked."""
    checked = {"model": MODEL, "checksum": Maybe(CHECKSUM)}
    return Record(result_class, **{name: checked.get(name, ANY) for name in names})


def schema_attributes(schema: Schema) -> dict[str, Any]:
    return {"n_features_in_": len(schema.columns), "feature_names_in_": schema.feature_names}


def set_fitted[Estimator: "StoredEstimator"](estimator: Estimator, fitted: Any) -> Estimator:
    """Give the estimator the result of a fit. It takes one step, so an interrupt leaves the earlier result whole."""
    shown = {name: value for name, value in estimator._fitted_attributes(fitted).items() if value is not None}
    estimator.__dict__ = estimator._unfitted_attributes() | shown | {"_state": fitted, "_derived": {}}
    return estimator


def fitted_model(estimator: StoredEstimator) -> Model:
    return estimator._fitted.model


def read_estimator[Estimator: "StoredEstimator"](kind: type[Estimator], reader: Reader) -> Estimator:
    """The fitted estimator that `save` stored, with its parameters checked."""
    estimator = kind()
    require(set(reader.header["parameters"]) <= set(estimator.get_params()), "it has an unknown parameter")
    require("model" in reader.header, "it is not fitted")
    estimator._read(reader)
    estimator._check()
    return estimator
