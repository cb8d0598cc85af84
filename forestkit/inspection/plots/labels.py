"""The short texts of a drawn tree."""

import textwrap

from forestkit.inspection.formats import one_line
from forestkit.inspection.view import TreeView

_LINE_LENGTH = 34  # In characters.
_MAX_LEVELS = 8  # A label lists this many levels of a category, and counts the rest.


def branch_label(view: TreeView, index: int) -> str:
    """The condition that leads to a node, with fewer levels listed if that makes it fit two lines.

    Names and thresholds are never cut.
    """
    condition = view.last_condition(index)
    for max_levels in range(_MAX_LEVELS, 0, -1):
        text = view.describe(condition, max_levels)
        lines = textwrap.wrap(text, _LINE_LENGTH, break_long_words=False, break_on_hyphens=False)
        if len(lines) <= 2:
            break
    return "\n".join(lines).replace("\N{NO-BREAK SPACE}", " ")


def outcome_label(view: TreeView, index: int) -> str:
    """A node's prediction. With two classes it is always the second class's rate, so that nodes can be compared."""
    outputs = view.outputs
    if outputs.classes is not None and outputs.n_classes == [2]:
        return f"{view.describe_probability(view.values[index, 0])} {one_line(outputs.classes[0][1])}"
    return textwrap.shorten(view.describe_value(index), 2 * _LINE_LENGTH, placeholder=" …")


def size_label(view: TreeView, index: int, is_cut_off: bool) -> str:
    """A node's number of rows and, if its subtree is not drawn, of leaves."""
    size = view.describe_size(index, shown_class=1 if view.outputs.n_classes == [2] else None)
    return f"{size} … {view.n_leaves[index]:,} leaves" if is_cut_off else size
