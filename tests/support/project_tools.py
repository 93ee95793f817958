"""Having uv, Poetry, PDM, pipenv and setuptools install the projects of tool_cases/cases.toml.

Run as a module, it writes their choices and lock files to recorded.json: for all cases, or for those named.
"""

import json
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.support.clients import install_clients
from tests.support.upstream import MockUpstream
from tests.support.wheels import make_wheel

FOLDER = Path(__file__).with_name("tool_cases")
CASES = tomllib.loads((FOLDER / "cases.toml").read_text())
RELEASES = CASES.pop("releases")
INDEX = "https://index.example"
LOCKS = ("uv.lock", "pylock.toml", "requirements.txt", "poetry.lock", "pdm.lock", "Pipfile.lock")

_SOURCES = {
    "poetry": ("pyproject.toml", '[[tool.poetry.source]]\nname = "mirror"\nurl = "{}/simple"\n'),
    "pdm": ("pyproject.toml", '[[tool.pdm.source]]\nname = "pypi"\nurl = "{}/simple"\n'),
    "pipenv": ("Pipfile", '[[source]]\nname = "mirror"\nurl = "{}/simple"\nverify_ssl = false\n'),
}


def recorded():
    return json.loads((FOLDER / "recorded.json").read_text())


def write_case(name, folder, index=INDEX, repository="/repository"):
    """Write a case's project into the folder, and return the path of its main file."""
    case = CASES[name]
    files = dict(case["files"])
    if source := _SOURCES.get(case["tool"]):
        files[source[0]] += source[1].format(index)
    for filename, text in files.items():
        (folder / filename).write_text(text.replace("file:///repository", f"file://{repository}"))
    _write_project(folder / "lib")
    return folder / next(iter(files))


def _write_project(folder):
    folder.mkdir(parents=True)
    (folder / "pyproject.toml").write_text(f'[project]\nname = "{folder.name}"\nversion = "1.0"\n')


def _commands(case):
    extras, groups = case.get("extras", []), case.get("groups", [])
    chosen = [*(f"--extra={name}" for name in extras), *(f"--group={name}" for name in groups)]
    uv_choice = ["--no-default-groups", *chosen]
    categories = " ".join(["packages", *(name.replace("dev", "dev-packages") for name in groups)])
    return {
        "uv": [
            ["uv", "sync", "--no-install-project", *uv_choice],
            ["uv", "export", "--no-emit-project", "--no-header", "-o", "pylock.toml", *uv_choice],
            ["uv", "export", "--no-emit-project", "--no-header", "-o", "requirements.txt", *uv_choice],
        ],
        "poetry": [
            ["poetry", "install", "--no-root", f"--only={','.join(['main', *groups])}"]
            + [f"--extras={name}" for name in extras]
        ],
        "pdm": [
            ["pdm", "lock", "--group=:all", "--dev"],
            ["pdm", "sync", "--no-self", *([f"--group={name}" for name in extras + groups] or ["--prod"])],
        ],
        "pipenv": [["pipenv", "lock"], ["pipenv", "sync", "--categories", categories]],
        "setuptools": [["uv", "pip", "install", "-r", "setup.cfg", *chosen]],
    }[case["tool"]]


def run_tool(name, upstream, folder, programs):
    """What the case's tool installs from the mock, and the lock files that it writes."""
    project, repository = folder / "app", folder / "repository"
    project.mkdir(parents=True)
    write_case(name, project, upstream.origin, repository)
    _write_project(repository / "pinned")
    environment = os.environ | {
        "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
        "HOME": str(folder),
        "VIRTUAL_ENV": str(project / ".venv"),
        "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
        "PDM_CHECK_UPDATE": "false",
        **dict.fromkeys(("UV_DEFAULT_INDEX", "PIP_INDEX_URL"), upstream.url),
        **dict.fromkeys(("PIP_FIND_LINKS", "PIP_CONSTRAINT", "PIP_EXTRA_INDEX_URL"), ""),
        **dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2024-01-01T00:00Z"),
    }
    # PDM takes no file URL for a repository.
    (folder / ".gitconfig").write_text(f'[url "file://{folder}/"]\ninsteadOf = https://code.example/\n')
    git = ["git", "-C", repository, "-c", "user.name=tests", "-c", "user.email=tests@code.example"]
    commands = [[*git, "init"], [*git, "add", "."], [*git, "commit", "-m", "Start"], [*git, "tag", "v1"]]
    commands.append([sys.executable, "-m", "venv", "--without-pip", ".venv"])
    for command in commands + _commands(CASES[name]):
        done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{name}: {command}\n{done.stdout}\n{done.stderr}"
    installed = (path.stem.rpartition("-") for path in project.glob(".venv/lib/*/site-packages/*.dist-info"))
    locks = {path.name: path.read_text() for path in project.iterdir() if path.name in LOCKS}
    return {
        "installed": sorted(f"{each.replace('_', '-')}=={version}" for each, _, version in installed),
        "locks": {
            lock: text.replace(upstream.origin, INDEX).replace(str(folder), "").splitlines()
            for lock, text in sorted(locks.items())
        },
    }


def publish_releases(upstream, folder):
    upstream.pass_through("setuptools", "wheel", "packaging")
    for release, needs in RELEASES.items():
        name, version = release.split()
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", "Provides-Extra: proxy"]
        metadata = "".join(f"{line}\n" for line in [*lines, *(f"Requires-Dist: {need}" for need in needs)])
        upstream.add(make_wheel(folder, name, version, metadata=metadata))


def main():
    results = recorded() if sys.argv[1:] else {}
    with tempfile.TemporaryDirectory() as scratch, MockUpstream() as upstream:
        publish_releases(upstream, Path(scratch, "wheels"))
        # The suite never runs pipenv, so it is not among the clients. Put it on PATH.
        for name in sys.argv[1:] or CASES:
            results[name] = run_tool(name, upstream, Path(scratch, name), [install_clients()])
            print(name, *results[name]["installed"], flush=True)
            (FOLDER / "recorded.json").write_text(json.dumps(results, indent=0, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
