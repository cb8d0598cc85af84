"""A tree in Graphviz's DOT language."""

from forestkit.inspection.plots.colours import GREY, node_colours
from forestkit.inspection.plots.labels import branch_label, note_lines, outcome_label, size_label
from forestkit.inspection.trees.view import TreeView

# Graphviz reads backslash escapes and HTML entities in a quoted label.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})


def _quote(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


def to_dot(view: TreeView, max_leaves: int | None, shown: int | None) -> str:
    is_open = view.top_nodes(max_leaves)
    lines = [
        "digraph tree {",
        "  graph [rankdir=LR, nodesep=0.15, ranksep=0.25, ordering=out];",
        f'  node [shape=box, style="filled,rounded", color="{GREY}", fontname="Helvetica", fontsize=11];',
        f'  edge [color="{GREY}", arrowsize=0.6, fontname="Helvetica", fontsize=10];',
    ]
    for index, colour in zip(is_open, node_colours(view, list(is_open), shown), strict=True):
        is_cut_off = not (is_open[index] or view.is_leaf[index])
        label = _quote(f"{outcome_label(view, index, shown)}\n{size_label(view, index, shown, is_cut_off)}")
        style = ', style="filled,rounded,dashed"' if is_cut_off else ""
        lines.append(f'  {index} [label={label}, fillcolor="{colour}"{style}];')
        if index:
            lines.append(f"  {view.parents[index]} -> {index} [label={_quote(branch_label(view, index))}];")
    if notes := note_lines(view, is_open):
        label = "".join(f"{line.translate(_ESCAPES)}\\l" for line in ["", *notes])  # \l ends a line that is set left.
        lines.append(f'  graph [label="{label}", labeljust=l, fontname="Helvetica", fontsize=10];')
    return "\n".join([*lines, "}"]) + "\n"
