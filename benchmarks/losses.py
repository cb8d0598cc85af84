"""The blend's deviance on counts, claims and prices, against models that are told the right loss.

The splits are those of `boosters.py`.
"""

import warnings
from collections.abc import Callable
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.accuracy import each_sample
from benchmarks.boosters import bagged_lightgbm, for_boosters, splits
from benchmarks.tables import parser
from benchmarks.timing import print_header, print_row
from forestkit import BlendedForestRegressor, RandomForestRegressor

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
DESIGNED_ON = {
    "visits": "poisson",
    "doctors": "poisson",
    "trips": "poisson",
    "contacts": "poisson",
    "expenses": "tweedie",
    "absences": "gamma",
    "ames": "gamma",
    "diamonds": "gamma",
    "wages": "gamma",
}
UNSEEN = {
    "arrests": "poisson",
    "articles": "poisson",
    "stays": "poisson",
    "clinics": "poisson",
    "gifts": "tweedie",
    "tobacco": "tweedie",
    "windsor": "gamma",
}
MOST_ROWS = 30_000


def _glm(X: pd.DataFrame, y: np.ndarray, loss: str, threads: int) -> Any:
    """With a logarithmic link, and a penalty that is chosen by cross-validation."""
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
        sparse_threshold=0,
    )
    penalties = np.logspace(-4, 0, 5) * y.mean() ** (2 - POWERS[loss])
    glm = TweedieRegressor(power=POWERS[loss], link="log", solver="newton-cholesky")
    return make_pipeline(columns, GridSearchCV(glm, {"alpha": penalties}, cv=3)).fit(X, y)


def _blend(X: pd.DataFrame, y: np.ndarray, loss: str, threads: int) -> Any:
    return BlendedForestRegressor(loss=loss, n_jobs=threads, random_state=0).fit(X, y)


MODELS: dict[str, Callable[..., Any]] = {
    "blend": _blend,
    "auto": lambda X, y, _, threads: _blend(X, y, "auto", threads),
    "LightGBM": lambda X, y, loss, threads: bagged_lightgbm("Regressor", X, y, threads, objective=loss),
    "GLM": _glm,
    "forest": lambda X, y, _, threads: RandomForestRegressor(
        criterion="poisson", shrinkage="oob", n_jobs=threads, random_state=0
    ).fit(X, y),
}


def deviance(model: str, frame: pd.DataFrame, y: np.ndarray, loss: str, threads: int) -> float:
    X = for_boosters(frame) if model in ("LightGBM", "GLM") else frame
    fits = ((MODELS[model](X[train], y[train], loss, threads), test) for train, test in splits(len(y)))
    # A prediction of zero would have an endless deviance.
    return sum(
        mean_tweedie_deviance(y[test], np.maximum(fit.predict(X[test]), y.mean() / 1e6), power=POWERS[loss])
        for fit, test in fits
    )


def main() -> None:
    arguments = parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    print_header("table", "loss", "blend / LightGBM", "auto / LightGBM", "blend / GLM", "blend / Poisson forest")
    for label, losses in (("designed on", DESIGNED_ON), ("unseen", UNSEEN)):
        ratios = []
        names = [name for name in losses if name in (arguments.names or losses)]
        for name, frame, y, _ in each_sample(names, arguments.data, MOST_ROWS):
            own = {model: deviance(model, frame, y, losses[name], arguments.threads) for model in MODELS}
            pairs = ("blend", "LightGBM"), ("auto", "LightGBM"), ("blend", "GLM"), ("blend", "forest")
            ratios.append([own[ours] / own[theirs] for ours, theirs in pairs])
            print_row(name, losses[name], *(f"{ratio:.3f}" for ratio in ratios[-1]))
        print_row(f"**{label}**", "", *(f"{geometric_mean(column):.3f}" for column in zip(*ratios, strict=True)))


if __name__ == "__main__":
    main()
