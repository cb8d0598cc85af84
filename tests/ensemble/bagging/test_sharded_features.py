"""All shards use the same extracted features. Dask runs in this process."""

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from raw_columns import LISTING_FEATURES, extracted_names, forest, listings

from forestkit import load
from forestkit.ensemble import fit_sharded

(X, Y), (NEW, NEW_Y) = listings(0, 1500), listings(1)
PARTS = dd.from_pandas(X, 3)


def fit(table, shard_rows, **params):
    with dask.config.set(scheduler="synchronous"):
        return fit_sharded(
            forest(n_estimators=21, **params), table, dd.from_pandas(pd.Series(Y), 3), shard_rows=shard_rows
        )


@pytest.mark.parametrize("shard_rows", [1500, 500])
def test_shards_are_as_good_as_a_fit_on_as_many_rows(shard_rows, tmp_path):
    model = fit(PARTS, shard_rows)
    assert extracted_names(model) == LISTING_FEATURES
    in_memory = forest(n_estimators=21).fit(X[:shard_rows], Y[:shard_rows])
    assert model.score(NEW, NEW_Y) > in_memory.score(NEW, NEW_Y) - 0.03
    model.save(tmp_path / "model.fk")
    assert_array_equal(load(tmp_path / "model.fk").predict(NEW), model.predict(NEW))


def test_categories_and_marked_columns_give_nothing():
    model = fit(PARTS.astype({"title": "category"}), 500, categorical_features=["area"])
    assert extracted_names(model) == ["weekday of sold"]


def test_extraction_can_be_turned_off():
    assert not extracted_names(fit(PARTS, 500, extract_features=False))
