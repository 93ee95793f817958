"""Frozen dataclasses that cost little to define.

`dataclass(frozen=True)` compiles six methods for each class, which took a quarter of a command's start.
Here all classes share five of them, and `__init__` is compiled when a class is first used.
"""

import copy
import dataclasses
import functools
from typing import Any, NoReturn, TypeVar, dataclass_transform

Record = TypeVar("Record")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen(kind: type[Record]) -> type[Record]:
    """As `dataclass(frozen=True)`. A method that the class defines itself stays."""

    def first_init(self: Record, /, *arguments: object, **named: object) -> None:
        kind.__init__ = _compile_init(kind)  # type: ignore[method-assign]
        kind.__init__(self, *arguments, **named)

    for name, method in (_SHARED | {"__init__": first_init}).items():
        if vars(kind).get(name) is None:
            setattr(kind, name, method)
    # Without a docstring, `dataclass` would make one from the signature.
    kind.__doc__ = kind.__doc__ or kind.__name__
    return dataclasses.dataclass(kind, init=False, repr=False, eq=False)


def _compile_init(kind: type) -> Any:
    fields = [(field.name, field.type, copy.copy(field)) for field in dataclasses.fields(kind)]
    hooks = {"__post_init__": kind.__post_init__} if hasattr(kind, "__post_init__") else {}
    twin = dataclasses.make_dataclass(
        kind.__name__, fields, namespace=hooks | {"__doc__": kind.__doc__}, frozen=True, repr=False, eq=False
    )
    return vars(twin)["__init__"]


@functools.cache
def _compared(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.compare]


def _values(record: Any) -> tuple[object, ...]:
    return tuple([getattr(record, name) for name in _compared(record.__class__)])


def _equals(record: Any, other: object) -> Any:
    return _values(record) == _values(other) if type(other) is type(record) else NotImplemented


def _describe(record: Any) -> str:
    names = [field.name for field in dataclasses.fields(record) if field.repr]
    shown = [f"{name}={getattr(record, name)!r}" for name in names]
    return f"{type(record).__qualname__}({', '.join(shown)})"


def _refuse(_record: object, name: str, _value: object = None) -> NoReturn:
    raise dataclasses.FrozenInstanceError(f"cannot change field {name!r}")


_SHARED: dict[str, Any] = {
    "__eq__": _equals,
    "__hash__": lambda record: hash(_values(record)),
    "__repr__": _describe,
    "__setattr__": _refuse,
    "__delattr__": _refuse,
}
