"""Which model wins, by how much, and how surely."""

from forestkit.comparison.result import Comparison
from forestkit.comparison.run import compare

__all__ = ["Comparison", "compare"]
