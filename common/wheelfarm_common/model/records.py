"""Frozen dataclasses to and from JSON values, with every field checked against its annotation.

cattrs walks the records. By itself it converts what it can, such as "12" to 12 or a text to a tuple of
letters, so the hooks here make it strict.
"""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeVar

if typing.TYPE_CHECKING:
    import cattrs

Record = TypeVar("Record")
Hook = Callable[[Any, Any], Any]

LARGEST_INTEGER = 2**63 - 1


class RecordError(ValueError):
    """A value that does not have the shape of its record."""


def to_json(value: Any) -> Any:
    """The plain form of a record, ready for `json.dumps`."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str(value)  # Plain text, also for a subclass.
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, tuple | list):
        return [to_json(item) for item in value]
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    return {name: to_json(getattr(value, name)) for name in value.__dataclass_fields__}


def from_json(kind: type[Record], value: object) -> Record:
    """Parse a record. Unknown keys are ignored, so that a newer peer may add some."""
    try:
        return _converter().structure(value, kind)
    except ExceptionGroup as group:
        raise RecordError(_first_fault(group)) from None


def _first_fault(group: ExceptionGroup[Exception]) -> str:
    """The first of the errors that cattrs gathered, after the names of the fields that lead to it."""
    if missing := [each.args[0] for each in group.exceptions if isinstance(each, KeyError)]:
        return f"{min(missing)} is missing"
    error = group.exceptions[0]
    _, in_field, name = getattr(error, "__notes__", [""])[-1].partition(" @ attribute ")
    if not isinstance(error, ValueError | ExceptionGroup):
        raise error
    fault = _first_fault(error) if isinstance(error, ExceptionGroup) else str(error)
    return f"{name}: {fault}" if in_field else fault


def _expect(value: Any, kind: type, description: str) -> Any:
    if type(value) is not kind:
        raise RecordError(f"expected {description}")
    return value


def _text(value: Any, kind: type = str) -> Any:
    """Text, or the member of a StrEnum."""
    text: str = _expect(value, str, "text")
    # Postgres stores neither NUL nor a lone surrogate.
    if "\0" in text or (not text.isascii() and text.encode(errors="replace").decode() != text):
        raise RecordError("expected valid Unicode text without NUL")
    return kind(text)


def _count(value: Any, _: type) -> int:
    count: int = _expect(value, int, "a whole number")
    if not 0 <= count <= LARGEST_INTEGER:
        raise RecordError("expected a whole number from 0 up")
    return count


def _number(value: Any, _: type) -> float:
    if type(value) not in (int, float) or abs(value) > LARGEST_INTEGER or math.isnan(value):
        raise RecordError("expected a number")
    return float(value)


def _tuple(value: Any, kind: Any) -> tuple[Any, ...]:
    return tuple([_converter().structure(each, kind.__args__[0]) for each in _expect(value, list, "a list")])


def _dict(value: Any, kind: Any) -> dict[str, Any]:
    entries = _expect(value, dict, "a table").items()
    return {_text(key): _converter().structure(each, kind.__args__[1]) for key, each in entries}


def _is_choice_of_records(kind: Any) -> bool:
    return isinstance(kind, types.UnionType) and all(map(dataclasses.is_dataclass, kind.__args__))


def _chosen_record(value: Any, choice: Any) -> Any:
    """One of several records, which differ in the default of their field `kind`."""
    for record in choice.__args__:
        if record.kind == _expect(value, dict, "a table").get("kind"):
            return _converter().structure(value, record)
    raise RecordError("expected a known kind")


@functools.cache
def _converter() -> "cattrs.Converter":
    """It is made late, since cattrs is slow to import and many commands parse no record."""
    import cattrs
    from cattrs.gen import make_dict_structure_fn

    def record_hook(kind: Any) -> Hook:
        read: Hook = make_dict_structure_fn(kind, converter, _cattrs_use_linecache=False)
        return lambda value, _: read(_expect(value, dict, "a table"), kind)

    origin: Callable[[Any], Any] = typing.get_origin
    converter = cattrs.Converter()
    converter.register_structure_hook(str, _text)
    converter.register_structure_hook(int, _count)
    converter.register_structure_hook(float, _number)
    converter.register_structure_hook(bool, lambda value, _: _expect(value, bool, "true or false"))
    converter.register_structure_hook(bytes, lambda value, _: _expect(value, bytes, "a binary frame"))
    converter.register_structure_hook_func(lambda kind: origin(kind) is tuple, _tuple)
    converter.register_structure_hook_func(lambda kind: origin(kind) is dict, _dict)
    converter.register_structure_hook_factory(dataclasses.is_dataclass, record_hook)
    converter.register_structure_hook_func(_is_choice_of_records, _chosen_record)
    return converter
