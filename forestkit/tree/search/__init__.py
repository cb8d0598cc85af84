"""Finding the best split of a node. The searches differ in speed and never in their result."""
