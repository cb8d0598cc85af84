"""The list of a blend's members. It depends on the shape of the training set alone."""

from functools import partial

from forestkit.ensemble.blending.boosting import BoostedMember
from forestkit.ensemble.blending.forests import ForestMember
from forestkit.ensemble.blending.ridge import MAX_COLUMNS
from forestkit.ensemble.blending.screening import ScreenedMember
from forestkit.ensemble.blending.task import MAX_BOOSTED_VALUES, MIN_ROWS_TO_BOOST, BlendTask

LINEAR_AND_BOOSTED = partial(
    BoostedMember, name="boosted trees", splitter="best", share=0.25, shrinkage=150.0, starts_linear=True
)

type Learner = ForestMember | BoostedMember | ScreenedMember


def list_members(task: BlendTask) -> list[Learner]:
    outputs = task.data.outputs
    members: list[Learner] = [
        # Numbers with almost no noise, or with much fine detail, need trees that never miss the right feature.
        ForestMember(task, "forest", "best", 1.0 if outputs.classes is None else 0.5),
        ForestMember(task, "extra trees", "random", 0.5),
    ]
    if task.n_effective < MIN_ROWS_TO_BOOST:
        return [*members, ForestMember(task, "extra trees, few features", "random", None)]
    if outputs.n_values > MAX_BOOSTED_VALUES:  # Large leaves stand in for the shrinkage that so many classes lack.
        return [*members, ForestMember(task, "forest, large leaves", "best", None, min_samples_leaf=8)]
    members += [
        LINEAR_AND_BOOSTED(task),
        BoostedMember(task, "boosted extra trees", "random", 0.5, shrinkage=60.0, starts_linear=False),
    ]
    is_wide = task.data.matrix.shape[1] > min(MAX_COLUMNS, task.n_effective / 2)
    return [*members, ScreenedMember(task)] if is_wide else members
