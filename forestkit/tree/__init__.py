"""Single trees, and the CART core that forests share."""

from forestkit.tree.estimators import DecisionTreeClassifier, DecisionTreeRegressor

__all__ = ["DecisionTreeClassifier", "DecisionTreeRegressor"]
