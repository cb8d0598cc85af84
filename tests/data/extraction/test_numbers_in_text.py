"""Amounts that have no one format predict as well as the cleaned column, and codes keep their levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from raw_columns import error_on_last_third, extracted_names, forest

RNG = np.random.default_rng(0)
N = 900
SIZES, CHANCES, OTHER = RNG.integers(300, 3000, N), RNG.random(N), RNG.normal(size=N)
NOISE = 0.3 * (OTHER + RNG.normal(size=N))
Y = SIZES / 700 + NOISE
WIDE_DIGITS = {ord("0") + digit: 0xFF10 + digit for digit in range(10)}

# Each has the share of the odd spelling, the usual spelling and the odd one.
AMOUNTS = {
    "a few ranges": (0.02, str, lambda size: f"{size} - {size + 40}"),
    "many ranges": (0.6, str, lambda size: f"{size} - {size + 40}"),
    "one remark": (0.002, lambda size: f"{size / 10 - 150:.1f}", lambda size: f"about {size / 10 - 150:.0f}"),
    "multiples": (0.3, lambda size: f"{size / 100}M", lambda size: f"{size * 10}k"),
    "prefixes": (0.4, lambda size: f"{size / 1000} kg", lambda size: f"{size} g"),
    "powers of ten": (0.01, lambda size: f"{10 ** (size / 300 - 5):.2e}", lambda size: f"~{10 ** (size / 300 - 5):f}"),
    "decimal commas": (0.01, lambda size: f"{size // 10},{size % 10} €", lambda size: f"ca. {size // 10} €"),
    "other digits": (0.01, lambda size: str(size).translate(WIDE_DIGITS), lambda size: f"約{size}"),
}
CODES = {
    "postcodes and a blank": lambda code: str(10_000 + 613 * code) if code else " ",
    "padded postcodes": lambda code: f"{613 * code:05}",
    "one ZIP+4": lambda code: str(10_000 + 613 * code) if code else "12345-6789",
    "diagnoses": lambda code: f"{'' if code % 7 else 'V'}{250 + code // 3}.{code % 3}",
    "versions": lambda code: f"{code // 15}.{code % 15}",
    "longer versions": lambda code: f"1.{code // 15}.{code % 15}",
    "addresses": lambda code: f"192.168.{code // 15}.{code % 15 * 17}",
}


def table(values):
    return pd.DataFrame({"c": values, "other": OTHER[: len(values)]})


def spelled(name):
    share, usual, odd = AMOUNTS[name]
    return [(odd if chance < share else usual)(size) for size, chance in zip(SIZES.tolist(), CHANCES, strict=True)]


@pytest.mark.parametrize("name", AMOUNTS)
def test_amounts_predict_as_well_as_the_clean_column(name):
    assert error_on_last_third(table(spelled(name)), Y) < 1.05 * error_on_last_third(table(SIZES), Y)


@pytest.mark.parametrize("is_ordered", [False, True])
@pytest.mark.parametrize("name", CODES)
def test_codes_predict_as_well_as_the_better_of_levels_and_numbers(name, is_ordered):
    codes = SIZES % 90
    y = NOISE + (codes / 25 if is_ordered else np.random.default_rng(1).normal(size=90)[codes])
    best = min(error_on_last_third(table(own), y) for own in (codes, pd.Categorical(codes)))
    assert error_on_last_third(table(list(map(CODES[name], codes.tolist()))), y) < 1.1 * best


@pytest.mark.parametrize(
    ("unit", "text", "number"),
    [
        ("kg", "300 g", 0.3),
        ("kg", "300g", 0.3),
        ("mW", "5 MW", 5e9),
        ("GB", "2 TB", 2000),
        ("kg", "1.5e-3 kg", 0.0015),
        ("kg", "-2.5 kg", -2.5),
        ("kg", "1,007.25 kg", 1007.25),
        ("kg", "12e34f", 12),
        ("kg", "10³", 10),
        ("kg", "heavy", np.nan),
        ("kg", None, np.nan),
        ("kg", 2.5, 2.5),
    ],
)
def test_a_number_is_in_the_usual_unit_even_if_its_prefix_is_new(unit, text, number):
    model = forest().fit(table(["on request", *(f"{size / 10} {unit}" for size in SIZES[1:])]), Y)
    for X in ([{"c": text, "other": 0}], table([text, f"1 {unit}"])):
        assert_array_equal(model.extracted_features(X)["number in c"][0], number)


@pytest.mark.parametrize("n_rows", [10, 20, 40, 80])
def test_a_small_table_keeps_the_numbers_among_its_ranges(n_rows):
    texts = [f"{size} - {size + 9}" if row % 5 == 0 else str(size) for row, size in enumerate(SIZES[:n_rows])]
    model = forest().fit(table(texts), SIZES[:n_rows] / 700 + OTHER[:n_rows])
    assert_array_equal(model.extracted_features(table(texts))["number in c"], SIZES[:n_rows])


@pytest.mark.parametrize("name", ["prefixes", "multiples", "many ranges"])
def test_a_constraint_holds_for_the_amounts(name):
    share, usual, odd = AMOUNTS[name]
    y = np.sin(SIZES / 200) + Y + 2 * (share > CHANCES)
    model = forest(monotonic_cst={"c": 1}).fit(table(spelled(name)), y)
    other = usual if name == "many ranges" else odd  # A range is not comparable with one amount.
    texts = [(usual if size % 2 else other)(size) for size in range(300, 3000, 7)]
    steps = np.diff(model.predict(pd.DataFrame({"c": texts, "other": 0})))
    assert steps.min() >= 0
    assert steps.any()


def test_whether_a_constraint_is_accepted_does_not_depend_on_the_target():
    X = table([f"floor {size % 60} of the block" for size in SIZES])
    for y in (NOISE, np.sin(SIZES % 60 * 100), SIZES % 60):
        assert "number in c" in extracted_names(forest(monotonic_cst={"c": 1}).fit(X, y))


def test_categories_and_marked_columns_give_nothing():
    X = table(spelled("prefixes"))
    assert not extracted_names(forest().fit(X.astype({"c": "category"}), Y))
    assert not extracted_names(forest(categorical_features=["c"]).fit(X, Y))


def test_infinity_and_dates_among_amounts_are_refused_by_column():
    model = forest().fit(table(spelled("many ranges")), Y)
    with pytest.raises(ValueError, match="'c' of X holds infinity in row 1"):
        model.predict(table([1.0, np.inf]))
    with pytest.raises(TypeError, match="'c' of X held text at fit, but now holds dates"):
        model.predict(table(pd.date_range("2020-01-01", periods=2)))
