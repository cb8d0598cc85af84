"""Gini impurity and minimum gain on 15 rows, small enough to check by hand."""

from forestkit import DecisionTreeClassifier

# x1, x2, positives, negatives
counts = [(0, 0, 1, 1), (0, 1, 2, 1), (1, 0, 3, 1), (1, 1, 4, 2)]
X = [[x1, x2] for x1, x2, positives, negatives in counts for _ in range(positives + negatives)]
y = [label for *_, positives, negatives in counts for label in ["+"] * positives + ["-"] * negatives]

root = DecisionTreeClassifier(max_depth=1).fit(X, y).root
remaining = sum(leaf.impurity * leaf.n_samples for leaf in root.leaves()) / root.n_samples
print(f"The root's Gini impurity is {root.impurity:.4f} (4/9).")
print(
    f"The split on the first column leaves {remaining:.4f} (11/25), a gain of {root.impurity - remaining:.4f} (1/225)."
)
print(
    "Leaves with a minimum gain of 0.005:", DecisionTreeClassifier(min_impurity_decrease=0.005).fit(X, y).get_n_leaves()
)
