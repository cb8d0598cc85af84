"""Blends are accurate, honest about their loss, and whole models."""

import itertools
import math
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge
from sklearn.metrics import brier_score_loss, log_loss

import forestkit
from forestkit import BlendedForestClassifier, BlendedForestRegressor, RandomForestClassifier, RandomForestRegressor
from forestkit.ensemble.blending import boosting, ridge, task
from forestkit.io.files import read_file, write_archive
from forestkit.model.linear import LinearTerm

# The number of classes, or 0 for numbers, and the number of outputs.
TASKS = [(0, 1), (0, 2), (2, 1), (2, 2), (3, 1), (3, 2), (12, 1), (40, 1)]


def raw_problem(n_classes, n_outputs=1, n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    x, other, level = rng.normal(size=n_rows), rng.normal(size=n_rows), rng.integers(0, 5, n_rows)
    X = pd.DataFrame(
        {"x": x, "gaps": np.where(rng.random(n_rows) < 0.2, np.nan, other), "text": np.array([*"abcde"])[level]}
    )
    y = (2 * x + x * other + level % 3)[:, None] + rng.normal(size=(n_rows, n_outputs))
    if n_classes:
        y = np.digitize(y, np.linspace(-2, 4, n_classes + 1)[1:-1])
    return X, y[:, 0] if n_outputs == 1 else y


def blend_for(n_classes, **parameters):
    return (BlendedForestClassifier if n_classes else BlendedForestRegressor)(random_state=0, **parameters)


def values_of(model, X):
    values = model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)
    return np.hstack(values) if isinstance(values, list) else values


@pytest.fixture(scope="module", params=TASKS, ids=str)
def fitted(request):
    X, y = raw_problem(*request.param)
    new, _ = raw_problem(*request.param, n_rows=50, seed=1)
    new.loc[0, "x"], new.loc[1, "x"], new.loc[2, "x"], new.loc[3, "text"] = np.nan, 1e300, -1e308, None
    return blend_for(request.param[0], effort=0.3).fit(X, y), X, y, new


def test_it_beats_the_default_forest_and_knows_its_loss():
    (X, y), (new, new_y) = (make_friedman1(n, noise=1, random_state=n) for n in (3000, 20_000))
    blend = blend_for(0).fit(X, y)
    loss = np.mean((blend.predict(new) - new_y) ** 2)
    assert loss < 0.5 * np.mean((RandomForestRegressor(random_state=0).fit(X, y).predict(new) - new_y) ** 2)
    assert blend.oob_loss_ == pytest.approx(loss, rel=0.08)


def test_its_probabilities_beat_the_default_forests_and_it_knows_its_loss():
    (X, y), (new, new_y) = raw_problem(2, n_rows=8000), raw_problem(2, n_rows=30_000, seed=1)
    blend = blend_for(2).fit(X, y)
    ours, theirs = (
        model.predict_proba(new)[:, 1] for model in (blend, RandomForestClassifier(random_state=0).fit(X, y))
    )
    assert brier_score_loss(new_y, ours) < 0.93 * brier_score_loss(new_y, theirs)
    assert log_loss(new_y, ours) < log_loss(new_y, theirs)
    assert blend.oob_loss_ == pytest.approx(brier_score_loss(new_y, ours), rel=0.05)


@pytest.mark.filterwarnings("ignore:800 rows repeat an earlier row")
@pytest.mark.parametrize("kind", ["columns", "levels", "duplicates", "groups"])
def test_no_member_learns_a_rows_own_noise(kind):
    rng = np.random.default_rng(0)
    X, y, groups = pd.DataFrame(rng.normal(size=(400, 250 if kind == "columns" else 5))), rng.normal(size=400), None
    if kind == "levels":
        X[5] = rng.integers(0, 100, 400).astype(str).astype(object) + "x"
    if kind in ("duplicates", "groups"):
        X, y = pd.concat([X] * 3), np.tile(y, 3)
    if kind == "groups":
        X, groups = X + rng.normal(size=X.shape) / 100, np.tile(np.arange(400), 3)
    summary = blend_for(0).fit(X, y, groups=groups).summary()
    assert min(*summary.member_losses, *summary.steps.values()) > 0.95 * y.var()


def test_the_linear_term_is_ridge_regression_without_each_fold(monkeypatch):
    monkeypatch.setattr(ridge, "_PENALTIES", np.array([3.0]))
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.choice([*"pqr"], 200) for name in "ab"})
    indicators = pd.get_dummies(X).to_numpy(float)
    y, weights = indicators @ rng.normal(size=6) + rng.normal(size=200), rng.lognormal(size=200)
    options = forestkit.data.training.ReadOptions("blend", False, None, None, in_forest=True)
    data = forestkit.data.training.read_training_set(X, y, weights, options)
    job = task.make_task(task.BlendParams(1.0, 0, 1, 0), data, 0, "squared_error")
    for fold, term in enumerate(ridge.fit_linear_terms(job, is_quick=False)):
        rows = job.folds != fold
        oracle = Ridge(3.0).fit(indicators[rows], y[rows], weights[rows] / weights.mean())
        assert_allclose(term.predict(data.matrix)[:, 0] * job.unit + job.centre, oracle.predict(indicators), atol=1e-9)


def test_a_curve_interpolates_and_is_flat_beyond_its_knots():
    knots, values = np.array([-1.0, 0.0, 0.5, 4.0]), np.array([3.0, -1.0, 2.0, 5.0])
    term = LinearTerm(np.ones(1), np.array([1]), np.array([0, 5]), np.r_[np.nan, knots / 2], np.r_[9, values][:, None])
    x = np.r_[np.linspace(-3, 6, 37), 1.7e308, -1.7e308, np.nan]
    expected = 1 + np.where(np.isnan(x), 9, np.interp(x, knots, values))
    X = np.column_stack([np.zeros_like(x), x])
    for held in (X, sparse.csr_array(X)):
        assert_allclose(term.predict(held)[:, 0], expected)


def test_the_linear_term_does_not_run_away():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    y = X @ [3, 2, 1] + rng.normal(size=1000) / 10
    X[0, 0] = 1e12
    blend = blend_for(0).fit(X, y)
    new = rng.normal(size=(1000, 3))
    assert len(blend._model.linear.columns) == 3
    assert np.mean((blend.predict(new) - new @ [3, 2, 1]) ** 2) < 0.02 * y.var()
    assert_array_equal(blend.predict([[1e13, 10, 10]]), blend.predict([[1e300, 1e300, 1e300]]))
    assert blend.predict([[1e13, 10, 10]])[0] < 2 * y.max()


def test_it_is_the_same_on_any_threads_and_from_a_file_or_a_pickle(fitted, tmp_path):
    model, X, y, new = fitted
    model.save(tmp_path / "model")
    again = type(model)(effort=0.3, random_state=0, n_jobs=3).fit(X, y)
    for other in (again, forestkit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(values_of(other, new), values_of(model, new))
        assert_array_equal(other.feature_importances_, model.feature_importances_)
        assert (repr(other.summary()), other.oob_loss_) == (repr(model.summary()), model.oob_loss_)
    assert_array_equal(values_of(model, new[4:5]), values_of(model, new)[4:5])


def test_a_large_table_is_the_same_on_many_threads_and_in_processes():
    X, y = make_friedman1(18_000, n_features=5, random_state=0)
    one, many = (blend_for(0, effort=0.1, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 8))
    with parallel_config("loky"):
        elsewhere = blend_for(0, effort=0.1, n_jobs=2).fit(X, y)
    for other in (many, elsewhere):
        assert_array_equal(other.predict_interval(X[:100]), one.predict_interval(X[:100]))


def test_onnx_predicts_the_same(fitted):
    model, _, _, new = fitted
    session = pytest.importorskip("onnxruntime").InferenceSession(model.to_onnx().SerializeToString())
    inputs = {name: new[[name]].to_numpy(object if name == "text" else float) for name in new}
    results = dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))
    theirs = np.hstack([values for name, values in results.items() if name.startswith(("prob", "pred"))])
    assert_allclose(theirs, values_of(model, new), atol=1e-9)


def test_explanations_add_up_to_the_prediction(fitted):
    model, _, _, new = fitted
    explanation = model.explain(new)
    assert explanation.is_scaled == ("Scaled" in repr(explanation)) == hasattr(model, "classes_")
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), values_of(model, new), atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_scaled_shapley_values_are_near_the_links_own_and_move_probability_between_classes(n_classes):
    X, y = raw_problem(n_classes)
    blend = blend_for(n_classes, effort=0.3).fit(X, y)
    scaled = blend.explain(X[:200]).values
    assert_allclose(scaled.sum(axis=2), 0, atol=1e-12)

    # The oracle integrates the link's gradient along the way from the base to a row's scores.
    link = blend._model.link
    blend._state = blend._state._replace(model=replace(blend._model, link=None))
    plain = blend.explain(X[:200])

    def probabilities(scores):
        raised = np.exp(scores) if n_classes == 2 else (scores + np.hypot(scores, link.softness)) ** link.power
        return raised / raised.sum(axis=-1, keepdims=True)

    way = plain.base_values + np.linspace(0.005, 0.995, 100)[:, None, None] * plain.values.sum(axis=1)
    step = plain.values * 1e-6
    expected = (probabilities(way[:, :, None] + step) - probabilities(way[:, :, None] - step)).mean(axis=0) / 2e-6
    assert np.abs(scaled - expected).mean() < 0.03 * np.abs(expected).mean()


def test_the_linear_terms_shares_are_its_shapley_values():
    X, y = raw_problem(0)
    blend = blend_for(0, effort=0.3).fit(X, y)
    term, matrix = blend._model.linear, blend.explain(X).data
    trees_alone = blend_for(0, effort=0.3).fit(X, y)
    trees_alone._state = blend._state._replace(model=replace(blend._model, linear=None))
    expected = np.zeros(3)
    for order in itertools.permutations(range(3)):
        mixed = matrix.copy()
        for column in order:
            before = term.predict(mixed).mean()
            mixed[:, column] = matrix[7, column]
            expected[column] += (term.predict(mixed).mean() - before) / math.factorial(3)
    assert np.abs(expected).max() > 0.1
    assert_allclose(blend.explain(X[7:8]).values[0] - trees_alone.explain(X[7:8]).values[0], expected, atol=1e-9)


def test_the_summary_describes_the_model(fitted):
    model, *_ = fitted
    summary = model.summary()
    assert summary.weights.sum() == pytest.approx(1)
    assert summary.n_trees.sum() == model.n_estimators_
    assert_array_equal(summary.weights > 0, summary.n_trees > 0)
    assert summary.steps["constant"] > summary.steps["best member"] == summary.member_losses.min()
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_.argmax() == 0
    assert len(summary.plot().patches) == len(summary.members)


def test_intervals_cover_and_follow_the_noise():
    rng = np.random.default_rng(0)
    X = rng.random((24_000, 3))
    y = 1e9 + 5 * X[:, 0] + np.where(X[:, 1] > 0.5, 2, 0.2) * rng.normal(size=len(X))
    low, high = pickle.loads(pickle.dumps(blend_for(0).fit(X[:4000], y[:4000]))).predict_interval(X[4000:]).T
    is_covered, is_noisy = (low <= y[4000:]) & (y[4000:] <= high), X[4000:, 1] > 0.5
    assert is_covered.mean() == pytest.approx(0.9, abs=0.015)
    assert (high - low)[is_noisy].mean() > 5 * (high - low)[~is_noisy].mean()


def test_weights_move_the_prediction_and_rows_without_weight_are_absent():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    y = np.arange(2000) % 2
    assert blend_for(2).fit(X, y, 1 + 3 * y).predict_proba(X + 0.01)[:, 1].mean() == pytest.approx(0.8, abs=0.04)
    with_zeros = blend_for(0, effort=0.2).fit(X, X[:, 0] + y, np.arange(2000) < 500)
    assert_array_equal(with_zeros.predict(X), blend_for(0, effort=0.2).fit(X[:500], (X[:, 0] + y)[:500]).predict(X))


@pytest.mark.parametrize("n_rows", [1, 2, 5, 13, 45])
def test_tiny_tables_constants_and_classes_of_one_row(n_rows, tmp_path):
    X = np.random.default_rng(0).normal(size=(n_rows, 2))
    for y in (np.zeros(n_rows, int), np.arange(n_rows) == 0, np.minimum(np.arange(n_rows), 3)):
        blend_for(2).fit(X, y).save(tmp_path / "model")
        probabilities = forestkit.load(tmp_path / "model").predict_proba(X)
        assert_allclose(probabilities.sum(axis=1), 1)
        assert probabilities.min() >= 0
    assert_array_equal(blend_for(0).fit(X, np.full(n_rows, 0.1)).predict(X), 0.1)
    assert np.ptp(blend_for(0).fit(X * 0, X[:, 0]).predict(X)) == 0


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**900])
def test_the_scale_of_the_target_does_not_matter(scale):
    X, y = raw_problem(0)
    plain, scaled = (blend_for(0, effort=0.2).fit(X, y * factor) for factor in (1, scale))
    assert_array_equal(scaled.predict_interval(X), plain.predict_interval(X) * scale)


def test_a_large_noisy_output_does_not_drown_another():
    (X, y), (new, new_y) = raw_problem(0), raw_problem(0, n_rows=3000, seed=1)
    both = np.column_stack([1000 * np.random.default_rng(2).normal(size=len(y)), y])
    blend, forest = (model.fit(X, both) for model in (blend_for(0), RandomForestRegressor(random_state=0)))
    ours, theirs = (np.mean((model.predict(new)[:, 1] - new_y) ** 2) for model in (blend, forest))
    assert ours < min(theirs, 0.3 * new_y.var())
    assert blend.oob_loss_ == pytest.approx(both[:, 0].var() / 2, rel=0.05)


def test_steps_without_noise_are_learned_as_well_as_by_the_default_forest():
    losses = np.zeros(2)
    for seed in range(5):
        X = np.random.default_rng(seed).normal(size=(4800, 5))
        y = 4.0 * (X[:, 0] > 0) + 2 * (X[:, 1] > 0.5)
        models = blend_for(0), RandomForestRegressor(random_state=0)
        losses += [np.mean((model.fit(X[:800], y[:800]).predict(X[800:]) - y[800:]) ** 2) for model in models]
    assert losses[0] < 1.1 * losses[1]


def test_fine_detail_is_learned_as_well_as_by_the_default_forest():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(12_000, 8))
    y = rng.normal(size=500)[KDTree(rng.uniform(size=(500, 3))).query(X[:, :3])[1]]
    models = blend_for(0), RandomForestRegressor(random_state=0)
    ours, theirs = (np.mean((model.fit(X[:6000], y[:6000]).predict(X[6000:]) - y[6000:]) ** 2) for model in models)
    assert ours < 1.02 * theirs


@pytest.mark.parametrize(("n_classes", "n_outputs"), [(0, 1), (0, 2), (3, 1)])
def test_a_chains_running_scores_are_what_its_trees_predict(n_classes, n_outputs, monkeypatch):
    add_trees = boosting._Chain.add_trees
    n_checked = []

    def add_and_check(chain):
        add_trees(chain)
        matrix = chain.task.data.matrix
        walked = chain.start.predict(matrix) + chain.steps(matrix, slice(None))
        assert_allclose(np.delete(chain._scores, chain.held_out, 0), np.delete(walked, chain.held_out, 0), atol=1e-12)
        assert_allclose(chain.held_out_scores(len(chain.trees)), walked[chain.held_out], atol=1e-12)
        n_checked.append(1)

    monkeypatch.setattr(boosting._Chain, "add_trees", add_and_check)
    blend_for(n_classes, effort=0.1).fit(*raw_problem(n_classes, n_outputs))
    assert n_checked


def test_one_row_with_nearly_all_the_weight_decides_no_calibration():
    X, y = raw_problem(2)
    summary = blend_for(2).fit(X, y, np.where(np.arange(len(y)) == 0, 1e6, 1)).summary()
    assert np.ptp(summary.weights) == 0
    assert summary.steps["calibrated"] == summary.steps["blended"]


@pytest.mark.parametrize("offset", [0, 1e9])
def test_intervals_cover_exact_targets_in_spite_of_rounding(offset):
    X = 1.0 * np.random.default_rng(0).integers(0, 2, (800, 3))
    y = offset + X.sum(axis=1) % 2 / 3
    low, high = blend_for(0).fit(X, y).predict_interval(X).T
    assert np.mean((low <= y) & (y <= high)) >= 0.85


def test_a_sparse_matrix_gives_the_dense_ones_blend():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 8)) * (rng.random((500, 8)) < 0.3)
    y = X.sum(axis=1) + rng.normal(size=500)
    models = [blend_for(0, effort=0.2).fit(held, y) for held in (X, sparse.csr_array(X))]
    assert_allclose(models[1].predict(sparse.csr_array(X)), models[0].predict(X), atol=1e-9)


def test_with_very_many_classes_a_sample_of_the_rows_weighs_the_members(monkeypatch):
    X, y = raw_problem(40, n_rows=3000)
    whole = blend_for(40, effort=0.3).fit(X, y)
    monkeypatch.setattr(task, "_MAX_JUDGED_VALUES", 1)
    sampled = blend_for(40, effort=0.3).fit(X, y)
    assert sampled.oob_loss_ != whole.oob_loss_
    assert sampled.oob_loss_ == pytest.approx(whole.oob_loss_, rel=0.05)


def test_compare_takes_a_blend_and_hands_it_the_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(600) % 60
    X, y = rng.normal(size=(60, 3))[groups] + rng.normal(size=(600, 3)) / 100, rng.normal(size=60)[groups]
    models = {"blend": blend_for(0, effort=0.3), "forest": RandomForestRegressor(random_state=0)}
    scores = forestkit.compare(X, y, models, groups=groups).scores
    assert scores["blend"]["rmse"].mean() < 0.95 * scores["forest"]["rmse"].mean()


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("columns", lambda columns: columns + 3),
        ("starts", lambda starts: starts[::-1]),
        ("starts", lambda starts: np.r_[0, 1, starts[2:]]),
        ("knots", np.zeros_like),
        ("values", lambda values: values[1:]),
        ("intercept", lambda intercept: intercept * np.nan),
    ],
)
def test_a_damaged_linear_term_is_refused(name, damage, tmp_path):
    blend_for(0, effort=0.1).fit(*raw_problem(0)).save(path := tmp_path / "model")
    with path.open("rb") as file:
        header, arrays = read_file(file)
        key = header["model"]["linear"][name]["array"]
        write_archive(tmp_path / "damaged", header, {**arrays, key: damage(arrays[key])})
    with pytest.raises(ValueError, match="is not a model that forestkit can load"):
        forestkit.load(tmp_path / "damaged")


def test_bad_arguments_are_named():
    X, y = raw_problem(0, 2)
    with pytest.raises(ValueError, match="effort must be"):
        blend_for(0, effort=0).fit(X, y)
    with pytest.raises(ValueError, match="only one group"):
        blend_for(0).fit(X, y, groups=np.zeros(len(y)))
    with pytest.raises(ValueError, match="needs one target"):
        blend_for(0, effort=0.1).fit(X, y).predict_interval(X)
