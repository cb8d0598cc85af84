"""Forests."""

from forestkit.ensemble.estimators import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from forestkit.ensemble.search import OOBSearch

__all__ = [
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "OOBSearch",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
