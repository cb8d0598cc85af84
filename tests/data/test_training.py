"""A table goes through the stages once."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from forestkit import RandomForestRegressor
from forestkit.data import training
from forestkit.data.matrix.hashing import checksum_of


def test_a_table_with_pooled_levels_is_ranked_once_and_known_again_without_ranks(monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=900), "noise": pd.Categorical(np.arange(900) % 300)})
    y = X["x"] + rng.normal(size=900)
    calls, rank = [], training.rank_dense
    monkeypatch.setattr(training, "rank_dense", lambda *arguments: calls.append(1) or rank(*arguments))
    forest = RandomForestRegressor(10, random_state=0).fit(X, y)
    assert forest._schema.columns[1].levels == ()
    forest.oob_importance(X, y)
    assert len(calls) == 1


@pytest.mark.parametrize("hold", [np.asarray, np.asfortranarray, np.float32, sparse.csr_array])
def test_the_checksum_from_the_cells_is_that_from_ranking(hold):
    rng = np.random.default_rng(0)
    X, y = rng.choice([0.0, -0.0, np.nan, 0.25, 3.0], (200, 70)), rng.normal(size=200)
    data = training.read_training_set(hold(X), y, None, training.ReadOptions("a model", False, None, None))
    assert checksum_of(data.matrix, data.y) == checksum_of(X, data.y) == data.checksum
    assert checksum_of(data.matrix[::-1], data.y) != data.checksum
