"""The settings that an application keeps in [tool.wheelfarm]."""

import os
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.support.clients import clients  # noqa: F401
from tests.support.repositories import pyproject, write_files
from tests.support.site import rebuild, serving
from wheelfarm_common.model.states import Reason
from wheelfarm_master.cli import try_on_device
from wheelfarm_master.queue.results import UnofferedBuildError

pytest_plugins = ["tests.support.workshop"]

TABLE = """
[tool.wheelfarm]
targets = ["trixie-aarch64"]
debian-packages = ["gstreamer1.0-tools"]
recipes = "recipes"
accept-warnings = { Lib = ["absent-feature"] }
"""

WARNED = {"warnings": ("No WebP.",), "warning_codes": ("absent-feature",)}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    files = {
        "pyproject.toml": pyproject("app", "1.0", "lib", more=TABLE),
        "recipes/lib.toml": "environment.FAST = '1'",
    }
    monkeypatch.chdir(write_files(tmp_path / "app", files))
    return tmp_path / "app"


def test_a_bare_build_follows_the_table_and_leaves_other_applications_alone(
    workshop, checkout, tmp_path, monkeypatch
):
    workshop.sdist("lib", packages=("libogg0",), report=WARNED, files={"lib.py": "fast"})
    run = workshop.run("build", "--strict", "--lock", "app.lock", "--out", "wheels")
    assert run.status == 0, run.stderr
    assert (
        "# Debian packages for trixie-aarch64: gstreamer1.0-tools libogg0\n"
        in (checkout / "app.lock").read_text()
    )
    assert workshop.run("build", "--strict", "--lock", "app.lock", "--locked").status == 0
    with pytest.raises(UnofferedBuildError, match="with an application's recipe, not for the index"):
        workshop.run("show", "lib")

    monkeypatch.chdir(tmp_path)
    workshop.plan("lib", report=WARNED)
    assert (
        workshop.run("build", "lib", "--target", "trixie-aarch64", "--strict", "--out", "other").status == 1
    )
    assert [order.recipe.environment for order in workshop.orders] == [{"FAST": "1"}, {}]
    [applications], [others] = (checkout / "wheels").iterdir(), (tmp_path / "other").iterdir()
    assert applications.read_bytes() != others.read_bytes()
    (checkout / "app.lock").rename("moved.lock")
    assert workshop.run("build", "-r", "moved.lock", "--out", "again").status == 0
    assert (tmp_path / "again" / applications.name).read_bytes() == applications.read_bytes()


def test_a_trial_of_a_lock_has_only_that_locks_debian_packages(workshop, checkout, monkeypatch):
    trials = []
    monkeypatch.setattr(try_on_device, "waiting_device", lambda *_: nullcontext(trials.append))
    workshop.sdist("lib", packages=("libogg0",), report=WARNED)
    workshop.sdist("tool", packages=("libffi8",))
    workshop.run("build", "--lock", "app.lock")
    lock = checkout / "app.lock"
    lock.write_text(lock.read_text().replace("gstreamer1.0-tools libogg0", "libyaml-0-2"))
    assert "No WebP" not in workshop.run("try").stderr, "the application has accepted that warning"
    assert "The lock lacks Debian's libogg0" in workshop.run("try", "-r", lock, "tool").stderr
    assert [sorted(trial.debian_packages) for trial in trials] == [
        ["gstreamer1.0-tools", "libogg0"],
        ["libffi8", "libyaml-0-2"],
    ]


def test_only_its_lock_gets_an_applications_build_even_from_uv(workshop, farm, clients, checkout, tmp_path):  # noqa: F811
    workshop.sdist("lib", files={"lib.py": "fast"})
    lock = ["build", "--target", "bookworm-x86_64", "--lock", "app.lock"]
    assert "--find-links FARM/TARGET/applications/" in workshop.run(*lock).stderr
    variables = {"PATH": os.defpath, "HOME": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}
    uv = [clients / "uv", "pip", "install", "--no-cache", "--python", sys.executable]

    with serving(farm) as site:

        def installed(*command):
            folder = Path(tempfile.mkdtemp(dir=tmp_path))
            options = ["--target", folder, "--only-binary", ":all:", "--index-url", f"{site.url}simple/"]
            done = subprocess.run([*command, *options], env=variables, cwd=tmp_path, capture_output=True)
            return None if done.returncode else (folder / "lib.py").read_text()

        assert installed(*uv, "lib==1.0") is None
        rebuild(farm, "lib", files={"lib.py": "plain"})
        workshop.plan("lib", files={"lib.py": "mended"})
        workshop.run("requeue", "lib", "--wait")
        by_lock = ["--require-hashes", "-r", checkout / "app.lock"]
        by_lock += ["--find-links", f"{site.url}bookworm-x86_64/applications/"]
        assert installed(*uv, *by_lock) == installed(clients / "pip", "install", *by_lock) == "fast"
        assert "Changed the wheel of lib" in workshop.run(*lock, "--upgrade-package", "lib").stderr
        assert installed(*uv, *by_lock) == "mended"
        assert installed(*uv, "lib==1.0") == "plain"


def test_outdated_goes_by_the_builds_with_the_applications_recipe(workshop, checkout, tmp_path, monkeypatch):
    workshop.sdist("lib")
    workshop.run("build", "--lock", "app.lock")
    workshop.sdist("lib", "2.0", fails=Reason.COMPILE_ERROR)
    monkeypatch.chdir(tmp_path)
    workshop.run("build", "lib", "--target", "trixie-aarch64")
    monkeypatch.chdir(checkout)
    assert "2.0 untried" in workshop.run("outdated", "-r", "app.lock").stdout
    workshop.plan("lib", "2.0")
    workshop.run("build", "lib")
    assert "2.0 built" in workshop.run("outdated", "-r", "app.lock").stdout
