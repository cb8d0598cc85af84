"""Accuracy on held-out rows. Losses are squared errors or Brier scores."""

import timeit
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice, product
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import forestkit
from benchmarks import raw_tables
from benchmarks.tables import PANELS, R_TABLES, Unavailable, as_numbers, is_text, load_frame, parser, split_rows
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
WITH_NOISE = "adult", "churn", "computers", "concrete", "credit", "diamonds", "gapminder", "hpc", "wages"
# The column whose levels are held out. The tables from cigarettes on played no part in the design of fallbacks.
WITH_NAMES = {
    "cars": "name",
    "gapminder-9": "country",
    "gapminder": "country",
    "wagepan": "nr",
    "airfare": "id",
    "ames": "Neighborhood",
    "aggression": "id",
    "hpc": "protocol",
    "cigarettes": "state",
    "guns": "state",
    "storms": "name",
    "texas": "city",
}
LOCAL = "adult", "letter", "shuttle", "soybean", "spam"
MOST_ROWS, N_SEEDS, N_FOLDS = 12_000, 5, 3


def each_sample(
    names: Iterable[str], folder: Path | None, most_rows: int
) -> Iterator[tuple[str, Any, np.ndarray, str]]:
    """Each table's name, shuffled rows and targets, and the name of the forest for it."""
    for name in names:
        try:
            frame, y = load_frame(name, folder)
        except Unavailable as reason:
            print_row(name, f"skipped: {reason}")
            continue
        rows = np.random.default_rng(0).permutation(len(y))[:most_rows]
        kind = "RandomForestClassifier" if is_text(y) else "RandomForestRegressor"
        yield name, frame.iloc[rows], y.to_numpy(None if is_text(y) else float)[rows], kind


def print_means(ratios: list[list[float]]) -> None:
    print_row("geometric mean", *(f"{geometric_mean(column):.3f}" for column in zip(*ratios, strict=True)))


def loss(model: Any, predicted: np.ndarray, y: np.ndarray) -> float:
    if predicted.ndim == 1:
        return float(np.mean((predicted - y) ** 2))
    truth = y[:, None] == np.asarray(model.classes_)
    return float(np.mean(((predicted - truth) ** 2).sum(axis=1) + ~truth.any(axis=1)))


def held_out_loss(model: Any, X: Any, y: np.ndarray) -> float:
    return loss(model, model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X), y)


def each_fold(n_rows: int, threads: int) -> Iterator[tuple[np.ndarray, np.ndarray, dict[str, int]]]:
    for seed in range(N_SEEDS):
        for train, test in KFold(N_FOLDS, shuffle=True, random_state=seed).split(range(n_rows)):
            yield train, test, {"n_jobs": threads, "random_state": seed}


def categories(folder: Path | None, threads: int) -> None:
    """Raw frames against alphabetical codes."""
    print_header("table", "forest / on codes", "forest / scikit-learn on codes", "pruned tree / on codes")
    ratios = []
    for name, frame, y, kind in each_sample([*WITH_TEXT, *PANELS], folder, MOST_ROWS):
        coded, losses = pd.DataFrame(as_numbers(frame)), []
        forest, tree = getattr(forestkit, kind), getattr(forestkit, kind.replace("RandomForest", "DecisionTree"))
        for train, test, common in each_fold(len(y), threads):
            pairs = [(forest(**common), frame), (forest(**common), coded), (getattr(ensemble, kind)(**common), coded)]
            pairs += [(tree(ccp_alpha="cv"), frame), (tree(ccp_alpha="cv"), coded)]
            losses.append([held_out_loss(m.fit(X.iloc[train], y[train]), X.iloc[test], y[test]) for m, X in pairs])
        means = np.mean(losses, axis=0)
        ratios.append((means[[0, 0, 3]] / means[[1, 2, 4]]).tolist())
        print_row(name, *(f"{ratio:.3f}" for ratio in ratios[-1]))
    print_means(ratios)


def noise(folder: Path | None, threads: int) -> None:
    """What a text column of noise costs, whose levels have 1, 3 or 8 rows in the training folds on average."""
    print_header("table", "1 row", "3 rows", "8 rows", "out of bag / test, lowest", "highest", "pruned tree's splits")
    for name, frame, y, kind in each_sample(WITH_NOISE, folder, 6000):
        forest, tree = getattr(forestkit, kind), getattr(forestkit, kind.replace("RandomForest", "DecisionTree"))
        losses, n_splits, rng = [], np.zeros(2), np.random.default_rng(0)
        for train, test, common in each_fold(len(y), threads):
            codes = [np.arange(len(y)), *(rng.integers(0, len(train) // size, len(y)) for size in (3, 8))]
            for X in (frame, *(frame.assign(noise=[f"n{code}" for code in own]) for own in codes)):
                model = forest(oob_score=True, **common).fit(X.iloc[train], y[train])
                out_of_bag = model.oob_decision_function_ if hasattr(model, "classes_") else model.oob_prediction_
                losses.append([held_out_loss(model, X.iloc[test], y[test]), loss(model, out_of_bag, y[train])])
                if X is not frame:
                    features = tree(ccp_alpha="cv").fit(X.iloc[train], y[train]).tree_.feature
                    n_splits += [np.sum(features == frame.shape[1]), np.sum(features >= 0)]
        tests, out_of_bags = np.reshape(losses, (-1, 4, 2)).mean(axis=0).T
        honesty = out_of_bags[1:] / tests[1:]
        figures = *(tests[1:] / tests[0]), honesty.min(), honesty.max()
        print_row(name, *(f"{figure:.3f}" for figure in figures), f"{n_splits[0] / max(n_splits[1], 1):.1%}")


def new_levels(folder: Path | None, threads: int) -> None:
    """A fifth of a column's levels is held out, and a quarter of the other rows. Losses are over those without it."""
    print_header("table", "column", "forest, known", "forest, new", "blend, known", "blend, new")
    for name, frame, y, kind in each_sample(WITH_NAMES, folder, 8000):
        column = WITH_NAMES[name]
        levels = pd.factorize(frame[column], use_na_sentinel=False)[0]
        losses = np.zeros((2, 2, 2))  # By model, with and without the column, and on known and new levels.
        for fold, (i, own_kind), (j, X) in product(
            range(5),
            enumerate([kind, kind.replace("Random", "Blended")]),
            enumerate([frame, frame.drop(columns=column)]),
        ):
            is_new = levels % 5 == fold
            is_train = ~is_new & (np.random.default_rng(fold).random(len(y)) > 0.25)
            is_known = ~is_train & np.isin(levels, levels[is_train])
            model = getattr(forestkit, own_kind)(n_jobs=threads, random_state=fold).fit(X[is_train], y[is_train])
            losses[i, j] += [held_out_loss(model, X[rows], y[rows]) for rows in (is_known, is_new)]
        print_row(name, column, *(f"{ratio:.3f}" for ratio in (losses[:, 0] / losses[:, 1]).ravel()))


def extraction(folder: Path | None, threads: int) -> None:
    """Raw columns against features added by hand, and the blend against CatBoost and skrub's `tabular_pipeline`."""
    import skrub

    def split_loss(model: Any, X: Any, y: np.ndarray, is_train: np.ndarray) -> float:
        return held_out_loss(model.fit(X[is_train], y[is_train]), X[~is_train], y[~is_train])

    print_header("table", "forest / by hand", "blend / by hand", "blend / CatBoost", "blend / skrub")
    for names in (raw_tables.DESIGNED_ON, raw_tables.UNSEEN):
        ratios = []
        for name in names:
            try:
                X, y = raw_tables.load_raw(name, folder)
            except Unavailable as reason:
                print_row(name, f"skipped: {reason}")
                continue
            task = "Classifier" if y.dtype == object else "Regressor"
            dated, losses = raw_tables.with_dates(name, X), np.zeros(6)
            for is_train in raw_tables.training_masks(name, X):
                tables = {True: X, False: raw_tables.by_hand(dated, y, is_train)}
                for index, (kind, is_on) in enumerate(product(["RandomForest", "BlendedForest"], tables)):
                    make = partial(getattr(forestkit, kind + task), extract_features=is_on, n_jobs=threads)
                    models = (make(random_state=seed) for seed in range(3))  # A forecast varies much with the seed.
                    losses[index] += np.mean([split_loss(model, tables[is_on], y, is_train) for model in models])
                losses[4] += split_loss(*raw_tables.for_catboost(dated, y.dtype == object, threads), y, is_train)
                losses[5] += split_loss(skrub.tabular_pipeline(task.lower()), dated, y, is_train)
            ratios.append((losses[[0, 2, 2, 2]] / losses[[1, 3, 4, 5]]).tolist())
            print_row(name, *(f"{ratio:.3f}" for ratio in ratios[-1]))
        print_means(ratios)


def sentences(folder: Path | None, threads: int) -> None:
    """The time of a default forest's fit on text. CatBoost is stopped after 300 of its 1,000 trees."""
    print_header("rows", "words in each", "seconds", "CatBoost's first 300 trees")
    forest = forestkit.RandomForestRegressor(n_jobs=threads, random_state=0).fit(*raw_tables.made_up_sentences(1000))
    for n_rows, n_words in (10_000, 15), (100_000, 15), (1_000_000, 15), (100, 15_000), (100, 150_000):
        X, y = raw_tables.made_up_sentences(n_rows, n_words)
        fits = [partial(forest.fit, X, y)]
        if n_rows == 100_000:
            catboost, X = raw_tables.for_catboost(X, False, threads)
            fits.append(partial(catboost.set_params(iterations=300).fit, X, y))
        print_row(f"{n_rows:,}", f"{n_words:,}", *(timeit.timeit(fit, number=1) for fit in fits))


def peer_predictions(
    peer: str, frame: Any, y: np.ndarray, new: Any, classes: np.ndarray | None, threads: int
) -> np.ndarray:
    """From a peer's default forest. Probabilities are in the order of `classes`."""
    frame, new = (
        table.assign(**{c: table[c].astype("int64") / 1e9 for c in table.select_dtypes("datetimetz")})
        for table in (frame, new)
    )
    if peer == "YDF":
        import ydf

        task = ydf.Task.REGRESSION if classes is None else ydf.Task.CLASSIFICATION
        model = ydf.RandomForestLearner(label="target", task=task, num_threads=threads).train(
            frame.assign(target=y), verbose=0
        )
        predicted, own = model.predict(new), None if classes is None else model.label_classes()
        predicted = np.column_stack([1 - predicted, predicted]) if own and predicted.ndim == 1 else predicted
    else:
        import fastforest

        if classes is None:
            return fastforest.FastForest(seed=0, allow_new_missing=True).fit(frame, y).predict(new)
        model = fastforest.FastForestClassifier(seed=0, allow_new_missing=True).fit(frame, y)
        predicted, own = model.predict_proba(new), list(model.classes_)
    return predicted if own is None else predicted[:, [own.index(label) for label in classes]]


def tuning(folder: Path | None, threads: int) -> None:
    """Relative to scikit-learn's default forest. A table is split 80 to 20 once or, if it is small, five times."""
    print_header("table", "default", "OOBSearch", "YDF", "fastforest", "auto / 1,000 trees", "auto's trees")
    ratios = []
    for name, frame, y, kind in each_sample(dict.fromkeys([*LOCAL, *R_TABLES]), folder, 60_000):
        losses, sizes, coded, make = (
            [],
            [],
            as_numbers(frame),
            partial(getattr(forestkit, kind), n_jobs=threads, random_state=0),
        )
        for train, test in islice(KFold(5).split(y), 5 if len(y) < 6000 else 1):
            known, new = frame.iloc[train], frame.iloc[test]
            theirs = getattr(ensemble, kind)(n_jobs=threads, random_state=0).fit(coded[train], y[train])
            ours = [
                model.fit(known, y[train]) for model in (make(), forestkit.OOBSearch(make()), make("auto"), make(1000))
            ]
            peers = [
                peer_predictions(peer, known, y[train], new, getattr(theirs, "classes_", None), threads)
                for peer in ("YDF", "fastforest")
            ]
            own = [held_out_loss(model, new, y[test]) for model in ours]
            losses.append(
                [
                    held_out_loss(theirs, coded[test], y[test]),
                    *own[:2],
                    *(loss(theirs, p, y[test]) for p in peers),
                    *own[2:],
                ]
            )
            sizes.append(ours[2].n_estimators_)
        means = np.mean(losses, axis=0)
        ratios.append([*(means[1:5] / means[0]), means[5] / means[6]])
        print_row(name, *(f"{ratio:.3f}" for ratio in ratios[-1]), round(np.mean(sizes)))
    print_means(ratios)


def intervals(folder: Path | None, threads: int) -> None:
    print_header("table", "coverage at 90%", "width / constant width")
    for name, frame, y, _ in each_sample(["diamonds", "flights", "hotel", "wages", "computers"], folder, 100_000):
        train, test = split_rows(len(y))
        forest = forestkit.RandomForestRegressor(store_targets=True, oob_score=True, n_jobs=threads, random_state=0)
        low, high = forest.fit(frame.iloc[train], y[train]).predict_interval(frame.iloc[test]).T
        constant = 2 * np.quantile(np.abs(forest.oob_prediction_ - y[train]), 0.9)
        print_row(name, f"{np.mean((low <= y[test]) & (y[test] <= high)):.1%}", f"{np.mean(high - low) / constant:.2f}")


def false_alarms(folder: Path | None, threads: int) -> None:
    """How often `compare` finds a clear winner between two models that each see one of two equally useful columns."""
    print_header("model", "rows", "clear winners in 400 trials")
    learners = {
        "linear": LinearRegression(),
        "tree of depth 3": forestkit.DecisionTreeRegressor(max_depth=3),
        "full tree": forestkit.DecisionTreeRegressor(),
    }
    for (name, learner), n_rows in product(learners.items(), (100, 1000)):
        models = {f"column {i}": make_pipeline(FunctionTransformer(lambda X, i=i: X[:, [i]]), learner) for i in (0, 1)}
        rng, n_clear = np.random.default_rng(0), 0
        for _ in range(400):
            X = rng.normal(size=(n_rows, 2))
            n_clear += any(
                gap.is_clear
                for gap in forestkit.compare(X, X.sum(axis=1) + rng.normal(size=n_rows), models).differences.values()
            )
        print_row(name, n_rows, f"{n_clear / 400:.1%}")


GROUPS = {
    group.__name__: group
    for group in (categories, noise, new_levels, extraction, sentences, tuning, intervals, false_alarms)
}


def main() -> None:
    warnings.filterwarnings("ignore", ".*(not seen at fit|count as missing|repeat an earlier row)")
    arguments = parser(f"{__doc__} The groups are {', '.join(GROUPS)}.").parse_args()
    for group in arguments.names or GROUPS:
        GROUPS[group](arguments.data, arguments.threads)


if __name__ == "__main__":
    main()
