"""How columns move a prediction: Shapley values, partial dependence and interactions."""
