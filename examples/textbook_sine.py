"""A regression tree on 20 points of a sine."""

import numpy as np

from forestkit import DecisionTreeRegressor

x = np.arange(0, 10, 0.5)
tree = DecisionTreeRegressor(max_depth=5, min_samples_split=3).fit(x[:, None], np.sin(x))
print(tree.to_text())
print("At 1.2, 3.4, 5.6 and 7.8:", tree.predict([[1.2], [3.4], [5.6], [7.8]]).round(4))
