"""Sentences give a score that is as good as scikit-learn's ridge, and that has not seen its own row's target."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from raw_columns import error_on_last_third, extracted_names, forest, schema_of, sentences
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from forestkit import RandomForestClassifier


def problem(n_rows, seed=0, **options):
    rng = np.random.default_rng(seed)
    texts, effects = sentences(rng, n_rows, **options)
    return pd.DataFrame({"text": texts, "other": rng.normal(size=n_rows)}), effects + rng.normal(size=n_rows)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"letters": "абвгдежзиклмн"},
        {"letters": "的一是不了人我在有他这中大来上国", "joint": ""},
        {"joint": "|", "n_words": 3},
        {"joint": "", "n_words": 2},
    ],
    ids=["Latin", "Cyrillic", "Chinese", "tags", "single words"],
)
def test_a_forest_on_texts_is_near_a_ridge_on_their_n_grams(options):
    X, y = problem(1200, **options)
    ridge = make_pipeline(TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4)), Ridge()).fit(X.text[:800], y[:800])
    expected = np.sqrt(np.mean(np.square(ridge.predict(X.text[800:]) - y[800:])))
    assert error_on_last_third(X, y, min_samples_leaf=10) < 1.15 * expected


@pytest.mark.parametrize("n_classes", [3, 20, 100])
def test_a_word_among_noise_tells_any_number_of_classes(n_classes):
    rng = np.random.default_rng(0)
    names, classes = sentences(rng, n_classes, 3, "qrstuvwxyz", "")[0], rng.integers(0, n_classes, 1200)
    X = pd.DataFrame({"text": sentences(rng, 1200, 3)[0]}) + " " + np.array(names, object)[classes, None]
    model = RandomForestClassifier(n_estimators=20, random_state=0).fit(X[:1000], classes[:1000])
    assert model.score(X[1000:], classes[1000:]) > 0.9


def test_each_output_has_its_score():
    (X, y), (other, z) = problem(600), problem(600, seed=1, letters="qrstuvwxyz")
    X["text"] += " " + other.text
    scores = forest().fit(X, np.column_stack([y, z])).extracted_features(X)
    assert_array_equal(np.corrcoef([*scores.values()], [y, z])[:2, 2:] > 0.5, np.eye(2))


@pytest.mark.parametrize("shared", ["group", "text"])
def test_no_score_has_seen_the_targets_of_its_group_or_of_an_equal_text(shared):
    X, y = problem(600)
    groups = np.arange(600) // 20 if shared == "group" else None
    if shared == "text":
        X.loc[:19, "text"] = X.text[0]
    # Equal texts are only told apart by their weights, and swapping targets leaves all other rows' ranks as they are.
    weights, swapped = np.where(np.arange(600) < 10, 5, 1), y.copy()
    y[:10], y[10:20], swapped[:10], swapped[10:20] = 9, -9, -9, 9
    first, second = (schema_of(forest().fit(X, own, weights, groups=groups)).extractions[0][1] for own in (y, swapped))
    assert first.step == second.step
    assert_array_equal(first.held_out[:20], second.held_out[:20])
    assert (first.held_out[20:] != second.held_out[20:]).any()


def test_words_that_only_name_a_group_give_no_score():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 10
    authors = ["".join(name) for name in rng.choice(list("qrstuvwxyz"), (60, 8))]
    X, y = problem(600)[0], rng.normal(size=60)[groups]
    X["text"] += [f" {authors[group]}" for group in groups]
    assert extracted_names(forest().fit(X, y)) == ["score of text"]
    assert not extracted_names(forest().fit(X, y, groups=groups))


def test_the_out_of_bag_error_and_the_intervals_hold_for_new_texts():
    (X, y), (new, expected) = problem(3000), problem(4000, seed=1)
    model = forest(n_estimators=100, min_samples_leaf=5, oob_score=True, store_targets=True).fit(X, y)
    assert_allclose(np.mean((model.oob_prediction_ - y) ** 2), np.mean((model.predict(new) - expected) ** 2), rtol=0.05)
    low, high = np.transpose(model.predict_interval(new))
    assert_allclose(np.mean((low <= expected) & (expected <= high)), 0.9, atol=0.025)


def test_sentences_of_noise_change_nothing():
    X, _ = problem(900)
    y = X.other.to_numpy() + np.random.default_rng(1).normal(size=900)
    assert not extracted_names(forest().fit(X, y))
    assert error_on_last_third(X, y) < 1.02 * error_on_last_third(X[["other"]], y)


def test_the_scale_of_the_target_does_not_change_a_score():
    X, y = problem(300)
    expected = forest().fit(X, y).extracted_features(X)["score of text"]
    for own in (y * 1e290, y * 1e-290, y + 1e9):
        assert_array_equal(forest().fit(X, own).extracted_features(X)["score of text"], expected)
    assert not extracted_names(forest().fit(X, np.ones(300)))


def test_empty_texts_have_no_score_and_case_and_spacing_do_not_count():
    model = forest().fit(X := problem(300)[0], problem(300)[1])
    texts = [X.text[0], f" {X.text[0].upper()}\n", "", "  ", "NA", None]
    scores = model.extracted_features(pd.DataFrame({"text": texts, "other": 0}))["score of text"]
    assert np.isfinite(scores[0])
    assert_array_equal(scores, [scores[0]] * 2 + [np.nan] * 4)
