"""The strength of pairwise interactions: the numerator of H in Friedman and Popescu (2008)."""

from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from forestkit.data.columns.schema import resolve_columns
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.matrix.parts import dense_column, sample_rows
from forestkit.inspection.extracted import features_of
from forestkit.inspection.formats import format_number, one_line, shorten
from forestkit.inspection.plots.colours import BLUE
from forestkit.inspection.tables import Tabular, TextTable, more_rows
from forestkit.model.model import Model
from forestkit.model.walking.grid import Grid
from forestkit.parameters import integer
from forestkit.threads import map_on_threads, thread_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_N_FEATURES = 12
_POINTS_AT_ONCE = 256
_MAX_PRINTED = 20


@dataclass(frozen=True, repr=False, eq=False)
class Interactions(Tabular):
    """`pairs` of column names, and the `strength` of each, with the strongest first.

    The strength is the root mean square of the part of the pair's partial dependence that the two columns' own do not
    explain. It is Friedman's H without its denominator, and so is in the units of the prediction or the probability.
    """

    pairs: list[tuple[str, str]]
    strength: np.ndarray

    def to_dict(self) -> dict[str, Any]:
        """The columns, for building a frame."""
        first, second = ([pair[side] for pair in self.pairs] for side in (0, 1))
        return {"first": first, "second": second, "strength": self.strength}

    def _tables(self) -> list[TextTable]:
        shown = zip(self.pairs[:_MAX_PRINTED], self.strength, strict=False)
        rows = [[*map(one_line, pair), format_number(strength, 3)] for pair, strength in shown]
        return [TextTable(["first", "second", "strength"], rows, 2, footer=more_rows(len(self.pairs) - len(rows)))]

    def plot(self, ax: "Axes | None" = None, max_pairs: int = 15) -> "Axes":
        """A bar for each of the strongest pairs."""
        from forestkit.inspection.plots.canvas import chart_axes, literal_text

        labels = [
            f"{shorten(first, 24)} \N{MULTIPLICATION SIGN} {shorten(second, 24)}"
            for first, second in self.pairs[:max_pairs]
        ]
        ax = chart_axes(ax, height=1 + 0.28 * len(labels))
        ax.barh(range(len(labels)), self.strength[: len(labels)], color=BLUE, height=0.7)
        ax.set_yticks(range(len(labels)), labels, **literal_text())
        ax.set(xlabel="interaction strength (Friedman's H, unnormalised)", ylim=(len(labels) - 0.4, -0.6))
        return ax


def find_interactions(
    model: Model, features: Any, importances: np.ndarray | None, max_rows: int, matrix: Matrix, n_jobs: int | None
) -> Interactions:
    schema = model.schema
    integer(2).check("max_rows", max_rows)
    marks = range(len(schema.columns)) if features is None else [features] if np.isscalar(features) else features
    columns = sorted(
        resolve_columns(marks, None if features is None else schema.labels, len(schema.columns), "features")
    )
    if len(columns) < 2 or not matrix.shape[0]:
        raise ValueError("interactions needs at least two columns, and a row.")
    sample = matrix[sample_rows(matrix.shape[0], max_rows)]

    def effect_of(own: tuple[int, ...]) -> np.ndarray:
        """The centred partial dependence on these columns, at each row's own values."""
        tested = [feature for column in own for feature in features_of(schema, column)]
        cells = np.column_stack([dense_column(sample, feature) for feature in tested])
        # Sorted points that lie close together share more of their walk.
        points, inverse = np.unique(np.nan_to_num(cells, nan=np.inf), axis=0, return_inverse=True)
        points[points == np.inf] = np.nan
        parts = np.split(points, range(_POINTS_AT_ONCE, len(points), _POINTS_AT_ONCE))
        means = np.vstack([model.values_on_grid(sample, Grid(tested, part), 1).mean(axis=0) for part in parts])
        effects = means[inverse.ravel()]
        return effects - effects.mean(axis=0)

    if features is None:
        if importances is None:
            importances = np.array([effect_of((column,)).std() for column in columns])
        columns = sorted(np.argsort(-importances, kind="stable")[:_N_FEATURES].tolist())
    pairs = list(combinations(columns, 2))
    sets = [*pairs, *((column,) for column in columns)]
    effects = dict(zip(sets, map_on_threads(effect_of, sets, thread_count(n_jobs)), strict=True))
    rests = np.array([effects[a, b] - effects[(a,)] - effects[(b,)] for a, b in pairs])
    strength = np.hypot.reduce(rests.reshape(len(pairs), -1), axis=1) / np.sqrt(sample.shape[0])
    order = np.argsort(-strength, kind="stable")
    return Interactions([(schema.name_of(pairs[i][0]), schema.name_of(pairs[i][1])) for i in order], strength[order])
