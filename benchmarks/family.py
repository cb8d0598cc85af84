"""Survival, outliers, imputation and similar rows, each beside the library that users would otherwise take.

Memory is the peak above what the imports and the table take, in a process of its own (Linux).
"""

import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets, ensemble
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

import forestkit
from benchmarks.race import megabytes
from benchmarks.tables import Unavailable, as_numbers, gaussian, is_text, load_frame, parser
from benchmarks.timing import best_time, print_header, print_row

SURVIVAL_TABLES = "GBSG2", "veteran", "whas500", "pbc", "cancer", "nwtco", "rott2", "prostate", "colon", "actg"
# By table: the outliers that are kept for each other row, or None for all.
OUTLIERS = {"shuttle": None, "spam": 0.05, "letter": 0.05, "cells": 0.05, "churn": 0.05, "credit": 0.05}
IMPUTED_TABLES = "concrete", "diamonds", "penguins", "credit", "letter", "computers"


def _survival_table(name: str) -> tuple[pd.DataFrame, np.ndarray]:
    from sksurv.util import Surv
    from SurvSet.data import SurvLoader

    if name.startswith("crossing"):
        n_rows = int(name.partition("-")[2] or 1500)
        rng = np.random.default_rng(0)
        X = rng.normal(size=(n_rows, 10))
        lives = (rng.exponential(size=n_rows) / np.log(2)) ** np.where(X[:, 0] > 0, 0.3, 1.5) * np.exp(X[:, 1] / 4)
        ends = rng.exponential(4, n_rows)
        return pd.DataFrame(X), Surv.from_arrays(lives <= ends, np.minimum(lives, ends))
    frame = SurvLoader().load_dataset(name)["df"].drop(columns="fac_chapter", errors="ignore")  # A cause of death.
    return frame.filter(regex="^(num|fac)_"), Surv.from_arrays(frame["event"] > 0, frame["time"].astype(float))


def _peer_table(frame: pd.DataFrame) -> np.ndarray:
    return pd.get_dummies(frame).to_numpy(float)


def _survival_scores(library: str, frame: pd.DataFrame, y: np.ndarray, threads: int) -> np.ndarray:
    """By fold: the concordance and the integrated Brier score, both by scikit-survival's own functions."""
    from sksurv import ensemble as peer
    from sksurv import metrics

    X = frame if library == "forestkit" else pd.DataFrame(_peer_table(frame))
    scores = []
    for train, test in StratifiedKFold(4, shuffle=True, random_state=0).split(X, y["event"]):
        forest = (forestkit if library == "forestkit" else peer).RandomSurvivalForest(n_jobs=threads, random_state=0)
        forest.fit(X.iloc[train], y[train])
        times = np.unique(np.quantile(y["time"][test], np.linspace(0.1, 0.8, 20)))
        curves = [curve(times) for curve in forest.predict_survival_function(X.iloc[test])]
        right = metrics.concordance_index_censored(y["event"][test], y["time"][test], forest.predict(X.iloc[test]))[0]
        scores.append([right, metrics.integrated_brier_score(y, y[test], curves, times)])
    return np.array(scores)


def _measure(name: str, library: str, threads: int) -> tuple[float, float]:
    """The seconds and the peak memory of one job."""
    if name == "similar rows":
        X, y = gaussian(200_000, 20, 2 if library == "classes" else 0)
        kind = forestkit.RandomForestClassifier if library == "classes" else forestkit.RandomForestRegressor
        forest = kind(n_jobs=threads).fit(X[:100_000], y[:100_000])

        def job(n_rows: int) -> Any:
            return forest.similar_rows(X[100_000:][:n_rows], among=X[:100_000][:n_rows])
    else:
        from sksurv import ensemble as peer

        frame, y = _survival_table(name)
        X = frame if library == "forestkit" else _peer_table(frame)

        def job(n_rows: int) -> Any:
            kind = (forestkit if library == "forestkit" else peer).RandomSurvivalForest
            return kind(n_jobs=threads).fit(X[:n_rows], y[:n_rows])

    job(300)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = megabytes("VmRSS"), time.perf_counter()
    job(len(y))
    return time.perf_counter() - start, megabytes("VmHWM") - before


def _in_new_process(*arguments: Any) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, *arguments).result()


def survival(folder: Path | None, threads: int) -> None:
    print_header("table", "rows", "concordance", "scikit-survival's", "integrated Brier score", "scikit-survival's")
    for name in (*SURVIVAL_TABLES, "crossing"):
        frame, y = _survival_table(name)
        ours, theirs = (_survival_scores(own, frame, y, threads).mean(axis=0) for own in ("forestkit", "peer"))
        print_row(name, f"{len(y):,}", ours[0], theirs[0], ours[1], theirs[1])


def sizes(folder: Path | None, threads: int) -> None:
    print_header("job", "of", "seconds", "peak MB")
    jobs = {
        "flchain": ["forestkit", "scikit-survival"],
        "crossing-500000": ["forestkit"],
        "similar rows": ["numbers", "classes"],
    }
    for name, libraries in jobs.items():
        for library in libraries:
            print_row(name, library, *_in_new_process(name, library, threads))


def _outlier_tables(folder: Path | None) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    """The rows of each table's rarest class, thinned, are its outliers. In shuttle, all but the two commonest are."""
    tables = {"breast cancer": (*datasets.load_breast_cancer(return_X_y=True, as_frame=True), 0.05)}
    for name, share in OUTLIERS.items():
        try:
            tables[name] = *load_frame(name, folder), share
        except Unavailable:
            continue
    for name, (frame, y, share) in tables.items():
        counts = y.value_counts()
        is_outlier = y.isin(counts.index[2:] if share is None else counts.index[-1:]).to_numpy()
        is_kept = ~is_outlier | (np.cumsum(is_outlier) <= (share or 1) * np.count_nonzero(~is_outlier))
        yield name, frame[is_kept], is_outlier[is_kept]


def isolation(folder: Path | None, threads: int) -> None:
    print_header("table", "rows", "AUC", "scikit-learn's", "fit, times as fast", "score, times as fast")
    for name, frame, is_outlier in _outlier_tables(folder):
        X = np.nan_to_num(as_numbers(frame), nan=-1)
        results = []
        for library in (forestkit, ensemble):
            forests = [library.IsolationForest(n_jobs=threads, random_state=seed).fit(X) for seed in range(10)]
            area = np.mean([roc_auc_score(is_outlier, -forest.score_samples(X)) for forest in forests])
            actions = (partial(step, X) for step in (forests[0].fit, forests[0].score_samples))
            results.append([area, *(best_time(action, seconds=0.5) for action in actions)])
        ours, theirs = results
        print_row(name, f"{len(X):,}", ours[0], theirs[0], theirs[1] / ours[1], theirs[2] / ours[2])


def imputing(folder: Path | None, threads: int) -> None:
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    print_header("table", "error", "IterativeImputer's", "out of bag", "times as fast", "wrong levels", "by the mode")
    for name in IMPUTED_TABLES:
        try:
            whole = load_frame(name, folder)[0].dropna().sample(frac=1, random_state=0)[:1000].reset_index(drop=True)
        except Unavailable:
            continue
        texts = [label for label in whole if is_text(whole[label])]
        numbers = whole.drop(columns=texts).astype(float)
        whole[numbers.columns] = numbers = (numbers - numbers.mean()) / numbers.std()
        gappy = whole.mask(np.random.default_rng(0).random(whole.shape) < 0.2)
        given = gappy[numbers.columns]
        ours = forestkit.ForestImputer(n_jobs=threads, random_state=0)
        peer = IterativeImputer(ensemble.RandomForestRegressor(n_jobs=threads, random_state=0), random_state=0)
        ours.fit(given[:100])
        errors, seconds = [], []
        for imputer in (ours, peer):
            start = time.perf_counter()
            filled = np.asarray(imputer.fit_transform(given))
            seconds.append(time.perf_counter() - start)
            errors.append(np.square(filled - numbers.to_numpy())[given.isna()].mean())
        out_of_bag = ours.oob_error_.mean()
        guesses = ours.fit_transform(gappy), gappy.fillna(gappy.mode().iloc[0])
        is_gap = gappy[texts].isna().to_numpy()
        wrong = [(own[texts] != whole[texts]).to_numpy()[is_gap].mean() if texts else np.nan for own in guesses]
        print_row(name, *errors, out_of_bag, seconds[1] / seconds[0], *wrong)


PARTS: dict[str, Callable[[Path | None, int], None]] = {
    part.__name__: part for part in (survival, sizes, isolation, imputing)
}


def main() -> None:
    arguments = parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.names or PARTS:
        PARTS[name](arguments.data, arguments.threads)


if __name__ == "__main__":
    main()
