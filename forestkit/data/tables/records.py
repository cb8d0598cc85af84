"""Reading a list of dicts, as `json.loads` gives them."""

import contextlib
from collections.abc import Hashable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any


def record_rows(records: Sequence[Any], labels: list[Hashable]) -> list[list[Any]]:
    """Each record's values under these labels. Other keys are not read."""
    with contextlib.suppress(KeyError):
        if set(map(type, records)) == {dict}:  # A subclass, such as defaultdict, may make up a value for an absent key.
            return [[record[label] for label in labels] for record in records]
    return [_checked_row(record, index, labels) for index, record in enumerate(records)]


def _checked_row(record: Any, index: int, labels: list[Hashable]) -> list[Any]:
    _check_type(record, index)
    keys = [label if label in record else str(label) for label in labels]  # JSON spells the label 0 as "0".
    for label, key in zip(labels, keys, strict=True):
        if key not in record:
            near = get_close_matches(str(label), [str(other) for other in record if other not in keys], n=1)
            advice = f"Is {near[0]!r} another name for it?" if near else "Give it, as None if its value is missing."
            raise ValueError(f"Record {index} of X lacks the key {label!r}. {advice}")
    return [record[key] for key in keys]


def _check_type(record: Any, index: int) -> None:
    if not isinstance(record, Mapping):
        raise TypeError(f"X is a list of dicts, but item {index} is a {type(record).__name__}. Make each row a dict.")


def record_labels(records: Sequence[Any]) -> list[Hashable]:
    """The keys of all the records, in the order of their first appearance."""
    for index, record in enumerate(records):
        _check_type(record, index)
    return list(dict.fromkeys(key for record in records for key in record))
