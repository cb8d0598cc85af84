"""Which class or output a plot shows."""

from typing import Any

from forestkit.inspection.formats import one_line


def find_output(output: Any, names: list[Any]) -> int:
    """The index of a user's `output` among `Outputs.names`."""
    if output not in names:
        raise ValueError(f"output must be one of {names[:20]}, but it is {output!r}.")
    return names.index(output)


def output_title(names: list[Any], index: int, is_probability: bool) -> str:
    """What a plot's values are, as in "probability of yes"."""
    if is_probability:
        return f"probability of {one_line(names[index])}"
    return "prediction" if len(names) == 1 else f"prediction of output {index}"
