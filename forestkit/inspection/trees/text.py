"""A tree as indented lines, and as one rule for each leaf."""

import html
from dataclasses import dataclass, field
from typing import Any

from forestkit.inspection.tables import NO_FORMULAS, TextTable, more_rows
from forestkit.inspection.trees.view import Node

_MAX_RULES_SHOWN = 200  # In a notebook.
_MAX_INDENT = 40  # Deeper lines give their depth as a number, so that the text's size is linear in the nodes.


def to_text(root: Node, max_depth: int | None) -> str:
    lines = []
    shown = []
    guides = [""] * (_MAX_INDENT + 1)  # By depth: a vertical line while a right sibling is still to come.
    for node in root:
        depth = node.depth
        if max_depth is not None and depth > max_depth:
            continue
        shown.append(node.index)
        is_left = node.view.parents[node.index] == node.index - 1
        level = min(depth, _MAX_INDENT)
        guides[level] = "|   " if is_left else "    "
        connector = "|-- " if is_left else "`-- "
        branch = "".join(guides[1:level]) + connector if depth > 0 else ""
        deep = f"[depth {depth}] " if depth >= _MAX_INDENT else ""
        is_cut_off = depth == max_depth and not node.is_leaf
        cut_off = f" ... {node.view.n_leaves[node.index]:,} leaves" if is_cut_off else ""
        lines.append(f"{branch}{deep}{node.condition}{' ->' if node.is_leaf else ':'} {node.outcome}{cut_off}")
    return _with_notes(lines, root.view.notes(shown))


def _with_notes(lines: list[str], notes: list[str]) -> str:
    return "\n".join([*lines, "", *notes] if notes else lines)


@dataclass(frozen=True)
class Rule:
    """The rows that meet `condition` get `prediction`. `support` is their number in training."""

    condition: str
    support: int
    prediction: Any
    node: Node = field(repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.condition} -> {self.node.outcome}"


class Rules(list[Rule]):
    @property
    def _notes(self) -> list[str]:
        return self[0].node.view.notes(range(len(self[0].node.view.is_leaf))) if self else []

    def __repr__(self) -> str:
        return _with_notes([*map(str, self)], self._notes)

    def _repr_html_(self) -> str:
        rows = [[rule.condition, rule.node.outcome] for rule in self[:_MAX_RULES_SHOWN]]
        table = TextTable(["rule", "outcome"], rows, n_left=2, footer=more_rows(len(self) - len(rows)))
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes)
        return f'<div class="{NO_FORMULAS}">{table.to_html()}{notes}</div>'


def list_rules(root: Node) -> Rules:
    return Rules(Rule(leaf.rule, leaf.n_samples, leaf.prediction, leaf) for leaf in root.leaves())
