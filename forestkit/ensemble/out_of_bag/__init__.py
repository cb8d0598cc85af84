"""All that uses the rows that a tree did not draw: scores, tuning, importance and intervals."""
