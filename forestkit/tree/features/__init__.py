"""Reading a node's features as keys: the integers that the split searches compare."""
