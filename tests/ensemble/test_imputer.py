"""The imputer fills gaps well, says how well, and hands back the user's own kind of table."""

import datetime as dt
import itertools
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import arrow_table
from scipy import sparse

import forestkit
from forestkit import ForestImputer

TABLE = arrow_table().drop_columns("nothing")


def small(**options):
    return ForestImputer(n_estimators=4, max_iter=2, random_state=0, **options)


def related(n_rows, seed):
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=n_rows)
    whole = pd.DataFrame({name: hidden + rng.normal(size=n_rows) / 2 for name in "abc"})
    whole = whole.assign(noise=rng.normal(size=n_rows), side=np.where(hidden > 0, "up", "down"))
    return whole, whole.mask(rng.random(whole.shape) < 0.2)


def test_it_fills_old_and_new_rows_and_knows_its_error():
    (whole, gappy), (new, new_gappy) = related(1500, 0), related(5000, 1)
    imputer = ForestImputer(random_state=0).fit(gappy)
    for truth, given in ((whole, gappy), (new, new_gappy)):
        filled = imputer.transform(given)
        errors = [
            ((filled[name] - truth[name])[given[name].isna()] ** 2).mean() / truth[name].var()
            for name in whole.columns[:4]
        ]
        errors.append((filled.side != truth.side)[given.side.isna()].mean())
        assert np.less(errors, [0.45, 0.45, 0.45, 1.35, 0.17]).all()
    assert_allclose(imputer.oob_error_, errors, rtol=0.15, atol=0.02)
    assert 1 < imputer.n_iter_ < 6


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        pl.from_arrow,
        lambda table: table.to_pandas().set_axis(np.arange(len(table)) // 2),
        lambda table: table.to_pandas().convert_dtypes(),
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
        lambda table: table.to_pylist(),
    ],
    ids=["arrow", "polars", "pandas", "nullable", "pandas on arrow", "records"],
)
def test_the_table_keeps_its_kind_its_types_and_its_present_cells(convert):
    def columns_of(table):
        if isinstance(table, list):
            return {name: [row[name] for row in table] for name in table[0]}
        return {
            name: (table[name].to_pylist if isinstance(table, pa.Table) else table[name].to_list)()
            for name in TABLE.column_names
        }

    given = convert(TABLE)
    imputer = small().fit(given)
    for part in (given, given[:1], given[7:9]):
        before = columns_of(part)
        filled = imputer.transform(part)
        assert type(filled) is type(part)
        assert str(getattr(filled, "schema", getattr(filled, "dtypes", ""))) == str(
            getattr(part, "schema", getattr(part, "dtypes", ""))
        )
        assert str(columns_of(part)) == str(before)
        for name, cells in columns_of(filled).items():
            assert not any(pd.isna(cell) for cell in cells), name
            assert [new for new, old in zip(cells, before[name], strict=True) if not pd.isna(old)] == [
                old for old in before[name] if not pd.isna(old)
            ]
            if part is given:
                assert len(set(map(type, cells))) == 1, name


def test_new_rows_may_have_gaps_anywhere_other_columns_and_new_levels():
    frame = pd.DataFrame(
        {
            "x": np.arange(60.0),
            "text": ["low"] * 30 + ["high"] * 30,
            "band": pd.cut(np.arange(60), 2),
            "grade": pd.Categorical(["a"] * 30 + ["b"] * 30, ordered=True),
            "count": np.arange(60),
        }
    )
    imputer = small().fit(frame)
    assert imputer.transform(frame).equals(frame)
    new = frame.iloc[[2, 55]].assign(text=np.nan, band=frame.band.iloc[[2]], extra=None)[
        ["extra", *frame.columns[::-1]]
    ]
    filled = imputer.transform(new)
    assert filled.text.tolist() == ["low", "high"]
    assert filled.band.equals(frame.band.iloc[[2, 55]])
    assert filled.extra.isna().all()
    with pytest.warns(UserWarning, match="not seen at fit"):
        filled = imputer.transform(frame[:2].assign(text=["mid", None], grade=["z", None]))
    assert (filled.text.tolist(), filled.grade.tolist()) == (["mid", "low"], ["z", "a"])
    record = imputer.transform([{"x": 58.5, "text": None, "band": None, "grade": "b", "count": 58}])
    assert record[0]["text"] == "high"


def test_text_that_spells_values_stays_text_that_reads_back():
    clean = pd.DataFrame(
        {"price": np.arange(40) * 111.25, "day": pd.date_range("2024-01-01", periods=40), "x": range(40)}
    )
    spelled = clean.assign(price=clean.price.map("${:,.2f}".format), day=clean.day.dt.strftime("%d/%m/%Y"))
    clean.loc[[5, 30], ["price", "day"]] = None
    spelled.loc[[5, 30], ["price", "day"]] = "n/a"
    filled, expected = small().fit_transform(spelled), small().fit_transform(clean)
    assert filled.dtypes.equals(spelled.dtypes)
    assert filled.drop([5, 30]).equals(spelled.drop([5, 30]))
    for name, row in itertools.product(["price", "day"], [5, 30]):
        distances = (clean[name] - expected[name][row]).abs()
        assert filled[name][row] in spelled[name][distances == distances.min()].tolist()


@pytest.mark.parametrize(
    "cells",
    [
        [0.0, 1.0],
        [-1.0, 1.0],
        [0.0, 2.0, 3.0, 10.0],
        ["2G", "4G", "5G"],
        ["3.8", "3.9", "3.10", "3.11"],
        [str(code) for code in range(10_001, 99_999, 97)],
        [f"{year}Q{quarter}" for year in (2019, 2020) for quarter in (1, 2, 3, 4)],
        ["Jan 2020", "Jun 2020", "Mar 2021"],
        ["1.007,25 €", "80,00 €"],
    ],
    ids=lambda cells: str(cells[0]),
)
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist, list])
def test_whole_numbers_and_text_are_filled_with_cells_that_occur(cells, convert):
    rng = np.random.default_rng(0)
    picks = rng.integers(len(cells), size=200)
    xs = (picks / len(cells) + rng.normal(size=200) / 5).tolist()
    records = [{"x": xs[row], "c": cells[pick] if row >= 40 else None} for row, pick in enumerate(picks)]

    def filled(imputer, rows):
        table = imputer.transform(convert(rows))
        return [row["c"] for row in table] if convert is list else np.asarray(table["c"]).tolist()

    imputer = small().fit(convert(records))
    guesses = filled(imputer, records)[:40]
    assert set(guesses) <= {record["c"] for record in records[40:]}
    assert np.corrcoef([*map(cells.index, guesses)], picks[:40])[0, 1] > 0.3
    assert filled(pickle.loads(pickle.dumps(imputer)), records[:1]) == guesses[:1]


def test_the_error_of_a_flag_is_that_of_the_whole_numbers_that_fill_it():
    whole = related(4000, 0)[0][["a", "b"]].assign(b=lambda own: (own.b > 0) * 1.0)
    is_gap = np.arange(4000) % 2 == 0
    imputer = ForestImputer(random_state=0)
    filled = imputer.fit_transform(whole.assign(b=whole.b.mask(is_gap)))
    assert imputer.oob_error_[1] == pytest.approx((filled.b != whole.b)[is_gap].mean() / whole.b.var(), rel=0.12)


def test_a_level_that_looks_like_a_null_is_kept_and_real_gaps_are_filled():
    frame = pd.DataFrame({"region": ["NA"] * 30 + ["EU"] * 29 + [None], "x": np.arange(60)})
    assert small().fit_transform(frame).region.tolist() == ["NA"] * 30 + ["EU"] * 30


def test_a_column_that_cannot_be_filled_is_named_and_left():
    frame = pd.DataFrame({"id": [None, *map("r{}".format, range(59))], "x": np.arange(60.0), "empty": np.nan})
    with pytest.warns(UserWarning, match="'id'|'empty'") as caught:
        assert small().fit_transform(frame).equals(frame)
    assert len(caught) == 2
    assert np.isnan(small().fit(frame).oob_error_).tolist() == [True, False, True]


def test_ids_with_a_few_repeats_are_left_and_pooled_levels_count_as_errors():
    ids = ["r0", *map("r{}".format, range(199)), *[None] * 20]
    with pytest.warns(UserWarning, match="'id' of X keeps its gaps"):
        assert small().fit_transform(pd.DataFrame({"id": ids, "x": range(220)})).id.isna().sum() == 20
    names = ["common"] * 150 + ids[150:200]
    assert small().fit(pd.DataFrame({"name": names, "x": range(200)})).oob_error_[0] == pytest.approx(0.25)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist, list])
def test_with_set_output_the_labels_stay_with_their_columns(convert, library):
    imputer = small().set_output(transform=library).fit(pd.DataFrame({"a": np.arange(9.0), "b": 100.0}))
    filled = imputer.transform(convert([{"extra": 1, "b": None, "a": 2.0}, {"extra": 2, "b": 7.0, "a": 3.0}]))
    assert type(filled).__module__.startswith(library)
    assert {name: filled[name].to_list() for name in filled.columns} == {"a": [2, 3], "b": [100, 7]}


@pytest.mark.parametrize(
    ("first", "usual", "dtype"),
    [
        (1, 0.25, object),
        (Decimal(1), Decimal("0.25"), object),
        (b"odd", b"usual", object),
        ("$7.00", "$1282.25", str),
        ("13.01.2020", "02.03.2024", str),
        ("01/13/2020 08:00", "03/02/2024 14:30", str),
        (dt.date(2020, 1, 1), dt.date(2024, 2, 13), "category"),
        (2**60 + 4097, 2**60 + 1, "category"),
        (Decimal(1), Decimal(10**11), pd.ArrowDtype(pa.decimal128(38, 18))),
        (1.0, 0.25, pd.SparseDtype(float)),
    ],
    ids=repr,
)
def test_a_fill_is_like_the_whole_column_and_not_its_first_cell(first, usual, dtype):
    column = pd.Series([first] * 20 + [usual] * 20 + [None], dtype=object).astype(dtype).mask(np.arange(41) == 40)
    frame = pd.DataFrame({"x": np.arange(41) >= 20, "column": column})
    filled = small().fit_transform(frame).column
    assert filled.dtype == column.dtype
    assert (filled[40], type(filled[40])) == (usual, type(column[20]))


@pytest.mark.parametrize("usual", [3, 0.5, False, dt.time(14, 30)])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_a_lone_gap_gets_the_kind_of_value_that_its_column_had(convert, usual):
    imputer = small().fit([{"x": x, "column": usual} for x in range(9)])
    cell = np.asarray(imputer.transform(convert([{"x": 1, "column": None}]))["column"]).tolist()[0]
    assert (cell, isinstance(cell, bool)) == (usual, isinstance(usual, bool))


@pytest.mark.parametrize(
    "convert",
    [lambda table: table, pl.from_arrow, lambda table: table.to_pandas(types_mapper={pa.int8(): pd.Int8Dtype()}.get)],
)
def test_a_value_that_the_type_cannot_hold_is_refused(convert):
    imputer = small().fit(pd.DataFrame({"x": range(9), "big": 350}))
    with pytest.raises(ValueError, match=r"'big' of X has the type .nt8"):
        imputer.transform(convert(pa.table({"x": [1, 2], "big": pa.array([100, None], pa.int8())})))


def test_arrays_keep_their_type():
    X = related(100, 0)[1].to_numpy()
    for given in (X, X[:, :4].astype(np.float32), np.ma.masked_less(np.arange(40).reshape(20, 2), 1)):
        filled = small().fit_transform(given)
        assert filled.dtype == given.dtype
        assert not pd.isna(filled).any()
        assert not np.ma.is_masked(filled)
    assert small().fit([[1, "long"], [2, "long"]]).transform(np.array([[1, np.nan]])).tolist() == [[1, "long"]]
    assert small().fit([[1, 1000.5], [2, 1000.5]]).transform(np.array([["1", "?"]])).tolist() == [["1", "1000.5"]]


def test_the_same_bits_on_any_threads_and_from_a_file(tmp_path):
    frame = related(6000, 0)[1]
    imputer = small().fit(frame)
    imputer.save(tmp_path / "model")
    for other in (small(n_jobs=3).fit(frame), forestkit.load(tmp_path / "model"), pickle.loads(pickle.dumps(imputer))):
        assert other.transform(frame).equals(imputer.transform(frame))
        assert_array_equal(other.oob_error_, imputer.oob_error_)


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="sparse"):
        small().fit(sparse.eye_array(3))
    with pytest.raises(ValueError, match="the limit is 2,000"):
        small().fit(np.zeros((2, 2001)))
    with pytest.raises(ValueError, match="Column 0 of X holds infinity in row 1"):
        small().fit([[1, 2], [3, 4]]).transform([[1, 2], [np.inf, 2]])
