"""What `compare` gives beside the scores: the winner, the size of a tree, leaks, and the positive class."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor as TheirTree

import forestkit
from forestkit import compare

N = 400
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(N, 3)), columns=[*"abc"])
Y = 2.0 * (X.a > 0) + 1.5 * (X.b > 0) + RNG.normal(size=N) / 2
FOLDS = list(KFold(3).split(X))
CONSTANT = {"constant": DummyRegressor()}


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table, lambda own: own.to_dict("records")])
def test_y_and_groups_may_name_columns(convert):
    table = X.assign(shop=np.arange(N) // 20)
    named = compare(convert(table.assign(price=Y)), "price", groups="shop", cv=2)
    assert_array_equal(
        named.scores["forest"]["rmse"], compare(table, Y, groups=table.shop, cv=2).scores["forest"]["rmse"]
    )


@pytest.mark.parametrize(("table", "said"), [(X.assign(Price=Y), "mean 'Price'"), (X.to_numpy(), "no column names")])
def test_a_name_that_is_no_column_is_refused(table, said):
    with pytest.raises(ValueError, match=said):
        compare(table, "price")


def test_all_models_include_the_blend_and_the_winner_is_fitted_on_all_rows():
    result = compare(X.assign(y=Y), "y", "all", cv=2, refit=True)
    assert list(result.scores) == ["baseline", "tree", "pruned tree", "forest", "blend"]
    again = type(result.model)(**result.model.get_params()).fit(X, Y)
    assert_array_equal(result.model.predict(X), again.predict(X))
    assert result.best.split()[-1] in type(again).__name__.lower()
    assert compare(X, Y, CONSTANT).model is None


def test_a_given_winner_is_a_copy_with_the_weights():
    ridge, weights = Ridge(), RNG.uniform(size=N)
    result = compare(X, Y, CONSTANT | {"ridge": ridge}, sample_weight=weights, refit=True)
    assert_allclose(result.model.coef_, Ridge().fit(X, Y, weights).coef_)
    assert not hasattr(ridge, "coef_")


def test_a_winning_constant_can_be_saved_and_no_size_is_advised(tmp_path):
    noise = np.random.default_rng(1).normal(size=N)
    result = compare(X, noise, refit=True)
    assert result.best == "baseline"
    result.model.save(tmp_path / "model.fk")
    assert_allclose(forestkit.load(tmp_path / "model.fk").predict(X), noise.mean())
    assert "no size of tree" in repr(result)
    assert result.tree_sizes.plot().get_xlabel() == "leaves of the tree"


def test_tree_sizes_follow_scikit_learns_pruning_path():
    result = compare(X, Y, cv=FOLDS)
    rounded = X.astype(np.float32)
    losses = np.zeros(3)
    for train, test in FOLDS:
        alphas = TheirTree().cost_complexity_pruning_path(rounded.iloc[train], Y[train]).ccp_alphas[-12:]
        trees = [TheirTree(ccp_alpha=alpha * 1.000001).fit(rounded.iloc[train], Y[train]) for alpha in alphas]
        for index, size in enumerate((2, 4, 8)):
            tree = next(tree for tree in trees if tree.get_n_leaves() <= size)
            losses[index] += metrics.mean_squared_error(Y[test], tree.predict(rounded.iloc[test])) / len(FOLDS)
    constant, forest = (np.mean(result.scores[name]["rmse"] ** 2) for name in ("baseline", "forest"))
    sizes = result.tree_sizes
    assert sizes.n_leaves[:3].tolist() == [2, 4, 8]
    assert_allclose(sizes.share[:3], (constant - losses) / (constant - forest), atol=0.005)
    assert sizes.enough == 4
    assert f"{sizes.share[0]:.0%} with 2 leaves and {sizes.share[1]:.0%} with 4." in repr(result)
    assert_allclose(sizes.plot().lines[2].get_ydata(), 100 * sizes.share)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_largest_size_is_the_full_tree_also_if_a_fold_lacks_a_class(n_classes):
    labels = np.digitize(Y, np.quantile(Y, np.arange(1, n_classes) / n_classes))
    labels[0] = -1 if n_classes > 2 else labels[0]
    result = compare(X, labels, task="classification", cv=FOLDS, sample_weight=1 + np.arange(N) % 3)
    constant, tree, forest = (result.scores[name]["brier"].mean() for name in ("baseline", "tree", "forest"))
    assert result.tree_sizes.share[-1] == pytest.approx((constant - tree) / (constant - forest))


def leaks_of(table, y, classifies=False, **options):
    dummy = {"constant": DummyClassifier()} if classifies else CONSTANT
    with warnings.catch_warnings(record=True, action="always") as caught:
        leaks = compare(table, y, dummy, cv=2, **options).leaks
    messages = [str(own.message) for own in caught if "leak" in str(own.message)]
    assert len(messages) == bool(leaks)
    assert all(repr(name) in messages[0] for name in leaks)
    return leaks


@pytest.mark.parametrize(
    "column",
    [Y, Y.where(Y.index % 8 > 0), -np.exp(3 * Y), Y + RNG.normal(size=N) / 20, [f"${own:.2f}" for own in Y + 9]],
)
def test_a_column_that_is_made_from_a_number_is_named(column):
    assert leaks_of(X.assign(made=column), Y) == ("made",)


def test_each_column_that_gives_a_rare_class_away_is_named():
    is_bad = Y.quantile(0.96) < Y
    table = X.assign(refund=np.where(is_bad, RNG.uniform(size=N), np.nan), status=np.where(is_bad, "shut", "open"))
    assert leaks_of(table, is_bad, classifies=True) == ("refund", "status")
    assert leaks_of(sparse.csr_array(np.column_stack([X, is_bad])), is_bad, classifies=True) == ("x3",)


def test_strong_columns_sorted_rows_copies_groups_and_luck_are_no_leaks():
    assert leaks_of(X.assign(strong=Y + RNG.normal(size=N) / 2), Y) == ()
    assert leaks_of(X.assign(flat=1, coarse=np.arange(N) % 2), np.sort(Y)) == ()
    assert leaks_of(np.repeat(X[:20].to_numpy(), 60, axis=0), np.repeat(Y[:20], 60)) == ()
    assert leaks_of(X.assign(shop=np.arange(N) // 50), np.repeat(Y[:8], 50), groups="shop") == ()
    assert leaks_of(RNG.normal(size=(12, 3000)), np.arange(12) % 2, classifies=True) == ()
    assert leaks_of(X, np.arange(N) == 7, classifies=True) == ()


@pytest.mark.parametrize(("rare", "common"), [("bad", "good"), ("yes", "no"), (0, 1), (5, 9), (True, False)])
@pytest.mark.parametrize("scoring", ["average_precision", "f1", "recall"])
@pytest.mark.parametrize("model", [LogisticRegression(), LinearSVC()], ids=repr)
def test_the_rarer_class_is_positive(rare, common, scoring, model):
    is_rare = Y > 3
    result = compare(X, np.where(is_rare, rare, common), {"linear": model}, scoring=scoring, cv=FOLDS)
    assert_allclose(result.scores["linear"][scoring], cross_val_score(model, X, is_rare, scoring=scoring, cv=FOLDS))
    assert f"the rarer class, {rare!r}," in repr(result)


def test_a_fold_without_a_positive_has_no_score():
    is_rare = (X.a > 1) & (X.index < FOLDS[-1][1][0])
    scores = compare(X, is_rare, {"linear": LogisticRegression()}, scoring="f1", cv=FOLDS).scores["linear"]["f1"]
    assert np.isnan(scores).tolist() == [False, False, True]


class Mute(Ridge):
    def predict(self, X):
        raise RuntimeError("no answer")


def test_an_error_names_the_model_and_keeps_its_type():
    with pytest.raises(RuntimeError) as caught:
        compare(X, Y, CONSTANT | {"mute": Mute()})
    assert str(caught.value) == "The model 'mute' failed in predicting: no answer"
    with pytest.raises(ZeroDivisionError, match="The model 'constant' failed in being scored"):
        compare(X, Y, CONSTANT, scoring=lambda *_: 1 / 0)
