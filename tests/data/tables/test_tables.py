import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from samples import X4, Y4, N, arrow_table, assert_same_model, awkward_features
from scipy import sparse

from forestkit import DecisionTreeRegressor, RandomForestRegressor

HOLDERS = {
    "arrow": lambda table: table,
    "arrow chunks": lambda table: pa.concat_tables([table[:50], table[50:]]),
    "arrow batch": lambda table: table.to_batches()[0],
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(),
    "pandas nullable": lambda table: table.to_pandas().convert_dtypes(),
    "pandas arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas objects": lambda table: table.to_pandas().astype(object),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_every_library_gives_the_same_model(holder):
    table, y = arrow_table(), np.random.default_rng(1).normal(size=N)
    held = HOLDERS[holder](table)
    expected, model = (RandomForestRegressor(8, max_features=2, random_state=0).fit(X, y) for X in (table, held))
    assert (expected.feature_importances_[:-1] > 0).all()
    assert [tree.to_text() for tree in model] == [tree.to_text() for tree in expected]
    assert_array_equal(expected.predict(held), expected.predict(table))
    assert_array_equal(model.predict(table), expected.predict(table))
    assert len(model.predict(held[:0])) == 0
    for row in range(12):
        assert model.predict(held[row : row + 1]) == expected.predict(table)[row]


@pytest.mark.parametrize("labels", [["a", "b"], [1, 0], [("a", 1), ("a", 2)]])
def test_columns_are_matched_by_label(regressor, labels):
    X = pd.DataFrame([[0, 5], [1, 5], [2, 0], [3, 9]], columns=labels)
    model = regressor().fit(X, [0, 1, 2, 3])
    other = X[labels[::-1]].copy()
    assert_array_equal(model.predict(other), [0, 1, 2, 3])
    other["extra"] = [[1], [2], [3], [4]]
    assert_array_equal(model.predict(other), [0, 1, 2, 3])
    with pytest.raises(ValueError, match="lacks columns"):
        model.predict(X[labels[:1]])
    with pytest.raises(ValueError, match="duplicate"):
        model.predict(X[labels + labels[:1]])


def test_an_array_for_a_frame_is_matched_by_position_with_a_warning(regressor):
    model = regressor().fit(pd.DataFrame({"a": X4[:, 0]}), Y4)
    with pytest.warns(UserWarning, match="by position"):
        assert_array_equal(model.predict(X4), Y4)


@pytest.mark.parametrize("n_copies", [1, 200])  # A few cells are read in another way than many.
def test_levels_are_matched_by_value(regressor, n_copies):
    levels, y = ["01", "1", "b", None], [1, 2, 3, 4]
    model = regressor().fit(pd.DataFrame({"c": levels}), y)
    with_null_level = pa.DictionaryArray.from_arrays([3, 2, 1, 0], levels[::-1])
    for held in (
        pd.DataFrame({"c": pd.Categorical(levels, ["unused", "b", "1", "01"])}),
        pl.DataFrame({"c": levels}, {"c": pl.Enum(["b", "01", "1"])}),
        pl.DataFrame({"c": levels}, {"c": pl.Categorical}),
        pa.table({"c": with_null_level}),
        pa.table(
            {
                "c": pa.chunked_array(
                    [with_null_level[:2], pa.array(levels[2:]).dictionary_encode().cast(with_null_level.type)]
                )
            }
        ),
        pa.table({"c": pa.array(levels, pa.string_view())}),
    ):
        assert_array_equal(model.predict(nw.concat([nw.from_native(held)] * n_copies).to_native()), y * n_copies)


def test_an_ordered_category_splits_in_its_order():
    order = ["S", "M", "L", "XL", "XXL"]
    sizes = pd.DataFrame({"size": pd.Categorical(["S", "M", "XL", "XXL"], order, ordered=True)})
    for held in (sizes, pa.table(sizes), pl.DataFrame({"size": sizes["size"].tolist()}, {"size": pl.Enum(order)})):
        tree = DecisionTreeRegressor().fit(held, [0, 9, 9, 1])
        assert [rule.condition for rule in tree.rules()] == ["size = S", "size in {M, XL}", "size = XXL"]
        assert tree.predict(pd.DataFrame({"size": ["L"]})) == [9]


def test_intervals_and_periods_are_read(regressor):
    X = pd.DataFrame({"band": pd.cut([1, 5, 9, 9], 3), "month": pd.period_range("2020-01", periods=4, freq="M")})
    assert_array_equal(regressor().fit(X, [0, 1, 2, 3]).predict(X), [0, 1, 2, 3])
    for label in X:
        model = regressor().fit(X[[label]], [0, 1, 2, 2])
        assert_array_equal(model.predict(pa.table(X[[label]])), [0, 1, 2, 2])


@pytest.mark.parametrize("marks", [["code"], [1], [False, True], np.array([1])], ids=str)
def test_coded_columns_can_be_marked(regressor, marks):
    X, y = pd.DataFrame({"text": list("aaaa"), "code": [10, 20, 30, 40]}), [0, 1, 0, 1]
    model = regressor(max_depth=1, categorical_features=marks).fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert_array_equal(model.predict(X.assign(code=[10.0, 20.0, 30.0, np.nan]))[:3], y[:3])
    assert model.is_categorical_.tolist() == [True, True]


def test_is_categorical_marks_the_columns_split_by_subsets(regressor):
    X = pd.DataFrame({"text": list("ab"), "code": [10, 20], "size": pd.Categorical(["S", "L"], ordered=True)})
    assert regressor().fit(X, [0, 1]).is_categorical_.tolist() == [True, False, False]
    assert regressor().fit(X[["code", "size"]], [0, 1]).is_categorical_ is None


def test_lists_and_arrays_may_hold_text(regressor):
    rows, y = [[1.5, "a"], [2.5, "b"], [10.5, "a"], [None, None]], [0, 1, 2, 3]
    assert_array_equal(regressor().fit(rows, y).predict([[9, "a"]]), [2])
    assert_array_equal(regressor().fit(rows[:3], y[:3]).predict([[9, "a"]]), [2])
    assert_array_equal(regressor().fit(np.array([["a"], ["b"]]), [0, 1]).predict([["b"]]), [1])


@pytest.mark.parametrize(
    ("at_fit", "at_predict"),
    [
        (["a", "b"], [1, 2]),
        (["01", "1"], [1, 2]),
        (pd.to_datetime(["2020", "2021"]), pd.to_datetime(["2020", "2021"], utc=True)),
        (pd.to_datetime(["2020", "2021"], utc=True), pd.to_datetime(["2020", "2021"])),
        (pd.to_timedelta([1, 2], "s"), [1, 2]),
    ],
)
def test_another_kind_of_value_is_refused(regressor, at_fit, at_predict):
    with pytest.raises(TypeError, match=r"Column 'c' of X held .* at fit"):
        regressor().fit(pd.DataFrame({"c": at_fit}), [0, 1]).predict(pd.DataFrame({"c": at_predict}))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, [2], 3, 4], "holds a list in row 1"),
        (pd.array([2**53, 2**53 + 1, None, 0], "Int64"), "too close"),
        (pd.to_datetime([2**60, 2**60 + 1, 0, 1]), "too close"),
    ],
)
def test_an_ambiguous_column_is_refused(regressor, values, message):
    with pytest.raises((TypeError, ValueError), match=f"Column 'c' of X .*{message}"):
        regressor().fit(pd.DataFrame({"c": values}), Y4)


def test_an_empty_column_is_missing_whatever_its_type(regressor):
    model = regressor().fit(pd.DataFrame({"text": ["a", None, "a"], "number": [1, 1, np.nan]}), [0, 1, 2])
    assert model.predict(pd.DataFrame({"text": [np.nan], "number": [1]})) == [1]
    assert model.predict(pl.DataFrame({"text": ["a"], "number": [None]}, {"text": pl.String, "number": pl.String})) == [
        2
    ]


def test_an_unseen_level_is_missing_with_one_warning(regressor):
    model = regressor().fit(pd.DataFrame({"city": ["a", "b", "b", None]}), [0, 1, 1, 2])
    with pytest.warns(UserWarning, match="'city'.*'Oslo'") as caught:
        assert_array_equal(model.predict(pd.DataFrame({"city": ["Oslo", "Oslo", "a"]})), [2, 2, 0])
    assert len(caught) == 1


@pytest.mark.parametrize("holder", HOLDERS)
def test_one_row_of_plain_cells_is_read_as_in_a_batch(holder):
    table = arrow_table().select(["number", "count", "flag", "text", "category"])
    model = RandomForestRegressor(5, random_state=0).fit(table, np.arange(N))
    held = HOLDERS[holder](table.select([4, 3, 2, 1, 0]))
    assert_array_equal([model.predict(held[row : row + 1])[0] for row in range(N)], model.predict(held))


def test_an_unseen_level_is_rare_where_levels_are_pooled(regressor):
    cities = ["big"] * 20 + [None] * 20 + [f"town {i}" for i in range(40)]
    model = regressor().fit(pd.DataFrame({"city": cities}), np.repeat([0, 1, 2, 2], 20))
    assert model.predict(pd.DataFrame({"city": ["Oslo"]})) == [2]


def test_levels_of_absent_rows_are_unseen(regressor):
    model = regressor().fit(pd.DataFrame({"c": ["a", "b", "z"]}), [0, 1, 2], [1, 1, 0])
    with pytest.warns(UserWarning, match="'z'"):
        model.predict(pd.DataFrame({"c": ["z"]}))


def test_times_are_matched_in_any_unit_and_zone(regressor):
    moments = pd.Series(pd.date_range("2021-03-28", periods=4, freq="h", tz="Europe/London"))
    model = regressor().fit(moments.to_frame("t"), [0, 1, 2, 3])
    for held in (
        moments.dt.tz_convert("Asia/Tokyo"),
        moments.dt.as_unit("s"),
        moments.dt.as_unit("ns"),
        moments.astype(object),
    ):
        assert_array_equal(model.predict(held.to_frame("t")), [0, 1, 2, 3])
    days = np.array(["0001-01-01", "2021-01-01", "2021-01-02", "9999-12-31"], "M8[D]")[:, None]
    assert_array_equal(regressor().fit(days, [0, 1, 2, 3]).predict(days.tolist()), [0, 1, 2, 3])


@pytest.mark.parametrize(
    "y",
    [
        ["no", "no", "yes", "yes"],
        [False, False, True, True],
        np.array([9, 9, 5, 5], np.int8),
        [2**60, 2**60, 2**60 + 1, 2**60 + 1],
        pd.Series(["b", "b", "a", "a"], dtype=pd.CategoricalDtype(["c", "b", "a"])),
        pd.Series([9, 9, 5, 5], dtype="category"),
        pd.Series([True, True, False, False], dtype="boolean"),
        pd.Series([9, 9, 5, 5], dtype="Int64"),
        pl.Series(["b", "b", "a", "a"], dtype=pl.Categorical),
        pa.chunked_array([["b", "b"], ["a", "a"]]),
        pa.array(["b", "b", "a", "a"]),
    ],
    ids=lambda y: type(y).__name__,
)
def test_labels_come_back_as_given(classifier, y):
    given = np.asarray(y).tolist()
    model = classifier().fit(X4, y)
    assert [(type(label), label) for label in model.predict(X4).tolist()] == [(type(label), label) for label in given]
    assert model.classes_.tolist() == sorted(set(given))


@pytest.mark.parametrize(
    "y",
    [pd.Series(["a", None, "b", "b"]), pl.Series([1, None, 2, 2]), pa.array(["a", None, "b", "b"]).dictionary_encode()],
)
def test_a_null_label_is_refused(classifier, y):
    with pytest.raises(ValueError, match="row 1"):
        classifier().fit(X4, y)


def with_duplicates_and_zeros(X):
    rows, columns = np.indices(X.shape).reshape(2, -1)
    order = np.argsort(np.tile(rows, 2), kind="stable")
    parts = (
        np.tile(X.ravel() / 2, 2)[order].astype(np.float32),
        np.tile(columns, 2)[order],
        np.arange(len(X) + 1) * 2 * X.shape[1],
    )
    return sparse.csr_array(parts, X.shape)


@pytest.mark.parametrize(
    "hold", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_array, with_duplicates_and_zeros]
)
def test_a_sparse_matrix_gives_the_dense_model(hold):
    rng = np.random.default_rng(0)
    X = (awkward_features(rng, 400, 0.05) * (rng.random((400, 6)) < [0.02, 0.1, 0.3, 1, 0.9, 0.1]) + 0.0).astype(
        np.float32
    )
    y, held = rng.normal(size=400), hold(X)
    n_stored = held.nnz
    dense, stored = (RandomForestRegressor(4, max_features=3, random_state=0).fit(matrix, y) for matrix in (X, held))
    assert_same_model(stored, dense)
    assert_array_equal(dense.predict(held), dense.predict(X))
    assert held.nnz == n_stored


def test_a_sparse_matrix_is_never_made_dense():
    X = sparse.csr_array((np.ones(40), (np.arange(40), np.full(40, 999_999))), (100_000, 1_000_000))
    y = np.arange(100_000) < 40
    assert_array_equal(DecisionTreeRegressor().fit(X, y).predict(X), y)


@pytest.mark.parametrize("layout", ["csr", "csc", "bsr", "coo"])
def test_a_damaged_sparse_matrix_is_refused(regressor, layout):
    X = sparse.csr_array(X4).asformat(layout)
    (X.row if layout == "coo" else X.indices)[0] = 7_000_000
    with pytest.raises(ValueError, match="damaged"):
        regressor().fit(X4, Y4).predict(X)


def test_ordered_chunks_keep_their_order():
    def table(*dictionaries):
        chunks = [pa.DictionaryArray.from_arrays(range(len(levels)), levels, ordered=True) for levels in dictionaries]
        return pa.table({"c": pa.chunked_array(chunks)})

    tree = DecisionTreeRegressor().fit(table(["lo", "hi"], ["lo", "mid", "hi"]), [0, 1, 0, 0, 1])
    assert tree.root.left.rule == "c in {lo, mid}"
    with pytest.raises(ValueError, match="chunks list different levels"):
        tree.fit(table(["lo", "hi"], ["hi", "lo"]), Y4)


def test_a_stored_pandas_index_is_no_feature():
    frame = pd.DataFrame({"a": [0, 0, 0, 0]}, index=[1, 2, 7, 9])
    for held in (pa.table(frame), pl.from_arrow(pa.table(frame))):
        assert DecisionTreeRegressor().fit(held, Y4).get_n_leaves() == 1


@pytest.mark.parametrize(
    "X",
    [
        pl.DataFrame({"c": pl.Series([1, 2, 3, 4]).cast(pl.Time)}),
        pl.DataFrame({"c": pl.Series([1, 2, 3, 4], dtype=getattr(pl, "UInt128", pl.Int128))}),
        np.arange(4).astype("m8[ps]")[:, None],
        pd.DataFrame({"c": pd.Categorical([1, 2, 3, None], [1, 2, 3, "n/a"])}),
        pa.table({"c": pa.DictionaryArray.from_arrays([2, 1, 3, None], [1, 2, 1, 3])}),
        pa.table({"c": pa.RunEndEncodedArray.from_arrays([1, 2, 3, 4], [5, 6, 7, 8])}),
    ],
    ids=range(6),
)
def test_unusual_columns_keep_their_values_apart(X):
    assert_array_equal(DecisionTreeRegressor().fit(X, range(4)).predict(X), range(4))


@pytest.mark.parametrize(
    "X",
    [
        np.array([[0], [1.7e15]]).astype("M8[s]"),
        np.array([[-280_000], [-300_000]]).astype("M8[Y]"),
        np.array([["NaT"], [2 * 10**8]], "m8[D]"),
        [[0], [10**400]],
    ],
)
def test_values_out_of_range_are_refused(X):
    with pytest.raises(ValueError, match=r"Column 0 .* row 1"):
        DecisionTreeRegressor().fit(X, [0, 1])


@pytest.mark.parametrize(
    "y",
    [
        pd.Series(pd.to_datetime(Y4, unit="D")),
        pd.Series(pd.cut(Y4, 2)),
        Y4.astype(object),
        [2**63 + 1, 2**63 + 2, -1, -1],
    ],
    ids=range(4),
)
def test_any_labels_that_fit_can_be_scored(classifier, y):
    model = classifier().fit(X4, y)
    assert len(model.classes_) == len(set(y))
    assert model.score(X4[[0, 1, 2, 0]], y, [1, 1, 1, 2]) == 0.6


@pytest.mark.parametrize(
    ("X", "advice"),
    [
        ({"state": 1}, "one record as"),
        (pd.Series({"state": 1}), "iloc"),
        (pd.DataFrame({"State": [1]}), "Is 'State' one of them"),
    ],
)
def test_a_row_in_another_form_gets_advice_that_works(X, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        DecisionTreeRegressor().fit(pd.DataFrame({"state": Y4}), Y4).predict(X)


def test_a_columns_name_in_place_of_the_column_is_refused(classifier):
    with pytest.raises(ValueError, match="Pass the column itself"):
        classifier().fit(X4, "target")
