"""Fixtures for every test: a clean environment, one Postgres server, and an empty farm on it."""

import gc
import itertools
import os

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings
from sqlalchemy import create_engine, text

from tests.support.slots import shared_cache
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.db.cluster import USER, PrivateCluster
from wheelfarm_master.farm import open_farm

pytest_plugins = ["tests.support.s3", "tests.support.upstream", "tests.support.sample_builds"]

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")

CACHE = str(shared_cache())
for variable in [name for name in os.environ if name.startswith("WHEELFARM_")]:
    del os.environ[variable]
os.environ["WHEELFARM_CACHE"] = CACHE

_database_numbers = itertools.count()

gc.set_threshold(50_000)  # As the command does.


def pytest_collection_finish():
    """The modules and the collected tests stay to the end, so no collection of garbage need walk them."""
    gc.freeze()


@pytest.fixture(scope="session")
def new_database(tmp_path_factory):
    """A function that makes a migrated, empty database and returns its URL."""
    home = tmp_path_factory.mktemp("postgres")
    with PrivateCluster(home) as cluster:

        def url(name):
            return f"postgresql+psycopg2://{USER}@/{name}?host={cluster.host}"

        server = create_engine(url("postgres"), isolation_level="AUTOCOMMIT")

        def create(template="migrated"):
            name = f"farm{next(_database_numbers)}"
            with server.connect() as connection:
                connection.execute(text(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY FILE_COPY"))
            return url(name)

        with server.connect() as connection:
            # These databases never meet a power cut. The fault tests run a durable cluster of their own.
            connection.execute(text("ALTER SYSTEM SET fsync = off"))
            connection.execute(text("SELECT pg_reload_conf()"))
            connection.execute(text("CREATE DATABASE migrated"))
        variables = {"WHEELFARM_HOME": str(home), "WHEELFARM_DATABASE_URL": url("migrated")}
        with open_farm(load_settings(variables)):
            pass
        yield create
        server.dispose()


@pytest.fixture
def environment(tmp_path, new_database):
    """The variables of an empty farm on the native target. Its upstream is a closed loopback port."""
    return {
        "WHEELFARM_HOME": str(tmp_path / "home"),
        "WHEELFARM_CACHE": CACHE,
        "WHEELFARM_DATABASE_URL": new_database(),
        "WHEELFARM_UPSTREAM": "http://127.0.0.1:1/simple/",
        "WHEELFARM_DEFAULT_TARGET": "bookworm-x86_64",
    }


@pytest.fixture
def farm(environment, request):
    """That farm, open in this process. Change `environment` in a fixture that comes first."""
    if "upstream" in request.fixturenames:
        request.getfixturevalue("upstream")
    with open_farm(load_settings(environment)) as opened:
        yield opened
