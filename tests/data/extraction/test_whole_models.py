"""A model with extracted features is the same from any table, in any number of steps, and after it was stored."""

import json
import pickle
import zipfile

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from raw_columns import LISTING_FEATURES, extracted_names, forest, listings

from forestkit import (
    BlendedForestRegressor,
    DecisionTreeRegressor,
    OOBSearch,
    RandomForestClassifier,
    RandomSurvivalForest,
    compare,
    load,
)

(X, Y), (NEW, NEW_Y) = listings(0), listings(1, 200)
WEIGHTS, GROUPS = np.arange(len(Y)) % 4, np.arange(len(Y)) // 5


def records(table):
    return json.loads(table.to_json(orient="records", date_format="iso"))


@pytest.fixture(scope="module")
def model():
    return forest().fit(X, Y)


def test_features_are_added_unless_that_is_turned_off(model):
    assert extracted_names(model) == LISTING_FEATURES
    assert list(model.feature_names_in_) == list(X)
    assert len(model.feature_importances_) == X.shape[1]
    assert not extracted_names(forest(extract_features=False).fit(X, Y))


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.table,
        records,
        lambda X: X.astype(object),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    ],
    ids=["polars", "Arrow", "JSON", "objects", "Arrow types"],
)
def test_any_library_gives_the_same_bits(model, convert):
    assert_array_equal(model.predict(convert(NEW)), model.predict(NEW))
    assert_array_equal(forest().fit(convert(X), Y).predict(NEW), model.predict(NEW))


def test_threads_give_the_same_bits(model, monkeypatch):
    monkeypatch.setattr("forestkit.data.extraction.ridge.threads_worth", lambda n_threads, _: n_threads)
    assert_array_equal(forest(n_jobs=3).fit(X, Y).predict(NEW), model.predict(NEW))


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (DecisionTreeRegressor(), Y),
        (RandomForestClassifier(n_estimators=10, random_state=0), np.digitize(Y, [3, 6])),
        (BlendedForestRegressor(random_state=0), Y),
        (RandomSurvivalForest(n_estimators=10, random_state=0), np.rec.fromarrays([WEIGHTS > 0, np.exp(Y / 4)])),
    ],
    ids=["tree", "forest", "blend", "survival"],
)
def test_a_row_alone_a_file_and_a_pickle_predict_as_the_batch(estimator, y, tmp_path):
    expected = estimator.fit(X, y).predict(NEW)
    assert any(name.startswith("score of title") for name in extracted_names(estimator))
    assert_array_equal([estimator.predict([record])[0] for record in records(NEW)], expected)
    estimator.save(tmp_path / "model.fk")
    for restored in (load(tmp_path / "model.fk"), pickle.loads(pickle.dumps(estimator))):
        assert_array_equal(restored.predict(NEW), expected)


@pytest.mark.parametrize("options", [{}, {"sample_weight": WEIGHTS, "groups": GROUPS}])
def test_a_warm_start_equals_one_fit(options):
    warm = forest(n_estimators=5, warm_start=True).fit(X, Y, **options).set_params(n_estimators=10).fit(X, Y, **options)
    assert_array_equal(warm.predict(NEW), forest().fit(X, Y, **options).predict(NEW))


def test_rows_without_weight_teach_nothing():
    kept = WEIGHTS > 0
    expected = forest().fit(X[kept], Y[kept], WEIGHTS[kept]).predict(NEW)
    assert_array_equal(forest().fit(X, np.where(kept, Y, 1e6), WEIGHTS).predict(NEW), expected)


def test_a_search_and_a_comparison_see_the_gain():
    search = OOBSearch(forest(n_estimators=30), {"extract_features": [False, True]}).fit(X, Y)
    assert search.best_params_ == {"extract_features": True}
    models = {"plain": forest(extract_features=False), "extracted": forest()}
    assert "Best by RMSE: extracted" in str(compare(X, Y, models=models, cv=2))


@pytest.mark.filterwarnings("ignore:.*(not seen at fit|count as missing)")
@pytest.mark.parametrize("n_rows", [1, 2, 3, 5, 12, 33, 40])
def test_tiny_tables_fit(n_rows):
    assert np.isfinite(forest().fit(X[:n_rows], Y[:n_rows]).predict(NEW)).all()


@pytest.mark.parametrize("piece", ["ab cd ", "7", "a", ",", "1,", "\x00\n"])
def test_a_very_long_cell_is_read_alone_as_in_a_batch(piece):
    long = X.copy()
    long.loc[0, ["title", "area"]] = piece * 50_000
    model = forest().fit(long, Y)
    assert model.predict(records(long[:1]))[0] == model.predict(long[:100])[0]


def places_in(value):
    """Each container and key in nested lists and dicts. Of a list, only the first few."""
    keys = value if isinstance(value, dict) else range(min(len(value), 3)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places_in(value[key])


def test_a_damaged_extractor_is_refused_or_still_predicts(tmp_path):
    forest(n_estimators=1, max_depth=4).fit(X, Y).save(path := tmp_path / "model.fk")
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["model.json"])
    extractions = next(owner[key] for owner, key in places_in(header) if key == "extractions")
    for owner, key in list(places_in(extractions)):
        intact = owner[key]
        for damage in (None, 1, "x", []):
            owner[key] = damage
            with zipfile.ZipFile(path, "w") as archive:
                for name, content in (members | {"model.json": json.dumps(header)}).items():
                    archive.writestr(name, content)
            try:
                restored = load(path)
            except ValueError:
                continue
            assert np.isfinite(restored.predict(NEW[:20])).all()
        owner[key] = intact
