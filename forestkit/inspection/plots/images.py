"""Plots as images for HTML. They are drawn without pyplot, so no window opens and no notebook shows them twice."""

import base64
import io
from collections.abc import Callable
from typing import NamedTuple

from forestkit.inspection.plots.canvas import Axes, pyplot
from forestkit.inspection.plots.tree import plot_tree
from forestkit.inspection.trees.view import TreeView

_PIXELS_PER_INCH = 96


class Image(NamedTuple):
    source: str  # A data URI of an SVG whose letters are outlines, so it needs no font and holds no user's text.
    width: int  # In pixels.


def _image_of(ax: Axes) -> Image:
    figure = ax.figure.canvas.figure
    svg = io.BytesIO()
    with pyplot.rc_context({"svg.fonttype": "path", "svg.hashsalt": "forestkit", "savefig.bbox": "standard"}):
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    width = round(figure.get_figwidth() * _PIXELS_PER_INCH)
    return Image(f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}", width)


def chart_image(draw: Callable[[Axes], Axes], width: float, height: float) -> Image:
    """The size is in inches."""
    return _image_of(draw(pyplot.Figure((width, height), layout="constrained").add_subplot()))


def tree_image(view: TreeView, max_leaves: int) -> Image:
    ax = pyplot.Figure().add_axes((0, 0, 1, 1))
    return _image_of(plot_tree(view, ax, max_leaves, view.shown_column(None), fits_figure=True))
