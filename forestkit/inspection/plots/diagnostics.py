"""Predictions against the truth: calibration, ROC and precision for classes, and residuals for numbers."""

import numpy as np
from sklearn.metrics import roc_curve

from forestkit.data.matrix.parts import sample_rows
from forestkit.inspection.formats import shorten
from forestkit.inspection.plots.canvas import Axes, chart_axes, literal_text
from forestkit.inspection.plots.colours import BLUE, GREY, ORANGE, class_colours

_N_BINS = 10
_MIN_ROWS_IN_BIN = 25
_MAX_DOTS = 1500
_CURVE_STEPS = 400


def binned_means(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The means of x and y in bins of about as many rows each, and the standard errors of y's."""
    n_bins = int(np.clip(len(x) // _MIN_ROWS_IN_BIN, 1, _N_BINS))
    edges = np.quantile(x, np.arange(1, n_bins) / n_bins)
    bins = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    shares = weights / np.bincount(bins, weights)[bins]
    means = np.bincount(bins, shares * y)
    return np.bincount(bins, shares * x), means, np.sqrt(np.bincount(bins, np.square(shares * (y - means[bins]))))


def plot_calibration(probability: np.ndarray, is_true: np.ndarray, weights: np.ndarray, name: str, ax: Axes) -> Axes:
    ax = chart_axes(ax)
    predicted, observed, errors = binned_means(probability, is_true, weights)
    top = min(1.0, 1.1 * max(predicted.max(), (observed + 2 * errors).max())) or 1.0
    ax.plot([0, top], [0, top], color=GREY, linewidth=0.8)
    ax.errorbar(predicted, observed, 2 * errors, color=BLUE, marker="o", markersize=4, elinewidth=0.8)
    ax.set_xlabel(f"probability of {shorten(name, 24)}", **literal_text())
    ax.set_ylabel("observed share")
    return ax


def plot_roc(curves: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]], weights: np.ndarray, ax: Axes) -> Axes:
    """`curves` has, for each class: the rows' probabilities, whether they are of it, and whether it was predicted."""
    ax = chart_axes(ax)
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    for (probability, is_true, is_chosen), colour in zip(curves.values(), class_colours(len(curves)), strict=True):
        alarms, hits, _ = roc_curve(is_true, probability, sample_weight=weights)
        kept = np.unique(np.round((alarms + hits) * _CURVE_STEPS), return_index=True)[1]
        ax.plot(alarms[kept], hits[kept], color=colour, label="class")
        rates = (np.average(is_chosen[rows], weights=weights[rows]) for rows in (~is_true, is_true))
        ax.plot(*rates, "o", color=ORANGE if len(curves) == 1 else colour)
    for text, name in zip(ax.legend(frameon=False, loc="lower right").get_texts(), curves, strict=True):
        text.set(text=shorten(name, 20), **literal_text())
    ax.set(xlabel="share of the other rows that are flagged", ylabel="share of the class that is found")
    return ax


def plot_by_threshold(name: str, thresholds: np.ndarray, precision: np.ndarray, recall: np.ndarray, ax: Axes) -> Axes:
    """The thresholds descend, and each holds down to the next."""
    ax = chart_axes(ax)
    steps = np.round(np.column_stack([thresholds / (thresholds[0] or 1), precision, recall]) * _CURVE_STEPS)
    kept = np.append(True, np.diff(steps, axis=0).any(axis=1))
    for label, shares, colour in (("precision", precision, BLUE), ("recall", recall, ORANGE)):
        ax.step([*thresholds[kept], 0], [*shares[kept], shares[-1]], where="post", color=colour, label=label)
    ax.set_xlabel(f"threshold on the probability of {shorten(name, 16)}", **literal_text())
    ax.set_ylim(-0.03, 1.03)
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return ax


def plot_against(predicted: np.ndarray, y: np.ndarray, weights: np.ndarray, as_residuals: bool, ax: Axes) -> Axes:
    """The targets or the residuals against the predictions, with their means in bins."""
    ax = chart_axes(ax)
    shown = y - predicted if as_residuals else y
    rows = sample_rows(len(y), _MAX_DOTS)
    ends = np.array([predicted.min(), predicted.max()])
    ax.scatter(predicted[rows], shown[rows], s=7, color=BLUE, alpha=0.35, linewidths=0)
    ax.plot(ends, ends * (not as_residuals), color=GREY, linewidth=0.8)
    unit = np.abs(shown).max() or 1  # Squares of the target itself may overflow.
    centres, means, _ = binned_means(predicted, shown / unit, weights)
    ax.plot(centres, means * unit, color=ORANGE, marker="o", markersize=4)
    ax.set(xlabel="predicted", ylabel="observed minus predicted" if as_residuals else "observed")
    ax.locator_params(nbins=5)
    return ax
