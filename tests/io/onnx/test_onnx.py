import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator
from samples import X4, Y4, N, arrow_table, awkward_features, trees_of
from sklearn.datasets import load_iris

from forestkit import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    IsolationForest,
    RandomForestClassifier,
    RandomForestRegressor,
    RandomSurvivalForest,
)

onnxruntime = pytest.importorskip("onnxruntime")
RNG = np.random.default_rng(0)


def tensor_of(column, declared):
    """As the model's own metadata asks."""
    if declared["holds"] == "text":
        return np.array([declared["missing"] if value is None else value for value in column.to_pylist()], object)
    if "unit" not in declared:
        return np.array([np.nan if value is None else float(value) for value in column.to_pylist()])
    kind = {"durations": pa.duration, "times of day": pa.time64}.get(declared["holds"], pa.timestamp)
    return column.cast(kind(declared["unit"])).cast(pa.int64()).fill_null(declared["missing"]).to_numpy()


def assert_scores_the_same(model, X):
    exported = model.to_onnx()
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    declared = json.loads(session.get_modelmeta().custom_metadata_map["inputs"]).items()
    if isinstance(X, np.ndarray):
        feeds = {"X": X}
    else:
        feeds = {
            name: tensor_of(column, facts)[:, None]
            for (name, facts), column in zip(declared, pa.table(X).columns, strict=False)
        } | model.extracted_features(X)
    *results, leaves = session.run(None, feeds)
    assert_array_equal(leaves, model.apply(X).reshape(len(leaves), -1))
    if not hasattr(model, "classes_"):
        assert_array_equal(results[0], model.predict(X), strict=True)
        return
    assert_array_equal(np.column_stack(results[::2]), model.predict(X).reshape(len(leaves), -1))
    assert_array_equal(
        np.hstack(results[1::2]),
        np.hstack([model.predict_proba(X)] if model.n_outputs_ == 1 else model.predict_proba(X)),
    )


@pytest.mark.filterwarnings("ignore:.*not seen at fit")
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (DecisionTreeRegressor(), RNG.normal(size=N)),
        (DecisionTreeClassifier(max_depth=5), RNG.choice(["a", "b", "年"], N)),
        (RandomForestClassifier(6, min_samples_leaf=3, random_state=0), RNG.random(N) < 0.5),
        (RandomForestClassifier(6, voting="hard", random_state=0), RNG.integers(5, 9, (N, 2))),
        (
            RandomForestRegressor(6, shrinkage=4, categorical_features=["count", "day"], random_state=0),
            RNG.normal(size=N),
        ),
        (ExtraTreesRegressor(6, random_state=0), RNG.normal(size=(N, 2))),
    ],
)
def test_every_kind_of_column_is_scored_the_same(model, y):
    table = arrow_table().append_column("fine", pa.array(RNG.integers(-9000, 9000, N), pa.timestamp("ns")))
    size = pd.Categorical(
        RNG.choice(np.array(["S", "L", "<missing>", None]), N), ["S", "M", "L", "<missing>"], ordered=True
    )
    table = table.append_column("label", pa.array(size))
    model.fit(table, y)
    mixed = {name: table[name].take(RNG.integers(0, N, 2000)) for name in table.column_names}
    mixed["text"] = pa.array(RNG.choice(np.array(["01", "1", "", "unseen", None]), 2000))
    assert_scores_the_same(model, pa.table(mixed))


@pytest.mark.parametrize("make", [DecisionTreeRegressor, lambda: RandomForestRegressor(4, random_state=0)])
@pytest.mark.parametrize("effect", [0, 0.5, 5])
@pytest.mark.filterwarnings("ignore:.*not seen at fit")
def test_many_levels_with_rare_and_unseen_ones_are_scored_the_same(make, effect):
    def table(n_levels):
        return pd.DataFrame({"a": (RNG.zipf(1.1, 6000) % n_levels).astype(str), "b": RNG.choice(list("pqrst"), 6000)})

    X = table(400)
    assert_scores_the_same(make().fit(X, RNG.normal(size=6000) + effect * np.sin(X.a.astype(int))), table(500))


def test_other_spellings_of_levels_and_nulls_are_scored_the_same():
    model = DecisionTreeRegressor().fit(pd.DataFrame({"c": ["Oslo", "NA", "Lima", "Lima"]}), [1, 2, 3, 3])
    assert_scores_the_same(model, pd.DataFrame({"c": ["oslo", "OSLO", "NA", None, "n/a", "Lima"]}))


def test_a_column_that_was_text_is_taken_parsed_and_the_metadata_says_so():
    text = pd.DataFrame({"rate": ["1,5 %", "2,5 %", "7 %"], "day": ["13/01/2021", "01/01/2021", "02/03/2021"]})
    model = RandomForestRegressor(5, random_state=0).fit(text, [1, 2, 3])
    days = pd.to_datetime(text.day, dayfirst=True)
    assert_scores_the_same(model, pd.DataFrame({"rate": [1.5, 2.5, 7], "day": days}))
    declared = json.loads(model.to_onnx().metadata_props[0].value)
    assert "numbers in %, decimal comma" in declared["rate"]["parsed"]
    assert "day first" in declared["day"]["parsed"]


@pytest.mark.filterwarnings("ignore:.*not seen at fit")
@pytest.mark.parametrize("marked", [None, [1]])
def test_rows_on_thresholds_and_missing_values_are_scored_the_same(marked):
    X = awkward_features(RNG, 300, 0.2) + np.array([1.7e9, 0, 0, 0, 0, 0])
    model = RandomForestRegressor(5, categorical_features=marked, random_state=0).fit(X, RNG.normal(size=300))
    rows = np.repeat(X, 10, axis=0)
    for tree in trees_of(model):
        nodes, features = tree._tree.nodes, tree.tree_.feature
        for split in np.flatnonzero((features >= 0) & np.isfinite(nodes["threshold"])):
            rows[RNG.integers(0, len(rows), 6), features[split]] = np.nextafter(
                nodes["threshold"][split], [-np.inf, nodes["threshold"][split], np.inf] * 2
            )
    assert_scores_the_same(model, rows)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([0, 1, 2], [1, 1, 1]),
        ([0, 0, np.nan], [0, 0, 1]),
        ([0, 1, np.nan], [0, 1, 0]),
        (np.arange(5001), np.arange(5001) % 2),
    ],
    ids=["one leaf", "missing or not", "missing left", "5,000 deep"],
)
def test_extreme_trees_are_scored_the_same(x, y):
    X = np.array(x, float)[:, None]
    tree = DecisionTreeClassifier().fit(X, y)
    usual = threading.stack_size(64 << 20)  # onnxruntime loads a tree by recursion, and Windows' stack is small.
    with ThreadPoolExecutor(1) as pool:
        scored = pool.submit(assert_scores_the_same, tree, np.vstack([X, [[np.nan], [1e308]]]))
    threading.stack_size(usual)
    scored.result()


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[1, "a"], [2, "b"]], [0, 1], "column 1 holds text"),
        (X4, pd.Series(pd.cut(Y4, 2)), "labels such as"),
        (pd.DataFrame({"c": ["a\0", "b"]}), [0, 1], "Column 'c'"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(X, y, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeClassifier().fit(X, y).to_onnx()


@pytest.mark.parametrize("null", [None, np.nan, pd.NA], ids=str)
def test_nulls_among_the_texts_are_missing(null):
    texts = np.array([["a"]] * 10 + [[None]] * 10 + [[f"id{number}"] for number in range(40)], object)
    model = DecisionTreeRegressor(extract_features=False)
    model.fit(pd.DataFrame(texts, columns=["c"]), [0] * 10 + [1] * 10 + [2] * 40)
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    assert session.run(None, {"c": np.array([["a"], [null], ["new"]], object)})[0].tolist() == [0, 1, 2]


def test_no_root_has_a_leaf_and_a_split_of_one_number():
    """onnxruntime 1.21 to 1.23 would take such a root for a leaf."""
    X, y = load_iris(return_X_y=True)
    model = RandomForestClassifier(random_state=0).fit(X, y)
    (node,) = (node for node in model.to_onnx().graph.node if node.op_type == "TreeEnsemble")
    lists = {attribute.name: np.array(attribute.ints) for attribute in node.attribute}
    assert (lists["nodes_truenodeids"] != lists["nodes_falsenodeids"])[lists["tree_roots"]].all()
    assert_scores_the_same(model, X)


@pytest.mark.parametrize("kind", [DecisionTreeRegressor, DecisionTreeClassifier])
def test_the_reference_runtime_reads_the_sets_of_levels_in_the_same_order(kind):
    X = RNG.integers(0, 7, (200, 2)).astype(float)
    model = kind(categorical_features=[0, 1]).fit(X, RNG.integers(0, 3, 200))
    predictions, *_, leaves = ReferenceEvaluator(model.to_onnx()).run(None, {"X": X})
    assert_array_equal(leaves[:, 0], model.apply(X))
    assert_array_equal(predictions, model.predict(X))


def test_no_tensor_has_rows_by_trees_by_classes():
    X = RNG.normal(size=(100, 2))
    exported = RandomForestClassifier(7, random_state=0).fit(X, np.arange(100) % 5).to_onnx()
    tensors = onnx.shape_inference.infer_shapes(exported, strict_mode=True).graph.value_info
    assert max(len(tensor.type.tensor_type.shape.dim) for tensor in tensors) == 2


def test_risks_and_outlier_scores():
    X = RNG.normal(size=(300, 3))
    survival = RandomSurvivalForest(5, random_state=0).fit(X, {"time": X[:, 0] ** 2, "event": X[:, 1] < 1})
    assert_scores_the_same(survival, X)
    isolation = IsolationForest(n_estimators=5, random_state=0).fit(X)
    session = onnxruntime.InferenceSession(isolation.to_onnx().SerializeToString())
    assert_allclose(session.run(["prediction"], {"X": X})[0], isolation.score_samples(X), rtol=1e-12)
