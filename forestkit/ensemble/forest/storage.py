"""How a forest is stored."""

from itertools import groupby
from types import SimpleNamespace
from typing import Any

import numpy as np

from forestkit.data.tables.opening import MAX_ROWS
from forestkit.data.targets.outputs import Outputs
from forestkit.ensemble.bagging.fallbacks import max_category_orders
from forestkit.ensemble.bagging.sampling import Bag, Sampler
from forestkit.ensemble.forest.fitting import FittedForest
from forestkit.ensemble.out_of_bag.intervals import Calibration
from forestkit.ensemble.out_of_bag.scoring import OutOfBagScore
from forestkit.estimators.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor, tree_params
from forestkit.io.fields import (
    ANY,
    CHECKSUM,
    COLUMN,
    COUNT,
    FLAG,
    LARGEST,
    SEED,
    Array,
    Converted,
    DictOf,
    Field,
    Known,
    ListOf,
    Maybe,
    Record,
    Scalar,
)
from forestkit.io.models import MODEL
from forestkit.io.state import Reader, Writer, require
from forestkit.model.model import Model
from forestkit.tree.params import TreeParams

_MAX_TARGET = 1e300  # As at fit.
_MAX_WEIGHT = 1e100  # Stored weights have mean 1, so no fit comes near this or its reciprocal.


def check_category_orders(model: Model) -> None:
    most = max_category_orders(len(model.schema.feature_columns))
    require(model.tree_set.max_category_orders <= most, "a tree has too many category orders")


def _check_forest(forest: FittedForest) -> None:
    check_category_orders(forest.model)
    require(len(forest.bags) in (0, len(forest.model.trees)), "the samples do not match the trees")
    if forest.targets is not None:
        require(len(forest.targets), "there are no targets")
        require(forest.model.outputs == Outputs(1), "it has targets that it cannot use")


def _check_calibration(calibration: Calibration) -> None:
    require((calibration.halved[1] >= 0).all(), "a spread is out of range")


def _check_sampler(sampler: Sampler) -> None:
    n_units = sampler.n_rows
    if sampler.groups is not None:
        n_units = len(counts := np.bincount(sampler.groups))
        require(counts.all(), "a group has no rows")
    require(sampler.with_replacement or (sampler.n_draws or 0) <= n_units, "n_draws is out of range")


def _by_fit(bags: list[Bag]) -> list[SimpleNamespace]:
    """An entry for each call of `fit`, whose bags differ only in their seeds."""
    fits = (list(own) for _, own in groupby(bags, lambda bag: id(bag.sampler)))
    return [SimpleNamespace(**own[0]._asdict(), seeds=[bag.seed for bag in own]) for own in fits]


def _bags_of_fit(sampler: Sampler, rows: np.ndarray | None, checksum: int, seeds: list[int]) -> list[Bag]:
    require(rows is None or (len(rows) == sampler.n_rows and (np.diff(rows) > 0).all()), "the rows are out of order")
    return [Bag(sampler, seed, rows, checksum) for seed in seeds]


class _TreeParameters(Field):
    """They are checked as a tree's own are."""

    def write(self, value: TreeParams, writer: Writer) -> Any:
        return writer.parameters(vars(value))

    def read(self, stored: Any, reader: Reader, known: Known) -> TreeParams:
        kind = DecisionTreeRegressor if known["model"].outputs.classes is None else DecisionTreeClassifier
        return tree_params(kind(**reader.fields(stored)))


_SAMPLER = Record(
    Sampler,
    _check_sampler,
    n_rows=Scalar(int, 1, MAX_ROWS),
    n_draws=Maybe(Scalar(int, 1, MAX_ROWS)),
    with_replacement=FLAG,
    weights=Maybe(Array(np.float64, ("n_rows",), 1 / _MAX_WEIGHT, _MAX_WEIGHT)),
    groups=Maybe(Array(np.int64, ("n_rows",), 0, "n_rows")),
)
_FIT = Record(
    _bags_of_fit,
    sampler=_SAMPLER,
    rows=Maybe(Array(np.int64, low=0, high=MAX_ROWS)),
    checksum=CHECKSUM,
    seeds=ListOf(SEED),
)
CALIBRATION = Record(
    Calibration,
    _check_calibration,
    errors=Array(np.float64, ("n_rows",)),
    spreads=Array(np.float64, ("n_rows",), 0),
    weights=Array(np.float64, ("n_rows",), 0),
    halved=Array(np.float64, (2, "n_rows")),
    in_bag_share=Scalar(float, 0, 1),
    n_effective=Scalar(float, 0),
    last_dates=DictOf(COLUMN, Scalar(float)),
)
FOREST = Record(
    FittedForest,
    _check_forest,
    targets=Maybe(Array(np.float64, ("n_targets",), -_MAX_TARGET, _MAX_TARGET)),  # The model's leaves index them.
    model=MODEL,
    tree_params=_TreeParameters(),
    bags=Converted(ListOf(_FIT), _by_fit, lambda fits: [bag for bags in fits for bag in bags]),
    seed=SEED,
    max_features=COUNT,
    shrinkage=Scalar(float, 0, LARGEST),
    calibration=Maybe(CALIBRATION),
    oob_score=Maybe(Record(OutOfBagScore, score=ANY, predictions=ANY)),
)
