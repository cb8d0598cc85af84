"""A natural logarithm for kernels. The system's takes one lane at a time, and its last bit differs between systems."""

import math

import numpy as np

from forestkit.compiled.jit import helper
from forestkit.compiled.vectors import Vector, convert, reinterpret

_FRACTION_BITS = 52  # The bits of a float64 below its exponent.
# Subtracted before the exponent is read, so that the mantissa lies in [sqrt(1/2), sqrt(2)).
_BITS_OF_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LOG_2 = math.log(2)


@helper
def log(x: Vector) -> Vector:
    """The logarithm of a positive normal float, or of each lane."""
    # x = m 2^e with m near 1, and log m = 2 atanh z for z = (m - 1) / (m + 1). As |z| < 0.172, ten terms suffice.
    bits = reinterpret(x, np.int64)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> _FRACTION_BITS
    mantissa = reinterpret(bits - (exponent << _FRACTION_BITS), np.float64)
    z = (mantissa - 1.0) / (mantissa + 1.0)
    z2 = z * z
    z4 = z2 * z2
    even = 2 + z4 * (2 / 5 + z4 * (2 / 9 + z4 * (2 / 13 + z4 * (2 / 17))))
    odd = 2 / 3 + z4 * (2 / 7 + z4 * (2 / 11 + z4 * (2 / 15 + z4 * (2 / 19))))
    return convert(exponent, np.float64) * _LOG_2 + z * (even + z2 * odd)
