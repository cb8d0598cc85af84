"""Exact CART trees and random forests."""

# This comes first: the other packages import the tree core, and importing that runs this package's estimators.
from forestkit.tree import DecisionTreeClassifier, DecisionTreeRegressor

# isort: split
from forestkit.comparison import compare
from forestkit.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    OOBSearch,
    RandomForestClassifier,
    RandomForestRegressor,
)
from forestkit.loading import load

__version__ = "0.1.0"
__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "OOBSearch",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "compare",
    "load",
]
