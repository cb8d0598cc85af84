"""Write reference.md from the docstrings. Run this after changing one; a test checks that the page is current."""

import dataclasses
import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator

import forestkit
from forestkit.ensemble import fit_sharded

PAGE = Path(__file__).with_name("reference.md")
ESTIMATORS = [getattr(forestkit, name) for name in forestkit.__all__ if name.endswith(("Classifier", "Regressor"))]
OTHER_ESTIMATORS = [forestkit.RandomSurvivalForest, forestkit.IsolationForest, forestkit.ForestImputer]
RESULTS = [
    kind
    for kind in map(vars(forestkit).get, forestkit.__all__)
    if isinstance(kind, type) and not issubclass(kind, BaseEstimator)
]
GROUPS = {
    "all": "",
    "trees": "Decision",
    "forests": "Random|Extra",
    "blends": "Blended",
    "trees and forests": "Decision|Random|Extra",
    "forests and blends": "Forest|Extra",
    "classifiers": "Classifier",
    "regressors": "Regressor",
    "tree and forest classifiers": "^[^B].*Classifier",
    "tree and forest regressors": "^[^B].*Regressor",
    "random forests": "Random",
    "extra trees": "Extra",
    "forest classifiers": "(RandomForest|Trees)Classifier",
    "forest regressors": "(RandomForest|Trees)Regressor",
    "blended regressor": "Blended.*Regressor",
    "blended classifier": "Blended.*Classifier",
    "tree classifier": "TreeClassifier",
}


# The columns of the table of methods. Extra trees have what random forests have.
FAMILIES = {
    "tree": [forestkit.DecisionTreeClassifier, forestkit.DecisionTreeRegressor],
    "forest": [forestkit.RandomForestClassifier, forestkit.RandomForestRegressor],
    "blend": [forestkit.BlendedForestClassifier, forestkit.BlendedForestRegressor],
    "survival": [forestkit.RandomSurvivalForest],
    "isolation": [forestkit.IsolationForest],
}
# By method: why any estimator lacks it.
METHODS = {
    "predict": "",
    "predict_proba": "Only classes have probabilities. A survival forest gives curves, and an isolation forest scores.",
    "score": "An isolation forest has no target.",
    "explain": "",
    "interactions": "",
    "partial_dependence": "",
    "feature_importances_": "An isolation forest's splits are random, so use `explain`.",
    "report": "It scores one target of numbers or classes.",
    "oob_importance": "A tree leaves no row out of bag, and an isolation forest has no loss.",
    "oob_curve": "It shows the squared error or Brier score as independent trees are added.",
    "predict_interval": "It is calibrated on a number's held-out errors. For a time, read the survival curve.",
    "predict_quantiles": "It needs many leaves' targets, or held-out errors. For a time, read the survival curve.",
    "apply": "A boosted tree's leaves group rows by earlier errors, and not by likeness.",
    "decision_path": "As for `apply`.",
    "similar_rows": "As for `apply`. In one tree, `apply` says all there is.",
    "estimators_": "A blend's trees predict nothing by themselves, so use `summary`.",
    "rules": "Only one tree can be read. A `report` has a small tree that mimics the model.",
    "save": "",
    "to_onnx": "",
    "to_sql": "",
    "to_treelite": "Its format has no linear term and none of these links.",
}
REFUSED = {("to_treelite", "blend"), ("to_treelite", "isolation")}  # The method is there, and its error says why not.


def owners_of(method: str, family: str) -> list[type]:
    return [kind for kind in FAMILIES[family] if hasattr(kind, method) and (method, family) not in REFUSED]


def method_row(method: str) -> list[str]:
    cells = []
    for family, kinds in FAMILIES.items():
        owners = owners_of(method, family)
        cells.append("yes" if owners == kinds else "classes" if owners == kinds[:1] else "numbers" if owners else "no")
    assert bool(METHODS[method]) == (set(cells) != {"yes"}), f"Give {method} a reason if, and only if, one lacks it."
    return [f"`{method}`", *cells, METHODS[method]]


def group_name(kinds: list[type]) -> str:
    return next(
        name for name, part in GROUPS.items() if kinds == [k for k in ESTIMATORS if re.search(part, k.__name__)]
    )


def table(header: str, rows: Iterable[Iterable[str]]) -> str:
    lines = [header.split(", "), ["---"] * len(header.split(", ")), *rows]
    return "\n".join(f"| {' | '.join(' '.join(cell.split()) for cell in line)} |" for line in lines)


def shared_table(header: str, rows_of: Any) -> str:
    """A row that several estimators have stands once, with the name of their group."""
    owners: dict[tuple[str, ...], list[type]] = {}
    for kind in ESTIMATORS:
        for row in rows_of(kind):
            owners.setdefault(row, []).append(kind)
    return table(header, ([row[0], group_name(kinds), *row[1:]] for row, kinds in sorted(owners.items())))


def call_of(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    shown = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name not in ("self", "check_input")
    ]
    return f"`{name}{signature.replace(parameters=shown, return_annotation=signature.empty)}`"


def members(kind: type) -> Iterator[tuple[str, str]]:
    """Our own methods and properties that have a docstring."""
    for name in dir(kind):
        member = inspect.getattr_static(kind, name)
        function = member.fget if isinstance(member, property) else getattr(member, "fn", member)
        if (
            name[0] != "_"
            and inspect.isfunction(function)
            and function.__module__.startswith("forestkit")
            and function.__doc__
        ):
            yield f"`{name}`" if isinstance(member, property) else call_of(name, function), function.__doc__


def parameters(kind: Any) -> Iterator[tuple[str, ...]]:
    for field in dataclasses.fields(kind):
        allowed, meaning = kind._parameters[field.name]
        yield f"`{field.name}`", f"`{field.default!r}`", allowed.description.replace("**", "^"), meaning


def as_markdown(docstring: str) -> str:
    """The sections of numpydoc become lists."""
    text, *sections = re.split(r"\n\n\w+\n-+\n", inspect.cleandoc(docstring))
    entries = (entry.partition("\n") for section in sections for entry in re.split(r"\n(?=\S)", section))
    items = [
        f"- `{head.replace(' : ', '`: ') if ' : ' in head else head + '`'}. {' '.join(body.split())}".strip()
        for head, _, body in entries
    ]
    return "\n\n".join(filter(None, [text, "\n".join(items)]))


def sections() -> Iterator[str]:
    yield "# Reference\n\nMade from the docstrings by `python docs/make_reference.py`. `help()` shows the same."
    yield "## Methods by estimator"
    yield table(f"Method, {', '.join(FAMILIES)}, Why not", map(method_row, METHODS))
    yield (
        "Extra trees have what a forest has. `OOBSearch` predicts and scores, and its `best_estimator_` is a forest. "
        "`ForestImputer` holds a forest for each column, and so has only `transform` and `save`."
    )
    yield "## Classifiers and regressors"
    yield table("Class, Is", ([f"`{kind.__name__}`", (kind.__doc__ or "").splitlines()[0]] for kind in ESTIMATORS))
    yield "Each also has scikit-learn's `get_params` and `set_params`."
    yield "### Parameters\n\n" + shared_table("Parameter, Of, Default, Values, Meaning", parameters)
    yield "### Methods and properties\n\n" + shared_table("Member, Of, Meaning", members)
    yield "### Fitted attributes"
    yield shared_table("Attribute, Of, Meaning", lambda kind: ((f"`{a}`", b) for a, b in kind._attributes.items()))
    for kind in OTHER_ESTIMATORS:
        yield f"## {kind.__name__}\n\n{(kind.__doc__ or '').splitlines()[0]}"
        yield table("Parameter, Default, Values, Meaning", parameters(kind))
        yield table("Member, Meaning", [*members(kind), *((f"`{a}`", b) for a, b in kind._attributes.items())])
    for item in (forestkit.OOBSearch, forestkit.compare, forestkit.load, fit_sharded):
        name = f"ensemble.{item.__name__}" if item is fit_sharded else item.__name__
        yield f"## {name}\n\n{call_of(name, item)}\n\n{as_markdown(item.__doc__ or '')}"
        if isinstance(item, type):
            yield table("Member, Meaning", members(item))
    yield "## Results"
    for kind in RESULTS:
        yield f"### {kind.__name__}\n\n{as_markdown(kind.__doc__ or '')}"
        if rows := list(members(kind)):
            yield table("Member, Meaning", rows)


def make_page() -> str:
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(make_page(), "utf-8")
