"""What every table shares."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, DateTime, Identity, MetaData, Text, false, func
from sqlalchemy.dialects.postgresql import ARRAY

metadata = MetaData()


def identity() -> Column[int]:
    return Column("id", BigInteger, Identity(), primary_key=True)


def flag(name: str) -> Column[bool]:
    return Column(name, Boolean, nullable=False, server_default=false())


def moment(name: str) -> Column[Any]:
    """A time that may not have come yet."""
    return Column(name, DateTime(timezone=True))


def stamp(name: str) -> Column[Any]:
    """The time at which the row was made."""
    return Column(name, DateTime(timezone=True), nullable=False, server_default=func.now())


def words(name: str) -> Column[Any]:
    return Column(name, ARRAY(Text), nullable=False, server_default="{}")
