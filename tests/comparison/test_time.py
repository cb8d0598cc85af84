"""Folds that train on the past and score the future."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit, cross_val_score

from forestkit import compare
from forestkit.comparison.result import corrected_interval
from forestkit.data.targets.folds import forward_folds

N = 360
RNG = np.random.default_rng(0)
DAYS = pd.Series(pd.date_range("2020-01-01", periods=N))
TABLE = pd.DataFrame({"sold": DAYS, "x": RNG.normal(size=N), "y": np.arange(N) / 40 + RNG.normal(size=N)})
SHUFFLED = TABLE.sample(frac=1, random_state=0)


def test_the_scores_are_those_of_a_time_series_split_in_any_order_of_the_rows():
    result = compare(SHUFFLED[["x", "y"]], "y", {"ridge": Ridge()}, time=SHUFFLED["sold"])
    expected = cross_val_score(Ridge(), TABLE[["x"]], TABLE.y, cv=TimeSeriesSplit(5), scoring="neg_mean_absolute_error")
    assert_allclose(result.scores["ridge"]["mae"], -expected)


def test_the_result_says_whether_it_scored_the_future():
    shuffled, forward = compare(SHUFFLED, "y"), compare(SHUFFLED, "y", time="sold")
    assert "shuffled rows" in repr(shuffled)
    assert "'sold'" in shuffled._repr_html_().replace("&#x27;", "'")
    assert "trained on the past" in repr(forward)
    assert "shuffled" not in repr(forward) + repr(compare(TABLE.drop(columns="sold"), "y"))
    assert forward.scores["forest"]["rmse"].mean() > 1.2 * shuffled.scores["forest"]["rmse"].mean()


def test_the_time_is_no_leak():
    assert compare(TABLE.assign(y=np.arange(N) / 3), "y", time="sold", cv=2).leaks == ()


@pytest.mark.parametrize(
    "time",
    [
        DAYS.dt.strftime("%d/%m/%Y"),
        DAYS.dt.strftime("%d %b %Y").astype("category"),
        DAYS.dt.tz_localize("Europe/Oslo"),
        np.arange(N).astype(str),
        pd.Series(
            pd.Categorical.from_codes(np.arange(N) + 1, [f"day {N - day}" for day in range(N + 1)], ordered=True)
        ),
    ],
)
def test_times_in_any_form_give_the_same_folds(time):
    first, second = (compare(TABLE[["x", "y"]], "y", {"ridge": Ridge()}, time=own) for own in (DAYS, time))
    assert_array_equal(first.scores["ridge"]["mae"], second.scores["ridge"]["mae"])


@pytest.mark.parametrize("seed", range(30))
def test_no_fold_trains_on_a_time_that_it_tests(seed):
    rng = np.random.default_rng(seed)
    times = rng.permutation(np.repeat(np.arange(n_times := rng.integers(5, 12)), rng.zipf(1.5, n_times).clip(max=99)))
    folds = forward_folds(4, times, None)
    assert len(folds) == 4
    for train, test in folds:
        assert set(train) == set(np.flatnonzero(times < times[test].min()))
    assert sorted(np.concatenate([folds[0][0], *(test for _, test in folds)])) == list(range(len(times)))


def test_a_group_that_was_trained_on_is_not_tested():
    groups = np.arange(N) // 7
    assert all(groups[train].max() < groups[test].min() for train, test in forward_folds(3, np.arange(N), groups))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"time": "when"}, "no such column"),
        ({"time": DAYS.where(DAYS.index != 3)}, "missing value in row 3"),
        ({"time": ["early", "late"] * (N // 2)}, "dates or numbers"),
        ({"time": np.arange(N) % 3}, "6 different times"),
        ({"time": "sold", "cv": TimeSeriesSplit()}, "must be their number"),
        ({"time": "sold", "groups": np.arange(N) % 4}, "needs new groups"),
    ],
)
def test_a_time_that_cannot_make_folds_is_refused(options, said):
    with pytest.raises(ValueError, match=said):
        compare(TABLE, "y", **options)


@pytest.mark.parametrize("memory", [0.0, 0.95])
def test_the_interval_keeps_its_level_for_equally_good_forecasts(memory):
    """Each model is a line through one of two columns that matter alike. All three series have this memory."""
    rng = np.random.default_rng(0)
    series = rng.normal(size=(N, 3, 1000))
    for step in range(1, N):
        series[step] += memory * series[step - 1]
    y = series.sum(axis=1)
    folds = forward_folds(5, np.arange(N), None)

    def errors(x, train, test):
        slopes = (x[train] * y[train]).sum(axis=0) / np.square(x[train]).sum(axis=0)
        return np.sqrt(np.square(y[test] - slopes * x[test]).mean(axis=0))

    differences = np.array([errors(series[:, 0], *fold) - errors(series[:, 1], *fold) for fold in folds])
    ratio = compare(TABLE[["x", "y"]], "y", {"ridge": Ridge()}, time=DAYS).test_ratio
    assert np.mean([corrected_interval(own, ratio).is_clear for own in differences.T]) <= 0.05
