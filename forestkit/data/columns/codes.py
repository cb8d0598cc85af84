"""The codes that stand for an unordered category's levels in the matrix."""

MISSING = 0
RARE = 1  # All pooled levels: those seen once (learning.py), and small ones without signal (pooling.py).
FIRST_LEVEL = 2  # Level i has the code FIRST_LEVEL + i.

MIN_CODES_OF_NAMES = FIRST_LEVEL + 10  # From ten levels, a forest prepares for new ones: see bagging/fallbacks.py.
MAX_LEVELS_UNPOOLED = 32  # Only a column with more levels than this may have its small levels pooled as RARE.
