"""Small facts about the whole farm, by key."""

from typing import Any

from sqlalchemy import Connection, delete, select
from sqlalchemy.dialects.postgresql import insert

from wheelfarm_master.db.tables import farm_state


def read_state(connection: Connection, key: str) -> Any:
    return connection.scalar(select(farm_state.c.value).where(farm_state.c.key == key))


def write_state(connection: Connection, key: str, value: object) -> None:
    """Store a JSON value. None removes the key."""
    if value is None:
        connection.execute(delete(farm_state).where(farm_state.c.key == key))
    else:
        row = insert(farm_state).values(key=key, value=value)
        connection.execute(row.on_conflict_do_update(index_elements=["key"], set_={"value": value}))
