import io
import json
import pickle
import warnings
import zipfile
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal
from samples import X4, Y4, N, arrow_table, smooth_problem, trees_of
from sklearn.model_selection import KFold

from forestkit import (
    BlendedForestClassifier,
    BlendedForestRegressor,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesClassifier,
    ForestImputer,
    IsolationForest,
    RandomForestClassifier,
    RandomForestRegressor,
    RandomSurvivalForest,
    load,
)
from forestkit.estimators.stored import fitted_model, set_fitted
from forestkit.estimators.supervised import Regressor
from forestkit.io.state import FORMAT
from forestkit.model.linear import LinearTerm
from forestkit.model.links import Halving
from forestkit.model.model import Model

TABLE, Y = arrow_table(), np.random.default_rng(1).normal(size=N)
LABELS = np.array(["low", "mid", "high"])[np.digitize(Y, [-0.5, 0.5])]
WEIGHTS = np.append(np.linspace(0.5, 2, N - 1), 0)
CASES = {
    "pruned tree": (DecisionTreeRegressor(ccp_alpha="cv", criterion="absolute_error"), Y, {}),
    "tree": (DecisionTreeClassifier(class_weight={"low": 2}, max_leaf_nodes=20), LABELS, {"sample_weight": WEIGHTS}),
    "two outputs": (ExtraTreesClassifier(3, voting="hard", random_state=0), np.c_[Y > 0, Y > 1], {}),
    "classifier": (RandomForestClassifier(25, max_depth=3, oob_score=True, shrinkage=2, random_state=0), LABELS, {}),
    "quantiles": (
        RandomForestRegressor(6, max_depth=3, store_targets=True, random_state=0),
        Y,
        {"sample_weight": WEIGHTS, "groups": np.arange(N) // 2},
    ),
    "costs": (DecisionTreeClassifier(costs={"low": {"mid": 5}}, max_depth=3), LABELS, {}),
    "blended classes": (BlendedForestClassifier(effort=0.1, random_state=0), LABELS, {}),
    "blended numbers": (BlendedForestRegressor(effort=0.1, random_state=0), Y, {}),
    "survival": (RandomSurvivalForest(4, max_depth=3, random_state=0), {"time": np.abs(Y), "event": Y < 1}, {}),
    "isolation": (IsolationForest(n_estimators=4, max_features=0.7, contamination=0.1, random_state=0), None, {}),
    "imputer": (ForestImputer(n_estimators=2, max_iter=1, max_samples=30, random_state=0), None, {}),
}


def fitted(name):
    model, y, options = CASES[name]
    return model.fit(TABLE, y, **options), y


def answers(model, X, y):
    """All that a model can say."""
    if isinstance(model, ForestImputer):
        with warnings.catch_warnings(action="ignore"):  # One column is empty.
            return [model.transform(X).to_pydict(), model.oob_error_]
    if isinstance(model, IsolationForest):
        return [model.decision_function(X), model.estimators_samples_, model.similar_rows(X[:5], X)]
    if isinstance(model, RandomSurvivalForest):
        return [model.predict(X), model.predict_survival_function(X, True), model.oob_importance(X, y).mean]
    if isinstance(model, BlendedForestClassifier | BlendedForestRegressor):
        spread = model.predict_proba(X) if hasattr(model, "classes_") else model.predict_interval(X)
        return [model.predict(X), spread, model.explain(X[:5]).values, repr(model.summary())]
    first = trees_of(model)[0]
    said = [model.predict(X), model.apply(X), model.explain(X[:5]).values, model.feature_importances_]
    said += [
        first.to_text(),
        first.prune(n_leaves=3).predict(X),
        first.tree_.impurity,
        first.tree_.weighted_n_node_samples,
    ]
    said += [model.predict_proba(X)] if hasattr(model, "classes_") else []
    said += [str(getattr(model, "pruning_table_", None))]
    said += [
        getattr(model, name, None) for name in ("oob_score_", "oob_decision_function_", "classes_", "feature_names_in_")
    ]
    if getattr(model, "bootstrap", False):
        said += [model.oob_curve(X, y).loss, model.oob_importance(X, y).mean, model.estimators_samples_]
    if getattr(model, "store_targets", False):
        said += [model.predict_quantiles(X, [0.2, 0.7]), model.predict_interval(X, 0.8)]
    return said


def test_open_binary_files_serve_as_paths_even_if_they_cannot_seek(tmp_path):
    class Stream(io.BytesIO):
        def seek(self, *arguments):
            raise io.UnsupportedOperation

    model = DecisionTreeRegressor().fit(X4, Y4)
    for file in (io.BytesIO(), Stream()):
        model.save(file)
        assert load(type(file)(file.getvalue())).predict(X4).tolist() == Y4.tolist()
    with pytest.raises(ValueError, match="The file is not a model"):
        load(io.BytesIO(b"nonsense"))
    with (tmp_path / "model").open("w") as text, pytest.raises(TypeError, match="binary mode"):
        model.save(text)


@pytest.mark.parametrize("name", CASES)
def test_a_stored_model_gives_the_same_bits_from_every_method(name, tmp_path):
    model, y = fitted(name)
    model.save(tmp_path / "model.fk")
    for restored in (load(tmp_path / "model.fk"), pickle.loads(pickle.dumps(model))):
        assert type(restored) is type(model)
        assert restored.get_params() == model.get_params()
        assert set(vars(restored)) == set(vars(model))
        assert_equal(answers(restored, TABLE, y), answers(model, TABLE, y))


def test_a_loaded_forest_goes_on_growing(tmp_path):
    X, y = smooth_problem(0)
    RandomForestRegressor(3, warm_start=True, random_state=0).fit(X, y).save(tmp_path / "model.fk")
    grown = load(tmp_path / "model.fk").set_params(n_estimators=6).fit(X, y)
    assert_equal(grown.predict(X), RandomForestRegressor(6, random_state=0).fit(X, y).predict(X))


@pytest.mark.parametrize(
    "y", [pd.Series(pd.cut(Y4, 2)), pd.Series(pd.to_datetime(Y4, unit="D", utc=True)), Y4.astype("S1"), Y4 > 0]
)
def test_labels_of_many_types_survive(y, tmp_path):
    X = pd.DataFrame(np.c_[X4, X4], columns=[("a", 1), 7])
    DecisionTreeClassifier().fit(X, y).save(tmp_path / "model.fk")
    assert load(tmp_path / "model.fk").predict(X[[7, ("a", 1)]]).tolist() == list(y)


def test_parameters_that_are_code_load_as_their_defaults_and_pickle_as_themselves(tmp_path):
    X, y = smooth_problem(0)
    tree = DecisionTreeRegressor(ccp_alpha="cv", cv=KFold(3), random_state=np.random.RandomState(0)).fit(X, y)
    forest = RandomForestRegressor(40, oob_score=lambda truth, predicted: 0.25, random_state=0).fit(X, y)
    tree.save(tmp_path / "tree"), forest.save(tmp_path / "forest")
    assert (load(tmp_path / "tree").cv, load(tmp_path / "tree").random_state) == (5, None)
    assert (load(tmp_path / "forest").oob_score, load(tmp_path / "forest").oob_score_) == (False, 0.25)
    assert pickle.loads(pickle.dumps(tree)).cv.n_splits == 3


def test_an_isolation_forest_keeps_the_offset_that_a_user_set():
    forest = IsolationForest(n_estimators=3).fit(X4)
    forest.offset_ = -0.25
    assert pickle.loads(pickle.dumps(forest)).offset_ == -0.25


class FittedStump(NamedTuple):
    model: Model


class Stump(Regressor):
    """A user's own kind of model, without any code for storing."""

    def __init__(self, link=None):
        self.link = link

    def fit(self, X, y):
        model = fitted_model(DecisionTreeRegressor(max_depth=1).fit(X, y))
        return set_fitted(self, FittedStump(replace(model, linear=LinearTerm.constant(np.ones(1)), link=self.link)))


@pytest.mark.parametrize("link", [None, Halving(2.0), np.exp])
def test_a_new_kind_of_model_pickles_whole(link):
    stump = Stump(link).fit(X4, Y4)
    restored = pickle.loads(pickle.dumps(stump))
    assert (type(restored), type(restored._fitted), restored.link) == (Stump, FittedStump, link)
    assert_equal(restored.predict(X4), stump.predict(X4))


def test_a_new_kind_of_model_is_saved_unless_its_link_is_code(tmp_path):
    stump = Stump(Halving(2.0)).fit(X4, Y4)
    stump.save(tmp_path / "stump.fk")
    assert_equal(pickle.loads(pickle.dumps(load(tmp_path / "stump.fk"))).predict(X4), stump.predict(X4))
    with pytest.raises(TypeError, match="link of type ufunc cannot be saved"):
        Stump(np.exp).fit(X4, Y4).save(tmp_path / "stump.fk")


def test_a_node_takes_under_24_bytes(tmp_path):
    forest = RandomForestRegressor(5).fit(*smooth_problem(0, 3000))
    forest.save(tmp_path / "model.fk")
    n_nodes = sum(tree.tree_.node_count for tree in forest)
    assert max((tmp_path / "model.fk").stat().st_size, len(pickle.dumps(forest))) < 24 * n_nodes


def test_a_save_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "model.fk").write_bytes(b"old")

    def fill_disk(member, *_, **__):
        member.write(b"half")
        raise OSError("No space left")

    monkeypatch.setattr(np.lib.format, "write_array", fill_disk)
    with pytest.raises(OSError, match="No space"):
        fitted("tree")[0].save(path)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("model.fk", b"old")]


def unpack(path):
    with np.load(path) as archive:
        return json.loads(archive["model.json"]), {
            name: archive[name] for name in archive.files if name != "model.json"
        }


def repack(path, header, arrays, compression=zipfile.ZIP_STORED):
    """With valid checksums."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("model.json", json.dumps(header))
        for name, array in arrays.items():
            stream = io.BytesIO()
            stream.write(array) if isinstance(array, bytes) else np.save(stream, array)
            archive.writestr(f"{name}.npy", stream.getvalue())


def declares_a_terabyte():
    np.lib.format.write_array_header_1_0(
        stream := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (2**37,)}
    )
    return stream.getvalue()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda header, arrays: header.update(format=FORMAT + 1), "Upgrade"),
        (lambda header, arrays: header.update(format=2), "format 2, which no release wrote"),
        (lambda header, arrays: header.update({"class": "os.system"}), "unknown"),
        (lambda header, arrays: header["model"].update(n_trees=2**30), "shape"),
        (lambda header, arrays: arrays["node_tests"].__setitem__(0, 120), "out of range"),
        (lambda header, arrays: arrays["node_tests"].__setitem__(-1, 0), "form a tree"),
        (lambda header, arrays: arrays["node_tests"].__setitem__(0, -2), "form a tree"),
        (lambda header, arrays: arrays["node_thresholds"].__setitem__(-1, 1e9), "out of range"),
        (lambda header, arrays: arrays["entry_columns"].__setitem__(0, 3), "out of range"),
        (lambda header, arrays: arrays["ordering_features"].__setitem__(0, 0), "without levels"),
        (lambda header, arrays: arrays.update(node_losses=declares_a_terabyte()), "reshape"),
        (lambda header, arrays: arrays.update(node_losses=np.array([print], object)), "OBJECT"),
    ],
)
def test_a_damaged_model_is_refused_by_name(damage, message, tmp_path):
    fitted("tree")[0].save(path := tmp_path / "damaged.fk")
    damage(*(state := unpack(path)))
    repack(path, *state)
    with pytest.raises(ValueError, match=rf"damaged\.fk .*{message}"):
        load(path)


def test_cut_altered_or_compressed_files_are_refused(tmp_path):
    (model, _), rng = fitted("tree"), np.random.default_rng(0)
    model.save(path := tmp_path / "model.fk")
    whole, state, n_refused = path.read_bytes(), unpack(path), 0
    for place in rng.integers(0, len(whole), 200):
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match=r"model\.fk"):
            load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << rng.integers(8)]) + whole[place + 1 :])
        try:
            restored = load(path)
        except ValueError:
            n_refused += 1
        else:  # The bit was one of the archive's own, such as a date.
            assert_equal(restored.predict_proba(TABLE), model.predict_proba(TABLE))
    assert n_refused > 150
    repack(path, *state, zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        load(path)


def mutate(rng, header, arrays):
    extremes = [-1, 0, 1, 2, 3, 100, 2**31 - 1, 2**62, 0.5, np.nan, np.inf]
    if rng.random() < 0.4:
        parent = header
        while isinstance(
            child := parent[key := rng.choice(list(parent) if isinstance(parent, dict) else len(parent))], dict | list
        ):
            if not child or rng.random() < 0.15:
                break
            parent = child
        parent[key] = [*extremes, None, "x", [], {}, {"array": "node_losses"}][rng.integers(len(extremes) + 5)]
        return
    name = rng.choice(
        [name for name, array in arrays.items() if array.size and array.dtype.kind in "bif" and array.ndim]
    )
    array, choice = arrays[name], rng.integers(4)
    if choice == 0:
        arrays[name] = [array[1:], array[::-1], array.astype(">f8"), array.astype(np.float16)][rng.integers(4)]
    else:
        array.flat[rng.integers(array.size)] = np.array(rng.choice(extremes if choice == 1 else array.ravel())).astype(
            array.dtype
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_a_mutated_file_with_valid_checksums_is_refused_or_safe_to_use(name, tmp_path):
    """An index that slips through crashes the process or, with bounds checking, raises IndexError."""
    (model, y), rng, n_loaded = fitted(name), np.random.default_rng(0), 0
    model.save(tmp_path / "whole.fk")
    for _ in range(200):
        mutate(rng, *(state := unpack(tmp_path / "whole.fk")))
        repack(tmp_path / "mutated.fk", *state)
        try:
            restored = load(tmp_path / "mutated.fk")
            n_loaded += 1
            answers(restored, TABLE, y)
        except ValueError, TypeError:  # A sound model may still differ from the table, or hold NaN.
            pass
    assert 20 < n_loaded < 160
