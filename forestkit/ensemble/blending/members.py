"""The list of a blend's members.

No member gets another's predictions as a feature, which would let it see a row's own target.
"""

from forestkit.data.ranks.bins import can_be_binned
from forestkit.data.training import TrainingSet
from forestkit.ensemble.blending.boosting import BINNED, EXACT, BoostedMember, Pace
from forestkit.ensemble.blending.forests import ForestMember, promise_of_forest
from forestkit.ensemble.blending.ridge import MAX_COLUMNS
from forestkit.ensemble.blending.screening import ScreenedMember
from forestkit.ensemble.blending.task import MAX_BOOSTED_VALUES, MIN_ROWS_TO_BOOST, BlendParams, BlendTask, Member

# On more rows, boosted trees on bins do nearly as well alone as all the members together, in a tenth of the time.
MAX_EXACT_ROWS = 20_000
_MIN_PROMISE = 0.15  # A forest takes several times as long as those trees, so it must remove this share of the loss.

type Learner = ForestMember | BoostedMember | ScreenedMember


def pace_for(params: BlendParams, data: TrainingSet) -> Pace:
    is_large = len(data.y) > MAX_EXACT_ROWS * max(params.effort, 1) ** 2
    return BINNED if is_large and can_be_binned(data.ranks) else EXACT


def main_member(task: BlendTask, pace: Pace) -> BoostedMember:
    share, shrinkage = (0.5, 300.0) if pace.is_binned else (0.25, 150.0)
    return BoostedMember(task, "boosted trees", "best", share, shrinkage, starts_linear=True, pace=pace)


def _forest_share(task: BlendTask) -> float:
    """Numbers with almost no noise, or with much fine detail, need trees that never miss the right feature."""
    return 1.0 if task.data.outputs.classes is None else 0.5


def list_members(task: BlendTask) -> list[Learner]:
    """The members that the shape of the training set calls for."""
    forests = [
        ForestMember(task, "forest", "best", _forest_share(task)),
        ForestMember(task, "extra trees", "random", 0.5),
    ]
    if task.n_effective < MIN_ROWS_TO_BOOST:
        return [*forests, ForestMember(task, "extra trees, few features", "random", None)]
    # Large leaves stand in for the shrinkage that so many classes lack.
    if task.data.outputs.n_values > MAX_BOOSTED_VALUES:
        return [*forests, ForestMember(task, "forest, large leaves", "best", None, min_samples_leaf=8)]
    if (main := main_member(task, pace_for(task.params, task.data))).pace.is_binned:
        return [main]
    members: list[Learner] = [*forests, main, BoostedMember(task, "boosted extra trees", "random", 0.5, shrinkage=60.0)]
    is_wide = task.data.matrix.shape[1] > min(MAX_COLUMNS, task.n_effective / 2)
    return [*members, ScreenedMember(task)] if is_wide else members


def helpers_of(task: BlendTask, alone: Member) -> list[Learner]:
    """A forest joins the trees on bins if they miss much, such as exact thresholds or fine detail."""
    share = _forest_share(task)
    is_needed = promise_of_forest(task, share, alone.held_out) > _MIN_PROMISE
    return [ForestMember(task, "forest", "best", share)] if is_needed else []
