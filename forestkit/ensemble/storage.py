"""How a forest was grown, to and from the stored state."""

import dataclasses
from typing import Any

import numpy as np

from forestkit.data.tables.opening import MAX_ROWS
from forestkit.ensemble.bagging.sampling import Bag, Sampler
from forestkit.ensemble.fitting import Stand
from forestkit.ensemble.out_of_bag.intervals import Calibration
from forestkit.io.state import Reader, Writer, check_array, check_integer, require

_MAX_SEED = 2**64 - 1


def write_stand(writer: Writer, stand: Stand) -> dict[str, Any]:
    """The trees of one call of `fit` share their way of sampling, which is stored once with their seeds."""
    samplings: list[dict[str, Any]] = []
    for previous, bag in zip([None, *stand.bags], stand.bags, strict=False):
        if previous is None or previous.sampler is not bag.sampler:
            fields = {field.name: getattr(bag.sampler, field.name) for field in dataclasses.fields(Sampler)}
            samplings.append(writer.fields(fields | {"rows": bag.rows, "table": bag.table, "seeds": []}))
        samplings[-1]["seeds"].append(bag.seed)
    fields = {"seed": stand.seed, "n_tried": stand.max_features, "shrinkage": stand.shrinkage, "targets": stand.targets}
    calibration = stand.calibration and writer.fields(stand.calibration._asdict())
    return writer.fields(fields) | {"samplings": samplings, "calibration": calibration}


def read_stand(reader: Reader, stored: dict[str, Any]) -> Stand:
    """Without its trees."""
    targets = reader.value(stored["targets"])
    shrinkage = stored["shrinkage"]
    calibration = stored["calibration"]
    require(type(shrinkage) is float and 0 <= shrinkage < np.inf, "shrinkage is out of range")
    if targets is not None:
        targets = check_array(targets, "targets", np.float64, low=-1e300, high=1e300).astype(np.float64)
        require(len(targets), "there are no targets")
    if calibration is not None:
        calibration = Calibration(**reader.fields(calibration))
        n_rows = len(check_array(calibration.errors, "errors", np.float64))
        for name, shape in [("spreads", (n_rows,)), ("weights", (n_rows,)), ("halved", (2, n_rows))]:
            check_array(getattr(calibration, name), name, np.float64, shape, 0)
        require(0 <= calibration.in_bag_share <= 1 and calibration.n_effective >= 0, "the calibration is out of range")
        require(set(map(type, calibration.last_dates.values())) <= {float}, "a last date is not a number")
    bags = [bag for sampling in stored["samplings"] for bag in _read_bags(reader.fields(sampling))]
    seed = check_integer(stored["seed"], "seed", 0, _MAX_SEED)
    max_features = check_integer(stored["n_tried"], "n_tried", 1, 2**31)
    return Stand([], bags, seed, max_features, shrinkage, targets, calibration)


def _read_bags(fields: dict[str, Any]) -> list[Bag]:
    n_rows = n_units = check_integer(fields["n_rows"], "n_rows", 1, MAX_ROWS)
    weights = fields["weights"]
    groups = fields["groups"]
    rows = fields["rows"]
    replaces = bool(fields["with_replacement"])
    if weights is not None:
        weights = check_array(weights, "weights", np.float64, (n_rows,), 1e-100, 1e100).astype(np.float64)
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
    table = check_integer(fields["table"], "table", 0, 2**32)
    return [Bag(sampler, check_integer(seed, "seed", 0, _MAX_SEED), rows, table) for seed in fields["seeds"]]
