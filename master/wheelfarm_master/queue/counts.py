"""Folding the rows that the triggers on jobs append, so that counting stays quick."""

from sqlalchemy import Connection, text

_FOLD = text("""
    WITH changes AS (
        DELETE FROM job_counts
        WHERE (SELECT count(*) > count(DISTINCT (target, state, reason)) FROM job_counts) RETURNING *
    )
    INSERT INTO job_counts
    SELECT target, state, reason, sum(jobs) FROM changes GROUP BY 1, 2, 3 HAVING sum(jobs) <> 0
""")


def fold_counts(connection: Connection) -> None:
    connection.execute(_FOLD)
