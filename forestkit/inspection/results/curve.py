"""The out-of-bag loss against the number of trees."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from forestkit.inspection.formats import format_number
from forestkit.inspection.plots.colours import BLUE
from forestkit.inspection.tables import Tabular, TextTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIRST_IN_VIEW = 10  # The y limits fit the curve from this many trees on, since its steep start would flatten the rest.


@dataclass(frozen=True, repr=False, eq=False)
class OOBCurve(Tabular):
    """`loss[i]` is that of the first `n_trees[i]` trees, over the rows that any of them left out."""

    n_trees: np.ndarray
    loss: np.ndarray
    loss_name: str

    def to_dict(self) -> dict[str, np.ndarray]:
        """The columns, for building a frame."""
        return {"n_trees": self.n_trees, "loss": self.loss}

    def _tables(self) -> list[TextTable]:
        round_numbers = [digit * 10**power for power in range(7) for digit in (1, 2, 5)]
        shown = [*(n for n in round_numbers if n < len(self.loss)), len(self.loss)]
        rows = [[f"{n:,}", format_number(self.loss[n - 1])] for n in shown]
        return [TextTable(["trees", f"out-of-bag {self.loss_name}"], rows)]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The loss against the number of trees."""
        from forestkit.inspection.plots.canvas import chart_axes

        ax = chart_axes(ax)
        ax.plot(self.n_trees, self.loss, color=BLUE)
        ax.set(xlabel="trees", ylabel=f"out-of-bag {self.loss_name}")
        ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        later = self.loss[_FIRST_IN_VIEW - 1 :]
        if len(later) > 2 * _FIRST_IN_VIEW and (spread := np.ptp(later)) > 0:
            ax.set_ylim(later.min() - spread / 10, later.max() + spread / 10)
        return ax
