"""How a blend is stored."""

import numpy as np

from forestkit.ensemble.blending.fitting import FittedBlend
from forestkit.ensemble.blending.held_out import HeldOut, Part
from forestkit.ensemble.blending.spread import Spread
from forestkit.ensemble.blending.weighing import MAX_POWER, MAX_SOFTNESS, MIN_POWER, MIN_SOFTNESS
from forestkit.ensemble.forest.storage import CALIBRATION, check_category_orders
from forestkit.inspection.results.blend_summary import BlendSummary
from forestkit.io.fields import CHECKSUM, COUNT, TEXT, Array, DictOf, ListOf, Maybe, Record, Scalar
from forestkit.io.models import LINEAR, MODEL, check_linear
from forestkit.io.state import require
from forestkit.io.trees import Trees
from forestkit.model.links import Sharpening


def _check_blend(blend: FittedBlend) -> None:
    check_category_orders(model := blend.model)
    require(blend.spread is None or model.outputs.n_values == 1, "it has intervals that it cannot use")
    if isinstance(link := model.link, Sharpening):
        is_in_range = MIN_POWER <= link.power <= MAX_POWER and MIN_SOFTNESS <= link.softness <= MAX_SOFTNESS
        require(model.outputs.classes and is_in_range, "the calibration is out of range")
    if (held_out := blend.held_out) is not None:
        n_rows = held_out.n_table_rows if held_out.rows is None else len(held_out.rows)
        judged = held_out.judged
        require(len(held_out.scores) == n_rows if judged is None else (judged < n_rows).all(), "held-out rows are lost")
        require(sum(part.n_trees for part in held_out.parts) <= len(model.trees), "the members have too many trees")
        for n_trees, left_out, terms in held_out.parts:
            is_even = len(left_out) and n_trees % len(left_out) == 0
            require(is_even and left_out.shape[1] == -(-len(held_out.scores) // 8), "a member's rows do not add up")
            for term in terms:
                check_linear(term, model.schema)


_SUMMARY = Record(
    BlendSummary,
    lambda summary: require(len(summary.members) == len(summary.weights) and summary.steps, "the summary is damaged"),
    members=ListOf(TEXT),
    weights=Array(np.float64, ("n_members",), 0),
    n_trees=Array(np.int64, ("n_members",), 0),
    member_losses=Array(np.float64, ("n_members",), 0),
    steps=DictOf(TEXT, Scalar(float)),
    loss_name=TEXT,
    loss=TEXT,
)
_SPREAD = Record(Spread, tree_set=Trees(), calibration=CALIBRATION, power=Scalar(float, 0, 1), lowest=Scalar(float))
_HELD_OUT = Record(
    HeldOut,
    n_table_rows=COUNT,
    scores=Array(np.float64, ("n_judged", "n_values")),
    rows=Maybe(Array(np.int64, (None,), 0, "n_table_rows")),
    judged=Maybe(Array(np.int64, ("n_judged",), 0)),
    weights=Maybe(Array(np.float64, ("n_judged",), 0)),
    units=Maybe(Array(np.int64, ("n_judged",), 0)),
    parts=ListOf(Record(Part, n_trees=Scalar(int, 0), left_out=Array(np.uint8, (None, None)), terms=ListOf(LINEAR))),
)
BLEND = Record(
    FittedBlend,
    _check_blend,
    model=MODEL,
    importances=Array(np.float64, ("n_columns",), 0),
    summary=_SUMMARY,
    spread=Maybe(_SPREAD),
    held_out=Maybe(_HELD_OUT),
    checksum=Maybe(CHECKSUM),
)
