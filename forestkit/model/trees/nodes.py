"""A tree's node, and the rule by which a row passes it. No other module knows the bits of `node.test`.

The functions here run in kernels on single values, and in Python on whole arrays.
"""

from typing import Any

import numpy as np

from forestkit.compiled.jit import helper

NODE = np.dtype(
    [
        # A leaf has no threshold, and keeps its value here. If leaves have several values, this indexes `Tree.entries`.
        ("threshold", "f8"),
        # The feature and the side of missing values, packed by `make_test` so that a node fits 16 bytes.
        ("test", "i4"),
        # The index of the right child; the left child is the next node. A leaf points to itself.
        ("right", "i4"),
    ],
    align=True,
)


@helper
def make_test(feature: Any, missing_left: Any) -> Any:
    return 2 * feature + missing_left


@helper
def tested_feature(test: Any) -> Any:
    """The feature in a node's test: a column of X or, from `n_features` on, one of the tree's category orders."""
    return test >> 1


@helper
def sends_missing_left(test: Any) -> Any:
    return test & 1 == 1


@helper
def goes_left(test: Any, threshold: Any, value: Any) -> Any:
    """Whether a row with this value goes to the left child. NaN is a missing value."""
    return (value <= threshold) | ((value != value) & sends_missing_left(test))


# The test of a leaf. A walk reads NaN as feature -1, so a row that steps on from a leaf goes right: to the same leaf.
LEAF = make_test(-1, False)


def renumber_features(nodes: np.ndarray, new_features: np.ndarray) -> None:
    """Make each node that tests feature i test `new_features[i]`, in place."""
    features = np.append(new_features, tested_feature(LEAF))[tested_feature(nodes["test"])]
    nodes["test"] = make_test(features, sends_missing_left(nodes["test"]))
