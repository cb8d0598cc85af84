from functools import partial

import matplotlib
import pytest

from forestkit import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor

matplotlib.use("agg")

# On every row and feature, a forest reproduces its training set just as a tree does.
WHOLE = {"n_estimators": 2, "bootstrap": False, "max_features": None, "random_state": 0}


@pytest.fixture(params=["tree", "forest"])
def classifier(request):
    return DecisionTreeClassifier if request.param == "tree" else partial(RandomForestClassifier, **WHOLE)


@pytest.fixture(params=["tree", "forest"])
def regressor(request):
    return DecisionTreeRegressor if request.param == "tree" else partial(RandomForestRegressor, **WHOLE)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")
