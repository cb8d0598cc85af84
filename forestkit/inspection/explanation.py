"""Shapley values with the rows that they explain."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from forestkit.data.cells import Cells, Kind
from forestkit.data.columns import Column
from forestkit.data.schema import Schema
from forestkit.inspection.formats import format_level, format_number, format_table, one_line
from forestkit.model.blend import BlendPredictor
from forestkit.model.predictor import Predictor

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_PRINTED = 20  # Features in the printed table.


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """`base_values + values.sum(axis=1)` is `predict` or, for a classifier, `predict_proba`.

    `values` is rows by features, and by classes or outputs if there are several. `base_values` has no feature axis.
    `feature_names` and `output_names` label the axes. If `is_uncalibrated`, as for a blended classifier, the sum is
    the score before calibration, which has the order of the probabilities but not their values.
    """

    values: np.ndarray
    base_values: np.ndarray
    feature_names: list[str]
    output_names: list[Any]  # Labels of the last axis. Several outputs' classes are (output, class) pairs.
    is_probability: bool  # Whether the model is a classifier.
    data: np.ndarray  # X as the model reads it: categories are codes.
    schema: Schema = field(repr=False)
    cells: dict[int, Cells] = field(repr=False)  # By feature: the columns with levels, as they were given.
    is_uncalibrated: bool = False

    def describe_cell(self, row: int, feature: int) -> str:
        column = self.schema.columns[feature]
        value = self.data[row, feature]
        if (cells := self.cells.get(feature)) is not None and cells.codes is not None:
            value = np.nan if cells.codes[row] < 0 else cells.values[cells.codes[row]]
        elif cells is not None:
            value = cells.values[row]
        if cells is not None and cells.kind != column.kind:  # Such as numbers for levels that were text.
            column = Column(cells.kind, zone=cells.zone)
        if value != value:
            return "missing"
        if column.kind == Kind.NUMBER and column.levels is None:
            return format_number(value, 6)
        return format_level(value if isinstance(value, str) else float(value), column)

    def _for_output(self, output: Any, row: int | None = None) -> tuple[np.ndarray, np.ndarray, str]:
        """The values and base values of one class or output, and what they add up to.

        With many classes and no `output`, the class is the most probable one for `row`, or on average.
        """
        if self.values.ndim == 2:
            return self.values, self.base_values, "prediction"
        if output is not None and output not in self.output_names:
            raise ValueError(f"output must be one of {self.output_names[:20]}, but it is {output!r}.")
        if output is not None:
            index = self.output_names.index(output)
        elif not self.is_probability:
            index = 0
        elif len(self.output_names) == 2:
            index = 1
        else:
            rows = slice(None) if row is None else [row]
            index = int((self.base_values[rows] + self.values[rows].sum(axis=1)).sum(axis=0).argmax())
        title = "probability of" if self.is_probability else "prediction of output"
        title = "uncalibrated score of" if self.is_uncalibrated else title
        return self.values[:, :, index], self.base_values[:, index], f"{title} {one_line(self.output_names[index])}"

    def __repr__(self) -> str:
        values, _, title = self._for_output(None)
        sizes = np.abs(values).sum(axis=0) / max(len(values), 1)
        rows = [
            [one_line(self.feature_names[i]), format_number(sizes[i], 3)] for i in np.argsort(-sizes)[:_MAX_PRINTED]
        ]
        caption = f"Shapley values of the {title}, for {len(values):,} {'row' if len(values) == 1 else 'rows'}"
        return f"{caption}\n{format_table(['feature', 'mean absolute value'], rows, n_left=1)}"

    def plot(
        self, row: int | None = None, ax: "Axes | None" = None, output: Any = None, max_features: int = 12
    ) -> "Axes":
        """A waterfall for the row at this position, or a summary of all rows.

        `output` is a class or an output's index. The default is the second of two classes, or else the most probable.
        """
        from forestkit.inspection.plots.shapley import ExplainedRows, plot_summary, plot_waterfall

        if not -len(self.values) <= (row or 0) < len(self.values):
            raise ValueError(
                f"row is {row}, but {len(self.values)} rows were explained. It is a position, not a label."
            )
        values, base_values, title = self._for_output(output, row)
        is_categorical = self.schema.n_codes > 0
        explained = ExplainedRows(
            values, base_values, title, self.feature_names, self.data, is_categorical, self.describe_cell
        )
        if row is None and len(self.values) > 1:
            return plot_summary(explained, ax, max_features)
        return plot_waterfall(explained, row or 0, ax, max_features)

    def to_shap(self) -> Any:
        """The same as a `shap.Explanation`, for the plots of the shap package."""
        try:
            import shap
        except ImportError as error:
            raise ImportError("to_shap needs the shap package. Install it with 'pip install shap'.") from error
        shown = self.data.astype(object)
        for feature, column in enumerate(self.schema.columns):
            if column.kind != Kind.NUMBER or column.levels is not None:
                shown[:, feature] = [self.describe_cell(row, feature) for row in range(len(shown))]
        names = [str(name) for name in self.output_names] if self.values.ndim == 3 else None
        return shap.Explanation(
            self.values, self.base_values, self.data, shown, feature_names=self.feature_names, output_names=names
        )


def make_explanation(
    values: np.ndarray, base: np.ndarray, matrix: Any, cells: dict[int, Cells], predictor: Predictor
) -> Explanation:
    """An `Explanation` from Shapley values of what the leaves store.

    With two classes, leaves store only the second's probability, and the first's Shapley values are the negatives.
    """
    schema, outputs, _ = predictor.model
    is_uncalibrated = isinstance(predictor, BlendPredictor) and predictor.sharpening is not None
    names: list[Any] = list(range(outputs.n_outputs))
    if outputs.classes is not None:
        pairs = [(output, label) for output, classes in enumerate(outputs.classes) for label in classes.tolist()]
        names = pairs if outputs.n_outputs > 1 else [label for _, label in pairs]
        base = np.hstack(outputs.probabilities(base[None]))[0]
        if outputs.is_binary:
            values = np.concatenate([values[:, :, [i]] * [-1, 1][:n] for i, n in enumerate(outputs.n_classes)], axis=2)
    elif outputs.n_outputs == 1:
        values = values[:, :, 0]
        base = base[0]
    data = matrix.toarray() if sparse.issparse(matrix) else np.array(matrix)
    bases = np.repeat(base[None], len(values), axis=0)
    features = [schema.name_of(i) for i in range(data.shape[1])]
    return Explanation(
        values, bases, features, names, outputs.classes is not None, data, schema, cells, is_uncalibrated
    )
