"""From what users hold to what kernels read: input checks, the schema and ranks."""
