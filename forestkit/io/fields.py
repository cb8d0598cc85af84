"""Specifications of what is stored. Each writes a value, and reads it back only if it is what was specified.

A size may be a name, such as "n_columns". It is looked up in `known`, which holds the fields read so far in this record
and in those around it, and the sizes that the model gave. The first array to use a new name gives it its value.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from forestkit.io.state import Reader, Writer, require

Known = dict[str, Any]

LARGEST = float(np.finfo(float).max)


class Field:
    """Any value that `Writer` can encode. It is not checked."""

    def write(self, value: Any, writer: Writer) -> Any:
        return writer.value(value)

    def read(self, stored: Any, reader: Reader, known: Known) -> Any:
        return reader.value(stored)


@dataclass
class Scalar(Field):
    """An int, float, bool or str. With `low`, it is within [low, high], or below `high` if that names a size."""

    kind: type
    low: float | None = None
    high: float | str = math.inf

    def write(self, value: Any, writer: Writer) -> Any:
        return writer.value(self.kind(value))

    def read(self, stored: Any, reader: Reader, known: Known) -> Any:
        value = stored
        if type(value) is not self.kind:  # JSON has no NaN and no NumPy scalars.
            value = np.asarray(reader.value(stored)).item()
            require(type(value) is self.kind, f"a value is no {self.kind.__name__}")
        require(self.low is None or self.low <= value <= _highest(self.high, known), "a value is out of range")
        return value


@dataclass
class Array(Field):
    """An array of `dtype` or a narrower type, with a range as for `Scalar`. None in its shape is any size."""

    dtype: type
    shape: tuple[int | str | None, ...] = (None,)
    low: float | None = None
    high: float | str = math.inf

    def read(self, stored: Any, reader: Reader, known: Known) -> np.ndarray:
        return np.ascontiguousarray(self.check(reader.value(stored), known), self.dtype)

    def check(self, array: Any, known: Known, name: str = "an array") -> np.ndarray:
        require(isinstance(array, np.ndarray) and np.can_cast(array.dtype, self.dtype), f"{name} has the wrong type")
        pairs = zip(self.shape, array.shape, strict=False)
        shape = tuple(known.setdefault(size, own) if isinstance(size, str) else size or own for size, own in pairs)
        require(array.ndim == len(self.shape) and array.shape == shape, f"{name} has the shape {array.shape}")
        if self.low is not None and array.size:
            require(self.low <= array.min() and array.max() <= _highest(self.high, known), f"{name} is out of range")
        return array


def _highest(high: float | str, known: Known) -> float:
    return known[high] - 1 if isinstance(high, str) else high


@dataclass
class Maybe(Field):
    field: Field

    def write(self, value: Any, writer: Writer) -> Any:
        return None if value is None else self.field.write(value, writer)

    def read(self, stored: Any, reader: Reader, known: Known) -> Any:
        return None if stored is None else self.field.read(stored, reader, known)


@dataclass
class ListOf(Field):
    item: Field

    def write(self, value: Any, writer: Writer) -> Any:
        return [self.item.write(item, writer) for item in value]

    def read(self, stored: Any, reader: Reader, known: Known) -> list[Any]:
        return [self.item.read(item, reader, known) for item in stored]


@dataclass
class DictOf(Field):
    key: Field
    item: Field

    def write(self, value: Any, writer: Writer) -> Any:
        return {"dict": [[self.key.write(key, writer), self.item.write(item, writer)] for key, item in value.items()]}

    def read(self, stored: Any, reader: Reader, known: Known) -> dict[Any, Any]:
        return {self.key.read(key, reader, known): self.item.read(item, reader, known) for key, item in stored["dict"]}


@dataclass
class Converted(Field):
    """A value that is stored in another form, such as a set as a sorted list."""

    field: Field
    to_stored: Callable[[Any], Any]
    from_stored: Callable[[Any], Any]

    def write(self, value: Any, writer: Writer) -> Any:
        return self.field.write(self.to_stored(value), writer)

    def read(self, stored: Any, reader: Reader, known: Known) -> Any:
        return self.from_stored(self.field.read(stored, reader, known))


class Record(Field):
    """A NamedTuple or a dataclass. Its fields are read in this order, and then `check` tests what relates them."""

    def __init__(
        self, kind: Callable[..., Any], check: Callable[[Any], None] | None = None, /, **fields: Field
    ) -> None:
        assert set(getattr(kind, "__match_args__", ())) <= set(fields), f"A field of {kind} would not be stored."
        self.kind = kind
        self._check = check
        self._fields = fields

    def write(self, value: Any, writer: Writer) -> Any:
        return {name: field.write(getattr(value, name), writer) for name, field in self._fields.items()}

    def read(self, stored: Any, reader: Reader, known: Known) -> Any:
        known = dict(known)  # Another record may use the same names for other sizes.
        values = {}
        for name, field in self._fields.items():
            try:
                values[name] = known[name] = field.read(stored[name], reader, known)
            except ValueError as error:
                raise ValueError(f"in {name}, {error}") from None
        record = self.kind(**values)
        if self._check:
            self._check(record)
        return record


class OneOf(Field):
    """One of several records, under the name of its class."""

    def __init__(self, *records: Record) -> None:
        self.by_name = {record.kind.__name__: record for record in records}

    def write(self, value: Any, writer: Writer) -> Any:
        return {type(value).__name__: self.by_name[type(value).__name__].write(value, writer)}

    def read(self, stored: Any, reader: Reader, known: Known) -> Any:
        ((name, fields),) = stored.items()
        return self.by_name[name].read(fields, reader, known)


ANY = Field()
TEXT = Scalar(str)
FLAG = Scalar(bool)
COUNT = Scalar(int, 1, 2**31)
SEED = Scalar(int, 0, 2**64 - 1)
CHECKSUM = Scalar(int, 0, 2**32)
COLUMN = Scalar(int, 0, "n_columns")
