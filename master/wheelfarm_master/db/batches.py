"""Passing many values to a statement as one parameter, so that it is compiled once for any number."""

from typing import Any

from sqlalchemy import (
    ARRAY,
    Column,
    ColumnElement,
    TableValuedAlias,
    Text,
    any_,
    bindparam,
    cast,
    column,
    func,
)
from sqlalchemy.dialects.postgresql import JSON


def among(searched: Column[Any], parameter: str) -> ColumnElement[bool]:
    """Whether the column's value is in the list that the parameter holds."""
    return searched == any_(array_like(searched, parameter))


def array_like(model: Column[Any], parameter: str) -> ColumnElement[Any]:
    """A parameter that holds a list of values for this column."""
    return bindparam(parameter, type_=ARRAY(_plain_type(model)))


def json_rows(parameter: str, *models: Column[Any]) -> TableValuedAlias:
    """A table with columns like these, from a parameter that holds a JSON list of objects as text."""
    rows = func.json_to_recordset(cast(bindparam(parameter, type_=Text), JSON))
    columns = (column(model.name, _plain_type(model)) for model in models)
    return rows.table_valued(*columns).render_derived(with_types=True)


def _plain_type(model: Column[Any]) -> Any:
    # A cast can't name a collation.
    return Text() if isinstance(model.type, Text) else model.type
