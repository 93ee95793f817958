"""The private database follows the host from one major version of PostgreSQL to the next."""

import os
import shutil

import pytest
from sqlalchemy import text

from tests.support.other_postgres import two_versions
from tests.support.site import publish
from wheelfarm_common.model.errors import MachineError
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.db import major_upgrade, server_programs
from wheelfarm_master.farm import open_farm
from wheelfarm_master.operations.checking.farm_check import check_farm


class Host:
    """A machine whose installed versions a test chooses, with a farm that the older one made."""

    def __init__(self, folder, versions, monkeypatch):
        self.old, self.new = sorted(versions)
        self.home = folder / "a home"
        self._installed, self._versions = folder / "postgresql", versions
        monkeypatch.setattr(server_programs, "DEBIAN_FOLDER", self._installed)
        monkeypatch.setenv("PATH", os.defpath)
        self.install(self.old)

    def install(self, *majors):
        shutil.rmtree(self._installed, ignore_errors=True)
        self._installed.mkdir()
        for major in majors:
            (self._installed / str(major)).symlink_to(self._versions[major].parent)

    def open(self):
        variables = {"WHEELFARM_HOME": str(self.home), "WHEELFARM_DEFAULT_TARGET": "bookworm-x86_64"}
        return open_farm(load_settings(variables))

    def look(self):
        """The server's major version, and the projects that it holds."""
        with self.open() as farm, farm.database.connect() as connection:
            names = connection.scalars(text("SELECT name FROM projects ORDER BY id")).all()
            return connection.dialect.server_version_info[0], names


@pytest.fixture(scope="module")
def old_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        host = Host(tmp_path_factory.mktemp("host"), two_versions(), monkeypatch)
        with host.open() as farm:
            publish(farm, "kept")
    return host.home


@pytest.fixture
def host(old_home, tmp_path, monkeypatch):
    host = Host(tmp_path, two_versions(), monkeypatch)
    shutil.copytree(old_home, host.home)
    return host


def test_the_data_moves_once_no_command_uses_it_and_the_old_data_stays(host, capsys):
    with host.open():
        host.install(host.old, host.new)
        assert host.look() == (host.old, ["kept"])
    with host.open() as farm:
        publish(farm, "later")
        assert list(check_farm(farm)) == []
    kept = host.home / f"postgres.{host.old}"
    assert f"The old data is in {kept}" in capsys.readouterr().err
    host.install(host.new)
    assert host.look() == (host.new, ["kept", "later"])

    # A crash between the two renames.
    (host.home / "postgres").rename(host.home / "postgres.checked")
    assert host.look() == (host.new, ["kept", "later"])

    shutil.rmtree(host.home / "postgres")
    kept.rename(host.home / "postgres")
    host.install(host.old)
    assert host.look() == (host.old, ["kept"])


def test_without_the_old_programs_it_names_their_package_and_changes_nothing(host):
    def contents():
        return {path: (path.stat().st_mtime_ns, path.stat().st_mode) for path in host.home.rglob("*")}

    host.install(host.new)
    (host.home / "postgres").chmod(0o755)
    before = contents()
    with pytest.raises(MachineError, match=f"sudo apt install postgresql-{host.old}`"):
        host.look()
    assert contents() == before


def test_a_copy_that_differs_is_thrown_away_and_the_old_version_goes_on(host, monkeypatch, capsys):
    copy = major_upgrade._copy

    def copy_wrongly(programs, old, new):
        copy(programs, old, new)
        with major_upgrade.psycopg2.connect(new) as link:
            link.cursor().execute("UPDATE wheels SET size = size + 1")
        link.close()

    monkeypatch.setattr(major_upgrade, "_copy", copy_wrongly)
    host.install(host.old, host.new)
    assert host.look() == (host.old, ["kept"])
    assert "The copy differs in wheels" in capsys.readouterr().err
    assert [path.name for path in host.home.glob("postgres*") if path.is_dir()] == ["postgres"]
    assert host.look() == (host.old, ["kept"])
    assert capsys.readouterr().err == ""
