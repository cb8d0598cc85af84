"""A date gives its weekday, day of the year and time of day, as pandas reckons them, where they matter."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from raw_columns import error_on_last_third, extracted_names, forest, moments

from forestkit import DecisionTreeClassifier, DecisionTreeRegressor
from forestkit.data.extractors.calendar import Calendar
from forestkit.data.tables.cells import MINUTE, Cells, Kind

MOMENTS = moments(np.random.default_rng(0), 600)


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Australia/Lord_Howe", "+05:30", "UTC-03:30", "-08:00"])
def test_the_parts_equal_those_of_pandas(zone):
    clock_change = pd.date_range("2021-03-14", periods=48, freq="30min")
    dates = MOMENTS.append([clock_change, pd.DatetimeIndex(["1969-12-31 23:59:59", "2000-02-29", "1960-03-01"])])
    local = dates.tz_localize("UTC").tz_convert(zone)
    expected = [local.day_of_week, 31 * (local.month - 1) + local.day, (60 * local.hour + local.minute) * float(MINUTE)]
    expected = np.column_stack([expected, [np.nan] * 3])
    values = np.append(dates.as_unit("us").asi8, np.nan)
    assert_array_equal([part.values for part in Calendar(zone)(Cells(Kind.ZONED, values))], expected)
    assert_array_equal(np.transpose([Calendar(zone).of_cell(value) for value in values.tolist()]), expected)


@pytest.mark.parametrize("library", [pd.DataFrame, pa.table])
@pytest.mark.parametrize("zone", ["Asia/Tokyo", "dateutil/Asia/Tokyo", "+05:30", dt.timezone(dt.timedelta(hours=-8))])
def test_weekends_are_those_of_the_zone_at_fit_in_any_zone_at_predict(zone, library):
    local = MOMENTS.tz_localize("UTC").tz_convert(zone)
    is_weekend = local.day_of_week > 4
    tree = DecisionTreeClassifier(max_depth=1).fit(library(pd.DataFrame({"sold": local})), is_weekend)
    elsewhere = pd.DataFrame({"sold": local.tz_convert("America/Lima")})
    assert_array_equal(tree.predict(elsewhere), is_weekend)
    assert_array_equal([tree.predict([record])[0] for record in elsewhere[:30].to_dict("records")], is_weekend[:30])


def test_sql_names_a_fixed_offset_without_doubt_or_refuses_it():
    def sql(zone):
        local = MOMENTS.tz_localize("UTC").tz_convert(zone)
        tree = DecisionTreeClassifier(max_depth=1).fit(pd.DataFrame({"sold": local}), local.day_of_week > 4)
        return tree.to_sql("postgres")

    assert "'Etc/GMT-9'" in sql("+09:00")
    with pytest.raises(ValueError, match=r"no calendar for the zone UTC\+05:30"):
        sql("+05:30")


def test_dates_far_away_have_their_weekday():
    tree = DecisionTreeRegressor().fit(pd.DataFrame({"sold": MOMENTS}), MOMENTS.day_of_week)
    days = np.array(["0001-01-01", "1600-02-29", "9999-12-31", "20000-01-01"], "M8[D]")
    assert_array_equal(tree.predict(pd.DataFrame({"sold": days.astype("M8[s]")})), [0, 1, 4, 5])


@pytest.mark.parametrize("spelling", [None, "%d/%m/%Y"])
def test_a_forecast_is_as_good_as_with_the_parts_added_by_hand(spelling):
    days = pd.date_range("2019-01-01", periods=1650)
    y = 2 * (days.day_of_week > 4) + 2 * np.sin(days.day_of_year.to_numpy() / 58.1)
    y += np.random.default_rng(0).normal(0, 0.5, len(y))
    X = pd.DataFrame({"day": days.strftime(spelling) if spelling else days})
    by_hand = X.assign(weekday=days.day_of_week, season=days.day_of_year)
    error = error_on_last_third(X, y)
    assert error < 1.05 * error_on_last_third(by_hand, y, extract_features=False)
    assert error < 0.5 * error_on_last_third(X, y, extract_features=False)


def test_a_weekday_that_matters_otherwise_in_each_shop_is_kept():
    rng = np.random.default_rng(0)
    shops = rng.integers(0, 2, len(MOMENTS))
    y = (2 * shops - 1) * np.where(MOMENTS.day_of_week % 2, 1, -0.75) + rng.normal(size=len(shops))
    X = pd.DataFrame({"sold": MOMENTS, "shop": pd.Categorical(shops)})
    assert extracted_names(forest().fit(X, y)) == ["weekday of sold"]


@pytest.mark.parametrize("target", ["normal", "rare class", "unequal spreads"])
def test_dates_of_noise_seldom_give_a_feature(target):
    n_kept = 0
    for rng in map(np.random.default_rng, range(10)):
        shops, noise = rng.integers(0, 10, 500), rng.normal(size=500)
        X = pd.DataFrame({"sold": moments(rng, 500), "shop": pd.Categorical(shops)})
        y = {"normal": noise, "rare class": 1.0 * (noise > 2), "unequal spreads": noise * 2.0**shops}[target]
        n_kept += len(extracted_names(DecisionTreeRegressor(max_depth=1).fit(X, y)))
    assert n_kept <= 3  # Of 30 parts.


def test_a_constrained_date_keeps_its_order():
    y = np.argsort(np.argsort(MOMENTS)) / 100 + 3 * (MOMENTS.day_of_week > 4)
    model = forest(monotonic_cst={"sold": 1}).fit(pd.DataFrame({"sold": MOMENTS}), y)
    assert (np.diff(model.predict(pd.DataFrame({"sold": MOMENTS.sort_values()}))) >= 0).all()
