"""pip, uv, Poetry and PDM, set up as the manual says, resolve, lock and install through the index."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import venv
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support.clients import clients  # noqa: F401
from tests.support.commands import PROGRAMS
from tests.support.debian_programs import debian_pip
from tests.support.site import publish, rebuild, serving
from tests.support.wheels import make_wheel
from wheelfarm_master.index.export import write_export

MANUAL = Path(__file__).parents[2] / "docs" / "how-to" / "clients.md"
PYPROJECT = """\
[project]
name = "device"
version = "1"
requires-python = ">=3.11"
dependencies = []

[tool.poetry]
package-mode = false

[tool.pdm]
distribution = false

"""

# How each one writes a lock file, where adding a dependency doesn't, and how it installs from one.
LOCKING = {"pip": "pip lock spidev"}
INSTALLING = {
    "pip": "pip install --require-hashes -r pylock.toml",
    "uv": "uv sync --frozen",
    "Poetry": "poetry install",
    "PDM": "pdm sync",
}


class Device:
    """A project folder with a virtual environment, and none of this machine's configuration."""

    def __init__(self, folder, programs, client, index_url):
        self.folder, self.programs = folder, programs
        section = MANUAL.read_text().split(f"\n## {client}\n")[1]
        set_up, self.documented_command = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
        set_up = re.sub(r'http://farm\.example[^\s"]+', index_url, set_up).replace(
            "farm.example", "127.0.0.1"
        )
        folder.mkdir()
        # The machine's own pip.conf may name further places to look, which this blanks.
        (folder / "pip.conf").write_text(f"{set_up}find-links =\n" if client == "pip" else "")
        (folder / "pyproject.toml").write_text(PYPROJECT + ("" if client == "pip" else set_up))
        self.wipe()

    def wipe(self):
        """Forget what was installed and downloaded."""
        shutil.rmtree(self.folder / "home", ignore_errors=True)
        venv.create(self.folder / ".venv", clear=True, symlinks=True)

    def run(self, command):
        program, *arguments = shlex.split(command)
        if program == "pip":
            arguments = ["--python", ".venv/bin/python", *arguments]
        variables = {
            "PATH": f"{self.folder}/.venv/bin:{os.defpath}",
            "HOME": str(self.folder / "home"),
            "VIRTUAL_ENV": str(self.folder / ".venv"),
            "PIP_CONFIG_FILE": str(self.folder / "pip.conf"),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PDM_CHECK_UPDATE": "0",
            "UV_PYTHON_DOWNLOADS": "never",
            "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
        }
        done = subprocess.run(
            [self.programs / program, *arguments],
            cwd=self.folder,
            env=variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def installed(self):
        script = "import spidev, mixed, unknown; print(spidev.build, mixed.__version__, unknown.__version__)"
        return subprocess.check_output([self.folder / ".venv/bin/python", "-c", script], text=True).split()


def spidev(build):
    return {"files": {"spidev.py": f"build = {build!r}\n"}, "dependencies": ["mixed", "unknown"]}


@pytest.mark.parametrize(
    "client", [pytest.param(x, marks=pytest.mark.slow) if x in ("Poetry", "PDM") else x for x in INSTALLING]
)
def test_one_url_is_enough_and_a_lock_outlasts_a_rebuild(client, clients, upstream, farm, tmp_path):  # noqa: F811
    # Such an upstream gives no sizes or times, so the merged page is the least that a client may meet.
    upstream.speaks_json = False
    # The farm's wheel is the only way to install spidev, and upstream has the newest release of mixed.
    upstream.add("spidev-1.0.tar.gz", b"This can't be built.")
    upstream.add("mixed-1.0.tar.gz")
    upstream.add(make_wheel(tmp_path, "mixed", "2.0"))
    upstream.add(make_wheel(tmp_path, "mixed", "3.0"), yank="Broken")
    upstream.add(make_wheel(tmp_path, "unknown", "4.0"))
    publish(farm, "spidev", **spidev("first"))
    publish(farm, "mixed")
    with serving(farm) as site:
        index_url = f"{site.url}bookworm-x86_64/simple/"
        device = Device(tmp_path / "device", clients, client, index_url)
        device.run(device.documented_command)
        assert device.installed() == ["first", "2.0", "4.0"]
        if client in LOCKING:
            device.run(LOCKING[client])

        rebuild(farm, "spidev", **spidev("second"))
        device.wipe()
        device.run(INSTALLING[client])
        assert device.installed() == ["first", "2.0", "4.0"]

        newcomer = Device(tmp_path / "newcomer", clients, client, index_url)
        newcomer.run(newcomer.documented_command)
        assert newcomer.installed() == ["second", "2.0", "4.0"]


def test_every_installer_takes_the_farms_wheel_over_upstreams_even_at_an_old_date(
    clients,  # noqa: F811
    upstream,
    farm,
    tmp_path,
):
    native = f"{farm.settings.target().abi}-{farm.settings.target().abi}"
    theirs = make_wheel(tmp_path, "fast", tag=f"{native}-manylinux2014_x86_64", files={"theirs.py": ""})
    upstream.add(theirs, uploaded=datetime(2020, 1, 1, tzinfo=UTC))
    upstream.add("fast-1.0.tar.gz", b"This can't be built.", uploaded=datetime(2020, 3, 1, tzinfo=UTC))
    publish(farm, "fast", tag=f"{native}-linux_x86_64", files={"ours.py": ""})
    uv = [clients / "uv", "pip", "install", "--python", sys.executable, "--exclude-newer=2021-01-01"]
    with serving(farm) as site:
        ours, sdist = site.files("fast").values()
        assert ours["upload-time"] == sdist["upload-time"]
        write_export(farm, tmp_path / "export")
        index = f"--index-url={site.url}simple/"
        installers = {
            "bookworm's pip": [sys.executable, debian_pip("bookworm"), "install", index],
            "trixie's pip": [sys.executable, debian_pip("trixie"), "install", index],
            "pip": [clients / "pip", "install", index, "--uploaded-prior-to=2021-01-01"],
            "uv": [*uv, index],
            "uv on the export": [*uv, f"--index-url={tmp_path}/export/simple"],
        }
        variables = {
            "HOME": str(tmp_path),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }
        for name, command in installers.items():
            subprocess.run([*command, "--target", tmp_path / name, "fast==1.0"], env=variables, check=True)
            assert (tmp_path / name / "ours.py").exists(), name


def test_debians_pip_installs_by_hash_inside_a_devices_root(upstream, farm, environment, tmp_path):
    options = {"tag": "cp311-cp311-linux_x86_64"}
    upstream.add("SpiDev-1.0.tar.gz", b"This can't be built.")
    unknown = upstream.add(make_wheel(tmp_path, "unknown"))
    locked = publish(
        farm, "SpiDev", files={"spidev.py": "build = 'first'"}, dependencies=["unknown"], **options
    )
    publish(farm, "SpiDev", build=1, files={"spidev.py": "build = 'second'"}, **options)
    folder = tmp_path / "device"
    folder.mkdir()
    lock = f"spidev==1.0 --hash=sha256:{locked.name}\nunknown==1.0 --hash=sha256:{unknown.sha256}\n"
    (folder / "requirements.txt").write_text(lock)
    with serving(farm) as site:
        script = f"""
            export PIP_INDEX_URL={site.url}bookworm-x86_64/simple/
            show() {{ python -c 'import spidev; print(spidev.build)'; }}
            pip install --quiet --require-hashes -r requirements.txt && show
            pip install --quiet --force-reinstall --only-binary :all: spidev && show
        """
        command = [PROGRAMS / "wheelfarm-slave", "run", "--target", "bookworm-x86_64", "--folder", folder]
        done = subprocess.run(
            [*command, "--", "sh", "-c", script], env=os.environ | environment, capture_output=True, text=True
        )
    assert done.stdout.splitlines() == ["first", "second"], done.stderr
