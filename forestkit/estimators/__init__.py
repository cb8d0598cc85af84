"""The base classes of all estimators, and the decision trees."""
