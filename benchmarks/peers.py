"""Other libraries, set up to grow the forest that forestkit grows by default, behind `fit` and `predict`."""

import importlib
import math
import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from benchmarks.tables import Unavailable

_MOST_ONNX_VALUES = 2_500_000  # skl2onnx takes minutes to convert more.
_MODULES = {"forestkit": "forestkit", "oneDAL": "sklearnex.ensemble", "scikit-learn": "sklearn.ensemble"}


@dataclass
class Peer:
    classifies: bool
    n_trees: int
    n_threads: int

    def n_tried(self, X: Any) -> int:
        return math.isqrt(X.shape[1]) if self.classifies else X.shape[1]


class Ydf(Peer):
    def fit(self, X: Any, y: Any) -> Self:
        import ydf

        learner = ydf.RandomForestLearner(
            label="y",
            task=ydf.Task.CLASSIFICATION if self.classifies else ydf.Task.REGRESSION,
            num_trees=self.n_trees,
            num_threads=self.n_threads,
            max_depth=-1,
            min_examples=1,
            num_candidate_attributes=self.n_tried(X),
            compute_oob_performances=False,
        )
        self.model = learner.train({"x": X, "y": y} if isinstance(X, np.ndarray) else X.assign(y=y), verbose=0)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        values = self.model.predict({"x": X}, num_threads=self.n_threads)
        if not self.classifies:
            return values
        classes = np.array(self.model.label_classes(), int)
        return classes[values.argmax(axis=1) if values.ndim == 2 else (values > 0.5) * 1]


class Biosphere(Peer):
    """It has squared error only, which on two classes is Gini impurity."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        import biosphere

        if self.classifies and y.max() > 1:
            raise Unavailable("over two classes")
        self.model = biosphere.RandomForest(self.n_trees, None, self.n_tried(X), n_jobs=self.n_threads)
        self.model.fit(X, y.astype(np.float64))
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.model.predict(X) > 0.5 if self.classifies else self.model.predict(X)


class FastForest(Peer):
    """Full trees on whole samples, though each split is still chosen on at most 320 rows."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        os.environ["RAYON_NUM_THREADS"] = str(self.n_threads)
        import fastforest

        kind = fastforest.FastForestClassifier if self.classifies else fastforest.FastForest
        whole = {"bootstrap_fraction": 1.0, "bootstrap_max": None, "replacement": True, "min_node_size": 2}
        self.model = kind(self.n_trees, max_features=self.n_tried(X) / X.shape[1], seed=0, **whole).fit(X, y)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.model.predict(X)


class OnnxRuntime(Peer):
    """Serves scikit-learn's forest, in float32."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        import onnxruntime
        from skl2onnx import to_onnx

        def grow(n_trees: int) -> Any:
            return make_forest("scikit-learn", self.classifies, n_trees, self.n_threads).fit(X, y)

        if len(y) > 100_000 or grow(1)[0].tree_.value.size * self.n_trees > _MOST_ONNX_VALUES:
            raise Unavailable("too large to convert")
        model = to_onnx(
            grow(self.n_trees), X[:1].astype(np.float32), options={"zipmap": False} if self.classifies else None
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.n_threads
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.session.run(None, {"X": X.astype(np.float32, copy=False)})[0]


_ADAPTERS = {"YDF": Ydf, "fastforest": FastForest, "biosphere": Biosphere, "onnxruntime": OnnxRuntime}
LIBRARIES = (*_MODULES, *_ADAPTERS)


def forest_class(library: str, name: str) -> Any:
    return getattr(importlib.import_module(_MODULES[library]), name)


def make_forest(library: str, classifies: bool, n_trees: int, n_threads: int) -> Any:
    if library in _ADAPTERS:
        return _ADAPTERS[library](classifies, n_trees, n_threads)
    kind = forest_class(library, "RandomForestClassifier" if classifies else "RandomForestRegressor")
    return kind(n_estimators=n_trees, n_jobs=n_threads, random_state=0)


def ran_on_onedal(forest: Any) -> bool:
    """scikit-learn-intelex silently runs scikit-learn for what oneDAL lacks."""
    return hasattr(forest, "_onedal_estimator")
