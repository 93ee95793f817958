"""A throw-away farm on a durable private cluster, with any number of made-up jobs."""

import contextlib
import tempfile
from pathlib import Path

from sqlalchemy import text

from tests.support.commands import free_port, running, wait_for
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.db.notifications import Channel, announce
from wheelfarm_master.farm import open_farm

TARGET = "bookworm-armv7l"

_FILL = text("""
    WITH new_projects AS (
        INSERT INTO projects (name) SELECT 'project' || n FROM generate_series(1, :projects) AS n RETURNING id
    ), new_releases AS (
        INSERT INTO releases (project_id, version, sdist)
        SELECT id, '1', '{"filename": "x.tar.gz", "url": "http://127.0.0.1:1/x.tar.gz"}'
        FROM new_projects RETURNING id, project_id
    )
    INSERT INTO jobs (project_id, release_id, target, state, priority)
    SELECT project_id, id, :target, 'queued', 3 FROM new_releases
""")


@contextlib.contextmanager
def scratch_farm(**variables):
    """The farm, and the environment that names it."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {
            "WHEELFARM_HOME": str(Path(folder, "home")),
            "WHEELFARM_UPSTREAM": "http://127.0.0.1:1/simple/",
            "WHEELFARM_LISTEN": f"127.0.0.1:{free_port()}",
        } | variables
        with open_farm(load_settings(environment)) as farm:
            yield farm, environment


@contextlib.contextmanager
def master_process(environment):
    with running(environment, "master", echo=False) as process:
        wait_for(lambda: "Listening" in process.output())
        yield process


def fill_queue(farm, projects):
    """Queue release 1 of project1, project2 and so on."""
    with farm.database.begin() as connection:
        connection.execute(_FILL, {"projects": projects, "target": TARGET})
        connection.execute(text("ANALYZE projects, releases, jobs"))
        announce(connection, Channel.QUEUE)


def count(farm, query):
    with farm.database.connect() as connection:
        return connection.scalar(text(query))
