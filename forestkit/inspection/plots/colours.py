"""The colours of nodes, which follow the shown output or else the first. They are light enough for dark text."""

import numpy as np

from forestkit.inspection.trees.view import TreeView

BLUE = "#3f88c5"
ORANGE = "#f08a24"
INK = "#22262a"
GREY = "#8b939b"
_CLASS_COLOURS = [BLUE, ORANGE, "#4fae62", "#d9534f", "#9b72cf", "#a9745b", "#e583c4", "#c2c23a", "#35bfcc", GREY]
_PAPER = np.array([246.0, 246.0, 244.0])  # The RGB colour of a node at strength 0.
_MAX_TINT = 0.8  # How far a node's colour may go from `_PAPER` to its hue. More would hide the dark text.


def _rgb(colour: str) -> np.ndarray:
    return np.array(list(bytes.fromhex(colour[1:])), float)


def class_colours(n_classes: int) -> list[str]:
    return [_CLASS_COLOURS[index % len(_CLASS_COLOURS)] for index in range(n_classes)]


def node_colours(view: TreeView, nodes: list[int], shown: int | None) -> list[str]:
    """A fill colour for each of the nodes.

    Blue is below the root's value or rate and orange is above, so that a rare class shows. With costs, they part at
    the rate at which the decision changes. With over two classes and none `shown`, a node has its predicted class's
    colour, and is paler the less probable that class is.
    """
    outputs = view.outputs
    values = view.values[nodes]
    if shown is not None or outputs.n_values == outputs.n_outputs:
        middle = np.array([[outputs.threshold]]) if outputs.costs is not None and outputs.is_binary else view.values[:1]
        excess = (
            values[:, 0] - middle[0, 0]
            if shown is None
            else (outputs.expand(values) - outputs.expand(middle))[:, shown]
        )
        strength = np.abs(excess) / np.maximum(np.where(excess > 0, excess.max(), -excess.min()), np.finfo(float).tiny)
        hues = np.where(excess[:, None] > 0, _rgb(ORANGE), _rgb(BLUE))
    else:
        predicted = view.outputs.decide(values)[:, 0]
        hues = np.array([_rgb(colour) for colour in class_colours(view.outputs.n_classes[0])])[predicted]
        strength = values[np.arange(len(values)), predicted]
    mixed = _PAPER + (hues - _PAPER) * _MAX_TINT * strength[:, None]
    return ["#" + bytes(colour).hex() for colour in mixed.round().astype(np.uint8)]
