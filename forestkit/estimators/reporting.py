"""Gathering a report's evidence: predictions, importance, effects, and a small tree that mimics the model."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from forestkit.data.matrix.blocks import Matrix
from forestkit.data.matrix.hashing import checksum_of, hash_rows
from forestkit.data.matrix.parts import dense, sample_rows
from forestkit.data.tables.opening import open_table
from forestkit.data.targets.outputs import Outputs
from forestkit.data.targets.reading import read_y, renumber_classes, warn_of_misaligned_rows
from forestkit.data.targets.weights import read_weights
from forestkit.data.training import Targets, make_training_set
from forestkit.inspection.axis import make_axis
from forestkit.inspection.effects.dependence import dependence_on
from forestkit.inspection.effects.permutation import importance_by_predicting
from forestkit.inspection.extracted import extracted_columns, read_texts
from forestkit.inspection.formats import WEEKDAYS
from forestkit.inspection.report.evidence import Assessment, Basis, Evidence, Mimic, Rows
from forestkit.inspection.report.result import Report
from forestkit.inspection.trees.view import TreeView
from forestkit.model.losses import make_loss_targets
from forestkit.model.model import Model
from forestkit.tree.fitting import fit_tree
from forestkit.tree.params import TreeParams

_N_PERMUTED = 30  # The columns with the highest impurity importance.
_MOSTLY_DISTINCT = 0.9
_MIN_MATCHES = 4  # Among the rows that a model knows again. Fewer may be chance.
_N_EFFECTS = 6
_RESOLUTION = 40
_MIMIC_LEAVES = 12
_MAX_MIMICKED_VALUES = 32  # With more classes, the small tree learns the predicted class and not the probabilities.
# Each step takes a sample of up to so many rows, and fewer if the table is wide or has many classes.
_ROWS_TO_PERMUTE = 5000
_ROWS_FOR_EFFECTS = 1000
_ROWS_TO_MIMIC = 50_000
_MAX_CELLS = 1 << 23


def read_rows(model: Model, X: Any, y: Any, sample_weight: Any, matrix: Matrix) -> Rows:
    schema, outputs = model.schema, model.outputs
    if outputs.n_outputs > 1:
        raise ValueError(f"report needs a model of one target, but this one has {outputs.n_outputs}. Fit one for each.")
    warn_of_misaligned_rows(X, y=y, sample_weight=sample_weight)
    weights = read_weights(sample_weight, matrix.shape[0])
    if not matrix.shape[0] or (weights is not None and not weights.any()):
        raise ValueError("report needs a row that has weight.")
    known = set(map(str, schema.labels or ()))
    table = open_table(X, schema.labels)
    others = [str(label) for label in table.labels or () if known and str(label) not in known]
    y, found = read_y(y, matrix.shape[0], outputs.classes is not None)
    without_levels = (index for index, column in enumerate(schema.columns) if column.levels == ())
    texts = read_texts(schema, X, extracted_columns(schema).union(without_levels))
    has_new_level = {
        index: column.has_new_level(cells)
        for index, cells in schema.read_levels(table).items()
        if not (column := schema.columns[index]).expects_new
    }
    rows = Rows(matrix, renumber_classes(y, found, outputs), weights, 0, others, texts, has_new_level)
    if weights is None:
        return with_checksum(model, rows)
    return with_checksum(model, rows._replace(weights=weights / weights.max()).take(np.flatnonzero(weights)))


def with_checksum(model: Model, rows: Rows) -> Rows:
    model.schema.refuse_infinity(rows.matrix)
    return rows._replace(checksum=checksum_of(model.schema.unscored(rows.matrix), rows.y))


def _sample(rows: Rows, max_rows: int, values_per_row: int) -> Rows:
    n_rows, n_columns = rows.matrix.shape
    return rows.take(sample_rows(n_rows, min(max_rows, max(2, _MAX_CELLS // max(n_columns, values_per_row)))))


def assess_by_predicting(
    model: Model, rows: Rows, training_checksums: set[int], importances: np.ndarray, n_jobs: int | None
) -> Assessment:
    sample = _sample(rows, _ROWS_TO_PERMUTE, model.outputs.n_values)
    importance = importance_by_predicting(
        model,
        dense(sample.matrix),
        make_loss_targets(sample.y, sample.weights, model.outputs),
        lambda matrix, _: model.values(matrix, n_jobs),
        permuted=np.argsort(-importances, kind="stable")[:_N_PERMUTED].tolist(),
    )
    values = model.values(rows.matrix, n_jobs)
    return Assessment(_basis(model, rows, training_checksums), rows, values, importance)


def _basis(model: Model, rows: Rows, training_checksums: set[int]) -> Basis:
    if rows.checksum in training_checksums:
        return Basis.TRAINING
    hashes = np.unique(hash_rows(model.schema.unscored(rows.matrix), rows.y))
    known = np.array(model.schema.row_hashes, np.uint64)
    # In a table whose rows repeat by nature, new rows equal training rows too.
    if not len(known) or len(hashes) < _MOSTLY_DISTINCT * len(rows.y):
        return Basis.UNKNOWN
    return (
        Basis.OVERLAPPING if np.count_nonzero(np.isin(known, hashes)) >= min(_MIN_MATCHES, len(known)) else Basis.OTHER
    )


def _fit_mimic(model: Model, rows: Rows, n_jobs: int | None) -> Mimic:
    schema, outputs = model.schema, model.outputs
    matrix = _sample(rows, _ROWS_TO_MIMIC, outputs.n_values).matrix
    values = model.values(matrix, n_jobs)
    learns_values = outputs.n_values <= _MAX_MIMICKED_VALUES
    if learns_values:
        data = make_training_set(schema, matrix, Targets(values, Outputs(outputs.n_values), len(values)), n_jobs)
    else:
        outputs = replace(outputs, costs=None)  # They have already had their say in these classes.
        labels = model.outputs.decide(values)
        data = make_training_set(schema, matrix, Targets(labels, outputs, len(labels)), n_jobs)
    params = TreeParams(criterion="squared_error" if learns_values else "gini", max_leaf_nodes=_MIMIC_LEAVES)
    mimic = fit_tree(params, data, lambda seed: [], n_jobs)
    own = mimic.model.values(matrix, n_jobs)
    unit = np.abs(values).max() or 1
    r2 = (
        r2_score(values / unit, own / unit, multioutput="variance_weighted") if learns_values and len(own) > 1 else None
    )
    agreement = None
    if outputs.classes is not None:
        agreement = float(np.mean(outputs.decide(own) == model.outputs.decide(values)))
    return Mimic(TreeView(mimic.tree, schema, outputs, None), r2, agreement)


def make_report(estimator: Any, model: Model, assessment: Assessment, n_jobs: int | None) -> Report:
    from forestkit.inspection.report.page import render

    schema, outputs, tree_set = model.schema, model.outputs, model.tree_set
    is_used = np.zeros(len(schema.sources) + 1, bool)  # Leaves mark the last.
    for tree in tree_set.trees:
        is_used[tree.features] = True
    if model.linear is not None:
        is_used[model.linear.columns] = True
    is_used = is_used[:-1]
    # A feature without levels or gaps is a constant, although a linear term has a curve for it.
    is_used[
        list({i for i, column in enumerate(schema.feature_columns) if column.levels == ()} - schema.with_missing)
    ] = False
    order = np.argsort(-assessment.importance.mean, kind="stable")
    # A date may have a curve for each weekday, at one hour. A sample would have too few rows to choose its grid from.
    n_points = _RESOLUTION * (len(WEEKDAYS) if schema.extracted else 1)
    sample = _sample(assessment.rows, _ROWS_FOR_EFFECTS, n_points * outputs.n_values)
    spans = assessment.rows if schema.extracted else sample
    effects = [
        dependence_on(
            model, [make_axis(schema, spans.matrix, spans.texts, column, None, _RESOLUTION)], sample.matrix, n_jobs
        )
        for column in order[schema.by_column(is_used)[order]][:_N_EFFECTS].tolist()
    ]
    mimic = None if assessment.tree else _fit_mimic(model, assessment.rows, n_jobs)
    name = type(estimator).__name__
    marks = getattr(estimator, "categorical_features", None)  # A column that is marked as a category gets no score.
    reads_words = getattr(estimator, "extract_features", False) and (marks is None or isinstance(marks, str))
    return render(Evidence(name, repr(estimator), model, assessment, is_used, reads_words, effects, mimic))
