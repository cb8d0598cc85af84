"""The short texts of a drawn tree."""

import textwrap
from collections.abc import Iterable

from forestkit.inspection.trees.view import TreeView

_LINE_LENGTH = 34  # In characters.
_NOTE_LENGTH = 80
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


def note_lines(view: TreeView, nodes: Iterable[int]) -> list[str]:
    """The footnotes for a picture of these nodes."""
    wrapper = textwrap.TextWrapper(_NOTE_LENGTH, subsequent_indent="    ", break_on_hyphens=False)
    return [line for note in view.notes(nodes) for line in wrapper.wrap(note)]


def outcome_label(view: TreeView, index: int, shown: int | None) -> str:
    """A node's prediction. `shown` is the view's `shown_column`, the same in every node for comparing them."""
    text = view.describe_value(index, shown)
    return textwrap.shorten(text, 2 * _LINE_LENGTH, placeholder=" …") if shown is None else text


def size_label(view: TreeView, index: int, shown: int | None, is_cut_off: bool) -> str:
    """A node's number of rows and, if its subtree is not drawn, of leaves."""
    size = view.describe_size(index, shown)
    return f"{size} … {view.n_leaves[index]:,} leaves" if is_cut_off else size
