"""Fitting a survival forest."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from forestkit.data.tables.opening import open_training_table
from forestkit.data.targets.outputs import Outputs
from forestkit.data.targets.reading import warn_of_misaligned_rows
from forestkit.data.targets.weights import read_weights
from forestkit.data.training import TrainingSet, read_training_set
from forestkit.ensemble.forest.fitting import FittedForest, fit_forest
from forestkit.ensemble.forest.params import ForestParams
from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.ensemble.out_of_bag.scoring import OutOfBagScore, by_table_row
from forestkit.ensemble.survival.concordance import concordance
from forestkit.ensemble.survival.events import N_HORIZONS, Events, Timeline, make_timeline, read_events
from forestkit.ensemble.survival.leaves import as_risk_tree
from forestkit.model.model import Model


class FittedSurvival(NamedTuple):
    forest: FittedForest  # Its leaves hold risks. Its `targets` has each rank's time, or is None without curves.
    timeline: Timeline

    @property
    def model(self) -> Model:
        return self.forest.model


def fit_survival(
    params: ForestParams,
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    earlier: FittedSurvival | None,
    has_curves: bool,
) -> FittedSurvival:
    options = replace(params.read_options(), schema=earlier.model.schema if earlier else None)
    table = open_training_table(X, earlier.model.schema.labels if earlier else None)
    n_rows = table.shape[0]
    warn_of_misaligned_rows(X, y=y, sample_weight=sample_weight, groups=groups)
    events = read_events(y, n_rows)
    weights = read_weights(sample_weight, n_rows)
    rows = slice(None) if weights is None else np.flatnonzero(weights)
    events = events.take(rows)
    timeline, ranks = make_timeline(events, None if weights is None else weights[rows] / (weights.max() or 1))
    scores = np.zeros((n_rows, N_HORIZONS))
    scores[rows] = timeline.scores[ranks]
    data = replace(read_training_set(table, scores, sample_weight, options, groups), stored_ranks=ranks)
    if earlier and not np.array_equal(earlier.timeline.times, timeline.times):
        raise ValueError("With warm_start, a survival forest needs the same X and y in every fit.")

    n_later = np.cumsum(timeline.is_event_time[::-1])[::-1].astype(np.float64)
    finish = partial(as_risk_tree, n_later=n_later, keeps_samples=has_curves)
    forest = fit_forest(params, data, earlier.forest if earlier else None, finish=finish)
    model = replace(forest.model, outputs=Outputs(1))
    forest = forest._replace(model=model, targets=np.repeat(timeline.times, 2) if has_curves else None)
    if params.oob_score:
        forest = forest._replace(oob_score=_score_out_of_bag(forest, data, events, params.n_jobs))
    return FittedSurvival(forest, timeline)


def _score_out_of_bag(forest: FittedForest, data: TrainingSet, events: Events, n_jobs: int | None) -> OutOfBagScore:
    risks = OutOfBag(forest.bags, data.matrix, n_jobs).mean_values(forest.model.tree_set.trees)
    rows = np.flatnonzero(~np.isnan(risks[:, 0]))
    score = concordance(events.take(rows), risks[rows, 0], data.row_weights[rows]) if len(rows) else np.nan
    return OutOfBagScore(score, by_table_row(risks, data)[:, 0])
