"""One row takes a short way of its own, which must end where the long one does."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from samples import X4, Y4, awkward_features

from forestkit import RandomForestClassifier, RandomForestRegressor

X = awkward_features(np.random.default_rng(0), 200, missing=0.1)
Y = np.random.default_rng(1).integers(0, 4, (200, 2))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (RandomForestRegressor(7), Y[:, 0]),
        (RandomForestRegressor(7, shrinkage=3.0), Y),
        (RandomForestRegressor(7, categorical_features=[1]), Y[:, 0]),
        (RandomForestClassifier(7), np.where(Y[:, 0], "a", "b")),
        (RandomForestClassifier(7, voting="hard"), Y[:, 0]),
        (RandomForestClassifier(1100, max_depth=2), Y),
    ],
)
@pytest.mark.parametrize("hold", [np.asarray, np.asfortranarray, np.float32, lambda rows: rows.astype(">f8")])
def test_each_row_alone_gets_the_bits_of_the_batch(model, y, hold):
    rows = hold(X[:40])
    for method in {model.fit(X, y).predict, getattr(model, "predict_proba", model.predict)}:
        alone, together = [np.array(method(rows[i : i + 1])) for i in range(40)], np.array(method(rows))
        assert_array_equal(np.concatenate(alone, axis=together.ndim // 3), together)


def test_one_row_is_checked_as_many_are(regressor):
    with pytest.raises(ValueError, match="Column 0 of X holds infinity in row 0"):
        regressor().fit(X4, Y4).predict(np.array([[-np.inf]]))
    with pytest.raises(ValueError, match="X has 2 features"):
        regressor().fit(X4, Y4).predict(np.zeros((1, 2)))
    with pytest.warns(UserWarning, match="matched by position"):
        regressor().fit(pd.DataFrame(X4, columns=["a"]), Y4).predict(X4[:1])
    assert regressor().fit(X4, [0, 1, 1, 1]).predict(np.ma.masked_all((1, 1))) == 1
