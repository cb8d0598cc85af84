"""A binary heap for kernels. The highest priority is popped first and, among equal priorities, the lowest item."""

import numpy as np

from forestkit.compiled.buffers import Records
from forestkit.compiled.jit import helper

HEAP_ENTRY = np.dtype([("priority", "f8"), ("item", "i8")], align=True)


@helper
def _precedes(priority: float, item: int, other: Records) -> bool:
    return priority > other.priority or (priority == other.priority and item < other.item)


@helper
def push(heap: Records, size: int, priority: float, item: int) -> None:
    """Add an entry to a heap that holds `size` entries. The caller keeps the size, and increments it."""
    index = size
    while index > 0 and _precedes(priority, item, heap[(index - 1) >> 1]):
        heap[index] = heap[(index - 1) >> 1]
        index = (index - 1) >> 1
    heap[index].priority = priority
    heap[index].item = item


@helper
def pop(heap: Records, size: int) -> int:
    """Remove and return the first item of a heap that holds `size` entries. The caller decrements the size."""
    first_item = heap[0].item
    last = heap[size - 1]
    index = 0
    child = 1
    while child < size - 1:
        if child + 1 < size - 1 and _precedes(heap[child + 1].priority, heap[child + 1].item, heap[child]):
            child += 1
        if _precedes(last.priority, last.item, heap[child]):
            break
        heap[index] = heap[child]
        index = child
        child = 2 * child + 1
    heap[index] = last
    return first_item
