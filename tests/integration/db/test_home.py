"""The home survives ordinary handling: copies, a lost database, sudo, a full disk and a FAT disk."""

import errno
import os
import shutil
import stat
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.commands import wheelfarm
from tests.support.namespaces import namespace
from tests.support.site import publish
from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.farm import open_farm
from wheelfarm_master.index.export import write_export
from wheelfarm_master.operations.checking.farm_check import check_farm
from wheelfarm_master.queue.slaves import master_keys


def variables(home):
    return {"WHEELFARM_HOME": str(home), "WHEELFARM_DEFAULT_TARGET": "bookworm-x86_64"}


def open_home(home):
    return open_farm(load_settings(variables(home)))


@pytest.fixture(scope="module")
def used_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with open_home(home) as farm:
        publish(farm, "kept")
        master_keys(home)
    return home


def test_a_copy_without_modes_or_empty_folders_opens(used_home, tmp_path):
    with zipfile.ZipFile(tmp_path / "home.zip", "w") as archive:
        for path in filter(os.path.isfile, used_home.rglob("*")):
            archive.write(path, path.relative_to(used_home))
    home = tmp_path / "copy"
    shutil.unpack_archive(tmp_path / "home.zip", home)
    with open_home(home) as farm:
        publish(farm, "later")
        assert list(check_farm(farm)) == []
        assert master_keys(home) == master_keys(used_home)
    modes = [stat.S_IMODE((home / name).stat().st_mode) for name in ("postgres", "keys", "keys/master.key")]
    assert modes == [0o700, 0o700, 0o600]


def test_a_second_container_starts_no_second_server_on_a_home(used_home):
    container = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with open_home(used_home):
        server = (used_home / "postgres/postmaster.pid").read_text()
        refused = wheelfarm(variables(used_home), "status", prefix=container, status=1)
        assert "in use by another container" in refused.stderr
        assert (used_home / "postgres/postmaster.pid").read_text() == server
    wheelfarm(variables(used_home), "list", prefix=container)


@pytest.mark.parametrize("leaves_the_folder", [False, True])
def test_a_deleted_database_beside_a_store_is_an_error(used_home, tmp_path, leaves_the_folder):
    shutil.copytree(used_home / "files", tmp_path / "files")
    if leaves_the_folder:
        (tmp_path / "postgres").mkdir()
    with pytest.raises(FarmError, match="postgres, is gone"), open_home(tmp_path):
        pass
    assert not list(tmp_path.glob("postgres/*"))


@pytest.mark.parametrize("home", [".", "not/made/yet"])
def test_root_is_refused_in_a_users_home(tmp_path, monkeypatch, home):
    if os.geteuid() == 0:
        os.chown(tmp_path, 65534, 65534)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setenv("SUDO_UID", str(tmp_path.stat().st_uid))
    with pytest.raises(UsageError, match="sudo -u"), open_home(tmp_path / home):
        pass
    assert not list(tmp_path.iterdir())


def test_prune_starts_on_a_full_disk_and_again_when_it_fills_up_once_more(used_home, tmp_path):
    with namespace("--mount") as disk:
        disk.run("mount", "-t", "tmpfs", "-o", "size=100m", "tmpfs", tmp_path)
        disk.run("cp", "-a", f"{used_home}/.", tmp_path)
        for name in ("first", "second"):
            disk.run("dd", "if=/dev/zero", f"of={tmp_path}/spool/{name}", "bs=64k", "count=1", "status=none")
            disk.run("touch", "--date=1 year ago", tmp_path / "spool" / name)
            disk.run("dd", "if=/dev/zero", f"of={tmp_path}/{name}", "bs=1M", "status=none", check=False)
            assert "1 spool leftover" in wheelfarm(variables(tmp_path), "prune", prefix=disk.prefix).stdout


def test_a_disk_without_hard_links_or_modes_holds_keys_wheels_and_the_export(farm, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    for call in ("link", "chmod"):
        monkeypatch.setattr(os, call, refuse)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(master_keys, [farm.settings.home] * 4))) == 1
    stored = publish(farm)
    write_export(farm, tmp_path / "export")
    assert next(tmp_path.glob("export/files/*/*.whl")).read_bytes() == stored.read_bytes()
    assert list(check_farm(farm)) == []


@pytest.mark.parametrize(
    "url",
    [
        "host=127.0.0.1 port=1 user=farm password=hunter2",
        "host=127.0.0.1 password = 'hunter2 and more'",
        "postgresql://host=127.0.0.1 password=hunter2",
        "postgresql://127.0.0.1:1/farm password=hunter2",
        "postgresql://farm:p@hunter2@127.0.0.1:1/farm",
        "postgresql:/farm:hunter2@127.0.0.1:1/farm",
        "jdbc:postgresql://127.0.0.1:1/farm?password=hunter2",
    ],
)
def test_a_wrongly_written_database_url_never_echoes_its_password(tmp_path, url):
    with (
        pytest.raises(UsageError, match="postgresql://user") as raised,
        open_farm(load_settings(variables(tmp_path) | {"WHEELFARM_DATABASE_URL": url})),
    ):
        pass
    assert "hunter2" not in str(raised.value)
