"""The schema, and the private cluster."""

import contextlib
import secrets
import stat
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest
from sqlalchemy import create_engine, make_url, text

from tests.support.records import Records
from tests.support.site import publish, serving
from wheelfarm_common.model.errors import FarmError
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.db.connections import DatabaseUnreachableError
from wheelfarm_master.db.leadership import Leadership, master_is_running, master_is_temporary
from wheelfarm_master.db.tables import metadata
from wheelfarm_master.farm import open_farm

DESCRIPTIONS = (
    """SELECT table_name, column_name, udt_name, is_nullable, column_default, collation_name, is_identity
       FROM information_schema.columns WHERE table_schema = 'public'""",
    "SELECT tablename, indexdef FROM pg_indexes WHERE schemaname = 'public'",
    """SELECT conrelid::regclass::text, conname, pg_get_constraintdef(oid)
       FROM pg_constraint WHERE connamespace = 'public'::regnamespace""",
)


def describe(engine):
    with engine.connect() as connection:
        rows = [tuple(row) for query in DESCRIPTIONS for row in connection.execute(text(query))]
    return {row for row in rows if row[0] != "alembic_version"}


def test_migrations_produce_the_schema_of_the_models(farm, new_database):
    modelled = create_engine(new_database("template0"))
    metadata.create_all(modelled)
    assert describe(farm.database) == describe(modelled)
    assert len(describe(modelled)) > 100
    modelled.dispose()


def test_a_newer_database_is_refused(farm):
    with farm.database.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(FarmError, match=r"newer.*Upgrade wheelfarm"), open_farm(farm.settings):
        pass


@pytest.mark.parametrize("options", ["", "?sslmod=require"])
def test_an_unusable_database_is_explained_without_its_password(tmp_path, options):
    url = f"postgresql://farm:hunter2@127.0.0.1:1/farm{options}"
    settings = load_settings({"WHEELFARM_HOME": str(tmp_path), "WHEELFARM_DATABASE_URL": url})
    with pytest.raises(DatabaseUnreachableError) as raised, open_farm(settings):
        pass
    assert "WHEELFARM_DATABASE_URL" in str(raised.value)
    assert "hunter2" not in str(raised.value)


def session_settings(environment, url):
    query = "SELECT current_setting('jit'), current_setting('timezone'), current_setting('work_mem')"
    settings = load_settings(environment | {"WHEELFARM_DATABASE_URL": url})
    with open_farm(settings) as farm, farm.database.connect() as connection:
        return tuple(connection.execute(text(query)).one())


def test_the_options_in_a_url_count(environment):
    url = environment["WHEELFARM_DATABASE_URL"]
    assert session_settings(environment, url) == ("off", "UTC", "4MB")
    assert session_settings(environment, f"{url}&options=-c%20work_mem=9MB%20-c%20jit=on") == (
        "on",
        "UTC",
        "9MB",
    )


@contextlib.contextmanager
def pgbouncer(url, mode):
    """The URL of the same database through a real PgBouncer, on an abstract socket of its own."""
    server = make_url(url)
    name = f"@wheelfarm-test-{secrets.token_hex(8)}"
    config = (
        f"[databases]\nfarm = host=/proc/self/cwd dbname={server.database} user={server.username}\n"
        f"[pgbouncer]\nunix_socket_dir = {name}\nauth_type = any\npool_mode = {mode}\n"
    )
    folder = Path(server.query["host"]).resolve()
    # It refuses to run as root.
    command = ["unshare", "-U", "--map-user=65534", "/usr/sbin/pgbouncer"]
    with tempfile.NamedTemporaryFile("w") as file:
        print(config, file=file, flush=True)
        with subprocess.Popen(
            [*command, file.name], cwd=folder, stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                assert any("process up" in line for line in process.stderr)
                yield f"postgresql://farm@/farm?host={quote(name)}&port=6432"
            finally:
                process.terminate()


def test_pgbouncer_serves_in_session_mode_and_is_refused_in_transaction_mode(environment):
    direct = environment["WHEELFARM_DATABASE_URL"]
    with pgbouncer(direct, "session") as url:
        assert session_settings(environment, url) == ("off", "UTC", "4MB")
        with open_farm(load_settings(environment | {"WHEELFARM_DATABASE_URL": url})) as farm:
            publish(farm)
            with Records(farm).master(), serving(farm) as site:
                assert Leadership(farm.database).hold() is False
                assert site.files("sample")
    with pgbouncer(direct, "transaction") as url, pytest.raises(FarmError, match="pool_mode to session"):
        session_settings(environment, url)


def test_only_a_master_that_is_seen_to_be_lasting_is_taken_for_one(farm):
    with farm.database.connect() as connection:
        assert master_is_temporary(connection)
    leadership = Leadership(farm.database)
    assert leadership.hold()
    with farm.database.connect() as connection:
        assert not master_is_temporary(connection)
    leadership.release()


def test_the_private_cluster_is_shared_and_stops_with_its_last_user(tmp_path):
    home = tmp_path / ("a long name, with spaces & $igns " * 5).strip()
    settings = load_settings({"WHEELFARM_HOME": str(home)})
    with open_farm(settings) as first:
        with open_farm(settings) as second, second.database.begin() as connection:
            connection.execute(text("INSERT INTO projects (name) VALUES ('kept')"))
        with first.database.connect() as connection:
            assert connection.scalar(text("SELECT name FROM projects")) == "kept"
        for private in (home / "postgres", home / "postgres" / ".s.PGSQL.5432"):
            assert stat.S_IMODE(private.stat().st_mode) == 0o700
    assert not (home / "postgres" / "postmaster.pid").exists()
    with open_farm(settings) as again, again.database.connect() as connection:
        assert connection.scalar(text("SELECT name FROM projects")) == "kept"


def test_a_process_id_left_by_a_power_cut_does_not_keep_the_cluster_down(tmp_path):
    settings = load_settings({"WHEELFARM_HOME": str(tmp_path)})
    with open_farm(settings):
        pass
    (tmp_path / "postgres/postmaster.pid").write_text("1\n")
    with open_farm(settings) as farm, farm.database.connect() as connection:
        assert connection.scalar(text("SELECT count(*) FROM projects")) == 0


def test_the_masters_lock_is_free_as_soon_as_it_is_released(farm):
    leadership = Leadership(farm.database)
    with farm.database.connect() as connection:
        for _ in range(100):
            assert leadership.hold()
            leadership.release()
            assert not master_is_running(connection)
