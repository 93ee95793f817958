"""What the master makes of a target's image. These images hold only the files that it reads."""

import base64
import os
import shutil
import struct
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support.images import Special, link, registry, write_image
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.targets import BUILT_IN_TARGETS, Archive
from wheelfarm_master.config.loading import load_settings
from wheelfarm_slave.roots.apt import base_mirror

DEBIAN = base_mirror(BUILT_IN_TARGETS["bookworm-armv7l"])
UBUNTU = "http://ports.ubuntu.com/ubuntu-ports/"


def program(machine, bits, flags=0):
    header = b"\x7fELF" + bytes([bits // 32, 1]) + bytes(12) + struct.pack("<H", machine) + bytes(16)
    return header + struct.pack("<I", flags) + bytes(24)


PROGRAMS = {"armv7l": program(40, 32, 0x5000400), "aarch64": program(183, 64), "x86_64": program(62, 64)}


def status(**versions):
    return "".join(
        f"Package: {name}\nStatus: install ok installed\nVersion: {version}\n\n"
        for name, version in versions.items()
    )


def slim(architecture="armv7l", python="3.13.1"):
    name = f"python{python.rpartition('.')[0]}"
    return {
        "usr/lib/os-release": 'PRETTY_NAME="Debian GNU/Linux 12 (bookworm)"\nVERSION_CODENAME=bookworm\n',
        "etc/os-release": link("../usr/lib/os-release"),
        "var/lib/dpkg/status": status(libc6="2.36-9+deb12u9"),
        "etc/apt/sources.list.d/debian.sources": (
            f"Types: deb\nURIs: {DEBIAN}\nSuites: bookworm bookworm-updates\n"
            "Components: main\nSigned-By: /usr/share/keyrings/debian.gpg\n"
        ),
        "usr/share/keyrings/debian.gpg": b"\x99debian",
        f"usr/local/bin/{name}": PROGRAMS[architecture],
        "usr/local/bin/python3": link(name),
        f"usr/local/lib/{name}/os.py": "",
        f"usr/local/include/{name}/patchlevel.h": f'#define PY_VERSION              "{python}"\n',
    }


@pytest.fixture
def load(tmp_path):
    def load(image="oci:../image:latest", more="", name="own"):
        (tmp_path / "home").mkdir(exist_ok=True)
        (tmp_path / "home/wheelfarm.toml").write_text(f'[targets.{name}]\nimage = "{image}"\n{more}')
        return load_settings({"WHEELFARM_HOME": str(tmp_path / "home")}).target(name)

    return load


def members(tarball):
    with tarfile.open(tarball.location) as archive:
        return {member.name.removeprefix("./"): member for member in archive}


def test_an_image_from_a_registry_is_described_and_stays_pinned(load, tmp_path):
    digest = write_image(tmp_path / "image", {each: [slim(each)] for each in ("x86_64", "aarch64", "armv7l")})
    with registry(tmp_path / "image") as address:
        name = f"docker://{address}/python:3-slim"
        target = load(name)
        described = (target.suite, target.architecture, target.python, target.glibc, target.image.digest)
        assert described == ("bookworm", "armv7l", "3.13.1", "2.36", digest)
        assert (target.mirror, target.keyring, target.archives, target.pc_tarball) == (None, None, (), None)
        assert (target.image.interpreter, target.has_own_python) == ("/usr/local/bin/python3.13", True)
        assert load(name, name="own-aarch64").architecture == "aarch64"

        write_image(tmp_path / "image", {"armv7l": [slim(python="3.13.2")]})
        Path(target.image.tarball.location).unlink()
        assert load(name) == target, "lost files come again by the pinned digest"
        assert load(f"{name}@{digest}", name="as-in-a-dockerfile").python == "3.13.1"
        shutil.rmtree(tmp_path / "home/images/own")
        assert load(name).python == "3.13.2"
    assert load(name).python == "3.13.2", "the registry is needed only once"


def test_a_python_that_debian_lacks_brings_its_variant_for_the_pc(load, tmp_path):
    write_image(tmp_path / "image", {each: [slim(each, "3.12.8")] for each in ("armv7l", "x86_64")})
    with tarfile.open(load().pc_tarball.location) as archive:
        assert archive.extractfile("./usr/local/bin/python3.12").read() == PROGRAMS["x86_64"]


def test_a_saved_image_is_followed_and_may_then_be_deleted(load, tmp_path):
    for python in ("3.13.1", "3.13.2"):
        write_image(tmp_path / "image", {"aarch64": [slim("aarch64", python)]})
        (tmp_path / "saved.tar").unlink(missing_ok=True)
        subprocess.run(
            ["skopeo", "copy", "-q", "oci:image", "docker-archive:saved.tar"], cwd=tmp_path, check=True
        )
        assert load("docker-archive:../saved.tar").python == python
    (tmp_path / "saved.tar").unlink()
    assert load("docker-archive:../saved.tar").python == "3.13.2"


def test_a_tag_that_moves_to_another_python_needs_another_target(load, tmp_path):
    write_image(tmp_path / "image", {"armv7l": [slim()]})
    load()
    write_image(tmp_path / "image", {"armv7l": [slim(python="3.14.0")]})
    shutil.rmtree(tmp_path / "home/images/own")
    with pytest.raises(UsageError, match=r"is now bookworm on armv7l with Python 3.14, and .* for .* 3.13"):
        load()
    assert load(name="newer").python == "3.14.0"


def test_ubuntu_brings_its_archives_and_its_packaged_python(load, tmp_path):
    files = {
        "etc/os-release": 'PRETTY_NAME="Ubuntu 24.04"\nVERSION_CODENAME=noble\n',
        "var/lib/dpkg/status": status(
            **{
                "libc6": "2.39-0ubuntu8",
                "python3-minimal": "3.12.3-0ubuntu2",
                "python3.12-minimal": "3.12.3-1",
            }
        ),
        "etc/apt/sources.list": f"deb {UBUNTU} noble main universe\ndeb {UBUNTU} noble-security main\n",
        "etc/apt/sources.list.d/local.list": "deb file:/srv/packages noble main\n",
        "etc/apt/trusted.gpg.d/ubuntu.gpg": link("/usr/share/keyrings/ubuntu.gpg"),
        "usr/share/keyrings/ubuntu.gpg": b"\x99ubuntu",
        "usr/bin/python3.12": PROGRAMS["armv7l"],
        "usr/lib/python3.12/os.py": "",
        "opt/venv/bin/python3": link("/usr/bin/python3.12"),
    }
    write_image(tmp_path / "image", {"armv7l": [files]}, path="/opt/venv/bin")
    target = load()
    assert (target.suite, target.python, target.glibc, target.has_own_python) == (
        "noble",
        "3.12.3",
        "2.39",
        False,
    )
    assert (target.mirror, target.components) == (UBUNTU, ("main", "universe"))
    assert target.archives == (Archive(UBUNTU, "noble-security"),)
    assert base64.b64decode(target.keyring) == b"\x99ubuntu"
    assert load(more='mirror = "http://mirror.example/ubuntu"').archives == ()


def test_nothing_in_an_image_leads_to_this_machines_files(load, tmp_path):
    secret = tmp_path / "secret.gpg"
    secret.write_bytes(b"\x99secret")
    upwards = "../" * 30 + str(secret)
    files = slim() | {
        "etc/apt/sources.list": f"deb [signed-by=/{upwards}] http://own.example/ bookworm main\n",
        "etc/apt/trusted.gpg.d/a.gpg": link(str(secret)),
        "etc/apt/trusted.gpg.d/b.gpg": link(upwards),
        "etc/apt/sources.list.d/pipe.list": Special(tarfile.FIFOTYPE),
        "bin/touch": "an older image has no merged /usr",
        "usr/bin/touch": link("/bin/touch"),
        "srv/removed": "",
    }
    write_image(tmp_path / "image", {"armv7l": [files, {"srv/.wh.removed": ""}]})
    target = load()
    assert (target.keyring, target.mirror) == (None, None)
    found = members(target.image.tarball)
    inside = f"../../../{secret.relative_to('/')}"
    assert [found[f"etc/apt/trusted.gpg.d/{name}.gpg"].linkname for name in "ab"] == [inside, inside]
    assert (found["bin"].linkname, found["usr/bin/touch"].isreg()) == ("usr/bin", True)
    assert found.keys().isdisjoint({"etc/apt/sources.list.d/pipe.list", "srv/removed", "srv/.wh.removed"})
    assert {member.mode for member in found.values() if not member.issym()} == {0o755}


def test_root_leaves_no_image_in_another_users_home(load, tmp_path, monkeypatch):
    write_image(tmp_path / "image", {"armv7l": [slim()]})
    (tmp_path / "home").mkdir()
    os.chown(tmp_path / "home", os.getuid() or 1000, -1)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    with pytest.raises(UsageError, match="belongs to the user"):
        load()
    assert not (tmp_path / "home/images").exists()


@pytest.mark.parametrize(
    ("files", "more", "message"),
    [
        (
            {"etc/os-release": 'PRETTY_NAME="Alpine Linux v3.21"\n'},
            "",
            "is Alpine Linux v3.21.*not based on apt",
        ),
        (slim() | {"usr/local/bin/python3": link("python3")}, "", "has no CPython 3 on its PATH"),
        (slim() | {"usr/local/include/python3.13/patchlevel.h": ""}, "", "has no headers"),
        (slim() | {"usr/local/bin/python3.13": program(40, 32, 0x5000200)}, "", "soft-float"),
        (slim(python="3.7.17"), "", "Python 3.9 or later"),
        (slim(), 'architecture = "aarch64"', "is for armv7l, not aarch64"),
        (slim(), 'suite = "trixie"', "image takes the place of suite"),
    ],
)
def test_an_unfit_image_is_refused_with_the_cause(load, tmp_path, files, more, message):
    write_image(tmp_path / "image", {"armv7l": [files]})
    with pytest.raises(UsageError, match=message):
        load(more=more)


@pytest.mark.parametrize(
    ("image", "message"),
    [("python:3.13-slim", "must be docker://"), ("oci:absent:1", "can't be read.*absent")],
)
def test_a_name_that_leads_to_no_image_is_refused(load, image, message):
    with pytest.raises(UsageError, match=message):
        load(image)
