"""Bringing the header of a stored model up to the current format."""

import copy
from typing import Any

from forestkit.io.state import FORMAT, require


def migrate_header(header: dict[str, Any]) -> dict[str, Any]:
    require(
        header["format"] in range(1, FORMAT + 1),
        f"it has format {header['format']!r}, and this release reads up to {FORMAT}. Upgrade forestkit.",
    )
    if "model" not in header or header["format"] == FORMAT:
        return header
    header = copy.deepcopy(header)
    for step in (_from_format_1, _from_format_2)[header["format"] - 1 :]:
        step(header)
    return header


def _from_format_1(header: dict[str, Any]) -> None:
    """Format 1 read no text as numbers or dates, matched levels exactly, and did not list the pooled levels."""
    header["model"]["takes_percent"] = []
    for column in filter(None, header["model"]["columns"]):
        is_pooled = column["is_pooled"]
        column |= {"rare_levels": None, "expects_new": is_pooled}
        column |= {"null_level": None, "text_format": None}
    if "stand" not in header["fitted"]:
        header["fitted"]["class_counts"] = None
    elif calibration := header["fitted"]["stand"]["calibration"]:
        calibration["last_dates"] = {"dict": []}


def _from_format_2(header: dict[str, Any]) -> None:
    """Format 2 had no costs, showed the second of two classes, and knew only a forest's training set again."""
    header["model"] |= {"costs": None, "rarer_class": 1, "row_hashes": []}
    header["fitted"]["checksum"] = None
