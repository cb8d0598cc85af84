"""Exact CART trees and random forests."""

from forestkit.comparison import Comparison, compare
from forestkit.comparison.result import Difference
from forestkit.comparison.tree_sizes import TreeSizes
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
from forestkit.estimators.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from forestkit.inspection.effects.dependence import PartialDependence
from forestkit.inspection.effects.explanation import Explanation
from forestkit.inspection.effects.interactions import Interactions
from forestkit.inspection.report.result import Report
from forestkit.inspection.results.blend_summary import BlendSummary
from forestkit.inspection.results.curve import OOBCurve
from forestkit.inspection.results.importance import Importance
from forestkit.inspection.results.pruning_table import PruningTable
from forestkit.inspection.results.step_function import StepFunction
from forestkit.inspection.trees.text import Rule
from forestkit.inspection.trees.view import Node
from forestkit.loading import load
from forestkit.model.split import Split

__version__ = "0.3.0"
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
    "TreeSizes",
    "compare",
    "load",
]
