"""From a report's evidence to its page. Importing this needs matplotlib and Jinja."""

from functools import partial
from typing import NamedTuple

import numpy as np

from forestkit.data.targets.outputs import Outputs
from forestkit.inspection.effects.dependence import PartialDependence
from forestkit.inspection.formats import format_number, format_percentage, one_line, shorten
from forestkit.inspection.metrics import class_scores, deviance_score, regression_scores
from forestkit.inspection.plots.dependence import MAX_LEVELS
from forestkit.inspection.plots.diagnostics import plot_against, plot_by_threshold, plot_calibration, plot_roc
from forestkit.inspection.plots.images import Image, chart_image, tree_image
from forestkit.inspection.report.columns import column_tables, ignored_table
from forestkit.inspection.report.evidence import Assessment, Basis, Evidence
from forestkit.inspection.report.rare_class import RareClass, find_rare_class
from forestkit.inspection.report.result import Report, score_table
from forestkit.inspection.tables import NO_FORMULAS, TextTable, more_rows

try:
    import jinja2
except ImportError as error:
    raise ImportError("report needs Jinja2. Install forestkit with its 'plot' extra.") from error

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
_WIDTH = 4.3  # Of a chart, in inches. Its letters stay legible on a phone.
_HEIGHT = 3.2
_MAX_CLASSES = 10  # With more, the confusion is a list of the commonest errors.
_MAX_CURVES = 6
_MAX_BARS = 15
_MAX_LEAVES = 24

_SUMMARIES = {
    Basis.OUT_OF_BAG: "Out of bag, on {:,} training rows: each is predicted only by the trees that did not draw it.",
    Basis.TRAINING: "These {:,} rows are the training rows, so the scores are too good. Pass held-out rows to see how "
    "the model will do.",
    Basis.OVERLAPPING: "Some or all of these {:,} rows are training rows, so the scores are too good. Pass held-out "
    "rows, or give a forest its training table unchanged.",
    Basis.OTHER: "On {:,} rows that seem to be new. The scores are fair if the model saw none of them.",
    Basis.UNKNOWN: "On {:,} rows. The scores are fair if the model saw none of them, which it cannot tell.",
}


class _Chart(NamedTuple):
    caption: str
    image: Image


def _scores(outputs: Outputs, y: np.ndarray, values: np.ndarray, weights: np.ndarray, loss: str) -> dict[str, float]:
    if outputs.classes is None:
        return regression_scores(y, values[:, 0], weights) | deviance_score(loss, y, values[:, 0], weights)
    return class_scores(y, outputs.decide(values)[:, 0].astype(np.intp), outputs.expand(values), outputs, weights)


def _constant(outputs: Outputs, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The values of the best constant on these rows, for each of them."""
    if outputs.classes is None:
        return np.full((len(y), 1), np.average(y, weights=weights))
    return np.tile(outputs.one_hot(y[:, None]).T @ weights / weights.sum(), (len(y), 1))


def _class_charts(
    outputs: Outputs, y: np.ndarray, values: np.ndarray, weights: np.ndarray, rare: RareClass | None
) -> list[_Chart]:
    names = [one_line(name) for name in outputs.names]
    probabilities = outputs.expand(values)
    chosen = outputs.decide(values)[:, 0]
    counts = np.bincount(y, minlength=len(names))
    if len(names) == 2:
        shown = [outputs.rarer_class]
        judged = probabilities[:, shown[0]], y == shown[0], weights, names[shown[0]]
    else:
        shown = np.argsort(-counts, kind="stable")[:_MAX_CURVES].tolist()
        judged = probabilities.max(axis=1), y == probabilities.argmax(axis=1), weights, "the likeliest class"
    caption = "Calibration. Honest probabilities lie on the line. The bars are two standard errors."
    charts = [_Chart(caption, chart_image(partial(plot_calibration, *judged), _WIDTH, _HEIGHT))]
    if curves := {names[i]: (probabilities[:, i], y == i, chosen == i) for i in shown if 0 < counts[i] < len(y)}:
        caption = "ROC curve. A dot marks the model's decision rule."
        charts.append(_Chart(caption, chart_image(partial(plot_roc, curves, weights), _WIDTH, _HEIGHT)))
    if rare:
        caption = "Precision and recall, if the rows from each probability up are flagged."
        draw = partial(plot_by_threshold, rare.name, rare.thresholds, rare.precision, rare.recall)
        charts.append(_Chart(caption, chart_image(draw, _WIDTH, _HEIGHT)))
    return charts


def _number_charts(y: np.ndarray, values: np.ndarray, weights: np.ndarray) -> list[_Chart]:
    captions = "Observed against predicted. Orange dots are the means of bins.", "Residuals."
    return [
        _Chart(caption, chart_image(partial(plot_against, values[:, 0], y, weights, bool(index)), _WIDTH, _HEIGHT))
        for index, caption in enumerate(captions)
    ]


def _decision_rule(outputs: Outputs) -> str:
    if outputs.n_classes != [2]:
        rule = "most probable class" if outputs.costs is None else "class of least expected cost"
        return f"The model predicts the {rule}."
    threshold = outputs.threshold if outputs.rarer_class else 1 - outputs.threshold
    reason = "" if outputs.costs is None else ", where that has the least expected cost"
    name = one_line(outputs.names[outputs.rarer_class])
    return f"The model predicts {name} above a probability of {format_number(100 * threshold, 3)}%{reason}."


def _confusion(outputs: Outputs, assessment: Assessment) -> TextTable:
    """In rows, whatever their weights."""
    names = [shorten(name, 24) for name in outputs.names]
    n = len(names)
    cells, counts = np.unique(assessment.rows.y[:, 0] * n + outputs.decide(assessment.values)[:, 0], return_counts=True)
    if n <= _MAX_CLASSES:
        table = np.bincount(cells, counts, n * n).reshape(n, n)
        rows = [[name, *(f"{count:,.0f}" for count in row)] for name, row in zip(names, table, strict=True)]
        return TextTable(["true \\ predicted", *names], rows, 1, _decision_rule(outputs))
    errors = [i for i in np.argsort(-counts, kind="stable") if cells[i] // n != cells[i] % n]
    rows = [[names[cells[i] // n], names[cells[i] % n], f"{counts[i]:,}"] for i in errors[:_MAX_BARS]]
    caption = f"{_decision_rule(outputs)} These are its commonest errors."
    return TextTable(["true", "predicted", "rows"], rows, 2, caption, more_rows(len(errors) - len(rows)))


def _effect_chart(effect: PartialDependence) -> _Chart:
    (axis,) = effect.axes
    height = max(_HEIGHT, 0.8 + 0.22 * min(len(axis.points), MAX_LEVELS)) if axis.has_levels else _HEIGHT
    return _Chart(one_line(axis.name), chart_image(effect.plot, _WIDTH, height))


def _fidelity(evidence: Evidence) -> str:
    if (mimic := evidence.mimic) is None:
        return ""
    what = "predictions" if evidence.model.outputs.classes is None else "probabilities"
    parts = [] if mimic.r2 is None else [f"explains {mimic.r2:.0%} of the variance of the model's {what}"]
    if mimic.agreement is not None:
        parts.append(f"predicts the same class for {format_percentage(mimic.agreement)} of the rows")
    return f"This tree was fitted to the model's {what} for these rows." + (
        f" It {' and '.join(parts)}." if parts else ""
    )


def render(evidence: Evidence) -> Report:
    schema, outputs, tree_set = evidence.model.schema, evidence.model.outputs, evidence.model.tree_set
    assessment = evidence.assessment
    rows, values, importance = assessment.rows, assessment.values, assessment.importance
    y = rows.y[:, 0]
    weights = np.ones(len(y)) if rows.weights is None else rows.weights
    scores, constant_scores = (
        _scores(outputs, y, own, weights, assessment.loss) for own in (values, _constant(outputs, y, weights))
    )
    summary = _SUMMARIES[assessment.basis].format(len(y))
    if assessment.expected_loss is not None:
        title, expected = assessment.expected_loss
        summary += f" On new rows, the fit expects its {title} to be {format_number(expected, 3)}."
    n_bars = min(_MAX_BARS, len(schema.columns))
    view = assessment.tree if evidence.mimic is None else evidence.mimic.tree
    assert view is not None
    classifies = outputs.classes is not None
    rare = find_rare_class(outputs, y, values, weights) if classifies else None
    fragment = _TEMPLATES.get_template("report.html").render(
        title=evidence.title,
        description=evidence.description,
        no_formulas=NO_FORMULAS,
        n_trees=len(tree_set.trees),
        n_leaves=sum(len(tree.leaf_sizes) for tree in tree_set.trees),
        summary=summary,
        is_training=assessment.basis in (Basis.TRAINING, Basis.OVERLAPPING),
        is_out_of_bag=assessment.basis == Basis.OUT_OF_BAG,
        is_weighted=rows.weights is not None,
        scores=score_table(scores, constant_scores),
        confusion=_confusion(outputs, assessment) if classifies else None,
        rare_class=rare and (rare.threshold_table(), rare.top_table()),
        diagnostics=_class_charts(outputs, y, values, weights, rare)
        if classifies
        else _number_charts(y, values, weights),
        importance=chart_image(partial(importance.plot, max_features=n_bars), _WIDTH + 1.2, 0.9 + 0.25 * n_bars),
        effects=[_effect_chart(effect) for effect in evidence.effects],
        tree=tree_image(view, _MAX_LEAVES),
        fidelity=_fidelity(evidence),
        columns=column_tables(schema, rows, evidence.is_used),
        ignored=ignored_table(schema, rows, evidence.is_used, evidence.reads_words),
        has_curves=any(effect.axes[0].curves for effect in evidence.effects),
    )
    page = _TEMPLATES.get_template("page.html").render(title=evidence.title, fragment=fragment)
    return Report(str(assessment.basis), scores, constant_scores, importance, page, summary, fragment)
