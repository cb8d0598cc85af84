"""Monotonic constraints. A split on a constrained feature gives its children ranges of values that do not overlap."""

from typing import NamedTuple

from forestkit.compiled.buffers import Bytes, Floats
from forestkit.compiled.jit import as_int, helper, optional
from forestkit.compiled.vectors import Vector

_ROUNDING = 1e-14  # Values are near 1, and a side whose value is exactly on a bound must not be refused.


class Constraints(NamedTuple):
    directions: Bytes  # 1, -1 or 0 for each feature.
    lower: Floats  # The range of each node, by the number of its bud.
    upper: Floats
    current: Floats  # The range of the node at hand, and room for a value.


class Corridor(NamedTuple):
    direction: int
    lower: float
    upper: float


@optional()
def corridor_of(constraints: Constraints, otherwise: None, feature: int) -> Corridor:
    return Corridor(as_int(constraints.directions[feature]), constraints.current[0], constraints.current[1])


@optional()
def keeps_to(corridor: Corridor, allowed: Vector, left: Vector, right: Vector) -> Vector:
    inside = (min(left, right) >= corridor.lower - _ROUNDING) & (max(left, right) <= corridor.upper + _ROUNDING)
    return allowed & ((inside & ((right - left) * corridor.direction >= -_ROUNDING)) | (corridor.direction == 0))


@optional()
def enter_range(constraints: Constraints, values: Floats, node: int) -> None:
    """Make this node the one at hand, and bring its value into its range."""
    constraints.current[0], constraints.current[1] = constraints.lower[node], constraints.upper[node]
    values[0] = _clip(constraints, node, values[0])


@helper
def _clip(constraints: Constraints, node: int, value: float) -> float:
    return min(max(value, constraints.lower[node]), constraints.upper[node])


@helper
def divide_range(constraints: Constraints, parent: int, left: int, direction: int, middle: float) -> None:
    middle = _clip(constraints, parent, middle)
    for side in range(2):
        toward = direction * (2 * side - 1)
        constraints.lower[left + side] = middle if toward > 0 else constraints.lower[parent]
        constraints.upper[left + side] = middle if toward < 0 else constraints.upper[parent]
