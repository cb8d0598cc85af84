"""Users think in columns, although trees also test the calendar of a date and the number or the words of a text."""

import datetime as dt
import html
import re
from functools import cache
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from forestkit import (
    BlendedForestRegressor,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    RandomSurvivalForest,
)
from forestkit.data.training import ReadOptions, read_training_set

N = 1500
RNG = np.random.default_rng(0)
FILLERS = ["".join(RNG.choice(list("bcdfghjkmnpqw"), 5)) for _ in range(60)]
GOOD, BAD = '<b>$lovely$"\\', "ruined"


def sentences(words):
    return [" ".join([word, *RNG.choice(FILLERS, 4)]) for word in words]


IS_GOOD = RNG.random(N) < 0.5
SIZE = RNG.integers(300, 3000, N)
X = pd.DataFrame(
    {
        "sold": pd.Timestamp("2019-01-01") + pd.to_timedelta(RNG.integers(0, 3 * 365 * 24, N), unit="h"),
        "area": [f"{size} {unit}" for size, unit in zip(SIZE, RNG.choice(["sqft", "sqm"], N), strict=True)],
        "x": RNG.normal(size=N),
        "title": sentences(np.where(IS_GOOD, GOOD, BAD)),
        "remark": sentences(RNG.choice(FILLERS, N)),
    }
)
IS_WEEKEND = X.sold.dt.day_of_week >= 5
Y = (
    3 * IS_WEEKEND * (1 + IS_GOOD)
    + 3 * (X.sold.dt.month >= 10)
    + 3 * X.sold.dt.hour.between(7, 13)
    + SIZE / 500
    + 3 * X.area.str.endswith("sqm")
    + 2 * IS_GOOD
    + RNG.normal(size=N) / 4
).to_numpy()
X.loc[::50, "sold"] = X.loc[1::50, "area"] = X.loc[2::50, "title"] = None
TARGETS = {
    DecisionTreeRegressor: Y,
    RandomForestRegressor: Y,
    RandomForestClassifier: np.digitize(Y, [7, 11]),
    BlendedForestRegressor: Y,
    RandomSurvivalForest: np.rec.fromarrays([np.arange(N) % 5 > 0, np.exp(-Y / 5)], names="event,time"),
}
FORESTS = [RandomForestRegressor, RandomForestClassifier, RandomSurvivalForest]


@cache
def fitted(kind):
    options = {"n_estimators": 20} if kind in FORESTS else {"max_depth": 7} if kind is DecisionTreeRegressor else {}
    model = kind(random_state=0, **options).fit(X, TARGETS[kind])
    assert {feature.source for feature in model._schema.extracted} == {0, 1, 3}
    return model


def predict(model, table):
    return model.predict_proba(table) if hasattr(model, "classes_") else model.predict(table)


@pytest.mark.parametrize("kind", FORESTS)
def test_out_of_bag_importance_is_by_column(kind):
    forest = fitted(kind)
    importance = forest.oob_importance(X, TARGETS[kind])
    assert importance.names == list(X)
    assert importance.is_significant.tolist() == [True, True, False, True, False]
    assert forest.feature_importances_.shape == (5,)
    grouped = forest.oob_importance(X, TARGETS[kind], {"text": ["area", "title"]})
    assert grouped.names == ["sold", "text", "x", "remark"]
    assert grouped.mean[0] == importance.mean[0]
    assert grouped.mean[1] > importance.mean[[1, 3]].max()


def test_permuting_a_column_permutes_all_its_features():
    # Two parts of one date add their variances, and a permutation doubles that.
    dates = X[["sold", "x"]].dropna()
    y = (dates.sold.dt.day_of_week >= 5) + 1.0 * (dates.sold.dt.hour >= 12)
    forest = RandomForestRegressor(10, random_state=0).fit(dates, y)
    tree = DecisionTreeRegressor().fit(dates, y)
    for importance in forest.oob_importance(dates, y), tree.report(dates, y).importance:
        assert_allclose(importance.mean, [2 * y.var(), 0], atol=0.08)


@pytest.mark.parametrize("kind", TARGETS)
def test_shapley_values_are_by_column_and_add_up(kind):
    explanation = fitted(kind).explain(X[:30])
    assert explanation.feature_names == list(X)
    assert explanation.values.shape[:2] == explanation.data.shape == (30, 5)
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), predict(fitted(kind), X[:30]), atol=1e-9)


def test_a_column_is_one_player_in_shapleys_definition():
    tree = fitted(DecisionTreeRegressor)
    matrix = tree._schema.encode(X, "")

    def expected(node, row, known):
        if node.is_leaf:
            return node.value
        if node.split.column in known:
            return expected(node.left if node.split.route(row[[node.split.feature]])[0][0] else node.right, row, known)
        return sum(child.weight * expected(child, row, known) for child in (node.left, node.right)) / node.weight

    for row in range(4):
        values = [
            sum(
                (expected(tree.root, matrix[row], {*known, name}) - expected(tree.root, matrix[row], known))
                / (5 * comb(4, size))
                for size in range(5)
                for known in combinations(set(X) - {name}, size)
            )
            for name in X
        ]
        assert_allclose(tree.explain(X[row : row + 1]).values[0], values, atol=1e-10)


def test_an_explanation_shows_the_users_cells():
    explanation = fitted(RandomForestRegressor).explain(X[:40])
    assert_array_equal(explanation.data[3:, 1], SIZE[3:40])
    part = explanation[3:, ["title", "area"]]
    assert part.to_shap().display_data.tolist() == X.loc[3:39, ["title", "area"]].to_numpy().tolist()
    labels = {label.get_text() for label in part.plot(row=0).get_yticklabels()}
    assert labels == {f"area = {X.area[3]}", f"title = {X.title[3][:21]}…"}
    lowest, highest = (text.get_text() for text in part.plot().texts)
    assert (lowest.split()[0], highest.split()[0]) == (BAD, GOOD)


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize(
    ("features", "grid"),
    [
        ("sold", None),
        ("area", None),
        ("title", None),
        (("title", "sold"), None),
        (("x", "area"), None),
        ("sold", [dt.datetime(2020, 2, 29, 8), dt.datetime(2031, 11, 3), None]),
        ("area", ["1,234 sqm", "7 acres", "ask", None]),
        ("title", [f"so {BAD}", GOOD, GOOD, "", None]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is missing in every row")
def test_partial_dependence_is_predicting_with_the_column_replaced(kind, features, grid):
    model, table = fitted(kind), X[:200]
    effect = model.partial_dependence(table, features, grid=grid, grid_resolution=5)
    grids = [effect.grid if grid is None else grid] if len(effect.features) == 1 else effect.grid
    points = list(np.ndindex(*map(len, grids)))
    for point in points[:: len(points) // 12 + 1]:
        cells = {name: [own[i]] * len(table) for name, own, i in zip(effect.features, grids, point, strict=True)}
        assert_allclose(effect.individual[:, *point], predict(model, table.assign(**cells)), atol=1e-9)
    if kind is DecisionTreeRegressor:
        effect.plot().figure.canvas.draw()
        assert len(effect.to_dict()[effect.features[0]]) == len(points)


def test_default_grids_of_text_are_cells_that_span_the_effect():
    forest = fitted(RandomForestRegressor)
    *areas, last = forest.partial_dependence(X, "area").grid
    numbers = [int(area.split()[0]) for area in areas]
    assert last is None
    assert set(areas) <= set(X.area)
    assert numbers == sorted(numbers)
    assert numbers[0] < 400 < 2900 < numbers[-1]
    titles = forest.partial_dependence(X, "title")
    assert set(titles.grid[:-1]) <= set(X.title)
    assert titles.grid.tolist() == forest.partial_dependence(pl.from_pandas(X), "title").grid.tolist()
    drawn = [label.get_text().split()[0] for label in titles.plot().get_yticklabels()]
    assert min(drawn.count(GOOD), drawn.count(BAD)) >= 7


def test_a_date_with_a_weekly_pattern_gets_a_curve_for_each_weekday():
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=900, tz="Asia/Tokyo")})
    y = 5.0 * (days.day.dt.day_of_week >= 5) + np.arange(900) / 900
    ax = DecisionTreeRegressor().fit(days, y).partial_dependence(days, "day").plot()
    assert [text.get_text() for text in ax.get_legend().texts] == ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
    curves = [line.get_ydata() for line in ax.lines if len(line.get_ydata())]
    assert_allclose(curves, np.linspace(0, 1, 64) + np.c_[[0, 0, 0, 0, 0, 5, 5]], atol=0.03)


@pytest.mark.parametrize("rows", [[0], [1], [2], range(3, 23)])
def test_default_grids_of_a_small_table_have_all_its_cells(rows):
    def read(name, cells):
        if name != "title" or not cells:
            return cells
        table = X.loc[[3] * len(cells)].assign(title=sorted(cells))
        return set(fitted(DecisionTreeRegressor).extracted_features(table)["score of title"])

    for name in "sold", "area", "title":
        effect = fitted(DecisionTreeRegressor).partial_dependence(X.loc[rows], name)
        shown, cells = set(pd.Series(effect.grid).dropna()), set(X.loc[rows, name].dropna())
        assert shown <= cells
        # Titles with the same score have the same effect, and one stands for them.
        assert read(name, shown) == read(name, cells)
        effect.plot()


@pytest.mark.parametrize("kind", [DecisionTreeRegressor, BlendedForestRegressor, RandomSurvivalForest])
def test_interactions_set_whole_columns(kind):
    model, table = fitted(kind), X[3:28]

    def effect(*names):
        means = [predict(model, table.assign(**row[list(names)])).mean() for _, row in table.iterrows()]
        return means - np.mean(means)

    found = model.interactions(table)
    rest = effect("sold", "title") - effect("sold") - effect("title")
    assert len(found.pairs) == 10
    assert found.strength[found.pairs.index(("sold", "title"))] == pytest.approx(np.sqrt(np.mean(rest**2)))


DAYS = pd.Series(pd.date_range("2019-01-01", "2022-12-31"))
DAY_OF_YEAR = 100 * DAYS.dt.month + DAYS.dt.day
MINUTES = pd.Series(pd.date_range("2021-03-20", periods=1440 * 12, freq="min", tz="Europe/Oslo"))


@pytest.mark.parametrize(
    ("cells", "y", "rule"),
    [
        (DAYS, DAYS.dt.day_of_week >= 5, "sold is on Sat, Sun"),
        (DAYS, DAYS.dt.day_of_week < 5, "sold is on Mon to Fri"),
        (DAYS, DAYS.dt.day_of_week == 2, "sold is on Wed"),
        (
            DAYS.mask(DAYS.index % 10 == 0),
            (DAYS.dt.day_of_week == 6) | (DAYS.index % 10 == 0),
            "sold is on Sun or missing",
        ),
        (DAYS, DAY_OF_YEAR.between(1101, 1224), "sold is from 1 Nov to 24 Dec"),
        (DAYS, DAY_OF_YEAR.between(301, 430), "sold is from 1 Mar to 30 Apr"),
        (DAYS, DAY_OF_YEAR < 300, "sold is from 1 Jan to 29 Feb"),
        (
            MINUTES,
            MINUTES.dt.time.between(dt.time(7), dt.time(9, 30)),
            "sold is from 07:00 to 09:30 Europe/Oslo",
        ),
        (
            [f"{n} {'m' if n % 3 else 'yd'}" for n in range(1, 2400, 2)],
            np.arange(1200) < 600,
            "number in sold <= 1,200",
        ),
        ([f"{n} {'m' if n % 4 else 'yd'}" for n in range(400)], np.arange(400) % 4 > 0, "shape of sold = # m or other"),
    ],
)
def test_rules_read_as_a_person_would_say_them(cells, y, rule):
    tree = DecisionTreeClassifier().fit(pd.DataFrame({"sold": cells}), y)
    assert [own.condition for own in tree.rules() if own.prediction] == [rule]
    assert rule in tree.to_text()


def meets(condition, scores):
    """Which rows of X meet a printed condition, going by its words alone."""
    if condition.endswith(" or missing"):
        name = re.search("sold|area|title", condition)[0]
        return meets(condition.removesuffix(" or missing"), scores) | X[name].isna()
    if match := re.fullmatch(r".*(sold|area|title) is (not )?missing", condition):
        return X[match[1]].isna() != bool(match[2])
    if match := re.fullmatch(r"sold is (?:on|at|from) (.*)", condition):
        for pattern, start, unit, n in [
            ("%a", "2024-01-01", "D", 7),
            ("%-d %b", "2024", "D", 366),
            ("%H:%M", 0, "min", 1440),
        ]:
            cycle = [spell(time, pattern) for time in pd.date_range(start, periods=n, freq=unit)]
            if (ends := re.split(", | to ", match[1]))[0] in cycle:
                return (
                    X.sold.dropna()
                    .map(lambda time, p=pattern: spell(time, p))
                    .reindex(X.index)
                    .isin(cycle[cycle.index(ends[0]) : cycle.index(ends[-1]) + 1])
                )
    if condition.startswith("shape of area"):
        return X.area.str.replace(r"\d+", "#", regex=True).isin(re.findall(r"# \w+", condition))
    if match := re.fullmatch(r"area (?:in|=) \{?(.*?)\}?", condition):
        levels = X.area.where(X.area.isin(fitted(DecisionTreeRegressor)._schema.columns[1].levels), "<rare>")
        return levels.isin(match[1].split(", ")) & X.area.notna()
    low, name, sign, bound = re.fullmatch(r"(?:(.*) < )?(.*) (<=|>) (.*)", condition).groups()
    values = {"number in area": X.area.str.split().str[0].astype(float), "score of title": scores}.get(
        name, X.get(name)
    )
    read = pd.Timestamp if name == "sold" else lambda text: float(text.replace(",", ""))
    return (values > read(bound) if sign == ">" else values <= read(bound)) & (values > read(low) if low else True)


def spell(time, pattern):
    return time.strftime(pattern.replace("%-d", str(time.day)))


def test_printed_rules_route_the_training_rows_as_the_tree_does():
    tree = fitted(DecisionTreeRegressor)
    scores = pd.Series(read_training_set(X, Y, None, ReadOptions("tree", False, None, None)).matrix[:, -1])
    rows_of = cache(lambda condition: meets(condition.strip("()").replace(" or other", ""), scores).to_numpy())
    for rule in tree.rules():
        rows = np.all([rows_of(condition) for condition in rule.condition.split(" and ")], axis=0)
        assert (rows.sum(), Y[rows].mean()) == (rule.support, pytest.approx(rule.prediction)), rule


def test_a_score_is_shown_once_with_its_words_which_stay_text():
    tree = DecisionTreeRegressor(max_depth=3).fit(X[["title"]], IS_GOOD + Y / 100)
    note = f"score of title rises with: {GOOD!r}"
    drawn = " ".join(text.get_text() for text in tree.plot().texts)
    for text in tree.to_text(), repr(tree.rules()), drawn, html.unescape(tree.rules()._repr_html_()):
        assert text.count(note) == text.count(f"falls with: {BAD}") == 1
    assert "<b>" not in tree.rules()._repr_html_()
    assert note.replace("\\", "\\\\").replace('"', '\\"') in tree.to_dot()
    assert "rises" not in tree.to_text(max_depth=0) + tree.to_dot(max_leaves=1)


def test_splits_and_scikit_learns_arrays_name_the_column():
    tree = fitted(DecisionTreeRegressor)
    splits = {node.index: node.split for node in tree.root if not node.is_leaf}
    named = {(split.column, split.feature_name) for split in splits.values()}
    assert {("sold", "weekday of sold"), ("area", "number in area"), ("title", "score of title")} <= named
    assert "feature_name=" in repr(tree.root.split)
    arrays = tree.tree_
    assert arrays.n_features == 5
    assert [X.columns[arrays.feature[index]] for index in splits] == [split.column for split in splits.values()]
    assert_allclose(arrays.compute_feature_importances(), tree.feature_importances_)
    assert arrays.compute_feature_importances(normalize=False).shape == (5,)
    assert arrays.missing_go_to_left[list(splits)].tolist() == [split.missing_left for split in splits.values()]
    assert_array_equal(arrays.predict(X)[:, 0], tree.predict(X))
    with pytest.raises(ValueError, match="extract_features=False"):
        _ = arrays.threshold


def table_rows(report):
    rows = re.findall("<tr>(.*?)</tr>", report.html)
    return [[html.unescape(cell) for cell in re.findall("<t[dh][^>]*>(.*?)</t", row)] for row in rows]


@pytest.mark.parametrize("kind", [DecisionTreeRegressor, RandomForestClassifier, BlendedForestRegressor])
def test_the_report_says_what_each_column_gave(kind):
    report = fitted(kind).report(X, TARGETS[kind])
    rows = table_rows(report)
    gifts = {row[0]: row[2] for row in rows if row[0] in X and len(row) > 2}
    assert gifts.pop("title") == ("3 scores" if kind is RandomForestClassifier else "score")
    assert gifts == {"sold": "weekday, day of the year, time of day", "area": "number, shape", "x": "", "remark": ""}
    ignored = dict(rows[rows.index(["ignored column", "because"]) + 1 :])
    assert ignored.keys() <= {"x", "remark"}
    assert ignored["remark"] == "its words showed no signal"
    assert any(row[0].startswith("score of title") and row[1].startswith(repr(GOOD)) for row in rows)
    assert "<b>" not in report.html
    assert report.importance.names == list(X)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"max_depth": 1}, "no split uses it"), ({"extract_features": False}, "nearly every row has its own value")],
)
def test_sentences_are_ignored_for_the_true_reason(options, reason):
    table = X[["x", "title"]].dropna()
    y = IS_GOOD[table.index] + 3.0 * (table.x > 0)
    assert ["title", reason] in table_rows(DecisionTreeRegressor(**options).fit(table, y).report(table, y))


def test_text_without_levels_is_split_only_by_its_gaps():
    tree = DecisionTreeRegressor(max_depth=1).fit(X[["title"]], IS_GOOD + 9.0 * X.title.isna())
    assert {re.sub("^score of ", "", rule.condition) for rule in tree.rules()} == {
        "title is missing",
        "title is not missing",
    }


def test_a_report_out_of_bag_uses_the_scores_that_the_trees_were_grown_on():
    table, y = X[["title"]], IS_GOOD + RNG.normal(size=N)
    forest = RandomForestRegressor(30, oob_score=True, random_state=0).fit(table, y)
    report = forest.report(table, y)
    assert report.basis == "out of bag"
    assert report.scores["r2"] == pytest.approx(forest.oob_score_)
