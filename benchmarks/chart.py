"""The race as a picture."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.peers import LIBRARIES

_COLOURS = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#555555"
_TICKS = 1, 2, 4, 8, 16, 32, 64


def save_chart(by_step: dict[str, dict[str, dict[str, float]]], path: Path) -> None:
    """The ratios are by step, table and peer."""
    names = list(next(iter(by_step.values())))
    figure = Figure(figsize=(9.5, 1.3 + 0.27 * len(names)), layout="constrained")
    for ax, (step, ratios) in zip(
        figure.subplots(1, len(by_step), sharex=True, sharey=True), by_step.items(), strict=True
    ):
        for peer, colour, marker in zip(LIBRARIES[1:], _COLOURS, "osD^vP", strict=True):
            points = [(ratios[name][peer], row) for row, name in enumerate(names) if peer in ratios[name]]
            if points:
                layer = 2 + (peer == LIBRARIES[1])  # The main rival stays in sight.
                ax.scatter(*zip(*points, strict=True), s=26, color=colour, marker=marker, label=peer, zorder=layer)
        ax.axvline(1, color="black", linewidth=1)
        ax.set(title=step, xscale="log", xlabel="forestkit is this many times as fast", ylim=(len(names) - 0.4, -0.6))
        ax.set_xticks(_TICKS, [f"{tick}x" for tick in _TICKS])
        ax.set_yticks(range(len(names)), names)
        ax.minorticks_off()
        ax.grid(color="#e5e5e5")
        ax.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=len(_COLOURS), frameon=False)
    figure.savefig(path, dpi=110)
