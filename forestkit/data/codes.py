"""How a category's levels are numbered."""

MISSING = 0
RARE = 1
FIRST_LEVEL = 2

MAX_LEVELS_UNPOOLED = 32  # Only a column with more may have its small levels pooled as RARE.
