"""Files of every format still open. Never write them again: they stand for users' own."""

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

import forestkit
from forestkit import load


def open_model(path):
    return load(path) if path.suffix == ".fk" else pickle.loads(path.read_bytes())


@pytest.mark.parametrize("file", ["tree.fk", "tree.pickle", "forest.fk", "forest.pickle"])
@pytest.mark.parametrize("version", ["format_1", "format_2"])
def test_every_format_still_opens(version, file):
    folder = Path(__file__).parent / version
    model = open_model(folder / file)
    X, expected = pd.read_parquet(folder / "table.parquet"), json.loads((folder / "expected.json").read_text())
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


@pytest.mark.parametrize("file", ["blend_classes.fk", "blend_numbers.fk", "blend_numbers.pickle"])
def test_blends_of_format_2_still_open(file):
    folder = Path(__file__).parent / "format_2"
    model = open_model(folder / file)
    X = pd.read_parquet(folder / "table.parquet").drop(columns="y")[:20]
    expected = json.loads((folder / "blends.json").read_text())[Path(file).stem]
    assert_allclose(model.predict_proba(X) if "classes" in file else model.predict_interval(X), expected["values"])
    assert repr(model.summary()) == expected["summary"]


def test_format_2_keeps_what_it_learned_of_text_weights_and_dates():
    folder = Path(__file__).parent / "format_2"
    tree, forest, X = load(folder / "tree.fk"), load(folder / "forest.fk"), pd.read_parquet(folder / "table.parquet")
    assert tree.root.outcome == json.loads((folder / "expected.json").read_text())["root"]
    other = X.assign(region=X.region.mask(X.region == "NA").str.lower(), rate=X.rate.map("{}%".format))
    assert_equal(forest.predict(other), forest.predict(X))
    with pytest.warns(UserWarning, match="past the last training date"):
        forest.predict_interval(X.assign(day="01/02/2030"), 0.8)


def test_a_model_of_format_1_still_matches_its_levels_exactly():
    folder = Path(__file__).parent / "format_1"
    forest, X = load(folder / "forest.fk"), pd.read_parquet(folder / "table.parquet").drop(columns="y")
    label = next(label for label in X if pd.api.types.infer_dtype(X[label].dropna()) == "string")
    with warnings.catch_warnings(action="ignore"):
        in_another_case, new = (forest.predict(X.assign(**{label: own})) for own in (X[label] + " ", X[label] + "!"))
    assert_equal(in_another_case, new)
    assert (new != forest.predict(X)).any()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("version", ["format_1", "format_2"])
def test_a_pickled_search_still_opens(version):
    stored = pickle.loads((Path(__file__).parent / version / "search.pickle").read_bytes())
    X = pd.read_parquet(Path(__file__).parent / "format_1" / "table.parquet").drop(columns="y")
    search = stored["search"]
    assert search.predict(X).tolist() == stored["predictions"]
    assert search.cv_results_["params"][search.best_index_] == search.best_params_


def test_pickled_results_still_print_and_plot():
    """Pickles name the modules of these classes, and of the schema inside an explanation."""
    stored = pickle.loads((Path(__file__).parent / "format_1" / "results.pickle").read_bytes())
    assert len({type(result) for result, _ in stored}) == 5
    for result, text in stored:
        assert repr(result) == text
        assert result.plot().has_data()


FORMAT_3_ANSWERS = {
    "tree": lambda model, X: [model.predict(X), model.predict_proba(X)],
    "forest": lambda model, X: [model.predict(X), model.predict_proba(X)],
    "quantiles": lambda model, X: [model.predict(X), model.predict_interval(X, 0.8)],
    "blend": lambda model, X: [model.predict(X), model.predict_proba(X)],
    "survival": lambda model, X: [model.predict(X), model.predict_survival_function(X, times=[3, 5]), model.oob_score_],
    "isolation": lambda model, X: [model.predict(X), model.decision_function(X)],
    "imputer": lambda model, X: [*model.transform(X.mask(np.eye(*X.shape) > 0)).to_numpy(str).T, model.oob_error_],
}


@pytest.mark.parametrize("suffix", [".fk", ".pickle"])
@pytest.mark.parametrize("name", FORMAT_3_ANSWERS)
def test_format_3_still_opens(name, suffix):
    folder = Path(__file__).parent / "format_3"
    X = pd.read_parquet(folder.with_name("format_2") / "table.parquet").drop(columns="y")[:20]
    answers = FORMAT_3_ANSWERS[name](open_model(folder / (name + suffix)), X)
    for answer, expected in zip(answers, json.loads((folder / "expected.json").read_text())[name], strict=True):
        if np.asarray(answer).dtype.kind == "f":
            assert_allclose(answer, expected, rtol=1e-12, atol=1e-12)
        else:
            assert answer.tolist() == expected


def test_format_3_keeps_the_costs_and_knows_its_training_rows():
    folder = Path(__file__).parent / "format_3"
    tree, X = load(folder / "tree.fk"), pd.read_parquet(folder.with_name("format_2") / "table.parquet")
    y = np.where(X.pop("y") > 5, "bad", "good")
    risks = tree.predict_proba(X)[:, 0]
    assert ((risks > 1 / 6) & (risks < 0.5)).any()
    assert_equal(tree.predict(X) == "bad", risks > 1 / 6)
    assert tree.report(X, y).basis == "training rows"
