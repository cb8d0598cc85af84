"""A finished report."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from forestkit.inspection.formats import format_number
from forestkit.inspection.metrics import DEVIANCE_TITLES, METRIC_TITLES
from forestkit.inspection.results.importance import Importance
from forestkit.inspection.tables import TextTable


def score_table(scores: dict[str, float], constant_scores: dict[str, float], caption: str = "") -> TextTable:
    rows = [
        [
            (METRIC_TITLES | DEVIANCE_TITLES)[metric],
            *(format_number(own[metric], 3) for own in (scores, constant_scores)),
        ]
        for metric, score in scores.items()
        if score == score
    ]
    return TextTable(["score", "model", "constant"], rows, 1, caption)


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """A model's report. A notebook shows it, and `html` is the whole page.

    `scores` and `constant_scores` are by metric, and `importance` is an `Importance`. `basis` says which predictions
    they rest on: "out of bag", "training rows", "some training rows", "other rows" or "unknown".
    """

    basis: str
    scores: dict[str, float]
    constant_scores: dict[str, float]
    importance: Importance
    html: str
    _summary: str = field(repr=False)
    _fragment: str = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to one HTML file, which has no script and loads nothing."""
        Path(path).write_text(self.html, "utf-8")

    def __repr__(self) -> str:
        return score_table(self.scores, self.constant_scores, self._summary).to_text()

    def _repr_html_(self) -> str:
        return self._fragment
