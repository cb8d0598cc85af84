"""How an imputer is stored."""

import numpy as np

from forestkit.data.columns.codes import FIRST_LEVEL
from forestkit.ensemble.imputing.choices import Choices
from forestkit.ensemble.imputing.filling import MANY_DECIMALS, MAX_DECIMALS
from forestkit.ensemble.imputing.fitting import FittedImputer
from forestkit.io.fields import COLUMN, COUNT, LARGEST, TEXT, Array, Converted, DictOf, ListOf, Maybe, Record
from forestkit.io.models import SCHEMA, InnerModel
from forestkit.io.state import require
from forestkit.io.trees import Trees


def _check_imputer(fitted: FittedImputer) -> None:
    """The starts and the predictions become cells of the matrix, so they must be codes that their columns have."""
    schema = fitted.schema
    is_code = (fitted.starts >= 0) & (fitted.starts < schema.n_codes)
    require(is_code[schema.n_codes > 0].all(), "starts is out of range")
    for index, model in fitted.models.items():
        column, classes = schema.columns[index], model.outputs.classes
        require(model.outputs.n_outputs == 1 and (classes or column.levels is None), "a forest does not fit its column")
        if classes:
            first = FIRST_LEVEL if column.n_codes else 0
            last = 1 if column.levels is None else first + len(column.levels) - 1
            Array(np.float64, low=first, high=last).check(classes[0], {}, "classes")
    for index, (values, texts) in fitted.choices.items():
        require(len(values) and schema.columns[index].levels is None, "a column has choices that it cannot use")
        require(texts is None or len(texts) == len(values), "the texts do not match the choices")


_CHOICES = Record(
    Choices,
    values=Array(np.float64, low=-LARGEST, high=LARGEST),
    texts=Maybe(Converted(ListOf(TEXT), list, lambda texts: np.array(texts, object))),
)
IMPUTER = Record(
    FittedImputer,
    _check_imputer,
    schema=SCHEMA,
    models=DictOf(COLUMN, InnerModel(Trees())),
    starts=Array(np.float64, ("n_columns",)),
    errors=Array(np.float64, ("n_columns",)),
    decimals=Array(np.int64, ("n_columns",), MANY_DECIMALS, MAX_DECIMALS),
    n_rounds=COUNT,
    choices=DictOf(COLUMN, _CHOICES),
)
