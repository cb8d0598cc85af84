"""Random numbers in kernels: SplitMix64 (Steele, Lea and Flood, 2014), whose state is one uint64."""

import numpy as np

from forestkit.compiled.buffers import Longs
from forestkit.compiled.jit import as_int, helper


@helper
def random_bits(state: Longs) -> np.uint64:
    """The next 64 random bits. Advances `state[0]`."""
    bits = state[0] + np.uint64(0x9E3779B97F4A7C15)
    state[0] = bits
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@helper
def random_fraction(state: Longs) -> float:
    """A uniform float in [0, 1), from the top 53 bits of a draw."""
    return as_int(random_bits(state) >> np.uint64(11)) * 2.0**-53


@helper
def random_below(state: Longs, n: int) -> int:
    """A uniform integer from 0 to n - 1, for n below 2^31."""
    bits = random_bits(state)
    upper, lower = as_int(bits >> np.uint64(32)), as_int(bits & np.uint64(0xFFFFFFFF))
    # This is (bits * n) >> 64, in two halves so that no product overflows.
    return (upper * n + ((lower * n) >> 32)) >> 32
