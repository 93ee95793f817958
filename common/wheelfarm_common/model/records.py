"""Frozen dataclasses to and from JSON values, with every field checked against its annotation.

A slave can't have a validation library, since it runs on Debian's packages alone.
"""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeVar

Record = TypeVar("Record")
Reader = Callable[[Any], Any]

LARGEST_INTEGER = 2**63 - 1


class RecordError(ValueError):
    """A value that does not have the shape of its record."""


def to_json(value: Any) -> Any:
    """The plain form of a record, ready for `json.dumps`."""
    if isinstance(value, Enum):
        return value.value
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return [to_json(item) for item in value]
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    return {name: to_json(getattr(value, name)) for name in value.__dataclass_fields__}


def from_json(kind: type[Record], value: object) -> Record:
    """Parse a record. Unknown keys are ignored, so that a newer peer may add some."""
    annotation: Any = kind
    record: Record = _reader(annotation)(value)
    return record


@functools.cache
def _reader(annotation: Any) -> Reader:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        present = _reader(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is tuple:
        item = _reader(arguments[0])
        return lambda value: tuple(item(each) for each in _expect(value, list, "a list"))
    if origin is dict:
        entry = _reader(arguments[1])
        return lambda value: {_text(k): entry(v) for k, v in _expect(value, dict, "a table").items()}
    if dataclasses.is_dataclass(annotation):
        return _record_reader(annotation)
    if issubclass(annotation, Enum):
        return lambda value: annotation(_text(value))
    return _SCALARS[annotation]


def _record_reader(kind: Any) -> Reader:
    hints = typing.get_type_hints(kind)
    readers = {field.name: _reader(hints[field.name]) for field in dataclasses.fields(kind)}
    required = {
        field.name
        for field in dataclasses.fields(kind)
        if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
    }

    def read(value: Any) -> Any:
        given = _expect(value, dict, "a table")
        if missing := required - given.keys():
            raise RecordError(f"{min(missing)} is missing")
        fields = {}
        for name in readers.keys() & given.keys():
            try:
                fields[name] = readers[name](given[name])
            except ValueError as error:
                raise RecordError(f"{name}: {error}") from None
        try:
            return kind(**fields)
        except ValueError as error:
            raise RecordError(str(error)) from None

    return read


def _expect(value: Any, kind: type, description: str) -> Any:
    if type(value) is not kind:
        raise RecordError(f"expected {description}")
    return value


def _text(value: Any) -> str:
    text: str = _expect(value, str, "text")
    # Postgres stores neither NUL nor a lone surrogate.
    if "\0" in text or (not text.isascii() and text.encode(errors="replace").decode() != text):
        raise RecordError("expected valid Unicode text without NUL")
    return text


def _count(value: Any) -> int:
    count: int = _expect(value, int, "a whole number")
    if not 0 <= count <= LARGEST_INTEGER:
        raise RecordError("expected a whole number from 0 up")
    return count


def _number(value: Any) -> float:
    if type(value) not in (int, float) or abs(value) > LARGEST_INTEGER or math.isnan(value):
        raise RecordError("expected a number")
    return float(value)


_SCALARS: dict[type, Reader] = {
    str: _text,
    int: _count,
    float: _number,
    bool: lambda value: _expect(value, bool, "true or false"),
    bytes: lambda value: _expect(value, bytes, "a binary frame"),
}
