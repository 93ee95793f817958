"""Importing SQLAlchemy without the parts that only other drivers need: a tenth of a command's start."""

import importlib
import sys
from types import ModuleType
from typing import Any

_POSTPONED = (
    "asyncio",
    "importlib.metadata",
    "sqlalchemy.dialects.postgresql.asyncpg",
    "sqlalchemy.dialects.postgresql.pg8000",
)


class _StandIn(ModuleType):
    """Imports the module of its name as soon as anything of it is used."""

    def __getattr__(self, name: str) -> Any:
        _withdraw(self)
        return getattr(importlib.import_module(self.__name__), name)

    def iscoroutine(self, value: object) -> Any:
        """SQLAlchemy gives this function of asyncio's a second name while it is being imported."""
        return self.__getattr__("iscoroutine")(value)


def _withdraw(stand_in: _StandIn) -> None:
    if sys.modules.get(stand_in.__name__) is stand_in:
        del sys.modules[stand_in.__name__]


def import_sqlalchemy() -> None:
    """Only SQLAlchemy gets the stand-ins. Whatever is imported later gets the modules themselves."""
    stand_ins = {name: _StandIn(name) for name in _POSTPONED if name not in sys.modules}
    sys.modules.update(stand_ins)
    vars(importlib).setdefault("metadata", sys.modules["importlib.metadata"])
    try:
        importlib.import_module("sqlalchemy.dialects.postgresql")
    finally:
        for stand_in in stand_ins.values():
            _withdraw(stand_in)
