"""What an estimator can do once it has a `Model`, whatever kind of fit made that."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from forestkit.data.extractors.parts import TEXT_PARTS
from forestkit.data.matrix.blocks import InfiniteValue, Matrix
from forestkit.data.tables.opening import in_memory, open_table
from forestkit.estimators.stored import StoredEstimator
from forestkit.inspection.effects.dependence import PartialDependence, partial_dependence
from forestkit.inspection.effects.explanation import Explanation, make_explanation
from forestkit.inspection.effects.interactions import Interactions, find_interactions
from forestkit.inspection.effects.shapley import Explainer, shapley_values
from forestkit.model.model import Model
from forestkit.threads import thread_count

if TYPE_CHECKING:
    from onnx import ModelProto


class ModelEstimator(StoredEstimator):
    """An estimator whose fit gives one `Model`. It predicts, explains and exports by that alone."""

    _quantity: ClassVar = "prediction"  # What the model gives, as an explanation names it.

    @property
    def _model(self) -> Model:
        """The model that predicts. A forest makes it from the one that was fitted, by shrinkage or hard voting."""
        return self._fitted.model

    def _on_table[Result](self, X: Any, compute: Callable[[Matrix, int | None], Result]) -> Result:
        """`compute(matrix, n_jobs)`, for the matrix that the model's schema makes of the table X."""
        schema = self._schema
        matrix = schema.encode(X, type(self).__name__, self.n_jobs)
        try:
            return compute(matrix, self.n_jobs)
        except InfiniteValue:
            schema.refuse_infinity(matrix)
            raise

    def predict(self, X: Any) -> np.ndarray:
        """For each row, the predicted number, the most probable class or, with `costs`, the cheapest."""
        return self._on_table(X, self._model.predictions)

    def explain(self, X: Any) -> Explanation:
        """Path-dependent Shapley (SHAP) values: how each column moves each row's prediction from the average."""
        schema = self._schema
        X = in_memory(X)
        explainer = self._derive(("explainer", self._model), Explainer, self._model)

        def explain_matrix(matrix: Matrix, n_jobs: int | None) -> Explanation:
            values, base = shapley_values(explainer, matrix, thread_count(n_jobs))
            levels = schema.read_levels(open_table(X, schema.labels))
            return make_explanation(values, base, matrix, levels, self._model, self._quantity)

        return self._on_table(X, explain_matrix)

    def interactions(self, X: Any, features: Any = None, *, max_rows: int = 256) -> Interactions:
        """Pairs of columns, ranked by how far their joint effect is from the sum of their own effects.

        `features` lists the columns to pair, by default the 12 most important. Up to `max_rows` rows of X are used.
        """
        importances = getattr(self, "feature_importances_", None)
        return self._on_table(X, partial(find_interactions, self._model, features, importances, max_rows))

    def partial_dependence(
        self, X: Any, features: Any, *, grid: Any = None, grid_resolution: int | None = None
    ) -> PartialDependence:
        """The predictions for the rows of X when one column, or a pair, is set to each value of a grid.

        By default the grid has a column's levels, or its values at evenly spaced quantiles: up to `grid_resolution`,
        which is 64 for one column and 16 for each of a pair. `grid` gives the values, or a pair of lists of them.
        What the model extracts from a column is set with it. A date with a weekly pattern gets a grid for each weekday.
        """
        X = in_memory(X)
        return self._on_table(X, partial(partial_dependence, self._model, X, features, grid, grid_resolution))

    def extracted_features(self, X: Any) -> dict[str, np.ndarray]:
        """The features of text, by name, which exports take as further inputs. All are floats; a shape is its code."""
        first = len(self._schema.columns)
        matrix = self._schema.encode(X, type(self).__name__, self.n_jobs)
        features = enumerate(self._schema.extracted, first)
        return {feature.name: matrix[:, index].copy() for index, feature in features if feature.part in TEXT_PARTS}

    def to_onnx(self) -> "ModelProto":
        """The model as ONNX, with the same leaves and predictions. A linear term or link may round otherwise."""
        from forestkit.io.onnx.export import to_onnx

        return to_onnx(self._model)

    def to_sql(self, dialect: str, output: Any = None) -> str:
        """One SQL expression over the table's columns that gives `predict`, in a dialect such as 'postgres'.

        With a class as `output`, it gives that class's probability. With several outputs, `output` chooses one.
        An isolation forest gives `score_samples`.
        """
        from forestkit.io.sql.export import to_sql

        return to_sql(self._model, dialect, output)

    def to_treelite(self) -> Any:
        """The model as a `treelite.Model`, which predicts the same numbers or probabilities from an array of floats."""
        from forestkit.io.treelite import to_treelite

        return to_treelite(self._model)
