"""A tree drawn from left to right, with a line for each leaf.

A branch is as long as its label, and subtrees keep to their own lines, so no text can overlap. Lengths are in points.
"""

from typing import Any

from forestkit.inspection.formats import one_line
from forestkit.inspection.plots.canvas import Axes, literal_text, pyplot
from forestkit.inspection.plots.colours import GREY, INK, class_colours, node_colours
from forestkit.inspection.plots.labels import branch_label, note_lines, outcome_label, size_label
from forestkit.inspection.trees.view import TreeView

_FONT_SIZE = 11.0
_LINE_HEIGHT = 13.5
_PADDING = 8.0
_MARGIN = 10.0
_BOX_HEIGHT = 18.0
_BAR_WIDTH = 70.0
# A branch's thickness grows with its node's weight, between these two.
_MIN_THICKNESS = 0.7
_MAX_THICKNESS = 4.0
_MAX_BAR_CLASSES = 10  # With more classes the colours repeat, so no bars of probabilities are drawn.
_MUTED = "#5c646c"
_POINTS_PER_INCH = 72
_MAX_SCALE = 1.5  # How much a small tree may be enlarged to fill the caller's axes.


class _Drawing:
    def __init__(self, view: TreeView, ax: Axes, max_leaves: int, shown: int | None) -> None:
        self.shown = shown
        self.view = view
        self.ax = ax
        self.is_open = view.top_nodes(max_leaves)
        self.style = literal_text()
        # The nodes that are drawn as boxes: leaves, and splits whose subtrees are cut off.
        self.ends = [index for index, is_open in self.is_open.items() if not is_open]
        self.texts: list[Any] = []
        self.width, self.height = 0.0, 0.0

    def write(self, text: str, colour: str = INK, **options: Any) -> tuple[Any, float]:
        """Add a text at the origin, for the caller to move. Returns its artist and its width."""
        options = {"va": "center_baseline", **self.style, **options}
        artist = self.ax.text(0, 0, text, fontsize=_FONT_SIZE, color=colour, **options)
        self.texts.append(artist)
        return artist, artist.get_window_extent().width * _POINTS_PER_INCH / self.ax.figure.dpi

    def draw(self) -> None:
        view = self.view
        root_label = (
            f"{size_label(view, 0, self.shown, False)}\n{outcome_label(view, 0, self.shown)}"
            if self.is_open[0]
            else "all rows"
        )
        labels = {index: branch_label(view, index) if index else root_label for index in self.is_open}
        heights = self._stack(labels)
        starts = {0: 0.0}
        stops = {0: 0.0}
        for index, label in labels.items():
            artist, width = self.write(label, va="bottom", linespacing=1.1)
            starts[index] = stops[view.parents[index]] if index else 0.0
            stops[index] = starts[index] + width + 2 * _PADDING
            artist.set_position((starts[index] + _PADDING, heights[index] - _MAX_THICKNESS / 2 - 1))

        left = max(stops.values())
        for index in self.is_open:
            xs = [starts[index], stops[index] if self.is_open[index] else left]
            ys = [heights[index]] * 2
            if index:
                xs, ys = [xs[0], *xs], [heights[view.parents[index]], *ys]
            thickness = _MIN_THICKNESS + (_MAX_THICKNESS - _MIN_THICKNESS) * view.weights[index] / view.weights[0]
            self.ax.plot(
                xs, ys, color=GREY, linewidth=thickness, solid_joinstyle="round", solid_capstyle="butt", zorder=1
            )
        self._draw_ends(left, heights)
        self._draw_notes()

    def _stack(self, labels: dict[int, str]) -> dict[int, float]:
        """Each node's y, measured downwards. An end leaves space above it for the tallest label on its way."""
        n_lines: dict[int, int] = {}
        heights: dict[int, float] = {}
        for index, label in labels.items():
            is_first_child = index > 0 and self.view.parents[index] == index - 1
            n_lines[index] = max(label.count("\n") + 1, n_lines[index - 1] if is_first_child else 1)
        for index in self.ends:
            heights[index] = self.height = self.height + n_lines[index] * _LINE_HEIGHT + _PADDING
        for index in reversed(labels):
            if self.is_open[index]:
                heights[index] = (heights[index + 1] + heights[self.view.rights[index]]) / 2
        self.height += _BOX_HEIGHT / 2
        return heights

    def _draw_ends(self, left: float, heights: dict[int, float]) -> None:
        view = self.view
        outcomes = [self.write(outcome_label(view, index, self.shown), ha="center") for index in self.ends]
        box_width = max(width for _, width in outcomes) + 2 * _PADDING
        has_bars = view.outputs.n_outputs == 1 and 2 < view.outputs.n_values <= _MAX_BAR_CLASSES
        right = left + box_width + _PADDING + (_BAR_WIDTH + _PADDING if has_bars else 0.0)
        for index, (outcome, _), colour in zip(
            self.ends, outcomes, node_colours(view, self.ends, self.shown), strict=True
        ):
            is_cut_off = not view.is_leaf[index]
            linestyle = "--" if is_cut_off else "-"
            self._box(left, heights[index], box_width, _BOX_HEIGHT, colour, edgecolor=GREY, linestyle=linestyle)
            outcome.set_position((left + box_width / 2, heights[index]))
            size, width = self.write(size_label(view, index, self.shown, is_cut_off), _MUTED)
            size.set_position((right, heights[index]))
            self.width = max(self.width, right + width)
            if has_bars:
                self._draw_probabilities(index, left + box_width + _PADDING, heights[index])
        if has_bars:
            self._draw_legend()

    def _draw_probabilities(self, index: int, left: float, height: float) -> None:
        for probability, colour in zip(self.view.values[index], class_colours(self.view.outputs.n_values), strict=True):
            self._box(left, height, probability * _BAR_WIDTH, _BOX_HEIGHT / 2, colour)
            left += probability * _BAR_WIDTH

    def _draw_legend(self) -> None:
        classes = self.view.outputs.classes_by_output[0]
        left = _PADDING
        self.height += 2 * _LINE_HEIGHT
        if self.view.is_weighted:
            title, width = self.write("Weighted shares:")
            title.set_position((left, self.height - _LINE_HEIGHT / 2))
            left += width + 2 * _PADDING
        for label, colour in zip(classes, class_colours(len(classes)), strict=True):
            name, width = self.write(one_line(label))
            if left > _PADDING and left + _LINE_HEIGHT + width > self.width:
                left = _PADDING
                self.height = self.height + 1.5 * _LINE_HEIGHT
            self._box(left, self.height - _LINE_HEIGHT / 2, _PADDING, _PADDING, colour)
            name.set_position((left + _LINE_HEIGHT, self.height - _LINE_HEIGHT / 2))
            right = left + _LINE_HEIGHT + width
            self.width = max(self.width, right)
            left = right + 2 * _PADDING

    def _draw_notes(self) -> None:
        for number, line in enumerate(note_lines(self.view, self.is_open)):
            self.height += _LINE_HEIGHT * (1 if number else 2)
            note, width = self.write(line, _MUTED)
            note.set_position((_PADDING, self.height - _LINE_HEIGHT / 2))
            self.width = max(self.width, _PADDING + width)

    def _box(self, left: float, middle: float, width: float, height: float, colour: str, **options: Any) -> None:
        box = pyplot.Rectangle(
            (left, middle - height / 2), width, height, facecolor=colour, linewidth=0.7, zorder=2, **options
        )
        self.ax.add_patch(box)


def plot_tree(view: TreeView, ax: Axes | None, max_leaves: int, shown: int | None, fits_figure: bool = False) -> Axes:
    """Draw a tree. A new figure, or any with `fits_figure`, is made as large as the tree. Else the text is scaled."""
    fits_figure |= ax is None
    if ax is None:
        ax = pyplot.figure().add_axes((0, 0, 1, 1))
    drawing = _Drawing(view, ax, max_leaves, shown)
    drawing.draw()
    width, height = drawing.width + 2 * _MARGIN, drawing.height + 2 * _MARGIN
    if fits_figure:
        ax.figure.canvas.figure.set_size_inches(width / _POINTS_PER_INCH, height / _POINTS_PER_INCH)
    else:
        extent = ax.get_window_extent()
        scale = min(extent.width / width, extent.height / height) * _POINTS_PER_INCH / ax.figure.dpi
        scale = min(scale, _MAX_SCALE) * 0.95  # Small letters are hinted a little wider.
        for text in drawing.texts:
            text.set_fontsize(_FONT_SIZE * scale)
        for line in ax.lines:
            line.set_linewidth(line.get_linewidth() * scale)
    ax.set(xlim=(-_MARGIN, width - _MARGIN), ylim=(height - _MARGIN, -_MARGIN))
    ax.set_axis_off()
    return ax
