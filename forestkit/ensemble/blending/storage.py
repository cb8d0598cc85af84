"""How a blend is stored."""

import numpy as np

from forestkit.ensemble.blending.fitting import FittedBlend
from forestkit.ensemble.blending.spread import Spread
from forestkit.ensemble.blending.weighing import MAX_POWER, MAX_SOFTNESS, MIN_POWER, MIN_SOFTNESS
from forestkit.ensemble.forest.storage import CALIBRATION, check_category_orders
from forestkit.inspection.results.blend_summary import BlendSummary
from forestkit.io.fields import CHECKSUM, TEXT, Array, DictOf, ListOf, Maybe, Record, Scalar
from forestkit.io.models import MODEL
from forestkit.io.state import require
from forestkit.io.trees import Trees
from forestkit.model.links import Sharpening


def _check_blend(blend: FittedBlend) -> None:
    check_category_orders(model := blend.model)
    require(blend.spread is None or model.outputs.n_values == 1, "it has intervals that it cannot use")
    if isinstance(link := model.link, Sharpening):
        is_in_range = MIN_POWER <= link.power <= MAX_POWER and MIN_SOFTNESS <= link.softness <= MAX_SOFTNESS
        require(model.outputs.classes and is_in_range, "the calibration is out of range")


_SUMMARY = Record(
    BlendSummary,
    lambda summary: require(len(summary.members) == len(summary.weights) and summary.steps, "the summary is damaged"),
    members=ListOf(TEXT),
    weights=Array(np.float64, ("n_members",), 0),
    n_trees=Array(np.int64, ("n_members",), 0),
    member_losses=Array(np.float64, ("n_members",), 0),
    steps=DictOf(TEXT, Scalar(float)),
    loss_name=TEXT,
)
BLEND = Record(
    FittedBlend,
    _check_blend,
    model=MODEL,
    importances=Array(np.float64, ("n_columns",), 0),
    summary=_SUMMARY,
    spread=Maybe(Record(Spread, tree_set=Trees(), calibration=CALIBRATION)),
    checksum=Maybe(CHECKSUM),
)
