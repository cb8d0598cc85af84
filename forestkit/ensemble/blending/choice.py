"""Which loss a blend is fitted with."""

from dataclasses import replace

import numpy as np

from forestkit.data.matrix.parts import sample_rows
from forestkit.data.training import TrainingSet, take_rows
from forestkit.ensemble.blending.boosting import Pace
from forestkit.ensemble.blending.members import main_member, pace_for
from forestkit.ensemble.blending.task import MIN_ROWS_TO_BOOST, BlendParams, make_task
from forestkit.model.losses import POWERS, deviances

# A trial fits one boosted member, on a sample and with few rounds, to see how the errors grow with the prediction.
_MAX_ROWS = 10_000
_ROUNDS = 9
_N_BINS = 8  # Of the trial's predictions. Each gives a mean and a variance.
_PRIOR_SPREAD = 0.01  # If the logarithms of the bins' means have a smaller sum of squares, the skew of y counts more.
_LOWEST_MEAN = 0.02  # Of a trial's predictions, as a share of the mean. Zero would have an endless deviance.
_MARGIN = 0.98  # By which the plain scale must win, since on it a rare count may be predicted as zero.


def choose_loss(params: BlendParams, data: TrainingSet, seed: int) -> str:
    """The name of the loss. Many classes are fitted better with the Brier score than with the log loss."""
    outputs = data.outputs
    if params.loss != "auto":
        _check(params.loss, data)
        return params.loss
    if outputs.classes is not None:
        is_boosted = make_task(params, data, seed, "squared_error").n_effective >= MIN_ROWS_TO_BOOST
        return "log_loss" if is_boosted and set(outputs.n_classes) == {2} else "squared_error"
    if outputs.n_outputs > 1 or data.y.min() < 0:
        return "squared_error"
    pace = pace_for(params, data)
    sample = take_rows(data, sample_rows(len(data.y), _MAX_ROWS), params.n_jobs)
    return _choose_scale(replace(params, effort=_ROUNDS / pace.max_rounds), sample, seed, pace, data.y.min() == 0)


def _check(loss: str, data: TrainingSet) -> None:
    y = data.y[:, 0]
    if loss != "squared_error" and data.outputs.n_outputs > 1:
        raise ValueError(f"loss={loss!r} needs one target, but y has {data.outputs.n_outputs}. Fit a blend for each.")
    if loss in POWERS and (is_bad := y <= 0 if loss == "gamma" else y < 0).any():
        needed = "above zero" if loss == "gamma" else "of zero or more"
        raise ValueError(
            f"loss={loss!r} needs targets {needed}, but y is {y[is_bad][0]:g} in row "
            f"{data.table_rows[is_bad.argmax()]}. Use {'squared_error' if y.min() < 0 else 'tweedie'!r}."
        )
    if loss in POWERS and not y.any():
        raise ValueError(f"loss={loss!r} needs a target above zero, but y is all zero. Use 'squared_error'.")


def _choose_scale(params: BlendParams, data: TrainingSet, seed: int, pace: Pace, has_zeros: bool) -> str:
    """The deviance that suits the growth of a trial's errors, unless squared error beats it at its own measure."""
    plain = make_task(params, data, seed, "squared_error")
    if plain.n_effective < MIN_ROWS_TO_BOOST or not np.ptp(plain.targets):
        return "squared_error"
    y, predicted = (
        own[:, 0] + plain.centre[0] / plain.unit[0]
        for own in (plain.targets, plain.loss.predict(main_member(plain, pace).fit().held_out))
    )
    mean = plain.weights @ y
    y, predicted = y / mean, np.maximum(predicted / mean, _LOWEST_MEAN)
    powers = {"squared_error": 0.0} | {name: own for name, own in POWERS.items() if name != "gamma" or not has_zeros}
    power = _variance_power(y, predicted, plain.weights)
    if (name := min(powers, key=lambda name: abs(powers[name] - power))) == "squared_error":
        return name
    on_logs = make_task(params, data, seed, name)
    is_plain = plain.weights @ deviances(y, predicted, powers[name]) < _MARGIN * on_logs.mean_loss(
        main_member(on_logs, pace).fit().held_out
    )
    return "squared_error" if is_plain else name


def _variance_power(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
    """The power of the mean with which the squared errors grow, as in Taylor's law. The mean of y is 1."""
    bins = np.argsort(np.argsort(predicted, kind="stable")) * _N_BINS // len(y)
    moments = np.array([np.bincount(bins, weights * own) for own in (y, np.square(y - predicted))])
    moments /= np.bincount(bins, weights)
    means, variances = np.log(moments[:, (moments > 0).all(axis=0)])
    means -= means.sum() / max(len(means), 1)
    # In a Tweedie distribution of mean 1, the power is the third central moment over the square of the second.
    by_skew = np.clip(weights @ (y - 1) ** 3 / (weights @ (y - 1) ** 2) ** 2, 0, max(POWERS.values()))
    return float((means @ variances + _PRIOR_SPREAD * by_skew) / (means @ means + _PRIOR_SPREAD))
