"""How a category's levels are numbered. Kernels in forestkit.compiled's cache depend on these constants."""

MISSING, RARE, FIRST_LEVEL = 0, 1, 2

# In a column with more levels than the first number, those with fewer rows than the second are pooled as RARE.
MOST_LEVELS_UNPOOLED = 32
FEWEST_ROWS_UNPOOLED = 10
