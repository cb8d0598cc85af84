"""Blended forests: the most accurate models here, with nothing to tune."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier

from forestkit.data.matrix.blocks import Matrix
from forestkit.data.training import ReadOptions, read_training_set
from forestkit.ensemble.blending.fitting import FittedBlend, fit_blend
from forestkit.ensemble.blending.losses import REGRESSION_LOSSES
from forestkit.ensemble.blending.storage import BLEND
from forestkit.ensemble.blending.task import BlendParams
from forestkit.ensemble.out_of_bag.intervals import choose_width, warn_of_forecasts
from forestkit.estimators.stored import GROUPS_NOT_ROUTED, set_fitted
from forestkit.estimators.supervised import Classifier, Regressor, SupervisedEstimator
from forestkit.inspection.report.evidence import Assessment, Rows
from forestkit.inspection.results.blend_summary import BlendSummary
from forestkit.model.walking.predict import mean_values
from forestkit.parameters import PARAMETERS, PROBABILITY, Parameter, one_of, with_parameters


@with_parameters(verbose=PARAMETERS["verbose"]._replace(meaning="Show a progress bar while the members grow."))
class BlendedForest(SupervisedEstimator):
    effort: float = 1.0
    monotonic_cst: Any = None
    categorical_features: Any = "from_dtype"
    extract_features: bool = True
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    _storage: ClassVar = BLEND
    _attributes: ClassVar = {
        "n_estimators_": "The number of trees.",
        "oob_loss_": "The squared error or Brier score to expect on new rows, as estimated out of bag.",
    }

    __metadata_request__fit = GROUPS_NOT_ROUTED

    if TYPE_CHECKING:

        @property
        def _fitted(self) -> FittedBlend: ...

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Grow and blend the members on an array, a sparse matrix, or a pandas, polars or Arrow table.

        With `groups`, a label for each row, members hold out whole groups. Pass it when one customer or patient has
        many rows and new ones will be predicted, or the blend would favour the members that memorise them.
        """
        self._check()
        options = ReadOptions(
            model_name=type(self).__name__,
            classifies=is_classifier(self),
            class_weight=None,
            categorical_features=self.categorical_features,
            n_jobs=self.n_jobs,
            costs=getattr(self, "costs", None),
            extract_features=self.extract_features,
            monotonic_cst=self.monotonic_cst,
            in_forest=True,
            keeps_distinct_values=True,
        )
        data = read_training_set(X, y, sample_weight, options, groups)
        params = BlendParams(float(self.effort), self.random_state, self.n_jobs, self.verbose, getattr(self, "loss", "auto"), self.monotonic_cst)
        return set_fitted(self, fit_blend(params, data))

    def _fitted_attributes(self, fitted: FittedBlend) -> dict[str, Any]:
        return {
            **super()._fitted_attributes(fitted),
            "n_estimators_": len(fitted.model.tree_set.trees),
            "oob_loss_": list(fitted.summary.steps.values())[-1],
        }

    def _assess(self, rows: Rows) -> Assessment:
        return super()._assess(rows)._replace(expected_loss=self.oob_loss_)

    def summary(self) -> BlendSummary:
        """What was blended, with which weights, and what each step gained."""
        return self._fitted.summary

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of what the members learned, by their weights. It favours features with many values."""
        return self._fitted.importances.copy()


@with_parameters()
class BlendedForestClassifier(Classifier, BlendedForest):
    """A blend of forests, boosted trees and a linear term, weighed on held-out rows, that predicts classes."""


@with_parameters(
    loss=Parameter(
        one_of("auto", *REGRESSION_LOSSES),
        "What the fit lowers. 'auto' predicts the mean, on the scale that suits y. 'absolute_error' predicts the median.",
    )
)
class BlendedForestRegressor(Regressor, BlendedForest):
    """A blend of forests, boosted trees and a linear term, weighed on held-out rows, that predicts numbers."""

    loss: str = "auto"

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Rows by 2: intervals that hold this share of new targets, and that are wider where the blend errs more."""
        PROBABILITY.check("coverage", coverage)
        if (spread := self._fitted.spread) is None:
            raise ValueError(f"predict_interval needs one target, but y had {self.n_outputs_}. Fit a blend for each.")
        floor, multiples = self._derive(("width", coverage), choose_width, spread.calibration, coverage)

        def predict_matrix(matrix: Matrix, n_jobs: int | None) -> np.ndarray:
            warn_of_forecasts(spread.calibration, matrix, self._fitted.model.schema)
            offsets = multiples * (mean_values(spread.tree_set, matrix, n_jobs) + floor)
            return self._model.values(matrix, n_jobs) + offsets

        return self._on_table(X, predict_matrix)
