"""The parameters that single trees and their forests share as estimators."""

from typing import Any

import numpy as np

from forestkit.model.statistics import impurity_importances
from forestkit.parameters import CLASS_WEIGHTS, Parameter, one_of, with_parameters
from forestkit.tree.criteria.registry import CLASSIFICATION_CRITERIA, REGRESSION_CRITERIA
from forestkit.tree.params import SHARED_PARAMETERS, TreeParams
from forestkit.tree.supervised import ModelClassifier, ModelEstimator, ModelRegressor


@with_parameters()
class TreeEstimator(ModelEstimator):
    """The base of single trees and of forests."""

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
    n_jobs: int | None = None

    def _tree_params(self, splitter: str) -> TreeParams:
        return TreeParams(splitter=splitter, **{name: getattr(self, name) for name in SHARED_PARAMETERS})

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the decrease in impurity. It favours features with many distinct values."""
        return impurity_importances(self._model.tree_set.trees)


CLASS_WEIGHT_MEANING = "A factor for the weight of each class, by label. 'balanced' gives all classes the same weight."


@with_parameters(
    criterion=Parameter(
        one_of(*CLASSIFICATION_CRITERIA), "The impurity. 'misclassification' is 1 minus the largest class share."
    ),
    class_weight=Parameter(one_of("balanced") | CLASS_WEIGHTS, CLASS_WEIGHT_MEANING),
)
class Classifier(ModelClassifier, TreeEstimator):
    criterion: str = "gini"
    class_weight: Any = None
    costs: Any = None


@with_parameters(criterion=Parameter(one_of(*REGRESSION_CRITERIA), "The loss that splits reduce."))
class Regressor(ModelRegressor, TreeEstimator):
    criterion: str = "squared_error"

    class_weight = None  # No parameter, but scikit-learn's regressors have the attribute.
