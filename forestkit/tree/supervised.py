"""What classifiers and regressors have in common: they predict, explain their predictions, and export them."""

from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from forestkit.data.blocks import Matrix
from forestkit.data.outputs import accuracy, read_labels, read_numbers, warn_of_misaligned_rows
from forestkit.data.tables.opening import in_memory, open_table
from forestkit.data.weights import read_weights
from forestkit.inspection.dependence import PartialDependence, partial_dependence
from forestkit.inspection.explanation import Explanation, make_explanation
from forestkit.inspection.interactions import Interactions, find_interactions
from forestkit.inspection.report.evidence import Assessment, Rows
from forestkit.inspection.report.result import Report
from forestkit.inspection.shapley import Explainer, shapley_values
from forestkit.threads import thread_count
from forestkit.tree.base import StoredEstimator
from forestkit.tree.reporting import assess_by_predicting, make_report, read_rows
from forestkit.warning import warn

if TYPE_CHECKING:
    from onnx import ModelProto


class WithEffects(StoredEstimator):
    """An estimator whose predictions come from its `Predictor`, so that a whole grid of them takes one walk."""

    def partial_dependence(
        self, X: Any, features: Any, *, grid: Any = None, grid_resolution: int | None = None
    ) -> PartialDependence:
        """The predictions for the rows of X when one column, or a pair, is set to each value of a grid.

        By default the grid has a column's levels, or its values at evenly spaced quantiles: up to `grid_resolution`,
        which is 64 for one column and 16 for each of a pair. `grid` gives the values, or a pair of lists of them.
        """
        return self._on_table(X, partial(partial_dependence, self._predictor, features, grid, grid_resolution))


class ModelEstimator(WithEffects):
    """The base of the classifiers and the regressors."""

    _attributes: ClassVar = {"n_outputs_": "The number of columns in y."}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = True
        return tags

    def _fitted_attributes(self, fitted: Any) -> dict[str, Any]:
        outputs = fitted.model.outputs
        attributes = super()._fitted_attributes(fitted) | {"n_outputs_": outputs.n_outputs}
        if outputs.classes is not None:
            attributes["classes_"] = outputs.one_or_all(outputs.classes)
            attributes["n_classes_"] = outputs.one_or_all(outputs.n_classes)
        return attributes

    @property
    def feature_importances_(self) -> np.ndarray:
        raise NotImplementedError

    def predict(self, X: Any) -> np.ndarray:
        """For each row, the predicted number, the most probable class or, with `costs`, the cheapest."""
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

    def interactions(self, X: Any, features: Any = None, *, max_rows: int = 256) -> Interactions:
        """Pairs of columns, ranked by how far their joint effect is from the sum of their own effects.

        `features` lists the columns to pair, by default the 12 most important. Up to `max_rows` rows of X are used.
        """
        importances = self.feature_importances_
        return self._on_table(X, partial(find_interactions, self._predictor, features, importances, max_rows))

    def report(self, X: Any, y: Any, sample_weight: Any = None) -> Report:
        """A page on the model: its columns, its scores on these rows, what matters, and a tree that sums it up.

        Given the training table, a forest reports out of bag.
        """
        X = in_memory(X)
        rows = self._on_table(X, partial(read_rows, self._model, X, y, sample_weight))
        return make_report(self, self._predictor, self._assess(rows), self.n_jobs)

    def _assess(self, rows: Rows) -> Assessment:
        """The predictions that a report scores."""
        importances = self.feature_importances_
        return assess_by_predicting(self._predictor, rows, self._training_checksums(), importances, self.n_jobs)

    def _training_checksums(self) -> set[int]:
        checksum = getattr(self._fitted, "checksum", None)
        return set() if checksum is None else {checksum}

    def to_onnx(self) -> "ModelProto":
        """The model as ONNX, with the same leaves and predictions for every row. A blend's agree to rounding."""
        from forestkit.io.onnx.export import to_onnx

        return to_onnx(self._predictor)

    def to_sql(self, dialect: str, output: Any = None) -> str:
        """One SQL expression over the table's columns that gives `predict`, in a dialect such as 'postgres'.

        With a class as `output`, it gives that class's probability. With several outputs, `output` chooses one.
        """
        from forestkit.io.sql.export import to_sql

        return to_sql(self._predictor, dialect, output)

    def to_treelite(self) -> Any:
        """The model as a `treelite.Model`, which predicts the same numbers or probabilities from an array of floats."""
        from forestkit.io.treelite import to_treelite

        return to_treelite(self._predictor)


class ModelClassifier(ClassifierMixin, ModelEstimator):
    costs: Any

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
