"""Timing and reporting."""

import math
import time
from collections.abc import Callable


def best_time(action: Callable[[], object], seconds: float = 2.0, most_runs: int = 30) -> float:
    """The fastest of as many runs as fit in the given time. The caller has already run the code once, to compile it."""
    times: list[float] = []
    while len(times) < most_runs and sum(times) < seconds:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def print_row(*cells: object) -> None:
    """A row of a Markdown table. Floats get three significant digits."""

    def show(cell: object) -> str:
        if not isinstance(cell, float):
            return str(cell)
        if math.isnan(cell):
            return ""
        return f"{cell:.{max(0, 2 - math.floor(math.log10(abs(cell)))) if cell else 0}f}"

    print("| " + " | ".join(map(show, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))
