"""Monotonic constraints. A split on a constrained feature gives its children ranges of values that do not overlap."""

from typing import NamedTuple

from forestkit.compiled.buffers import Bytes, Floats
from forestkit.compiled.jit import as_int, helper, optional
from forestkit.compiled.vectors import Vector

_ROUNDING = 1e-14  # Values are near 1, and a side whose value is exactly on a bound must not be refused.


class Constraints(NamedTuple):
    directions: Bytes  # 1, -1 or 0 for each feature.
    lower: Floats  # The range of each node.
    upper: Floats


class Corridor(NamedTuple):
    direction: int
    lower: float
    upper: float


@optional()
def corridor_of(constraints: Constraints, otherwise: None, node: int, feature: int) -> Corridor:
    return Corridor(as_int(constraints.directions[feature]), constraints.lower[node], constraints.upper[node])


@optional()
def keeps_to(corridor: Corridor, allowed: Vector, left: Vector, right: Vector) -> Vector:
    inside = (min(left, right) >= corridor.lower - _ROUNDING) & (max(left, right) <= corridor.upper + _ROUNDING)
    return allowed & ((inside & ((right - left) * corridor.direction >= -_ROUNDING)) | (corridor.direction == 0))


@helper
def clip(constraints: Constraints, node: int, value: float) -> float:
    return min(max(value, constraints.lower[node]), constraints.upper[node])


@helper
def divide_range(constraints: Constraints, parent: int, left: int, direction: int, middle: float) -> None:
    for side in range(2):
        toward = direction * (2 * side - 1)
        constraints.lower[left + side] = middle if toward > 0 else constraints.lower[parent]
        constraints.upper[left + side] = middle if toward < 0 else constraints.upper[parent]
