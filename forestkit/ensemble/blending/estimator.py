"""Blended forests: the most accurate models here, with nothing to tune."""

from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier

from forestkit.data.training import ReadOptions, read_training_set, reread_training_set
from forestkit.ensemble.blending.fitting import FittedBlend, fit_blend
from forestkit.ensemble.blending.held_out import HeldOut
from forestkit.ensemble.blending.spread import Spread
from forestkit.ensemble.blending.storage import BLEND
from forestkit.ensemble.blending.task import BlendParams
from forestkit.ensemble.out_of_bag.intervals import choose_quantiles, choose_width
from forestkit.ensemble.out_of_bag.scoring import as_decision_function
from forestkit.ensemble.prediction.quantiles import check_quantiles
from forestkit.estimators.stored import GROUPS_NOT_ROUTED, set_fitted
from forestkit.estimators.supervised import Classifier, Regressor, SupervisedEstimator
from forestkit.inspection.report.evidence import Assessment, Rows
from forestkit.inspection.results.blend_summary import BlendSummary
from forestkit.inspection.results.importance import Importance
from forestkit.model.losses import LOSS_TITLES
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
        "oob_loss_": "The loss to expect on new rows: that named in `loss`, or else squared error or the Brier score.",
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
        params = BlendParams(
            float(self.effort),
            self.random_state,
            self.n_jobs,
            self.verbose,
            getattr(self, "loss", "auto"),
            self.monotonic_cst,
        )
        return set_fitted(self, fit_blend(params, data))

    def _fitted_attributes(self, fitted: FittedBlend) -> dict[str, Any]:
        return {
            **super()._fitted_attributes(fitted),
            "n_estimators_": len(fitted.model.tree_set.trees),
            "oob_loss_": list(fitted.summary.steps.values())[-1],
        }

    def _assess(self, rows: Rows) -> Assessment:
        summary = self.summary()
        return super()._assess(rows)._replace(expected_loss=(summary.loss_name, self.oob_loss_), loss=summary.loss)

    def _held_out(self, caller: str, error: type[Exception] = ValueError) -> HeldOut:
        if self._fitted.held_out is None:
            raise error(f"{caller} needs held-out rows, which a blend from release 0.2 did not keep. Fit it again.")
        return self._fitted.held_out

    def oob_importance(self, X: Any, y: Any, feature_groups: Any = None) -> Importance:
        """How much the blend's held-out loss increases when each column is permuted. X and y are those of the fit.

        `feature_groups` is a list of lists of columns, or a dict of them by name. A group is permuted as one.
        """
        model, held_out = self._model, self._held_out("oob_importance")
        name = type(self).__name__
        matrix, y, checksum = reread_training_set(X, y, model.schema, model.outputs, held_out.rows, name, self.n_jobs)
        if checksum != self._fitted.checksum:
            raise ValueError("oob_importance needs the X and y of the fit, with the same rows in the same order.")
        return held_out.importance(model, model.schema.with_held_out_scores(matrix), y, feature_groups, self.n_jobs)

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

    @property
    def oob_decision_function_(self) -> np.ndarray:
        """Each training row's probabilities by the trees and terms that did not see it. NaN if it had no weight."""
        values = self._held_out("oob_decision_function_", AttributeError).values(self._model)
        return as_decision_function(values, self._model.outputs)


@with_parameters(
    loss=Parameter(
        one_of("auto", *LOSS_TITLES),
        "What the fit lowers. 'auto' chooses the scale that suits y. All predict the mean, but 'absolute_error' the "
        "median.",
    )
)
class BlendedForestRegressor(Regressor, BlendedForest):
    """A blend of forests, boosted trees and a linear term, weighed on held-out rows, that predicts numbers."""

    loss: str = "auto"

    @property
    def oob_prediction_(self) -> np.ndarray:
        """Each training row's prediction by the trees and terms that did not see it. NaN for a row without weight."""
        return self._model.outputs.predictions(self._held_out("oob_prediction_", AttributeError).values(self._model))

    def _spread(self, caller: str) -> Spread:
        if self._fitted.spread is not None:
            return self._fitted.spread
        if self.n_outputs_ > 1:
            raise ValueError(f"{caller} needs one target, but y had {self.n_outputs_}. Fit a blend for each.")
        raise ValueError(
            f"{caller} cannot keep monotonic_cst, which constrains the predictions and not the spread of the targets. "
            "Fit a blend without monotonic_cst for that."
        )

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Rows by 2: intervals that hold this share of new targets, and that are wider where the blend errs more."""
        PROBABILITY.check("coverage", coverage)
        spread = self._spread("predict_interval")
        width = self._derive(("width", coverage), choose_width, spread.calibration, coverage)
        return self._on_table(X, partial(spread.around, self._model, width))

    def predict_quantiles(self, X: Any, quantiles: Any) -> np.ndarray:
        """Rows by quantiles of the target, which are calibrated on held-out rows. They never cross."""
        levels = check_quantiles(quantiles)
        spread = self._spread("predict_quantiles")
        width = self._derive(("quantiles", *levels), choose_quantiles, spread.calibration, levels)
        return self._on_table(X, partial(spread.around, self._model, width))
