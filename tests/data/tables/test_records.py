"""A list of dicts is a table."""

import contextlib
import datetime as dt
import json
import subprocess
import sys
from collections import defaultdict
from decimal import Decimal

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


@pytest.mark.parametrize(
    ("levels", "cell", "level"),
    [
        (["01234", "10001"], 1234, "01234"),
        (["1.50", "4+"], 1.5, "1.50"),
        (["0", "1", "x"], True, "1"),
        (["1", "True", "x"], True, "True"),
        (["1", "True", "x"], 1, "1"),
        (["05 Jan 2021", "never"], dt.date(2021, 1, 5), "05 Jan 2021"),
    ],
)
def test_a_value_finds_the_level_that_spells_it_alone_and_among_text(levels, cell, level):
    tree = DecisionTreeRegressor().fit([{"c": own} for own in levels * 9], [*range(len(levels))] * 9)
    for others in ([], levels):
        assert tree.predict([{"c": own} for own in [*others, cell]])[-1] == levels.index(level)


TRAINING_COLUMNS = {
    "postcodes": ["01234", "10001", "00001", "00000"],
    "flags": ["0", "1", "2", "x"],
    "words and digits": ["True", "false", "1", "0", "2", "x"],
    "mixed": [True, 1, 2, 1.5, "x", dt.date(2021, 1, 5)],
    "days as levels": ["05 Jan 2021", "never", "x"],
    "numbers": [0, 1, 1.007, 2, 1007, 1234],
    "decimal commas": ["0,5", "1,01", "2,5", "1.007,5", "1.234,5"],
    "booleans": [False, True],
    "dates": [dt.date(2021, 1, 4), dt.date(2021, 1, 5), dt.date(2021, 5, 1)],
}
CELLS = [
    *[None, np.nan, True, False, np.True_, 0, 1, 1.0, 2, 1.5, 1.007, 1234, 10001, Decimal("1.50")],
    *["0", "1", "2", "1234", "01234", "10001", "1.007", "True", "x", "NA", "never", "2021-01-05"],
    *[dt.date(2021, 1, 5), dt.datetime(2021, 1, 5), np.datetime64("2021-05-01T00:00:00.000000000")],
]


@pytest.mark.filterwarnings(
    "ignore:.*(not seen at fit|valid feature names|missing in every row|has nulls but|as missing)"
)
@pytest.mark.parametrize("name", TRAINING_COLUMNS)
def test_a_cell_gets_the_same_prediction_alone_and_in_any_batch(name):
    values, rng = [*TRAINING_COLUMNS[name], None], np.random.default_rng(0)
    tree = DecisionTreeRegressor().fit([{"c": value} for value in values * 9], [*range(len(values))] * 9)
    alone = []
    for cell in CELLS:
        with contextlib.suppress(TypeError, ValueError):
            alone.append((cell, tree.predict([{"c": cell}])[0]))
    assert len({prediction for _, prediction in alone}) > 2
    for _ in range(150):
        picks = rng.integers(len(alone), size=rng.integers(1, 6))
        cells, expected = zip(*[alone[pick] for pick in np.tile(picks, rng.choice([1, 501]))], strict=True)
        is_date = [isinstance(cell, dt.date | np.datetime64) for cell in cells if not pd.isna(cell)]
        if any(is_date) and not all(is_date):  # Dates and numbers can share only a column of text.
            cells, expected = (*cells, "NA"), (*expected, tree.predict([{"c": "NA"}])[0])
        column = np.fromiter(cells, object)
        for X in (
            [{"c": cell} for cell in cells],
            pd.DataFrame({"c": pd.Series(column, dtype=object)}),
            column[:, None],
        ):
            assert_array_equal(tree.predict(X), expected, err_msg=repr(cells[:5]))
