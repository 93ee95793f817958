"""Reading a request's lock files and its application's table, before the farm is opened."""

from pathlib import Path

import pytest

from tests.support.repositories import write_files
from wheelfarm_common.model.errors import UsageError
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.operations.building.lock_formats import read_lock, requirements_text
from wheelfarm_master.operations.building.read import BuildRequest, read_request

LOCK = f"""\
# Written by `wheelfarm build --lock`. Install from the farm's index, with --require-hashes.
# Debian packages for trixie-aarch64: libogg0
lib[fast]==1.0 ; python_version == "3.13" \\
    --hash=sha256:{"a" * 64}
    # trixie-aarch64: built lib-1.0-2-py3-none-any.whl recipe 0123456789ab with Cython==3.0 setuptools==70.0
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = Settings(tmp_path / "home", upstream_setting="https://index.example/simple")
    return lambda **options: read_request(settings, BuildRequest("build", **options))


def target_names(files):
    return [target.name for target in files.draft.targets]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_lock_is_read_as_it_was_written_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "lock").write_text(LOCK, encoding=encoding, newline=newline)
    assert requirements_text(read_lock(tmp_path / "lock")) == LOCK


def test_the_pins_of_another_tool_and_of_both_sides_of_a_conflict_are_kept(tmp_path):
    (tmp_path / "lock").write_text(
        "-i https://index.example\n<<<<<<< HEAD\na==1\n=======\na==2  # via b\n>>>>>>> x\nb>=1\n"
    )
    assert [f"{pin.name} {pin.version}" for pin in read_lock(tmp_path / "lock").pins] == ["a 1", "a 2"]


def test_targets_come_from_the_option_then_a_lock_then_the_application(read, tmp_path):
    write_files(tmp_path, {"lock": LOCK, "pyproject.toml": "[tool.wheelfarm]\ntargets = ['trixie-armv7l']"})
    lock = (Path("lock"),)
    assert target_names(read(files=lock, targets=("bookworm-aarch64",))) == ["bookworm-aarch64"]
    assert target_names(read(files=lock)) == ["trixie-aarch64"]
    assert target_names(read(specs=("lib",))) == ["trixie-armv7l"]


def test_the_tables_paths_start_from_its_own_folder(read, tmp_path, monkeypatch):
    table = "[tool.wheelfarm]\nspecs = ['.']\nrequirement-files = ['deploy/pi.txt']"
    write_files(tmp_path, {"pyproject.toml": table, "deploy/pi.txt": "lib"})
    monkeypatch.chdir(tmp_path / "deploy")
    draft = read().draft
    assert [want.name for want in draft.wants["bookworm-armv7l"]] == ["lib"]
    assert [each.entry.location.address for each in draft.own_sources] == [str(tmp_path)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("debian_packages = []", "Did you mean debian-packages"),
        ("targets = 'trixie-aarch64'", "must be a list"),
        ("targets = ['trixie-arm64']", "Unknown target"),
        ("debian-packages.trixie = ['a2ps']", "Unknown target"),
        ("debian-packages = ['a2ps; reboot']", "not the name of a Debian package"),
        ("accept-warnings = ['absent-features']", "Did you mean absent-feature"),
        ("recipes = 'absent'", "is not a folder"),
    ],
)
def test_a_wrong_table_is_refused(read, tmp_path, line, message):
    write_files(tmp_path, {"pyproject.toml": f"[tool.wheelfarm]\n{line}"})
    with pytest.raises(UsageError, match=message):
        read()


def test_a_locks_comment_cannot_smuggle_an_option_to_apt(read, tmp_path):
    write_files(tmp_path, {"lock": LOCK.replace("libogg0", "--allow-unauthenticated")})
    with pytest.raises(UsageError, match="not the name of a Debian package"):
        read(files=(Path("lock"),))
