"""A binary heap in kernels. The highest priority leaves first and, among equals, the lowest item."""

import numpy as np

from forestkit.compiled.buffers import Records
from forestkit.compiled.jit import helper

HEAP_ENTRY = np.dtype([("priority", "f8"), ("item", "i8")], align=True)


@helper
def _precedes(priority: float, item: int, other: Records) -> bool:
    return priority > other.priority or (priority == other.priority and item < other.item)


@helper
def push(heap: Records, size: int, priority: float, item: int) -> None:
    """Add to a heap that holds `size` entries."""
    place = size
    while place > 0 and _precedes(priority, item, heap[(place - 1) >> 1]):
        heap[place] = heap[(place - 1) >> 1]
        place = (place - 1) >> 1
    heap[place].priority = priority
    heap[place].item = item


@helper
def pop(heap: Records, size: int) -> int:
    """Take the first item from a heap that holds `size` entries."""
    first, last = heap[0].item, heap[size - 1]
    place = 0
    child = 1
    while child < size - 1:
        if child + 1 < size - 1 and _precedes(heap[child + 1].priority, heap[child + 1].item, heap[child]):
            child += 1
        if _precedes(last.priority, last.item, heap[child]):
            break
        heap[place] = heap[child]
        place = child
        child = 2 * child + 1
    heap[place] = last
    return first
