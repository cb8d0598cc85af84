"""`node.split` says all that is needed to route a row."""

import numpy as np
import pandas as pd
import pytest
from samples import N, arrow_table

from forestkit import DecisionTreeRegressor, RandomForestRegressor


def leaf_of(node, record):
    while split := node.split:
        cell = record[split.column]
        if cell is None:
            goes_left = split.missing_left
        elif split.threshold is None:
            goes_left = cell in split.left_levels or (cell not in split.right_levels and split.unknown_left)
        elif isinstance(split.threshold, float):
            goes_left = split.threshold > 0 if np.isinf(split.threshold) else float(cell) <= split.threshold
        else:
            own = type(split.threshold) if isinstance(split.threshold, np.generic) else lambda cell: cell
            goes_left = own(cell) <= split.threshold
        node = node.left if goes_left else node.right
    return node.index


@pytest.mark.filterwarnings("ignore:.*not seen at fit")
def test_following_the_splits_by_hand_finds_the_leaves():
    rng = np.random.default_rng(0)
    table, y = arrow_table(), rng.normal(size=N)
    records = table.to_pylist()
    records += [{name: records[rng.integers(N)][name] for name in table.column_names} for _ in range(200)]
    records += [record | {"text": "new", "category": "new"} for record in records[:50]]
    for tree in [DecisionTreeRegressor().fit(table, y), *RandomForestRegressor(5, random_state=0).fit(table, y)]:
        assert [leaf_of(tree.root, record) for record in records] == tree.apply(records).tolist()


def test_a_split_shows_the_users_values():
    def root_split(column):
        return DecisionTreeRegressor().fit(pd.DataFrame({"c": column}), [0, 0, 1]).root.split

    assert repr(root_split([1, 2, 4])) == "Split(column='c', threshold=3.0, missing_left=True)"
    assert root_split(["2024-01-01", "2024-01-02", "2024-01-04"]).threshold == np.datetime64("2024-01-03")
    grades = root_split(pd.Categorical(["low", "mid", "top"], ["low", "mid", "top"], ordered=True))
    assert (grades.threshold, grades.left_levels, grades.right_levels) == (None, ["low", "mid"], ["top"])
    assert root_split([False, False, True]).left_levels == [False]
