"""How well a model finds a rare class: precision and recall by threshold, and what the likeliest rows hold."""

from typing import NamedTuple

import numpy as np

from forestkit.data.targets.outputs import Outputs
from forestkit.inspection.formats import format_number, format_percentage, shorten
from forestkit.inspection.tables import TextTable

_THRESHOLDS = 0.9, 0.7, 0.5, 0.3, 0.2, 0.15, 0.1, 0.07, 0.05, 0.03, 0.02, 0.01, 0.005, 0.002, 0.001
_TOP_SHARES = 0.01, 0.05, 0.1
_RARE = 0.5  # Among over two classes, one is rare below this fraction of an even share.


class RareClass(NamedTuple):
    """What is caught if the rows from each threshold up are flagged. All shares are by weight."""

    name: str
    thresholds: np.ndarray  # The distinct probabilities of the class, in descending order.
    precision: np.ndarray
    recall: np.ndarray
    flagged: np.ndarray  # The share of all rows.

    @property
    def share(self) -> float:
        """The class's share of all rows."""
        return float(self.precision[-1])

    def threshold_table(self) -> TextTable:
        """Down to the first threshold below the class's share, where a flag begins to say nothing."""
        rows = []
        previous = -1
        for threshold in _THRESHOLDS:
            if (last := int(np.count_nonzero(self.thresholds >= threshold)) - 1) > previous:
                previous = last
                shares = threshold, self.flagged[last], self.precision[last], self.recall[last]
                rows.append([_percentage(share) for share in shares])
            if threshold < self.share:
                break
        caption = (
            f"Finding {self.name}, which is {_percentage(self.share)} of the rows. Precision is its share of the rows "
            "that are flagged, and recall is the share of it that is flagged."
        )
        return TextTable(["flagged from a probability of", "rows flagged", "precision", "recall"], rows, 1, caption)

    def top_table(self) -> TextTable:
        """Rows that tie at the edge count in proportion, as if they were drawn at random."""
        rows = []
        for top in _TOP_SHARES:
            recall = float(np.interp(top, [0, *self.flagged], [0, *self.recall]))
            shares = map(_percentage, (recall * self.share / top, recall))
            rows.append([f"top {top:.0%}", *shares, f"{format_number(recall / top, 2)}x"])
        caption = f"The rows with the highest probability of {self.name}."
        return TextTable(["rows", "precision", "recall", "against chance"], rows, 1, caption)


def _percentage(share: float) -> str:
    return f"{share:.1%}" if 0.01 <= share <= 0.99 else format_percentage(round(share, 12))


def find_rare_class(outputs: Outputs, y: np.ndarray, values: np.ndarray, weights: np.ndarray) -> RareClass | None:
    """The rarer of two classes, or the rarest of more if it is rare. None if it has no rows, or has them all."""
    shares = np.bincount(y, weights, len(outputs.names)) / weights.sum()
    rarest = outputs.rarer_class if len(shares) == 2 else int(np.where(shares > 0, shares, np.inf).argmin())
    if (y == rarest).all() or not shares[rarest] or (len(shares) > 2 and shares[rarest] >= _RARE / len(shares)):
        return None
    negated, ranks = np.unique(-outputs.expand(values)[:, rarest], return_inverse=True)
    flagged, found = (np.cumsum(np.bincount(ranks, own)) for own in (weights, weights * (y == rarest)))
    name = shorten(outputs.names[rarest])
    return RareClass(name, -negated, found / flagged, found / found[-1], flagged / flagged[-1])
