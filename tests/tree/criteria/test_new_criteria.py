"""The recipes for a new criterion in docs/architecture.md work, and an incomplete criterion is refused."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import forestkit
from forestkit.tree.criteria.absolute_error import AbsoluteError
from forestkit.tree.criteria.class_criterion import ClassCriterion
from forestkit.tree.criteria.registry import CriterionSpec

ARCHITECTURE = Path(__file__).parents[3] / "docs" / "architecture.md"

# Squared error on one output, with a sweep and no sums.
SWEPT = """
from typing import NamedTuple
import numpy as np
from forestkit.tree.criteria.mean_criterion import MeanCriterion, add_residuals, summarize_means

class Swept(NamedTuple("Fields", [(name, object) for name in (*MeanCriterion._fields, "squares")])):
    @classmethod
    def allocate(cls, targets, max_rows):
        return cls(*MeanCriterion.allocate(targets, max_rows), np.zeros(1))

    def summarize(self, rows, n, values):
        return summarize_means(self, rows, n, values)

    def add_row(self, sums, column, row):
        add_residuals(self, sums, column, row)

    def start_sweep(self, node):
        self.squares[0] = 0.0

    def sweep_row(self, node, output, row, state):
        self.squares[0] += self.residuals[row] * self.residuals[row] / self.weights[row]
        return state + self.residuals[row]

    def swept_side(self, node, output, state, weight):
        return self.squares[0] - state * state / weight, self.means[0] + state / weight
"""

CHECK = """
import numpy as np
import forestkit as fk

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 3))
y = X[:, 0] * X[:, 1] + rng.normal(size=600)
swept, usual = (fk.DecisionTreeRegressor(criterion=name, max_depth=4).fit(X, y) for name in ("swept", "squared_error"))
assert swept.get_n_leaves() > 8 and swept.to_text() == usual.to_text()

def loss(labels):
    return len(labels) * (1 - ((np.bincount(labels) / len(labels)) ** 3).sum())

labels = np.digitize(y, [-1, 0, 1])
tree = fk.DecisionTreeClassifier(criterion="cubic", max_depth=3).fit(X, labels)
paths = tree.decision_path(X).toarray().astype(bool)
for node in (node for node in tree.root if not node.is_leaf):
    rows = paths[:, node.index]
    cuts = [column <= value for column in X[rows].T for value in np.sort(column)[:-1]]
    best = min(loss(labels[rows][left]) + loss(labels[rows][~left]) for left in cuts)
    assert np.isclose(sum(loss(labels[paths[:, child.index]]) for child in (node.left, node.right)), best)
print(tree.get_depth())
"""


def test_criteria_added_by_the_recipes_find_the_best_splits(tmp_path):
    package = tmp_path / "forestkit"
    shutil.copytree(Path(forestkit.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    criteria, page = package / "tree" / "criteria", ARCHITECTURE.read_text("utf-8").partition("### A criterion")[2]
    (criteria / "cubic.py").write_text(re.search(r"```python\n(.*?class Cubic.*?)```", page, re.DOTALL)[1], "utf-8")
    (criteria / "swept.py").write_text(SWEPT)
    entry = re.search(r'`("cubic": .*?)`', page)[1]
    with (criteria / "registry.py").open("a") as registry:
        print("from .cubic import Cubic\nfrom .swept import Swept", file=registry)
        print(f"CLASSIFICATION_CRITERIA |= {{{entry}}}", file=registry)
        print('REGRESSION_CRITERIA["swept"] = CriterionSpec(Swept, degree=2)', file=registry)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    result = subprocess.run(
        [sys.executable, "-c", CHECK], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.stdout.strip() == "3", result.stderr


class WithoutGains(NamedTuple):
    weights: object
    totals: object
    n_outputs: object
    allocate = summarize = add_row = print


class WithoutALoss(ClassCriterion):
    fold = print


class WithSomeSums(AbsoluteError):
    cut_gains = print


@pytest.mark.parametrize(
    ("criterion", "absent"), [(WithoutGains, "start_sweep"), (WithoutALoss, "side_loss"), (WithSomeSums, "sum_lanes")]
)
def test_an_incomplete_criterion_is_refused_when_it_is_registered(criterion, absent):
    with pytest.raises(TypeError, match=f"{criterion.__name__} lacks .*{absent}"):
        CriterionSpec(criterion)
