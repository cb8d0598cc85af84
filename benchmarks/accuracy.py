"""Squared error or Brier score on held-out rows, relative to scikit-learn's default forest. Lower is better."""

import warnings
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.model_selection import KFold

import forestkit
from benchmarks.tables import Unavailable, as_numbers, is_text, load_frame, parser
from benchmarks.timing import print_header, print_row

WITH_TEXT = (
    "adult",
    "ames",
    "credit",
    "diamonds",
    "flights",
    "churn",
    "computers",
    "hotel",
    "hpc",
    "lending",
    "taxi",
    "wages",
)
MOST_ROWS, N_SEEDS, N_FOLDS = 12_000, 5, 3


def load_sample(name: str, folder: Path | None, most_rows: int) -> tuple[Any, np.ndarray, str]:
    frame, y = load_frame(name, folder)
    rows = np.random.default_rng(0).permutation(len(y))[:most_rows]
    return frame.iloc[rows], y.to_numpy()[rows], "RandomForestClassifier" if is_text(y) else "RandomForestRegressor"


def loss(model: Any, predicted: np.ndarray, y: np.ndarray) -> float:
    if not hasattr(model, "classes_"):
        return float(np.mean((predicted - y) ** 2))
    truth = y[:, None] == np.asarray(model.classes_)
    return float(np.mean(((predicted - truth) ** 2).sum(axis=1) + ~truth.any(axis=1)))


def held_out_loss(model: Any, X: Any, y: np.ndarray) -> float:
    return loss(model, model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X), y)


def categories(folder: Path | None, threads: int) -> None:
    """Raw frames against alphabetical codes, and the effect of a column of unique text IDs."""
    print_header("table", "forestkit / scikit-learn", "with an ID / without", "with an ID: out of bag / test")
    ratios = []
    for name in WITH_TEXT:
        try:
            frame, y, kind = load_sample(name, folder, MOST_ROWS)
        except Unavailable as reason:
            print_row(name, f"skipped: {reason}")
            continue
        coded, with_id, losses = as_numbers(frame), frame.assign(id=[f"id{row}" for row in range(len(y))]), []
        for seed in range(N_SEEDS):
            for train, test in KFold(N_FOLDS, shuffle=True, random_state=seed).split(y):
                common = {"n_jobs": threads, "random_state": seed}
                theirs = getattr(ensemble, kind)(**common).fit(coded[train], y[train])
                ours = getattr(forestkit, kind)(**common).fit(frame.iloc[train], y[train])
                noisy = getattr(forestkit, kind)(oob_score=True, **common).fit(with_id.iloc[train], y[train])
                out_of_bag = noisy.oob_decision_function_ if hasattr(noisy, "classes_") else noisy.oob_prediction_
                tests = (theirs, coded[test]), (ours, frame.iloc[test]), (noisy, with_id.iloc[test])
                losses.append([*(held_out_loss(*pair, y[test]) for pair in tests), loss(noisy, out_of_bag, y[train])])
        means = np.mean(losses, axis=0)
        ratios.append((means[1:] / means[:-1]).tolist())
        print_row(name, *(f"{ratio:.3f}" for ratio in ratios[-1]))
    print_row("geometric mean", *(f"{geometric_mean(column):.3f}" for column in zip(*ratios, strict=True)))


GROUPS = {group.__name__: group for group in (categories,)}


def main() -> None:
    warnings.filterwarnings("ignore", ".*not seen at fit")
    arguments = parser(f"{__doc__} The groups are {', '.join(GROUPS)}.").parse_args()
    for group in arguments.names or GROUPS:
        GROUPS[group](arguments.data, arguments.threads)


if __name__ == "__main__":
    main()
