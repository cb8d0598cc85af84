"""Results as tables: plain text in a terminal, and HTML in a notebook."""

import html
from collections.abc import Sequence
from typing import NamedTuple

NO_FORMULAS = "tex2jax_ignore mathjax_ignore"  # The classes that keep a notebook from reading dollar signs as formulas.


class TextTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    n_left: int = 0  # So many columns are aligned left, and the others right.
    caption: str = ""
    footer: str = ""

    def to_text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

        def align(line: Sequence[str]) -> str:
            cells = [cell.ljust(widths[i]) if i < self.n_left else cell.rjust(widths[i]) for i, cell in enumerate(line)]
            return "  ".join(cells).rstrip()

        return "\n".join(filter(None, [self.caption, *map(align, lines), self.footer]))

    def to_html(self) -> str:
        def line(cells: Sequence[str], tag: str) -> str:
            sides = ["left" if i < self.n_left else "right" for i in range(len(cells))]
            pairs = zip(cells, sides, strict=True)
            return "".join(f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>' for cell, side in pairs)

        body = "".join(f"<tr>{line(row, 'td')}</tr>" for row in self.rows)
        caption, footer = (
            "".join(f"<p>{html.escape(line)}</p>" for line in text.splitlines()) for text in (self.caption, self.footer)
        )
        return f"{caption}<table><thead><tr>{line(self.header, 'th')}</tr></thead><tbody>{body}</tbody></table>{footer}"


class Tabular:
    """A result that shows itself as its `_tables`."""

    def _tables(self) -> list[TextTable]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(table.to_text() for table in self._tables())

    def _repr_html_(self) -> str:
        return f'<div class="{NO_FORMULAS}">{"".join(table.to_html() for table in self._tables())}</div>'


def more_rows(n_hidden: int) -> str:
    """A footer for the rows that a table leaves out."""
    return f"... and {n_hidden:,} more" if n_hidden > 0 else ""
