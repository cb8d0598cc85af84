"""Forests."""

from forestkit.ensemble.blending.estimator import BlendedForestClassifier, BlendedForestRegressor
from forestkit.ensemble.forest.estimator import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from forestkit.ensemble.imputing.estimator import ForestImputer
from forestkit.ensemble.isolation.estimator import IsolationForest
from forestkit.ensemble.search import OOBSearch
from forestkit.ensemble.sharded import fit_sharded
from forestkit.ensemble.survival.estimator import RandomSurvivalForest

__all__ = [
    "BlendedForestClassifier",
    "BlendedForestRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "ForestImputer",
    "IsolationForest",
    "OOBSearch",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RandomSurvivalForest",
    "fit_sharded",
]
