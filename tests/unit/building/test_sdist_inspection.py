import contextlib
import gzip
import io
import tarfile
import zipfile

import pytest
from hypothesis import given, strategies

from tests.support.projects import write_sdist
from wheelfarm_common.model.builds import Snapshot
from wheelfarm_common.wheels import source_archives
from wheelfarm_slave.building import source
from wheelfarm_slave.building.errors import BuildError, CorruptArchiveError, InvalidBuildSystemError
from wheelfarm_slave.building.own_sources import project_in
from wheelfarm_slave.building.source import BuildSystem, inspect_sdist, parse_build_system

PYPROJECT = b'[build-system]\nrequires = ["flit_core"]\nbuild-backend = "flit_core.buildapi"\n'
LIMIT = 2**20


def pack(path, kind, files):
    if kind == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    else:
        with tarfile.open(path, f"w:{kind}") as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("top", ["a-1/", "./a-1/", ""])
@pytest.mark.parametrize("kind", ["gz", "bz2", "xz", "zip"])
def test_every_format_is_read_with_or_without_a_top_folder(tmp_path, kind, top):
    files = {f"{top}docs/pyproject.toml": b"not this one", f"{top}pyproject.toml": PYPROJECT}
    found = inspect_sdist(pack(tmp_path / "sdist", kind, files), LIMIT)
    assert found.build_system == BuildSystem(("flit_core",), "flit_core.buildapi")
    assert [found.read("docs/pyproject.toml"), found.read("missing")] == [b"not this one", None]


@pytest.mark.parametrize("kind", ["gz", "zip"])
@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a/zeros": bytes(2 * LIMIT)}, "more than 1 MiB"),
        ({f"a/{number}": b"" for number in range(101)}, "more than 100 members"),
        ({"a/../../b": b""}, "outside"),
        ({}, "no file"),
    ],
)
def test_bombs_and_escapes_are_refused(tmp_path, monkeypatch, kind, files, words):
    monkeypatch.setattr(source_archives, "MAX_MEMBERS", 100)
    with pytest.raises(CorruptArchiveError, match=words):
        inspect_sdist(pack(tmp_path / "sdist", kind, files), LIMIT)


def test_a_huge_header_is_refused_before_it_is_read(tmp_path):
    header = tarfile.TarInfo("header")
    header.type, header.size = tarfile.XHDTYPE, 4 * 2**30
    (tmp_path / "sdist").write_bytes(gzip.compress(header.tobuf(tarfile.USTAR_FORMAT)))
    with pytest.raises(CorruptArchiveError, match="header"):
        inspect_sdist(tmp_path / "sdist", LIMIT)


@pytest.mark.parametrize("cut", [slice(0), slice(0, 60), slice(0, -40), slice(5, None)])
def test_a_damaged_archive_is_corrupt(tmp_path, cut):
    path = write_sdist(tmp_path, "a", "1", {"setup.py": ""})
    path.write_bytes(path.read_bytes()[cut])
    with pytest.raises(CorruptArchiveError):
        inspect_sdist(path, LIMIT)


@given(
    strategies.sampled_from(["", "gz", "zip"]), strategies.integers(0, 1100), strategies.binary(max_size=8)
)
def test_no_damage_gives_another_kind_of_error(tmp_path, kind, position, damage):
    path = pack(tmp_path / "sdist", kind, {"a/pyproject.toml": PYPROJECT})
    content = path.read_bytes()
    position %= len(content)
    path.write_bytes(content[:position] + damage + content[position + len(damage) :])
    with contextlib.suppress(BuildError):
        assert inspect_sdist(path, LIMIT).members


def test_a_project_in_a_subdirectory_has_its_own_external_table(tmp_path):
    files = {
        "all/README": b"",
        "all/driver/pyproject.toml": b'[external]\nhost-requires = ["dep:generic/zlib"]',
    }
    whole = inspect_sdist(pack(tmp_path / "sdist", "gz", files), LIMIT)
    project = project_in(whole, Snapshot("all", "0" * 64, 1, "", subdirectory="driver"))
    assert project.build_system.external == {"host-requires": ["dep:generic/zlib"]}


def test_setuptools_is_the_backend_unless_another_is_named():
    assert parse_build_system(None) == parse_build_system(b"[tool.black]\n") == BuildSystem()
    assert parse_build_system(b'[build-system]\nrequires = ["a"]').requires == ("a", "setuptools>=40.8.0")


@pytest.mark.parametrize("text", [b"[", b"\xff", b"build-system = 1", b"[build-system]\nrequires = [1]"])
def test_a_malformed_pyproject_is_named(text):
    with pytest.raises(InvalidBuildSystemError, match=r"pyproject\.toml"):
        parse_build_system(text)


def test_a_build_requirement_in_a_legacy_spelling_is_kept():
    assert str(source.applicable_requirement("setuptools>=40.8.*", {})) == "setuptools>=40.8"
