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
        self._parameters = tuple(types)
        self._prepare = f"PREPARE {name} ({', '.join(types.values())}) AS {body}"
        self._execute = f"EXECUTE {name} ({', '.join(['%s'] * len(types))});"

    def run(self, connection: Connection, *rows: Mapping[str, object]) -> CursorResult[Any]:
        """Run it for each row, all in one round trip. The result is the last one's."""
        prepared = connection.info.setdefault("prepared", set())
        if self._name not in prepared:
            connection.exec_driver_sql(self._prepare)
            prepared.add(self._name)
        values = tuple(row[parameter] for row in rows for parameter in self._parameters)
        return connection.exec_driver_sql(self._execute * len(rows), values)
