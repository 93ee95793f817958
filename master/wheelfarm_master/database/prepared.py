"""Statements that run for every build. PostgreSQL takes longer to plan them than to run them."""

import re
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, CursorResult

_PARAMETER = re.compile(r"(?<![:\w]):(\w+)")


class Prepared:
    """SQL with :named parameters, planned once for each connection. `types` gives each one's SQL type."""

    def __init__(self, name: str, sql: str, /, **types: str) -> None:
        numbers = {parameter: number for number, parameter in enumerate(types, 1)}
        body = _PARAMETER.sub(lambda match: f"${numbers[match[1]]}", sql)
        self._name = name
        self._prepare = f"PREPARE {name} ({', '.join(types.values())}) AS {body}"
        self._execute = f"EXECUTE {name} ({', '.join(f'%({parameter})s' for parameter in types)})"

    def run(self, connection: Connection, values: Mapping[str, object]) -> CursorResult[Any]:
        prepared = connection.info.setdefault("prepared", set())
        if self._name not in prepared:
            connection.exec_driver_sql(self._prepare)
            prepared.add(self._name)
        return connection.exec_driver_sql(self._execute, values)
