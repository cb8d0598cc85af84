"""The waterfall of one row's Shapley values, and the summary of many rows'."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from forestkit.data.columns.codes import MISSING, RARE
from forestkit.inspection.formats import format_number, format_signed, shorten
from forestkit.inspection.plots.canvas import Axes, chart_axes, literal_text, pyplot
from forestkit.inspection.plots.colours import BLUE, GREY, INK, ORANGE

_MAX_DOTS = 2000  # For each feature. More rows are sampled, since their dots would only draw slowly and overlap.
_JITTER_BINS = 80  # Dots are spread vertically by how many fall in the same bin along the axis.


class ExplainedRows(NamedTuple):
    """The Shapley values of one class or output, with what a plot needs to label them."""

    values: np.ndarray  # (n_rows, n_features).
    base_values: np.ndarray  # By row.
    title: str  # What the values add up to, as in "probability of yes".
    feature_names: list[str]
    data: np.ndarray  # (n_rows, n_features): the rows of X, with codes for categories.
    is_categorical: np.ndarray  # By feature.
    describe_cell: Callable[[int, int], str]  # From a row and a feature to the cell's value as the user wrote it.
    base_name: str


def plot_waterfall(explanation: ExplainedRows, row: int, ax: Axes | None, max_features: int) -> Axes:
    """Draw the steps from the average prediction to one row's prediction."""
    values = explanation.values[row]
    base = explanation.base_values[row]
    order = np.argsort(-np.abs(values), kind="stable")
    shown, others = (order, order[:0]) if len(order) <= max_features else np.split(order, [max_features - 1])
    labels = [
        f"{shorten(explanation.feature_names[i])} = {shorten(explanation.describe_cell(row, i), 22)}" for i in shown
    ]
    steps = values[shown]
    if len(others):
        labels = [*labels, f"{len(others)} other features"]
        steps = np.append(steps, values[others].sum())

    ax = chart_axes(ax, height=1.5 + 0.33 * len(steps))
    style = literal_text()
    positions = np.arange(len(steps))
    stops = base + np.cumsum(steps)
    ax.barh(positions, steps, left=stops - steps, height=0.65, color=np.where(steps > 0, ORANGE, BLUE))
    ax.vlines(stops[:-1], positions[:-1], positions[1:], color=GREY, linewidth=0.7, zorder=0)
    for position, step, stop in zip(positions, steps, stops, strict=True):
        anchor = max(stop, stop - step), position
        ax.annotate(format_signed(step, 3), anchor, (4, 0), textcoords="offset points", va="center", fontsize=9)
    ax.vlines([base, stops[-1]], [-0.6, positions[-1]], [0, positions[-1] + 0.6], color=INK, linewidth=0.9)
    ax.annotate(f"{explanation.base_name} {format_number(base, 3)}", (base, -0.65), ha="center", va="bottom")
    ax.annotate(
        f"this row {format_number(stops[-1], 3)}",
        (stops[-1], positions[-1] + 0.7),
        ha="center",
        va="top",
        weight="bold",
    )
    ax.set_yticks(positions, labels, **style)
    ax.set_xlabel(explanation.title, **style)
    ax.use_sticky_edges = False
    ax.spines["left"].set_visible(False)
    ax.set_ylim(len(steps) + 0.5, -1.5)
    _widen_for_texts(ax)
    return ax


def plot_summary(explanation: ExplainedRows, ax: Axes | None, max_features: int) -> Axes:
    """Draw a dot for each row and feature, coloured by the feature's value. A category's extreme levels are named."""
    values = explanation.values
    shown = np.argsort(-np.abs(values).mean(axis=0), kind="stable")[:max_features]
    rng = np.random.default_rng(0)
    ax = chart_axes(ax, height=1.3 + 0.45 * len(shown))
    style = literal_text()
    rows = rng.permutation(len(values))[:_MAX_DOTS]
    gradient = pyplot.matplotlib.colors.LinearSegmentedColormap.from_list("", [BLUE, "#d8d2c8", ORANGE])
    colours = gradient.with_extremes(bad=INK)
    edges = np.histogram_bin_edges(values[rows][:, shown], _JITTER_BINS)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    for position, feature in enumerate(shown):
        effects = values[rows, feature]
        cells = explanation.data[rows, feature]
        bins = np.digitize(effects, edges)
        crowding = np.bincount(bins)[bins] - 1
        heights = position + rng.uniform(-0.27, 0.27, len(rows)) * np.sqrt(crowding / max(crowding.max(), 1))
        if explanation.is_categorical[feature]:
            ax.scatter(effects, heights, s=7, color=np.where(cells == MISSING, INK, GREY), linewidths=0)
            _name_extreme_levels(ax, explanation, feature, rows, effects, position, style)
        else:
            ranks = rankdata(cells, "dense", nan_policy="omit")
            shades = (ranks - 1) / max(np.nanmax(ranks, initial=1) - 1, 1)
            ax.scatter(effects, heights, s=7, c=shades, cmap=colours, vmin=0, vmax=1, linewidths=0, plotnonfinite=True)
    ax.set_yticks(range(len(shown)), [shorten(explanation.feature_names[i]) for i in shown], **style)
    ax.set_xlabel(f"effect on the {explanation.title}", **style)
    ax.set_ylim(len(shown) - 0.4, -0.8)
    ax.margins(x=0.05)
    _widen_for_texts(ax)
    for label, colour in [("low value", BLUE), ("high value", ORANGE), ("missing", INK), ("category", GREY)]:
        ax.scatter([], [], s=20, color=colour, label=label)
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, handletextpad=0, columnspacing=1)
    return ax


def _widen_for_texts(ax: Axes) -> None:
    """Widen the x limits until the texts fit. Texts keep their size as the limits move, so this takes a few rounds."""
    for _ in range(3):
        ax.figure.canvas.figure.draw_without_rendering()
        edges = [ax.transData.inverted().transform(text.get_window_extent().padded(10))[:, 0] for text in ax.texts]
        reach = np.concatenate([ax.get_xlim(), *edges])
        ax.set_xlim(reach.min(), reach.max())


def _name_extreme_levels(
    ax: Axes,
    explanation: ExplainedRows,
    feature: int,
    rows: np.ndarray,
    effects: np.ndarray,
    position: int,
    style: dict[str, Any],
) -> None:
    """Label the two levels of a category that have the lowest and the highest mean effect."""
    codes = explanation.data[rows, feature]
    _, firsts, levels, counts = np.unique(codes, return_index=True, return_inverse=True, return_counts=True)
    means = np.bincount(levels, effects) / counts
    if means.min() < means.max():
        for level, side in [(means.argmin(), "right"), (means.argmax(), "left")]:
            is_pool = codes[firsts[level]] == RARE
            text = "<rare>" if is_pool else shorten(explanation.describe_cell(rows[firsts[level]], feature), 20)
            ax.text(means[level], position - 0.28, text, ha=side, va="bottom", fontsize=8, color=INK, **style)
