"""What classifiers and regressors have in common: they know the targets, and so can score and report."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from forestkit.data.tables.opening import in_memory
from forestkit.data.targets.outputs import accuracy
from forestkit.data.targets.reading import read_numbers, read_y, warn_of_misaligned_rows
from forestkit.data.targets.weights import read_weights
from forestkit.estimators.model import ModelEstimator
from forestkit.estimators.reporting import assess_by_predicting, make_report, read_rows
from forestkit.inspection.report.evidence import Assessment, Rows
from forestkit.inspection.report.result import Report
from forestkit.model.trees.statistics import impurity_importances
from forestkit.parameters import with_parameters
from forestkit.warning import warn


class SupervisedEstimator(ModelEstimator):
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
        """Each feature's share of the decrease in impurity. It favours features with many distinct values."""
        return self._schema.by_column(impurity_importances(self._fitted.model.tree_set.trees))

    def report(self, X: Any, y: Any, sample_weight: Any = None) -> Report:
        """A page on the model: its columns, its scores on these rows, what matters, and a tree that sums it up.

        Given the training table, a forest reports out of bag.
        """
        X = in_memory(X)
        rows = self._on_table(X, lambda matrix, _: read_rows(self._fitted.model, X, y, sample_weight, matrix))
        return make_report(self, self._model, self._assess(rows), self.n_jobs)

    def _assess(self, rows: Rows) -> Assessment:
        """The predictions that a report scores."""
        importances = self.feature_importances_
        return assess_by_predicting(self._model, rows, self._training_checksums(), importances, self.n_jobs)

    def _training_checksums(self) -> set[int]:
        checksum = getattr(self._fitted, "checksum", None)
        return set() if checksum is None else {checksum}


@with_parameters()
class Classifier(ClassifierMixin, SupervisedEstimator):
    costs: Any = None

    _attributes: ClassVar = {
        "classes_": "The sorted labels, or a list of them for each output.",
        "n_classes_": "Their number.",
    }

    def predict_proba(self, X: Any) -> Any:
        """Rows by `classes_`, or a list of such arrays for several outputs."""
        outputs = self._fitted.model.outputs
        return outputs.one_or_all(outputs.probabilities(self._on_table(X, self._model.values)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy: the share of the rows whose labels are all right."""
        predicted = self.predict(X)
        codes, given = read_y(y, len(predicted), classifies=True)
        if given.n_outputs != self.n_outputs_ or given.holds_text != self._fitted.model.outputs.holds_text:
            raise ValueError("y has other columns or another type of label than at fit. Pass it in the same form.")
        for labels, classes in zip(given.classes_by_output, self._fitted.model.outputs.classes_by_output, strict=True):
            if set(labels.tolist()).isdisjoint(classes.tolist()):
                warn(
                    f"No label in y is one of the model's classes, so the score is 0. y has {labels.tolist()[:5]}, and "
                    f"the classes are {classes.tolist()[:5]}."
                )
        warn_of_misaligned_rows(X, y=y, sample_weight=sample_weight)
        return accuracy(given.to_user_form(codes), predicted, read_weights(sample_weight, len(predicted)))

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        outputs = self._fitted.model.outputs
        values = self._on_table(X, self._model.values)
        with np.errstate(divide="ignore"):
            return outputs.one_or_all([np.log(probabilities) for probabilities in outputs.probabilities(values)])


class Regressor(RegressorMixin, SupervisedEstimator):
    class_weight = None  # No parameter, but scikit-learn's regressors have the attribute.

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²: the share of the variance of y that the predictions explain, averaged over the outputs."""
        predicted = self.predict(X)
        warn_of_misaligned_rows(X, y=y, sample_weight=sample_weight)
        weights = read_weights(sample_weight, len(predicted))
        return r2_score(read_numbers(y, "y", len(predicted)), predicted, sample_weight=weights)
