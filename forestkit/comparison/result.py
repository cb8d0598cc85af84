"""The result of a comparison."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import stats

from forestkit.comparison.tree_sizes import TreeSizes
from forestkit.inspection.formats import format_number, format_signed, one_line
from forestkit.inspection.metrics import LOSSES, METRIC_TITLES
from forestkit.inspection.plots.colours import BLUE, GREY, ORANGE
from forestkit.inspection.tables import Tabular, TextTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Difference(NamedTuple):
    """A model's score minus the best model's, fold by fold: its `mean`, and a 95% interval from `low` to `high`."""

    mean: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        """Whether the interval excludes zero."""
        return self.low > 0 or self.high < 0


def corrected_interval(differences: np.ndarray, test_ratio: float) -> Difference:
    """The mean of the folds' differences, with a 95% t interval corrected as by Nadeau and Bengio (2003).

    Folds have training rows in common, so the variance of their mean has a term in `test_ratio`: test rows over
    training rows.
    """
    differences = differences[~np.isnan(differences)]
    n_folds = len(differences)
    mean = float(differences.mean())
    if n_folds < 2:
        return Difference(mean, -np.inf, np.inf)
    margin = float(stats.t.ppf(0.975, n_folds - 1) * np.sqrt((1 / n_folds + test_ratio) * differences.var(ddof=1)))
    return Difference(mean, mean - margin, mean + margin)


def _mean(scores: np.ndarray) -> float:
    """The mean over the folds that have a score. A fold has no AUC if its test rows are of one class."""
    return float(np.nanmean(scores)) if not np.isnan(scores).all() else np.nan


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Tabular):
    """What `compare` found for a `task`, with the models ranked by `metric`.

    `scores[model][metric]`, `fit_time[model]` and `predict_time[model]` in seconds, and `leaves[model]` are arrays over
    the folds. `model` is the winner fitted on all rows, or None without `refit`. `tree_sizes` is a `TreeSizes`, or None
    if the models were given. `leaks` names the columns that each predict y almost perfectly, and `notes` are sentences
    on how the scores were taken.
    """

    task: str
    metric: str  # The metric that ranks the models.
    scores: dict[str, dict[str, np.ndarray]]
    fit_time: dict[str, np.ndarray]
    predict_time: dict[str, np.ndarray]
    leaves: dict[str, np.ndarray]  # The number of leaves, or NaN for a model that has none.
    n_rows: int
    test_ratio: float  # A fold's test rows over its training rows.
    model: Any = None
    tree_sizes: TreeSizes | None = None
    leaks: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def ranking(self) -> list[str]:
        """The models' names, with the best first."""
        sign = 1 if self.metric in LOSSES else -1
        return sorted(
            self.scores, key=lambda model: np.nan_to_num(sign * _mean(self.scores[model][self.metric]), nan=np.inf)
        )

    @property
    def best(self) -> str:
        """The best model's name."""
        return self.ranking[0]

    @property
    def differences(self) -> dict[str, Difference]:
        """A `Difference` for each model."""
        best = self.scores[self.best][self.metric]
        return {
            model: corrected_interval(scores[self.metric] - best, self.test_ratio)
            for model, scores in self.scores.items()
        }

    @property
    def verdict(self) -> str:
        """One sentence on which model wins, and how surely."""
        best, *others = self.ranking
        title = METRIC_TITLES.get(self.metric, self.metric)
        close = [one_line(model) for model in others if not self.differences[model].is_clear]
        if close:
            return f"Best by {title}: {one_line(best)}, but not clearly better than {' or '.join(close)}."
        margin = ", clearly better than every other model" if others else ""
        return f"Best by {title}: {one_line(best)}{margin}."

    def to_dict(self) -> dict[str, list[Any]]:
        """One entry for each model in each column, for building a frame. Times and leaves are medians."""
        models = list(self.scores)
        columns = dict[str, list[Any]](model=list(self.scores))
        for metric in self.scores[self.best]:
            folds = [self.scores[model][metric] for model in models]
            columns[metric] = [_mean(scores) for scores in folds]
            columns[f"{metric}_std"] = [_spread(scores) for scores in folds]
        for name in ("fit_time", "predict_time", "leaves"):  # The first fold's time may include compiling.
            columns[name] = [float(np.median(getattr(self, name)[model])) for model in models]
        means, lows, highs = map(list, zip(*self.differences.values(), strict=True))
        return columns | {"difference": means, "difference_low": lows, "difference_high": highs}

    def _tables(self) -> list[TextTable]:
        columns = self.to_dict()
        metrics = list(self.scores[self.best])
        rows = []
        for i, (model, difference) in enumerate(self.differences.items()):
            scores = [
                _with_spread(columns[metric][i], columns[f"{metric}_std"][i], columns[metric]) for metric in metrics
            ]
            times = [f"{format_number(1000 * columns[name][i], 2)} ms" for name in ("fit_time", "predict_time")]
            leaves = "" if np.isnan(columns["leaves"][i]) else f"{columns['leaves'][i]:,.0f}"
            mean, low, high = (format_signed(value, 2) for value in difference)
            behind = "best" if model == self.best else f"{mean} [{low}, {high}]"
            rows.append([one_line(model), *scores, *times, leaves, behind])
        titles = [METRIC_TITLES.get(metric, metric) for metric in metrics]
        header = [
            "model",
            *titles,
            "fit",
            "predict",
            "leaves",
            f"{METRIC_TITLES.get(self.metric, self.metric)} - best [95%]",
        ]
        caption = f"Task: {self.task}. {self.n_rows:,} rows, {len(self.fit_time[self.best])} folds, mean ± sd."
        sentences = [self.verdict, *([self.tree_sizes.sentence] if self.tree_sizes else []), *self.notes]
        return [TextTable(header, rows, 1, caption, "\n".join(sentences))]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each model's folds and mean. A bar that crosses the line is not clearly behind the best."""
        from forestkit.inspection.plots.canvas import chart_axes, literal_text

        ax = chart_axes(ax, height=1.5 + 0.45 * len(self.scores))
        ranking = self.ranking
        best = _mean(self.scores[self.best][self.metric])
        ax.axvline(best, color=ORANGE, linewidth=1)
        for position, model in enumerate(ranking):
            folds = self.scores[model][self.metric]
            difference = self.differences[model]
            is_last = model == ranking[-1]  # Only one model's artists go into the legend.
            ax.plot(folds, [position + 0.22] * len(folds), "|", color=GREY, label="folds" if is_last else "")
            label = "95% interval of the gap to the best" if is_last else ""
            ax.plot(
                [best + difference.low, best + difference.high], [position] * 2, color=BLUE, linewidth=2, label=label
            )
            ax.plot(_mean(folds), position, "o", color=BLUE if position else ORANGE, markersize=8)
        ax.set_yticks(range(len(ranking)), [one_line(model) for model in ranking], **literal_text())
        direction = "lower" if self.metric in LOSSES else "higher"
        ax.set_xlabel(f"{METRIC_TITLES.get(self.metric, self.metric)} ({direction} is better)", **literal_text())
        ax.set_ylim(len(ranking) - 0.4, -0.6)
        ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
        return ax


def _spread(scores: np.ndarray) -> float:
    """The standard deviation over the folds that have a score."""
    known = scores[~np.isnan(scores)]
    return float(known.std(ddof=1)) if len(known) > 1 else np.nan


def _with_spread(mean: float, spread: float, column: list[float]) -> str:
    """`mean ± spread`, with the same decimals for all the means in `column`.

    The decimals give three digits of the smallest mean that is over a tenth of the largest.
    """
    smallest = min((abs(value) for value in column if abs(value) > max(map(abs, column)) / 10), default=1.0)
    decimals = max(0, 2 - int(np.floor(np.log10(smallest))))
    if decimals < 9 and smallest < 1e12:  # Beyond these, fixed-point numbers are too long to read.
        return f"{mean:.{decimals}f} ± {spread:.{decimals}f}"
    return f"{mean:.3g} ± {spread:.2g}"
