"""Tuning a forest on its out-of-bag rows: one fit for each candidate, and not one for each fold."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import ParameterGrid
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from forestkit.data.tables.opening import in_memory
from forestkit.data.training import TrainingSet
from forestkit.ensemble.estimators import GROUPS_NOT_ROUTED, Forest
from forestkit.ensemble.fitting import Stand, grow_stand
from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.ensemble.out_of_bag.scoring import check_scorer_name, score_values, try_scorer
from forestkit.ensemble.prediction.shrinkage import STRENGTHS, shrunk_predictions
from forestkit.model.losses import make_loss_targets
from forestkit.parameters import is_integer

_LEAF_SIZES = [1, 5]
_WIDEST_FOR_CLASSES = 3  # Times the default. More features rarely help a classifier, and cost time in proportion.


def default_grid(n_features: int, classifies: bool) -> dict[str, list[Any]]:
    fewest = max(1, math.isqrt(n_features))
    most = min(n_features, _WIDEST_FOR_CLASSES * fewest) if classifies else n_features
    counts = np.unique(np.geomspace(fewest, most, 3 if classifies else 4).round().astype(int)).tolist()
    return {"max_features": counts, "min_samples_leaf": _LEAF_SIZES, "shrinkage": list(STRENGTHS)}


def _forest_has(name: str) -> Callable[["OOBSearch"], bool]:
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
        template = clone(self.forest).set_params(warm_start=False, verbose=0)
        template.set_params(n_jobs=self.n_jobs or template.n_jobs)._checked_parameters()
        if not is_integer(template.random_state):
            template.set_params(random_state=template._draw_seed() % 2**32)
        check_scorer_name("scoring", self.scoring)
        X = in_memory(X)
        scorer = get_scorer(self.scoring)
        tables = {}

        def read(forest: Forest) -> TrainingSet:
            key = repr((getattr(forest, "class_weight", None), forest.categorical_features))
            if key not in tables:
                tables[key] = forest._read(X, y, sample_weight, groups, None)
                try_scorer("scoring", self.scoring, tables[key])
                try_scorer("oob_score", forest.oob_score, tables[key])
            return tables[key]

        grid = (
            default_grid(read(template).matrix.shape[1], is_classifier(template))
            if self.param_grid is None
            else self.param_grid
        )
        candidates = list(ParameterGrid(grid))
        # Candidates need one measure, so class weights count in the loss only if all have the same.
        weighs_classes = not any("class_weight" in candidate for candidate in candidates)
        forests = [clone(template).set_params(**candidate) for candidate in candidates]
        scores = np.full(len(forests), np.nan)
        seconds = np.empty(len(forests))
        best = None
        for indices in tqdm(_sharing_trees(forests, candidates), unit="forest", disable=not self.verbose):
            start = time.perf_counter()
            data = read(forests[indices[0]])
            for index, (stand, values) in zip(indices, _predict([forests[i] for i in indices], data), strict=True):
                scores[index] = _score(scorer, values, data, weighs_classes)
                if index == np.argmax(np.nan_to_num(scores, nan=-np.inf)):
                    best = index, stand, data
            seconds[indices] = (time.perf_counter() - start) / len(indices)
        if best is None or np.isnan(scores[best[0]]):
            raise ValueError("No candidate has an out-of-bag score. Use more rows or trees.")

        index, stand, data = best
        forests[index]._finish(stand, data)
        self.best_estimator_ = forests[index]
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
        return get_scorer(self.scoring)(
            self._best(), X, y, **({} if sample_weight is None else {"sample_weight": sample_weight})
        )

    @property
    def classes_(self) -> Any:
        return self._best().classes_

    @property
    def n_features_in_(self) -> int:
        return self._best().n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self._best().feature_names_in_


def _sharing_trees(forests: list[Forest], candidates: list[dict[str, Any]]) -> list[list[int]]:
    """Candidates that differ only in a number for shrinkage need their trees grown once."""
    families: dict[Any, list[int]] = {}
    for index, (forest, candidate) in enumerate(zip(forests, candidates, strict=True)):
        parameters = forest._checked_parameters()
        stands_alone = forest._tunes_itself() or parameters.get("voting") == "hard"
        others = tuple((name, id(value)) for name, value in candidate.items() if name != "shrinkage")
        families.setdefault(index if stands_alone else others, []).append(index)
    return list(families.values())


def _predict(forests: list[Forest], data: TrainingSet) -> Iterator[tuple[Stand, np.ndarray]]:
    """The stand and the out-of-bag values of each forest of one family."""
    parameters = forests[0]._checked_parameters()
    stand = grow_stand(parameters, data, Stand([], [], forests[0]._draw_seed()), "OOBSearch")
    out_of_bag = OutOfBag(stand.trees, stand.bags, data.matrix, parameters["n_jobs"])
    if len(forests) == 1:
        yield stand, forests[0]._out_of_bag_values(stand, out_of_bag, data)
        return
    strengths = [float(forest.shrinkage) for forest in forests]
    for strength, values in zip(strengths, shrunk_predictions(out_of_bag, strengths), strict=True):
        yield stand._replace(shrinkage=strength), values


def _score(scorer: Any, values: np.ndarray, data: TrainingSet, weighs_classes: bool) -> float:
    if scorer is not None:
        return score_values(scorer, values, data)
    given = None if data.sample_weight is None else data.sample_weight / data.sample_weight.max()
    loss_targets = make_loss_targets(data.y, data.weights if weighs_classes else given, data.outputs)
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
