"""Warnings name the user's own line."""

import warnings

import numpy as np
import pandas as pd
import pytest

from forestkit import DecisionTreeClassifier, OOBSearch, RandomForestRegressor, compare

X = pd.DataFrame({"a": np.arange(40.0), "b": list("pq") * 20})
Y = pd.Series(np.arange(40) % 2)
CALLS = {
    "tree fit": lambda: DecisionTreeClassifier().fit(X, Y[::-1]),
    "compare": lambda: compare(X, Y[::-1], cv=2),
    "search": lambda: OOBSearch(RandomForestRegressor(2, oob_score=True, random_state=0)).fit(X, Y),
    "new level": lambda: DecisionTreeClassifier().fit(X, Y).predict_proba(X.assign(b="r")),
    "no names": lambda: RandomForestRegressor(2).fit(X, Y).explain(X.to_numpy()),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_warning_names_the_callers_file(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        CALLS[call]()
    assert {warning.filename for warning in caught} == {__file__}
