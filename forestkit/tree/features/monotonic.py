"""Monotonic constraints. A split on a constrained feature gives its children ranges of values that do not overlap."""

from typing import NamedTuple

from forestkit.compiled.buffers import Bytes, Floats
from forestkit.compiled.jit import as_int, helper, optional
from forestkit.compiled.vectors import Vector

_ROUNDING = 1e-14  # Values are near 1, and a side whose value is exactly on a bound must not be refused.


class MonotonicConstraints(NamedTuple):
    directions: Bytes  # 1, -1 or 0 for each feature.
    lower: Floats  # The range of each node, by the number of its bud.
    upper: Floats
    current: Floats  # The range of the node at hand, and room for a value.


class ValueBounds(NamedTuple):
    direction: int
    lower: float
    upper: float


@optional()
def value_bounds_of(constraints: MonotonicConstraints, otherwise: None, feature: int) -> ValueBounds:
    return ValueBounds(as_int(constraints.directions[feature]), constraints.current[0], constraints.current[1])


@optional()
def keeps_bounds(value_bounds: ValueBounds, allowed: Vector, left: Vector, right: Vector) -> Vector:
    inside = (min(left, right) >= value_bounds.lower - _ROUNDING) & (max(left, right) <= value_bounds.upper + _ROUNDING)
    return allowed & (
        (inside & ((right - left) * value_bounds.direction >= -_ROUNDING)) | (value_bounds.direction == 0)
    )


@optional()
def enter_bounds(constraints: MonotonicConstraints, values: Floats, node: int) -> None:
    """Make this node the one at hand, and bring its value into its range."""
    constraints.current[0] = constraints.lower[node]
    constraints.current[1] = constraints.upper[node]
    values[0] = _clip(constraints, node, values[0])


@helper
def _clip(constraints: MonotonicConstraints, node: int, value: float) -> float:
    return min(max(value, constraints.lower[node]), constraints.upper[node])


@helper
def divide_bounds(constraints: MonotonicConstraints, parent: int, left: int, direction: int, middle: float) -> None:
    middle = _clip(constraints, parent, middle)
    for side in range(2):
        toward = direction * (2 * side - 1)
        constraints.lower[left + side] = middle if toward > 0 else constraints.lower[parent]
        constraints.upper[left + side] = middle if toward < 0 else constraints.upper[parent]
