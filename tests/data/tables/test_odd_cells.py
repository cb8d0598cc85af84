"""A few odd cells neither stop a fit nor change how the rest of their column is read."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from forestkit import DecisionTreeRegressor, ForestImputer, IsolationForest

N = 100
Y = np.arange(float(N))
DAYS = pd.date_range("2021-01-01", periods=N)


def fit(values):
    return DecisionTreeRegressor().fit(pd.DataFrame({"c": values}), Y)


def test_strays_among_dates_are_gaps_and_one_warning_quotes_them():
    texts = DAYS.strftime("%d/%m/%Y").tolist()
    X = pd.DataFrame({"a": ["Oslo", *texts[1:]], "b": [*texts[2:], "12.5", "Lima"]})
    with pytest.warns(UserWarning, match=r"'a'.* 1 cell .*'Oslo'.*'b'.* 2 cells .*'12.5', 'Lima'") as caught:
        tree = DecisionTreeRegressor().fit(X, Y)
    assert len(caught) == 1
    assert_array_equal(tree.predict(pd.DataFrame({"a": [None, *DAYS[1:]], "b": [*DAYS[2:], None, None]})), Y)


def test_one_cell_does_not_turn_thousands_into_decimals():
    distances = np.arange(N) * 500
    tree = fit(["0,000 kms", *(f"{distance:,} kms" for distance in distances[1:])])
    assert_array_equal(tree.predict(pd.DataFrame({"c": distances})), Y)


@pytest.mark.parametrize(
    ("values", "odd"),
    [
        (["3G", "4G", "5G", "5G"] * 25, "WiFi"),
        ([f"{size / 2}" for size in range(N)], "One Size"),
        ([f"{size}.5" for size in range(N)], "10³"),
    ],
)
def test_a_word_that_first_comes_at_predict_is_a_gap(values, odd):
    tree = fit(values)
    with pytest.warns(UserWarning, match=odd):
        assert tree.predict([{"c": odd}]) == tree.predict([{"c": None}])


def test_megawatts_are_not_read_as_milliwatts():
    with pytest.raises(ValueError, match="'5 MW'"):
        fit([f"{power} mW" for power in range(N)]).predict([{"c": "5 MW"}])


@pytest.mark.parametrize("birth", ["15/01/1935", np.datetime64("1935-01-15")], ids=["text", "date"])
def test_a_full_date_that_shows_two_digit_years_to_be_a_century_late_is_refused(birth):
    short = [f"{13 + row % 10}/01/{30 + row % 19}" for row in range(N)]
    tree = fit(short)
    assert tree.predict([{"c": "15/01/2035"}]) == tree.predict([{"c": "15/01/35"}])  # They may be maturities.
    with pytest.raises(ValueError, match="before 1969 in row 0, but at fit its two-digit years"):
        tree.predict([{"c": birth}])
    with pytest.raises(ValueError, match="century is unclear"):
        fit([*short[1:], "15/01/1935"])


def test_a_narrow_space_and_the_end_of_the_day_are_read():
    tree = fit([f"{row // 6 + 7}:{row % 6}0:00" for row in range(N - 1)] + ["24:00:00"])
    assert_array_equal(tree.predict([{"c": "3:40\u202fPM"}, {"c": "24:00"}]), [52, N - 1])


def test_one_error_lists_all_the_columns_that_are_refused():
    X = pd.DataFrame({"a": ["987", "1,007"] * 50, "fine": Y, "b": [f"01/02/{1900 + row}" for row in range(N)]})
    with pytest.raises(ValueError, match=r"2 columns cannot be read.\nColumn 'a'.*\nColumn 'b'"):
        DecisionTreeRegressor().fit(X, Y)


def test_what_extracts_nothing_still_refuses_amounts_in_two_units():
    texts = ["300 g", *(f"{weight}.5 kg" for weight in range(1, N))]
    for model in (IsolationForest(), ForestImputer()):
        with pytest.raises(ValueError, match="'300 g' in row 0"):
            model.fit(pd.DataFrame({"c": texts, "other": Y}))
    for arguments in ([texts], [Y, texts]):
        with pytest.raises(ValueError, match="'300 g' in row 0"):
            DecisionTreeRegressor().fit(Y[:, None], *arguments)
