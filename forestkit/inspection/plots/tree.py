"""A tree drawn from left to right, with a line for each leaf.

A branch is as long as its label, and subtrees keep to their own lines, so no text can overlap. Lengths are in points.
"""

from typing import Any

from forestkit.inspection.formats import one_line
from forestkit.inspection.plots.canvas import Axes, literal_text, pyplot
from forestkit.inspection.plots.colours import GREY, INK, class_colours, node_colours
from forestkit.inspection.plots.labels import branch_label, outcome_label, size_label
from forestkit.inspection.view import TreeView

_FONT = 11.0
_LINE = 13.5
_GAP = 8.0
_MARGIN = 10.0
_BOX_HEIGHT = 18.0
_BAR_WIDTH = 70.0
_THICKEST = 4.0
_MAX_BAR_CLASSES = 10


class _Drawing:
    def __init__(self, view: TreeView, ax: Axes, max_leaves: int) -> None:
        self.view, self.ax, self.is_open, self.style = view, ax, view.top(max_leaves), literal_text()
        self.ends = [index for index, is_open in self.is_open.items() if not is_open]
        self.texts: list[Any] = []
        self.width, self.height = 0.0, 0.0

    def write(self, text: str, colour: str = INK, **options: Any) -> tuple[Any, float]:
        """A text that is yet to be placed, and its width."""
        artist = self.ax.text(
            0, 0, text, fontsize=_FONT, color=colour, **{"va": "center_baseline", **self.style, **options}
        )
        self.texts.append(artist)
        return artist, artist.get_window_extent().width * 72 / self.ax.figure.dpi

    def draw(self) -> None:
        view = self.view
        root_label = f"{size_label(view, 0, False)}\n{outcome_label(view, 0)}" if self.is_open[0] else "all rows"
        labels = {index: branch_label(view, index) if index else root_label for index in self.is_open}
        heights = self._stack(labels)
        starts = {0: 0.0}
        stops = {0: 0.0}
        for index, label in labels.items():
            artist, width = self.write(label, va="bottom", linespacing=1.1)
            starts[index] = stops[view.parents[index]] if index else 0.0
            stops[index] = starts[index] + width + 2 * _GAP
            artist.set_position((starts[index] + _GAP, heights[index] - _THICKEST / 2 - 1))

        left = max(stops.values())
        for index in self.is_open:
            xs = [starts[index], stops[index] if self.is_open[index] else left]
            ys = [heights[index]] * 2
            if index:
                xs, ys = [xs[0], *xs], [heights[view.parents[index]], *ys]
            thickness = 0.7 + (_THICKEST - 0.7) * view.weights[index] / view.weights[0]
            self.ax.plot(
                xs, ys, color=GREY, linewidth=thickness, solid_joinstyle="round", solid_capstyle="butt", zorder=1
            )
        self._draw_ends(left, heights)

    def _stack(self, labels: dict[int, str]) -> dict[int, float]:
        """Each node's height. An end has room above it for the tallest label on the way to it."""
        n_lines: dict[int, int] = {}
        heights: dict[int, float] = {}
        for index, label in labels.items():
            is_first_child = index > 0 and self.view.parents[index] == index - 1
            n_lines[index] = max(label.count("\n") + 1, n_lines[index - 1] if is_first_child else 1)
        for index in self.ends:
            heights[index] = self.height = self.height + n_lines[index] * _LINE + _GAP
        for index in reversed(labels):
            if self.is_open[index]:
                heights[index] = (heights[index + 1] + heights[self.view.rights[index]]) / 2
        self.height += _BOX_HEIGHT / 2
        return heights

    def _draw_ends(self, left: float, heights: dict[int, float]) -> None:
        view = self.view
        outcomes = [self.write(outcome_label(view, index), ha="center") for index in self.ends]
        box_width = max(width for _, width in outcomes) + 2 * _GAP
        has_bars = view.outputs.n_outputs == 1 and 2 < view.outputs.n_values <= _MAX_BAR_CLASSES
        right = left + box_width + _GAP + (_BAR_WIDTH + _GAP) * has_bars
        for index, (outcome, _), colour in zip(self.ends, outcomes, node_colours(view, self.ends), strict=True):
            is_cut_off = not view.is_leaf[index]
            self._box(
                left,
                heights[index],
                box_width,
                _BOX_HEIGHT,
                colour,
                edgecolor=GREY,
                linestyle="--" if is_cut_off else "-",
            )
            outcome.set_position((left + box_width / 2, heights[index]))
            size, width = self.write(size_label(view, index, is_cut_off), "#5c646c")
            size.set_position((right, heights[index]))
            self.width = max(self.width, right + width)
            if has_bars:
                self._draw_shares(index, left + box_width + _GAP, heights[index])
        if has_bars:
            self._draw_legend()

    def _draw_shares(self, index: int, left: float, height: float) -> None:
        for share, colour in zip(self.view.values[index], class_colours(self.view.outputs.n_values), strict=True):
            self._box(left, height, share * _BAR_WIDTH, _BOX_HEIGHT / 2, colour)
            left += share * _BAR_WIDTH

    def _draw_legend(self) -> None:
        classes = (self.view.outputs.classes or [])[0]
        left = _GAP
        self.height += 2 * _LINE
        if self.view.is_weighted:
            title, width = self.write("Weighted shares:")
            title.set_position((left, self.height - _LINE / 2))
            left += width + 2 * _GAP
        for label, colour in zip(classes, class_colours(len(classes)), strict=True):
            name, width = self.write(one_line(label))
            if left > _GAP and left + _LINE + width > self.width:
                left = _GAP
                self.height = self.height + 1.5 * _LINE
            self._box(left, self.height - _LINE / 2, _GAP, _GAP, colour)
            name.set_position((left + _LINE, self.height - _LINE / 2))
            self.width, left = max(self.width, left + _LINE + width), left + _LINE + width + 2 * _GAP

    def _box(self, left: float, middle: float, width: float, height: float, colour: str, **options: Any) -> None:
        box = pyplot.Rectangle(
            (left, middle - height / 2), width, height, facecolor=colour, linewidth=0.7, zorder=2, **options
        )
        self.ax.add_patch(box)


def plot_tree(view: TreeView, ax: Axes | None, max_leaves: int) -> Axes:
    """A new figure is as large as the tree. In the caller's axes, the text shrinks to fit."""
    figure = None
    if ax is None:
        figure = pyplot.figure()
        ax = figure.add_axes((0, 0, 1, 1))
    drawing = _Drawing(view, ax, max_leaves)
    drawing.draw()
    width, height = drawing.width + 2 * _MARGIN, drawing.height + 2 * _MARGIN
    if figure is not None:
        figure.set_size_inches(width / 72, height / 72)
    else:
        room = ax.get_window_extent()
        scale = min(room.width / width, room.height / height) * 72 / ax.figure.dpi
        scale = min(scale, 1.5) * 0.95  # Small letters are hinted a little wider.
        for text in drawing.texts:
            text.set_fontsize(_FONT * scale)
        for line in ax.lines:
            line.set_linewidth(line.get_linewidth() * scale)
    ax.set(xlim=(-_MARGIN, width - _MARGIN), ylim=(height - _MARGIN, -_MARGIN))
    ax.set_axis_off()
    return ax
