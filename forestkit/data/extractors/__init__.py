"""What a column says beside its value. An extractor is learned at fit, and turns a column's cells into further ones."""
