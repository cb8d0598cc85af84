"""Random forests and extremely randomised trees."""

import warnings
from collections.abc import Iterator
from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer_names
from tqdm.auto import tqdm

from forestkit.data.ranks import checksum_of
from forestkit.data.training import Request, TrainingSet, read_training_set
from forestkit.ensemble.out_of_bag import Bag, out_of_bag_attributes, out_of_bag_values
from forestkit.ensemble.parallel import Job, grow_trees
from forestkit.ensemble.sampling import make_sampler, tree_seeds
from forestkit.ensemble.voting import as_voter
from forestkit.parameters import CLASS_WEIGHTS, Parameter, one_of, with_parameters
from forestkit.tree.base import CLASS_WEIGHT_MEANING, Classifier, Model, Regressor, TreeEstimator
from forestkit.tree.estimators import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from forestkit.tree.grove import Grove
from forestkit.tree.planning import make_plan
from forestkit.tree.predict import paths_to


@with_parameters()
class Forest(TreeEstimator):
    n_estimators: int = field(default=100, kw_only=False)
    bootstrap: bool = True
    max_samples: int | float | None = None
    oob_score: Any = False
    warm_start: bool = False
    n_jobs: int | None = None
    verbose: int = 0

    _splitter: ClassVar[str] = "best"
    _tree_class: ClassVar[type[DecisionTree]]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees on an array, a sparse matrix, or a pandas, polars or Arrow table."""
        parameters = self._checked_parameters() | {"splitter": self._splitter}
        if isinstance(self.oob_score, str) and self.oob_score not in get_scorer_names():
            raise ValueError(f"oob_score is {self.oob_score!r}, which is not among sklearn.metrics.get_scorer_names().")
        earlier = self._model if self.warm_start and self.__sklearn_is_fitted__() else None
        data = self._read(X, y, sample_weight, earlier)
        plan = make_plan(parameters, data, in_forest=True)
        sampler, table = (
            make_sampler(len(data.y), self.bootstrap, self.max_samples, data.weights),
            checksum_of(data.ranks),
        )
        trees, bags, seed = (earlier.grove.trees, self._bags, self._seed) if earlier else ([], [], self._draw_seed())
        self._check_additions(bags, table)
        if self.oob_score and sampler.n_draws is None:
            raise ValueError(
                "oob_score needs rows that are out of bag. Set bootstrap=True, or max_samples below all rows."
            )

        seeds = tree_seeds(seed, len(trees), self.n_estimators)
        job = Job(plan, sampler, data.y if parameters.get("class_weight") == "balanced_subsample" else None)
        if self.verbose:
            with tqdm(total=len(seeds), unit="tree") as bar:
                trees = trees + grow_trees(job, seeds, self.n_jobs, bar.update)
        else:
            trees = trees + grow_trees(job, seeds, self.n_jobs, int)
        bags = bags + [Bag(sampler, sample_seed, data.rows, table) for sample_seed, _ in seeds]
        model, attributes = Model(data.schema, data.outputs, Grove(trees)), {}
        if self.oob_score:
            values = out_of_bag_values(self._as_it_predicts(model), bags, data, self.n_jobs)
            attributes = out_of_bag_attributes(self.oob_score, values, data)
        self._adopt(model, _bags=bags, _seed=seed, _n_tried=plan.n_tried, estimator_=self.estimator, **attributes)
        return self

    def _read(self, X: Any, y: Any, sample_weight: Any, earlier: Model | None) -> TrainingSet:
        class_weight = getattr(self, "class_weight", None)
        request = Request(
            model_name=type(self).__name__,
            classifies=is_classifier(self),
            class_weight=None if class_weight == "balanced_subsample" else class_weight,
            categorical_features=self.categorical_features,
            n_jobs=self.n_jobs,
            mean_one_weights=True,
            schema=earlier.schema if earlier else None,
        )
        data = read_training_set(X, y, sample_weight, request)
        if earlier and not earlier.outputs.matches(data.outputs):
            raise ValueError(
                "y has other classes or outputs than in the first fit. Set warm_start=False to start again."
            )
        return data

    def _check_additions(self, bags: list[Bag], table: int) -> None:
        if self.n_estimators < len(bags):
            raise ValueError(
                f"n_estimators={self.n_estimators} must be at least the {len(bags)} trees that warm_start keeps."
            )
        if self.oob_score and any(bag.table != table for bag in bags):
            raise ValueError("With warm_start, oob_score needs the same rows in every fit. Set oob_score=False.")
        if self.n_estimators == len(bags) and not self.oob_score:
            warnings.warn("Warm-start fitting without increasing n_estimators does not fit new trees.", stacklevel=3)

    def _as_it_predicts(self, model: Model) -> Grove:
        return model.grove

    def apply(self, X: Any) -> np.ndarray:
        """Rows by trees: the index of the row's leaf."""
        return self._leaves(X)

    def decision_path(self, X: Any) -> tuple[sparse.csr_matrix, np.ndarray]:
        """Rows by the nodes of all trees, with 1 for those that a row passes through, and where each tree's begin."""
        trees = self._model.grove.trees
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
        return ("criterion", *(name for name in TreeEstimator.__annotations__ if not name.startswith("_")))

    @property
    def estimators_(self) -> list[DecisionTree]:
        """The trees. They share the forest's memory, and changing the list does not change the forest."""
        return list(self._derive("estimators", self._make_estimators))

    def _make_estimators(self) -> list[DecisionTree]:
        estimators, parameters = [], self.estimator_.get_params(deep=False)
        for tree, bag in zip(self._model.grove.trees, self._bags, strict=True):
            estimator = self._tree_class(**parameters | {"random_state": bag.seed % 2**32})
            model = self._model._replace(grove=Grove([tree]))
            estimator._adopt(model, max_features_=self._n_tried, ccp_alpha_=float(parameters["ccp_alpha"]))
            estimators.append(estimator)
        return estimators

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """For each tree, the indices of its rows, each as often as it was drawn."""
        _ = self._model
        return [bag.drawn_rows() for bag in self._bags]

    def __len__(self) -> int:
        return len(self._model.grove.trees)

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

    def _as_it_predicts(self, model: Model) -> Grove:
        if self.voting == "soft":
            return model.grove
        self._parameters["voting"].allowed.check("voting", self.voting)
        return Grove([as_voter(tree, model.outputs) for tree in model.grove.trees])

    def _predicting_grove(self) -> Grove:
        return self._derive(("voting", self.voting), lambda: self._as_it_predicts(self._model))


@with_parameters()
class ForestRegressor(Regressor, Forest):
    max_features: int | float | str | None = 1.0

    _tree_class = DecisionTreeRegressor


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
