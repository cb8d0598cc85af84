"""What a forest stores besides its model.

The keys are those of the file format: "stand" is the forest's state, "n_tried" is `max_features`, "samplings" are the
bags, and "table" is the checksum of the training set.
"""

import dataclasses
from typing import Any

import numpy as np

from forestkit.data.tables.opening import MAX_ROWS
from forestkit.data.targets.outputs import Outputs
from forestkit.ensemble.bagging.fallbacks import max_category_orders
from forestkit.ensemble.bagging.sampling import Bag, Sampler
from forestkit.ensemble.forest.fitting import FittedForest
from forestkit.ensemble.out_of_bag.intervals import Calibration
from forestkit.ensemble.out_of_bag.scoring import OutOfBagScore
from forestkit.io.models import read_model, write_parameters
from forestkit.io.state import Reader, Writer, check_array, check_integer, require
from forestkit.model.model import Model
from forestkit.tree.params import TreeParams

_MAX_SEED = 2**64 - 1
_MAX_TARGET = 1e300  # As at fit.
_MAX_WEIGHT = 1e100  # Stored weights have mean 1, so no fit comes near this or its reciprocal.


def write_fitted_forest(writer: Writer, forest: FittedForest, tree_parameters: dict[str, Any]) -> dict[str, Any]:
    """`tree_parameters` are those of the forest's `estimator_`."""
    stored_parameters = write_parameters(writer, tree_parameters)
    samplings = _write_bags(writer, forest.bags)
    calibration = forest.calibration and writer.fields(forest.calibration._asdict())
    fields = {
        "seed": forest.seed,
        "n_tried": forest.max_features,
        "shrinkage": forest.shrinkage,
        "targets": forest.targets,
    }
    return {
        "stand": writer.fields(fields) | {"samplings": samplings, "calibration": calibration},
        "out_of_bag": writer.fields(out_of_bag_attributes(forest)),
        "tree_parameters": stored_parameters,
    }


def out_of_bag_attributes(forest: FittedForest) -> dict[str, Any]:
    """The out-of-bag score and predictions under scikit-learn's names, which files use too."""
    if forest.oob_score is None:
        return {}
    return dict(zip(_score_names(forest.model), forest.oob_score, strict=True))


def _score_names(model: Model) -> tuple[str, str]:
    return "oob_score_", "oob_prediction_" if model.outputs.classes is None else "oob_decision_function_"


def read_fitted_forest(
    reader: Reader, header: dict[str, Any], classifies: bool, tree_params: TreeParams
) -> FittedForest:
    stored = header["fitted"]["stand"]
    shrinkage = stored["shrinkage"]
    require(type(shrinkage) is float and 0 <= shrinkage < np.inf, "shrinkage is out of range")
    if (targets := reader.value(stored["targets"])) is not None:
        targets = check_array(targets, "targets", np.float64, low=-_MAX_TARGET, high=_MAX_TARGET).astype(np.float64)
        require(len(targets), "there are no targets")
    bags = [bag for sampling in stored["samplings"] for bag in _read_bags(reader.fields(sampling))]

    model = read_model(reader, header["model"], classifies, n_targets=0 if targets is None else len(targets))
    n_columns = len(model.schema.columns)
    require(len(bags) in (0, len(model.tree_set.trees)), "the samples do not match the trees")
    require(model.tree_set.max_category_orders <= max_category_orders(n_columns), "a tree has too many category orders")
    require(targets is None or model.outputs == Outputs(1), "it has targets that it cannot use")
    scores = reader.fields(header["fitted"]["out_of_bag"])
    require(set(scores) <= set(_score_names(model)), "it has an unknown attribute")
    calibration = stored["calibration"]
    return FittedForest(
        model=model,
        tree_params=tree_params,
        bags=bags,
        seed=check_integer(stored["seed"], "seed", 0, _MAX_SEED),
        max_features=check_integer(stored["n_tried"], "n_tried", 1, 2**31),
        shrinkage=shrinkage,
        targets=targets,
        calibration=None if calibration is None else read_calibration(reader.fields(calibration), n_columns),
        oob_score=OutOfBagScore(*(scores[name] for name in _score_names(model))) if scores else None,
    )


def read_calibration(fields: dict[str, Any], n_columns: int) -> Calibration:
    calibration = Calibration(**fields)
    n_rows = len(check_array(calibration.errors, "errors", np.float64))
    for name, shape in [("spreads", (n_rows,)), ("weights", (n_rows,)), ("halved", (2, n_rows))]:
        check_array(getattr(calibration, name), name, np.float64, shape, 0)
    require(0 <= calibration.in_bag_share <= 1 and calibration.n_effective >= 0, "the calibration is out of range")
    require(set(map(type, calibration.last_dates.values())) <= {float}, "a last date is not a number")
    require(set(calibration.last_dates) <= set(range(n_columns)), "a column of dates is out of range")
    return calibration


def _write_bags(writer: Writer, bags: list[Bag]) -> list[dict[str, Any]]:
    """An entry for each call of `fit`: its sampler, which its trees share, and their seeds."""
    samplings: list[dict[str, Any]] = []
    for previous, bag in zip([None, *bags], bags, strict=False):
        if previous is None or previous.sampler is not bag.sampler:
            fields = {field.name: getattr(bag.sampler, field.name) for field in dataclasses.fields(Sampler)}
            samplings.append(writer.fields(fields | {"rows": bag.rows, "table": bag.checksum, "seeds": []}))
        samplings[-1]["seeds"].append(bag.seed)
    return samplings


def _read_bags(fields: dict[str, Any]) -> list[Bag]:
    n_rows = n_units = check_integer(fields["n_rows"], "n_rows", 1, MAX_ROWS)
    weights = fields["weights"]
    groups = fields["groups"]
    rows = fields["rows"]
    replaces = bool(fields["with_replacement"])
    if weights is not None:
        weights = check_array(weights, "weights", np.float64, (n_rows,), 1 / _MAX_WEIGHT, _MAX_WEIGHT).astype(
            np.float64
        )
    if groups is not None:
        groups = check_array(groups, "groups", np.int64, (n_rows,), 0, n_rows - 1).astype(np.int64)
        n_units = len(counts := np.bincount(groups))
        require(counts.all(), "a group has no rows")
    if rows is not None:
        require(
            (np.diff(check_array(rows, "rows", np.int64, (n_rows,), 0, MAX_ROWS)) > 0).all(), "rows is out of order"
        )
    if (n_draws := fields["n_draws"]) is not None:
        check_integer(n_draws, "n_draws", 1, MAX_ROWS if replaces else n_units)
    sampler = Sampler(n_rows, n_draws, replaces, weights, groups)
    checksum = check_integer(fields["table"], "table", 0, 2**32)
    return [Bag(sampler, check_integer(seed, "seed", 0, _MAX_SEED), rows, checksum) for seed in fields["seeds"]]
