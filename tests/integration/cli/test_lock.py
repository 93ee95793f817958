"""`build --lock`: pins that real installers accept from the farm's index."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.clients import clients  # noqa: F401
from tests.support.site import rebuild, serving
from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.states import Reason

pytest_plugins = ["tests.support.workshop"]


def pins(lock):
    return [line.removesuffix(" \\") for line in lock.read_text().splitlines() if line[0] not in "# "]


def test_installers_take_a_lock_for_several_targets_even_after_newer_files(workshop, farm, clients, tmp_path):  # noqa: F811
    workshop.sdist(
        "app", "1.0", "web[fast]", "gpio; platform_machine == 'armv7l'", "new; python_version > '3.12'"
    )
    workshop.wheel("web", "1.0", "speedup; extra == 'fast'")
    workshop.wheel("speedup", "1.0", "web[other]")
    workshop.wheel("gpio")
    workshop.wheel("new")
    lock = tmp_path / "requirements.lock"
    targets = [f"--target={name}" for name in ("bookworm-x86_64", "bookworm-armv7l", "trixie-aarch64")]
    assert workshop.run("build", "app", "--lock", lock, *targets).status == 0
    assert pins(lock) == [
        "app==1.0",
        'gpio==1.0 ; platform_machine == "armv7l"',
        'new==1.0 ; python_version == "3.13"',
        "speedup==1.0",
        "web[fast]==1.0",
        "web[other]==1.0",
    ]
    workshop.wheel("web", "2.0")
    rebuild(farm, "app", files={"app.py": "raise SystemExit(1)"})
    variables = {"PATH": os.defpath, "HOME": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}
    debians = max(Path("/usr/share/python-wheels").glob("pip-*.whl")) / "pip"
    with serving(farm) as site:
        for number, installer in enumerate(
            (
                [clients / "pip", "install"],
                [sys.executable, debians, "install"],
                [clients / "uv", "pip", "sync"],
            )
        ):
            folder = tmp_path / f"site{number}"
            options = ["--require-hashes", "--target", folder, "--index-url", f"{site.url}simple/"]
            files = ["--python", sys.executable, lock] if "sync" in installer else ["-r", lock]
            done = subprocess.run(
                [*installer, *options, *files], env=variables, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stdout + done.stderr
            assert {file.stem for file in folder.glob("*.py")} >= {"app", "speedup", "web"}
            assert "SystemExit" not in (folder / "app.py").read_text() and not (folder / "gpio.py").exists()


def test_installers_take_a_pylock_of_urls_or_paths(workshop, farm, environment, clients, tmp_path):  # noqa: F811
    workshop.sdist("app", "1.0", "web")
    workshop.wheel("web")
    variables = {"PATH": os.defpath, "HOME": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}
    served, copied = tmp_path / "pylock.toml", tmp_path / "pylock.copied.toml"
    with serving(farm) as site:
        environment["WHEELFARM_PUBLIC_URL"] = site.url.removesuffix("bookworm-x86_64/")
        assert workshop.run("build", "app", "--lock", served).status == 0
        assert workshop.run("build", "app", "--lock", copied, "--out", tmp_path / "wheels").status == 0
        assert "url = " not in copied.read_text()
        pip, uv = (
            [clients / "pip", "install", "-r"],
            [clients / "uv", "pip", "sync", "--python", sys.executable],
        )
        for number, command in enumerate(([*pip, served], [*uv, served], [*uv, copied])):
            folder = tmp_path / f"site{number}"
            done = subprocess.run(
                [*command, "--target", folder], env=variables, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stdout + done.stderr
            assert {file.stem for file in folder.glob("*.py")} == {"app", "web"}


def test_a_lock_read_back_gives_the_same_lock(workshop, tmp_path):
    workshop.sdist("app", "1.0", "web[fast]")
    workshop.wheel("web", "1.0")
    workshop.run("build", "app", "--lock", tmp_path / "first.lock")
    assert (
        workshop.run("build", "-r", tmp_path / "first.lock", "--lock", tmp_path / "second.lock").status == 0
    )
    assert (tmp_path / "second.lock").read_text() == (tmp_path / "first.lock").read_text()
    with pytest.raises(UsageError, match="would overwrite"):
        workshop.run("build", "-r", tmp_path / "first.lock", "--lock", tmp_path / "first.lock")


def test_a_wheel_that_upstream_lists_with_md5_is_pinned_with_sha256(workshop, tmp_path):
    wheel = workshop.wheel("lib")
    workshop.upstream.hash_name = "md5"
    workshop.run("build", "lib", "--lock", tmp_path / "lock")
    assert (tmp_path / "lock").read_text().endswith(f"--hash=sha256:{wheel.sha256}\n")


def test_a_failure_leaves_the_last_lock_in_place(workshop, tmp_path):
    workshop.wheel("app", "1.0", "broken")
    workshop.sdist("broken", fails=Reason.COMPILE_ERROR)
    (lock := tmp_path / "requirements.lock").write_text("app==1.0")
    run = workshop.run("build", "app", "--lock", lock)
    assert (run.status, lock.read_text()) == (1, "app==1.0") and "was not written" in run.stderr


def test_targets_that_no_marker_tells_apart_must_agree(workshop, tmp_path):
    workshop.wheel("lib", "1.0")
    workshop.wheel("lib", "2.0", tag="py3-none-manylinux2014_aarch64")
    targets = ["--target=bookworm-armv7l", "--target=bookworm-aarch64"]
    run = workshop.run("build", "lib", "--lock", tmp_path / "lock", *targets)
    assert run.status == 1 and "need different releases of lib" in run.stderr
    assert not (tmp_path / "lock").exists()


def test_a_stream_is_refused_as_the_lock_file(idle_workshop, tmp_path):
    with (tmp_path / "log").open("w") as log, pytest.raises(UsageError, match="not an ordinary file"):
        idle_workshop.run("build", "lib", "--lock", f"/dev/fd/{log.fileno()}")
