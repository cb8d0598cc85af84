"""What a blended forest is made of."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from forestkit.inspection.formats import format_number
from forestkit.inspection.plots.colours import BLUE, GREY, INK
from forestkit.inspection.tables import Tabular, TextTable
from forestkit.model.losses import POWERS

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class BlendSummary(Tabular):
    """The members of a blend, and its steps. Each loss is that of the rows that a member did not see.

    `members`, `weights`, `n_trees` and `member_losses` have an item for each member that was tried. One without weight
    keeps no trees. `steps` has the loss after each step. The last allows for a new row getting all the trees.
    `loss` names the loss that was fitted, and `loss_name` the one that is shown.
    """

    members: list[str]
    weights: np.ndarray
    n_trees: np.ndarray
    member_losses: np.ndarray
    steps: dict[str, float]
    loss_name: str
    loss: str

    def to_dict(self) -> dict[str, Any]:
        """The members' columns, for building a frame."""
        return {"member": self.members, "weight": self.weights, "n_trees": self.n_trees, "loss": self.member_losses}

    def _tables(self) -> list[TextTable]:
        members = [
            [name, f"{weight:.2f}", f"{n_trees:,}", format_number(loss, 4)]
            for name, weight, n_trees, loss in zip(*self.to_dict().values(), strict=True)
        ]
        losses = list(self.steps.values())
        steps = [
            [step, format_number(loss, 4), f"{loss / before - 1:+.1%}" if 0 < before < np.inf else ""]
            for (step, loss), before in zip(self.steps.items(), [0, *losses], strict=False)
        ]
        tables = (["member", "weight", "trees", self.loss_name], members), (["step", self.loss_name, "change"], steps)
        scale = " on a logarithmic scale" if self.loss in POWERS else ""
        # The headings name the squared error, or the Brier score, which is the same for classes.
        captions = "" if self.loss == "squared_error" else f"Fitted with the loss {self.loss!r}{scale}", ""
        return [TextTable(*table, n_left=1, caption=caption) for table, caption in zip(tables, captions, strict=True)]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each member's loss as a bar, grey if it was dropped, and the calibrated blend's as a line."""
        from forestkit.inspection.plots.canvas import chart_axes

        ax = chart_axes(ax, height=1.2 + 0.32 * len(self.members))
        labels = [f"{name} ({weight:.0%})" for name, weight in zip(self.members, self.weights, strict=True)]
        ax.barh(labels, self.member_losses, color=np.where(self.weights > 0, BLUE, GREY), height=0.7)
        ax.axvline(self.steps["calibrated"], color=INK, linestyle="--")
        ax.set(xlabel=f"{self.loss_name} out of bag; the line is the blend's", ylim=(len(labels) - 0.4, -0.6))
        return ax
