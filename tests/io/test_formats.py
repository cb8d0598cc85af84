"""Files of every format still open. Never write them again: they stand for users' own."""

import io
import json
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

import forestkit
from forestkit import load

FORMAT_1, FORMAT_3, FORMAT_4, FORMAT_5, FORMAT_6 = (Path(__file__).parent / f"format_{n}" for n in (1, 3, 4, 5, 6))


def open_model(path):
    return load(path) if path.suffix == ".fk" else pickle.loads(path.read_bytes())


@pytest.mark.parametrize("suffix", [".fk", ".pickle"])
@pytest.mark.parametrize(
    ("folder", "name", "answers"),
    [
        (FORMAT_1, "tree", "expected.json"),
        (FORMAT_1, "forest", "expected.json"),
        (FORMAT_3, "weighted_tree", "tree_and_forest.json"),
        (FORMAT_3, "dated_forest", "tree_and_forest.json"),
    ],
)
def test_every_format_still_opens(folder, name, answers, suffix):
    model = open_model(folder / (name + suffix))
    X, expected = pd.read_parquet(folder / "table.parquet"), json.loads((folder / answers).read_text())
    y = X.pop("y")
    if isinstance(model, forestkit.DecisionTreeClassifier):
        assert_equal(model.predict_proba(X), np.array(expected["probabilities"]))
        assert model.predict(X).tolist() == expected["labels"]
        assert model.pruning_table_.n_leaves[model.pruning_table_.chosen] == model.get_n_leaves()
    else:
        assert_allclose(model.predict(X), expected["predictions"], rtol=1e-12)
        assert_equal(model.predict_quantiles(X, [0.25, 0.75]), np.array(expected["quantiles"]))
        assert_allclose(model.predict_interval(X, 0.8), expected["intervals"], rtol=1e-12)
        assert_allclose(model.oob_curve(X, y).loss, expected["curve"], rtol=1e-12)


@pytest.mark.parametrize("file", ["blend.fk", "blend_numbers.fk", "blend_numbers.pickle"])
def test_blends_of_format_3_still_open(file):
    model = open_model(FORMAT_3 / file)
    X = pd.read_parquet(FORMAT_3 / "table.parquet").drop(columns="y")[:20]
    expected = json.loads((FORMAT_3 / "blends.json").read_text())[Path(file).stem]
    assert_allclose(model.predict_proba(X) if file == "blend.fk" else model.predict_interval(X), expected["values"])
    assert repr(model.summary()) == expected["summary"]


def test_format_3_keeps_what_it_learned_of_text_weights_and_dates():
    tree, forest = load(FORMAT_3 / "weighted_tree.fk"), load(FORMAT_3 / "dated_forest.fk")
    X = pd.read_parquet(FORMAT_3 / "table.parquet")
    assert tree.root.outcome == json.loads((FORMAT_3 / "tree_and_forest.json").read_text())["root"]
    other = X.assign(region=X.region.mask(X.region == "NA").str.lower(), rate=X.rate.map("{}%".format))
    assert_equal(forest.predict(other), forest.predict(X))
    with pytest.warns(UserWarning, match="past the last training date"):
        forest.predict_interval(X.assign(day="01/02/2030"), 0.8)


def test_a_model_of_format_1_still_matches_its_levels_exactly():
    forest, X = load(FORMAT_1 / "forest.fk"), pd.read_parquet(FORMAT_1 / "table.parquet").drop(columns="y")
    label = next(label for label in X if pd.api.types.infer_dtype(X[label].dropna()) == "string")
    with warnings.catch_warnings(action="ignore"):
        in_another_case, new = (forest.predict(X.assign(**{label: own})) for own in (X[label] + " ", X[label] + "!"))
    assert_equal(in_another_case, new)
    assert (new != forest.predict(X)).any()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("version", ["format_1", "format_3"])
def test_a_pickled_search_still_opens(version):
    stored = pickle.loads((Path(__file__).parent / version / "search.pickle").read_bytes())
    X = pd.read_parquet(FORMAT_1 / "table.parquet").drop(columns="y")
    search = stored["search"]
    assert search.predict(X).tolist() == stored["predictions"]
    assert search.cv_results_["params"][search.best_index_] == search.best_params_


@pytest.mark.parametrize("name", ["tree", "forest", "blend"])
def test_a_pickle_that_names_an_old_module_opens_before_forestkit_is_imported(name):
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).n_features_in_)"
    stored = (FORMAT_3 / f"{name}.pickle").read_bytes()
    assert int(subprocess.check_output([sys.executable, "-c", code], input=stored)) == 6


FORMAT_3_ANSWERS = {
    "tree": lambda model, X: [model.predict(X), model.predict_proba(X)],
    "forest": lambda model, X: [model.predict(X), model.predict_proba(X)],
    "quantiles": lambda model, X: [model.predict(X), model.predict_interval(X, 0.8)],
    "blend": lambda model, X: [model.predict(X), model.predict_proba(X)],
    "survival": lambda model, X: [model.predict(X), model.predict_survival_function(X, times=[3, 5]), model.oob_score_],
    "isolation": lambda model, X: [model.predict(X), model.decision_function(X)],
    "imputer": lambda model, X: [*model.transform(X.mask(np.eye(*X.shape) > 0)).to_numpy(str).T, model.oob_error_],
}


@pytest.mark.parametrize("is_saved_again", [False, True])
@pytest.mark.parametrize("suffix", [".fk", ".pickle"])
@pytest.mark.parametrize("name", FORMAT_3_ANSWERS)
def test_format_3_still_opens(name, suffix, is_saved_again):
    X = pd.read_parquet(FORMAT_3 / "table.parquet").drop(columns="y")[:20]
    model = open_model(FORMAT_3 / (name + suffix))
    if is_saved_again:
        model.save(file := io.BytesIO())
        model = load(io.BytesIO(file.getvalue()))
    assert_as_expected(FORMAT_3_ANSWERS[name](model, X), FORMAT_3, name)


def assert_as_expected(answers, folder, name):
    for answer, expected in zip(answers, json.loads((folder / "expected.json").read_text())[name], strict=True):
        if np.asarray(answer).dtype.kind == "f":
            assert_allclose(answer, expected, rtol=1e-12, atol=1e-12)
        else:
            assert answer.tolist() == expected


def test_format_3_keeps_the_costs_and_knows_its_training_rows():
    tree, X = load(FORMAT_3 / "tree.fk"), pd.read_parquet(FORMAT_3 / "table.parquet")
    y = np.where(X.pop("y") > 5, "bad", "good")
    risks = tree.predict_proba(X)[:, 0]
    assert ((risks > 1 / 6) & (risks < 0.5)).any()
    assert_equal(tree.predict(X) == "bad", risks > 1 / 6)
    assert tree.report(X, y).basis == "training rows"


FORMAT_4_ANSWERS = FORMAT_3_ANSWERS | {
    "fallbacks": lambda model, X: [model.predict(X), model.predict(X.assign(name="new"))],
    "blend_numbers": FORMAT_3_ANSWERS["quantiles"],
}


@pytest.mark.filterwarnings("ignore:.*'name'")
@pytest.mark.parametrize("suffix", [".fk", ".pickle"])
@pytest.mark.parametrize("name", FORMAT_4_ANSWERS)
def test_format_4_still_opens(name, suffix):
    X = pd.read_parquet(FORMAT_4 / "table.parquet").drop(columns="y")[:20]
    assert_as_expected(FORMAT_4_ANSWERS[name](open_model(FORMAT_4 / (name + suffix)), X), FORMAT_4, name)


def answers_of_a_blend(model, X):
    return [
        model.predict(X),
        model.predict_interval(X, 0.8),
        model.predict_quantiles(X, 0.3),
        model.oob_prediction_[:20],
    ]


FORMAT_5_ANSWERS = {name: FORMAT_3_ANSWERS[name] for name in ("tree", "forest", "quantiles", "blend")} | {
    "blend_prices": answers_of_a_blend,
    "blend_numbers": answers_of_a_blend,
}


@pytest.mark.parametrize("suffix", [".fk", ".pickle"])
@pytest.mark.parametrize("name", FORMAT_5_ANSWERS)
def test_format_5_still_opens(name, suffix):
    X = pd.read_parquet(FORMAT_5 / "table.parquet").drop(columns="y")[:20]
    assert_as_expected(FORMAT_5_ANSWERS[name](open_model(FORMAT_5 / (name + suffix)), X), FORMAT_5, name)


@pytest.mark.parametrize("name", ["quantiles", "blend_prices"])
def test_format_5_knows_its_training_rows_and_their_held_out_scores(name):
    X = pd.read_parquet(FORMAT_5 / "table.parquet")
    y = X.pop("y")
    assert load(FORMAT_5 / f"{name}.fk").oob_importance(X, y).is_significant[:3].all()


@pytest.mark.parametrize("suffix", [".fk", ".pickle"])
def test_format_6_still_opens_and_knows_its_ranges(suffix):
    X = pd.read_parquet(FORMAT_6 / "table.parquet")
    y, forest = X.pop("y"), open_model(FORMAT_6 / f"forest{suffix}")
    assert_as_expected([forest.predict(X[:20])], FORMAT_6, "forest")
    assert ">100%</td>" in forest.report(X.assign(x=X.x.max() + 1), y).html
    assert "out of range</th>" not in open_model(FORMAT_5 / f"quantiles{suffix}").report(X, y).html


def test_an_older_blend_says_what_it_lacks():
    X = pd.read_parquet(FORMAT_4 / "table.parquet")
    y, blend = X.pop("y"), load(FORMAT_4 / "blend_numbers.fk")
    assert not hasattr(blend, "oob_prediction_")
    with pytest.raises(ValueError, match="Fit it again"):
        blend.oob_importance(X, y)
