"""Random forests and extremely randomised trees."""

from dataclasses import field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from forestkit.data.matrix.blocks import Matrix
from forestkit.data.training import read_training_set, reread_training_set
from forestkit.ensemble.bagging.sampling import Bag
from forestkit.ensemble.base import TreeEnsemble, as_estimators
from forestkit.ensemble.forest.fitting import FittedForest, fit_forest, with_out_of_bag_results
from forestkit.ensemble.forest.params import ForestParams
from forestkit.ensemble.forest.storage import FOREST
from forestkit.ensemble.out_of_bag.intervals import choose_width, predict_intervals, square_trees, warn_of_forecasts
from forestkit.ensemble.out_of_bag.permutation import permutation_importance
from forestkit.ensemble.out_of_bag.rows import NEEDS_OUT_OF_BAG, OutOfBag, check_out_of_bag
from forestkit.ensemble.out_of_bag.scoring import check_scorer_name, out_of_bag_values, try_scorer
from forestkit.ensemble.out_of_bag.sizing import LossTracker
from forestkit.ensemble.prediction.quantiles import check_quantiles, cumulate_large_leaves, predict_quantiles
from forestkit.ensemble.prediction.voting import voting_model
from forestkit.estimators.decision_tree import (
    CLASSIFIER_PARAMETERS,
    REGRESSOR_PARAMETERS,
    DecisionTree,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
)
from forestkit.estimators.reporting import with_checksum
from forestkit.estimators.stored import GROUPS_NOT_ROUTED, set_fitted
from forestkit.estimators.supervised import Classifier, Regressor, SupervisedEstimator
from forestkit.inspection.report.evidence import Assessment, Basis, Rows
from forestkit.inspection.results.curve import OOBCurve
from forestkit.inspection.results.importance import Importance
from forestkit.model.losses import LossTargets, loss_name, make_loss_targets
from forestkit.model.model import Model
from forestkit.model.trees.tree_set import TreeSet
from forestkit.parameters import CLASS_WEIGHTS, PROBABILITY, Parameter, one_of, with_parameters
from forestkit.threads import thread_count
from forestkit.tree.params import SHARED_FIELDS, SHARED_PARAMETERS, TreeParams
from forestkit.tree.planning import is_constrained


@with_parameters(*SHARED_FIELDS)
class Forest(TreeEnsemble, SupervisedEstimator):
    n_estimators: int | str = field(default=100, kw_only=False)
    bootstrap: bool = True
    max_samples: int | float | None = None
    oob_score: Any = False
    shrinkage: float | str = 0.0
    warm_start: bool = False
    n_jobs: int | None = None
    verbose: int = 0

    _splitter: ClassVar[str] = "best"
    _tree_class: ClassVar[type[DecisionTree]]
    _storage: ClassVar = FOREST
    _attributes: ClassVar = {
        "n_estimators_": "The number of trees.",
        "shrinkage_": "The shrinkage that predictions use.",
        "estimator_": "An unfitted tree with the parameters that the trees were grown with.",
        "oob_score_": "The out-of-bag score, if oob_score is set.",
    }

    __metadata_request__fit = GROUPS_NOT_ROUTED

    if TYPE_CHECKING:

        @property
        def _fitted(self) -> FittedForest: ...

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Grow the trees on an array, a sparse matrix, or a pandas, polars or Arrow table.

        With `groups`, a label for each row, trees draw whole groups. That keeps out-of-bag scores honest when one
        customer or patient has many rows.
        """
        params = forest_params(self)
        options = params.read_options()
        earlier = None
        if self.warm_start and self.__sklearn_is_fitted__():
            self._require_bags("warm_start")
            earlier = self._fitted
            options = replace(options, schema=earlier.model.schema)
        data = read_training_set(X, y, sample_weight, options, groups)
        if earlier is not None and not earlier.model.outputs.matches(data.outputs):
            raise ValueError(
                "y has other classes or outputs than in the first fit. Set warm_start=False to start again."
            )
        try_scorer("oob_score", params.oob_score, data)
        fitted = fit_forest(params, data, earlier)
        return set_fitted(self, with_out_of_bag_results(fitted, params, data))

    def _check(self) -> None:
        check_scorer_name("oob_score", self.oob_score)
        super()._check()

    def _fitted_attributes(self, fitted: FittedForest) -> dict[str, Any]:
        return {
            **super()._fitted_attributes(fitted),
            "n_estimators_": len(fitted.model.tree_set.trees),
            "shrinkage_": fitted.shrinkage,
            "estimator_": self._tree_class(**vars(fitted.tree_params)),
            **fitted.out_of_bag_attributes(),
        }

    @property
    def _model(self) -> Model:
        fitted = self._fitted
        voting = getattr(self, "voting", "soft")
        return self._derive(("model", voting), voting_model, fitted.model, fitted.shrinkage, voting, self.n_jobs)

    def _require_bags(self, caller: str) -> list[Bag]:
        if not self._fitted.bags:
            raise ValueError(
                f"{caller} needs each tree's rows, which a forest from fit_sharded does not know. Use fit."
            )
        return self._fitted.bags

    def _out_of_bag(self, caller: str, X: Any, y: Any) -> tuple[OutOfBag, LossTargets]:
        """The training set, which a forest does not keep, read again from the X and y that the user passes."""
        schema, outputs = self._schema, self._fitted.model.outputs
        bags = self._require_bags(caller)
        matrix, targets, checksum = reread_training_set(
            X, y, schema, outputs, bags[-1].rows, type(self).__name__, self.n_jobs
        )
        check_out_of_bag(caller, bags, checksum, len(targets))
        out_of_bag = OutOfBag(bags, schema.with_held_out_scores(matrix), self.n_jobs)
        return out_of_bag, make_loss_targets(targets, bags[-1].sampler.weights, outputs)

    def oob_curve(self, X: Any, y: Any) -> OOBCurve:
        """The out-of-bag squared error or Brier score against the number of trees. X and y are those of the fit."""
        out_of_bag, targets = self._out_of_bag("oob_curve", X, y)
        tracker = LossTracker(targets)
        tracker.add(out_of_bag, self._model.trees)
        losses = targets.in_users_units(np.array(tracker.curve))
        return OOBCurve(np.arange(1, len(losses) + 1), losses, loss_name(self._fitted.model.outputs))

    def oob_importance(self, X: Any, y: Any, feature_groups: Any = None) -> Importance:
        """How much the trees' out-of-bag loss increases when each feature is permuted. X and y are those of the fit.

        `feature_groups` is a list of lists of columns, or a dict of them by name. A group is permuted as one.
        """
        return self._importance(*self._out_of_bag("oob_importance", X, y), feature_groups)

    def _importance(self, out_of_bag: OutOfBag, targets: LossTargets, feature_groups: Any) -> Importance:
        clusters = self._fitted.bags[0].sampler.groups
        return permutation_importance(out_of_bag, self._model, targets, feature_groups, clusters, self._fitted.seed)

    def _training_checksums(self) -> set[int]:
        return {bag.checksum for bag in self._fitted.bags}

    def _assess(self, rows: Rows) -> Assessment:
        bags = self._fitted.bags
        if bags and (kept := bags[-1].rows) is not None and len(kept) < len(rows.y) > kept[-1]:
            weighted = with_checksum(self._fitted.model, rows.take(kept))  # Some rows had no weight at fit.
            rows = weighted if weighted.checksum == bags[-1].checksum else rows
        try:
            check_out_of_bag("report", self._require_bags("report"), rows.checksum, len(rows.y))
        except ValueError:
            return super()._assess(rows)
        out_of_bag = OutOfBag(bags, self._schema.with_held_out_scores(rows.matrix), self.n_jobs)
        values = out_of_bag_values(out_of_bag, self._model)
        if not len(scored := np.flatnonzero(~np.isnan(values[:, 0]))):
            return super()._assess(rows)
        rows = rows._replace(matrix=out_of_bag.matrix)
        importance = self._importance(
            out_of_bag, make_loss_targets(rows.y, rows.weights, self._fitted.model.outputs), None
        )
        return Assessment(Basis.OUT_OF_BAG, rows.take(scored), values[scored], importance)

    @property
    def estimator(self) -> DecisionTree:
        """An unfitted tree with the forest's parameters."""
        return self._tree_class(**vars(TreeParams.of(self, splitter=self._splitter)))

    @property
    def estimator_params(self) -> tuple[str, ...]:
        """The names of the parameters that the forest hands to its trees."""
        return SHARED_PARAMETERS

    def _make_estimators(self) -> list[DecisionTree]:
        fit = self._fitted
        return as_estimators(self._tree_class, fit.model, fit.tree_params, fit.seed, fit.max_features, fit.shrinkage)

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """For each tree, the indices of its rows, each as often as it was drawn."""
        return [bag.drawn_rows() for bag in self._require_bags("estimators_samples_")]


def forest_params(forest: Forest) -> ForestParams:
    """The forest's parameters, checked."""
    forest._check()
    return ForestParams.of(forest, forest._splitter)


@with_parameters(
    criterion=CLASSIFIER_PARAMETERS["criterion"],
    class_weight=Parameter(
        one_of("balanced", "balanced_subsample") | CLASS_WEIGHTS,
        CLASSIFIER_PARAMETERS["class_weight"].meaning + " 'balanced_subsample' does so within each tree's sample.",
    ),
)
class RandomForestClassifier(Classifier, Forest):
    """A forest of exact CART trees, each grown on a sample of the rows, that predicts classes."""

    criterion: str = "gini"
    class_weight: Any = None
    max_features: int | float | str | None = "sqrt"
    voting: str = "soft"

    _tree_class = DecisionTreeClassifier
    _attributes: ClassVar = {
        "oob_decision_function_": "Each training row's out-of-bag probabilities, if oob_score is set."
    }


@with_parameters(**REGRESSOR_PARAMETERS)
class RandomForestRegressor(Regressor, Forest):
    """A forest of exact CART trees, each grown on a sample of the rows, that predicts numbers."""

    max_features: int | float | str | None = 1.0
    store_targets: bool = False

    _tree_class = DecisionTreeRegressor
    _attributes: ClassVar = {"oob_prediction_": "Each training row's out-of-bag prediction, if oob_score is set."}

    def _stored_targets(self, caller: str) -> np.ndarray:
        self._require_bags(caller)
        if self._fitted.targets is None:
            raise ValueError(f"{caller} needs the targets in each leaf. Set store_targets=True and fit again.")
        if is_constrained(self._fitted.tree_params.monotonic_cst):
            raise ValueError(
                f"{caller} cannot keep monotonic_cst, which constrains the trees' predictions and not the spread of "
                "the targets in their leaves. Fit a forest without monotonic_cst for that."
            )
        return self._fitted.targets

    def predict_quantiles(self, X: Any, quantiles: Any) -> np.ndarray:
        """Rows by quantiles of the target, as a quantile regression forest estimates them. They never cross."""
        targets = self._stored_targets("predict_quantiles")
        levels = check_quantiles(quantiles)
        cumulative = self._derive("cumulative", cumulate_large_leaves, self._fitted.model.tree_set)
        tree_set = cumulative or self._fitted.model.tree_set
        return self._on_table(X, partial(predict_quantiles, tree_set, targets, levels, cumulative is not None))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Rows by 2: intervals that hold this share of new targets, and that are wider where the target is noisier."""
        targets = self._stored_targets("predict_interval")
        PROBABILITY.check("coverage", coverage)
        if (calibration := self._fitted.calibration) is None:
            raise ValueError(NEEDS_OUT_OF_BAG.format("predict_interval"))
        grown = self._fitted.model.tree_set
        width = self._derive(("width", coverage), choose_width, calibration, coverage)
        squares = self._derive(
            "squares", lambda: TreeSet(square_trees(grown.trees, targets, thread_count(self.n_jobs)))
        )

        def predict_matrix(matrix: Matrix, n_jobs: int | None) -> np.ndarray:
            warn_of_forecasts(calibration, matrix, self._fitted.model.schema)
            return predict_intervals(self._model, grown, squares, targets, width, matrix, n_jobs)

        return self._on_table(X, predict_matrix)


@with_parameters()
class ExtraTreesClassifier(RandomForestClassifier):
    """A forest of trees that draw their thresholds at random, and that predicts classes."""

    bootstrap: bool = False

    _splitter = "random"


@with_parameters()
class ExtraTreesRegressor(RandomForestRegressor):
    """A forest of trees that draw their thresholds at random, and that predicts numbers."""

    bootstrap: bool = False

    _splitter = "random"
