"""How a category's levels are numbered."""

MISSING, RARE, FIRST_LEVEL = 0, 1, 2

MOST_LEVELS_UNPOOLED = 32  # Only a column with more may have its small levels pooled as RARE.
