"""Bringing the header of a stored model up to the current format. A key that is left over is never read."""

import copy
from typing import Any

import numpy as np

from forestkit.io.state import FORMAT, Writer, require

_PLAIN_MODEL = {"costs": None, "rarer_class": 1, "linear": None, "link": None}


def migrate_header(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """The header in the current format. Any new arrays that it refers to are added to `arrays`."""
    version = header["format"]
    require(version != 2, "it has format 2, which no release wrote. Fit the model again.")
    require(
        version in (1, 3, 4, 5, FORMAT),
        f"it has format {version!r}, and this release reads up to {FORMAT}. Upgrade forestkit.",
    )
    if "model" not in header or version == FORMAT:
        return header
    header = copy.deepcopy(header)
    if version == 1:
        _from_format_1(header["model"], header["fitted"])
    if version <= 3:
        _from_format_3(header, arrays)
    if version <= 4:
        _from_format_4(header, arrays)
    header["model"]["ranges"] = None  # Format 5 did not keep them.
    return header


def _from_format_1(model: dict[str, Any], fitted: dict[str, Any]) -> None:
    """Format 1 had no costs, read no text as numbers or dates, matched levels exactly, and did not list pooled ones."""
    model |= _PLAIN_MODEL | {"takes_percent": [], "row_hashes": []}
    for column in filter(None, model["columns"]):
        column |= {"rare_levels": None, "expects_new": column["is_pooled"], "null_level": None, "text_format": None}
    if "stand" not in fitted:
        fitted |= {"class_counts": None, "checksum": None}
    elif calibration := fitted["stand"]["calibration"]:
        calibration["last_dates"] = {"dict": []}


def _from_format_3(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Format 3 had other names for many fields, and kept the linear term and the link outside the model."""
    model, fitted = header["model"], header["fitted"]
    model |= {"linear": fitted.get("linear"), "link": None}
    fitted["model"] = None
    for column in model["columns"]:
        if column.get("text_format"):
            column["text_format"]["kind"] = column["kind"]
    if "stand" in fitted:  # A forest, or a survival forest.
        stand, scores = fitted["stand"], fitted["out_of_bag"]
        predictions = scores.get("oob_prediction_") or scores.get("oob_decision_function_")
        fitted |= stand | {
            "tree_params": fitted["tree_parameters"],
            "max_features": stand["n_tried"],
            "bags": [own | {"sampler": own, "checksum": own["table"]} for own in stand["samplings"]],
            "oob_score": {"score": scores["oob_score_"], "predictions": predictions} if scores else None,
        }
        fitted["forest"] = dict(fitted)
    elif "summary" in fitted:  # A blend.
        model["link"] = fitted["sharpening"] and {"Sharpening": fitted["sharpening"]}
        if spread := fitted["spread"]:
            spread["tree_set"] = dict(spread)
    elif "samples" in fitted:  # An isolation forest, whose link followed from the number of rows that a tree drew.
        n = arrays[fitted["samples"]["array"]].shape[-1]
        average = 2 * (np.log(n - 1.0) + np.euler_gamma) - 2 * (n - 1) / n if n > 2 else n - 1
        model["link"] = {"Halving": {"average": float(average)}}
    elif "forests" in fitted:  # An imputer.
        for forest in fitted["forests"]:
            forest |= _PLAIN_MODEL | {"n_outputs": 1, "classes": forest["classes"] and [forest["classes"]]}
        models = [[forest["column"], forest] for forest in fitted["forests"]]
        fitted |= {"schema": None, "models": {"dict": models}, "choices": {"dict": []}}
    else:  # A tree.
        fitted |= {"max_features": fitted["n_tried"], "ccp_alpha": fitted["alpha"]}


def _from_format_4(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Format 4 extracted no features, and calibrated intervals on absolute errors."""
    model, fitted = header["model"], header["fitted"]
    model["extractions"] = []
    for column in model["columns"]:
        if column.get("text_format"):
            column["text_format"]["has_century"] = True
    if calibration := (fitted.get("spread") or fitted).get("calibration"):
        # Each error counts once on either side, which gives the same symmetric intervals.
        for field, signs in {"errors": -1, "spreads": 1, "weights": 1, "halved": [[-1], [1]]}.items():
            stored = arrays[calibration[field]["array"]]
            arrays[name := f"mirrored_{field}"] = np.hstack([stored, stored * signs])
            calibration[field] = {"array": name}
    if "summary" in fitted:  # A blend knew only squared error, and kept nothing of its held-out rows.
        fitted["summary"]["loss"] = "squared_error"
        fitted["held_out"] = None
        if fitted["spread"]:
            fitted["spread"] |= {"power": 0.0, "lowest": Writer(keeps_objects=False).value(-np.inf)}
