"""Prints a digest of the trees and predictions of each case, which must be the same on every processor.

    python tests/fingerprints.py [CASE ...]

Each case compiles a grower, and runs it with every search that it has. The tables are made by exact arithmetic, since
the last bit of NumPy's logarithms and sines may differ between processors.
"""

import hashlib
import sys
from dataclasses import replace

import numpy as np
from searches import forced

import forestkit as fk
from forestkit.data.ranks.bins import make_bins
from forestkit.data.training import ReadOptions, read_training_set
from forestkit.model.trees.tree_set import TreeSet
from forestkit.model.walking.predict import mean_values
from forestkit.tree.growing.grower import Grower
from forestkit.tree.params import TreeParams
from forestkit.tree.planning import make_plan

DENSE = "default", "tiny node", "lanes", "single cut", "exact bins", "coarse bins", "one bin"
CATEGORIES = {"categorical_features": [5, 6, 7]}
# The forest, its parameters, the numbers of classes and outputs, and the searches.
CASES = {
    "squared_error": (fk.RandomForestRegressor, CATEGORIES, 0, 1, DENSE),
    "poisson": (fk.RandomForestRegressor, {"criterion": "poisson", **CATEGORIES}, 0, 1, DENSE),
    "absolute_error": (fk.RandomForestRegressor, {"criterion": "absolute_error", **CATEGORIES}, 0, 1, ["sweep"]),
    "gini": (fk.RandomForestClassifier, CATEGORIES, 5, 1, DENSE),
    "two_class_counts": (fk.RandomForestClassifier, CATEGORIES, 2, 1, DENSE),
    "class_counts": (fk.RandomForestClassifier, CATEGORIES, 5, 1, DENSE),
    "entropy": (fk.RandomForestClassifier, {"criterion": "entropy", **CATEGORIES}, 70, 1, [*DENSE, "sweep"]),
    "misclassification": (fk.RandomForestClassifier, {"criterion": "misclassification"}, 3, 2, DENSE),
    "sparse": (fk.RandomForestRegressor, {}, 0, 1, ["zeros in bulk"]),
    "extra_trees": (fk.ExtraTreesRegressor, CATEGORIES, 0, 2, ["tiny node", "lanes", "single cut", "exact bins"]),
    "monotonic": (fk.RandomForestRegressor, {"monotonic_cst": [1, 0, 0, 0, 0, 0, 0, 0]}, 0, 1, DENSE[2:]),
}


def problem(n_classes, n_outputs, n_rows=1500):
    """Continuous, mostly zero, binary and many-valued columns, with gaps and uneven weights."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random((n_rows, 4)), rng.integers(0, [2, 5, 300, 60], (n_rows, 4))])
    X[:, 3] *= X[:, 2] < 0.2
    y = (X[:, :1] * X[:, 5:6] + X[:, 6:7] % 7 / 3) + 2 * rng.random((n_rows, n_outputs))
    X[:, [1, 5]] = np.where(rng.random((n_rows, 2)) < 0.05, np.nan, X[:, [1, 5]])
    return X, (np.floor(y * n_classes / 4) % n_classes if n_classes else y).squeeze(), 0.5 + rng.random(n_rows)


def digest(model, X):
    """Of every array of every tree, and of the predictions. A record's fields leave out its padding."""
    arrays = [part for tree in model._model.tree_set.trees for part in tree if isinstance(part, np.ndarray)]
    arrays = [array[field] if field else array for array in arrays for field in array.dtype.names or [None]]
    predict = getattr(model, "predict_proba", model.predict)
    arrays += [np.asarray(predict(rows)) for rows in (X, X[:7], X[:1])]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def fingerprints(case):
    kind, parameters, n_classes, n_outputs, searches = CASES[case]
    X, y, weights = problem(n_classes, n_outputs)
    weights = None if case.endswith("counts") else weights  # Without weights, classes are summed as integers.
    for search in searches:
        with forced(search) as hold:
            forest = kind(3, max_features=4, n_jobs=2, random_state=0, **parameters).fit(hold(X), y, weights)
        yield f"{case}, {search}: {digest(forest, hold(X))}"
    if n_outputs == 1:
        curves = [forest.partial_dependence(hold(X), column).individual.tobytes() for column in (1, 6)]
        yield f"{case}, partial dependence: {hashlib.sha256(b''.join(curves)).hexdigest()[:16]}"
    shrunk = forest.set_params(shrinkage=5, ccp_alpha=1e-3).fit(hold(X), y)
    yield f"{case}, shrunk: {digest(shrunk, hold(X))}"
    pruned = forest.estimator.set_params(ccp_alpha="cv").fit(hold(X), y, weights)
    yield f"{case}, pruned tree: {digest(pruned, hold(X))}"


def binned_fingerprints():
    """A whole blend depends on the BLAS, but its trees on bins do not."""
    for n_outputs in (1, 3):
        X, y, weights = problem(0, n_outputs)
        data = read_training_set(X, y, None, ReadOptions("A test", False, None, [5, 6, 7], keeps_distinct_values=True))
        plan = make_plan(TreeParams(max_depth=8, max_features=4), data, in_forest=True)
        bins = make_bins(data.ranks, data.matrix, 1)
        tree = Grower(replace(plan, ranks=bins.ranks, bins=bins)).grow(weights, 0)
        found = tree.nodes.tobytes() + mean_values(TreeSet([tree]), data.matrix).tobytes()
        yield f"binned, {n_outputs}: {hashlib.sha256(found).hexdigest()[:16]}"


if __name__ == "__main__":
    for case in sys.argv[1:] or [*CASES, "binned"]:
        print(*(binned_fingerprints() if case == "binned" else fingerprints(case)), sep="\n", flush=True)
