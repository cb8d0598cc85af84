"""Which loss a blend is fitted with."""

from dataclasses import replace

import numpy as np

from forestkit.data.training import TrainingSet
from forestkit.ensemble.blending.forests import N_FIRST_TREES, Forest
from forestkit.ensemble.blending.losses import CFG, POWERS
from forestkit.ensemble.blending.task import MAX_BOOSTED_VALUES, BlendParams, make_task

_N_BINS = 8
_MIN_ROWS = 100  # Fewer do not show how the noise grows.


def choose_loss(params: BlendParams, data: TrainingSet, seed: int) -> str:
    outputs = data.outputs
    if outputs.classes is not None:
        return "log_loss" if outputs.is_binary else "squared_error"
    if params.loss != "auto":
        _check(params.loss, data)
        return params.loss
    if outputs.n_outputs > 1 or data.y.min() < 0 or np.ptp(data.y) == 0 or len(data.y) < _MIN_ROWS:
        return "squared_error"
    power = _variance_power(params, data, seed)
    CFG["power"] = power
    powers = {"squared_error": 0.0} | {name: own for name, own in POWERS.items() if name != "gamma" or data.y.min() > 0}
    powers = {name: own for name, own in powers.items() if name in CFG.get("autos", powers)}
    name = min(powers, key=lambda name: abs(powers[name] - power))
    if name == "squared_error":
        return name
    tasks = [make_task(replace(params, effort=CFG.get("pe", 0.15)), data, seed, own) for own in (name, "squared_error")]
    from forestkit.ensemble.blending.boosting import BoostedMember
    from forestkit.ensemble.blending.losses import deviances
    means = [task.loss.predict(BoostedMember(task, "probe", "best", 0.25, 150.0, True).fit().held_out) * task.unit + task.centre for task in tasks]
    y = tasks[0].targets[:, 0]
    on_logs, plain = (tasks[0].weights @ deviances(y, np.maximum(own[:, 0] / tasks[0].unit, 0.02), powers[name]) for own in means)
    CFG["ratio"] = (round(power, 2), round(plain / on_logs, 3))
    return "squared_error" if plain < 0.98 * on_logs else name


def _check(loss: str, data: TrainingSet) -> None:
    if loss != "squared_error" and data.outputs.n_outputs > 1:
        raise ValueError(f"loss={loss!r} needs one target, but y has {data.outputs.n_outputs}. Fit a blend for each.")
    if loss in POWERS and (is_bad := (data.y[:, 0] <= 0 if loss == "gamma" else data.y[:, 0] < 0)).any():
        needed, other = ("above zero", "tweedie") if loss == "gamma" else ("that are not negative", "squared_error")
        raise ValueError(
            f"loss={loss!r} needs targets {needed}, but y is {data.y[is_bad][0, 0]:g} in row "
            f"{data.table_rows[is_bad.argmax()]}. Use {other!r}."
        )
    if loss in POWERS and not data.y.any():
        raise ValueError(f"loss={loss!r} needs a target above zero, but y is all zero. Use 'squared_error'.")


def _variance_power(params: BlendParams, data: TrainingSet, seed: int) -> float:
    """The power of the mean by which a small forest's squared errors grow, as in Taylor's law."""
    task = make_task(params, data, seed, "poisson")
    forest = Forest(task, replace(task.data, y=task.targets), "probe", "best", 0.5, min_samples_leaf=3, monotonic_cst=None)
    trees, out_of_bag = forest.grow(N_FIRST_TREES)
    predicted, y = out_of_bag.mean_values(trees)[:, 0], task.targets[:, 0]
    bins = np.array_split(np.argsort(predicted, kind="stable")[: np.count_nonzero(~np.isnan(predicted))], _N_BINS)
    weights = task.weights
    moments = np.array([[weights[rows] @ own[rows] / weights[rows].sum() for own in (y, np.square(y - predicted))] for rows in bins if len(rows)])
    means, variances = np.log(moments[(moments > 0).all(axis=1)]).T
    means = means - means.mean() if len(means) else means
    # If the means hardly differ they say nothing, and the skew of y decides.
    skew = weights @ (y - 1) ** 3 / max((weights @ (y - 1) ** 2) ** 2, 1e-300)
    prior = 0.01
    return float((means @ variances + prior * np.clip(skew, 0, 2)) / (means @ means + prior))
