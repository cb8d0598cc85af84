"""Learning the extractors of `data/extractors/` from a training table, and choosing the features that are kept."""
