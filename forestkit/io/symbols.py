"""Arithmetic that is written down and not computed, so that an export can follow a link's own formula."""

from collections.abc import Callable
from functools import partialmethod
from typing import Any


class Symbol:
    """An export's term. `write(operator, left, right)` gives the term for `+ - * / **` on two terms or numbers."""

    def __init__(self, term: str, write: Callable[[str, Any, Any], str]) -> None:
        self.term = term
        self._write = write

    def _apply(self, operator: str, step: int, other: Symbol | float) -> Symbol:
        operands = self.term, other.term if isinstance(other, Symbol) else float(other)
        return Symbol(self._write(operator, *operands[::step]), self._write)

    __add__, __radd__ = partialmethod(_apply, "+", 1), partialmethod(_apply, "+", -1)
    __sub__, __rsub__ = partialmethod(_apply, "-", 1), partialmethod(_apply, "-", -1)
    __mul__, __rmul__ = partialmethod(_apply, "*", 1), partialmethod(_apply, "*", -1)
    __truediv__, __rtruediv__ = partialmethod(_apply, "/", 1), partialmethod(_apply, "/", -1)
    __pow__, __rpow__ = partialmethod(_apply, "**", 1), partialmethod(_apply, "**", -1)
