"""Shapley values with the rows that they explain."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from forestkit.data.columns.codes import FIRST_LEVEL, MISSING
from forestkit.data.columns.column import NUMBERS, Column
from forestkit.data.columns.schema import Schema
from forestkit.data.tables.cells import DAY, Cells, Kind
from forestkit.data.targets.outputs import Outputs, find_output
from forestkit.inspection.extracted import amount_of, extracted_columns
from forestkit.inspection.formats import format_number, format_value, one_line, output_title
from forestkit.inspection.tables import Tabular, TextTable, more_rows
from forestkit.model.links import Link
from forestkit.model.model import Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MIN_STEP = 1e-6  # Of the size of a score. The slope of a link over a shorter step would be lost in rounding.
_MAX_PRINTED = 20  # Features in the printed table.
# By kind: the origin and the unit of a plain axis, which is all that shap draws.
_SHAP_UNITS = {
    Kind.DATETIME: (1970, 365.2425 * DAY),
    Kind.ZONED: (1970, 365.2425 * DAY),
    Kind.DURATION: (0, DAY),
    Kind.TIME: (0, DAY / 24),
}


@dataclass(frozen=True)
class _Label:
    """A cell that prints as its text. shap would take a str for a category, and give each date a tick."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(Tabular):
    """`base_values + values.sum(axis=1)` is `predict`, `predict_proba` or an isolation forest's `score_samples`.

    `values` is rows by columns of X, and by classes or outputs if there are several. `base_values` has no feature axis.
    `feature_names` and `output_names` label the axes. If `is_scaled`, as for a blended classifier or an isolation
    forest, the exact Shapley values of a score were scaled, row by row, to add up to the prediction.
    """

    values: np.ndarray
    base_values: np.ndarray
    feature_names: list[str]
    output_names: list[Any]  # Labels of the last axis. Several outputs' classes are (output, class) pairs.
    is_probability: bool  # Whether the model is a classifier.
    data: np.ndarray  # X as the model reads it: categories are codes, and "1200 sqft" is its number.
    schema: Schema = field(repr=False)
    cells: dict[int, Cells] = field(repr=False)  # By feature: the columns with levels, as they were given.
    is_scaled: bool = False
    quantity: str = "prediction"  # What the values add up to, if that is one number.
    rarer_class: int = 1  # The one of two classes that is shown by default.
    sentences: frozenset[str] = frozenset()  # The names of the columns whose texts count one by one, even if pooled.
    has_all_features: bool = True  # If not, `base_values` include those that indexing has left out.

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, key: Any) -> Explanation:
        """`[rows]` or `[rows, features]`, where features are positions or names. The result keeps all its axes."""
        rows, features, *others = (
            (*key, slice(None))[: max(len(key), 2)] if isinstance(key, tuple) else (key, slice(None))
        )
        if others or isinstance(rows, str) or rows is Ellipsis:
            raise IndexError("Index an Explanation by [rows] or [rows, features], and pass a class as output=.")
        rows = np.atleast_1d(np.arange(len(self))[rows])
        columns = self._find_features(features)
        values = self.values[rows]
        left_out = np.delete(values, columns, axis=1)
        return replace(
            self,
            values=values[:, columns],
            base_values=self.base_values[rows] + left_out.sum(axis=1),
            feature_names=[self.feature_names[column] for column in columns],
            data=self.data[rows][:, columns],
            schema=self.schema.of_columns(columns),
            cells={new: self.cells[old].take(rows) for new, old in enumerate(columns) if old in self.cells},
            has_all_features=self.has_all_features and not left_out.shape[1],
        )

    def _find_features(self, features: Any) -> list[int]:
        positions = np.arange(len(self.feature_names))
        if not isinstance(features, slice):
            by_name = {name: position for position, name in enumerate(self.feature_names)}
            marks = [features] if np.isscalar(features) else list(features)
            if unknown := [mark for mark in marks if isinstance(mark, str) and mark not in by_name]:
                raise KeyError(f"{unknown[0]!r} is not among the features {self.feature_names[:20]}.")
            features = [by_name[mark] if isinstance(mark, str) else mark for mark in marks]
        return list(dict.fromkeys(positions[features].tolist()))

    def to_dict(self, output: Any = None) -> dict[str, list[float]]:
        """Each feature's values by row, for a frame or for JSON. `output` is as in `plot`."""
        return dict(zip(self.feature_names, self._for_output(output)[0].T.tolist(), strict=True))

    def describe_cell(self, row: int, feature: int) -> str:
        column = self.schema.columns[feature]
        value = self.data[row, feature]
        if (cells := self.cells.get(feature)) is not None and cells.codes is not None:
            value = np.nan if cells.codes[row] < 0 else cells.values[cells.codes[row]]
        elif cells is not None:
            value = cells.values[row]
        if isinstance(value, str) and self.feature_names[feature] in self.sentences:
            return one_line(value)  # Most sentences would get quotes as levels.
        if cells is not None and cells.kind != column.kind:  # Such as numbers for levels that were text.
            column = Column(cells.kind, zone=cells.zone)
        return format_value(value, column)

    def _for_output(self, output: Any, row: int | None = None) -> tuple[np.ndarray, np.ndarray, str]:
        """The values and base values of one class or output, and what they add up to.

        With many classes and no `output`, the class is the most probable one for `row`, or on average.
        """
        if self.values.ndim == 2:
            return self.values, self.base_values, self.quantity
        if output is not None:
            index = find_output(output, self.output_names)
        elif not self.is_probability:
            index = 0
        elif len(self.output_names) == 2:
            index = self.rarer_class
        else:
            rows = slice(None) if row is None else [row]
            index = int((self.base_values[rows] + self.values[rows].sum(axis=1)).sum(axis=0).argmax())
        title = output_title(self.output_names, index, self.is_probability)
        return self.values[:, :, index], self.base_values[:, index], title

    def _tables(self) -> list[TextTable]:
        values, _, title = self._for_output(None)
        sizes = np.abs(values).sum(axis=0) / max(len(values), 1)
        rows = [
            [one_line(self.feature_names[i]), format_number(sizes[i], 3)] for i in np.argsort(-sizes)[:_MAX_PRINTED]
        ]
        n_rows = f"{len(values):,} {'row' if len(values) == 1 else 'rows'}"
        caption = f"{'Scaled ' * self.is_scaled}Shapley values of the {title}, for {n_rows}"
        return [TextTable(["feature", "mean absolute value"], rows, 1, caption, more_rows(len(sizes) - len(rows)))]

    def plot(
        self, row: int | None = None, ax: "Axes | None" = None, output: Any = None, max_features: int = 12
    ) -> "Axes":
        """A waterfall for the row at this position, or a summary of all rows.

        `output` is a class or an output's index. The default is the rarer of two classes, or else the most probable.
        """
        from forestkit.inspection.plots.shapley import ExplainedRows, plot_summary, plot_waterfall

        if not -len(self.values) <= (row or 0) < len(self.values):
            raise ValueError(
                f"row is {row}, but {len(self.values)} rows were explained. It is a position, not a label."
            )
        values, base_values, title = self._for_output(output, row)
        is_categorical = self.schema.n_codes > 0
        data = self.data.copy() if self.sentences else self.data
        for feature, cells in self.cells.items():
            if self.feature_names[feature] in self.sentences:
                codes = cells.coded()[1].astype(np.intp)
                data[:, feature] = np.where(codes < 0, MISSING, FIRST_LEVEL + codes)
        explained = ExplainedRows(
            values,
            base_values,
            title,
            self.feature_names,
            data,
            is_categorical,
            self.describe_cell,
            "average" if self.has_all_features else "with the other features",
        )
        if row is None and len(self.values) > 1:
            return plot_summary(explained, ax, max_features)
        return plot_waterfall(explained, row or 0, ax, max_features)

    def to_shap(self) -> Any:
        """The same as a `shap.Explanation`, for the plots of the shap package.

        Its `data` has dates as years with a fraction, durations in days and times of day in hours.
        """
        try:
            import shap
        except ImportError as error:
            raise ImportError("to_shap needs the shap package. Install it with 'pip install shap'.") from error
        data = self.data.astype(np.float64)
        shown = data.astype(object)
        for feature, column in enumerate(self.schema.columns):
            if column.kind in _SHAP_UNITS and column.levels is None:
                origin, unit = _SHAP_UNITS[column.kind]
                data[:, feature] = origin + data[:, feature] / unit
                shown[:, feature] = [_Label(self.describe_cell(row, feature)) for row in range(len(shown))]
            elif column.kind != Kind.NUMBER or feature in self.cells:
                shown[:, feature] = [self.describe_cell(row, feature) for row in range(len(shown))]
        names = [str(name) for name in self.output_names] if self.values.ndim == 3 else None
        return shap.Explanation(
            self.values, self.base_values, data, shown, feature_names=self.feature_names, output_names=names
        )


def make_explanation(
    values: np.ndarray, base: np.ndarray, matrix: Any, cells: dict[int, Cells], model: Model, quantity: str
) -> Explanation:
    """An `Explanation` from the Shapley values of the model's scores.

    With two classes, leaves store only the second's probability, and the first's Shapley values are the negatives.
    """
    schema, outputs = model.schema, model.outputs
    if outputs.classes is not None:
        base = outputs.expand(base[None])[0]
        if outputs.is_binary:
            values = np.concatenate([values[:, :, [i]] * [-1, 1][:n] for i, n in enumerate(outputs.n_classes)], axis=2)
    if model.link is not None:
        values, base = _through_link(values, base, model.link, outputs)
    if outputs.classes is None and outputs.n_outputs == 1:
        values = values[:, :, 0]
        base = base[0]
    data = matrix.toarray() if sparse.issparse(matrix) else np.array(matrix)
    columns = list(schema.columns)
    sentences = set()
    for index in extracted_columns(schema) & cells.keys():
        if (amount := amount_of(schema, index)) is None:
            sentences.add(schema.name_of(index))
        else:
            columns[index], data[:, index] = NUMBERS, data[:, amount]
    bases = np.repeat(base[None], len(values), axis=0)
    features = [schema.name_of(i) for i in range(len(columns))]
    return Explanation(
        values,
        bases,
        features,
        outputs.names,
        outputs.classes is not None,
        data[:, : len(columns)],
        replace(schema, columns=columns, extractions=()) if schema.extractions else schema,
        cells,
        model.link is not None,
        quantity,
        outputs.rarer_class,
        frozenset(sentences),
    )


def _through_link(values: np.ndarray, base: np.ndarray, link: Link, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
    """The values and the base, from the units of the scores to those of the prediction. Each class has a column."""
    steps = values.sum(axis=1, keepdims=True)
    sizes = np.abs(base) + np.abs(values).sum(axis=1, keepdims=True)
    middles, halves = base + steps / 2, np.maximum(np.abs(steps), _MIN_STEP * np.where(sizes > 0, sizes, 1)) / 2
    values = values * ((link(middles + halves) - link(middles - halves)) / (2 * halves))
    start, end = link(base), link(base + steps)
    for first, stop in pairwise(outputs.class_starts):
        # A probability is p = r / R, where R sums r over the classes. So Δp = (Δr - mean(p) ΔR) / mean(R), exactly.
        own = np.s_[..., first:stop]
        start_sum, end_sum = start[own].sum(), end[own].sum(axis=2, keepdims=True)
        start[own] /= start_sum
        values[own] -= (start[own] + end[own] / end_sum) / 2 * values[own].sum(axis=2, keepdims=True)
        values[own] /= (start_sum + end_sum) / 2
    return values, start
