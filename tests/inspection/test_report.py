"""A report says what it rests on, gets its numbers right, and is one page that can do no harm."""

import pickle
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from samples import N, arrow_table
from scipy import sparse
from sklearn import metrics

import forestkit
from forestkit import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor

RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=400), "city": RNG.choice(["Oslo", "Lima"], 400)})
Y = X.x + (X.city == "Oslo") + RNG.normal(size=400)
HOSTILE = ["</script><script>alert(1)</script>", '"><img src=x onerror=y>', "cost_$_per_$ {{ 7*7 }}"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data + "|"


def test_a_forest_reports_its_training_table_out_of_bag():
    y = np.where(Y > 1.5, "bad", "good")
    forest = RandomForestClassifier(40, oob_score=True, costs={"bad": {"good": 4}}, random_state=0).fit(X, y)
    report = forest.report(X, y)
    bad = forest.oob_decision_function_[:, 0]
    flagged = forest.oob_decision_function_[:, 1] <= 0.8
    assert report.basis == "out of bag"
    assert report.scores == pytest.approx(
        {
            "cost": np.mean(np.where(y == "bad", 4 * ~flagged, flagged)),
            "accuracy": forest.oob_score_,
            "auc": metrics.roc_auc_score(y == "bad", bad),
            "brier": metrics.brier_score_loss(y == "bad", bad),
        }
    )
    assert report.constant_scores["cost"] == pytest.approx(min(4 * np.mean(y == "bad"), np.mean(y == "good")))
    assert report.importance.mean.tolist() == forest.oob_importance(X, y).mean.tolist()
    text = Page(report.html).text
    assert "bad|{}|{}|".format(*metrics.confusion_matrix(y != "bad", ~flagged)[0]) in text
    assert "predicts bad above a probability of 20%" in text
    assert "mimics" in text


def test_other_rows_are_scored_by_the_whole_model_with_their_weights():
    forest = RandomForestRegressor(10, random_state=0).fit(X[:200], Y[:200])
    weights = np.append(0, RNG.uniform(size=199))
    report = forest.report(X[200:], Y[200:], weights)
    assert report.basis == "other rows"
    assert report.scores["r2"] == pytest.approx(forest.score(X[200:], Y[200:], weights))
    assert report.constant_scores["r2"] == pytest.approx(0)
    assert report.importance.mean[0] > report.importance.mean[1] > 0


@pytest.mark.parametrize(
    "model",
    [DecisionTreeRegressor(), forestkit.ExtraTreesRegressor(3), forestkit.BlendedForestRegressor(effort=0.1)],
    ids=lambda model: type(model).__name__,
)
def test_training_rows_are_called_that_also_by_a_stored_model(model):
    report = pickle.loads(pickle.dumps(model.fit(X, Y))).report(X[["city", "x"]], Y)
    assert report.basis == "training rows"
    assert "are the training rows" in str(report)
    assert "are the training rows" in Page(report.html).text


def test_rows_without_weight_at_fit_do_not_hide_the_training_table():
    forest = RandomForestRegressor(20, random_state=0).fit(X, Y, np.arange(400) % 5)
    assert forest.report(X, Y).basis == "out of bag"


def test_training_rows_are_known_in_another_order_and_among_others():
    forest = RandomForestRegressor(3, random_state=0).fit(X[:300], Y[:300])
    for rows in (RNG.permutation(300), np.arange(400), np.arange(100)):
        assert forest.report(X.iloc[rows], Y.iloc[rows]).basis == "some training rows"


def test_the_mimic_of_a_small_tree_is_exact():
    forest = RandomForestClassifier(1, max_depth=2, bootstrap=False, max_features=None).fit(X, Y > 0)
    text = Page(forest.report(X, Y > 0).html).text
    assert "explains 100% of the variance" in text
    assert "same class for 100%" in text


def test_columns_are_described_and_ignored_ones_named():
    table = X.assign(id=[f"r{i}" for i in range(400)], price=[f"${i},000.50" for i in range(1, 401)], empty=None)
    text = Page(DecisionTreeRegressor().fit(table, Y).report(table.assign(extra=1), Y).html).text
    for expected in (
        "city|2 levels (Lima, Oslo)",
        "price|numbers in $",
        "id|nearly every row has its own value",
        "empty|it had no values",
        "extra|it was not there at fit",
    ):
        assert expected in text


def test_users_text_stays_text_and_nothing_is_loaded(tmp_path):
    table = pd.DataFrame({name: RNG.choice(HOSTILE, 90) for name in HOSTILE})
    y = RNG.choice(HOSTILE, 90)
    tree = DecisionTreeClassifier(max_depth=3, class_weight={HOSTILE[0]: 2}).fit(table, y)
    report = tree.report(table, y)
    report.save(tmp_path / "report.html")
    results = [report, tree, tree.rules(), tree.explain(table), tree.interactions(table), report.importance]
    results.append(tree.partial_dependence(table, HOSTILE[:2]))
    for html in [(tmp_path / "report.html").read_text("utf-8"), *(result._repr_html_() for result in results)]:
        page = Page(html)
        assert "script" not in page.tags
        assert not [name for name, _ in page.attributes if name.startswith("on") or name == "href"]
        assert all(value.startswith("data:image/svg+xml") for name, value in page.attributes if name == "src")
        assert HOSTILE[0] in page.text
    assert "<img" in tree._repr_mimebundle_()["text/html"]
    assert "DecisionTreeClassifier" in DecisionTreeClassifier()._repr_html_()


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize(
    ("table", "y"),
    [
        (arrow_table(), np.arange(N) % 40),
        (sparse.random_array((50, 300), density=0.1, format="csr", random_state=0), np.arange(50) % 3),
        ([[1.0]], ["only"]),
    ],
    ids=["every kind of column", "sparse", "one row"],
)
def test_awkward_tables_get_a_report(table, y):
    forest = RandomForestClassifier(5, random_state=0).fit(table, y)
    assert 0 <= forest.report(table, y).scores["accuracy"] <= 1


def test_a_wrong_target_is_named():
    with pytest.raises(ValueError, match="y holds 'maybe'"):
        DecisionTreeClassifier().fit(X[:2], ["no", "yes"]).report(X[:2], ["no", "maybe"])
    with pytest.raises(ValueError, match="one target"):
        DecisionTreeRegressor().fit(X, np.c_[Y, Y]).report(X, np.c_[Y, Y])
