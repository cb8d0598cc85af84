"""Tables that differ from the training table, and arguments that do not belong together."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from samples import X4, Y4

from forestkit import DecisionTreeClassifier, DecisionTreeRegressor, OOBSearch, RandomForestRegressor, compare


def column(values):
    return pd.DataFrame({"c": values})


@pytest.mark.parametrize("n_copies", [1, 200])  # A few cells are read in another way than many.
def test_another_case_or_spacing_finds_the_one_level_that_matches(regressor, n_copies):
    model = regressor().fit(column(["Oslo", "São Paulo", "AA", "Aa"]), [1, 2, 3, 4])
    typed = ["oslo", "Oslo ", "SA\N{COMBINING TILDE}O  PAULO", "AA", "Aa"]
    assert_array_equal(model.predict(column(typed * n_copies)), [1, 1, 2, 3, 4] * n_copies)
    with pytest.warns(UserWarning, match="not seen at fit.*'aa'"):
        model.predict(column(["aa"] * n_copies))


@pytest.mark.parametrize(
    ("at_fit", "marks"),
    [([7, "7", 8, "8", "x", "x"], None), (["7", "7", "8", "8", "9", "9"], None), ([7, 7, 8, 8, 9, 9], ["c"])],
    ids=str,
)
def test_a_number_and_its_spelling_are_one_level(regressor, at_fit, marks):
    model = regressor(categorical_features=marks).fit(column(at_fit), [0, 2, 5, 5, 3, 3])
    assert model.is_categorical_.all()
    for held in ([7, 8], ["7", "8"], [7.0, 8.0], [7, "8"]):
        assert_array_equal(model.predict(column(held)), [1, 5])
        assert model.explain(column(held)).describe_cell(0, 0) == "7"


def test_a_label_and_its_spelling_are_one_column(regressor):
    numbered = pd.DataFrame([[0, 5], [1, 5], [2, 0], [3, 9]])
    spelled = numbered.rename(columns=str)
    for at_fit, at_predict in ((numbered, spelled[["1", "0"]]), (spelled, numbered[[1, 0]])):
        assert_array_equal(regressor().fit(at_fit, [0, 1, 2, 3]).predict(at_predict), [0, 1, 2, 3])


@pytest.mark.parametrize("n_copies", [1, 300])
@pytest.mark.parametrize(("at_fit", "at_predict"), [("NA", None), (None, "NA"), ("", "n/a"), ("None", np.nan)])
def test_a_spelled_null_and_a_null_get_one_prediction(regressor, at_fit, at_predict, n_copies):
    model = regressor().fit(column(["EU", "EU", "EU", at_fit]), [0, 0, 0, 1])
    assert_array_equal(model.predict(column([at_predict, "EU"] * n_copies)), [1, 0] * n_copies)
    assert_array_equal(model.predict(column([at_predict] * n_copies)), [1] * n_copies)


def test_a_spelled_null_beside_real_ones_stays_a_level(regressor):
    X = column(["EU", "NA", None])
    assert_array_equal(regressor().fit(X, [0, 1, 2]).predict(X), [0, 1, 2])


@pytest.mark.parametrize("n_rows", [1, 600])
@pytest.mark.parametrize("rows_a_town", [1, 3])
def test_a_new_level_warns_once_though_others_were_pooled(regressor, rows_a_town, n_rows):
    towns = ["Oslo", "Lima"] * 100 + [f"town {number}" for number in range(50)] * rows_a_town
    model = regressor().fit(column(towns), np.random.default_rng(0).normal(size=len(towns)))
    rare = model.predict(column(["town 7"] * n_rows))
    with pytest.warns(UserWarning, match="Column 'c' .* count as rare: 'Pune'") as caught:
        assert_array_equal(model.predict(column(["Pune"] + ["town 7"] * (n_rows - 1))), rare)
    assert len(caught) == 1


def test_new_identifiers_are_expected(regressor):
    X = pd.DataFrame({"id": [f"c{number}" for number in range(800)], "x": np.arange(800) % 2})
    model = regressor().fit(X[:100], X.x[:100])
    for rows in (slice(100, 101), slice(100, None)):
        assert_array_equal(model.predict(X[rows]), X.x[rows])


def test_a_table_of_identifiers_alone_is_pointed_out(regressor):
    with pytest.warns(UserWarning, match="Column 'a;b' .* check the separator"):
        regressor().fit(pd.DataFrame({"a;b": [f"{number};x" for number in range(60)]}), np.arange(60))


@pytest.mark.parametrize("values", [[1.5, 2, 3, 4], list("abab"), pd.date_range("2020", periods=4)], ids=range(3))
@pytest.mark.parametrize("n_rows", [2, 600])
def test_a_column_that_is_all_missing_only_at_predict_warns_once(regressor, values, n_rows):
    X, empty = pd.DataFrame({"x": Y4, "c": values}), pd.DataFrame({"x": 1, "c": [None] * n_rows})
    model = regressor().fit(X, Y4)
    with pytest.warns(UserWarning, match="Column 'c' of X is missing in every row") as caught:
        assert len(model.predict(empty)) == n_rows
    assert len(caught) == 1
    model.predict(empty[:1])
    regressor().fit(X.assign(c=X.c.mask(X.index == 0)), Y4).predict(empty)


def test_an_empty_column_of_an_array_warns_too(regressor):
    with pytest.warns(UserWarning, match="Column 0 of X is missing in every row"):
        regressor().fit(X4, Y4).predict(X4 * np.nan)


def test_a_named_index_that_arrow_stored_is_no_feature_unless_it_was_at_fit():
    frame = pd.DataFrame({"a": [0, 0, 0, 0]}, index=pd.Index([1, 2, 7, 9], name="customer"))
    assert DecisionTreeRegressor().fit(pa.table(frame), Y4).feature_names_in_.tolist() == ["a"]
    assert_array_equal(DecisionTreeRegressor().fit(frame.reset_index(), Y4).predict(pa.table(frame)), Y4)


@pytest.mark.parametrize("kind", ["string_view", "large_string", "decimal32", "decimal64", "decimal256"])
@pytest.mark.parametrize("n_copies", [1, 200])
def test_newer_arrow_types_are_read(regressor, kind, n_copies):
    if not hasattr(pa, kind):
        pytest.skip(f"This pyarrow has no {kind}.")
    is_decimal = kind.startswith("decimal")
    values = [Decimal("1.25"), None, Decimal("-7"), Decimal("30")] if is_decimal else ["b", None, "a", "c"]
    array = pa.array(values * n_copies, getattr(pa, kind)(*[6, 2] * is_decimal))
    y = [0, 1, 2, 3] * n_copies
    expected = regressor().fit(column(values * n_copies), y)
    for held in (pa.table({"c": array}), column(pd.arrays.ArrowExtensionArray(array))):
        assert_array_equal(regressor().fit(held, y).predict(column(values)), [0, 1, 2, 3])
        assert_array_equal(expected.predict(held), y)
    assert compare(pa.table({"c": array}), y, {"model": regressor()}, cv=2).n_rows == len(y)


def test_a_stream_of_record_batches_is_read_once_by_every_method():
    table = pa.table({"c": list("abcd") * 10, "x": np.arange(40.0)})
    y, stream = np.arange(40) % 4, table.to_reader
    tree = DecisionTreeRegressor(ccp_alpha="cv").fit(stream(), y)
    assert_array_equal(tree.predict(stream()), y)
    assert tree.explain(stream()).describe_cell(1, 0) == "b"
    with pytest.warns(UserWarning, match="likely a leak"):
        assert compare(stream(), y, cv=2).n_rows == 40
    search = OOBSearch(RandomForestRegressor(30), {"categorical_features": [None, ["c"]]}).fit(stream(), y)
    assert len(search.cv_results_["params"]) == 2


@pytest.mark.parametrize("hold", [pd.DataFrame, pl.DataFrame])
def test_a_named_frame_for_a_model_of_arrays_warns(regressor, hold):
    model = regressor().fit(X4, Y4)
    with pytest.warns(UserWarning, match="fitted without feature names.*by position"):
        assert_array_equal(model.predict(hold({"a": X4[:, 0]})), Y4)
    assert_array_equal(model.predict(pd.DataFrame(X4)), Y4)


def test_rows_in_another_order_are_pointed_out(classifier, regressor):
    X, y = pd.DataFrame(np.tile(X4, (3, 1))), pd.Series(np.tile(Y4, 3))
    for call in (
        lambda: classifier().fit(X[::-1], y),
        lambda: regressor().fit(X, y, sample_weight=y[::-1] + 1),
        lambda: classifier().fit(X, y).score(X, y[::-1]),
        lambda: regressor().fit(X, y).score(X, y[::-1]),
        lambda: compare(X, y[::-1], cv=2),
    ):
        with pytest.warns(UserWarning, match="same index labels in another order") as caught:
            call()
        assert len(caught) == 1
    regressor().fit(X[::-1], y[::-1]).fit(X[4:], y[:8])


def test_a_score_on_labels_of_which_none_is_a_class_warns():
    model = DecisionTreeClassifier().fit(X4, ["no", "no", "yes", "yes"])
    with pytest.warns(UserWarning, match=r"No label in y .*'No', 'Yes'"):
        assert model.score(X4, ["No", "No", "Yes", "Yes"]) == 0
    assert model.score(X4, ["no", "no", "yes", "maybe"]) == 0.75


@pytest.mark.parametrize("spell", [int, float, "{},5".format])
def test_a_classifier_on_mostly_distinct_numbers_warns(classifier, spell):
    with pytest.warns(UserWarning, match="use a regressor"):
        classifier().fit(np.arange(40)[:, None], [spell(1000 + 7 * row) for row in range(40)])


def test_a_few_blanks_do_not_hide_that_a_level_spells_the_nulls(regressor):
    y = [0] * 20 + [1] * 20
    model = regressor().fit(column(["EU"] * 20 + ["NA"] * 19 + [None]), y)
    assert_array_equal(model.predict(column(["EU"] * 20 + [None] * 20)), y)


def test_nulls_in_place_of_a_level_that_spelled_one_warn(regressor):
    model = regressor().fit(column(["EU", "NA", None] * 200), [0, 1, 2] * 200)
    with pytest.warns(UserWarning, match="Column 'c' of X has nulls but not the level 'NA'"):
        model.predict(column(["EU", None, None] * 200))
