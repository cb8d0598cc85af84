"""`python -m forestkit.precompile` compiles the common kinds of model, so that no later process has to wait."""

import argparse
import pickle
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from tqdm.auto import tqdm

import forestkit
from forestkit.compiled import cache
from forestkit.ensemble.blending.members import MAX_EXACT_ROWS

_N_ROWS = 300
_N_TALL_ROWS = 100_000  # Tall tables' ranks are laid out by another kernel.


def _problem(n_classes: int, has_text: bool, dtype: type = np.float64, n_rows: int = _N_ROWS) -> tuple[Any, np.ndarray]:
    X: np.ndarray = np.random.default_rng(0).normal(size=(n_rows, 4)).astype(dtype)
    y = (np.abs(X[:, 0]) * 10).astype(int) % n_classes if n_classes else X[:, 0].astype(np.float64)
    names = np.char.mod("name %d", X[:, 0] * 4)  # They decide y, so forests grow fallbacks too.
    return (np.column_stack([X.round(1).astype(object), names]) if has_text else X), y


def _use(n_classes: int, has_text: bool) -> None:
    kind: Any = forestkit.RandomForestClassifier if n_classes else forestkit.RandomForestRegressor
    for dtype in (np.float64, np.float32):
        X, y = _problem(n_classes, has_text, dtype)
        kind(random_state=0).fit(X, y, 1.0 + np.arange(len(y)) % 2)  # With weights, classes are summed in floats.
        model = kind(random_state=0).fit(X, y)
        for rows in (X, X[:1]):
            model.predict(rows)


def _use_tools(n_classes: int) -> None:
    X, y = _problem(n_classes, has_text=True)
    forestkit.compare(X, y, cv=2)
    tree = (forestkit.DecisionTreeClassifier if n_classes else forestkit.DecisionTreeRegressor)(max_leaf_nodes=8)
    tree.fit(X, y).decision_path(X)
    kind = (
        forestkit.RandomForestClassifier if n_classes else partial(forestkit.RandomForestRegressor, store_targets=True)
    )
    forest = kind("auto", oob_score=True, random_state=0).fit(X, y)
    forest.oob_importance(X, y)
    forest.explain(X[:2])
    forest.partial_dependence(X, 0)
    forest.similar_rows(X[:2], X)
    if not n_classes:
        forest.predict_quantiles(X, [0.5])
        forest.predict_interval(X)
    blend = forestkit.BlendedForestClassifier if n_classes else forestkit.BlendedForestRegressor
    for has_text, n_rows in product((False, True), (_N_ROWS, MAX_EXACT_ROWS + 1)):
        blend(effort=0.1, random_state=0).fit(*_problem(n_classes, has_text, n_rows=n_rows))
    pickle.loads(pickle.dumps(forest)).predict(X)


def _use_family(has_text: bool) -> None:
    X, y = _problem(0, has_text)
    events = {"time": np.abs(y), "event": y < 1}
    survival = forestkit.RandomSurvivalForest(30, oob_score=True, random_state=0).fit(X, events)
    survival.predict_survival_function(X[:2])
    forestkit.IsolationForest(random_state=0).fit_predict(X)


def _steps() -> Iterator[Callable[[], object]]:
    for n_classes, has_text in product((0, 2, 3), (False, True)):
        yield partial(_use, n_classes, has_text)
    for n_classes in (0, 2, 3):
        yield partial(_use_tools, n_classes)
    for has_text in (False, True):
        yield partial(_use_family, has_text)
    yield lambda: forestkit.RandomForestRegressor(1, max_depth=1).fit(*_problem(0, False, n_rows=_N_TALL_ROWS))


def main() -> None:
    argparse.ArgumentParser("python -m forestkit.precompile", description=__doc__).parse_args()
    if (folder := cache.writable_folder()) is None:
        sys.exit("No cache folder can be written. Set NUMBA_CACHE_DIR to one, here and where the models will run.")
    for step in tqdm(list(_steps()), "Compiling", unit="step"):
        step()
    print(f"The kernels for this processor are in {folder}")


if __name__ == "__main__":
    main()
