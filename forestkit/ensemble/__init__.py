"""Forests."""

from forestkit.ensemble.blended import BlendedForestClassifier, BlendedForestRegressor
from forestkit.ensemble.estimators import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from forestkit.ensemble.search import OOBSearch
from forestkit.ensemble.sharded import fit_sharded

__all__ = [
    "BlendedForestClassifier",
    "BlendedForestRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "OOBSearch",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "fit_sharded",
]
