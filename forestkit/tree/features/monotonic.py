"""Monotonic constraints. A split on a constrained feature gives its children ranges of values that do not overlap."""

from typing import NamedTuple

from forestkit.compiled.buffers import Bytes, Floats
from forestkit.compiled.jit import as_int, helper, optional
from forestkit.compiled.vectors import Vector

_ROUNDING = 1e-14  # Absolute, as targets are scaled to about 1. A value that is exactly on a bound must pass.


class MonotonicConstraints(NamedTuple):
    directions: Bytes  # 1, -1 or 0 for each feature.
    lower: Floats  # By node number (see PENDING_NODE): the lowest value that the node may predict.
    upper: Floats  # By node number: the highest value that the node may predict.
    current: Floats  # The lower and the upper bound of the node being searched.
    child_value: Floats  # Scratch for the value of one child.


class ValueBounds(NamedTuple):
    """One feature's direction, and the range in which both sides' values must lie if the feature is constrained."""

    direction: int
    lower: float
    upper: float


@optional(default=None)
def value_bounds_of(constraints: MonotonicConstraints, feature: int) -> ValueBounds:
    return ValueBounds(as_int(constraints.directions[feature]), constraints.current[0], constraints.current[1])


@optional()
def keeps_bounds(value_bounds: ValueBounds, allowed: Vector, left: Vector, right: Vector) -> Vector:
    """`allowed` without the cuts whose side values, `left` and `right`, break the feature's constraint."""
    inside = (min(left, right) >= value_bounds.lower - _ROUNDING) & (max(left, right) <= value_bounds.upper + _ROUNDING)
    is_monotonic = (right - left) * value_bounds.direction >= -_ROUNDING
    return allowed & ((inside & is_monotonic) | (value_bounds.direction == 0))


@optional()
def enter_bounds(constraints: MonotonicConstraints, values: Floats, node: int) -> None:
    """Make the bounds of the node with this number the current ones, and clip `values[0]` to them."""
    constraints.current[0] = constraints.lower[node]
    constraints.current[1] = constraints.upper[node]
    values[0] = _clip(constraints, node, values[0])


@helper
def _clip(constraints: MonotonicConstraints, node: int, value: float) -> float:
    return min(max(value, constraints.lower[node]), constraints.upper[node])


@helper
def divide_bounds(constraints: MonotonicConstraints, parent: int, left: int, direction: int, middle: float) -> None:
    """Set the bounds of the nodes `left` and `left + 1`: the parent's, divided at `middle` unless `direction` is 0."""
    middle = _clip(constraints, parent, middle)
    for side in range(2):
        toward = direction * (2 * side - 1)
        constraints.lower[left + side] = middle if toward > 0 else constraints.lower[parent]
        constraints.upper[left + side] = middle if toward < 0 else constraints.upper[parent]
