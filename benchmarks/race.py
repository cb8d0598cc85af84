"""Race forestkit against other libraries on the same forests, each in a process of its own.

Trees are fully grown on bootstrap samples, with the square root of the features for classes and all for numbers.
Times include reading and checking the input. Memory is the peak during the first fit, above what came before (Linux).
"""

import math
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from sklearn.metrics import accuracy_score, r2_score

from benchmarks.peers import LIBRARIES, make_forest, ran_on_onedal
from benchmarks.tables import UNTUNED_TABLES, Unavailable, load_arrays, parser, split_rows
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
STEPS = "fit", "predict"
_N_LIBRARIES_UNTUNED = 3  # To keep the race short, only the first few run on the other tables.


class Result(NamedTuple):
    fit: float
    predict: float
    score: float
    megabytes: float


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _run(library: str, name: str, folder: Path | None, n_threads: int, n_trees: int) -> Result:
    X, y = load_arrays(name, folder)
    (X, y), (X_test, y_test) = ((X[rows], y[rows]) for rows in split_rows(len(y)))
    classifies = y.dtype.kind == "i"
    if library == "biosphere":
        X, X_test = X.astype(float, copy=False), X_test.astype(float, copy=False)
    make_forest(library, classifies, 2, n_threads).fit(X[:2000], y[:2000]).predict(X_test[:2000])

    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = megabytes("VmRSS"), time.perf_counter()
    forest = make_forest(library, classifies, n_trees, n_threads).fit(X, y)
    fit, memory = time.perf_counter() - start, megabytes("VmHWM") - before
    if library == "oneDAL" and not ran_on_onedal(forest):
        raise RuntimeError("scikit-learn-intelex fell back to scikit-learn.")
    if library == "onnxruntime":
        fit = memory = math.nan
    elif fit < 6:
        fit = min(fit, best_time(lambda: forest.fit(X, y)))
    score = (accuracy_score if classifies else r2_score)(y_test, forest.predict(X_test))
    return Result(fit, best_time(lambda: forest.predict(X_test), seconds=1), score, memory)


def run_alone(library: str, name: str, folder: Path | None, n_threads: int, n_trees: int) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_run, library, name, folder, n_threads, n_trees).result()


def ratios_of(by_library: dict[str, Result], step: str) -> dict[str, float]:
    """How many times as fast as each peer forestkit is."""
    times = {library: getattr(result, step) for library, result in by_library.items()}
    return {peer: own / times["forestkit"] for peer, own in times.items() if peer != "forestkit" and own > 0}


def print_ratios(results: dict[str, dict[str, Result]], step: str) -> None:
    ratios = {name: ratios_of(by_library, step) for name, by_library in results.items()}
    peers = [library for library in LIBRARIES if any(library in row for row in ratios.values())]
    print_header(f"{step}: times as fast as", *peers)
    for group in ([name for name in ratios if (name in N_TREES) == is_tuned] for is_tuned in (True, False)):
        for name in group:
            print_row(name, *(ratios[name].get(peer, "") for peer in peers))
        columns = [[ratios[name][peer] for name in group if peer in ratios[name]] for peer in peers]
        if any(columns):
            print_row("**geometric mean**", *(geometric_mean(column) if column else "" for column in columns))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    options.add_argument("--trees", type=int, help="the same number for every table")
    options.add_argument("--chart", type=Path, help="where to save a picture of the ratios")
    arguments = options.parse_args()
    results: dict[str, dict[str, Result]] = {}
    print_header("table", "library", "fit, s", "predict, ms", "score", "peak MB")
    for name in arguments.names or [*N_TREES, *UNTUNED_TABLES]:
        for library in arguments.libraries[: len(LIBRARIES) if name in N_TREES else _N_LIBRARIES_UNTUNED]:
            try:
                n_trees = arguments.trees or N_TREES.get(name, 100)
                result = run_alone(library, name, arguments.data, arguments.threads, n_trees)
            except Unavailable as reason:
                print_row(name, library, f"skipped: {reason}")
                continue
            results.setdefault(name, {})[library] = result
            print_row(name, library, result.fit, 1000 * result.predict, f"{result.score:.4f}", result.megabytes)

    if len(arguments.libraries) > 1 and "forestkit" in arguments.libraries:
        for step in STEPS:
            print_ratios(results, step)
        if arguments.chart:
            from benchmarks.chart import save_chart

            by_step = {step: {name: ratios_of(by, step) for name, by in results.items()} for step in STEPS}
            save_chart(by_step, arguments.chart)


if __name__ == "__main__":
    main()
