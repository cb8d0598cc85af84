"""What single trees and forests have in common as estimators."""

import contextlib
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.utils import check_random_state

from forestkit.data.blocks import InfiniteValue, Matrix
from forestkit.data.outputs import Outputs, accuracy, read_labels, read_numbers, warn_of_misaligned_rows
from forestkit.data.schema import Schema
from forestkit.data.tables.opening import in_memory, open_table
from forestkit.data.weights import read_weights
from forestkit.inspection.explanation import Explanation, make_explanation
from forestkit.inspection.shapley import Explainer, shapley_values
from forestkit.io.files import write_file
from forestkit.io.migration import migrated
from forestkit.io.models import write_model
from forestkit.io.state import FORMAT, Reader, Unstorable, Writer, require
from forestkit.model.predict import find_leaves, mean_values
from forestkit.model.statistics import impurity_importances
from forestkit.model.tree_set import TreeSet
from forestkit.parameters import CLASS_WEIGHTS, Parameter, is_integer, one_of, with_parameters
from forestkit.threads import thread_count
from forestkit.tree.criteria.registry import CLASSIFICATION_CRITERIA, REGRESSION_CRITERIA

if TYPE_CHECKING:
    from onnx import ModelProto

# With more classes, `predict` holds the shares of only so many at once.
_MAX_VALUES_IN_ONE_PASS = 64
_VALUES_PER_PART = 1 << 21


class Model(NamedTuple):
    schema: Schema
    outputs: Outputs
    tree_set: TreeSet


def public_name(kind: type) -> str:
    """A user's subclass is stored as the class of ours that it extends."""
    return next(base.__name__ for base in kind.__mro__ if base.__module__.startswith("forestkit."))


def draw_seed(random_state: Any) -> int:
    if is_integer(random_state):
        return int(random_state)
    is_generator = isinstance(random_state, np.random.Generator)
    return int.from_bytes((random_state if is_generator else check_random_state(random_state)).bytes(8))


@with_parameters()
class TreeEstimator(BaseEstimator):
    max_depth: int | None = None
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: int | float | str | None = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float | str = 0.0
    monotonic_cst: Any = None
    categorical_features: Any = "from_dtype"
    random_state: Any = None

    _parameters: ClassVar[dict[str, Parameter]]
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
        return "_fitted" in vars(self)

    @property
    def _model(self) -> Model:
        try:
            return self._fitted
        except AttributeError:
            message = f"This {type(self).__name__} instance is not fitted yet. Call 'fit' before using it."
            raise NotFittedError(message) from None

    def _checked_parameters(self) -> dict[str, Any]:
        parameters = self.get_params(deep=False)
        for name, value in parameters.items():
            self._parameters[name].allowed.check(name, value)
        return parameters

    def _draw_seed(self) -> int:
        return draw_seed(self.random_state)

    def _adopt(self, model: Model, **attributes: Any) -> None:
        """Replace all fitted state in one step, so that an interrupted fit leaves the earlier model whole."""
        schema, outputs, _ = model
        attributes |= {"_fitted": model, "n_features_in_": len(schema.columns), "n_outputs_": outputs.n_outputs}
        if (names := schema.feature_names) is not None:
            attributes["feature_names_in_"] = names
        if outputs.classes is not None:
            attributes["classes_"] = outputs.one_or_all(outputs.classes)
            attributes["n_classes_"] = outputs.one_or_all(outputs.n_classes)
        attributes |= {"_derived": {}, "_adopted": (*attributes, "_derived", "_adopted")}
        earlier = vars(self).get("_adopted", ())
        self.__dict__ = {name: value for name, value in vars(self).items() if name not in earlier} | attributes

    def _derive(self, name: Any, compute: Callable[[], Any]) -> Any:
        """Something that follows from the fitted model, computed on first use and never stored with it."""
        _ = self._model
        if name not in self._derived:
            self._derived[name] = compute()
        return self._derived[name]

    def _unfitted_copy(self) -> Self:
        """Unlike `clone`, it shares the parameters' values, which need not be copyable."""
        return type(self)(**self.get_params(deep=False))

    def _write_fitted(self, writer: Writer) -> dict[str, Any]:
        """What is particular to the kind of estimator. `_read_fitted` takes it back."""
        raise NotImplementedError

    def _read_fitted(self, header: dict[str, Any], reader: Reader) -> None:
        raise NotImplementedError

    def _write_parameters(self, writer: Writer) -> dict[str, Any]:
        stored = {}
        for name, value in self.get_params(deep=False).items():
            with contextlib.suppress(Unstorable):  # Code is left out, so the parameter loads as its default.
                stored[name] = writer.value(value)
        return stored

    def _describe(self, writer: Writer) -> dict[str, Any]:
        header = {"format": FORMAT, "class": public_name(type(self)), "parameters": self._write_parameters(writer)}
        if self.__sklearn_is_fitted__():
            schema, outputs, tree_set = self._model
            header |= {
                "model": write_model(writer, schema, outputs, tree_set.trees),
                "fitted": self._write_fitted(writer),
            }
        return header

    def _restore(self, header: dict[str, Any], reader: Reader) -> None:
        require(set(header["parameters"]) <= set(self._get_param_names()), "it has an unknown parameter")
        self.__dict__.update(reader.fields(header["parameters"]))
        if "model" in header:
            self._read_fitted(header, reader)

    def __getstate__(self) -> dict[str, Any]:
        writer = Writer(keeps_objects=True)
        header = self._describe(writer)
        own = {*header["parameters"], *vars(self).get("_adopted", ())}
        others = {name: value for name, value in vars(self).items() if name not in own}
        return {"header": header, "arrays": writer.arrays, "objects": writer.objects, "attributes": others}

    def __setstate__(self, state: dict[str, Any]) -> None:
        header = migrated(state["header"])
        reader = Reader(state["arrays"], state["objects"])
        self._restore(header, reader)
        self.__dict__.update(state["attributes"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `forestkit.load` opens without running any code from it."""
        _ = self._model, self._checked_parameters()
        writer = Writer(keeps_objects=False)
        try:
            header = self._describe(writer)
        except Unstorable as kind:
            raise TypeError(
                f"A class or column label of type {kind} cannot be saved. Use text or numbers, or pickle the model."
            ) from None
        write_file(Path(path), header, writer.arrays)

    def to_onnx(self) -> "ModelProto":
        """The model as ONNX, with the same leaves and the same predictions for every row."""
        from forestkit.io.onnx.export import to_onnx

        return to_onnx(self._predicting_grove().trees, self._model.schema, self._model.outputs)

    def _run(self, walk: Callable[[TreeSet, Matrix, int | None], Any], tree_set: TreeSet, X: Any) -> Any:
        schema = self._model.schema
        n_jobs = getattr(self, "n_jobs", 1)
        matrix = schema.encode(open_table(X, schema.labels), type(self).__name__, n_jobs)
        with schema.naming_infinity(matrix):
            return walk(tree_set, matrix, n_jobs)

    def _predicting_grove(self) -> TreeSet:
        return self._model.tree_set

    def _mean_values(self, matrix: Matrix) -> np.ndarray:
        return mean_values(self._predicting_grove(), matrix, getattr(self, "n_jobs", 1))

    def _values(self, X: Any) -> np.ndarray:
        if type(X) is np.ndarray and X.shape == self._model.schema.plain_row_shape and X.dtype.char in "fd":
            try:
                return self._mean_values(X)
            except InfiniteValue:
                pass  # The general path below names the column.
        return self._run(lambda _, matrix, __: self._mean_values(matrix), self._model.tree_set, X)

    def _leaves(self, X: Any) -> np.ndarray:
        return self._run(find_leaves, self._model.tree_set, X)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class, or the predicted number, for each row."""
        outputs = self._model.outputs
        if outputs.n_values <= _MAX_VALUES_IN_ONE_PASS:
            return outputs.predictions(self._values(X))

        def predict_in_parts(_tree_set: TreeSet, matrix: Matrix, _n_jobs: int | None) -> np.ndarray:
            step = max(1, _VALUES_PER_PART // outputs.n_values)
            parts = (matrix[first : first + step] for first in range(0, max(matrix.shape[0], 1), step))
            return np.concatenate([outputs.predictions(self._mean_values(part)) for part in parts])

        return self._run(predict_in_parts, self._model.tree_set, X)

    def explain(self, X: Any) -> Explanation:
        """Exact path-dependent Shapley (SHAP) values: how each feature moves each row's prediction from the average."""
        schema, outputs, _ = self._model
        X = in_memory(X)

        def walk(tree_set: TreeSet, matrix: Matrix, n_jobs: int | None) -> Explanation:
            explainer = self._derive(tree_set, lambda: Explainer(tree_set.trees, outputs.classes is not None))
            values, base = shapley_values(explainer, matrix, thread_count(n_jobs))
            return make_explanation(
                values, base, matrix, schema.read_levels(open_table(X, schema.labels)), schema, outputs
            )

        return self._run(walk, self._predicting_grove(), X)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the decrease in impurity. It favours features with many distinct values."""
        return impurity_importances(self._model.tree_set.trees)

    @property
    def is_categorical_(self) -> np.ndarray | None:
        """A mask of the columns that are split by subsets of their levels, or None if there are none."""
        mask = self._model.schema.n_codes > 0
        return mask if mask.any() else None


CLASS_WEIGHT_MEANING = "A factor for the weight of each class, by label. 'balanced' gives all classes the same weight."


@with_parameters(
    criterion=Parameter(
        one_of(*CLASSIFICATION_CRITERIA), "The impurity. 'misclassification' is 1 minus the largest class share."
    ),
    class_weight=Parameter(one_of("balanced") | CLASS_WEIGHTS, CLASS_WEIGHT_MEANING),
)
class Classifier(ClassifierMixin, TreeEstimator):
    criterion: str = "gini"
    class_weight: Any = None

    _attributes: ClassVar = {
        "classes_": "The sorted labels, or a list of them for each output.",
        "n_classes_": "Their number.",
    }

    def predict_proba(self, X: Any) -> Any:
        """Rows by `classes_`, or a list of such arrays for several outputs."""
        outputs = self._model.outputs
        return outputs.one_or_all(outputs.probabilities(self._values(X)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy: the share of the rows whose labels are all right."""
        predicted = self.predict(X)
        codes, given = read_labels(y, len(predicted))
        if given.n_outputs != self.n_outputs_ or given.holds_text != self._model.outputs.holds_text:
            raise ValueError("y has other columns or another type of label than at fit. Pass it in the same form.")
        for own, classes in zip(given.classes or (), self._model.outputs.classes or (), strict=True):
            if set(own.tolist()).isdisjoint(classes.tolist()):
                warnings.warn(
                    f"No label in y is one of the model's classes, so the score is 0. y has {own.tolist()[:5]}, and "
                    f"the classes are {classes.tolist()[:5]}.",
                    stacklevel=2,
                )
        warn_of_misaligned_rows(X, y=y, sample_weight=sample_weight)
        return accuracy(given.as_given(codes), predicted, read_weights(sample_weight, len(predicted)))

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        outputs = self._model.outputs
        with np.errstate(divide="ignore"):
            return outputs.one_or_all([np.log(shares) for shares in outputs.probabilities(self._values(X))])


@with_parameters(criterion=Parameter(one_of(*REGRESSION_CRITERIA), "The loss that splits reduce."))
class Regressor(RegressorMixin, TreeEstimator):
    criterion: str = "squared_error"

    class_weight = None  # No parameter, but scikit-learn's regressors have the attribute.

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²: the share of the variance of y that the predictions explain, averaged over the outputs."""
        predicted = self.predict(X)
        warn_of_misaligned_rows(X, y=y, sample_weight=sample_weight)
        weights = read_weights(sample_weight, len(predicted))
        return r2_score(read_numbers(y, "y", len(predicted)), predicted, sample_weight=weights)
