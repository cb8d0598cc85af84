"""Partial dependence as a curve, as dots by level, or for a pair of columns as a heat map."""

from collections import Counter
from typing import Any

import numpy as np

from forestkit.data.extractors.parts import Part
from forestkit.data.matrix.parts import sample_rows
from forestkit.data.tables.cells import Kind, find_zone
from forestkit.inspection.axis import Axis
from forestkit.inspection.formats import WEEKDAYS, format_percentage, format_value, shorten
from forestkit.inspection.plots.canvas import Axes, chart_axes, dates, literal_text, pyplot
from forestkit.inspection.plots.colours import BLUE, GREY, INK, ORANGE, class_colours

MAX_LEVELS = 20  # The commonest are drawn.
_N_BINS = 40
_HISTOGRAM_HEIGHT = 0.12  # A share of the axes.
_MAX_TICKS = 16
_MAX_DOTS = 1000
_MIN_SHARE = 0.01  # The label of a rarer text, such as a sentence, gives no share.
_MAX_CURVES = len(WEEKDAYS)
_GOLDEN_RATIO = 0.618  # The fractions of its multiples spread evenly, however few are taken.


def plot_dependence(
    axes: list[Axis], average: np.ndarray, individual: np.ndarray, title: str, ax: Axes | None, n_curves: int
) -> Axes:
    if len(axes) == 2:
        return _plot_pair(axes, average, title, chart_axes(ax, height=5.0))
    if axes[0].has_levels or np.isnan(axes[0].points).all():
        return _plot_levels(axes[0], average, individual, title, ax)
    return _plot_curve(axes[0], average, individual[sample_rows(len(individual), n_curves)], title, chart_axes(ax))


def _positions(axis: Axis, encoded: np.ndarray) -> np.ndarray:
    """Where values lie on a continuous axis. Dates become matplotlib's numbers of days."""
    if axis.column.kind in (Kind.DATETIME, Kind.ZONED):
        return np.asarray(dates.date2num(encoded.astype(np.int64).astype("M8[us]")))
    return encoded


def _name_ticks(ticks: Any, axis: Axis, span: float) -> None:
    """Make a continuous axis speak in the column's own values."""
    column = axis.column
    if column.kind in (Kind.DATETIME, Kind.ZONED):
        locator = dates.AutoDateLocator(find_zone(column.zone), minticks=3, maxticks=8)
        ticks.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator, find_zone(column.zone)))
    elif column.kind in (Kind.TIME, Kind.DURATION):
        steps = np.array([1e-6, 1e-3, 1, 60, 3600, 86_400]) * 1e6
        unit = steps[max(np.searchsorted(steps, span / 3) - 1, 0)]
        values = pyplot.MaxNLocator(4, integer=True).tick_values(*np.divide(ticks.get_view_interval(), unit)) * unit
        low, high = ticks.get_view_interval()
        values = values[(values >= low) & (values <= high)]
        ticks.set_ticks(values, [format_value(value, column) for value in values])
    else:
        is_whole = np.array_equal(axis.points, axis.points.round(), equal_nan=True)
        ticks.get_major_locator().set_params(integer=is_whole, nbins=5)


def _plot_curve(axis: Axis, average: np.ndarray, curves: np.ndarray, title: str, ax: Axes) -> Axes:
    order = np.argsort(axis.points)[: np.count_nonzero(~np.isnan(axis.points))]
    x = _positions(axis, axis.points[order])
    names = [] if axis.curves is None else [axis.curves[point] for point in order]
    legend = {}
    if len(set(names)) > 1:
        legend = _plot_named_curves(x, average[order], names, ax)
    else:
        ax.plot(x, curves[:, order].T, color=GREY, linewidth=0.6, alpha=0.35)
        ax.plot(x, average[order], color=BLUE, linewidth=2.4, marker="o" if len(x) <= _MAX_TICKS else "", markersize=5)
    for point in np.flatnonzero(np.isnan(axis.points))[:1]:
        line = ax.axhline(average[point], color=INK if legend else ORANGE, linestyle="--", label="missing")
        legend[axis.labels[point]] = line
    if legend:
        # Several curves leave no corner free.
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 1, "fontsize": 9}
        labels = [shorten(name, 18) for name in legend]
        for text in ax.legend(legend.values(), labels, frameon=False, **(beside if len(legend) > 1 else {})).texts:
            text.set(**literal_text())
    low, high = ax.get_ylim()
    ticks = [tick for tick in ax.get_yticks() if low <= tick <= high]
    ax.set_ylim(low - (high - low) * _HISTOGRAM_HEIGHT / (1 - _HISTOGRAM_HEIGHT), high)
    ax.set_yticks(ticks)  # None beside the histogram.
    is_missing = np.isnan(axis.cells)
    present = _positions(axis, axis.cells[~is_missing])
    limits = ax.get_xlim()
    counts, edges = np.histogram(present, _N_BINS, limits)
    heights = counts / (counts.max() or 1) * _HISTOGRAM_HEIGHT
    ax.stairs(heights, edges, fill=True, color=GREY, alpha=0.5, transform=ax.get_xaxis_transform())
    ax.set_xlim(limits)
    _name_ticks(ax.xaxis, axis, float(np.ptp(axis.points[order])))
    note = f" ({format_percentage(is_missing.mean())} missing)" if is_missing.any() else ""
    ax.set_xlabel(shorten(axis.name if axis.texts is None else Part.NUMBER.format(axis.name)) + note, **literal_text())
    ax.set_ylabel(shorten(title), **literal_text())
    return ax


def _plot_named_curves(x: np.ndarray, average: np.ndarray, names: list[str], ax: Axes) -> dict[str, Any]:
    """A curve for each of the commonest names, and dots for the rest. Returns the curves by name."""
    commonest = [name for name, _ in Counter(names).most_common(_MAX_CURVES)]
    commonest.sort(key=lambda name: (WEEKDAYS.index(name[:3]) if name[:3] in WEEKDAYS else 0, name))
    is_rest = ~np.isin(names, commonest)
    ax.plot(x[is_rest], average[is_rest], ".", color=GREY)
    lines = {}
    for name, colour in zip(commonest, class_colours(len(commonest)), strict=True):
        own = np.isin(names, name)
        (lines[name],) = ax.plot(x[own], average[own], color=colour, marker="." if own.sum() <= _MAX_TICKS else "")
    return lines


def _shares(axis: Axis) -> np.ndarray:
    """For each point, the share of the rows that have it."""
    cells, points = (np.nan_to_num(values, nan=-1) for values in (axis.cells, axis.points))
    return np.array([np.mean(cells == point) for point in points])


def _levels_to_draw(axis: Axis, effects: np.ndarray) -> np.ndarray:
    """The indices of the commonest points: in their own order if they have one, and else by their effect."""
    # Sentences are in the order of their score and seldom repeat, so the first ones would all be alike.
    ties = np.arange(len(axis.points)) * (0 if axis.texts is None else _GOLDEN_RATIO) % 1
    shown = np.sort(np.lexsort((ties, -_shares(axis)))[:MAX_LEVELS])
    return shown[np.argsort(-effects[shown], kind="stable")] if axis.column.n_codes else shown


def _plot_levels(axis: Axis, average: np.ndarray, individual: np.ndarray, title: str, ax: Axes | None) -> Axes:
    shown = _levels_to_draw(axis, average)
    ax = chart_axes(ax, height=1.3 + 0.3 * len(shown))
    positions = np.arange(len(shown))
    ax.hlines(positions, *np.quantile(individual[:, shown], [0.25, 0.75], axis=0), color=GREY, linewidth=2, alpha=0.6)
    ax.plot(average[shown], positions, "o", color=BLUE, markersize=7)
    names, shares = axis.labels, _shares(axis)
    has_share = shares >= (0 if axis.texts is None else _MIN_SHARE)
    labels = [shorten(names[i], 22) + (f" ({format_percentage(shares[i])})" if has_share[i] else "") for i in shown]
    ax.set_yticks(positions, labels, **literal_text())
    ax.set_ylim(len(shown) - 0.4, -0.6)
    n_hidden = len(axis.points) - len(shown)
    ax.set_ylabel(shorten(axis.name, 28) + (f"\n({n_hidden} more not drawn)" if n_hidden else ""), **literal_text())
    ax.set_xlabel(shorten(title), **literal_text())
    return ax


def _plot_pair(axes: list[Axis], average: np.ndarray, title: str, ax: Axes) -> Axes:
    """A cell for each point, and a dot for each of some rows. A grid of quantiles gives the cells equal widths."""
    rows = sample_rows(len(axes[0].cells), _MAX_DOTS)
    rng = np.random.default_rng(0)
    shown = []
    dots = []
    for side, (axis, ticks) in enumerate(zip(axes, (ax.xaxis, ax.yaxis), strict=True)):
        cells = axis.cells[rows]
        if axis.has_levels or np.isnan(axis.points).any():
            own = _levels_to_draw(axis, average.mean(axis=1 - side)) if axis.has_levels else np.argsort(axis.points)
            matches = np.nan_to_num(cells, nan=-1)[:, None] == np.nan_to_num(axis.points[own], nan=-1)
            places = np.where(matches.any(axis=1), matches.argmax(axis=1), np.nan)
        else:
            own = np.argsort(axis.points)
            places = np.interp(cells, axis.points[own], np.arange(len(own))).round()
        shown.append(own)
        dots.append(places + rng.uniform(-0.4, 0.4, len(rows)))
        step = 1 if axis.has_levels else -(-len(own) // _MAX_TICKS)
        names = axis.labels
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if side == 0 else {}
        ticks.set_ticks(
            range(0, len(own), step), [shorten(names[i], 22) for i in own[::step]], **slant, **literal_text()
        )
        ticks.set_label_text(shorten(axis.name), **literal_text())
    colours = pyplot.matplotlib.colors.LinearSegmentedColormap.from_list("", [BLUE, "#f6f6f4", ORANGE])
    image = ax.imshow(average[np.ix_(*shown)].T, cmap=colours, origin="lower", aspect="auto")
    ax.scatter(dots[0], dots[1], s=3, color=INK, alpha=0.35, linewidths=0)
    ax.figure.colorbar(image, ax=ax).set_label(f"average {shorten(title)}", **literal_text())
    return ax
