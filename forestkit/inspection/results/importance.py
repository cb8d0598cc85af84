"""The importance of each feature, or of each group of features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtr

from forestkit.data.columns.schema import Schema, resolve_columns
from forestkit.inspection.formats import format_number, one_line, shorten
from forestkit.inspection.plots.colours import BLUE, GREY, INK
from forestkit.inspection.tables import Tabular, TextTable, more_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_PRINTED = 60  # Features in the printed table.
# The false discovery rate that is asked for. The true one is up to 5%: rows out of bag are predicted from each other,
# so a useless feature's rise varies more than its standard error says.
_NOMINAL_RATE = 0.005


@dataclass(frozen=True, repr=False, eq=False)
class Importance(Tabular):
    """The rise in loss when a feature is permuted. From `oob_importance`, that is a tree's loss out of bag.

    `names`, `mean` and `standard_error` are in the order of the columns.
    """

    names: list[str]
    mean: np.ndarray
    standard_error: np.ndarray  # Over the rows, or over their groups if the forest drew groups.
    loss_name: str

    @property
    def is_significant(self) -> np.ndarray:
        """A mask of the features whose rise is beyond noise. On average, at most 5% of those that it marks are not."""
        is_tested = self.standard_error > 0  # Permuting any other feature changed no prediction.
        p_values = ndtr(-self.mean[is_tested] / self.standard_error[is_tested])
        # Benjamini and Hochberg (1995): the k smallest pass, for the largest k whose own is within k / n of the rate.
        ordered = np.sort(p_values)
        passes = ordered * len(ordered) <= _NOMINAL_RATE * np.arange(1, len(ordered) + 1)
        mask = self.mean > 0
        mask[is_tested] = p_values <= ordered[passes].max(initial=-1)
        return mask

    def to_dict(self) -> dict[str, Any]:
        """The columns, for building a frame."""
        return {"name": self.names, "mean": self.mean, "standard_error": self.standard_error}

    def _order(self, max_features: int) -> np.ndarray:
        """The indices of the most important features, in descending order of importance."""
        return np.argsort(-self.mean, kind="stable")[:max_features]

    def _tables(self) -> list[TextTable]:
        rows = [
            [one_line(self.names[i]), format_number(self.mean[i], 3), format_number(self.standard_error[i], 2)]
            for i in self._order(_MAX_PRINTED)
        ]
        header = ["feature", f"rise in {self.loss_name}", "std. error"]
        return [TextTable(header, rows, n_left=1, footer=more_rows(len(self.names) - len(rows)))]

    def plot(self, ax: "Axes | None" = None, max_features: int = 20) -> "Axes":
        """Bars, with two standard errors each way. They are blue where `is_significant`, and else grey."""
        from forestkit.inspection.plots.canvas import chart_axes, literal_text

        order = self._order(max_features)
        ax = chart_axes(ax, height=1 + 0.28 * len(order))
        means = self.mean[order]
        margins = 2 * self.standard_error[order]
        colours = np.where(self.is_significant[order], BLUE, GREY)
        ax.barh(range(len(order)), means, xerr=margins, color=colours, ecolor=INK, height=0.7)
        ax.set_yticks(range(len(order)), [shorten(self.names[i]) for i in order], **literal_text())
        ax.set(xlabel=f"rise in {self.loss_name} when permuted, ± 2 s.e.", ylim=(len(order) - 0.4, -0.6))
        ax.locator_params("x", nbins=6)
        return ax


def group_features(feature_groups: Any, schema: Schema) -> tuple[list[str], np.ndarray]:
    """The groups' names, in the order of their first columns, and the index of each column's group.

    A column that `feature_groups` does not list is a group by itself.
    """
    n_columns = len(schema.columns)
    first_columns = np.arange(n_columns)  # By column: the first column of its group.
    names = {index: schema.name_of(index) for index in range(n_columns)}
    listed: set[int] = set()
    named = (
        feature_groups.items()
        if isinstance(feature_groups, Mapping)
        else ((None, group) for group in feature_groups or ())
    )
    for name, group in named:
        columns = sorted(
            resolve_columns([group] if np.isscalar(group) else group, schema.labels, n_columns, "feature_groups")
        )
        if not columns or listed & set(columns):
            raise ValueError(
                f"In feature_groups, {group!r} is empty or overlaps another group. Give each column one group."
            )
        listed |= set(columns)
        first_columns[columns] = columns[0]
        names[columns[0]] = " + ".join(map(schema.name_of, columns)) if name is None else str(name)
    firsts, groups = np.unique(first_columns, return_inverse=True)
    return [names[first] for first in firsts], groups
