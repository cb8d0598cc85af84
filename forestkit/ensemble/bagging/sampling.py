"""Which rows each tree sees. A sample is a count for each row, and is drawn again from its seed when it is needed.

Drawing rows in proportion to their weights would leave heavy rows never out of bag, and only multiplying counts by
weights barely moves fully grown trees. So draws are uniform, and each is kept with a probability p that follows the
weight w between a floor and 1. A kept draw then weighs w / p.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, as_buffers
from forestkit.compiled.jit import kernel
from forestkit.compiled.random import random_below, random_fraction
from forestkit.data.tables.opening import MAX_ROWS
from forestkit.data.training import TrainingSet
from forestkit.parameters import is_integer

_LOWEST_CHANCE = 0.25  # Without it, one huge weight would empty the sample.
_MAX_EXPECTED_ROWS = 1 << 26  # To overflow, a group would have to be drawn 32 times as often as expected.
_EVERY_DRAW = np.empty(0)


@dataclass(frozen=True)
class Sampler:
    """Draws rows or, if there are groups, whole groups by their mean weight."""

    n_rows: int
    n_draws: int | None  # None if every tree has every row.
    with_replacement: bool
    weights: np.ndarray | None  # By row, with mean 1.
    groups: np.ndarray | None  # By row: the user's group or, without those, the number of its set of duplicate rows.

    @property
    def leaves_rows_out(self) -> bool:
        return self.n_draws is not None

    @property
    def fits_int32(self) -> bool:
        """Whether the sum of a sample's counts will. With groups it varies, and needs a wide margin."""
        if self.groups is None or self.n_draws is None:
            return True
        return self.n_rows * max(self.n_draws / self._n_units, 1) <= _MAX_EXPECTED_ROWS

    @cached_property
    def _n_units(self) -> int:
        """The number of things to draw from: groups if there are any, or else rows."""
        return self.n_rows if self.groups is None else int(self.groups.max()) + 1

    @cached_property
    def _chances(self) -> np.ndarray:
        """For each unit, the probability that a draw of it is kept. Empty if every draw is."""
        if self.weights is None:
            return _EVERY_DRAW
        means = (
            self.weights if self.groups is None else np.bincount(self.groups, self.weights) / np.bincount(self.groups)
        )
        return np.clip(means, _LOWEST_CHANCE, 1.0)

    def _by_row(self, by_unit: np.ndarray) -> np.ndarray:
        return by_unit if self.groups is None else by_unit[self.groups]

    def counts(self, seed: int) -> np.ndarray:
        """How often each row is in the sample that this seed gives."""
        if self.n_draws is None:
            return np.ones(self.n_rows, np.int32)
        counts = np.zeros(self._n_units, np.int32)
        state = np.array([seed], np.uint64)
        chances = self._chances
        while not _draw(counts, len(counts), self.n_draws, self.with_replacement, chances, len(chances) > 0, state):
            pass  # No draw was kept, and a tree needs a row.
        return self._by_row(counts)

    def row_weights(self, seed: int) -> np.ndarray:
        """Each row's weight in the sample that this seed gives, which is 0 if the row is out of bag."""
        if self.weights is None:
            return self.counts(seed)
        return (
            self.weights if self.n_draws is None else self.counts(seed) * (self.weights / self._by_row(self._chances))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles leave out the cached properties.
        return Sampler, (self.n_rows, self.n_draws, self.with_replacement, self.weights, self.groups)


class Bag(NamedTuple):
    """All that is needed to draw a tree's sample again."""

    sampler: Sampler
    seed: int
    rows: np.ndarray | None  # As `TrainingSet.rows`.
    checksum: int  # Of the training set.

    def counts(self) -> np.ndarray:
        return self.sampler.counts(self.seed)

    def drawn_rows(self) -> np.ndarray:
        return np.repeat(np.arange(self.sampler.n_rows) if self.rows is None else self.rows, self.counts())


def make_sampler(data: TrainingSet, bootstrap: bool, max_samples: float | None) -> Sampler:
    """The sampler of one fit.

    Without groups, the duplicates of a row are drawn together, but `max_samples` counts rows.
    """
    n_rows = len(data.y)
    weights = data.weights
    groups = data.groups
    n_units, unit = (n_rows, "rows") if groups is None else (int(groups.max()) + 1, "groups")
    n_draws = (
        int(max_samples or n_units) if is_integer(max_samples) else max(1, math.floor((max_samples or 1) * n_units))
    )
    if n_draws > (limit := MAX_ROWS if bootstrap else n_units):
        raise ValueError(
            f"max_samples asks for {n_draws:,} {unit}, but with bootstrap={bootstrap} the most is {limit:,}."
        )
    if data.duplicate_ids is not None:
        groups = data.duplicate_ids
        n_units = int(data.duplicate_ids.max()) + 1
        n_draws = max(1, n_draws * n_units // n_rows)
    return Sampler(n_rows, n_draws if bootstrap or n_draws < n_units else None, bool(bootstrap), weights, groups)


@kernel
def _draw(
    counts: Ints, n_units: int, n_draws: int, with_replacement: bool, chances: Floats, thins: bool, state: Longs
) -> int:
    """Fill `counts`, and return the number of draws kept. Unless `thins`, all are kept and `chances` is not read."""
    counts, chances, state = as_buffers((counts, chances, state))
    n_kept = 0
    if with_replacement:
        for _ in range(n_draws):
            unit = random_below(state, n_units)
            is_kept = not thins or random_fraction(state) < chances[unit]
            counts[unit] += is_kept
            n_kept += is_kept
    else:
        for unit in range(n_units):
            is_drawn = random_below(state, n_units - unit) < n_draws
            is_kept = is_drawn & (not thins or random_fraction(state) < chances[unit])
            counts[unit] = is_kept
            n_draws -= is_drawn
            n_kept += is_kept
    return n_kept


def have_same_groups(samplers: list[Sampler]) -> bool:
    first, *others = {id(sampler): sampler.groups for sampler in samplers}.values()  # Each sampler once.
    return all(np.array_equal(np.asarray(first), np.asarray(other)) for other in others)


class TreeSeeds(NamedTuple):
    sample: int
    growth: int  # For features, random thresholds and the order of levels.


def tree_seeds(seed: int, start: int, stop: int) -> list[TreeSeeds]:
    """The seeds of the trees from `start` up to `stop`. They depend on a tree's index, and not on its worker."""
    pairs = np.random.SeedSequence(seed).generate_state(2 * stop, np.uint64).reshape(-1, 2)
    return [TreeSeeds(*pair) for pair in pairs[start:].tolist()]
