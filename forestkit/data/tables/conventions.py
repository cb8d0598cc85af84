"""Choosing a column's decimal mark, or the order of its dates' parts, by the weight of the evidence."""

from collections.abc import Collection

import numpy as np

from forestkit.data.tables.text_values import (
    COMMA,
    DATE_CONVENTIONS,
    NUMBER_CONVENTIONS,
    POINT,
    YEAR_FIRST,
    read_digits,
)

POINT_CURRENCIES = "$", "£", "¥", "₹"  # Amounts in these currencies have commas between thousands.
_MANY_UNCLEAR = 32  # One text cannot decide for more than this many.


def likeliest_marks(numbers: Collection[str], unit: str = "", guesses: bool = True) -> tuple[str, ...]:
    """The conventions that the distinct `numbers`, as they are written, leave open.

    A number such as "1,007" is unclear. Without `guesses`, only one that breaks a convention is evidence against it.
    """
    written = [digits.lstrip("-").partition("e")[0] for digits in numbers]
    values = dict(zip(written, map(read_digits, written), strict=True))
    against = dict(zip(NUMBER_CONVENTIONS, np.isnan([*values.values(), (0, 0)]).sum(axis=0).tolist(), strict=True))
    unclear = [digits for digits, (first, second) in values.items() if first < second or first > second]
    if guesses and unclear:
        has_points = 2 * sum("." in digits for digits in unclear) > len(unclear)
        as_decimals, as_thousands = (POINT, COMMA) if has_points else (COMMA, POINT)
        if against[as_thousands] == 1 and len(unclear) > _MANY_UNCLEAR:
            against[as_thousands] = 0
        # Whoever writes "40" and not "40,000" for forty would not end decimals with a zero either.
        n_bare = sum(digits.isdigit() for digits, own in values.items() if own[0])
        n_hints = min(2 * n_bare, sum(digits.endswith("0") for digits in unclear))
        against[as_decimals] += n_hints if n_hints > 1 else 0
        # Programs write "1.007" for a number near one, and "$1,007" for an amount near a thousand.
        if against[POINT] == against[COMMA] and has_points and not n_bare and unit in ("", "%"):
            against[COMMA] += 1
    if against[POINT] == against[COMMA] and unit in POINT_CURRENCIES and not any("." in digits for digits in written):
        return (POINT,)
    return tuple(name for name, count in against.items() if count == min(against.values()))


def likeliest_orders(values: np.ndarray, guesses: bool = True) -> tuple[str, ...]:
    """The conventions that the fewest dates break. `values` has a row of `Reading.values` for each date."""
    n_broken = np.isnan(values).sum(axis=0)
    is_open = n_broken == n_broken.min()
    # "13/01/21" could have the year first. That is a rival only if it brings the dates closer together.
    spans = np.ptp(values, axis=0)
    year_first = DATE_CONVENTIONS.index(YEAR_FIRST)
    is_open[year_first] &= not (guesses and spans[year_first] > spans[is_open.argmax()])
    return tuple(name for name, own in zip(DATE_CONVENTIONS, is_open, strict=True) if own)
