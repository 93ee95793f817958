"""Roots and layers, from Debian's archive and from a test's own."""

import base64
import gzip
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.support.apt_archive import AptArchive
from tests.support.slots import NATIVE, shared_cache
from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.model.errors import MachineError, TargetError
from wheelfarm_common.model.targets import BUILT_IN_TARGETS, Archive
from wheelfarm_slave.debian.contents import FileIndex
from wheelfarm_slave.debian.suppliers import Suppliers
from wheelfarm_slave.roots.apt import ArchiveError, UnknownPackageError, apt_command, write_apt_state
from wheelfarm_slave.roots.cache import Cache
from wheelfarm_slave.roots.target_roots import RUNTIME_PACKAGES, Roots
from wheelfarm_slave.roots.unpacking import unpack
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.machine import DEBIAN_KEYRING
from wheelfarm_slave.sandbox.runner import CommandResult, capture


@pytest.fixture
def archive(tmp_path):
    with AptArchive(tmp_path / "archive", NATIVE.suite, NATIVE.machine.debian) as served:
        served.target = replace(NATIVE, name="own", mirror=served.url, keyring=served.keyring)
        yield served


def test_the_runtime_root_has_no_compiler_and_no_headers(roots):
    assert not [name for name in roots.runtime().packages if name.endswith("-dev")]
    assert roots.runtime().locate("/usr/bin/cc") is None
    assert roots.build().owner("/bin/cc").startswith("gcc")


def test_a_layer_gets_its_alternatives_and_the_loader_finds_them(roots):
    root = roots.runtime(["libblas3"])
    code = "import ctypes.util; print(ctypes.CDLL(ctypes.util.find_library('blas')).ddot_.__name__)"
    assert capture(root, ["python", "-c", code]) == (CommandResult(0), "ddot_\n")
    assert root.owner(f"/lib/{NATIVE.machine.triplet}/libblas.so.3") == "libblas3"
    assert list(root.added) == ["libblas3"]


LOOPING_POSTINST = """#!/bin/sh
set -e
program-of-a-whole-system --refresh
for name in $(ls /usr/lib/kit); do
    update-alternatives --install /usr/bin/$name $name /usr/lib/kit/$name 10
done
touch /usr/lib/kit/left-behind
"""


def test_alternatives_that_a_script_works_out_are_linked_and_its_other_changes_are_dropped(roots, tmp_path):
    control = "Package: kit\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n"
    files = {"DEBIAN/control": control, "DEBIAN/postinst": LOOPING_POSTINST, "usr/lib/kit/kitc": ""}
    for name, text in files.items():
        (path := tmp_path / "kit" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    (tmp_path / "downloads").mkdir()
    subprocess.run(["dpkg-deb", "--build", tmp_path / "kit", tmp_path / "downloads/kit.deb"], check=True)
    unpack([tmp_path / "downloads/kit.deb"], tmp_path / "layer", roots.runtime())
    root = roots.runtime().with_layers(tmp_path / "layer")
    assert root.resolve("/usr/bin/kitc") == "/usr/lib/kit/kitc"
    assert root.resolve("/usr/lib/kit/left-behind") is None


def test_a_packages_links_lead_the_slave_to_none_of_the_hosts_files(roots, tmp_path):
    (own := tmp_path / "own").write_text("the host's")
    (tmp_path / "kit/DEBIAN").mkdir(parents=True)
    (tmp_path / "kit/DEBIAN/control").write_text("Package: kit\nVersion: 1\nArchitecture: all\n")
    (records := tmp_path / "kit/var/lib/dpkg").mkdir(parents=True)
    (tmp_path / "kit" / tmp_path.relative_to("/")).mkdir(parents=True)
    (records / "manifest.json").symlink_to(own)
    (records / "status").symlink_to("../" * 30 + f"{own}-status")
    (records / "shell").symlink_to("/bin/dash")
    os.mkfifo(records / "alternatives.json")
    (tmp_path / "downloads").mkdir()
    subprocess.run(["dpkg-deb", "--build", tmp_path / "kit", tmp_path / "downloads/kit.deb"], check=True)
    unpack([tmp_path / "downloads/kit.deb"], tmp_path / "layer", roots.runtime())
    assert [file.read_text() for file in tmp_path.glob("own*")] == ["the host's"]
    assert roots.runtime().with_layers(tmp_path / "layer").resolve("/var/lib/dpkg/shell") == "/usr/bin/dash"


@pytest.mark.parametrize("name", ["no-such-package", "libbla.3"])
def test_an_unknown_package_is_named(roots, name):
    assert not roots.apt.has(name)
    with pytest.raises(UnknownPackageError, match=name):
        roots.runtime([name])


def test_contents_tell_which_package_has_a_file(roots):
    text = b"".join(
        gzip.decompress(path.read_bytes()) for path in roots.apt.contents() if "-all" not in path.name
    )
    assert b"libyaml-dev" in text.partition(b"\nusr/include/yaml.h ")[2][:200].splitlines()[0]


@pytest.mark.slow
def test_another_releases_file_lists_stand_in_for_ones_that_do_not_verify(roots, monkeypatch):
    def refuse():
        raise ArchiveError("File has unexpected size")

    trixie = Roots(replace(NATIVE, name="newer", suite="trixie"), roots.cache)
    monkeypatch.setattr(trixie.apt, "contents", refuse)
    index = FileIndex(trixie)
    assert ("/usr/include/yaml.h", "libyaml-dev") in index.named("yaml.h")
    assert FileIndex(roots).has_package("libpython3.11-dev") and not index.has_package("libpython3.11-dev")
    supplies = Suppliers(index, NATIVE.machine.triplet).of(Lack.PKG_CONFIG, "girepository-2.0")
    assert (supplies[0].debian_packages, index.borrowed_from) == (("libgirepository-2.0-dev",), "bookworm")


def test_the_package_of_any_file_is_found_by_its_path(roots):
    index, data = FileIndex(roots), "/usr/share/wayland/wayland.xml"
    assert index.at(data) == [(data, "libwayland-dev")]
    assert index.at("/usr/include/yaml.h") == [("/usr/include/yaml.h", "libyaml-dev")]


def test_a_file_that_does_not_match_its_signed_hash_is_named(archive, tmp_path):
    archive.add("greeting", "1", {})
    archive.publish()
    next((tmp_path / "archive").rglob("Packages")).write_text("Package: other\n")
    with Cache(tmp_path / "cache") as cache, pytest.raises(ArchiveError, match=r"Packages.*unexpected size"):
        Roots(archive.target, cache).runtime()


def test_two_slaves_make_one_root_from_a_targets_own_archive_and_follow_its_changes(archive, roots, tmp_path):
    with Cache(roots.cache.path) as shared:
        downloads = shared.entry(
            "test-debs", NATIVE.name, lambda folder: roots.apt.download(RUNTIME_PACKAGES, None, folder)
        )
        for package in downloads.glob("*.deb"):
            shutil.copy(package, archive.pool / package.name.replace("%3a", "-"))
    archive.add("greeting", "1", {"usr/share/greeting": "hello"})
    archive.publish()
    stages = []
    with (
        Cache(tmp_path / "a cache, with: spaces") as one,
        Cache(one.path) as other,
        ThreadPoolExecutor() as pool,
    ):
        slaves = [Roots(archive.target, cache, stages.append) for cache in (one, other)]
        first, second = pool.map(Roots.runtime, slaves)
        assert first == second
        assert len([stage for stage in stages if stage.startswith("unpacking")]) == 1

        archive.add("greeting", "2", {"usr/share/greeting": "hello again"})
        archive.publish()
        root = slaves[0].runtime(["greeting"])
        assert capture(root, ["cat", "/usr/share/greeting"]) == (CommandResult(0), "hello again")

        with pytest.raises(MachineError, match=r"has Python 3\.11"):
            Roots(replace(archive.target, python="3.9.2"), one).runtime()

        def greeting_root(updated_to):
            with Cache(one.path, updated_to=updated_to) as cache:
                return Roots(archive.target, cache, stages.append).runtime(["greeting"])

        archive.add("greeting", "3", {"usr/share/greeting": "updated"})
        archive.publish()
        assert greeting_root(0) == root
        refreshed = greeting_root(100)
        assert refreshed.added == {"greeting": "3"}
        assert refreshed.folders[1:] == root.folders[1:], "a layer without updates is kept"
        assert capture(root, ["cat", "/usr/share/greeting"])[1] == "hello again", "one in use is undisturbed"

        shutil.rmtree(tmp_path / "archive/dists")
        assert greeting_root(200) == refreshed
        assert stages[-1].startswith("going on without updates")


def test_packages_come_from_each_of_a_targets_archives(archive, tmp_path):
    with AptArchive(tmp_path / "second", NATIVE.suite, NATIVE.machine.debian) as second:
        for served, name in ((archive, "greeting"), (second, "camera")):
            served.add(name, "1", {})
            served.publish()
        keys = base64.b64encode(base64.b64decode(archive.keyring) + base64.b64decode(second.keyring)).decode()
        target = replace(archive.target, keyring=keys, archives=(Archive(second.url, NATIVE.suite),))
        with Cache(tmp_path / "cache") as cache:
            assert not Roots(archive.target, cache).apt.has("camera")
            files = Roots(target, cache).apt.download(["greeting", "camera"], None, tmp_path)
    assert sorted(file.name for file in files) == ["camera_1_all.deb", "greeting_1_all.deb"]


def test_a_release_goes_on_when_its_security_suite_loses_its_files_and_then_its_lists(archive, tmp_path):
    suite, status = f"{NATIVE.suite}-security", tmp_path / "status"
    with AptArchive(tmp_path / "security", suite, NATIVE.machine.debian) as security:
        for served, version in ((archive, "1"), (security, "2")):
            served.add("library", version, {})
            served.add("headers", version, {}, depends=f"library (= {version})")
            served.publish()
        keys = base64.b64encode(base64.b64decode(archive.keyring) + base64.b64decode(security.keyring))
        target = replace(archive.target, keyring=keys.decode(), archives=(Archive(security.url, suite),))
        status.write_text("Package: library\nStatus: install ok installed\nVersion: 2\nArchitecture: all\n")
        for gone, said in (("pool", "without updates"), ("dists", f"{suite} is no longer served")):
            shutil.rmtree(tmp_path / "security" / gone)
            stages = []
            with Cache(tmp_path / f"cache-{gone}") as cache:
                apt = Roots(target, cache, stages.append).apt
                files = apt.download(["headers"], status, tmp_path)
                assert sorted(file.name for file in files) == ["headers_1_all.deb", "library_1_all.deb"]
                assert said in " ".join([*stages, *apt.notices()])


def test_apt_3_takes_an_operators_key_that_signed_itself_with_sha1(roots, tmp_path):
    trixie = Roots(replace(NATIVE, name="newer", suite="trixie", python="3.13.5"), roots.cache).runtime(
        ["apt"]
    )
    state = tmp_path / "state"
    with AptArchive(tmp_path / "archive", NATIVE.suite, NATIVE.machine.debian, old_key=True) as old:
        old.add("greeting", "1", {})
        old.publish()
        write_apt_state(replace(NATIVE, mirror=old.url, keyring=old.keyring), state)
        command, environment = apt_command("apt-get", state, "update")
        options = {"mounts": [Mount(state, str(state), writable=True)], "network": True}
        refused = capture(trixie, command, environment={"APT_CONFIG": environment["APT_CONFIG"]}, **options)
        taken = capture(trixie, command, environment=environment, **options)
    assert refused[0].exit_status and "SHA1" in refused[1]
    assert taken[0] == CommandResult(0), taken[1]


@pytest.mark.emulated
def test_a_32_bit_program_without_large_file_support_can_list_every_folder_of_the_root():
    code = """
import ctypes, os
libc = ctypes.CDLL(None)
libc.opendir.restype = libc.readdir.restype = ctypes.c_void_p
for folder, inner, files in os.walk(b'/usr/lib'):
    stream = ctypes.c_void_p(libc.opendir(folder))
    print(len(list(iter(lambda: libc.readdir(stream), None))) == len(inner + files) + 2)
    libc.closedir(stream)
"""
    with Cache(shared_cache()) as cache:
        root = Roots(BUILT_IN_TARGETS["bookworm-armv7l"], cache).runtime(["libblas3"])
        assert set(capture(root, ["python", "-c", code])[1].split()) == {"True"}


@pytest.mark.emulated
def test_an_armv7_archive_is_refused_for_an_armv6_target():
    armv7 = BUILT_IN_TARGETS["bookworm-armv7l"]
    with Cache(shared_cache()) as cache:
        Roots(armv7, cache).runtime()
        with pytest.raises(TargetError, match="needs more than an ARMv6"):
            Roots(replace(armv7, name="zero", architecture="armv6l"), cache).runtime()


def test_an_archive_that_another_key_signed_is_refused(archive, tmp_path):
    archive.add("greeting", "1", {})
    archive.publish()
    stranger = replace(archive.target, keyring=base64.b64encode(DEBIAN_KEYRING.read_bytes()).decode())
    with Cache(tmp_path / "cache") as cache:
        assert Roots(archive.target, cache).apt.has("greeting")
        with pytest.raises(ArchiveError, match="keyring"):
            Roots(stranger, cache).runtime()


def test_a_target_with_its_own_mirror_gets_debians_current_rust(roots, archive):
    archive.publish()
    own, rust = Roots(archive.target, roots.cache), ["cargo-web", "rustc-web"]
    assert (own.apt.has("rustc-web"), own.has_package("rustc-web")) == (False, True)
    # Debian's build root stands in for the mirror's, which would take a minute to make.
    root = own._with_packages(roots.build(), rust)
    assert (root.target, root.added) == (archive.target, roots.build(rust).added)
    assert not Roots(replace(archive.target, architecture="armv6l"), roots.cache)._debian
