"""What a blend stores besides its model."""

from dataclasses import replace
from typing import Any

import numpy as np

from forestkit.ensemble.bagging.fallbacks import max_category_orders
from forestkit.ensemble.blending.fitting import FittedBlend
from forestkit.ensemble.blending.spread import Spread
from forestkit.ensemble.blending.weighing import MAX_POWER, MAX_SOFTNESS, MIN_POWER, MIN_SOFTNESS
from forestkit.ensemble.forest.storage import read_calibration
from forestkit.inspection.results.blend_summary import BlendSummary
from forestkit.io.models import read_model
from forestkit.io.state import Reader, Writer, check_array, check_integer, read_checksum, require
from forestkit.io.trees import read_trees, write_trees
from forestkit.model.linear import LinearTerm
from forestkit.model.links import Sharpening
from forestkit.model.model import Model
from forestkit.model.trees.tree_set import TreeSet

_LARGEST = np.finfo(float).max


def write_fitted_blend(writer: Writer, blend: FittedBlend) -> dict[str, Any]:
    spread = blend.spread and {
        "n_trees": len(blend.spread.tree_set.trees),
        "trees": writer.fields(write_trees(blend.spread.tree_set.trees)),
        "calibration": writer.fields(blend.spread.calibration._asdict()),
    }
    return {
        "linear": writer.fields(blend.model.linear._asdict()),  # type: ignore[union-attr]
        "sharpening": blend.model.link and blend.model.link._asdict(),  # type: ignore[attr-defined]
        "importances": writer.value(blend.importances),
        "summary": writer.fields(vars(blend.summary)),
        "spread": spread,
        "checksum": blend.checksum,
    }


def read_fitted_blend(reader: Reader, header: dict[str, Any], classifies: bool) -> FittedBlend:
    stored = header["fitted"]
    model = read_model(reader, header["model"], classifies, n_targets=0)
    n_columns = len(model.schema.columns)
    require(model.tree_set.max_category_orders <= max_category_orders(n_columns), "a tree has too many category orders")
    sharpening = None if stored["sharpening"] is None else Sharpening(**stored["sharpening"])
    if sharpening is not None:
        is_in_range = MIN_POWER <= sharpening.power <= MAX_POWER and MIN_SOFTNESS <= sharpening.softness <= MAX_SOFTNESS
        require(classifies and is_in_range, "the calibration is out of range")
    return FittedBlend(
        model=replace(model, linear=_read_linear(reader.fields(stored["linear"]), model), link=sharpening),
        importances=check_array(reader.value(stored["importances"]), "importances", np.float64, (n_columns,), 0),
        summary=_read_summary(reader.fields(stored["summary"])),
        spread=None if stored["spread"] is None else _read_spread(reader, stored["spread"], model),
        checksum=read_checksum(stored),
    )


def _read_linear(fields: dict[str, Any], model: Model) -> LinearTerm:
    def read(name: str, dtype: type, *limits: Any) -> np.ndarray:
        return np.ascontiguousarray(check_array(fields[name], name, dtype, *limits), dtype)

    n_values = model.outputs.n_values
    n_codes = model.schema.n_codes
    columns = read("columns", np.int64, None, 0, len(n_codes) - 1)
    knots = read("knots", np.float64)
    starts = read("starts", np.int64, (len(columns) + 1,), 0, len(knots))
    sizes = np.diff(starts)
    require(starts[0] == 0 and starts[-1] == len(knots) and (sizes > 2).all(), "a curve has too few knots")
    require(((n_codes[columns] == 0) | (n_codes[columns] == sizes - 1)).all(), "a curve does not match its category")
    for own in np.split(knots, starts[1:])[:-1]:
        require((np.abs(own[1:]) <= _LARGEST / 2).all() and (own[2:] > own[1:-1]).all(), "the knots do not ascend")
    intercept = read("intercept", np.float64, (n_values,), -_LARGEST, _LARGEST)
    values = read("values", np.float64, (len(knots), n_values), -_LARGEST, _LARGEST)
    return LinearTerm(intercept, columns, starts, knots, values)


def _read_summary(fields: dict[str, Any]) -> BlendSummary:
    summary = BlendSummary(**fields)
    for name in ("weights", "n_trees", "member_losses"):
        check_array(fields[name], name, np.float64, (len(summary.members),), 0)
    names = [*summary.members, *summary.steps, summary.loss_name]
    is_sound = set(map(type, names)) == {str} and set(map(type, summary.steps.values())) == {float}
    require(is_sound, "the summary is damaged")
    return summary


def _read_spread(reader: Reader, stored: dict[str, Any], model: Model) -> Spread:
    n_trees = check_integer(stored["n_trees"], "n_trees", 1, 2**31)
    trees = read_trees(Reader(reader.fields(stored["trees"])), n_trees, model.schema.n_codes, 1, 0)
    return Spread(TreeSet(trees), read_calibration(reader.fields(stored["calibration"]), len(model.schema.columns)))
