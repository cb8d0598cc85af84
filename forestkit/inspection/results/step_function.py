"""A survival curve or a cumulative hazard, as a function of time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from forestkit.inspection.formats import format_number
from forestkit.inspection.plots.colours import BLUE

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class StepFunction:
    """Call it with a time or an array of times. It is `start` before `x[0]`, and `y[i]` from `x[i]` on.

    `start` is 1 for a survival curve and 0 for a hazard. Past the end of its `domain` it stays level.
    """

    x: np.ndarray
    y: np.ndarray
    start: float

    @property
    def domain(self) -> tuple[float, float]:
        """From 0 to the last training time."""
        return 0.0, float(self.x[-1])

    def __call__(self, times: Any) -> Any:
        steps = np.searchsorted(self.x, check_times(times), "right")
        return np.where(steps > 0, self.y[steps - 1], self.start)[()]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, StepFunction):
            return NotImplemented
        return self.start == other.start and np.array_equal(self.x, other.x) and np.array_equal(self.y, other.y)

    def __hash__(self) -> int:
        return hash((self.start, self.x[-1], self.y[-1]))

    def __repr__(self) -> str:
        return f"StepFunction(from {self.start:g} to {format_number(self.y[-1])} at time {format_number(self.x[-1])})"

    def plot(self, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """The steps. `style` goes to matplotlib."""
        from forestkit.inspection.plots.canvas import chart_axes

        ax = chart_axes(ax)
        style.setdefault("color", BLUE)
        ax.step(np.append(0, self.x), np.append(self.start, self.y), where="post", **style)
        ax.set(xlabel="time", ylabel="probability of survival" if self.start else "cumulative hazard")
        return ax


def check_times(times: Any) -> np.ndarray:
    array = np.asarray(times)
    if array.dtype.kind not in "iuf" or not (array >= 0).all():
        raise ValueError(f"times must be numbers, zero or more, in the unit of y, but they are {times!r}.")
    return array
