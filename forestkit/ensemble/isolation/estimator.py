"""The isolation forest, with scikit-learn's interface."""

from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import OutlierMixin

from forestkit.data.columns.learning import learn_unlabelled_schema
from forestkit.data.matrix.parts import take
from forestkit.data.tables.opening import in_memory, open_training_table
from forestkit.data.targets.reading import warn_of_misaligned_rows
from forestkit.data.targets.weights import normalize, read_weights
from forestkit.ensemble.base import TreeEnsemble, as_estimators
from forestkit.ensemble.isolation.fitting import FittedIsolation, IsolationParams, fit_isolation
from forestkit.ensemble.isolation.rarity import with_plain_categories
from forestkit.ensemble.isolation.storage import ISOLATION
from forestkit.estimators.decision_tree import DecisionTree, DecisionTreeRegressor
from forestkit.estimators.stored import set_fitted
from forestkit.parameters import Parameter, draw_seed, fraction, integer, is_integer, one_of, with_parameters
from forestkit.warning import warn

_AUTO_SAMPLES = 256


@with_parameters(
    n_estimators=Parameter(integer(1), "The number of trees."),
    max_samples=Parameter(
        one_of("auto") | integer(1) | fraction(), "How many rows each tree draws, or their share. 'auto' is up to 256."
    ),
    contamination=Parameter(
        one_of("auto") | fraction(0.5),
        "The share of the training rows that count as outliers. 'auto' puts the line at a score of -0.5, or lower "
        "if usual rows score near that.",
    ),
    max_features=Parameter(integer(1) | fraction(), "How many features each tree draws, or their share."),
)
class IsolationForest(OutlierMixin, TreeEnsemble):
    """A forest of random trees that finds outliers: the rows that few splits set apart."""

    n_estimators: int = 100
    max_samples: int | float | str = "auto"
    contamination: float | str = "auto"
    max_features: int | float = 1.0
    bootstrap: bool = False
    categorical_features: Any = "from_dtype"
    warm_start: bool = False
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    _quantity: ClassVar = "score"
    _storage: ClassVar = ISOLATION
    _attributes: ClassVar = {
        "max_samples_": "The number of rows that each tree drew.",
        "offset_": "The score below which a row is an outlier.",
    }

    @property
    def _fitted(self) -> FittedIsolation:
        fitted = cast(FittedIsolation, super()._fitted)
        return fitted if fitted.offset == self.offset_ else fitted._replace(offset=self.offset_)  # A user may set it.

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the trees on any table. Rows are drawn in proportion to their weights, and y is ignored."""
        self._check()
        earlier = self._fitted if self.warm_start and self.__sklearn_is_fitted__() else None
        table = open_training_table(X, earlier.model.schema.labels if earlier else None)
        warn_of_misaligned_rows(X, sample_weight=sample_weight)
        rows = None
        if (weights := read_weights(sample_weight, table.shape[0])) is not None:
            if not len(rows := np.flatnonzero(weights)):
                raise ValueError("Every row has zero weight. sample_weight must leave a non-zero number of rows.")
            weights, _ = normalize(weights[rows], to_mean_one=True)
        if earlier:
            schema = earlier.model.schema
            matrix = take(schema.encode(table, type(self).__name__, self.n_jobs, is_training=True), rows)
        else:
            marked = self.categorical_features
            schema, matrix = learn_unlabelled_schema(table, marked, rows, self.n_jobs, with_plain_categories)
        params = self._params(matrix.shape[0], matrix.shape[1], earlier)
        with schema.locating_infinity(matrix, rows):
            return set_fitted(self, fit_isolation(params, schema, matrix, weights, rows, earlier))

    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> np.ndarray:
        """`fit`, with any `sample_weight`, and then `predict`."""
        X = in_memory(X)
        return self.fit(X, **options).predict(X)

    def _params(self, n_rows: int, n_columns: int, earlier: FittedIsolation | None) -> IsolationParams:
        def count_of(value: Any, n: int) -> int:
            return int(value) if is_integer(value) else max(1, int(value * n))

        n_sampled = min(_AUTO_SAMPLES, n_rows) if self.max_samples == "auto" else count_of(self.max_samples, n_rows)
        if n_sampled > n_rows:
            warn(f"max_samples is {n_sampled:,}, but there are only {n_rows:,} rows, so each tree draws that many.")
            n_sampled = n_rows
        if (n_features := count_of(self.max_features, n_columns)) > n_columns:
            raise ValueError(f"max_features is {n_features}, but X has only {n_columns} columns.")
        if earlier and (n_sampled, n_features) != (earlier.samples.shape[1], earlier.features.shape[1] or n_columns):
            raise ValueError("With warm_start, each tree must draw as many rows and features as in the first fit.")
        if earlier and self.n_estimators < len(self):
            raise ValueError(
                f"n_estimators={self.n_estimators} must be at least the {len(self)} trees that warm_start keeps."
            )
        contamination = None if self.contamination == "auto" else float(self.contamination)
        seed = earlier.seed if earlier else draw_seed(self.random_state)
        return IsolationParams(
            self.n_estimators,
            n_sampled,
            n_features,
            bool(self.bootstrap),
            contamination,
            seed,
            self.n_jobs,
            self.verbose,
        )

    def _fitted_attributes(self, fitted: FittedIsolation) -> dict[str, Any]:
        return super()._fitted_attributes(fitted) | {"max_samples_": fitted.samples.shape[1], "offset_": fitted.offset}

    def _make_estimators(self) -> list[DecisionTree]:
        return as_estimators(DecisionTreeRegressor, self._fitted.model, self._fitted.tree_params, self._fitted.seed, 1)

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """For each tree, the indices of its rows, each as often as it was drawn."""
        return list(self._fitted.samples.astype(np.intp))

    @property
    def estimators_features_(self) -> list[np.ndarray]:
        """For each tree, the columns that it may split on. The trees themselves take whole rows."""
        return [own.astype(np.intp) if len(own) else np.arange(self.n_features_in_) for own in self._fitted.features]

    def score_samples(self, X: Any) -> np.ndarray:
        """Minus the anomaly score of Liu, Ting and Zhou: near -1 for an outlier, and about -0.5 or more otherwise."""
        return self._on_table(X, self._model.predictions)

    def decision_function(self, X: Any) -> np.ndarray:
        """`score_samples` minus `offset_`, which is negative for an outlier."""
        # Without rounding, the last bit of a mean could make an outlier of every row of a constant table.
        return np.round(self.score_samples(X) - self.offset_, 13) + 0.0

    def predict(self, X: Any) -> np.ndarray:
        """-1 for an outlier, and 1 for any other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)
