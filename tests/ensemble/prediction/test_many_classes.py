"""With many classes, memory follows the model and the result."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from forestkit import DecisionTreeClassifier, OOBSearch, RandomForestClassifier
from forestkit.model.model import Model

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 4))
LABELS = np.floor(X[:, 0] * 30 + RNG.normal(size=3000) * 4).astype(int) % 200


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_predicting_labels_holds_no_table_of_rows_by_classes():
    rows, labels = np.arange(12_000.0)[:, None], np.arange(12_000) // 2
    tree = DecisionTreeClassifier(splitter="random", random_state=0).fit(rows, labels)
    assert_array_equal(tree.predict(rows), labels)
    assert peak_bytes(lambda: tree.predict(rows)) < 8 * 12_000 * 6000 / 10
    assert len(tree.predict(rows[:0])) == 0
    rows[9000] = np.inf
    with pytest.raises(ValueError, match="infinity in row 9000"):
        tree.predict(rows)


@pytest.mark.parametrize("parameters", [{}, {"min_samples_leaf": 9}, {"min_samples_split": 10**6}], ids=str)
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_shrinking_in_pieces_gives_the_mean_of_the_shrunk_trees(parameters, n_outputs):
    y = np.c_[LABELS, LABELS % 3][:, :n_outputs].squeeze()
    forest = RandomForestClassifier(4, shrinkage=7, n_jobs=2, random_state=0, **parameters)
    forest.fit(X, y, RNG.uniform(0.5, 2, 3000))

    def shares(model, rows):
        return np.hstack(model.predict_proba(rows)) if n_outputs > 1 else model.predict_proba(rows)

    assert_allclose(shares(forest, X), np.mean([shares(tree, X) for tree in forest], axis=0), atol=1e-13)
    assert_array_equal(shares(forest, X[7:8]), shares(forest, X)[7:8])


@pytest.mark.filterwarnings("ignore:.*never out of bag")
def test_out_of_bag_values_are_those_of_the_shrunk_trees():
    forest = RandomForestClassifier(6, shrinkage="oob", oob_score=True, random_state=0).fit(X, LABELS)
    is_out = np.array([~np.isin(np.arange(3000), rows) for rows in forest.estimators_samples_])
    sums = sum(tree.predict_proba(X) * out[:, None] for tree, out in zip(forest, is_out, strict=True))
    known = is_out.any(axis=0)
    assert forest.shrinkage_ > 0
    assert_allclose(forest.oob_decision_function_[known], sums[known] / is_out.sum(axis=0)[known, None], atol=1e-13)
    search = OOBSearch(RandomForestClassifier(6, random_state=0), {"shrinkage": [0, 25]}).fit(X, LABELS)
    assert search.best_params_ == {"shrinkage": 25}


def test_shrinkage_takes_memory_in_proportion_to_the_model():
    forest = RandomForestClassifier(20, shrinkage=5, random_state=0).fit(X, LABELS)
    n_nodes = sum(len(tree.nodes) for tree in forest._model.tree_set.trees)
    RandomForestClassifier(1, shrinkage=5).fit(X, LABELS).predict(X[:10])  # Compiling takes memory too.
    assert peak_bytes(lambda: forest.predict(X[:10])) < 100 * n_nodes  # Dense leaves would take 1,600 bytes a node.


@pytest.mark.parametrize("parameters", [{}, {"min_samples_leaf": 3}, {"voting": "hard"}], ids=str)
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_labels_from_sparse_sums_are_the_first_of_the_most_probable(parameters, n_outputs, monkeypatch):
    y = np.c_[np.arange(3000) // 3, LABELS % 3][:, :n_outputs]  # Unrelated to X, so that many classes tie.
    forest = RandomForestClassifier(6, random_state=0, **parameters).fit(X, y.squeeze())
    probabilities = forest.predict_proba(X[::-1] + 0.05)
    expected = np.column_stack([each.argmax(axis=1) for each in (probabilities if n_outputs > 1 else [probabilities])])
    monkeypatch.setattr(Model, "values", lambda *_: pytest.fail("A table of rows by classes was built."))
    assert_array_equal(forest.predict(X[::-1] + 0.05), expected.squeeze())


TOOLS = {
    "oob_curve": lambda forest: forest.oob_curve(X, LABELS).loss,
    "oob_importance": lambda forest: forest.oob_importance(X, LABELS).mean,
    "explain": lambda forest: forest.explain(X[:1]).values,
    "auto": lambda forest: forest.set_params(n_estimators="auto", warm_start=True).fit(X, LABELS).predict_proba(X[:9]),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_tools_shrink_a_few_trees_at_a_time_and_give_what_whole_shrunk_trees_give(tool, monkeypatch):
    def fit():
        return RandomForestClassifier(60, shrinkage=5, random_state=0).fit(X, LABELS)

    monkeypatch.setattr("forestkit.ensemble.out_of_bag.sizing.MAX_AUTO_TREES", 60)
    with monkeypatch.context() as whole:
        whole.setattr("forestkit.ensemble.prediction.voting.MAX_DENSE_VALUES", np.inf)
        expected = TOOLS[tool](fit())
    forest, results = fit(), []
    n_leaves = sum(len(tree.leaf_sizes) for tree in forest._model.tree_set.trees)
    assert peak_bytes(lambda: results.append(TOOLS[tool](forest))) < 16 * 200 * n_leaves / 3  # All shrunk leaves.
    assert_allclose(results[0], expected, atol=1e-13)


def test_an_export_that_shrinkage_makes_too_large_is_refused_before_it_is_built(monkeypatch):
    forest = RandomForestClassifier(5, shrinkage=5, random_state=0).fit(X, LABELS)
    monkeypatch.setattr("forestkit.io.onnx.export._MAX_BYTES", 10**6)
    monkeypatch.setattr("forestkit.ensemble.prediction.voting.shrink", lambda *_: pytest.fail("A tree was shrunk."))
    with pytest.raises(ValueError, match="since the limit is"):
        forest.to_onnx()
