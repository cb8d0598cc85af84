"""Warnings that name the line of the user's program."""

import inspect
import warnings


def warn(message: str) -> None:
    """Warn at the innermost caller outside forestkit.

    Python shows a warning once for each line that it names, so one that named ours would hide all but the first cause.
    """
    frame = inspect.currentframe()
    stacklevel = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "forestkit":
        frame = frame.f_back
        stacklevel += 1
    warnings.warn(message, stacklevel=stacklevel)
