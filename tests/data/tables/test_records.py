"""A list of dicts is a table."""

import datetime as dt
import json
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from samples import N, arrow_table

import forestkit
from forestkit import DecisionTreeRegressor, RandomForestRegressor

TABLE = arrow_table()
Y = np.random.default_rng(0).normal(size=N)


def as_json(table):
    def plain(cell):
        return cell.isoformat() if hasattr(cell, "isoformat") else str(cell)

    return json.loads(json.dumps([{"extra": [{}], **row} for row in table.to_pylist()], default=plain))


@pytest.mark.parametrize("convert", [as_json, lambda table: table.to_pylist()], ids=["json", "objects"])
def test_every_method_takes_records_alone_and_in_a_batch(convert):
    forest = RandomForestRegressor(20, store_targets=True, random_state=0).fit(TABLE, Y)
    records = convert(TABLE)
    for method in (forest.predict, forest.apply, forest.predict_interval, lambda X: forest.explain(X).values):
        assert_array_equal(method(records), method(TABLE))
    assert [forest.predict([record])[0] for record in records] == forest.predict(TABLE).tolist()
    assert forest.predict([]).shape == (0,)


@pytest.mark.parametrize(
    "text",
    [
        "2024-05-01",
        "2024-05-01T10:30",
        "2024-05-01 10:30:15.25",
        "1600-02-29T23:59:59.999999",
        "2024-05-01T10:30:15.123456789",
        "2024-05-01T10:30:15Z",
        "2024-05-01T10:30:15.5-03:30",
    ],
)
def test_one_record_reads_a_date_as_a_batch_does(text):
    moment = pd.Timestamp(text)
    tree = DecisionTreeRegressor().fit(pd.DataFrame({"at": [moment, moment + dt.timedelta(1)]}), [0, 1])
    (alone,), batch, (clean,) = (
        tree.explain(X).data[:, 0] for X in ([{"at": text}], [{"at": text}] * 600, [{"at": moment}])
    )
    assert alone == batch[0] == clean


def test_a_model_can_be_fitted_on_records():
    table = TABLE.select(["number", "count", "flag", "text", "day"])
    records = [{key: value for key, value in record.items() if key != "extra"} for record in as_json(table)]
    from_records, from_table = (DecisionTreeRegressor().fit(X, Y) for X in (records, table))
    assert from_records.to_text() == from_table.to_text()
    assert forestkit.compare(records, Y, cv=2).n_rows == N


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"age": 1, "day": None}, {"agee": 1, "day": None}], "Record 1 of X lacks the key 'age'. Is 'agee'"),
        ([defaultdict(int, day=None)], "lacks the key 'age'"),
        ([{"age": 1, "day": None}, [1, None]], "item 1 is a list"),
        ([{"age": "old", "day": None}], "'age' of X holds 'old'"),
        ([{"age": [1], "day": None}], "'age' of X holds a list"),
        ([{"age": float("inf"), "day": None}], "'age' of X holds infinity"),
        ([{"age": 1, "day": "2024-02-30"}], "'day' of X holds '2024-02-30'"),
        ([{"age": 1, "day": "2024-02-01T00:00Z"}], "'day' of X"),
        ([{"age": 1, "day": 1714521600}], "'day' of X held dates"),
        ({"age": 1, "day": None}, r"\[record\]"),
    ],
)
def test_bad_records_are_named(records, message):
    tree = DecisionTreeRegressor().fit(pd.DataFrame({"age": [1, 2], "day": pd.to_datetime(["2020", "2021"])}), [0, 1])
    with pytest.raises((TypeError, ValueError), match=message):
        tree.predict(records)


def test_keys_are_matched_by_name_and_never_by_position():
    assert DecisionTreeRegressor().fit(pd.DataFrame([[0, 5], [1, 5]]), [3, 4]).predict([{"1": 0, "0": 1}]) == 4
    with pytest.raises(ValueError, match="without column names"):
        DecisionTreeRegressor().fit([[0], [1]], [3, 4]).predict([{"a": 1}])


def test_serving_needs_no_pandas(tmp_path):
    forest = RandomForestRegressor(3, random_state=0).fit(TABLE, Y)
    forest.save(tmp_path / "model")
    script = f"""
import sys
sys.modules.update(pandas=None, pyarrow=None, polars=None)
import forestkit
print(forestkit.load({str(tmp_path / "model")!r}).predict({as_json(TABLE[:1])!r})[0])
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert float(output) == forest.predict(TABLE)[0]
