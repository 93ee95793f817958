"""The how-to for an application's life, as it is written, with the real Glances on this machine's target."""

import os
import re
import subprocess

import pytest

from tests.support.advisories import fixed_in, write_feed
from tests.support.commands import PROGRAMS
from tests.support.manual import DOCS, commands_in
from tests.support.slots import NATIVE

PAGE = "application.md"


def as_native(text):
    return text.replace("armv7l", NATIVE.architecture)


def sessions():
    """Each command of the page's console blocks, with the lines that it is shown to print."""
    for block in re.findall(r"```console\n(.*?)```", (DOCS / PAGE).read_text(), re.DOTALL):
        for session in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, *shown = session.splitlines()
            yield command, [line for line in shown if line != "…"]


@pytest.mark.slow
def test_an_application_goes_from_its_requirements_to_a_mended_export(upstream, environment, tmp_path):
    upstream.pass_through(
        "pip", "setuptools", "wheel", "glances", "psutil", "defusedxml", "future", "packaging"
    )
    advisory = fixed_in("PYSEC-2019-41", "psutil", "5.6.6", aliases=["CVE-2019-18874"])
    variables = os.environ | environment | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    (folder := tmp_path / "application").mkdir()
    write_feed(folder / "osv.zip", advisory)

    def run(*command):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(command, cwd=folder, env=variables, **options)

    statuses = []
    for command, shown in sessions():
        done = run("sh", "-c", command)
        statuses.append(done.returncode)
        for line in shown:
            # The newer releases that `outdated` lists depend on the date and the target.
            expected = as_native(re.sub(r"(?<=armv7l)  .*|  +pinned .*", "", line))
            assert expected in done.stdout, done.stdout
    assert statuses == [0, 0, 0, 1, 0, 0, 0, 0, 0]

    install = commands_in(PAGE, "Ship it").replace("https://static.example/glances", "file://$PWD/site")
    script = f"{as_native(install)}python -c 'import psutil; print(psutil.__version__)'"
    device = ["wheelfarm-slave", "run", "--target", NATIVE.name, "--folder", folder]
    installed = run(*device, "--", "sh", "-ec", script)
    assert installed.stdout.endswith("5.6.7\n"), installed.stdout
