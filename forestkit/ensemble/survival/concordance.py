"""Harrell's concordance, in O(n log n)."""

import numpy as np

from forestkit.compiled.buffers import Floats, Longs, as_buffers
from forestkit.compiled.jit import helper, kernel
from forestkit.ensemble.survival.events import Events

_TIED = 1e-8  # Risks that differ by no more than this count as equal, as in scikit-survival.


def concordance(events: Events, risks: np.ndarray, weights: np.ndarray | None) -> float:
    """Among the pairs of which one is known to have had its event first, the share in which that has the higher risk.

    An event comes before a censoring at the same time. Equal risks count half, and a pair weighs its weights' product.
    """
    order = np.lexsort((events.is_event, -events.times))  # From the last time back, and the censored rows first.
    times, is_event = events.take(order)
    distinct, own = np.unique(risks[order], return_inverse=True)
    lower = np.searchsorted(distinct, distinct - _TIED)[own]
    upper = np.searchsorted(distinct, distinct + _TIED, "right")[own]
    weights = np.ones(len(order)) if weights is None else weights[order] / (weights.max() or 1)
    right, comparable = _count_pairs(
        times, weights, weights * is_event, own, lower, upper, len(order), np.zeros(len(order) + 1)
    )
    return right / comparable if comparable else np.nan


@kernel
def _count_pairs(
    times: Floats, weights: Floats, event_weights: Floats, own: Longs, lower: Longs, upper: Longs, n: int, sums: Floats
) -> tuple[float, float]:
    """`sums` is a Fenwick tree of the weights of the rows that are known to have lasted longer, by their risk."""
    times, weights, event_weights, own, lower, upper, sums = as_buffers(
        (times, weights, event_weights, own, lower, upper, sums)
    )
    right = 0.0
    comparable = 0.0
    later = 0.0
    n_added = 0
    for row in range(n):
        if event_weights[row] == 0:
            continue
        while n_added < row and (times[n_added] > times[row] or event_weights[n_added] == 0):
            later += weights[n_added]
            position = own[n_added] + 1
            while position <= n:
                sums[position] += weights[n_added]
                position += position & -position
            n_added += 1
        right += event_weights[row] * (_sum_below(sums, lower[row]) + _sum_below(sums, upper[row])) / 2
        comparable += event_weights[row] * later
    return right, comparable


@helper
def _sum_below(sums: Floats, position: int) -> float:
    total = 0.0
    while position > 0:
        total += sums[position]
        position &= position - 1
    return total
