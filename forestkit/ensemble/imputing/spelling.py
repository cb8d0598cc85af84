"""A filled value as text, in the format that its column has."""

import numpy as np

from forestkit.data.tables import text_values as spellings
from forestkit.data.tables.conventions import POINT_CURRENCIES
from forestkit.data.tables.text_formats import TextFormat


def spell_number(value: float, learned: TextFormat | None, decimals: int | None) -> str:
    """A number in this format, without separators of thousands. Without `decimals`, it gets six digits."""
    if decimals is None:
        text = np.format_float_positional(value, max(6, len(f"{abs(value):.0f}")), fractional=False, trim="-")
    else:
        text = f"{value:z.{decimals}f}"
    text += "0" if text[-4:-3] == "." else ""  # Three decimals could be taken for thousands.
    if learned is None:
        return text
    text = text.replace(".", ",") if learned.conventions == (spellings.COMMA,) else text
    first, _, rest = learned.unit.partition(" ")
    if first in POINT_CURRENCIES or rest:
        return f"{first}{text} {rest}".strip()
    return text + ("" if first in ("", "%") else " ") + first


def spell_date(iso: str, learned: TextFormat | None, example: str) -> str:
    """An ISO date with the day or the month first, if the format has it so, and with the example's separator."""
    year, month, day, clock = iso[:4], iso[5:7], iso[8:10], iso[10:]
    orders = {(spellings.DAY_FIRST,): (day, month, year), (spellings.MONTH_FIRST,): (month, day, year)}
    if learned is None or learned.conventions not in orders:
        return iso
    separator = next((mark for mark in example if mark in "/.-"), "/")
    return separator.join(orders[learned.conventions]) + clock.replace("T", " ")
