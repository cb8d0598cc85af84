"""Text that holds numbers or times gives the model of the clean column, or an error that names the cause."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from numpy.testing import assert_array_equal

from forestkit import DecisionTreeRegressor, ForestImputer, IsolationForest, RandomForestRegressor, compare, load

RNG = np.random.default_rng(0)
N = 150
AMOUNTS = np.round(RNG.normal(size=N) * 1500, 2)
MOMENTS = pd.Timestamp("2019-01-01") + pd.to_timedelta(RNG.integers(0, 900 * 86_400, N), "s")
DAYS, MONTHS = MOMENTS.normalize(), MOMENTS.to_period("M").to_timestamp()
Y = RNG.normal(size=N)
CONTINENTAL = str.maketrans(",.", ".,")


def column(values):
    return pd.DataFrame({"c": values})


def amounts(spell, values=AMOUNTS):
    return values, [spell(value) for value in values.tolist()]


def times(form, values=DAYS):
    return values, list(values.strftime(form))


SPELLINGS = {
    "plain": amounts(str),
    "padded": amounts(lambda x: f" {x:+} "),
    "exponent": amounts(lambda x: f"{x:.10E}"),
    "whole": amounts(str, RNG.permutation(1000)[:N]),
    "three decimals": amounts(lambda x: f"{x:.3f}", np.round(RNG.uniform(1, 999, N), 3)),
    "percent": amounts(lambda x: f"{x}%"),
    "dollars": amounts(lambda x: f"${x:,.2f}"),
    "whole dollars": amounts(lambda x: f"${x:,}", RNG.permutation(3000)[:N]),
    "accounting": amounts(lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}"),
    "spreadsheet accounting": amounts(lambda x: f" $({-x:,.2f})" if x < 0 else f" $   {x:,.2f} "),
    "full width": amounts(lambda x: str(x).translate({code: code + 0xFEE0 for code in range(33, 127)})),
    "quarter": (DAYS.to_period("Q").to_timestamp(), list(DAYS.to_period("Q").astype(str))),
    "euros": amounts(lambda x: f"{x:,.2f}\N{NO-BREAK SPACE}€".translate(CONTINENTAL)),
    "decimal comma": amounts(lambda x: str(x).translate(CONTINENTAL)),
    "few decimal commas": amounts(lambda x: str(x).translate(CONTINENTAL), np.arange(N) % 5 + 0.5),
    "french": amounts(lambda x: f"{x:,.2f}".replace(",", "\N{NARROW NO-BREAK SPACE}").replace(".", ",")),
    "swiss": amounts(lambda x: f"CHF {x:,.2f}".replace(",", "'")),
    "unit": amounts(lambda x: f"{x} kg"),
    "plural": amounts(lambda x: f"{x} year" + "s" * (x != 1), RNG.integers(1, 9, N)),
    "iso": times("%Y-%m-%d"),
    "iso with time": times("%Y-%m-%dT%H:%M:%S", MOMENTS),
    "zoned": times("%Y-%m-%d %H:%M:%S%z", MOMENTS.tz_localize("UTC").tz_convert("Asia/Kolkata")),
    "month": times("%Y-%m", MONTHS),
    "spreadsheet month": times("%b-%y", MONTHS),
    "spreadsheet day": times("%d-%b-%y"),
    "named": times("%d %b %Y"),
    "long": times("%A, %B %d, %Y"),
    "day first": times("%d/%m/%Y"),
    "dotted": times("%d.%m.%y %H:%M:%S", MOMENTS),
    "month first": times("%m/%d/%Y %I:%M:%S %p", MOMENTS),
    "clock": (MOMENTS.time, list(MOMENTS.strftime("%H:%M:%S"))),
    "duration": (MOMENTS - MOMENTS[0], list((MOMENTS - MOMENTS[0]).astype(str))),
}
NEEDS_A_CONVENTION = {"day first", "dotted", "month first"}


def printed(model):
    return [tree.to_text() for tree in getattr(model, "estimators_", [model])]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_text_gives_the_clean_model_and_either_form_predicts(regressor, spelling):
    clean, text = map(column, SPELLINGS[spelling])
    expected, model = regressor().fit(clean, Y), regressor().fit(text, Y)
    if spelling != "zoned":  # Its rules are in UTC.
        assert printed(model) == printed(expected)
    for held in (text, clean, pl.from_pandas(text), pa.table(text), text.astype("category")):
        assert_array_equal(model.predict(held), expected.predict(clean))
    assert_array_equal([model.predict(text[row : row + 1])[0] for row in range(20)], expected.predict(clean[:20]))
    if spelling not in NEEDS_A_CONVENTION:
        assert_array_equal(expected.predict(text), expected.predict(clean))


@pytest.mark.parametrize("marker", [" ", "?", "NA", "n/a", "#DIV/0!", "-", "Unknown"])
@pytest.mark.parametrize("spelling", ["plain", "euros", "named", "repeating", "objects"])
def test_markers_among_values_are_gaps(regressor, spelling, marker):
    extra = {"repeating": amounts(str, np.arange(N) % 7), "objects": amounts(float)}
    clean, text = (SPELLINGS | extra)[spelling]
    is_gap = pd.Series(np.arange(N) % 9 == 4)
    clean, text = column(pd.Series(clean).mask(is_gap)), column(pd.Series(text, dtype=object).mask(is_gap, marker))
    expected, model = regressor().fit(clean, Y), regressor().fit(text, Y)
    assert printed(model) == printed(expected)
    assert_array_equal(expected.predict(text), expected.predict(clean))
    assert model.predict(text[4:5]) == expected.predict(clean[4:5])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["987", "1,007"] * 20, "'1,007' in row 1, whose separator could mark thousands or decimals. Pass thousands="),
        (["987", "1.007"] * 20, "'1.007' in row 1, whose separator"),
        ([*SPELLINGS["iso"][1], "2021-02-03T00:00Z"], "in row 150, among dates without a time zone"),
        ([f"{d}/{m}/2021" for d in range(1, 13) for m in range(1, 13)] * 3, "'1/2/2021' in row 1, .*day first or the"),
        (["13/01/2021", "14/01/2021", "01/13/2021"], "'01/13/2021' in row 2, but other values .* day first"),
        ([f"05-Jan-{year}" for year in range(40, 99)], "'05-Jan-50' in row 10, whose century is unclear"),
        ([f"21-{m:02}-{d:02}" for m in range(1, 13) for d in range(1, 28)], "day first or the year first"),
        ([*SPELLINGS["iso"][1], *(f"{day} janv. 2021" for day in range(1, 29))], "in row 150, among dates"),
        (["1.5", "inf", "2"], "infinity in row 1"),
        ([f"{n}.{n:03} €" for n in range(1, 60)], "'1.001 €' in row 0, whose separator"),
        ([f"2020-01-05 10:{n:02} EST" for n in range(60)], "in row 0, a number or time in a format that is not read"),
    ],
    ids=range(11),
)
def test_what_is_ambiguous_is_refused_with_its_row_and_cure(regressor, values, message):
    with pytest.raises(ValueError, match=f"Column 'c' of X holds .*{message}"):
        regressor().fit(column(values), np.arange(len(values)))
    model = regressor(categorical_features=["c"]).fit(column(values * 2), np.arange(2 * len(values)) % len(values))
    assert model.is_categorical_.all()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1.5, 2, "three", 4], "'three' in row 2, among numbers"),
        (["1.5", "2.5", "3,5"], "'3,5' in row 2, but other values are written with the decimal point"),
        (["12 kg", "5 kg", "300 g"], "'300 g' in row 2, among numbers in 'kg'"),
        ([f"{n}%" for n in range(60)] + ["0.5"], "'0.5' in row 60, among numbers in '%'"),
        ([*map(str, range(300)), "about 12"], "'about 12' in row 300, among numbers.*categorical_features"),
        ([*SPELLINGS["plain"][1], "<0.5"], "'<0.5' in row 150, among numbers"),
        ([f"MXN {n}.25" for n in range(60)], "'MXN 0.25' in row 0, a number or time in a format that is not read"),
    ],
    ids=range(7),
)
def test_amounts_without_one_format_fit_unless_nothing_is_extracted(values, message):
    X, y = column(values), np.arange(len(values))
    assert_array_equal(DecisionTreeRegressor().fit(X, y).predict(X), y)
    for model in DecisionTreeRegressor(extract_features=False), IsolationForest(), ForestImputer():
        with pytest.raises(ValueError, match=f"Column 'c' of X holds .*{message}"):
            model.fit(X, y)


@pytest.mark.parametrize(
    "values",
    [
        [f"{n:05}" for n in range(9990, 10020)],
        pd.Categorical(["1.5", "2.5", "10.5"]),
        ["1", "2", "3", "4+"],
        [str(n) for n in range(200)] * 3,
        [*map(str, range(40)), "online"] * 3,
        [str(10**19 + n) for n in range(20)],
        [f"{row}{seat}" for row in range(1, 30) for seat in "ABCDEF"] * 2,
        ["6 months", "1 year", "2 years"] * 9,
        ["01/02/2021", "01/03/2021"] * 9,
        ["1st", "2nd", "3rd"],
        ["?", "-"],
        ["1.1", "1.10", "1.2"] * 3,
        [*map(str, range(200)), "136A"] * 3,
    ],
    ids=range(13),
)
def test_codes_stay_levels(regressor, values):
    X = column(values)
    y = np.sin(pd.factorize(X.c)[0] * 1e3)
    model = regressor().fit(X, y)
    assert model.is_categorical_.all()
    assert model.predict(X) == pytest.approx(y)


@pytest.mark.parametrize(
    ("at_fit", "at_predict", "expected"),
    [
        (["1,5", "1500,5"], "1,007", 0),
        (["1.5", "1500.5"], "1,007", 1),
        (["1,5", "1500,5"], "1.007", 1),
        ([1.5, 1500.5], "1.007", 0),
        (["13/01/2021", "13/09/2021"], "01/12/2021", 1),
        (["01/13/2021", "09/13/2021"], "01/12/2021", 0),
        (["01/13/2021", "09/13/2021"], "2021-12-01", 1),
        (["$10", "$900"], "$1,200", 1),
        ([False, True], "TRUE", 1),
        (["False", "True"], True, 1),
        (["1,00,000", "9,00,000"], 800_000, 1),
    ],
)
def test_the_format_of_the_fit_decides(regressor, at_fit, at_predict, expected):
    assert regressor().fit(column(at_fit), [0, 1]).predict(column([at_predict])) == [expected]


@pytest.mark.parametrize(
    ("at_fit", "at_predict", "message"),
    [
        ([1, 2000], ["1,5", "1,007"], "separator could mark"),
        ([1, 2000], ["1.007,5", "1.007"], "separator could mark"),
        ([1, 2000], ["1", "many"], "held numbers at fit"),
        ([1, 2000], ["1", "1.2k"], "held numbers at fit"),
        ([1, 2000], ["1 kg", "300 g"], "another unit"),
        ([0.01, 0.2], ["0.1", "5%"], "fractions or percentages"),
        (["1 kg", "9 kg"], ["2 kg", "300 g"], "held numbers in kg"),
        (["1,5", "9,5"], ["2", "2.5"], "decimal comma"),
        (pd.to_datetime(["2020", "2022"]), ["13/01/2021", "05/01/2021"], "day first or the month first"),
        (["13/01/2021", "13/09/2021"], ["01/01/2021", "01/13/2021"], "day first at fit"),
        (["2021-01-01", "2022-01-01"], ["2021-01-01", "2021-01-01 00:00Z"], "without a time zone"),
    ],
    ids=range(11),
)
def test_text_that_needs_a_guess_is_refused_at_predict(regressor, at_fit, at_predict, message):
    with pytest.raises(ValueError, match=f"Column 'c' of X holds .* in row 1, .*{message}"):
        regressor().fit(column(at_fit), [0, 1]).predict(column(at_predict))


def test_a_number_among_text_keeps_its_value_under_any_format():
    model = DecisionTreeRegressor().fit(column(["1,5", "1500,5"]), [0, 1])
    assert_array_equal(model.predict(column([1.007, "1.008"])), [0, 1])


def test_rows_without_weight_do_not_shape_the_format():
    model = DecisionTreeRegressor().fit(column(["junk", "1.5", "2.5", "10.5"]), [9, 0, 0, 1], [0, 1, 1, 1])
    assert model.root.left.condition == "c <= 6.5"


def test_a_warm_start_keeps_the_format_of_the_first_fit():
    forest = RandomForestRegressor(1, bootstrap=False, warm_start=True).fit(
        column(["13/01/2021", "13/09/2021"]), [0, 1]
    )
    forest.set_params(n_estimators=2).fit(column(["01/02/2021", "01/04/2021"]), [0, 1])
    assert forest[1].root.left.condition == "c <= 2021-03-02"


def test_no_part_of_a_target_is_read_by_a_guess():
    y = pd.Series(["1.014,50", "1.001", "9.000"])
    model = DecisionTreeRegressor().fit([[0], [1], [2]], y)
    assert_array_equal(model.predict([[0], [1], [2]]), [1014.5, 1001, 9000])
    with pytest.raises(ValueError, match=r"y holds '1\.001' in row 0, whose separator"):
        model.score([[1], [2]], y[1:])


def test_a_saved_model_keeps_its_formats(tmp_path):
    X = pd.DataFrame({"a": ["1,5", "1500,5"], "b": ["13/01/2021", "13/09/2021"]})
    RandomForestRegressor(9, bootstrap=False, max_features=1).fit(X, [0, 1]).save(tmp_path / "model.fk")
    assert load(tmp_path / "model.fk").predict(pd.DataFrame({"a": ["1.007"], "b": ["01/12/2021"]})) == [1]


def test_compare_reads_every_fold_by_the_format_of_the_whole_table():
    days = pd.to_datetime([f"2021-{m}-{d}" for m in range(1, 13) for d in range(1, 13)] + ["2021-12-13"])
    y = days.day_of_year + RNG.normal(size=len(days))
    with pytest.warns(UserWarning, match="likely a leak"):
        expected, result = (compare(column(held), y) for held in (days, days.strftime("%d/%m/%Y")))
    assert_array_equal(result.scores["forest"]["rmse"], expected.scores["forest"]["rmse"])


CLEAN = pd.DataFrame(
    {
        "amount": np.where(np.arange(N) % 11 == 3, np.nan, AMOUNTS),
        "day": DAYS,
        "city": RNG.choice(["Oslo", "São Paulo", "Lima, PE", None], N),
        "y": np.round(Y, 4),
    }
)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "cp1252"},
        {"sep": "\t", "date_format": "%m/%d/%Y", "encoding": "utf-16", "na_rep": "#N/A"},
        {"date_format": "%d-%b-%y", "encoding": "utf-8-sig", "lineterminator": "\r\n", "na_rep": "?"},
        {"decimal": ",", "date_format": "%d/%m/%y", "quoting": 1, "na_rep": " "},
    ],
    ids=range(5),
)
def test_a_csv_file_saved_in_any_way_gives_the_clean_result(options, tmp_path):
    CLEAN.to_csv(tmp_path / "table.csv", index=False, **options)
    read = pd.read_csv(tmp_path / "table.csv", sep=options.get("sep", ","), encoding=options.get("encoding"))
    expected, tree = (DecisionTreeRegressor().fit(table.drop(columns="y"), table.y) for table in (CLEAN, read))
    assert_array_equal(tree.predict(read), expected.predict(CLEAN))
    assert_array_equal(tree.predict(CLEAN), expected.predict(CLEAN))
    assert tree.score(read, read.y) == expected.score(CLEAN, CLEAN.y)
    assert compare(read.drop(columns="y"), read.y, cv=2).task == "regression"


def test_the_readers_of_pandas_polars_and_arrow_are_interchangeable(regressor):
    saved = CLEAN.to_csv(index=False, na_rep="NA").encode()
    tables = [read(io.BytesIO(saved)) for read in (pd.read_csv, pl.read_csv, pyarrow.csv.read_csv)]
    for fitted_on in (tables[0].drop(columns="y"), tables[1].drop("y"), tables[2].drop_columns("y")):
        model = regressor(max_depth=6).fit(fitted_on, Y)
        for table in tables:
            assert_array_equal(model.predict(table), model.predict(fitted_on))
