"""Bringing the header of a stored model up to the current format."""

import copy
from typing import Any

from forestkit.io.state import FORMAT, require


def migrate_header(header: dict[str, Any]) -> dict[str, Any]:
    require(
        header["format"] in range(1, FORMAT + 1),
        f"it has format {header['format']!r}, and this release reads up to {FORMAT}. Upgrade forestkit.",
    )
    return _from_format_1(copy.deepcopy(header)) if header["format"] == 1 and "model" in header else header


def _from_format_1(header: dict[str, Any]) -> dict[str, Any]:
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
    return header
