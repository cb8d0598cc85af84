"""The survival forest, with scikit-survival's interface."""

from dataclasses import field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from forestkit.data.tables.opening import in_memory, open_table
from forestkit.data.targets.outputs import Outputs
from forestkit.data.targets.reading import warn_of_misaligned_rows
from forestkit.data.targets.weights import read_weights
from forestkit.data.training import reread_training_set
from forestkit.ensemble.base import TreeEnsemble, as_estimators
from forestkit.ensemble.forest.params import ForestParams
from forestkit.ensemble.out_of_bag.permutation import permutation_importance
from forestkit.ensemble.out_of_bag.rows import OutOfBag, check_out_of_bag
from forestkit.ensemble.survival.concordance import concordance
from forestkit.ensemble.survival.events import N_HORIZONS, read_events
from forestkit.ensemble.survival.fitting import FittedSurvival, fit_survival
from forestkit.ensemble.survival.leaves import as_score_tree, mean_curves
from forestkit.ensemble.survival.storage import SURVIVAL
from forestkit.estimators.decision_tree import DecisionTree, DecisionTreeRegressor
from forestkit.estimators.stored import GROUPS_NOT_ROUTED, set_fitted
from forestkit.inspection.plots.colours import class_colours
from forestkit.inspection.results.importance import Importance
from forestkit.inspection.results.step_function import StepFunction, check_times
from forestkit.model.losses import make_loss_targets
from forestkit.model.model import Model
from forestkit.model.trees.statistics import impurity_importances
from forestkit.model.trees.tree_set import TreeSet
from forestkit.parameters import BOOLEAN, PARAMETERS, Parameter, integer, with_parameters

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_NAMED_CURVES = 10
_MAX_CURVES = 200
_MAX_TIMES_DRAWN = 1000


@with_parameters(
    n_estimators=Parameter(integer(1), "The number of trees."),
    oob_score=PARAMETERS["oob_score"]._replace(allowed=BOOLEAN, meaning="Measure the concordance out of bag."),
    low_memory=Parameter(BOOLEAN, "Keep only the leaves' risks, which leaves no curves and no oob_importance."),
)
class RandomSurvivalForest(TreeEnsemble):
    """A forest that predicts the time to an event, from times of which some are censored."""

    n_estimators: int = field(default=100, kw_only=False)
    max_depth: int | None = None
    min_samples_split: int | float = 6
    min_samples_leaf: int | float = 3
    min_weight_fraction_leaf: float = 0.0
    max_features: int | float | str | None = "sqrt"
    max_leaf_nodes: int | None = None
    categorical_features: Any = "from_dtype"
    extract_features: bool = True
    bootstrap: bool = True
    max_samples: int | float | None = None
    oob_score: bool = False
    warm_start: bool = False
    low_memory: bool = False
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    _quantity: ClassVar = "risk"
    _storage: ClassVar = SURVIVAL
    _attributes: ClassVar = {
        "unique_times_": "The distinct training times, at which curves are given.",
        "is_event_time_": "Whether each of them had an event.",
        "oob_score_": "The out-of-bag concordance, if oob_score is set.",
        "oob_prediction_": "Each training row's out-of-bag risk, if oob_score is set.",
    }

    __metadata_request__fit = GROUPS_NOT_ROUTED

    if TYPE_CHECKING:

        @property
        def _fitted(self) -> FittedSurvival: ...

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Grow the trees. y is a table with the columns `time` and `event`, or scikit-survival's structured array.

        With `groups`, a label for each row, trees draw whole groups.
        """
        self._check()
        params = ForestParams.of(self, store_targets=True)
        earlier = self._with_curves("warm_start") if self.warm_start and self.__sklearn_is_fitted__() else None
        if earlier and self.low_memory:
            raise ValueError("With warm_start, low_memory must stay as it was.")
        return set_fitted(self, fit_survival(params, X, y, sample_weight, groups, earlier, not self.low_memory))

    def _with_curves(self, caller: str) -> FittedSurvival:
        if self._fitted.forest.targets is None:
            raise ValueError(f"{caller} needs the rows in each leaf. Set low_memory=False, and fit again.")
        return self._fitted

    def _fitted_attributes(self, fitted: FittedSurvival) -> dict[str, Any]:
        times = {"unique_times_": fitted.timeline.times.copy(), "is_event_time_": fitted.timeline.is_event_time.copy()}
        return super()._fitted_attributes(fitted) | times | fitted.forest.out_of_bag_attributes()

    def _make_estimators(self) -> list[DecisionTree]:
        forest = self._fitted.forest
        return as_estimators(DecisionTreeRegressor, forest.model, forest.tree_params, forest.seed, forest.max_features)

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """For each tree, the indices of its rows, each as often as it was drawn."""
        return [bag.drawn_rows() for bag in self._fitted.forest.bags]

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the decrease in squared error on the log-rank scores."""
        return self._schema.by_column(impurity_importances(self._model.tree_set.trees))

    def predict(self, X: Any) -> np.ndarray:
        """Each row's risk: its cumulative hazard, summed over the event times. A higher one means an earlier event."""
        return super().predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's concordance: the share of the comparable pairs of rows whose risks are in the right order."""
        risks = self.predict(X)
        warn_of_misaligned_rows(X, y=y, sample_weight=sample_weight)
        score = concordance(read_events(y, len(risks)), risks, read_weights(sample_weight, len(risks)))
        if np.isnan(score):
            raise ValueError("No pair of rows can be compared: y needs an event, and a row that lasted longer.")
        return score

    def predict_survival_function(self, X: Any, return_array: bool = False, *, times: Any = None) -> np.ndarray:
        """Each row's chance of no event so far: the mean of its leaves' Kaplan-Meier curves.

        Gives a `StepFunction` for each row, or an array: by `unique_times_` with `return_array`, or by `times`.
        """
        return self._curves("predict_survival_function", X, True, return_array, times)

    def predict_cumulative_hazard_function(
        self, X: Any, return_array: bool = False, *, times: Any = None
    ) -> np.ndarray:
        """The mean of each row's leaves' Nelson-Aalen curves, in the forms of `predict_survival_function`."""
        return self._curves("predict_cumulative_hazard_function", X, False, return_array, times)

    def _curves(self, caller: str, X: Any, of_survival: bool, return_array: bool, times: Any) -> np.ndarray:
        BOOLEAN.check("return_array", return_array)  # Times in its place would be ignored.
        all_times = self._with_curves(caller).timeline.times
        wanted, columns = np.unique(all_times if times is None else check_times(times), return_inverse=True)
        curves = self._on_table(X, partial(mean_curves, self._fitted.model.tree_set, all_times, wanted, of_survival))
        if times is not None:
            return curves[:, columns]
        return (
            curves
            if return_array
            else np.fromiter((StepFunction(wanted, y, float(of_survival)) for y in curves), object)
        )

    def plot(self, X: Any, ax: "Axes | None" = None, labels: Any = None) -> "Axes":
        """The survival curve of each row of X, up to 200. `labels` names them; up to ten are numbered otherwise."""
        from forestkit.inspection.plots.canvas import literal_text

        X = in_memory(X)
        n_rows = open_table(X, self._schema.labels).shape[0]
        if not 0 < n_rows <= _MAX_CURVES or (labels is not None and len(labels) != n_rows):
            raise ValueError(f"plot takes 1 to {_MAX_CURVES} rows, with any labels to match, but X has {n_rows:,}.")
        all_times = self._fitted.timeline.times
        times = np.unique(np.quantile(all_times, np.linspace(0, 1, _MAX_TIMES_DRAWN), method="nearest"))
        is_named = labels is not None or n_rows <= _MAX_NAMED_CURVES
        for curve, colour in zip(self.predict_survival_function(X, times=times), class_colours(n_rows), strict=True):
            style = {"color": colour, "label": "row"} if is_named else {"alpha": 0.3, "linewidth": 0.8}
            ax = StepFunction(times, curve, 1.0).plot(ax, **style)
        assert ax is not None
        ax.set_ylim(0, 1.02)
        if is_named:
            names = [f"row {row}" for row in range(n_rows)] if labels is None else labels
            for text, name in zip(ax.legend(frameon=False).get_texts()[-n_rows:], names, strict=True):
                text.set(text=str(name), **literal_text())
        return ax

    def oob_importance(self, X: Any, y: Any, feature_groups: Any = None) -> Importance:
        """How much the trees' squared error on the log-rank scores rises, out of bag, when each feature is permuted.

        X and y are those of the fit. `feature_groups` is as for any forest.
        """
        forest, timeline = self._with_curves("oob_importance")
        schema, tree_set = forest.model.schema, forest.model.tree_set
        table = open_table(X, schema.labels)
        events = read_events(y, table.shape[0])
        ranks = 2 * np.searchsorted(timeline.times, events.times).clip(max=len(timeline.times) - 1) + ~events.is_event
        outputs = Outputs(N_HORIZONS)
        bag = forest.bags[-1]
        name = type(self).__name__
        matrix, scores, checksum = reread_training_set(
            table, timeline.scores[ranks], schema, outputs, bag.rows, name, self.n_jobs
        )
        check_out_of_bag("oob_importance", forest.bags, checksum, len(scores))
        model = Model(schema, outputs, TreeSet([as_score_tree(own, timeline.scores) for own in tree_set.trees]))
        out_of_bag = OutOfBag(forest.bags, schema.with_held_out_scores(matrix), self.n_jobs)
        targets = make_loss_targets(scores, bag.sampler.weights, outputs)
        return permutation_importance(out_of_bag, model, targets, feature_groups, bag.sampler.groups, forest.seed)
