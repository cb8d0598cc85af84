import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import smooth_problem
from scipy import sparse, stats
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import KFold, StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from forestkit import DecisionTreeRegressor, OOBSearch, RandomForestClassifier, RandomForestRegressor, compare
from forestkit.comparison.task import infer_task

X, Y = smooth_problem(0)
RNG = np.random.default_rng(0)


def test_the_default_models_run_on_any_table():
    frame = pd.DataFrame(X, columns=list("abcde")).assign(text=np.where(Y > 1, "high", None))
    result = compare(frame, np.where(Y > 0, "yes", "no"))
    assert (result.task, result.metric, result.best) == ("classification", "brier", "forest")
    assert list(result.scores) == ["baseline", "tree", "pruned tree", "forest"]
    assert (result.leaves["pruned tree"] < result.leaves["tree"]).all()
    assert str(result).splitlines()[-2] == result.verdict
    assert pd.DataFrame(result.to_dict()).set_index("model").brier.idxmin() == "forest"
    for held in (pl.from_pandas(frame), pa.table(frame)):
        assert_array_equal(compare(held, Y > 0).scores["forest"]["brier"], result.scores["forest"]["brier"])
    for held in (X.tolist(), sparse.coo_array(X)):
        assert_array_equal(compare(held, Y, cv=2).scores["tree"]["mae"], compare(X, Y, cv=2).scores["tree"]["mae"])


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_scores_equal_scikit_learns_on_the_same_folds(n_classes):
    y = np.digitize(Y, [0, 1][: n_classes - 1]) if n_classes else Y
    model = make_pipeline(StandardScaler(), LogisticRegression() if n_classes else LinearRegression())
    names = {"accuracy": "accuracy", "auc": "roc_auc_ovr", "brier": "neg_brier_score"}
    names = (
        names if n_classes else {"rmse": "neg_root_mean_squared_error", "mae": "neg_mean_absolute_error", "r2": "r2"}
    )
    if n_classes > 2:  # scikit-learn scores more than two classes from 1.7 on.
        names["brier"] = lambda fitted, rows, truth: (
            np.square(fitted.predict_proba(rows) - np.eye(3)[truth]).sum(1).mean()
        )
    folds = (StratifiedKFold if n_classes else KFold)(5, shuffle=True, random_state=0)
    expected, scores = (
        cross_validate(model, X, y, cv=folds, scoring=names),
        compare(X, y, {"linear": model}).scores["linear"],
    )
    for name in names:
        assert_allclose(scores[name], np.abs(expected[f"test_{name}"]))


def test_the_interval_is_nadeau_and_bengios():
    result = compare(X, Y, {"stump": DecisionTreeRegressor(max_depth=1), "linear": LinearRegression()}, scoring="r2")
    gaps = result.scores["stump"]["r2"] - result.scores["linear"]["r2"]
    expected = stats.t.interval(0.95, 4, gaps.mean(), gaps.std(ddof=1) * np.sqrt(1 / 5 + 1 / 4))
    assert result.best == "linear"
    assert_allclose(result.differences["stump"], [gaps.mean(), *expected])


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (RNG.integers(300, 9000, 300), "regression"),
        (RNG.choice([100, 150, 200, 250], 300), "regression"),
        (RNG.geometric(0.25, 300), "regression"),
        (RNG.poisson(1.5, 300), "regression"),
        (RNG.integers(995, 1005, 300), "regression"),
        (np.repeat([1, 2, 3, 4, 5], [200, 2, 30, 3, 65]), "classification"),
        (RNG.choice([0.5, 1.5], 300), "regression"),
        (RNG.choice([5, 90], 300), "classification"),
        (RNG.integers(0, 3, 300).astype(float), "classification"),
        (np.arange(300) % 26, "classification"),
        (pd.Series(RNG.choice([100, 150, 200], 300), dtype="category"), "classification"),
    ],
)
def test_the_task_is_inferred(y, task):
    assert infer_task(y, 300) == task


def test_folds_that_run_together_give_the_same_scores():
    X = np.random.default_rng(0).normal(size=(1200, 8))
    one, three = (compare(X, X[:, 0] > X[:, 1], n_jobs=n_jobs) for n_jobs in (1, 3))
    for name, by_metric in one.scores.items():
        assert_array_equal(three.scores[name]["brier"], by_metric["brier"])


def test_the_task_can_be_overridden():
    assert "regression" in str(compare(X, (Y > 0) * 1, task="regression", cv=2))


def test_groups_stay_within_one_fold():
    rng, customers = np.random.default_rng(0), np.repeat(np.arange(60), 6)
    rows, y = rng.normal(size=(60, 3))[customers], rng.normal(size=60)[customers]
    rows += rng.normal(size=rows.shape) / 1000  # Near copies, which only the groups tell from unseen rows.
    assert compare(rows, y).scores["tree"]["r2"].mean() > 0.8
    grouped = compare(rows, y, groups=customers)
    assert grouped.scores["tree"]["r2"].mean() < 0
    assert np.median(grouped.leaves["pruned tree"]) < 10
    search = {"search": OOBSearch(RandomForestRegressor(30, random_state=0), {"shrinkage": [0, 1e6]})}
    assert (
        compare(rows, y, search, groups=customers).scores["search"]["rmse"].mean()
        < 1.03 * grouped.scores["baseline"]["rmse"].mean()
    )
    with pytest.raises(ValueError, match="both sides"), pytest.warns(UserWarning, match="groups"):
        compare(rows, y, groups=customers, cv=KFold(5, shuffle=True))


def test_rows_without_weight_are_absent():
    weights = np.where(np.arange(300) < 200, RNG.uniform(1, 2, 300), 0)
    whole, part = (
        compare(X, Y, sample_weight=weights, cv=2),
        compare(X[:200], Y[:200], sample_weight=weights[:200], cv=2),
    )
    assert_array_equal(whole.scores["forest"]["rmse"], part.scores["forest"]["rmse"])


def test_a_class_with_one_row_and_a_model_without_probabilities_are_scored():
    y = np.append(Y[1:] > 0, 2)
    result = compare(X, y, {"linear": LinearSVC()}, scoring="balanced_accuracy")
    assert all(np.isfinite(scores).all() for scores in result.scores["linear"].values())


def test_names_stay_text():
    result = compare(X, Y, {"</script>": LinearRegression(), "cost_$_per_$": DecisionTreeRegressor()})
    assert "&lt;/script&gt;" in result._repr_html_()
    assert "</script>" not in result._repr_html_()
    ax = result.plot()
    ax.figure.canvas.draw()
    assert {label.get_text() for label in ax.get_yticklabels()} == set(result.scores)


@pytest.mark.parametrize(
    "arguments",
    [{"task": "ranking"}, {"scoring": "auc"}, {"cv": 1}, {"cv": 400}, {"models": [LinearRegression()]}],
    ids=str,
)
def test_a_bad_argument_is_named(arguments):
    with pytest.raises((ValueError, TypeError), match=next(iter(arguments))):
        compare(X, Y, **arguments)


def test_a_failure_names_its_model():
    with pytest.raises(ValueError, match="The model 'ridge' failed in fitting"):
        compare([["a"], ["b"]] * 10, np.arange(20) / 3, {"ridge": Ridge()})


def test_the_forest_is_tuned_as_the_tree_is_so_it_wins_on_a_weak_signal():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(4000, 4))
    labels = rng.random(4000) < 0.06 * np.exp(table[:, 0] / 2 + table[:, 1] / 2)
    result = compare(table, labels)
    untuned = compare(table, labels, {"forest": RandomForestClassifier(random_state=0)})
    assert result.best == "forest"
    assert untuned.scores["forest"]["brier"].mean() > result.scores["pruned tree"]["brier"].mean()


def test_column_labels_may_mix_numbers_and_text():
    table = pd.DataFrame(X).assign(text=np.where(X[:, 0] > 0, "a", "b"))
    assert compare(table, Y, cv=2, scoring="neg_mean_absolute_error").best == "forest"
