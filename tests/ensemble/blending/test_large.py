"""On a large table a blend is boosted trees on bins, and keeps its promises."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss

import forestkit
from forestkit import BlendedForestClassifier, BlendedForestRegressor, RandomForestRegressor
from forestkit.ensemble.blending.members import MAX_EXACT_ROWS

N = MAX_EXACT_ROWS + 1
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N + 10_000, 5))
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3])
Y = SIGNAL + RNG.normal(size=len(X))


def regressor(**parameters):
    return BlendedForestRegressor(random_state=0, **parameters)


def error_of(model, X=X, y=Y):
    return np.mean((model.fit(X[:N], y[:N]).predict(X[N:]) - y[N:]) ** 2)


def test_it_is_accurate_knows_its_loss_and_covers(tmp_path):
    error = error_of(model := regressor())
    assert model.summary().members == ["linear term and boosted trees"]
    assert error < error_of(HistGradientBoostingRegressor(max_iter=300, random_state=0))
    assert model.oob_loss_ == pytest.approx(error, rel=0.05)
    assert np.mean((model.oob_prediction_ - Y[:N]) ** 2) == pytest.approx(error, rel=0.1)
    low, high = model.predict_interval(X[N:], coverage=0.9).T
    assert np.mean((low <= Y[N:]) & (Y[N:] <= high)) == pytest.approx(0.9, abs=0.015)
    explanation = model.explain(X[:5])
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, model.predict(X[:5]))
    model.save(tmp_path / "model")
    assert_array_equal(forestkit.load(tmp_path / "model").predict(X[N:]), model.predict(X[N:]))


def test_one_row_fewer_or_more_effort_gives_all_members_and_nearly_the_same_error():
    smaller = regressor().fit(X[: N - 1], Y[: N - 1])
    assert len(smaller.summary().members) == len(regressor(effort=1.1).fit(X[:N], Y[:N]).summary().members) == 4
    assert error_of(regressor()) < 1.03 * np.mean((smaller.predict(X[N:]) - Y[N:]) ** 2)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_classes_on_any_number_of_threads(n_classes):
    y = np.digitize(Y, np.linspace(-2, 2, n_classes + 1)[1:-1])
    models = [BlendedForestClassifier(random_state=0, n_jobs=n) for n in (1, 9)]
    models.append(HistGradientBoostingClassifier(random_state=0))
    one, many, other = (model.fit(X[:N], y[:N]).predict_proba(X[N:]) for model in models)
    assert_array_equal(one, many)
    assert brier_score_loss(y[N:], one) < brier_score_loss(y[N:], other)


def test_a_rare_class_is_not_learned_by_heart():
    y = np.random.default_rng(1).random(len(X)) < expit(SIGNAL - 5.5)
    models = BlendedForestClassifier(random_state=0), LogisticRegression()
    ours, linear = (log_loss(y[N:], model.fit(X[:N], y[:N]).predict_proba(X[N:])) for model in models)
    assert ours < linear
    assert len(models[0].summary().members) == 1


def test_constraints_hold():
    model = regressor(monotonic_cst=[1, 0, 0, -1, 0]).fit(X[:N], Y[:N])
    for column, direction in ((0, 1), (3, -1)):
        grid = np.repeat(X[N : N + 50, None], 60, axis=1)
        grid[:, :, column] = np.linspace(-4, 4, 60)
        steps = direction * np.diff(model.predict(grid.reshape(-1, 5)).reshape(50, 60))
        assert steps.min() > -1e-12 < 0.01 < steps.max()


def test_counts_keep_their_total_and_a_mistyped_price_does_no_harm():
    counts = np.random.default_rng(1).poisson(np.exp(SIGNAL.clip(-3, 3) / 2 - 2)).astype(float)
    model = regressor().fit(X[:N], counts[:N])
    assert model.summary().loss == "poisson"
    assert model.predict(X[:N]).sum() == pytest.approx(counts[:N].sum(), rel=0.03)
    prices = np.exp(Y / 4)
    slipped = np.where(np.arange(len(X)) == 0, 100 * prices.max(), prices)
    assert error_of(regressor(), y=slipped) < 1.1 * error_of(regressor(), y=prices)


@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
def test_a_large_offset_does_no_harm(loss):
    assert error_of(regressor(loss=loss), y=Y + 1e9) < 1.05 * error_of(regressor())


def test_a_new_name_is_predicted_from_the_other_columns():
    names = np.digitize(X[:, 0], np.linspace(-2, 2, 60))
    frame = pd.DataFrame(
        {"name": np.array([a + b for a in "abcdefgh" for b in "abcdefgh"])[names], "rough": X[:, 0] + X[:, 4] / 3}
    )
    y = 3 * X[:, 0] + X[:, 1] / 3
    model = regressor().fit(frame[:N], y[:N])
    with pytest.warns(UserWarning, match="not seen"):
        predicted = model.predict(frame[N:].assign(name="zz"))
    assert np.mean((predicted - y[N:]) ** 2) < 1.2 * error_of(regressor(), frame[["rough"]], y)


@pytest.mark.parametrize("kind", ["steps", "fine detail"])
def test_a_forest_joins_where_bins_and_shallow_trees_miss_much(kind):
    rng = np.random.default_rng(2)
    y = 4.0 * (X[:, 0] > 0.1) + 2 * (X[:, 1] > 0.5) + X[::-1, 0] / 10
    if kind == "fine detail":
        y = rng.normal(size=300)[KDTree(rng.normal(size=(300, 3))).query(X[:, :3])[1]]
    assert error_of(model := regressor(), y=y) < 1.1 * error_of(RandomForestRegressor(random_state=0), y=y)
    assert model.summary().members[1:] == ["forest"]


def test_a_few_rows_that_a_flag_marks_are_learned():
    is_flagged = np.arange(N) < 20
    table = np.column_stack([X[:N], is_flagged])
    labels = np.where(is_flagged, 3, np.digitize(Y[:N], [-1, 1]))
    assert (BlendedForestClassifier(random_state=0).fit(table, labels).predict(table[:20]) == 3).all()
    predicted = regressor().fit(table, Y[:N] + 10 * is_flagged).predict(table[:20])
    assert np.mean(predicted - SIGNAL[:20]) == pytest.approx(10, abs=2)


@pytest.mark.parametrize("n_rows", [5000, N])
@pytest.mark.parametrize(("step", "wild"), [(100, 9999), (1000, 1e6)])
def test_absolute_error_is_not_moved_by_many_wild_targets(n_rows, step, wild):
    errors = []
    for y in (Y, np.where(np.arange(len(Y)) % step, Y, wild)):
        predicted = regressor(loss="absolute_error").fit(X[:n_rows], y[:n_rows]).predict(X[N:])
        errors.append(np.sqrt(np.mean((predicted - SIGNAL[N:]) ** 2)))
    assert errors[1] < 1.5 * errors[0]  # The forests are of no use then, which costs a little.
