"""The kinds of feature that a column can give, and what an extractor of them must do."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Protocol

from forestkit.data.tables.cells import Cells


class Part(StrEnum):
    """Each value is the feature's name, with a place for the column's."""

    VALUE = "{}"
    WEEKDAY = "weekday of {}"
    DAY_OF_YEAR = "day of the year of {}"
    TIME_OF_DAY = "time of day of {}"
    NUMBER = "number in {}"
    SHAPE = "shape of {}"
    SCORE = "score of {}"


CALENDAR_PARTS = Part.WEEKDAY, Part.DAY_OF_YEAR, Part.TIME_OF_DAY
TEXT_PARTS = Part.NUMBER, Part.SHAPE, Part.SCORE


class Extractor(Protocol):
    @property
    def parts(self) -> Sequence[Part]:
        """What each of its results is."""

    def __call__(self, cells: Cells) -> list[Cells]:
        """A column for each of the `parts`. A row's results depend on that row alone."""

    def of_cell(self, cell: Any) -> Sequence[Any]:
        """The same results for one text or date, without the overhead of arrays."""
