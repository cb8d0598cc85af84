import datetime as dt
import itertools
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from samples import X4, smooth_problem

from forestkit import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor, load

AWKWARD = ["R&D", "age<30", 'a"b', "a\\b", "cost_$_per_$", "</script>", "年龄", "&lt;", "\\N"]


def conditions(x, y, **parameters):
    return [rule.condition for rule in DecisionTreeRegressor(**parameters).fit(pd.DataFrame({"x": x}), y).rules()]


def test_nodes_are_linked_and_agree_with_the_rows_that_reach_them():
    X, y = smooth_problem(0)
    y = np.digitize(y, [-1, 1])
    tree = DecisionTreeClassifier(max_depth=4).fit(X, y)
    assert tree.root.parent is None
    for node, rows in zip(tree.root, tree.decision_path(X).toarray().astype(bool).T, strict=True):
        assert node.n_samples == rows.sum() == sum(leaf.n_samples for leaf in node.leaves())
        assert_allclose(node.value, np.bincount(y[rows], minlength=3) / rows.sum())
        assert node.impurity == pytest.approx(1 - node.value @ node.value)
        assert node.is_leaf == (node.left is None) == (node.right is None)
        if not node.is_leaf:
            assert node.left.parent == node == node.right.parent
            assert node.left.depth == node.depth + 1
            assert list(node) == [node, *node.left, *node.right]


@pytest.mark.parametrize(
    "change", [lambda X: X, lambda X: X * 0.001, lambda X: X + 1.7e9, lambda X: 1 + X * 1e-15, lambda X: X * 1e-310]
)
def test_printed_rules_route_the_training_rows_as_the_tree_does(change):
    X, y = smooth_problem(0, 150, 3)
    X = change(X)
    tree = DecisionTreeRegressor().fit(X, y)
    rules = tree.rules()
    for row, leaf, predicted in zip(X, tree.apply(X), tree.predict(X), strict=True):
        (rule,) = (rule for rule in rules if eval(rule.condition, {f"x{i}": value for i, value in enumerate(row)}))
        assert (rule.node.index, rule.prediction, rule.support) == (leaf, predicted, (tree.apply(X) == leaf).sum())


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        ([20, 40, 50], [0, 5, 1], ["x <= 30", "30 < x <= 45", "x > 45"]),
        ([0, 1, None], [0, 1, 0], ["x <= 0.5 or missing", "x > 0.5"]),
        ([0, 1, None], [0, 0, 1], ["x is not missing", "x is missing"]),
        ([False, True], [0, 1], ["x = False", "x = True"]),
        (["a", "b", "c,d", None], [0, 9, 0, 9], ["x in {a, 'c,d'}", "x = b or missing"]),
        (["a", None], [0, 1], ["x = a", "x is missing"]),
        (["big"] * 10 + [f"town{i}" for i in range(40)], [0] * 10 + [1] * 40, ["x = big", "x = <rare>"]),
        ([dt.date(2021, 3, 4), dt.date(2021, 3, 5)], [0, 1], ["x <= 2021-03-04", "x > 2021-03-04"]),
        (
            pd.to_datetime(["2021-03-04 10:00", "2021-03-04 11:00"]),
            [0, 1],
            ["x <= 2021-03-04 10:30", "x > 2021-03-04 10:30"],
        ),
        (
            pd.date_range("2021-07-01 10:00", periods=2, freq="h", tz="Europe/Paris"),
            [0, 1],
            ["x <= 2021-07-01 10:30 +0200", "x > 2021-07-01 10:30 +0200"],
        ),
        (
            pd.date_range("1960-07-01 10:00", periods=2, freq="h", tz="America/New_York"),
            [0, 1],
            ["x <= 1960-07-01 10:30 -0400", "x > 1960-07-01 10:30 -0400"],
        ),
        ([dt.time(9), dt.time(10)], [0, 1], ["x <= 09:30", "x > 09:30"]),
        (pd.to_timedelta([1, 4], "D"), [0, 1], ["x <= 2 days", "x > 2 days"]),
        (pd.to_timedelta([-3, 0], "h"), [0, 1], ["x <= -1:30:00", "x > -1:30:00"]),
    ],
)
def test_rules_speak_in_the_columns_own_values(x, y, expected):
    assert conditions(x, y) == expected


def test_a_forests_rules_list_only_the_levels_that_reach_the_leaf():
    X = pd.DataFrame({"x": list("abcdef") * 20})
    tree = RandomForestRegressor(1, random_state=0).fit(X, [3, 1, 4, 0, 5, 9] * 20)[0]
    assert {rule.condition: rule.prediction for rule in tree.rules()} == {
        f"x = {level}": value for level, value in zip("abcdef", [3, 1, 4, 0, 5, 9], strict=True)
    }


def test_text():
    tree = DecisionTreeClassifier().fit(X4, ["a", "b", "b", "a"])
    assert tree.to_text().splitlines() == [
        "all rows: a (50%), 4 rows",
        "|-- x0 <= 0.5 -> a (100%), 1 row",
        "`-- x0 > 0.5: b (67%), 3 rows",
        "    |-- x0 <= 2.5 -> b (100%), 2 rows",
        "    `-- x0 > 2.5 -> a (100%), 1 row",
    ]
    assert tree.to_text(max_depth=1).endswith("3 rows ... 2 leaves")


def awkward_tree():
    X = pd.DataFrame(np.eye(len(AWKWARD) + 1)[:, :-1], columns=AWKWARD)
    return DecisionTreeClassifier().fit(X, [*AWKWARD, "other"])


def test_dot_escapes_what_graphviz_would_read():
    labels = re.findall(r'-> \d+ \[label="((?:[^"\\]|\\.)*)"\];', awkward_tree().to_dot())
    assert {'a\\"b > 0.5', "a\\\\b > 0.5", "&amp;lt; > 0.5", "\\\\N > 0.5"} <= set(labels)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_names_as_they_are():
    drawn = subprocess.run(
        ["dot", "-Tsvg"], input=awkward_tree().to_dot().encode(), capture_output=True, check=True
    ).stdout
    texts = {element.text for element in ElementTree.fromstring(drawn).iter()}
    assert {f"{name} > 0.5" for name in AWKWARD} <= texts


@pytest.mark.filterwarnings("ignore:Glyph")
def test_plots_draw_names_as_they_are():
    ax = awkward_tree().plot()
    ax.figure.canvas.draw()
    assert {f"{name} > 0.5" for name in AWKWARD} <= {text.get_text() for text in ax.texts}


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("own_axes", [False, True])
def test_a_large_tree_is_cut_off_and_no_text_overlaps(n_classes, own_axes):
    X, y = smooth_problem(0, 2000)
    X = pd.DataFrame(X).assign(
        occupation=[f"a long job title {level}" for level in np.digitize(X[:, 1], np.linspace(-2, 2, 19))]
    )
    tree = DecisionTreeClassifier().fit(X.drop(columns=1), np.digitize(y, np.linspace(0, 2, n_classes - 1)))
    ax = tree.plot(pyplot.subplots(figsize=(13, 7))[1] if own_axes else None)
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert all(ax.bbox.contains(*box.min) and ax.bbox.contains(*box.max) for box in boxes)
    sizes = [re.fullmatch(r"[\d,]+ rows?(?: … (\d+) leaves)?", text.get_text()) for text in ax.texts]
    assert len([size for size in sizes if size]) == 30
    assert sum(int(size[1] or 1) for size in sizes if size) == tree.get_n_leaves()


def test_the_leaves_of_an_imbalanced_tree_differ_in_colour():
    x = np.repeat([0, 1, 2], 1000)
    tree = DecisionTreeClassifier().fit(x[:, None], np.arange(3000) % 1000 < np.array([1, 20, 60])[x])
    low, _, high = (np.array(patch.get_facecolor()) for patch in tree.plot().patches)
    assert np.abs(low - high).max() > 0.4


def test_the_pruning_table_prints_and_plots():
    tree = DecisionTreeRegressor(ccp_alpha="cv_1se").fit(*smooth_problem(0))
    table = tree.pruning_table_
    (chosen,) = (line for line in str(table).splitlines() if line.endswith("chosen"))
    assert int(chosen.split()[1]) == tree.get_n_leaves()
    assert_array_equal(table.plot().lines[1].get_xydata(), np.column_stack([table.n_leaves, table.cv_loss]))
    assert len(pd.DataFrame(table.to_dict())) == len(table)


def test_a_weighted_tree_shows_observed_shares_beside_its_rows(tmp_path):
    X, y = np.repeat([0, 1, 2], [100, 50, 50])[:, None], ["bad"] * 11 + ["good"] * 188 + ["bad"]
    tree = DecisionTreeClassifier(class_weight={"bad": 10}).fit(X, y)
    tree.save(tmp_path / "tree.fk")
    for model in (tree, load(tmp_path / "tree.fk"), tree.prune(n_leaves=3)):
        assert str(model.rules()[0]) == "x0 <= 0.5 -> bad (weighted 55%), 100 rows (11% bad)"
    assert tree.prune(n_leaves=2).root.right.outcome == "good (weighted 90.8%), 100 rows (99.0% good)"
    assert {"weighted 55% bad", "100 rows (11% bad)"} <= {text.get_text() for text in tree.plot().texts}
    assert r"weighted 55% bad\n100 rows (11% bad)" in tree.to_dot()


def test_every_weighted_figure_says_so():
    y, weights = [0, 2, 5, 5], [3, 1, 1, 1]
    assert DecisionTreeRegressor(max_depth=1).fit(X4, y, weights).root.left.outcome == "0.5 (weighted), 2 rows"
    assert "weighted" not in DecisionTreeRegressor().fit(X4, y, [7] * 4).to_text()
    forest = RandomForestClassifier(1, class_weight="balanced_subsample", bootstrap=False).fit(X4, [0, 0, 0, 1])
    assert forest[0].root.outcome == "0 (weighted 50%), 4 rows"


def test_a_threshold_has_the_same_digits_in_rules_and_pictures():
    tree = DecisionTreeRegressor().fit([[14.01], [15.3]], [0, 1])
    assert tree.rules()[0].condition == "x0 <= 14.655"
    assert "x0 <= 14.655" in {text.get_text() for text in tree.plot().texts}
    assert "x0 <= 14.655" in tree.to_dot()


def test_an_ordered_category_is_given_as_a_range():
    grades = [f"{letter}{number}" for letter in "ABCD" for number in range(1, 6)]
    X = pd.DataFrame({"grade": pd.Categorical(grades, grades, ordered=True)})
    rules = DecisionTreeRegressor().fit(X, np.repeat([0, 1, 2], [6, 8, 6])).rules()
    assert [rule.condition for rule in rules] == ["grade <= B1", "B2 <= grade <= C4", "grade >= C5"]
