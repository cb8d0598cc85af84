"""What all plots share. Importing this needs matplotlib."""

from typing import Any

try:
    from matplotlib import dates, font_manager, pyplot, rcParams
    from matplotlib.axes import Axes
except ImportError as error:
    raise ImportError("Plots need matplotlib. Install forestkit with its 'plot' extra.") from error

__all__ = ["Axes", "chart_axes", "dates", "literal_text", "pyplot"]

_CJK_FONTS = "Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "WenQuanYi Zen Hei"


def literal_text() -> dict[str, Any]:
    """Matplotlib options for the user's text: never read it as a formula, and fall back on CJK fonts."""
    installed = set(font_manager.get_font_names())
    families = [*rcParams["font.family"], *(font for font in _CJK_FONTS if font in installed)]
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def chart_axes(ax: Axes | None, height: float = 4.0) -> Axes:
    """The caller's axes or a new figure's, `height` inches tall, without the top and right spines."""
    if ax is None:
        ax = pyplot.subplots(figsize=(7.0, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax
