"""What all the estimators have in common: they check parameters, call, and keep the result."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score

from forestkit.data.blocks import InfiniteValue, Matrix
from forestkit.data.outputs import accuracy, read_labels, read_numbers, warn_of_misaligned_rows
from forestkit.data.tables.opening import in_memory, open_table
from forestkit.data.weights import read_weights
from forestkit.inspection.explanation import Explanation, make_explanation
from forestkit.inspection.shapley import Explainer, shapley_values
from forestkit.io.files import write_file
from forestkit.io.migration import migrate_header
from forestkit.io.models import write_model, write_parameters
from forestkit.io.state import FORMAT, Reader, Unstorable, Writer, require
from forestkit.model.predictor import Model, Predictor
from forestkit.parameters import Parameter, check_parameters
from forestkit.threads import thread_count
from forestkit.warning import warn

if TYPE_CHECKING:
    from onnx import ModelProto

Result = TypeVar("Result")
Estimator = TypeVar("Estimator", bound="ModelEstimator")


class Fitted(Protocol):
    """The result of a fit: a `FittedTree`, a `FittedForest` or a `FittedBlend`."""

    @property
    def model(self) -> Model: ...


class ModelEstimator(BaseEstimator):
    """The base of every estimator whose fit gives a `Model`."""

    n_jobs: int | None

    _parameters: ClassVar[dict[str, Parameter]]
    # Each fitted attribute must be listed, in its class: the list goes to `help`, and says what a new fit removes.
    _attributes: ClassVar = {
        "n_features_in_": "The number of columns in X.",
        "feature_names_in_": "Their labels, if all are text.",
        "n_outputs_": "The number of columns in y.",
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.multi_output = True
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = True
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
    def _model(self) -> Model:
        return self._fitted.model

    @property
    def _predictor(self) -> Predictor:
        return self._derive("predictor", Predictor, self._model)

    def _derive(self, key: Any, compute: Callable[..., Result], *arguments: Any) -> Result:
        """`compute(*arguments)`, which follows from the fit. It is kept until the next fit, and never saved."""
        if key not in self._derived:
            self._derived[key] = compute(*arguments)
        return self._derived[key]

    def _check(self) -> None:
        check_parameters(self)

    def _fitted_attributes(self, fitted: Any) -> dict[str, Any]:
        """The public attributes that show a fit's result, as scikit-learn names them. None stands for absent."""
        schema, outputs, _ = fitted.model
        attributes = {
            "n_features_in_": len(schema.columns),
            "n_outputs_": outputs.n_outputs,
            "feature_names_in_": schema.feature_names,
        }
        if outputs.classes is not None:
            attributes["classes_"] = outputs.one_or_all(outputs.classes)
            attributes["n_classes_"] = outputs.one_or_all(outputs.n_classes)
        return attributes

    def _unfitted_attributes(self) -> dict[str, Any]:
        """The parameters, and whatever a user or a subclass has set."""
        fitted_names = {"_state", "_derived", *self._attributes}
        return {name: value for name, value in vars(self).items() if name not in fitted_names}

    def _write_fitted(self, writer: Writer) -> dict[str, Any]:
        """The stored form of the fit's result, without its model."""
        raise NotImplementedError

    def _read_fitted(self, reader: Reader, header: dict[str, Any]) -> Fitted:
        raise NotImplementedError

    def _write(self, writer: Writer) -> dict[str, Any]:
        """The header of a file or a pickle. The arrays go to the writer."""
        # A user's subclass is stored as the class of ours that it extends.
        name = next(kind.__name__ for kind in type(self).__mro__ if kind.__module__.startswith("forestkit."))
        header = {"format": FORMAT, "class": name, "parameters": write_parameters(writer, self.get_params(deep=False))}
        if self.__sklearn_is_fitted__():
            header |= {"model": write_model(writer, self._model), "fitted": self._write_fitted(writer)}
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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `forestkit.load` opens without running any code from it.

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
        write_file(Path(path), header, writer.arrays)

    def to_onnx(self) -> "ModelProto":
        """The model as ONNX, with the same leaves and predictions for every row. A blend's agree to rounding."""
        from forestkit.io.onnx.export import to_onnx

        return to_onnx(self._predictor)

    def _on_table(self, X: Any, compute: Callable[[Matrix, int | None], Result]) -> Result:
        """`compute(matrix, n_jobs)`, for the matrix that the model's schema makes of the table X."""
        schema = self._model.schema
        if type(X) is np.ndarray and X.shape == schema.plain_row_shape and X.dtype.char in "fd" and X.dtype.isnative:
            matrix = X  # For one row of floats, encoding would take longer than predicting, and change nothing.
        else:
            matrix = schema.encode(open_table(X, schema.labels), type(self).__name__, self.n_jobs)
        try:
            return compute(matrix, self.n_jobs)
        except InfiniteValue:
            with schema.locating_infinity(matrix):
                raise

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class, or the predicted number, for each row."""
        return self._on_table(X, self._predictor.predictions)

    def explain(self, X: Any) -> Explanation:
        """Exact path-dependent Shapley (SHAP) values: how each feature moves each row's prediction from the average."""
        schema = self._model.schema
        X = in_memory(X)
        explainer = self._derive(("explainer", self._predictor), Explainer, self._predictor)

        def explain_matrix(matrix: Matrix, n_jobs: int | None) -> Explanation:
            values, base = shapley_values(explainer, matrix, thread_count(n_jobs))
            levels = schema.read_levels(open_table(X, schema.labels))
            return make_explanation(values, base, matrix, levels, self._predictor)

        return self._on_table(X, explain_matrix)

    @property
    def is_categorical_(self) -> np.ndarray | None:
        """A mask of the columns that are split by subsets of their levels, or None if there are none."""
        mask = self._model.schema.n_codes > 0
        return mask if mask.any() else None


def set_fitted(estimator: Estimator, fitted: Fitted) -> Estimator:
    """Give the estimator the result of a fit. It takes one step, so an interrupt leaves the earlier result whole."""
    shown = {name: value for name, value in estimator._fitted_attributes(fitted).items() if value is not None}
    estimator.__dict__ = estimator._unfitted_attributes() | shown | {"_state": fitted, "_derived": {}}
    return estimator


def fitted_model(estimator: ModelEstimator) -> Model:
    return estimator._model


def read_estimator(kind: type[Estimator], reader: Reader, header: dict[str, Any]) -> Estimator:
    """The fitted estimator that `save` stored, with its parameters checked."""
    estimator = kind()
    require(set(header["parameters"]) <= set(estimator.get_params()), "it has an unknown parameter")
    require("model" in header, "it is not fitted")
    estimator._read(reader, header)
    estimator._check()
    return estimator


class ModelClassifier(ClassifierMixin, ModelEstimator):
    _attributes: ClassVar = {
        "classes_": "The sorted labels, or a list of them for each output.",
        "n_classes_": "Their number.",
    }

    def predict_proba(self, X: Any) -> Any:
        """Rows by `classes_`, or a list of such arrays for several outputs."""
        outputs = self._model.outputs
        return outputs.one_or_all(outputs.probabilities(self._on_table(X, self._predictor.mean_values)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy: the share of the rows whose labels are all right."""
        predicted = self.predict(X)
        codes, given = read_labels(y, len(predicted))
        if given.n_outputs != self.n_outputs_ or given.holds_text != self._model.outputs.holds_text:
            raise ValueError("y has other columns or another type of label than at fit. Pass it in the same form.")
        for labels, classes in zip(given.classes_by_output, self._model.outputs.classes_by_output, strict=True):
            if set(labels.tolist()).isdisjoint(classes.tolist()):
                warn(
                    f"No label in y is one of the model's classes, so the score is 0. y has {labels.tolist()[:5]}, and "
                    f"the classes are {classes.tolist()[:5]}."
                )
        warn_of_misaligned_rows(X, y=y, sample_weight=sample_weight)
        return accuracy(given.to_user_form(codes), predicted, read_weights(sample_weight, len(predicted)))

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        outputs = self._model.outputs
        values = self._on_table(X, self._predictor.mean_values)
        with np.errstate(divide="ignore"):
            return outputs.one_or_all([np.log(probabilities) for probabilities in outputs.probabilities(values)])


class ModelRegressor(RegressorMixin, ModelEstimator):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²: the share of the variance of y that the predictions explain, averaged over the outputs."""
        predicted = self.predict(X)
        warn_of_misaligned_rows(X, y=y, sample_weight=sample_weight)
        weights = read_weights(sample_weight, len(predicted))
        return r2_score(read_numbers(y, "y", len(predicted)), predicted, sample_weight=weights)
