"""Progress bars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm


@contextmanager
def progress(verbose: int, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
    """Gives the function to call with each number of units that are done."""
    if not verbose:  # Even a hidden bar starts a thread.
        yield lambda n_done: None
        return
    with tqdm(total=total, unit=unit) as bar:
        yield bar.update
