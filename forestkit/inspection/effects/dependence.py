"""Partial dependence (Friedman, 2001), with each row's own curve (Goldstein et al., 2015)."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from forestkit.data.matrix.blocks import Matrix
from forestkit.data.targets.outputs import find_output
from forestkit.inspection.axis import Axis, make_axis
from forestkit.inspection.extracted import extracted_columns, read_texts
from forestkit.inspection.formats import format_number, one_line, output_title
from forestkit.inspection.tables import Tabular, TextTable
from forestkit.model.model import Model
from forestkit.model.walking.grid import Grid
from forestkit.parameters import NONE, integer
from forestkit.threads import thread_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_VALUES = 1 << 29  # In the individual curves: 4 GiB.
_RESOLUTIONS = {1: 64, 2: 16}  # By the number of columns.
_MAX_PRINTED = 12  # Along each axis.


@dataclass(frozen=True, repr=False, eq=False)
class PartialDependence(Tabular):
    """The predictions when the `features` of every row are set to each value of the `grid`.

    `grid` is an array of the column's own values, or a pair of them. `average` has an axis for each feature, and a last
    one for the classes or outputs if there are several, which `output_names` labels. `individual` has the rows first.
    """

    features: list[str]
    grid: Any
    average: np.ndarray
    individual: np.ndarray
    output_names: list[Any]
    is_probability: bool
    axes: list[Axis] = field(repr=False)
    default_output: int = field(repr=False)

    def _for_output(self, output: Any) -> tuple[np.ndarray, np.ndarray, str]:
        """The average and the individual curves of one class or output, and what they are."""
        index = self.default_output if output is None else find_output(output, self.output_names)
        title = output_title(self.output_names, index, self.is_probability)
        if self.average.ndim == len(self.axes):
            return self.average, self.individual, title
        return self.average[..., index], self.individual[..., index], title

    def to_dict(self, output: Any = None) -> dict[str, np.ndarray]:
        """A row for each point of the grid, for building a frame. `output` is as in `plot`."""
        average, _, title = self._for_output(output)
        grids = np.meshgrid(*([self.grid] if len(self.axes) == 1 else self.grid), indexing="ij")
        columns = {name: grid.ravel() for name, grid in zip(self.features, grids, strict=True)}
        return columns | {f"average {title}": average.ravel()}

    def _tables(self) -> list[TextTable]:
        average, _, title = self._for_output(None)
        shown = [
            np.unique(np.linspace(0, n - 1, min(n, _MAX_PRINTED)).round().astype(int)).tolist() for n in average.shape
        ]
        first, *second = ([axis.labels[i] for i in own] for axis, own in zip(self.axes, shown, strict=True))
        cells = average[np.ix_(*shown)].reshape(len(first), -1)
        rows = [[label, *map(format_number, row)] for label, row in zip(first, cells, strict=True)]
        header = [" \\ ".join(map(one_line, self.features)), *(second[0] if second else ["average"])]
        footer = f"{cells.size:,} of {average.size:,} points are shown." if cells.size < average.size else ""
        return [TextTable(header, rows, 1, f"Average {title}, over {len(self.individual):,} rows", footer)]

    def plot(self, ax: "Axes | None" = None, output: Any = None, n_curves: int = 40) -> "Axes":
        """The average, with some rows' own curves and where the data lie. A pair of features is a heat map.

        `output` is a class or an output's index. The default is the rarer of two classes, or else the most probable.
        """
        from forestkit.inspection.plots.dependence import plot_dependence

        return plot_dependence(self.axes, *self._for_output(output), ax, n_curves)


def partial_dependence(
    model: Model, X: Any, features: Any, grid: Any, resolution: int | None, matrix: Matrix, n_jobs: int | None
) -> PartialDependence:
    schema = model.schema
    (integer(2) | NONE).check("grid_resolution", resolution)
    is_one = np.ndim(features) == 0 or (isinstance(features, tuple) and features in (schema.labels or ()))
    columns = [schema.find_column(feature, "features") for feature in ([features] if is_one else features)]
    if len(columns) not in _RESOLUTIONS or len(set(columns)) < len(columns):
        raise ValueError(f"features must be one column or a pair of different columns, but it is {features!r}.")
    if not matrix.shape[0]:
        raise ValueError("X has no rows to average over.")
    given = [None] * len(columns) if grid is None else [grid] if len(columns) == 1 else list(grid)
    if len(given) != len(columns):
        raise ValueError("For a pair of features, grid must be a pair of lists of values.")
    resolution = resolution or _RESOLUTIONS[len(columns)]
    texts = read_texts(schema, X, extracted_columns(schema).intersection(columns))
    axes = [
        make_axis(schema, matrix, texts, column, values, resolution, in_pair=len(columns) == 2)
        for column, values in zip(columns, given, strict=True)
    ]
    return dependence_on(model, axes, matrix, n_jobs)


def dependence_on(model: Model, axes: list[Axis], matrix: Matrix, n_jobs: int | None) -> PartialDependence:
    outputs = model.outputs
    names = outputs.names
    shape = matrix.shape[0], *(len(axis.points) for axis in axes)
    if (n_values := np.prod([*shape, len(names)], dtype=float)) > MAX_VALUES:
        raise ValueError(
            f"The curves would hold {n_values:,.0f} values, and the limit is {MAX_VALUES:,}. "
            "Pass a sample of the rows, or lower grid_resolution."
        )
    indices = np.indices(shape[1:]).reshape(len(axes), -1)
    points = np.hstack([axis.grid.points[own] for axis, own in zip(axes, indices, strict=True)])
    features = [feature for axis in axes for feature in axis.grid.columns]
    values = model.values_on_grid(matrix, Grid(features, points), thread_count(n_jobs))
    individual = outputs.expand(values.reshape(-1, outputs.n_values)).reshape(*shape, len(names))
    average = individual.mean(axis=0)
    default_output = 0
    if outputs.classes is not None:
        by_class = average.reshape(-1, len(names)).sum(axis=0)
        default_output = outputs.rarer_class if outputs.n_classes == [2] else int(by_class.argmax())
    elif outputs.n_outputs == 1:
        individual, average = individual[..., 0], average[..., 0]
    grids = tuple(axis.values for axis in axes)
    return PartialDependence(
        features=[axis.name for axis in axes],
        grid=grids[0] if len(axes) == 1 else grids,
        average=average,
        individual=individual,
        output_names=names,
        is_probability=outputs.classes is not None,
        axes=axes,
        default_output=default_output,
    )
