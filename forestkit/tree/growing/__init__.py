"""Growing one tree: the loop over nodes, the tree under construction, and its conversion to a fitted tree."""
