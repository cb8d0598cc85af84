"""A model's stored state: a header that JSON can hold, and plain arrays by name. Both files and pickles hold it."""

import contextlib
import datetime as dt
import math
import zoneinfo
from decimal import Decimal
from typing import Any

import numpy as np

FORMAT = 6  # The version of the stored state. `migration.py` reads the older ones.

_ARRAY_KINDS = "biufUSmM"  # The dtype kinds that may be stored: booleans, numbers, strings and times.


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


class Unstorable(TypeError):
    """The value is code, or of a class that loading would have to import and run."""


class Writer:
    """Encodes values for the JSON header, and collects the arrays that the header refers to by name."""

    def __init__(self, keeps_objects: bool) -> None:
        self.header: dict[str, Any] = {"format": FORMAT}
        self.arrays: dict[str, np.ndarray] = {}
        self.objects: list[Any] | None = [] if keeps_objects else None  # For a pickle, which can hold anything.

    def value(self, value: Any) -> Any:
        """Encode a value. JSON's own types stay as they are, and any other becomes `{type tag: content}`."""
        try:
            return self._encode(value)
        except Unstorable:
            if self.objects is None:
                raise
            self.objects.append(value)
            return {"object": len(self.objects) - 1}

    def fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(value) for name, value in fields.items()}

    def parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """A parameter that is code, such as a scorer, is left out of a file and loads as its default."""
        stored = {}
        for name, value in parameters.items():
            with contextlib.suppress(Unstorable):
                stored[name] = self.value(value)
        return stored

    def _encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [item if type(item) in (int, str) else self.value(item) for item in value]  # Levels are many.
        if kind in (tuple, range):
            return {"tuple": [self.value(item) for item in value]}
        if kind is dict:
            return {"dict": [[self.value(key), self.value(item)] for key, item in value.items()]}
        if kind in (float, Decimal):
            return {kind.__name__: str(value)}
        if kind is bytes:
            return {"bytes": value.hex()}
        if isinstance(value, np.ndarray | np.generic):
            return self._encode_array(value)
        if self.objects is None or kind in (dt.date, dt.time, dt.timedelta):
            return self._encode_equivalent(value)
        raise Unstorable(kind.__name__)

    def _encode_array(self, value: Any) -> Any:
        if value.dtype == object and value.ndim == 1:
            return {"objects": self.value(value.tolist())}
        if value.dtype.kind not in _ARRAY_KINDS:
            raise Unstorable(str(value.dtype))
        self.arrays[name := f"value_{len(self.arrays)}"] = np.asarray(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}

    def _encode_equivalent(self, value: Any) -> Any:
        """Encode a value that is equal to this one, though perhaps of another class."""
        if isinstance(value, dt.datetime) and not getattr(value, "nanosecond", 0):
            return {"datetime": [dt.datetime.isoformat(value), getattr(value.tzinfo, "key", None)]}
        if type(value) in (dt.date, dt.time):
            return {type(value).__name__: value.isoformat()}
        if isinstance(value, dt.timedelta) and not getattr(value, "nanoseconds", 0):
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        if type(value).__name__ == "Interval":
            return {"interval": self.value([value.left, value.right, value.closed])}
        if isinstance(value, str):
            return str.__str__(value)
        if hasattr(value, "to_dict") and hasattr(value, "index"):  # A pandas series.
            return self.value(value.tolist() if list(value.index) == list(range(len(value))) else value.to_dict())
        if hasattr(value, "tolist") or isinstance(value, set | frozenset):
            return self.value(value.tolist() if hasattr(value, "tolist") else sorted(value, key=repr))
        if isinstance(value, dict):
            return self.value(dict(value))
        raise Unstorable(type(value).__name__)


class Reader:
    """Decodes what `Writer` wrote."""

    def __init__(self, header: dict[str, Any], arrays: dict[str, np.ndarray], objects: list[Any] | None = None) -> None:
        self.header = header
        self.arrays = arrays
        self._objects = objects or []

    def fields(self, stored: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(value) for name, value in stored.items()}

    def value(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return [item if type(item) in (int, str) else self.value(item) for item in stored]
        if not isinstance(stored, dict):
            return stored
        ((tag, content),) = stored.items()
        match tag:
            case "array" | "scalar":
                array = self.arrays[content]
                require(array.dtype.kind in _ARRAY_KINDS, f"{content} has the type {array.dtype}")
                return np.array(array) if tag == "array" else array[()]
            case "objects":
                return np.fromiter(self.value(list(content)), object)
            case "object":
                return self._objects[content]
            case "datetime":
                moment = dt.datetime.fromisoformat(content[0])
                return moment if content[1] is None else moment.astimezone(zoneinfo.ZoneInfo(content[1]))
            case "interval":
                import pandas

                return pandas.Interval(*self.value(content))
        return _BUILDERS[tag](self.value(content))


_BUILDERS: dict[str, Any] = {
    "tuple": tuple,
    "dict": dict,
    "float": float,
    "Decimal": Decimal,
    "bytes": bytes.fromhex,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "timedelta": lambda parts: dt.timedelta(*parts),
}
