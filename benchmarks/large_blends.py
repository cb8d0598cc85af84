"""The blended forest on large tables, against one LightGBM model with early stopping.

LightGBM has a rate of 0.06 and 63 leaves. It holds out a tenth of its rows, and stops 50 rounds after the best of up to
2,000. A fifth of each table is the test. Every figure is ours over LightGBM's.
"""

import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification, make_friedman1

import forestkit
from benchmarks.accuracy import held_out_loss, print_means
from benchmarks.boosters import for_boosters
from benchmarks.tables import LARGE_TABLES, gaussian, is_text, load_frame, parser, split_rows
from benchmarks.timing import best_time, print_header, print_row

DESIGNED_ON = ["adult", "diamonds", "earnings", "fertility", "flights", "lectures", "shuttle", "signals"]
DESIGNED_ON += ["gauss", "gauss-classes", "five-classes"]
MADE_UP = {
    "gauss": lambda: gaussian(200_000, 20, 0),
    "gauss-classes": lambda: gaussian(200_000, 30, 2),
    "friedman-2m": lambda: make_friedman1(2_500_000, 20, noise=1.0, random_state=0),
    "clusters-300k": lambda: make_classification(375_000, 30, n_informative=12, n_clusters_per_class=8, random_state=0),
    "five-classes": lambda: make_classification(125_000, 20, n_informative=10, n_classes=5, random_state=0),
}
HELD_BACK = [*LARGE_TABLES, "clusters-300k", "friedman-2m"]
_EXPLAINED_ROWS = 200


class Result(NamedTuple):
    error: float
    fit: float
    file: float
    explain: float
    predict: float


def load(name: str, folder: Path | None) -> tuple[pd.DataFrame, np.ndarray]:
    """A target that is not a float is a class."""
    if name in MADE_UP:
        X, y = MADE_UP[name]()
        return pd.DataFrame(X), y
    frame, y = load_frame(name, folder)
    return frame, pd.factorize(y)[0] if is_text(y) or y.nunique() == 2 else y.to_numpy(float)


def fit_lightgbm(task: str, X: pd.DataFrame, y: np.ndarray, threads: int) -> Any:
    import lightgbm

    model = getattr(lightgbm, "LGBM" + task)(
        n_estimators=2000, learning_rate=0.06, num_leaves=63, n_jobs=threads, verbose=-1
    )
    n = len(y) * 9 // 10
    return model.fit(X[:n], y[:n], eval_set=[(X[n:], y[n:])], callbacks=[lightgbm.early_stopping(50, verbose=False)])


def fit_blend(task: str, X: pd.DataFrame, y: np.ndarray, threads: int) -> Any:
    return getattr(forestkit, "BlendedForest" + task)(n_jobs=threads, random_state=0).fit(X, y)


def run(is_ours: bool, frame: pd.DataFrame, y: np.ndarray, threads: int) -> Result:
    task = "Regressor" if y.dtype.kind == "f" else "Classifier"
    fit, frame = (fit_blend, frame) if is_ours else (fit_lightgbm, for_boosters(frame))
    train, test = ((frame.iloc[rows], y[rows]) for rows in split_rows(len(y)))
    fit(task, train[0][:40_000], train[1][:40_000], threads)  # Loads the kernels.
    start = time.perf_counter()
    model = fit(task, *train, threads)
    seconds = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        (model.save if is_ours else model.booster_.save_model)(path := Path(folder) / "model")
        n_bytes = path.stat().st_size
    few = test[0][:_EXPLAINED_ROWS]
    explain = (lambda: model.explain(few)) if is_ours else (lambda: model.predict(few, pred_contrib=True))
    error = held_out_loss(model, *test)
    return Result(
        error, seconds, n_bytes, best_time(explain, most_runs=3), best_time(lambda: model.predict(test[0]), 1)
    )


def ratios(names: list[str], folder: Path | None, threads: int) -> Iterator[list[float]]:
    for name in names:
        frame, y = load(name, folder)
        ours, theirs = (run(is_ours, frame, y, threads) for is_ours in (True, False))
        print_row(name, f"{len(y) * 4 // 5:,}", theirs.fit, *(row := np.divide(ours, theirs).tolist()))
        yield row


def main() -> None:
    arguments = parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    for names in [arguments.names] if arguments.names else [HELD_BACK, DESIGNED_ON]:
        print_header("table", "rows", "LightGBM's fit, s", *Result._fields)
        print_means(list(ratios(names, arguments.data, arguments.threads)))


if __name__ == "__main__":
    main()
