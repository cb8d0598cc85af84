"""How an isolation forest is stored. `counts` is empty unless its model is a `RarityModel`."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from forestkit.data.tables.opening import MAX_ROWS
from forestkit.data.targets.outputs import Outputs
from forestkit.ensemble.isolation.fitting import FittedIsolation
from forestkit.ensemble.isolation.rarity import RarityModel
from forestkit.io.fields import LARGEST, SEED, Array, Converted, ListOf, Record, Scalar
from forestkit.io.models import MODEL
from forestkit.io.state import require


def _with_counts(fitted: FittedIsolation) -> SimpleNamespace:
    return SimpleNamespace(**fitted._asdict(), counts=getattr(fitted.model, "counts", ()))


def _checked_isolation(fields: dict[str, Any]) -> FittedIsolation:
    counts = fields.pop("counts")
    fitted = FittedIsolation(**fields)
    model = fitted.model
    require(model.outputs == Outputs(1) and model.link and fitted.samples.size, "it is no isolation forest")
    if not counts:
        return fitted
    sizes = model.schema.n_codes[model.schema.n_codes > 0].tolist()
    require(list(map(len, counts)) == sizes and all(map(np.any, counts)), "the counts do not match the levels")
    rarity = RarityModel(model.schema, model.outputs, model.tree_set, None, model.link, counts, fitted.samples.shape[1])
    return fitted._replace(model=rarity)


_FIELDS = Record(
    dict,
    model=MODEL,
    samples=Array(np.int32, ("n_trees", None), 0),
    features=Array(np.int32, ("n_trees", None), 0),
    seed=SEED,
    offset=Scalar(float, -LARGEST, LARGEST),
    counts=ListOf(Array(np.int64, low=0, high=MAX_ROWS)),
)
ISOLATION = Converted(_FIELDS, _with_counts, _checked_isolation)
