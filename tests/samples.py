"""Seeded tables, and comparisons of models, that many tests use."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
from numpy.testing import assert_allclose, assert_array_equal

from forestkit import DecisionTreeClassifier, DecisionTreeRegressor

X4, Y4 = np.arange(4.0)[:, None], np.array([0, 0, 1, 1])
N = 120


def arrow_table():
    """A column of every kind, each with nulls."""
    rng = np.random.default_rng(0)

    def column(values, kind=None):
        return pa.array([None if rng.random() < 0.1 else value for value in values], kind)

    days = rng.integers(0, 900, N).tolist()
    return pa.table(
        {
            "number": column(rng.normal(size=N)),
            "count": column(rng.integers(0, 9, N)),
            "flag": column(rng.random(N) < 0.5),
            "text": column(rng.choice(["01", "1", "b", "", "年"], N)),
            "category": column(rng.choice(["z", "y", "x"], N)).dictionary_encode(),
            "price": column([Decimal(day) / 4 for day in days], pa.decimal128(8, 2)),
            "day": column([dt.date(2020, 1, 1) + dt.timedelta(day) for day in days]),
            "moment": column(rng.integers(0, 10**15, N).tolist(), pa.timestamp("us")),
            "zoned": column(rng.integers(0, 10**12, N).tolist(), pa.timestamp("ms", "Europe/Paris")),
            "clock": column([dt.time(day % 24, day % 60) for day in days]),
            "wait": column(rng.integers(-(10**6), 10**6, N).tolist(), pa.duration("ms")),
            "nothing": pa.nulls(N),
        }
    )


def awkward_features(rng, n_rows, missing=0.0):
    """Continuous, tied, binary, mostly zero, mirrored and constant columns."""
    smooth = rng.normal(size=n_rows)
    mostly_zero = rng.normal(size=n_rows) * (rng.random(n_rows) < 0.2)
    X = np.column_stack(
        [smooth, rng.integers(0, 6, n_rows), rng.integers(0, 2, n_rows), mostly_zero, -smooth, np.ones(n_rows)]
    )
    X[:, :4][rng.random((n_rows, 4)) < missing] = np.nan
    return X


def smooth_problem(seed, n_rows=300, n_features=5):
    """Values that float32 holds exactly, so that scikit-learn sees the same table."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features)).astype(np.float32).astype(np.float64)
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + 0.5 * rng.normal(size=n_rows)


def tree_for(criterion, **parameters):
    classifies = criterion in ("gini", "entropy", "misclassification")
    return (DecisionTreeClassifier if classifies else DecisionTreeRegressor)(criterion=criterion, **parameters)


def trees_of(model):
    return getattr(model, "estimators_", [model])


def assert_same_splits(one, other):
    for first, second in zip(trees_of(one), trees_of(other), strict=True):
        for name in ("children_right", "feature", "threshold", "missing_go_to_left"):
            assert_array_equal(getattr(first.tree_, name), getattr(second.tree_, name), err_msg=name)


def assert_same_model(one, other):
    assert_same_splits(one, other)
    for first, second in zip(trees_of(one), trees_of(other), strict=True):
        assert_allclose(first.tree_.value, second.tree_.value, rtol=1e-12, atol=1e-14)
