"""The imputer, as a scikit-learn transformer."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from forestkit.data.columns.learning import learn_unlabelled_schema
from forestkit.data.columns.schema import Schema
from forestkit.data.tables.opening import describe_column, in_memory, open_table, open_training_table
from forestkit.data.tables.records import record_rows
from forestkit.ensemble.imputing.choices import Choices, find_choices
from forestkit.ensemble.imputing.filling import Fill, fill_table
from forestkit.ensemble.imputing.fitting import FittedImputer, ImputerParams, fit_imputer
from forestkit.ensemble.imputing.storage import IMPUTER
from forestkit.estimators.stored import StoredEstimator, schema_attributes, set_fitted
from forestkit.parameters import PARAMETERS, Parameter, draw_seed, integer, with_parameters
from forestkit.warning import warn

MAX_COLUMNS = 2000  # Each has a forest on all the others.


@with_parameters(
    n_estimators=Parameter(integer(1), "The number of trees for each column."),
    max_iter=Parameter(integer(1), "The most rounds. They stop sooner once the out-of-bag error falls by under 2%."),
    max_samples=Parameter(integer(1), "The most rows that a tree draws, which bounds the time and the model's size."),
    verbose=PARAMETERS["verbose"]._replace(meaning="Show a progress bar while the forests grow."),
)
class ForestImputer(OneToOneFeatureMixin, TransformerMixin, StoredEstimator):
    """Fills the gaps of a table, each column's with a forest on the other columns."""

    n_estimators: int = 60
    max_iter: int = 6
    max_samples: int = 30_000
    categorical_features: Any = "from_dtype"
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    _storage: ClassVar = IMPUTER
    _attributes: ClassVar = {
        "oob_error_": "By column, the error to expect in its gaps: 1 - R² for numbers and times, and the share "
        "that are wrong for levels. NaN for a column that cannot be filled.",
        "n_iter_": "The number of rounds that were run.",
    }

    if TYPE_CHECKING:

        @property
        def _fitted(self) -> FittedImputer: ...  # type: ignore[override]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _schema(self) -> Schema:
        return self._fitted.schema

    def fit(self, X: Any, y: Any = None) -> Self:
        """Grow a forest for each column of an array, a list of dicts, or a pandas, polars or Arrow table."""
        self._check()
        table = open_training_table(_refuse_sparse(X))
        if table.shape[1] > MAX_COLUMNS:
            raise ValueError(
                f"X has {table.shape[1]:,} columns, and the limit is {MAX_COLUMNS:,}. Fill them in groups."
            )
        schema, matrix = learn_unlabelled_schema(table, self.categorical_features, None, self.n_jobs, _with_gaps_shown)
        seed = draw_seed(self.random_state)
        params = ImputerParams(self.n_estimators, self.max_iter, self.max_samples, seed, self.n_jobs, self.verbose)
        choices = find_choices(table, schema, matrix, self.max_samples)
        return set_fitted(self, fit_imputer(params, schema, matrix, choices))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """`fit` and then `transform`."""
        X = in_memory(X)
        return self.fit(X).transform(X)

    def transform(self, X: Any) -> Any:
        """A copy of X with its gaps filled, of the same kind and with the same types. Nothing is fitted again."""
        fitted = self._fitted
        schema = fitted.schema
        X = in_memory(_refuse_sparse(X))
        table = open_table(X, schema.labels)
        # The columns with gaps are no surprise here.
        matrix = schema.encode(table, type(self).__name__, self.n_jobs, is_training=True)
        schema.refuse_infinity(matrix)
        is_missing = schema.missing_cells(matrix)
        positions = schema.positions_in(table)
        labels = [position if table.labels is None else table.labels[position] for position in positions]
        given = {
            index: table.read_column(positions[index]) for index in np.flatnonzero(is_missing.any(axis=0)).tolist()
        }
        for index, cells in given.items():
            if schema.columns[index].is_ordered:  # There a new level is encoded as a gap, but it is none.
                is_missing[:, index] &= cells.coded()[1] < 0
        filled = fitted.fill(matrix, is_missing, self.n_jobs)
        fills = []
        for index, cells in given.items():
            rows = np.flatnonzero(is_missing[:, index])
            if index not in fitted.models:
                warn(f"{describe_column(schema.labels, index)} keeps its gaps: at fit it was empty or held IDs.")
            elif len(rows):
                column, decimals = schema.columns[index], int(fitted.decimals[index])
                chosen = Choices(filled[rows, index], None)
                if index in fitted.choices:
                    chosen = fitted.choices[index].nearest(chosen.values)
                fills.append(Fill(labels[index], column, decimals, cells, rows, *chosen))
        return self._as_configured(fill_table(X, fills), labels)

    def _as_configured(self, X: Any, labels: list[Any]) -> Any:
        """With `set_output`, scikit-learn relabels the columns by position, so they must be the fit's, in its order."""
        library = getattr(self, "_sklearn_output_config", {}).get("transform", get_config()["transform_output"])
        if library == "default" or isinstance(X, np.ndarray):
            return X
        if isinstance(X, list):
            return [dict(zip(labels, row, strict=True)) for row in record_rows(X, labels)]
        frame = nw.from_native(X, eager_only=True)
        frame = frame[:, list(map(frame.columns.index, labels))]
        return frame.to_pandas() if library == "pandas" else frame.to_polars()

    def _fitted_attributes(self, fitted: FittedImputer) -> dict[str, Any]:
        return schema_attributes(fitted.schema) | {"oob_error_": fitted.errors.copy(), "n_iter_": fitted.n_rounds}


def _with_gaps_shown(schema: Schema) -> Schema:
    """A level such as "NA" must not stand for the nulls, which would hide the gaps."""
    if not any(column.null_level for column in schema.columns):
        return schema
    columns = [replace(column, null_level=None) for column in schema.columns]
    return replace(schema, columns=columns, with_missing=frozenset(range(len(columns))))


def _refuse_sparse(X: Any) -> Any:
    if sparse.issparse(X):
        raise TypeError("ForestImputer needs dense data, but X is sparse. Use X.toarray(), with NaN for the gaps.")
    return X
