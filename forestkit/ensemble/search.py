"""Tuning a forest on its out-of-bag rows: one fit for each candidate, and not one for each fold."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import ParameterGrid
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from forestkit.data.tables.opening import in_memory
from forestkit.data.training import TrainingSet, read_training_set
from forestkit.ensemble.forest.estimator import Forest, forest_params
from forestkit.ensemble.forest.fitting import FittedForest, fit_forest, with_out_of_bag_results
from forestkit.ensemble.forest.params import ForestParams
from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.ensemble.out_of_bag.scoring import check_scorer_name, out_of_bag_values, score_values, try_scorer
from forestkit.ensemble.out_of_bag.shrinkage import SHRINKAGE_GRID, shrunk_predictions
from forestkit.ensemble.prediction.voting import voting_model
from forestkit.estimators.stored import GROUPS_NOT_ROUTED, set_fitted
from forestkit.model.losses import make_loss_targets
from forestkit.parameters import draw_seed, is_integer

# A grid over one of these reads the table for each value.
_READING_PARAMETERS = "class_weight", "costs", "categorical_features", "extract_features", "monotonic_cst"
_LEAF_SIZES = [1, 5]
_WIDEST_FOR_CLASSES = 3  # Times the default. More features rarely help a classifier, and cost time in proportion.


def default_grid(n_features: int, classifies: bool) -> dict[str, list[Any]]:
    lowest = max(1, math.isqrt(n_features))
    highest = min(n_features, _WIDEST_FOR_CLASSES * lowest) if classifies else n_features
    counts = np.unique(np.geomspace(lowest, highest, 3 if classifies else 4).round().astype(int)).tolist()
    return {"max_features": counts, "min_samples_leaf": _LEAF_SIZES, "shrinkage": list(SHRINKAGE_GRID)}


def _forest_has(name: str) -> Callable[[OOBSearch], bool]:
    return lambda search: hasattr(search.forest, name)


class OOBSearch(MetaEstimatorMixin, BaseEstimator):
    """A grid search that scores each candidate on its out-of-bag rows.

    Parameters
    ----------
    forest : a forestkit forest
        It gives the parameters that the grid leaves alone. Every candidate draws the same samples.
    param_grid : a dict of lists, or a list of such dicts, default=None
        As in GridSearchCV. None covers max_features, min_samples_leaf and shrinkage.
    scoring : a scikit-learn scorer or its name, default=None
        Higher is better. None is minus the squared error or Brier score.
    n_jobs : int, default=None
        In place of the forest's.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    best_estimator_, best_params_, best_score_, best_index_, cv_results_
        As in GridSearchCV. The best forest has seen all the rows, so it is kept and not fitted again.
    """

    __metadata_request__fit = GROUPS_NOT_ROUTED

    def __init__(
        self,
        forest: Forest,
        param_grid: Any = None,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.forest = forest
        self.param_grid = param_grid
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.forest)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit and score every candidate. The table is read and ranked once, unless the grid changes how."""
        if not isinstance(self.forest, Forest):
            raise TypeError(
                f"forest must be a forestkit forest, but it is {self.forest!r}. Use GridSearchCV for other models."
            )
        template = clone(self.forest).set_params(warm_start=False, verbose=0, n_jobs=self.n_jobs or self.forest.n_jobs)
        template_params = forest_params(template)
        if not is_integer(template.random_state):  # Every candidate must draw the same samples.
            template.set_params(random_state=draw_seed(template.random_state) % 2**32)
        check_scorer_name("scoring", self.scoring)
        scorer = get_scorer(self.scoring)
        X = in_memory(X)
        training_sets = {}

        def read(candidate: dict[str, Any], params: ForestParams) -> TrainingSet:
            key = _identity_of(candidate, _READING_PARAMETERS)
            if key not in training_sets:
                training_sets[key] = read_training_set(X, y, sample_weight, params.read_options(), groups)
                try_scorer("scoring", self.scoring, training_sets[key])
                try_scorer("oob_score", params.oob_score, training_sets[key])
            return training_sets[key]

        grid = self.param_grid
        if grid is None:
            grid = default_grid(read({}, template_params).matrix.shape[1], template_params.classifies)
        candidates = list(ParameterGrid(grid))
        forests = [clone(template).set_params(**candidate) for candidate in candidates]
        params = [forest_params(forest) for forest in forests]
        # Candidates need one measure, so class weights count in the loss only if all have the same.
        weighs_classes = not any("class_weight" in candidate for candidate in candidates)

        scores = np.full(len(candidates), np.nan)
        seconds = np.empty(len(candidates))
        best = None
        for family in tqdm(_families(candidates, params), unit="forest", disable=not self.verbose):
            start = time.perf_counter()
            data = read(candidates[family[0]], params[family[0]])
            for index, (fitted, values) in zip(family, _fit_family([params[i] for i in family], data), strict=True):
                scores[index] = _score(scorer, values, data, weighs_classes)
                if index == np.argmax(np.nan_to_num(scores, nan=-np.inf)):
                    best = index, fitted, data
            seconds[family] = (time.perf_counter() - start) / len(family)
        if best is None or np.isnan(scores[best[0]]):
            raise ValueError("No candidate has an out-of-bag score. Use more rows or trees.")

        index, fitted, data = best
        self.best_estimator_ = set_fitted(forests[index], with_out_of_bag_results(fitted, params[index], data))
        self.best_index_ = index
        self.best_params_ = candidates[index]
        self.best_score_ = float(scores[index])
        self.cv_results_ = _tabulate(candidates, scores, seconds)
        return self

    def _best(self) -> Any:
        check_is_fitted(self)
        return self.best_estimator_

    def predict(self, X: Any) -> np.ndarray:
        """By the best forest."""
        return self._best().predict(X)

    @available_if(_forest_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """By the best forest."""
        return self._best().predict_proba(X)

    @available_if(_forest_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> Any:
        """By the best forest."""
        return self._best().predict_log_proba(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """By `scoring`, or by the forest's own `score` if that is None."""
        if self.scoring is None:
            return self._best().score(X, y, sample_weight)
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        return get_scorer(self.scoring)(self._best(), X, y, **options)

    @property
    def classes_(self) -> Any:
        return self._best().classes_

    @property
    def n_features_in_(self) -> int:
        return self._best().n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self._best().feature_names_in_


def _identity_of(candidate: dict[str, Any], names: Iterable[str]) -> tuple[Any, ...]:
    """A key that candidates share if they hold the very same objects, hashable or not, under these names."""
    return tuple((name, id(candidate[name])) for name in names if name in candidate)


def _families(candidates: list[dict[str, Any]], params: list[ForestParams]) -> list[list[int]]:
    """The indices of the candidates that can share their trees, since they differ only in a number for shrinkage."""
    families: dict[Any, list[int]] = {}
    for index, candidate in enumerate(candidates):
        stands_alone = params[index].tunes_itself or params[index].voting == "hard"
        key = index if stands_alone else _identity_of(candidate, sorted(set(candidate) - {"shrinkage"}))
        families.setdefault(key, []).append(index)
    return list(families.values())


def _fit_family(family: list[ForestParams], data: TrainingSet) -> Iterator[tuple[FittedForest, np.ndarray]]:
    """Each forest of one family, with its out-of-bag values."""
    params = family[0]
    forest = fit_forest(params, data, out_of_bag_caller="OOBSearch")
    out_of_bag = OutOfBag(forest.bags, data.matrix, params.n_jobs)
    if len(family) == 1:
        model = voting_model(forest.model, forest.shrinkage, params.voting, params.n_jobs)
        yield forest, out_of_bag_values(out_of_bag, model)
        return
    shrinkages = [float(member.shrinkage) for member in family]
    predictions = shrunk_predictions(out_of_bag, forest.model.tree_set.trees, shrinkages)
    for shrinkage, values in zip(shrinkages, predictions, strict=True):
        yield forest._replace(shrinkage=shrinkage), values


def _score(scorer: Any, values: np.ndarray, data: TrainingSet, weighs_classes: bool) -> float:
    """The score of out-of-bag values: by the scorer or, if there is none, minus the squared error or Brier score."""
    if scorer is not None:
        return score_values(scorer, values, data)
    given = None if data.sample_weight is None else data.sample_weight / data.sample_weight.max()
    loss_targets = make_loss_targets(data.y, data.weights if weighs_classes else given, data.outputs).tamed()
    return -loss_targets.mean_loss(values) * loss_targets.unit * loss_targets.unit


def _tabulate(candidates: list[dict[str, Any]], scores: np.ndarray, seconds: np.ndarray) -> dict[str, Any]:
    columns = {}
    for name in sorted({name for candidate in candidates for name in candidate}):
        values = np.fromiter((candidate.get(name) for candidate in candidates), object)
        columns[f"param_{name}"] = np.ma.array(values, mask=[name not in candidate for candidate in candidates])
    ranks = rankdata(-np.nan_to_num(scores, nan=-np.inf), "min").astype(np.int32)
    return columns | {
        "params": candidates,
        "mean_test_score": scores,
        "rank_test_score": ranks,
        "mean_fit_time": seconds,
    }
