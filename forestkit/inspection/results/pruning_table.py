"""The result of pruning by cross-validation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from forestkit.inspection.formats import format_number
from forestkit.inspection.plots.colours import BLUE, GREY, ORANGE
from forestkit.inspection.tables import Tabular, TextTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_PRINTED = 20


@dataclass(frozen=True, repr=False, eq=False)
class PruningTable(Tabular):
    """One row for each subtree on the pruning path, from the whole tree to its root.

    The columns are `alpha`, `n_leaves`, `train_loss`, `cv_loss` and `standard_error`. `best` is the row with the lowest
    cross-validated loss, and `chosen` that of the fitted tree.
    """

    alpha: np.ndarray
    n_leaves: np.ndarray
    train_loss: np.ndarray
    cv_loss: np.ndarray
    standard_error: np.ndarray
    loss_name: str
    best: int
    chosen: int

    def __len__(self) -> int:
        return len(self.alpha)

    def to_dict(self) -> dict[str, np.ndarray]:
        """The columns, for building a frame."""
        return {name: getattr(self, name) for name in ("alpha", "n_leaves", "train_loss", "cv_loss", "standard_error")}

    def _tables(self) -> list[TextTable]:
        # A long path shows its small trees closely and its large ones sparsely.
        spaced = len(self) - np.geomspace(1, len(self), _MAX_PRINTED).round().astype(int)
        shown = range(len(self)) if len(self) <= _MAX_PRINTED else sorted({*spaced, self.best, self.chosen})
        marks = {self.best: "lowest", self.chosen: "chosen"}
        rows = [
            [*(format_number(column[row]) for column in self.to_dict().values()), marks.get(row, "")] for row in shown
        ]
        header = ["alpha", "leaves", "training loss", "CV loss", "std. error", ""]
        omission = f" {len(shown)} of {len(self):,} rows are shown." if len(shown) < len(self) else ""
        return [TextTable(header, rows, footer=f"The loss is the {self.loss_name}.{omission}")]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Both losses against the number of leaves."""
        from forestkit.inspection.plots.canvas import chart_axes

        ax = chart_axes(ax)
        leaves = self.n_leaves
        loss = self.cv_loss
        ax.plot(leaves, self.train_loss, color=GREY, label="training")
        ax.plot(leaves, loss, color=BLUE, label="cross-validated, ± 1 standard error")
        ax.fill_between(
            leaves, loss - self.standard_error, loss + self.standard_error, color=BLUE, alpha=0.2, linewidth=0
        )
        n_chosen = leaves[self.chosen]
        ax.plot(
            n_chosen,
            loss[self.chosen],
            "o",
            color=ORANGE,
            label=f"chosen: {n_chosen:,} {'leaf' if n_chosen == 1 else 'leaves'}",
        )
        ax.set(xscale="log", xlabel="leaves", ylabel=self.loss_name)
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.tick_params(axis="x", which="minor", labelbottom=False)
        ax.legend(frameon=False)
        return ax
