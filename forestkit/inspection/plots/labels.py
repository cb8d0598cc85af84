"""The short texts of a drawn tree."""

import textwrap

from forestkit.inspection.formats import one_line
from forestkit.inspection.view import TreeView

_LINE_LENGTH = 34
_MAX_LEVELS = 8


def branch_label(view: TreeView, index: int) -> str:
    """On two lines if fewer levels make it fit. Names and thresholds are never cut."""
    condition = view.last_condition(index)
    for max_levels in range(_MAX_LEVELS, 0, -1):
        text = view.describe(condition, max_levels)
        lines = textwrap.wrap(text, _LINE_LENGTH, break_long_words=False, break_on_hyphens=False)
        if len(lines) <= 2:
            break
    return "\n".join(lines).replace("\N{NO-BREAK SPACE}", " ")


def outcome_label(view: TreeView, index: int) -> str:
    """Of two classes always the second's rate, which can be compared between nodes."""
    outputs = view.outputs
    if outputs.classes is not None and outputs.n_classes == [2]:
        return f"{view.describe_share(view.values[index, 0])} {one_line(outputs.classes[0][1])}"
    return textwrap.shorten(view.describe_value(index), 2 * _LINE_LENGTH, placeholder=" …")


def size_label(view: TreeView, index: int, is_cut_off: bool) -> str:
    return (
        view.describe_size(index, 1 if view.outputs.n_classes == [2] else None)
        + f" … {view.n_leaves[index]:,} leaves" * is_cut_off
    )
