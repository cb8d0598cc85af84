"""Exact CART trees and random forests."""

from forestkit.comparison import Comparison, compare
from forestkit.comparison.result import Difference
from forestkit.ensemble import (
    BlendedForestClassifier,
    BlendedForestRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    ForestImputer,
    IsolationForest,
    OOBSearch,
    RandomForestClassifier,
    RandomForestRegressor,
    RandomSurvivalForest,
)
from forestkit.inspection.blend_summary import BlendSummary
from forestkit.inspection.curve import OOBCurve
from forestkit.inspection.dependence import PartialDependence
from forestkit.inspection.explanation import Explanation
from forestkit.inspection.importance import Importance
from forestkit.inspection.interactions import Interactions
from forestkit.inspection.pruning_table import PruningTable
from forestkit.inspection.report.result import Report
from forestkit.inspection.step_function import StepFunction
from forestkit.inspection.text import Rule
from forestkit.inspection.view import Node
from forestkit.loading import load
from forestkit.model.split import Split
from forestkit.tree import DecisionTreeClassifier, DecisionTreeRegressor

__version__ = "0.2.0"
__all__ = [
    "BlendSummary",
    "BlendedForestClassifier",
    "BlendedForestRegressor",
    "Comparison",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "Difference",
    "Explanation",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "ForestImputer",
    "Importance",
    "Interactions",
    "IsolationForest",
    "Node",
    "OOBCurve",
    "OOBSearch",
    "PartialDependence",
    "PruningTable",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RandomSurvivalForest",
    "Report",
    "Rule",
    "Split",
    "StepFunction",
    "compare",
    "load",
]
