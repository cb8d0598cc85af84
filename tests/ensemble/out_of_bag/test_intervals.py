import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from forestkit import RandomForestRegressor
from forestkit.ensemble.out_of_bag.intervals import MAX_EXCESS, Calibration, choose_quantiles, choose_width


def calibration_of(errors, halved=None, weights=None):
    """Every spread is 1, and half of the rows are in the bag."""
    ones = np.ones(len(errors))
    halved = np.array([errors if halved is None else halved, ones])
    return Calibration(errors, ones, ones if weights is None else weights, halved, 0.5, float(len(errors)), {})


def offsets_of(width):
    floor, multiples = width
    return multiples * (1 + floor)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_skewed_target_is_missed_equally_on_both_sides(sign):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 2))
    y = sign * np.exp(X[:, 0] / 2 + rng.normal(size=6000))
    forest = RandomForestRegressor(store_targets=True, random_state=0).fit(X[:2000], y[:2000])
    low, high = pickle.loads(pickle.dumps(forest)).predict_interval(X[2000:]).T
    assert_allclose([np.mean(y[2000:] < low), np.mean(y[2000:] > high)], 0.05, atol=0.015)


@pytest.mark.parametrize("n_rows", [9, 50, 200])
def test_symmetric_errors_mostly_get_a_symmetric_interval(n_rows):
    samples = np.random.default_rng(0).normal(size=(60, n_rows))
    assert np.mean([choose_width(calibration_of(errors), 0.9)[1].sum() == 0 for errors in samples]) > 0.85


def test_each_end_leaves_room_for_a_new_row():
    errors = np.sort(np.random.default_rng(0).exponential(size=210)) - 1
    # The 10th error from either end is passed with probability 10 / 211, and the 11th with more than 5%.
    assert_allclose(offsets_of(choose_width(calibration_of(errors), 0.9)), errors[[9, -10]])


def test_each_side_is_corrected_for_its_own_excess_from_few_trees():
    errors = np.random.default_rng(0).exponential(size=1000) - 1
    plain, noisy = calibration_of(errors), calibration_of(errors, errors * np.where(errors < 0, 1.1, 3))
    for choose, asked in (choose_width, 0.9), (choose_quantiles, [0.2, 0.99]):
        assert_allclose(offsets_of(choose(noisy, asked)) / offsets_of(choose(plain, asked)), [0.95, 1 - MAX_EXCESS / 2])


def test_quantiles_follow_the_weighted_errors_out_to_the_extremes():
    errors = np.linspace(0, 1, 2001)[1:]
    levels = np.array([0.5, 0, 0.1, 0.9, 1])
    quantiles = offsets_of(choose_quantiles(calibration_of(errors, weights=errors), levels))
    assert_allclose(quantiles, np.sqrt(levels), atol=0.002)


@pytest.mark.parametrize("n_rows", [1, 5, 1000])
def test_quantiles_never_cross_even_in_separate_calls(n_rows):
    rng = np.random.default_rng(0)
    errors = rng.exponential(size=n_rows) - 1
    calibration = calibration_of(errors, errors + rng.normal(size=n_rows) / 3)
    calibration = calibration._replace(spreads=rng.random(n_rows) + np.abs(errors))
    levels = np.linspace(0, 1, 101)
    floor, multiples = choose_quantiles(calibration, levels)
    floors, alone = zip(*(choose_quantiles(calibration, [level]) for level in levels), strict=True)
    assert set(floors) == {floor}
    assert_array_equal(np.concatenate(alone), multiples)
    assert (np.diff(multiples) >= 0).all()


def test_quantiles_agree_with_a_skewed_interval():
    calibration = calibration_of(np.random.default_rng(0).exponential(size=1000) - 1)
    assert_allclose(offsets_of(choose_quantiles(calibration, [0.05, 0.95])), offsets_of(choose_width(calibration, 0.9)))


def test_quantiles_need_rows_out_of_bag():
    with pytest.raises(ValueError, match="rows out of bag"):
        choose_quantiles(calibration_of(np.zeros(0)), [0.5])
