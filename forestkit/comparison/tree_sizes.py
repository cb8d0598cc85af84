"""How large a tree must be to come near the forest."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from forestkit.comparison.inputs import Rows
from forestkit.data.targets.outputs import Outputs
from forestkit.inspection.plots.colours import BLUE, GREY, ORANGE
from forestkit.inspection.tables import Tabular, TextTable
from forestkit.model.losses import loss_name, make_loss_targets
from forestkit.model.model import Model
from forestkit.model.trees.prune import prune_at, pruning_path
from forestkit.model.trees.tree_set import TreeSet

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ENOUGH = 0.02  # A tree whose share is within this of the best tree's is large enough.
_N_SMALLEST_TOLD = 3


@dataclass(frozen=True, repr=False, eq=False)
class TreeSizes(Tabular):
    """`share[i]` is how much of the forest's gain over a constant a tree of up to `n_leaves[i]` leaves reaches.

    The gain is in `loss_name`, the squared error or the Brier score. The shares are NaN if the forest gains nothing,
    and `is_gain_clear` is False if its gain could be noise.
    """

    n_leaves: np.ndarray
    share: np.ndarray
    loss_name: str
    is_gain_clear: bool

    @property
    def enough(self) -> int:
        """The fewest leaves that come within two points of the best share. It is 1 if no share is above zero."""
        best = self.share.max()
        return int(self.n_leaves[np.argmax(self.share >= best - _ENOUGH)]) if best > 0 else 1

    @property
    def sentence(self) -> str:
        """The answer in words."""
        if np.isnan(self.share).any():
            return "The forest does no better than a constant, so no size of tree is advised."
        doubt = "" if self.is_gain_clear else ", which could be noise"
        if self.enough == 1:
            return f"No tree reaches any of the forest's gain over a constant{doubt}."
        pairs = [(n, share) for n, share in zip(self.n_leaves, self.share, strict=True) if n <= self.enough]
        told = dict([*pairs[:_N_SMALLEST_TOLD], pairs[-1]])
        *others, last = (f"{share:.0%} with {n:,}{' leaves' if n == 2 else ''}" for n, share in told.items())
        listed = f"{', '.join(others)} and {last}" if others else last
        beyond = " More leaves add little." if self.enough < self.n_leaves[-1] else ""
        return f"Of the forest's gain over a constant{doubt}, a tree reaches {listed}.{beyond}"

    def to_dict(self) -> dict[str, np.ndarray]:
        """The columns, for building a frame."""
        return {"n_leaves": self.n_leaves, "share": self.share}

    def _tables(self) -> list[TextTable]:
        pairs = zip(self.n_leaves, self.share, strict=True)
        rows = [[f"{n:,}", f"{share:.0%}"] for n, share in pairs if share == share]
        return [TextTable(["leaves", f"share of the forest's gain in {self.loss_name}"], rows, footer=self.sentence)]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The share against the number of leaves."""
        from forestkit.inspection.plots.canvas import chart_axes

        ax = chart_axes(ax)
        positions = np.arange(len(self.n_leaves))
        for level, name in ((100, "forest"), (0, "constant")):
            ax.axhline(level, color=GREY, linewidth=0.8)
            ax.text(1.01, level, name, color=GREY, va="center", transform=ax.get_yaxis_transform())
        ax.plot(positions, 100 * self.share, "o-", color=BLUE)
        is_enough = self.n_leaves == self.enough
        ax.plot(positions[is_enough], 100 * self.share[is_enough], "o", color=ORANGE, markersize=9)
        step = 1 + len(positions) // 12
        ax.set_xticks(positions[::step], [f"{n:,}" for n in self.n_leaves[::step]])
        ax.set(xlabel="leaves of the tree", ylabel=f"% of the forest's gain in {self.loss_name}")
        ax.set_ylim(bottom=max(ax.get_ylim()[0], -50))  # A full tree can be far worse than a constant.
        return ax


def losses_by_size(model: Model, testing: Rows, outputs: Outputs) -> list[float]:
    """The test losses of a full tree that is pruned to at most 2, 4, 8 and more leaves. `outputs` has all classes."""
    (tree,) = model.tree_set.trees
    matrix, y = model.schema.encode(testing.X, "the tree"), testing.y
    path = pruning_path(tree)
    if outputs.classes is not None:
        y = np.searchsorted(outputs.classes[0], y)
        known = np.searchsorted(outputs.classes[0], model.outputs.classes_by_output[0])
    losses = []
    for power in range(max(int(path.n_leaves[0] - 1).bit_length(), 1), 0, -1):
        tree = prune_at(tree, path.alphas[np.argmax(path.n_leaves <= 2**power)])
        values = replace(model, tree_set=TreeSet([tree])).values(matrix, 1)
        if outputs.classes is None:
            row_losses = np.square(y - values[:, 0])
        else:  # A fold's training rows may lack a class.
            probabilities = np.zeros((len(y), len(outputs.names)))
            probabilities[:, known] = model.outputs.expand(values)
            values = probabilities[:, -1:] if outputs.is_binary else probabilities
            row_losses = make_loss_targets(y[:, None], None, outputs).row_losses(values)
        losses.append(float(np.average(row_losses, weights=testing.weights)))
    return losses[::-1]


def make_tree_sizes(
    by_fold: list[list[float]], constant: np.ndarray, forest: np.ndarray, outputs: Outputs, is_gain_clear: bool
) -> TreeSizes:
    """From each fold's `losses_by_size`, and its losses of the constant and the forest."""
    n_sizes = max(map(len, by_fold))
    losses = np.mean([np.pad(own, (0, n_sizes - len(own)), "edge") for own in by_fold], axis=0)
    gain = constant.mean() - forest.mean()
    share = (constant.mean() - losses) / (gain if gain > 0 else np.nan)
    return TreeSizes(2 ** np.arange(1, n_sizes + 1), share, loss_name(outputs), is_gain_clear)
