"""Every parameter of the estimators: what it means and which values it takes."""

import dataclasses
import inspect
import math
import textwrap
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

_HUGE = 1e300  # A bound that only keeps out infinity, and is not worth telling users.


class Allowed(NamedTuple):
    """A set of values, as words for errors and docs and as a test. `a | b` allows both sets."""

    description: str
    holds: Callable[[Any], Any]

    def __or__(self, other: Allowed) -> Allowed:
        return Allowed(
            f"{self.description} or {other.description}", lambda value: self.holds(value) or other.holds(value)
        )

    def check(self, name: str, value: Any) -> None:
        if not self.holds(value):
            raise ValueError(f"{name} must be {self.description}, but it is {value!r}.")


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def integer(minimum: int) -> Allowed:
    return Allowed(f"an int >= {minimum}", lambda value: is_integer(value) and value >= minimum)


def number(maximum: float = math.inf) -> Allowed:
    description = "a number >= 0" if maximum >= _HUGE else f"a number in [0, {maximum}]"
    return Allowed(
        description,
        lambda value: isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= maximum,
    )


def fraction(maximum: float = 1.0) -> Allowed:
    description = "a float > 0" if maximum == math.inf else f"a float in (0, {maximum:g}]"
    return Allowed(
        description, lambda value: isinstance(value, float | np.floating) and 0 < value <= maximum and value < math.inf
    )


def one_of(*names: str) -> Allowed:
    return Allowed(" or ".join(map(repr, names)), lambda value: isinstance(value, str) and value in names)


def instance(description: str, *classes: type) -> Allowed:
    return Allowed(description, lambda value: isinstance(value, classes))


def sequence(description: str) -> Allowed:
    return Allowed(description, lambda value: isinstance(value, Iterable) and not isinstance(value, str | bytes))


NONE = instance("None", type(None))
BOOLEAN = instance("a bool", bool, np.bool_)
PROBABILITY = Allowed("a float between 0 and 1", lambda value: fraction().holds(value) and value < 1)
CLASS_WEIGHTS = instance("a dict or a list of dicts", Mapping, list) | NONE


class Parameter(NamedTuple):
    allowed: Allowed
    meaning: str


PARAMETERS = {
    "splitter": Parameter(one_of("best", "random"), "Try every threshold of a feature, or one drawn at random."),
    "max_depth": Parameter(integer(1) | NONE, "The most splits on the way to a leaf."),
    "min_samples_split": Parameter(integer(2) | fraction(), "The fewest rows in a node that is split, or their share."),
    "min_samples_leaf": Parameter(integer(1) | fraction(), "The fewest rows in a leaf, or their share."),
    "min_weight_fraction_leaf": Parameter(number(0.5), "The least share of the total weight in a leaf."),
    "max_features": Parameter(
        integer(1) | fraction() | one_of("sqrt", "log2") | NONE,
        "How many features each node draws at random, or their share. None is all of them. A node draws more if all "
        "that it drew are constant.",
    ),
    "max_leaf_nodes": Parameter(integer(2) | NONE, "The most leaves. The splits that gain most are made first."),
    "min_impurity_decrease": Parameter(
        number(), "The minimum gain: a split's decrease in impurity, times its node's share of the total weight."
    ),
    "ccp_alpha": Parameter(number(), "The price of a leaf in cost-complexity pruning. 0 prunes nothing."),
    "monotonic_cst": Parameter(
        sequence("a list or a dict") | NONE,
        "1, -1 or 0 for each feature, or by column label: predictions may only rise with it, only fall, or do either. "
        "For one output, and for classifiers the probability of the second of two classes.",
    ),
    "costs": Parameter(
        instance("a dict of dicts or a square array", Mapping, list, tuple, np.ndarray) | NONE,
        "costs[true][predicted], by label or in the order of classes_. Errors that a dict leaves out cost 1. predict "
        "then gives the class of least expected cost, and a single tree also grows and prunes by the costs.",
    ),
    "categorical_features": Parameter(
        one_of("from_dtype") | sequence("a list of labels or indices or a mask") | NONE,
        "Columns of codes to split by subsets, in addition to text and category columns. Text in them is never read "
        "as numbers or dates.",
    ),
    "extract_features": Parameter(
        BOOLEAN, "Also use the calendar of a date, the number in a text, and a score that is learned from its words."
    ),
    "random_state": Parameter(
        Allowed("an int in [0, 2**32)", lambda value: is_integer(value) and 0 <= value < 2**32)
        | instance("a NumPy random generator", np.random.RandomState, np.random.Generator)
        | NONE,
        "Seeds all random draws. The same int gives the same model, whatever the number of jobs.",
    ),
    "cv": Parameter(
        integer(2) | Allowed("a splitter", lambda value: hasattr(value, "get_n_splits")) | sequence("a list of splits"),
        "The folds with which ccp_alpha is chosen. A number of folds is shuffled, and stratified for classes.",
    ),
    "n_estimators": Parameter(
        integer(1) | one_of("auto"),
        "The number of trees. 'auto' adds trees until more would cut the loss by under 1%, up to 1,000.",
    ),
    "shrinkage": Parameter(
        number(_HUGE) | one_of("oob"),
        "Smooths the trees: each step from a parent's value to a child's is divided by 1 + shrinkage / the parent's "
        "rows. 'oob' picks the value with the lowest out-of-bag loss.",
    ),
    "bootstrap": Parameter(BOOLEAN, "Draw each tree's rows with replacement."),
    "max_samples": Parameter(
        integer(1) | fraction(math.inf) | NONE,
        "How many rows each tree draws, or their share, rounded down. "
        "With bootstrap=False they are drawn without replacement.",
    ),
    "oob_score": Parameter(
        BOOLEAN | instance("a scorer's name", str) | Allowed("a scorer or a function", callable),
        "Score each row with the trees that did not draw it: by accuracy or R² if True, by a scikit-learn scorer such "
        "as 'roc_auc', or by a function of y and the predictions.",
    ),
    "store_targets": Parameter(BOOLEAN, "Keep the targets in each leaf, for predict_quantiles and predict_interval."),
    "voting": Parameter(one_of("soft", "hard"), "Average the trees' probabilities, or give each tree one vote."),
    "warm_start": Parameter(BOOLEAN, "Keep the trees of the last fit, and add to them up to n_estimators."),
    "n_jobs": Parameter(
        Allowed("a non-zero int", lambda value: is_integer(value) and value != 0) | NONE,
        "The number of threads. -1 is one for each core, and None is 1 unless joblib.parallel_config says otherwise.",
    ),
    "effort": Parameter(
        Allowed("a number in [0.1, 100]", lambda value: number(100).holds(value) and value >= 0.1),
        "A factor for the number of trees. The time to fit and to predict and the model's size follow it. Above 1, "
        "larger tables keep all the members.",
    ),
    "verbose": Parameter(integer(0) | BOOLEAN, "Show a progress bar while trees grow."),
}


def _entry(title: str, meaning: str) -> list[str]:
    return [title, textwrap.fill(meaning, 100, initial_indent="    ", subsequent_indent="    ")]


def check_parameters(estimator: Any) -> None:
    """Refuse any parameter of an estimator that has a value it may not take."""
    for name, value in estimator.get_params(deep=False).items():
        if name in estimator._parameters:  # A user's subclass may have more.
            estimator._parameters[name].allowed.check(name, value)


def draw_seed(random_state: Any) -> int:
    """An int as it is, or else 64 bits drawn from the generator that `random_state` stands for."""
    if is_integer(random_state):
        return int(random_state)
    is_generator = isinstance(random_state, np.random.Generator)
    return int.from_bytes((random_state if is_generator else check_random_state(random_state)).bytes(8))


def with_parameters[Class: type](*shared: dataclasses.Field[Any], **overrides: Parameter) -> Callable[[Class], Class]:
    """Give an estimator a constructor for its annotated fields, their checks, and their descriptions in `help`.

    The `shared` fields of another dataclass become its own too. The fields are described by PARAMETERS, except for
    those in `overrides`, which subclasses inherit.
    """

    def decorate(cls: Class) -> Class:
        for shared_field in shared:
            cls.__annotations__ |= {shared_field.name: shared_field.type}
            setattr(cls, shared_field.name, shared_field.default)
        dataclasses.dataclass(cls, repr=False, eq=False, kw_only=True)
        cls._overrides = overrides  # type: ignore[attr-defined]
        known = dict(PARAMETERS)
        attributes = dict[str, str]()
        for ancestor in reversed(cls.__mro__):
            known |= vars(ancestor).get("_overrides", {})
            attributes |= vars(ancestor).get("_attributes", {})
        cls._parameters = known  # type: ignore[attr-defined]
        cls._attributes = attributes  # type: ignore[attr-defined]
        lines = [inspect.cleandoc(cls.__doc__ or ""), "", "Parameters", "----------"]
        for name, field in inspect.signature(cls).parameters.items():
            if name in known:
                lines += _entry(
                    f"{name} : {known[name].allowed.description}, default={field.default!r}", known[name].meaning
                )
        lines += ["", "Attributes", "----------", *(line for pair in attributes.items() for line in _entry(*pair))]
        cls.__doc__ = "\n".join(lines)
        return cls

    return decorate
