"""Time each feature and interface beside its yardstick, in one process. A ratio above 1 is in forestkit's favour."""

import json
import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.base import clone

import forestkit
from benchmarks.peers import forest_class, make_forest, ran_on_onedal
from benchmarks.tables import (
    Unavailable,
    as_numbers,
    gaussian,
    is_text,
    load_arrays,
    load_frame,
    parser,
    split_rows,
    word_counts,
)
from benchmarks.timing import best_time, print_header, print_row


class Case(NamedTuple):
    work: str
    ours: Callable[[], object]
    yardstick: str
    theirs: Callable[[], object]
    onedal: Callable[[], object] | None = None


def fit_case(work: str, name: str, data: tuple[Any, ...], **parameters: Any) -> Case:
    kinds = getattr(forestkit, name), getattr(tree if "Decision" in name else ensemble, name)
    ours, theirs = (partial(kind(random_state=0, **parameters).fit, *data) for kind in kinds)
    onedal = None
    if "Decision" not in name and parameters.get("criterion") != "absolute_error":
        kind = forest_class("oneDAL", name)
        if ran_on_onedal(kind(**parameters | {"n_estimators": 1}).fit(*data)):
            onedal = partial(kind(random_state=0, **parameters).fit, *data)
    return Case(work, ours, "scikit-learn", theirs, onedal)


def task_of(y: Any) -> str:
    return "Classifier" if (y.dtype.kind == "i" if isinstance(y, np.ndarray) else is_text(y)) else "Regressor"


def single_trees(folder: Path | None, threads: int) -> Iterator[Case]:
    for name in ("diamonds", "wages", "churn", "gauss-200k"):
        X, y = load_arrays(name, folder)
        yield fit_case(f"one tree, {name}", "DecisionTree" + task_of(y), (X, y))


def pruning(folder: Path | None, threads: int) -> Iterator[Case]:
    X, y = load_arrays("diamonds", folder)
    paths = [
        partial(library.DecisionTreeRegressor().cost_complexity_pruning_path, X, y) for library in (forestkit, tree)
    ]
    yield Case("pruning path, diamonds", paths[0], "scikit-learn", paths[1])
    for name in ("diamonds", "hpc", "churn", "gauss-200k"):
        X, y = load_arrays(name, folder)
        kind = getattr(forestkit, "DecisionTree" + task_of(y))
        yield Case(
            f'ccp_alpha="cv", {name}',
            partial(kind(ccp_alpha="cv").fit, X, y),
            "one plain fit",
            partial(kind().fit, X, y),
        )


def options(folder: Path | None, threads: int) -> Iterator[Case]:
    forest = {"n_estimators": 10, "n_jobs": threads}
    for name, (X, y) in {"Gaussian": gaussian(20_000, 12, 0), "diamonds": load_arrays("diamonds", folder)}.items():
        rng, y = np.random.default_rng(0), y - y.min()
        noisy = y[:, None] + y.std() * rng.normal(size=(len(y), 10))
        classes = np.digitize(noisy[:, :3], np.quantile(y, [0.25, 0.5, 0.75]))
        regression = {
            "max_leaf_nodes=100": ((X, y), {"max_leaf_nodes": 100}),
            "poisson": ((X, y), {"criterion": "poisson"}),
            "absolute_error": ((X, y), {"criterion": "absolute_error", "n_estimators": threads}),
            "monotonic_cst": ((X, y), {"monotonic_cst": [1] + [0] * (X.shape[1] - 1)}),
            "10 outputs": ((X, noisy), {}),
            "max_depth=6": ((X, y), {"max_depth": 6}),
            "min_samples_leaf=50": ((X, y), {"min_samples_leaf": 50}),
            "half NaN": ((np.where(rng.random(X.shape) < 0.5, np.nan, X), y), {}),
            "weights": ((X, y, rng.lognormal(size=len(y))), {}),
        }
        classification = {
            "entropy": ((X, classes[:, 0]), {"criterion": "entropy"}),
            "3 outputs of 4 classes": ((X, classes), {}),
            "10 labels": ((X, noisy > y.mean()), {}),
            "balanced_subsample": ((X, classes[:, 0]), {"class_weight": "balanced_subsample"}),
            "callable oob_score": ((X, classes[:, 0]), {"oob_score": lambda a, b: np.mean(a == b), "n_estimators": 40}),
        }
        for task, cases in (("Regressor", regression), ("Classifier", classification)):
            for label, (data, parameters) in cases.items():
                yield fit_case(f"{label}, {name}", f"RandomForest{task}", data, **forest | parameters)
        yield fit_case(f'splitter="random", {name}', "DecisionTreeRegressor", (X, y), splitter="random")
        yield fit_case(f"ExtraTreesRegressor, {name}", "ExtraTreesRegressor", (X, y), **forest)
        yield fit_case(f"ExtraTreesClassifier, {name}", "ExtraTreesClassifier", (X, classes[:, 0]), **forest)


def shapes(folder: Path | None, threads: int) -> Iterator[Case]:
    for n_rows in (150, 1000):
        yield fit_case(f"{n_rows:,} rows, classes", "RandomForestClassifier", gaussian(n_rows, 8, 3), n_jobs=threads)
        yield fit_case(f"{n_rows:,} rows, numbers", "RandomForestRegressor", gaussian(n_rows, 8, 0), n_jobs=threads)
    yield fit_case("200 x 20,000", "RandomForestClassifier", gaussian(200, 20_000, 2), n_jobs=threads)
    yield fit_case(
        "1,000 classes", "RandomForestClassifier", gaussian(10_000, 12, 1000), n_estimators=10, n_jobs=threads
    )
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 100_000), density=0.001, format="csr", rng=rng)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    data = X, X @ rng.normal(size=100_000) > 0
    yield fit_case("sparse 20,000 x 100,000", "RandomForestClassifier", data, n_estimators=10, n_jobs=threads)
    yield fit_case(
        "sparse counts 10,000 x 50,000", "RandomForestClassifier", word_counts(), n_estimators=20, n_jobs=threads
    )


def frames(folder: Path | None, threads: int) -> Iterator[Case]:
    for name, n_trees in (("diamonds", 100), ("flights", 20), ("hotel", 100), ("adult", 100)):
        frame, y = load_frame(name, folder)
        X, make = as_numbers(frame), partial(getattr(forestkit, "RandomForest" + task_of(y)), n_trees, n_jobs=threads)
        on_array, on_frame = make().fit(X, y), make().fit(frame, y)
        yield Case(f"fit, {name}, pandas", partial(on_frame.fit, frame, y), "its array", partial(on_array.fit, X, y))
        for library, hold in (("pandas", lambda table: table), ("polars", pl.from_pandas), ("Arrow", pa.table)):
            yield Case(
                f"predict, {name}, {library}",
                partial(on_frame.predict, hold(frame)),
                "its array",
                partial(on_array.predict, X),
            )


def each_of(predict: Callable[[Any], object], rows: list[Any]) -> Callable[[], object]:
    return lambda: [predict(row) for row in rows]


def serving(folder: Path | None, threads: int) -> Iterator[Case]:
    """A thousand calls with a different row each, so the milliseconds are microseconds for one."""
    for name in ("adult", "spam", "computers", "crashes"):
        X, y = load_arrays(name, folder)
        ours, theirs = (
            make_forest(library, y.dtype.kind == "i", 100, 1).fit(X, y) for library in ("forestkit", "onnxruntime")
        )
        rows = [X[[row]].astype(np.float32) for row in split_rows(len(y))[0][:1000]]
        session = each_of(partial(theirs.session.run, None), [{"X": row} for row in rows])
        yield Case(f"one array row, {name}", each_of(ours.predict, rows), "onnxruntime", session)
    for name in ("adult", "hotel", "crashes"):
        frame, y = load_frame(name, folder)
        ours, theirs = (
            make_forest(library, is_text(y), 100, threads).fit(frame, y) for library in ("forestkit", "YDF")
        )
        rows = [frame.iloc[[row]] for row in split_rows(len(y))[0][:1000]]
        for library, held in (("pandas", rows), ("polars", list(map(pl.from_pandas, rows)))):
            yield Case(
                f"one {library} row, {name}", each_of(ours.predict, held), "YDF", each_of(theirs.model.predict, held)
            )


def batches(folder: Path | None, threads: int) -> Iterator[Case]:
    for name in ("adult", "chicago"):
        X, y = load_arrays(name, folder)
        ours, theirs, onedal = (
            make_forest(library, y.dtype.kind == "i", 100, threads).fit(X, y)
            for library in ("forestkit", "scikit-learn", "oneDAL")
        )
        with tempfile.TemporaryDirectory() as temporary:
            ours.save(Path(temporary, "saved"))
            loaded = forestkit.load(Path(temporary, "saved"))
        for n_rows in (10, 100, 1000):
            fresh = [partial(model.predict, X[:n_rows]) for model in (ours, theirs, onedal)]
            yield Case(f"predict {n_rows:,} rows, {name}", fresh[0], "scikit-learn", *fresh[1:])
        yield Case(f"predict, loaded model, {name}", partial(loaded.predict, X), "as fitted", partial(ours.predict, X))
        on_sparse = [partial(model.predict, sparse.csr_array(X)) for model in (ours, theirs)]
        yield Case(f"predict, sparse, {name}", on_sparse[0], "scikit-learn", on_sparse[1])


def scaling(folder: Path | None, threads: int) -> Iterator[Case]:
    tuned = {"n_estimators": "auto", "shrinkage": "oob", "oob_score": True}
    for work, family, name, parameters in [
        ("200 trees", "RandomForest", "diamonds", {"n_estimators": 200}),
        ("20 trees", "RandomForest", "flights", {"n_estimators": 20}),
        ("60 trees", "RandomForest", "gauss-200k", {"n_estimators": 60}),
        ("one tree", "DecisionTree", "flights", {}),
        ("one tree", "DecisionTree", "gauss-200k", {}),
        ("pruning by CV", "DecisionTree", "diamonds", {"ccp_alpha": "cv"}),
        ("pruned trees", "RandomForest", "crashes", {"n_estimators": 300, "ccp_alpha": 1e-5}),
        ("auto, shrinkage and score", "RandomForest", "credit", tuned),
        ("auto, shrinkage and score", "RandomForest", "crashes", tuned),
    ]:
        X, y = load_arrays(name, folder)
        kind = getattr(forestkit, family + task_of(y))
        fits = [partial(kind(n_jobs=n, random_state=0, **parameters).fit, X, y) for n in (threads, 1)]
        yield Case(f"{threads} threads, {work}, {name}", fits[0], "one thread", fits[1])
    for name in ("credit", "adult"):
        X, y = load_frame(name, folder)
        searches = [
            forestkit.OOBSearch(forestkit.RandomForestClassifier(random_state=0), n_jobs=n) for n in (threads, 1)
        ]
        for work, calls in [
            ("OOBSearch", [partial(search.fit, X, y) for search in searches]),
            ("compare", [partial(forestkit.compare, X, y, n_jobs=n) for n in (threads, 1)]),
        ]:
            yield Case(f"{threads} threads, {work}, {name}", calls[0], "one thread", calls[1])


def tuning(folder: Path | None, threads: int) -> Iterator[Case]:
    for name in ("diamonds", "wages", "hotel", "adult", "letter", "shuttle"):
        X, y = load_arrays(name, folder)
        ours, theirs = (
            getattr(library, "RandomForest" + task_of(y))(n_jobs=threads) for library in (forestkit, ensemble)
        )
        yield Case(
            f"OOBSearch, {name}",
            partial(forestkit.OOBSearch(ours).fit, X, y),
            "one scikit-learn fit",
            partial(theirs.fit, X, y),
        )
        yield Case(
            f"oob_importance, {name}",
            partial(clone(ours).fit(X, y).oob_importance, X, y),
            "one plain fit",
            partial(ours.fit, X, y),
        )


def explaining(folder: Path | None, threads: int) -> Iterator[Case]:
    import shap

    for name in ("churn", "computers", "adult", "letter"):
        X, y = load_arrays(name, folder)
        ours, theirs = (
            getattr(library, "RandomForest" + task_of(y))(n_jobs=threads).fit(X, y) for library in (forestkit, ensemble)
        )
        explain = partial(shap.TreeExplainer(theirs).shap_values, check_additivity=False)
        for n_rows in (1, 40):
            yield Case(
                f"explain {n_rows} of {name}", partial(ours.explain, X[:n_rows]), "shap", partial(explain, X[:n_rows])
            )


def quantiles(folder: Path | None, threads: int) -> Iterator[Case]:
    from quantile_forest import RandomForestQuantileRegressor

    for name in ("diamonds", "hotel", "computers"):
        X, y = load_arrays(name, folder)
        (train, test), levels = split_rows(len(y)), [0.1, 0.5, 0.9]
        ours, theirs = (
            forestkit.RandomForestRegressor(store_targets=True, n_jobs=threads),
            RandomForestQuantileRegressor(n_jobs=threads),
        )
        fits = [partial(model.fit, X[train], y[train]) for model in (ours, theirs)]
        predicts = partial(ours.predict_quantiles, X[test], levels), partial(theirs.predict, X[test], quantiles=levels)
        both = [lambda pair=pair: [step() for step in pair] for pair in zip(fits, predicts, strict=True)]
        yield Case(f"fit and quantiles, {name}", both[0], "quantile-forest", both[1])
        yield Case(f"quantiles, {name}", predicts[0], "quantile-forest", predicts[1])


def files(folder: Path | None, threads: int) -> Iterator[Case]:
    for name in ("diamonds", "adult", "letter"):
        X, y = load_arrays(name, folder)
        ours, theirs = (
            getattr(library, "RandomForest" + task_of(y))(n_jobs=threads).fit(X, y) for library in (forestkit, ensemble)
        )
        with tempfile.TemporaryDirectory() as temporary:
            saved, pickled, other = (Path(temporary, file) for file in ("saved", "pickled", "other"))
            ours.save(saved)
            pickled.write_bytes(pickle.dumps(ours))
            other.write_bytes(pickle.dumps(theirs))
            yardstick = f"scikit-learn's pickle, {other.stat().st_size / 1e6:.0f} MB", partial(unpickle, other)
            yield Case(f"load {name}, {saved.stat().st_size / 1e6:.1f} MB", partial(forestkit.load, saved), *yardstick)
            yield Case(
                f"unpickle {name}, {pickled.stat().st_size / 1e6:.1f} MB", partial(unpickle, pickled), *yardstick
            )


def effects(folder: Path | None, threads: int) -> Iterator[Case]:
    for name, columns in {
        "adult": ["age", "education"],
        "diamonds": ["carat", "cut"],
        "credit": ["Income"],
        "ames": ["Neighborhood"],
    }.items():
        frame, y = load_frame(name, folder)
        kind = forestkit.RandomForestClassifier if is_text(y) else forestkit.RandomForestRegressor
        forest = kind(n_jobs=threads, random_state=0).fit(frame, y)
        rows = frame.sample(min(len(frame), 4000), random_state=0)
        for column in columns:
            ours = partial(forest.partial_dependence, rows, column)
            grid = ours().grid
            work = f"partial dependence, {name}, {len(grid)} values of {column}"
            yield Case(work, ours, "predict for each", partial(_predict_on_grid, forest, rows, column, grid))
        yield Case(
            f"report, {name}", partial(forest.report, frame, y), "one plain fit", partial(clone(forest).fit, frame, y)
        )


def _predict_on_grid(forest: Any, rows: Any, column: str, grid: np.ndarray) -> None:
    for value in grid:
        forest.predict(rows.assign(**{column: value}))


def records(folder: Path | None, threads: int) -> Iterator[Case]:
    """A thousand calls, so the milliseconds are a call's microseconds."""
    for name in ("adult", "credit", "hotel"):
        frame, y = load_frame(name, folder)
        frame = frame.assign(day=np.datetime64("2020-01-01") + (np.arange(len(frame)) % 900).astype("m8[D]"))
        kind = forestkit.RandomForestClassifier if is_text(y) else forestkit.RandomForestRegressor
        on_frame, on_array = (kind(n_jobs=threads, random_state=0).fit(X, y) for X in (frame, as_numbers(frame)))
        dicts = [[record] for record in json.loads(frame[:1000].to_json(orient="records", date_format="iso"))]
        ours = each_of(on_frame.predict, dicts)
        theirs = each_of(on_array.predict, list(as_numbers(frame)[:1000, None]))
        yield Case(f"one record of {frame.shape[1]} keys, {name}", ours, "one array row", theirs)


def unpickle(path: Path) -> object:
    with path.open("rb") as file:
        return pickle.load(file)


GROUPS = {
    group.__name__: group
    for group in (
        *(single_trees, pruning, options, shapes, scaling, tuning),
        *(frames, serving, records, batches, explaining, effects, quantiles, files),
    )
}


def main() -> None:
    arguments = parser(f"{__doc__} The groups are {', '.join(GROUPS)}.").parse_args()
    print_header("work", "forestkit, ms", "yardstick", "its ms", "ratio", "ratio to oneDAL")
    for group in arguments.names or GROUPS:
        try:
            for case in GROUPS[group](arguments.data, arguments.threads):
                case.ours()
                actions = list(filter(None, (case.ours, case.theirs, case.onedal)))
                rounds = [[best_time(action, seconds=0.3) for action in actions] for _ in range(2)]
                ours, theirs, *onedal = np.min(rounds, axis=0).tolist()
                to_onedal = onedal[0] / ours if onedal else ""
                print_row(case.work, 1000 * ours, case.yardstick, 1000 * theirs, theirs / ours, to_onedal)
        except Unavailable as reason:
            print_row(group, f"cut short: {reason}")


if __name__ == "__main__":
    main()
