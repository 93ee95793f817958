"""Polling in the test's own process, and reading what that left in the database."""

from sqlalchemy import text

from wheelfarm_master.operations.polling import poll
from wheelfarm_master.upstream.client import Client

TARGET = "bookworm-x86_64"


def poll_once(farm, stopping=None, **options):
    return poll(farm, Client(farm.settings.upstream, stopping), **options)


def query(farm, statement):
    with farm.database.begin() as connection:
        result = connection.execute(text(statement))
        return [tuple(row) for row in result] if result.returns_rows else None


def jobs(farm, column="state", target=TARGET):
    """A column of each release's newest job, by "name version"."""
    return dict(
        query(
            farm,
            f"""SELECT name || ' ' || version, {column} FROM jobs
                JOIN releases ON releases.id = release_id JOIN projects ON projects.id = jobs.project_id
                WHERE newest AND target = '{target}'""",
        )
    )


def releases(farm, column):
    """A column of each release, by version."""
    return dict(query(farm, f"SELECT version, {column} FROM releases"))
