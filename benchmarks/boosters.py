"""The blended forest against CatBoost, LightGBM and the default forest, on held-out rows.

The error is the squared error or the Brier score. A third of each table is held out, and small tables hold out each
third in turn. The boosters have their defaults, and handle categories themselves.
"""

import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import forestkit
from benchmarks.accuracy import LOCAL, each_sample, loss
from benchmarks.tables import HELD_BACK_TABLES, R_TABLES, UNSEEN_TABLES, UNTUNED_TABLES, is_text, parser
from benchmarks.timing import best_time, print_header, print_row

DESIGNED_ON = [*LOCAL, *(name for name in R_TABLES if name not in ("kyphosis", "penguins"))]
DESIGNED_ON += [
    name for name in UNTUNED_TABLES | UNSEEN_TABLES if name != "leaves"
]  # There CatBoost takes minutes a fit.
MOST_ROWS = 300_000
_MOST_ROWS_IN_TURN = 2000
_LEAST_PROBABILITY = 1e-15


class Result(NamedTuple):
    error: float
    log_loss: float
    auc: float
    fit: float
    predict: float
    n_bytes: float = np.nan
    out_of_bag: float = np.nan  # The error that the model reports itself.


def for_boosters(frame: pd.DataFrame) -> pd.DataFrame:
    """Text as categories, in which missing is a level, and all else as numbers."""
    columns = [
        column.astype(str).fillna("nan").astype("category")
        if is_text(column)
        else column.astype("int64" if column.dtype.kind == "M" else float)
        for _, column in frame.items()
    ]
    return pd.concat(columns, axis=1, keys=[f"x{index}" for index in range(len(columns))])


def _catboost(task: str, X: pd.DataFrame, y: np.ndarray, threads: int) -> Any:
    import catboost

    model = getattr(catboost, "CatBoost" + task)(thread_count=threads, verbose=0, allow_writing_files=False)
    return model.fit(X, y, cat_features=list(X.select_dtypes("category")))


def _lightgbm(task: str, X: pd.DataFrame, y: np.ndarray, threads: int) -> Any:
    import lightgbm

    return getattr(lightgbm, "LGBM" + task)(n_jobs=threads, verbose=-1).fit(X, y)


class Bagged(NamedTuple):
    """The mean of some models."""

    models: list[Any]

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return np.mean([model.predict(X) for model in self.models], axis=0)


class BaggedClassifier(NamedTuple):
    models: list[Any]
    classes_: np.ndarray

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        probabilities = np.zeros((len(X), len(self.classes_)))
        for model in self.models:
            probabilities[:, np.searchsorted(self.classes_, model.classes_)] += model.predict_proba(X)
        return probabilities / len(self.models)


def bagged_lightgbm(task: str, X: pd.DataFrame, y: np.ndarray, threads: int, **options: Any) -> Any:
    """Five models, each stopped early on another fifth of the rows."""
    import lightgbm

    common = {"learning_rate": 0.05, "colsample_bytree": 0.7, "reg_lambda": 1.0, "n_jobs": threads, "verbose": -1}
    models = []
    for fifth in range(5):
        is_held = np.arange(len(y)) % 5 == fifth
        if task == "Classifier":
            is_held &= pd.Series(y).isin(y[~is_held]).to_numpy()
        model = getattr(lightgbm, "LGBM" + task)(n_estimators=2000, random_state=fifth, **common, **options)
        stopping = lightgbm.early_stopping(50, verbose=False)
        models.append(model.fit(X[~is_held], y[~is_held], eval_set=[(X[is_held], y[is_held])], callbacks=[stopping]))
    return BaggedClassifier(models, np.unique(y)) if task == "Classifier" else Bagged(models)


def _chimeraboost(task: str, X: pd.DataFrame, y: np.ndarray, threads: int) -> Any:
    import chimeraboost

    model = getattr(chimeraboost, "ChimeraBoost" + task)(thread_count=threads, random_state=0)
    return model.fit(X, y, cat_features=[X.columns.get_loc(name) for name in X.select_dtypes("category")])


def _ours(family: str) -> Callable[..., Any]:
    return lambda task, X, y, threads: getattr(forestkit, family + task)(n_jobs=threads, random_state=0).fit(X, y)


BOOSTERS = {
    "CatBoost": _catboost,
    "LightGBM": _lightgbm,
    "bagged LightGBM": bagged_lightgbm,
    "ChimeraBoost": _chimeraboost,
}
MODELS = {"blend": _ours("BlendedForest"), "default forest": _ours("RandomForest"), **BOOSTERS}


def splits(n_rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Masks of the training and the test rows, which are already shuffled."""
    for third in range(3 if n_rows <= _MOST_ROWS_IN_TURN else 1):
        yield np.arange(n_rows) % 3 != third, np.arange(n_rows) % 3 == third


def _class_scores(model: Any, probabilities: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The log loss, and the mean AUC of each class against the rest."""
    truth = y[:, None] == np.asarray(model.classes_)
    areas = [
        roc_auc_score(is_class, own) for is_class, own in zip(truth.T, probabilities.T, strict=True) if is_class.any()
    ]
    return -np.log(np.maximum((probabilities * truth).sum(axis=1), _LEAST_PROBABILITY)).mean(), np.mean(areas)


def _run_once(name: str, task: str, train: tuple[Any, Any], test: tuple[Any, Any], threads: int) -> Result:
    start = time.perf_counter()
    model = MODELS[name](task, *train, threads)
    fit = time.perf_counter() - start
    predict = model.predict_proba if task == "Classifier" else model.predict
    predicted = predict(test[0])
    scores = _class_scores(model, predicted, test[1]) if task == "Classifier" else (np.nan, np.nan)
    result = Result(loss(model, predicted, test[1]), *scores, fit, best_time(lambda: predict(test[0]), seconds=0.1))
    if name in BOOSTERS:
        return result
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model")
        n_bytes = path.stat().st_size
    both_classes = 2 if task == "Classifier" and len(model.classes_) == 2 else 1  # `loss` counts both.
    return result._replace(n_bytes=n_bytes, out_of_bag=getattr(model, "oob_loss_", np.nan) * both_classes)


def run(name: str, frame: pd.DataFrame, y: np.ndarray, threads: int) -> Result:
    """One model's mean result over the splits."""
    task = "Regressor" if y.dtype.kind == "f" else "Classifier"
    if name in BOOSTERS:
        frame = for_boosters(frame)
    else:
        MODELS[name](task, frame[:2000], y[:2000], threads)  # Loads the kernels.
    results = [_run_once(name, task, (frame[a], y[a]), (frame[b], y[b]), threads) for a, b in splits(len(y))]
    return Result(*np.mean(results, axis=0).tolist())


def print_table(results: dict[str, dict[str, Result]], title: str, columns: dict[str, Callable[..., float]]) -> None:
    """A row for each table where the columns apply, and the geometric means of each group of tables."""
    print_header(title, *columns)
    for label, group in (("designed on", DESIGNED_ON), ("held back", HELD_BACK_TABLES)):
        rows = {name: [cell(results[name]) for cell in columns.values()] for name in group if name in results}
        rows = {name: row for name, row in rows.items() if not np.isnan(row[0])}
        for name, row in rows.items():
            print_row(name, *row)
        if rows:
            print_row(f"**{label}**", *map(geometric_mean, zip(*rows.values(), strict=True)))


def _over(other: str, field: str) -> Callable[[dict[str, Result]], float]:
    return lambda by_model: getattr(by_model["blend"], field) / getattr(by_model[other], field)


def print_results(results: dict[str, dict[str, Result]]) -> None:
    others = list(MODELS)[1:]
    costs = {
        "CatBoost's fit / ours": lambda by_model: by_model["CatBoost"].fit / by_model["blend"].fit,
        "predict / default forest's": _over("default forest", "predict"),
        "file / default forest's": _over("default forest", "n_bytes"),
        "out of bag / test": lambda by_model: by_model["blend"].out_of_bag / by_model["blend"].error,
    }
    print_table(results, "error over that of", {other: _over(other, "error") for other in others} | costs)
    areas = {f"AUC, {name}": lambda by_model, name=name: by_model[name].auc for name in MODELS}
    print_table(results, "log loss over that of", {other: _over(other, "log_loss") for other in others} | areas)


def main() -> None:
    arguments = parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    results = {}
    for name, frame, y, _ in each_sample(
        arguments.names or [*DESIGNED_ON, *HELD_BACK_TABLES], arguments.data, MOST_ROWS
    ):
        results[name] = {model: run(model, frame, y, arguments.threads) for model in MODELS}
    print_results(results)


if __name__ == "__main__":
    main()
