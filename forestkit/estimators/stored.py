"""What all the estimators have in common: they check parameters, call, and keep the result."""

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Protocol, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from forestkit.data.columns.schema import Schema
from forestkit.io.files import is_path, write_archive, write_file
from forestkit.io.migration import migrate_header
from forestkit.io.models import write_model, write_parameters
from forestkit.io.state import FORMAT, Reader, Unstorable, Writer, require
from forestkit.model.model import Model
from forestkit.parameters import Parameter, check_parameters

Result = TypeVar("Result")
Estimator = TypeVar("Estimator", bound="StoredEstimator")

# With metadata routing, groups are usually meant for a splitter. `set_fit_request(groups=True)` routes them here too.
GROUPS_NOT_ROUTED = {"groups": False}


class Fitted(Protocol):
    """The result of a fit, such as a `FittedTree` or a `FittedForest`."""

    @property
    def model(self) -> Model: ...


class StoredEstimator(BaseEstimator):
    """The base of every estimator. It checks its parameters, and keeps and stores the result of a fit."""

    n_jobs: int | None

    _parameters: ClassVar[dict[str, Parameter]]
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

    def _derive(self, key: Any, compute: Callable[..., Result], *arguments: Any) -> Result:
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

    def _write_model(self, writer: Writer) -> dict[str, Any]:
        return write_model(writer, self._fitted.model)

    def _write_fitted(self, writer: Writer) -> dict[str, Any]:
        """The stored form of the fit's result, without its model."""
        raise NotImplementedError

    def _read_fitted(self, reader: Reader, header: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _write(self, writer: Writer) -> dict[str, Any]:
        """The header of a file or a pickle. The arrays go to the writer."""
        # A user's subclass is stored as the class of ours that it extends.
        name = next(kind.__name__ for kind in type(self).__mro__ if kind.__module__.startswith("forestkit."))
        header = {"format": FORMAT, "class": name, "parameters": write_parameters(writer, self.get_params(deep=False))}
        if self.__sklearn_is_fitted__():
            header |= {"model": self._write_model(writer), "fitted": self._write_fitted(writer)}
        return header

    def _read(self, reader: Reader, header: dict[str, Any]) -> None:
        self.__dict__.update(reader.fields(header["parameters"]))
        if "model" in header:
            set_fitted(self, self._read_fitted(reader, header))

    def __getstate__(self) -> dict[str, Any]:
        writer = Writer(keeps_objects=True)
        header = self._write(writer)
        others = {
            name: value for name, value in self._unfitted_attributes().items() if name not in header["parameters"]
        }
        return {"header": header, "arrays": writer.arrays, "objects": writer.objects, "attributes": others}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._read(Reader(state["arrays"], state["objects"]), migrate_header(state["header"]))
        self.__dict__.update(state["attributes"])

    def save(self, path: str | os.PathLike[str] | BinaryIO) -> None:
        """Write the model to a path or an open binary file. `forestkit.load` opens it without running any code.

        A parameter that is code, such as a splitter for `cv`, is left out and loads as its default.
        """
        _ = self._fitted
        self._check()
        writer = Writer(keeps_objects=False)
        try:
            header = self._write(writer)
        except Unstorable as kind:
            raise TypeError(
                f"A class or column label of type {kind} cannot be saved. Use text or numbers, or pickle the model."
            ) from None
        if is_path(path, "write"):
            write_file(Path(cast(str, path)), header, writer.arrays)
        else:
            write_archive(buffer := io.BytesIO(), header, writer.arrays)  # An archive seeks back, as few streams can.
            cast(BinaryIO, path).write(buffer.getbuffer())

    @property
    def is_categorical_(self) -> np.ndarray | None:
        """A mask of the columns that are split by subsets of their levels, or None if there are none."""
        mask = self._schema.n_codes > 0
        return mask if mask.any() else None


def schema_attributes(schema: Schema) -> dict[str, Any]:
    return {"n_features_in_": len(schema.columns), "feature_names_in_": schema.feature_names}


def set_fitted(estimator: Estimator, fitted: Any) -> Estimator:
    """Give the estimator the result of a fit. It takes one step, so an interrupt leaves the earlier result whole."""
    shown = {name: value for name, value in estimator._fitted_attributes(fitted).items() if value is not None}
    estimator.__dict__ = estimator._unfitted_attributes() | shown | {"_state": fitted, "_derived": {}}
    return estimator


def fitted_model(estimator: StoredEstimator) -> Model:
    return estimator._fitted.model


def read_estimator(kind: type[Estimator], reader: Reader, header: dict[str, Any]) -> Estimator:
    """The fitted estimator that `save` stored, with its parameters checked."""
    estimator = kind()
    require(set(header["parameters"]) <= set(estimator.get_params()), "it has an unknown parameter")
    require("model" in header, "it is not fitted")
    estimator._read(reader, header)
    estimator._check()
    return estimator
