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

pytest_plugins = [f"tests.support.{name}" for name in ("s3", "upstream", "sample_builds", "slaves")]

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


# A worker takes a file at a time. With the slow files first, none is left to run alone at the end.
SLOWEST_FIRST = (
    "integration/building/test_native_tools",
    "integration/repair",
    "integration/building",
    "acceptance",
    *(f"integration/{name}" for name in ("roots", "suites", "verify", "manifests", "storage", "cli")),
    "compatibility",
    "integration",
)


def pytest_collection_modifyitems(items):
    def rank(item):
        found = (at for at, start in enumerate(SLOWEST_FIRST) if item.nodeid.startswith(f"tests/{start}"))
        return next(found, len(SLOWEST_FIRST))

    items.sort(key=rank)


def pytest_collection_finish():
    """The modules and the collected tests stay to the end, so no collection of garbage need walk them."""
    gc.freeze()


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    """An engine on a server that has the template `migrated`."""
    home = tmp_path_factory.mktemp("postgres")
    with PrivateCluster(home) as cluster:
        url = f"postgresql+psycopg2://{USER}@/postgres?host={cluster.host}"
        server = create_engine(url, isolation_level="AUTOCOMMIT")
        with server.connect() as connection:
            # These databases never meet a power cut.
            connection.execute(text("ALTER SYSTEM SET fsync = off"))
            connection.execute(text("SELECT pg_reload_conf()"))
            connection.execute(text("CREATE DATABASE migrated"))
        variables = {"WHEELFARM_HOME": str(home), "WHEELFARM_DATABASE_URL": _url_of(server, "migrated")}
        with open_farm(load_settings(variables)):
            pass
        yield server
        server.dispose()


def _url_of(server, database):
    return f"postgresql+psycopg2://{USER}@/{database}?host={server.url.query['host']}"


@pytest.fixture
def new_database(postgres):
    """A function that makes a migrated, empty database and returns its URL."""
    names = []

    def create(template="migrated"):
        names.append(f"farm{next(_database_numbers)}")
        with postgres.connect() as connection:
            connection.execute(text(f"CREATE DATABASE {names[-1]} TEMPLATE {template} STRATEGY FILE_COPY"))
        return _url_of(postgres, names[-1])

    yield create
    # Dropped this soon, their gigabytes never reach the disk.
    with postgres.connect() as connection:
        for name in names:
            connection.execute(text(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)"))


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
