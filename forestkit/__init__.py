"""Exact CART trees and random forests."""

from forestkit.ensemble import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from forestkit.tree import DecisionTreeClassifier, DecisionTreeRegressor

__version__ = "0.1.0"
__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
