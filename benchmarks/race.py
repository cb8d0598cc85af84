"""Race forestkit against scikit-learn, oneDAL and YDF on the same forests, each in a process of its own.

Trees are fully grown on bootstrap samples, with the square root of the features for classes and all for numbers.
Times include reading and checking the input. Memory is the peak during the first fit, above what came before (Linux).
"""

import importlib
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from benchmarks.tables import Unavailable, load_arrays, parser, split_rows
from benchmarks.timing import best_time, print_header, print_row

N_TREES = {
    "spam": 100,
    "letter": 100,
    "shuttle": 100,
    "adult": 100,
    "diamonds": 100,
    "fashion-mnist": 20,
    "flights": 20,
    "gauss-200k": 20,
    "gauss-100k-regression": 20,
    "gauss-2m": 8,
}
MODULES = {"forestkit": "forestkit", "oneDAL": "sklearnex.ensemble", "scikit-learn": "sklearn.ensemble", "YDF": "ydf"}


class Result(NamedTuple):
    fit: float
    predict: float
    score: float
    megabytes: float


class Ydf:
    def __init__(self, classifies: bool, n_trees: int, n_threads: int) -> None:
        self.classifies, self.n_trees, self.n_threads = classifies, n_trees, n_threads

    def fit(self, X: np.ndarray, y: np.ndarray) -> "Ydf":
        import ydf

        learner = ydf.RandomForestLearner(
            label="y",
            task=ydf.Task.CLASSIFICATION if self.classifies else ydf.Task.REGRESSION,
            num_trees=self.n_trees,
            num_threads=self.n_threads,
            max_depth=-1,
            min_examples=1,
            num_candidate_attributes=int(np.sqrt(X.shape[1])) if self.classifies else -1,
            compute_oob_performances=False,
        )
        self.model = learner.train({"x": X, "y": y}, verbose=0)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        values = self.model.predict({"x": X}, num_threads=self.n_threads)
        if not self.classifies:
            return values
        return np.array(self.model.label_classes(), int)[
            values.argmax(axis=1) if values.ndim == 2 else (values > 0.5) * 1
        ]


def make_forest(library: str, classifies: bool, n_trees: int, n_threads: int) -> Any:
    if library == "YDF":
        return Ydf(classifies, n_trees, n_threads)
    kind = getattr(
        importlib.import_module(MODULES[library]), "RandomForestClassifier" if classifies else "RandomForestRegressor"
    )
    return kind(n_estimators=n_trees, n_jobs=n_threads, random_state=0)


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def run(library: str, name: str, folder: Path | None, n_threads: int) -> Result:
    X, y = load_arrays(name, folder)
    (X, y), (X_test, y_test) = ((X[rows], y[rows]) for rows in split_rows(len(y)))
    classifies = y.dtype.kind == "i"
    make_forest(library, classifies, 2, n_threads).fit(X[:2000], y[:2000]).predict(X_test[:2000])

    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = megabytes("VmRSS"), time.perf_counter()
    forest = make_forest(library, classifies, N_TREES.get(name, 100), n_threads).fit(X, y)
    fit, memory = time.perf_counter() - start, megabytes("VmHWM") - before
    if library == "oneDAL" and not hasattr(forest, "_onedal_estimator"):
        raise RuntimeError("scikit-learn-intelex fell back to scikit-learn.")
    if fit < 6:
        fit = min(fit, best_time(lambda: forest.fit(X, y)))
    score = (accuracy_score if classifies else r2_score)(y_test, forest.predict(X_test))
    return Result(fit, best_time(lambda: forest.predict(X_test), seconds=1), score, memory)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--libraries", nargs="+", choices=MODULES, default=list(MODULES))
    arguments = options.parse_args()
    results: dict[str, dict[str, Result]] = {}
    print_header("table", "library", "fit, s", "predict, ms", "score", "peak MB")
    for name in arguments.names or N_TREES:
        try:
            for library in arguments.libraries:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    result = process.submit(run, library, name, arguments.data, arguments.threads).result()
                results.setdefault(name, {})[library] = result
                print_row(
                    name, library, result.fit, 1000 * result.predict, f"{result.score:.4f}", round(result.megabytes)
                )
        except Unavailable as reason:
            print_row(name, f"skipped: {reason}")

    peers = [library for library in arguments.libraries if library != "forestkit"]
    if results and peers and "forestkit" in arguments.libraries:
        print_header("times as fast as", *(f"{peer}, {step}" for step in ("fit", "predict") for peer in peers))
        ratios = {
            name: [by[peer][step] / by["forestkit"][step] for step in (0, 1) for peer in peers]
            for name, by in results.items()
        }
        for name, row in ratios.items():
            print_row(name, *row)
        print_row("geometric mean", *map(geometric_mean, zip(*ratios.values(), strict=True)))


if __name__ == "__main__":
    main()
