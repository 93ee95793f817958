"""A private name takes nothing from upstream."""

import json

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine, text

from tests.support.commands import wheelfarm, wheelfarm_json
from tests.support.refreshing import refresh_project, request_release, watch_project
from tests.support.site import publish
from tests.support.slaves import answering_slave, result_of, running_master, wait_for_state
from tests.support.upstream_catalogue import TARGET, jobs, poll_once, query
from tests.support.wheels import make_wheel
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import State
from wheelfarm_master.catalogue.private_names import private_names
from wheelfarm_master.catalogue.watching import watch_all
from wheelfarm_master.index.export import write_export
from wheelfarm_master.index.withdrawals import make_private, make_public
from wheelfarm_master.operations.importing import Importer

pytestmark = pytest.mark.usefixtures("short_back_off")

OURS = "ours-1.0-py3-none-any.whl"


@pytest.fixture
def import_ours(farm, tmp_path):
    def run(**options):
        return list(
            Importer(farm, **options).import_all([make_wheel(tmp_path, "ours")], [farm.settings.target()])
        )

    return run


def private(farm):
    with farm.database.connect() as connection:
        return private_names(connection)


def test_a_strangers_release_of_an_imported_name_reaches_nobody(environment, farm, upstream, site, tmp_path):
    imported = wheelfarm(environment, "import", make_wheel(tmp_path, "ours"))
    assert "private, because upstream has no such project: ours" in imported.stderr
    upstream.add(make_wheel(tmp_path, "ours", "99.0"))
    upstream.add(make_wheel(tmp_path, "app", dependencies=["ours"]))
    upstream.requests.clear()
    query(farm, "UPDATE projects SET polled_at = NULL")
    poll_once(farm)

    assert list(site.files("ours")) == [OURS]
    assert site.files("ours", "trixie-armv7l/simple") == {}
    write_export(farm, tmp_path / "export")
    assert json.loads((tmp_path / "export/trixie-armv7l/simple/ours/index.json").read_text())["files"] == []
    results = wheelfarm_json(environment, "build", "app", "--with-deps")
    assert [(each["name"], each["version"]) for each in results] == [("app", "1.0"), ("ours", "1.0")]
    for dry_run in ((), ("--dry-run",)):
        [refused] = wheelfarm_json(environment, "add", "ours>=2", *dry_run, status=1)
        assert "private" in refused["diagnosis"]["summary"]
    with pytest.raises(FarmError, match="private"):
        watch_project(farm, "ours", [TARGET])
    assert "ours" not in upstream.page_requests()

    assert wheelfarm(environment, "private").stdout == "ours\n"
    wheelfarm(environment, "public", "Ours")
    assert site.page("ours")["versions"] == ["1.0", "99.0"]


@pytest.mark.parametrize("theirs", ["ours-99.0.tar.gz", "ours-1.0.tar.gz", OURS])
def test_a_wheel_that_is_not_upstreams_needs_a_choice_under_a_name_that_upstream_has(
    farm, upstream, site, import_ours, theirs
):
    upstream.add(theirs)
    [result] = import_ours()
    assert (result.outcome, "--private" in result.why, "--public" in result.why) == ("refused", True, True)
    assert query(farm, "SELECT filename FROM wheels") == []


@pytest.mark.parametrize(("folder", "outcome"), [("simple/ours", "imported"), ("code/ours", "refused")])
def test_a_folder_of_the_projects_name_spares_the_choice_only_in_an_index(
    farm, upstream, tmp_path, folder, outcome
):
    upstream.add("ours-1.0.tar.gz")
    [result] = Importer(farm).import_all([make_wheel(tmp_path / folder, "ours")], [farm.settings.target()])
    assert result.outcome == outcome


def test_upstreams_own_file_needs_no_choice(farm, upstream, import_ours, tmp_path):
    upstream.add(make_wheel(tmp_path, "ours"))
    assert ([each.outcome for each in import_ours()], private(farm)) == (["imported"], {})


def test_a_name_that_upstream_has_is_private_only_on_request(farm, upstream, site, import_ours):
    upstream.add("ours-2.0.tar.gz")
    import_ours(private=False)
    assert site.page("ours")["versions"] == ["1.0", "2.0"]
    import_ours(private=True, dry_run=True)
    assert private(farm) == {}
    import_ours(private=True)
    assert list(site.files("ours")) == [OURS]


@pytest.mark.parametrize(
    ("earlier", "versions"), [("1.0", ["1.0", "99.0"]), ("2.0", ["1.0"]), (None, ["1.0"])]
)
def test_an_import_during_an_outage_is_private_until_upstream_shows_that_it_had_the_release(
    farm, upstream, site, import_ours, earlier, versions
):
    if earlier:
        upstream.add(f"ours-{earlier}.tar.gz")
    upstream.fail(503)
    import_ours()
    assert private(farm) == {"ours": False}
    assert refresh_project(farm, "ours").listing.is_private
    upstream.recover()
    upstream.add("ours-99.0.tar.gz")
    assert site.page("ours")["versions"] == versions
    assert private(farm) == ({} if "99.0" in versions else {"ours": True})


@pytest.mark.parametrize("is_down", [False, True])
def test_an_import_does_not_get_round_a_quarantine(farm, upstream, site, import_ours, is_down):
    upstream.set_status("ours", "quarantined")
    upstream.fail(503, times=None if is_down else 0)
    [result] = import_ours(private=False)
    assert is_down or "quarantined" in result.why
    upstream.recover()
    assert (site.files("ours"), private(farm)) == ({}, {})


def test_watching_everything_passes_over_a_private_name(farm, upstream, import_ours):
    import_ours()
    upstream.add("ours-99.0.tar.gz")
    upstream.add("other-1.0.tar.gz")
    upstream.requests.clear()
    with farm.database.begin() as connection:
        watch_all(connection, [TARGET])
    poll_once(farm)
    assert jobs(farm) == {"ours 1.0": "built", "other 1.0": "queued"}
    assert (upstream.page_requests(), query(farm, "SELECT name FROM due_projects")) == (["other"], [])


def test_the_builds_of_upstreams_source_leave_a_private_name_and_return_with_it(farm, upstream, site):
    publish(farm, "ours")
    upstream.add("ours-98.0.tar.gz")
    built = request_release(farm, Spec.parse("ours"), farm.settings.target()).job_id
    with running_master(farm) as master, answering_slave(farm, master):
        wait_for_state(farm, built, State.BUILT)
    upstream.add("ours-99.0.tar.gz")
    watch_project(farm, "ours", [TARGET])
    url = site.files("ours")["ours-98.0-py3-none-any.whl"]["url"]

    with farm.database.begin() as connection:
        make_private(connection, "ours")
    assert (list(site.files("ours")), site.get(url).status_code) == ([OURS], 404)
    assert jobs(farm) == {"ours 1.0": "built", "ours 98.0": "skipped", "ours 99.0": "skipped"}
    assert result_of(farm, built).wheels == ()

    with farm.database.begin() as connection:
        make_public(connection, "ours")
    assert (site.get(url).status_code, jobs(farm)["ours 98.0"]) == (200, "built")


EARLIER_IMPORTS = """
INSERT INTO projects (id, name, polled_at) VALUES
    (1, 'unknown', now()), (2, 'unasked', NULL), (3, 'mirrored', now()), (4, 'taken', now());
INSERT INTO releases (id, project_id, version) SELECT id, id, '1.0' FROM projects;
INSERT INTO releases (id, project_id, version, listed, released_at) VALUES
    (5, 3, '0.9', true, now() - interval '1 day'), (6, 4, '99.0', true, now() + interval '1 day');
INSERT INTO listings VALUES (3, ''), (4, '');
INSERT INTO jobs (project_id, release_id, target, state, priority) VALUES (4, 6, 't', 'queued', 0);
INSERT INTO wheels (project_id, release_id, target, filename, sha256, size, build_number, untagged_sha256,
                    metadata_file, metadata_sha256)
SELECT id, id, 't', name, '', 0, 0, '', '', '' FROM projects;
"""


def test_an_upgrade_makes_private_the_imported_names_that_upstream_did_not_have(new_database):
    engine, config = create_engine(new_database("template0")), Config()
    config.set_main_option("script_location", "wheelfarm_migrations:")
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0003")
        connection.execute(text(EARLIER_IMPORTS))
        command.upgrade(config, "head")
        assert private_names(connection) == {"taken": True, "unasked": False, "unknown": True}
        assert connection.scalars(text("SELECT project_id FROM listings")).all() == [3]
        assert connection.scalars(text("SELECT state FROM jobs")).all() == ["skipped"]
    engine.dispose()
