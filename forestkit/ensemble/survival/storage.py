"""How a survival forest is stored."""

import numpy as np

from forestkit.data.targets.outputs import Outputs
from forestkit.ensemble.forest.storage import FOREST
from forestkit.ensemble.survival.events import N_HORIZONS, Timeline
from forestkit.ensemble.survival.fitting import FittedSurvival
from forestkit.io.fields import LARGEST, Array, Record
from forestkit.io.state import require


def _check_survival(fitted: FittedSurvival) -> None:
    forest, (times, _, scores) = fitted
    require(len(times) and (np.diff(times) > 0).all(), "the times do not ascend")
    require(len(scores) == 2 * len(times), "the scores do not match the times")
    require(forest.targets is None or len(forest.targets) == len(scores), "the leaves do not match the times")
    require(forest.model.outputs == Outputs(1) and forest.bags, "it is no survival forest")


_TIMELINE = Record(
    Timeline,
    times=Array(np.float64, ("n_times",), 0, LARGEST),
    is_event_time=Array(np.bool_, ("n_times",)),
    scores=Array(np.float64, (None, N_HORIZONS)),
)
SURVIVAL = Record(FittedSurvival, _check_survival, forest=FOREST, timeline=_TIMELINE)
