"""The list of a blend's members. It depends on the shape of the training set alone."""

from typing import Protocol

from forestkit.ensemble.blending.boosting import BoostedMember
from forestkit.ensemble.blending.forests import ForestMember
from forestkit.ensemble.blending.losses import CFG
from forestkit.ensemble.blending.ridge import MAX_COLUMNS, ScreenedMember
from forestkit.ensemble.blending.task import MAX_BOOSTED_VALUES, BlendTask, Member

_MIN_ROWS_TO_BOOST = 40  # Effective rows. With fewer, a fold cannot say when to stop.


class Learner(Protocol):
    def fit(self) -> Member: ...


def list_members(task: BlendTask) -> list[Learner]:
    outputs = task.data.outputs
    members: list[Learner] = [
        # Numbers with almost no noise, or with much fine detail, need trees that never miss the right feature.
        ForestMember(task, "forest, many features", "best", 1.0 if outputs.classes is None else 0.5),
        ForestMember(task, "forest, few features", "best", None),
        ForestMember(task, "extra trees", "random", 0.5),
    ]
    if CFG.get("leaves") and outputs.n_values > 2:
        members.append(ForestMember(task, "forest, large leaves", "best", None, min_samples_leaf=8))
    if outputs.n_values <= CFG.get("maxv", MAX_BOOSTED_VALUES) and task.n_effective >= _MIN_ROWS_TO_BOOST:
        members += [
            BoostedMember(task, "boosted trees", "best", 0.25, shrinkage=CFG.get("s1", 150.0), starts_linear=True),
            BoostedMember(task, "boosted extra trees", "random", 0.5, shrinkage=CFG.get("s2", 60.0), starts_linear=False),
        ]
        if task.data.matrix.shape[1] > min(MAX_COLUMNS, task.n_effective / 2):
            members.append(ScreenedMember(task))
    return [member for index, member in enumerate(members) if index not in CFG.get("drop", ())]
