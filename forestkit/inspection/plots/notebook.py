"""A fitted tree as a notebook shows it."""

import html
from importlib.util import find_spec

from forestkit.inspection.tables import NO_FORMULAS
from forestkit.inspection.trees.text import to_text
from forestkit.inspection.trees.view import Node, TreeView

_MAX_LEAVES = 20
_MAX_DEPTH = 4


def tree_html(view: TreeView, title: str) -> str:
    """A picture of the top of the tree or, without matplotlib, its text."""
    if find_spec("matplotlib"):
        from forestkit.inspection.plots.images import tree_image

        image = tree_image(view, _MAX_LEAVES)
        body = f'<img src="{image.source}" width="{image.width}" alt="The tree" style="max-width:100%">'
    else:
        body = f"<pre>{html.escape(to_text(Node(view, 0), _MAX_DEPTH))}</pre>"
    return f'<div class="{NO_FORMULAS}"><pre>{html.escape(title)}</pre>{body}</div>'
