"""Random forests and extremely randomised trees."""

from collections.abc import Iterator
from dataclasses import field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from forestkit.data.blocks import Matrix
from forestkit.data.outputs import Outputs
from forestkit.data.schema import Schema
from forestkit.data.training import ReadOptions, TrainingSet, read_again, read_training_set
from forestkit.ensemble.bagging.parallel import shares_memory
from forestkit.ensemble.bagging.sampling import Bag, tree_seeds
from forestkit.ensemble.fitting import NEEDS_OUT_OF_BAG, Stand, check_out_of_bag, grow_stand
from forestkit.ensemble.out_of_bag.intervals import calibrate, choose_width, spreads_of, square_trees, warn_of_forecasts
from forestkit.ensemble.out_of_bag.permutation import permutation_rises
from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.ensemble.out_of_bag.scoring import check_scorer_name, out_of_bag_attributes, try_scorer
from forestkit.ensemble.out_of_bag.sizing import LossTracker
from forestkit.ensemble.prediction.quantiles import check_quantiles, cumulate_large_leaves, predict_quantiles
from forestkit.ensemble.prediction.shrinkage import shrink, shrunk_predictions
from forestkit.ensemble.prediction.shrunk_pieces import MAX_DENSE_VALUES, mean_of_pieces, shrink_in_pieces
from forestkit.ensemble.storage import read_stand, write_stand
from forestkit.inspection.curve import OOBCurve
from forestkit.inspection.importance import Importance, group_features
from forestkit.io.models import read_model
from forestkit.io.state import Reader, Writer, require
from forestkit.model.losses import LossTargets, loss_name, make_loss_targets
from forestkit.model.predict import mean_values, paths_to
from forestkit.model.tree import NO_SAMPLES, NO_STARTS, Tree
from forestkit.model.tree_set import TreeSet
from forestkit.parameters import CLASS_WEIGHTS, PROBABILITY, Parameter, one_of, with_parameters
from forestkit.threads import thread_count
from forestkit.tree.base import CLASS_WEIGHT_MEANING, Classifier, Model, Regressor, TreeEstimator
from forestkit.tree.estimators import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from forestkit.tree.planning import is_constrained

_OUT_OF_BAG_ATTRIBUTES = "oob_score_", "oob_prediction_", "oob_decision_function_"
# With metadata routing, groups are usually meant for a splitter. `set_fit_request(groups=True)` routes them here too.
GROUPS_NOT_ROUTED = {"groups": False}


@with_parameters()
class Forest(TreeEstimator):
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
    _attributes: ClassVar = {
        "n_estimators_": "The number of trees.",
        "shrinkage_": "The shrinkage that predictions use.",
        "estimator_": "An unfitted tree with the parameters that the trees were grown with.",
        "oob_score_": "The out-of-bag score, if oob_score is set.",
    }

    __metadata_request__fit = GROUPS_NOT_ROUTED

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Grow the trees on an array, a sparse matrix, or a pandas, polars or Arrow table.

        With `groups`, a label for each row, trees draw whole groups. That keeps out-of-bag scores honest when one
        customer or patient has many rows.
        """
        parameters = self._checked_parameters()
        continues = self.warm_start and self.__sklearn_is_fitted__()
        if continues:
            self._bags("warm_start")
        data = self._read(X, y, sample_weight, groups, self._model if continues else None)
        try_scorer("oob_score", self.oob_score, data)
        self._finish(grow_stand(parameters, data, self._stand if continues else Stand([], [], self._draw_seed())), data)
        return self

    def _checked_parameters(self) -> dict[str, Any]:
        check_scorer_name("oob_score", self.oob_score)
        return super()._checked_parameters() | {"splitter": self._splitter}

    def _tunes_itself(self) -> bool:
        return self.n_estimators == "auto" or self.shrinkage == "oob"

    def _finish(self, stand: Stand, data: TrainingSet) -> None:
        attributes = {}
        calibrates = stand.targets is not None and all(bag.sampler.n_draws for bag in stand.bags)
        if self.oob_score or calibrates:
            out_of_bag = OutOfBag(stand.trees, stand.bags, data.matrix, self.n_jobs)
        if self.oob_score:
            attributes = out_of_bag_attributes(self.oob_score, self._out_of_bag_values(stand, out_of_bag, data), data)
        if calibrates and stand.targets is not None:
            predicting = self._as_it_predicts(stand, data.outputs)
            stand = stand._replace(calibration=calibrate(out_of_bag, predicting, stand.targets, data))
        self._adopt_stand(stand, data.schema, data.outputs, **attributes)

    def _out_of_bag_values(self, stand: Stand, out_of_bag: OutOfBag, data: TrainingSet) -> np.ndarray:
        if self._shrinks_in_pieces(stand, data.outputs):
            return next(shrunk_predictions(out_of_bag, [stand.shrinkage]))
        return out_of_bag.values(self._as_it_predicts(stand, data.outputs))

    def _shrinks_in_pieces(self, stand: Stand, outputs: Outputs) -> bool:
        return stand.shrinkage > 0 and outputs.n_values > MAX_DENSE_VALUES and getattr(self, "voting", "soft") == "soft"

    def _mean_values(self, matrix: Matrix) -> np.ndarray:
        if not self._shrinks_in_pieces(self._stand, self._model.outputs):
            return super()._mean_values(matrix)
        pieces = self._derive("pieces", lambda: [shrink_in_pieces(tree, self.shrinkage_) for tree in self._stand.trees])
        return mean_of_pieces(self._model.tree_set, pieces, matrix, self.n_jobs)

    def _adopt_stand(self, stand: Stand, schema: Schema, outputs: Outputs, **attributes: Any) -> None:
        attributes = {
            "n_estimators_": len(stand.trees),
            "shrinkage_": stand.shrinkage,
            "estimator_": self.estimator,
        } | attributes
        self._adopt(Model(schema, outputs, TreeSet(stand.trees)), _stand=stand, **attributes)

    def _write_fitted(self, writer: Writer) -> dict[str, Any]:
        scores = {name: getattr(self, name) for name in _OUT_OF_BAG_ATTRIBUTES if hasattr(self, name)}
        grown_with = self.estimator_._write_parameters(writer)
        return {
            "stand": write_stand(writer, self._stand),
            "out_of_bag": writer.fields(scores),
            "tree_parameters": grown_with,
        }

    def _read_fitted(self, header: dict[str, Any], reader: Reader) -> None:
        stored = header["fitted"]
        stand = read_stand(reader, stored["stand"])
        scores = reader.fields(stored["out_of_bag"])
        n_targets = 0 if stand.targets is None else len(stand.targets)
        schema, outputs, trees = read_model(reader, header["model"], is_classifier(self), n_targets)
        require(len(stand.bags) in (0, len(trees)), "the samples do not match the trees")
        require(
            all(len(tree.category_orders) <= len(schema.columns) for tree in trees), "a tree has too many orderings"
        )
        require(n_targets == 0 or outputs == Outputs(1), "it has targets that it cannot use")
        dated = set(stand.calibration.last_dates if stand.calibration else ())
        require(dated <= set(range(len(schema.columns))), "a column of dates is out of range")
        require(set(scores) <= set(_OUT_OF_BAG_ATTRIBUTES), "it has an unknown attribute")
        grown_with = self._tree_class(**reader.fields(stored["tree_parameters"]))
        grown_with._checked_parameters()
        self._adopt_stand(stand._replace(trees=trees), schema, outputs, estimator_=grown_with, **scores)

    def _request(self) -> ReadOptions:
        class_weight = getattr(self, "class_weight", None)
        return ReadOptions(
            model_name=type(self).__name__,
            classifies=is_classifier(self),
            class_weight=None if class_weight == "balanced_subsample" else class_weight,
            categorical_features=self.categorical_features,
            n_jobs=self.n_jobs,
            in_forest=True,
            holds_out_rows=bool(self.bootstrap) or self.max_samples is not None,
            keeps_all_values=self._splitter == "random" or not shares_memory(),
        )

    def _read(self, X: Any, y: Any, sample_weight: Any, groups: Any, earlier: Model | None) -> TrainingSet:
        read_options = replace(self._request(), schema=earlier.schema if earlier else None)
        data = read_training_set(X, y, sample_weight, read_options, groups)
        if earlier and not earlier.outputs.matches(data.outputs):
            raise ValueError(
                "y has other classes or outputs than in the first fit. Set warm_start=False to start again."
            )
        return data

    def _as_it_predicts(self, stand: Stand, outputs: Outputs) -> list[Tree]:
        self._parameters["voting"].allowed.check("voting", voting := getattr(self, "voting", "soft"))
        return stand.as_it_predicts(voting, outputs, thread_count(self.n_jobs))

    def _predicting_grove(self) -> TreeSet:
        tree_set = self._model.tree_set
        voting = getattr(self, "voting", "soft")
        if voting == "soft" and not self._stand.shrinkage:
            return tree_set
        return self._derive(("voting", voting), lambda: TreeSet(self._as_it_predicts(self._stand, self._model.outputs)))

    def _bags(self, user: str) -> list[Bag]:
        _ = self._model
        if not self._stand.bags:
            raise ValueError(f"{user} needs each tree's rows, which a forest from fit_sharded does not know. Use fit.")
        return self._stand.bags

    def _out_of_bag(self, user: str, X: Any, y: Any) -> tuple[OutOfBag, LossTargets]:
        """The training set is not kept, so methods that need it take it again."""
        schema, outputs, _ = self._model
        bag = self._bags(user)[-1]
        matrix, targets, table = read_again(X, y, schema, outputs, bag.rows, type(self).__name__, self.n_jobs)
        check_out_of_bag(user, self._stand.bags, table, len(targets))
        out_of_bag = OutOfBag(self._predicting_grove().trees, self._stand.bags, matrix, self.n_jobs)
        return out_of_bag, make_loss_targets(targets, bag.sampler.weights, outputs)

    def oob_curve(self, X: Any, y: Any) -> OOBCurve:
        """The out-of-bag squared error or Brier score against the number of trees. X and y are those of the fit."""
        out_of_bag, loss_targets = self._out_of_bag("oob_curve", X, y)
        tracker = LossTracker(loss_targets)
        tracker.add(out_of_bag)
        losses = loss_targets.in_users_units(np.array(tracker.curve))
        return OOBCurve(np.arange(1, len(losses) + 1), losses, loss_name(self._model.outputs))

    def oob_importance(self, X: Any, y: Any, feature_groups: Any = None) -> Importance:
        """How much the trees' out-of-bag loss rises when each feature is permuted. X and y are those of the fit.

        `feature_groups` is a list of lists of columns, or a dict of them by name. A group is permuted as one.
        """
        names, groups = group_features(feature_groups, self._model.schema)
        out_of_bag, loss_targets = self._out_of_bag("oob_importance", X, y)
        clusters = self._stand.bags[0].sampler.groups
        means, errors = map(
            loss_targets.in_users_units, permutation_rises(out_of_bag, loss_targets, groups, clusters, self._stand.seed)
        )
        return Importance(names, means, errors, loss_name(self._model.outputs))

    def apply(self, X: Any) -> np.ndarray:
        """Rows by trees: the index of the row's leaf."""
        return self._leaves(X)

    def decision_path(self, X: Any) -> tuple[sparse.csr_matrix, np.ndarray]:
        """Rows by the nodes of all trees, with 1 for those that a row passes through, and where each tree's begin."""
        trees = self._model.tree_set.trees
        paths = [paths_to(tree, leaves) for tree, leaves in zip(trees, self.apply(X).T, strict=True)]
        return sparse.hstack(paths, format="csr"), np.cumsum([0, *(len(tree.nodes) for tree in trees)])

    @property
    def estimator(self) -> DecisionTree:
        """An unfitted tree with the forest's parameters."""
        return self._tree_class(
            splitter=self._splitter, **{name: getattr(self, name) for name in self.estimator_params}
        )

    @property
    def estimator_params(self) -> tuple[str, ...]:
        """The names of the parameters that the forest hands to its trees."""
        return ("criterion", *(name for name in TreeEstimator.__annotations__ if not name.startswith("_")))

    @property
    def estimators_(self) -> list[DecisionTree]:
        """The trees. They share the forest's memory, and changing the list does not change the forest."""
        return list(self._derive("estimators", self._make_estimators))

    def _make_estimators(self) -> list[DecisionTree]:
        estimators = []
        parameters = self.estimator_.get_params(deep=False)
        for tree, (seed, _) in zip(self._stand.trees, tree_seeds(self._stand.seed, 0, len(self)), strict=True):
            estimator = self._tree_class(**parameters | {"random_state": seed % 2**32})
            alone = tree._replace(samples=NO_SAMPLES, sample_starts=NO_STARTS)
            model = self._model._replace(tree_set=TreeSet([shrink(alone, self.shrinkage_, keeps_node_values=True)]))
            estimator._adopt(model, max_features_=self._stand.max_features, ccp_alpha_=float(parameters["ccp_alpha"]))
            estimators.append(estimator)
        return estimators

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """For each tree, the indices of its rows, each as often as it was drawn."""
        return [bag.drawn_rows() for bag in self._bags("estimators_samples_")]

    def __len__(self) -> int:
        return len(self._model.tree_set.trees)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[DecisionTree]:
        return iter(self.estimators_)


@with_parameters(
    class_weight=Parameter(
        one_of("balanced", "balanced_subsample") | CLASS_WEIGHTS,
        CLASS_WEIGHT_MEANING + " 'balanced_subsample' does so within each tree's sample.",
    )
)
class ForestClassifier(Classifier, Forest):
    max_features: int | float | str | None = "sqrt"
    voting: str = "soft"

    _tree_class = DecisionTreeClassifier
    _attributes: ClassVar = {
        "oob_decision_function_": "Each training row's out-of-bag probabilities, if oob_score is set."
    }


@with_parameters()
class ForestRegressor(Regressor, Forest):
    max_features: int | float | str | None = 1.0
    store_targets: bool = False

    _tree_class = DecisionTreeRegressor
    _attributes: ClassVar = {"oob_prediction_": "Each training row's out-of-bag prediction, if oob_score is set."}

    def _stored_targets(self, user: str) -> np.ndarray:
        self._bags(user)
        if self._stand.targets is None:
            raise ValueError(f"{user} needs the targets in each leaf. Set store_targets=True and fit again.")
        if is_constrained(self.estimator_.monotonic_cst):
            raise ValueError(
                f"{user} cannot keep monotonic_cst, which constrains the trees' predictions and not the spread of the "
                "targets in their leaves. Fit a forest without monotonic_cst for that."
            )
        return self._stand.targets

    def predict_quantiles(self, X: Any, quantiles: Any) -> np.ndarray:
        """Rows by quantiles of the target, as a quantile regression forest estimates them. They never cross."""
        targets = self._stored_targets("predict_quantiles")
        levels = check_quantiles(quantiles)
        cumulative = self._derive("cumulative", lambda: cumulate_large_leaves(self._model.tree_set))
        walk = partial(predict_quantiles, targets=targets, levels=levels, is_cumulative=cumulative is not None)
        return self._run(walk, cumulative or self._model.tree_set, X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Rows by 2: intervals that hold this share of new targets, and that are wider where the target is noisier."""
        targets = self._stored_targets("predict_interval")
        calibration = self._stand.calibration
        grown = self._model.tree_set
        PROBABILITY.check("coverage", coverage)
        if calibration is None:
            raise ValueError(NEEDS_OUT_OF_BAG.format("predict_interval"))
        floor, multiple = self._derive(("width", coverage), lambda: choose_width(calibration, coverage))
        squares = self._derive(
            "squares", lambda: TreeSet(square_trees(grown.trees, targets, thread_count(self.n_jobs)))
        )

        def walk(predicting: TreeSet, matrix: Matrix, n_jobs: int | None) -> np.ndarray:
            warn_of_forecasts(calibration, matrix, self._model.schema)
            means = mean_values(grown, matrix, n_jobs)
            halves = multiple * (spreads_of(means, mean_values(squares, matrix, n_jobs), targets) + floor)
            centres = means if predicting is grown else mean_values(predicting, matrix, n_jobs)
            rounding = len(self) * np.abs(np.spacing(centres))  # A mean of equal values may miss them by this much.
            return centres + (halves[:, None] + rounding) * [-1, 1]

        return self._run(walk, self._predicting_grove(), X)


@with_parameters()
class RandomForestClassifier(ForestClassifier):
    """A forest of exact CART trees, each grown on a sample of the rows, that predicts classes."""


@with_parameters()
class RandomForestRegressor(ForestRegressor):
    """A forest of exact CART trees, each grown on a sample of the rows, that predicts numbers."""


@with_parameters()
class ExtraTreesClassifier(ForestClassifier):
    """A forest of trees that draw their thresholds at random, and that predicts classes."""

    bootstrap: bool = False

    _splitter = "random"


@with_parameters()
class ExtraTreesRegressor(ForestRegressor):
    """A forest of trees that draw their thresholds at random, and that predicts numbers."""

    bootstrap: bool = False

    _splitter = "random"
