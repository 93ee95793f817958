"""Makes a release's fixtures: python -m tests.compatibility.record CHECKOUT

CHECKOUT is a clone at the released commit, after `make install`. Its own commands fill a home.
"""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import requests

from tests.compatibility.observations import PROJECTS, TARGET, Installation, answers, fill_upstream, offered
from tests.support.slots import shared_cache
from tests.support.upstream import MockUpstream
from tests.support.wheels import make_wheel
from wheelfarm_master.db.cluster import USER, PrivateCluster
from wheelfarm_master.db.server_programs import newest_programs

RELEASES = Path(__file__).with_name("releases")
_SETTINGS = f'default_target = "{TARGET}"\nexport_dir = "export"\npoll_interval = 86400\n'
_RECIPE = 'timeout = 900\n\n[[when]]\nversions = "<2"\nenvironment = { WHEELFARM_LAST_FLAGS = "-O1" }\n'


def write_project(folder):
    """An own source whose name and version only its backend knows."""
    folder.mkdir()
    (folder / "setup.py").write_text("from setuptools import setup\nsetup(name='own', version='1.0')\n")
    (folder / "own.py").touch()
    return folder


def use(farm, home, scratch):
    """Leave something in every table, and a job in every lasting state."""
    (home / "recipes").mkdir(parents=True)
    (home / "wheelfarm.toml").write_text(_SETTINGS)
    farm.run("build", "plain", "linked", "broken", "yanked", "removed", "supplied", statuses=(1,))
    (home / "recipes/Linked.toml").write_text(_RECIPE)
    farm.run("requeue", "linked", "--wait")
    farm.run("build", "examined", "fallback", write_project(scratch / "own"))
    farm.run("add", "skipped", "pending")
    farm.run("skip", "skipped", "--reason", "not wanted")
    farm.run("yank", "yanked", "--reason", "it hangs")
    farm.run("remove", "removed", "--yes")
    farm.run("import", make_wheel(scratch, "imported", "1.0"))
    farm.run("private", "reserved")
    (home / "pi-1.token").write_text(farm.run("token", "add", "pi-1"))
    farm.run("watch", "plain")
    farm.run("enroll", "pi-1", "--master", "127.0.0.1:5555", "--out", home / "pi-1.toml")
    with farm.serving() as site:
        [file] = (
            requests.get(f"{site}/project/plain/json", timeout=60).json()["releases"]["1.0"]["files"].values()
        )
        requests.get(file["file_url"], timeout=60).raise_for_status()
    farm.run("export", home / "export")
    for log in home.glob("logs/*/*.log"):
        # pip names its default index, which it does not use here. A log must keep its length.
        log.write_bytes(
            re.sub(rb"(?<=Ignoring indexes: )\S+", lambda url: b"-" * len(url[0]), log.read_bytes())
        )


def pack_home(home, archive):
    """The database goes as a dump, which is small and suits any version of PostgreSQL."""
    with PrivateCluster(home) as cluster:
        dump = [
            newest_programs() / "pg_dump",
            "-h",
            cluster.host,
            "-U",
            USER,
            "--no-owner",
            "--inserts",
            "postgres",
        ]
        lines = subprocess.check_output(dump, text=True).splitlines(keepends=True)
    (home / "database.sql").write_text("".join(line for line in lines if not line.startswith("\\")))
    shutil.rmtree(home / "postgres")
    with tarfile.open(archive, "w:xz") as packed:
        packed.add(home, ".")


def main(checkout):
    git = ["git", "-C", checkout]
    folder = RELEASES / subprocess.check_output([*git, "rev-parse", "--short=7", "HEAD"], text=True).strip()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, MockUpstream() as upstream:
        home = Path(scratch, "home")
        variables = {"HOME": home, "UPSTREAM": upstream.url, "CACHE": shared_cache()}
        farm = Installation(checkout / ".venv/bin", {f"WHEELFARM_{k}": str(v) for k, v in variables.items()})
        fill_upstream(upstream, scratch)
        use(farm, home, Path(scratch))
        pack_home(shutil.copytree(home, Path(scratch, "copy")), folder / "home.tar.xz")
        observed = {"offered": offered(checkout), "answers": answers(farm, PROJECTS)}
    lines = ",\n".join(
        f"{json.dumps(part)}: {{\n"
        + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in items.items())
        + "}"
        for part, items in observed.items()
    )
    (folder / "observed.json").write_text(f"{{{lines}}}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
