"""The share of real releases whose wheels are whole: they do their job on a device, with no recipe.

    python -m benchmarks.essentials [--target T] [--force] [--logs FOLDER] [--home DIR] [GROUP | PROJECT ...]

It starts with an empty home, and keeps only the cache of build roots. Each entry of essentials.toml is
built, installed from the farm's index into a root that has only the Debian packages that the farm named,
and checked. `--sample` takes the random releases of sample.toml instead, and runs their own tests too.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.figures import show
from tests.support.commands import free_port
from wheelfarm_master.config.loading import load_settings

GOAL = 0.95
ONLY_WHEN_NAMED = "large"
NEVER_FORCED = "wrappers"
"""That group is about upstream's own wheels, and some of its projects have no sdist."""
SAMPLE = "sample"
SAMPLE_LIMITS = {"WHEELFARM_BUILD_TIMEOUT": "600", "WHEELFARM_TEST_TIMEOUT": "60"}


@dataclass(frozen=True)
class Entry:
    group: str
    spec: str
    check: str
    force: bool
    companions: tuple[str, ...]

    @property
    def project(self):
        return canonicalize_name(Requirement(self.spec).name)


def listed_entries(name="essentials"):
    for group, entries in tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text()).items():
        for spec, given in entries.items():
            fields = {"check": given} if isinstance(given, str) else given
            yield Entry(
                group, spec, fields["check"], fields.get("force", False), tuple(fields.get("with", ()))
            )


class Farm:
    def __init__(self, home, target, limits=()):
        settings = load_settings()
        self.variables = {name: x for name, x in os.environ.items() if not name.startswith("WHEELFARM_")} | {
            "WHEELFARM_HOME": str(home),
            "WHEELFARM_CACHE": str(settings.cache),
            "WHEELFARM_UPSTREAM": settings.upstream,
            "WHEELFARM_DEFAULT_TARGET": target,
            "WHEELFARM_LISTEN": f"127.0.0.1:{free_port()}",
            **dict(limits),
        }

    def run(self, *arguments):
        command = [sys.executable, "-m", "wheelfarm_master", *arguments]
        return subprocess.run(command, env=self.variables, capture_output=True, text=True)


def measure(entry, farm, *, force, logs):
    """Prints a line. Gives whether the check passed, whether the farm had said so, and whether tests ran."""
    started = time.monotonic()
    is_forced = entry.force or (force and entry.group != NEVER_FORCED)
    options = ["--force"] if is_forced else []
    if entry.group == SAMPLE:
        options = ["--force", "--test"]
    built = farm.run("build", entry.spec, "--json", *options)
    rows = json.loads(built.stdout or "[]")
    row = next((each for each in rows if canonicalize_name(each["name"]) == entry.project), None)
    if row is None:
        sys.exit(f"The farm gave no result for {entry.spec}:\n{built.stderr}")
    pinned = f"{entry.project}=={row['version']}"
    notes = [*row["warnings"], *(f"runs with {name}" for name in row["runtime_packages"])]
    if tests := row["tests"]:
        notes.append(f"its tests: {json.dumps(tests)}")
    if logs and row["state"] != "upstream":
        (logs / f"{entry.project}.log").write_text(farm.run("log", pinned).stdout)
    passed = is_installable = row["state"] in ("built", "upstream")
    if is_installable:
        checked = farm.run("try", pinned, *entry.companions, "--", "python", "-c", entry.check)
        if not (passed := checked.returncode == 0):
            notes.insert(0, " ".join((checked.stdout + checked.stderr).splitlines()[-3:]))
    else:
        notes.insert(0, str(row["reason"]))
    verdict = "passes" if passed else "FAILS"
    print(f"{pinned:32} {row['state']:8} {verdict:6} {time.monotonic() - started:5.0f} s  {'; '.join(notes)}")
    return passed, is_installable and not row["warnings"], bool(tests and tests["passed"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="GROUP | PROJECT")
    parser.add_argument("--target", default="bookworm-armv7l")
    parser.add_argument("--force", action="store_true", help="build even where upstream has a wheel")
    parser.add_argument("--logs", type=Path, help="a folder to keep each build's log in")
    parser.add_argument("--home", type=Path, help="keep the farm here, to go on with it in a later run")
    parser.add_argument("--sample", action="store_true", help="take the releases of sample.toml")
    arguments = parser.parse_args()
    listing = SAMPLE if arguments.sample else "essentials"
    entries, names = list(listed_entries(listing)), list(map(canonicalize_name, arguments.names))
    if unknown := set(names) - {name for each in entries for name in (each.group, each.project)}:
        parser.error(f"{listing}.toml has no group or project {min(unknown)}")
    named = [each for name in names for each in entries if name in (each.group, each.project)]
    chosen = list(dict.fromkeys(named)) or [each for each in entries if each.group != ONLY_WHEN_NAMED]
    if arguments.logs:
        arguments.logs.mkdir(parents=True, exist_ok=True)
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as home:
        farm = Farm(arguments.home or home, arguments.target, SAMPLE_LIMITS if arguments.sample else {})
        results = [measure(each, farm, force=arguments.force, logs=arguments.logs) for each in chosen]
    total, whole = len(results), sum(passed for passed, _, _ in results)
    silent = sum(was_promised and not passed for passed, was_promised, _ in results)
    warned = sum(passed and not was_promised for passed, was_promised, _ in results)
    show("releases that pass their check", f"{whole} of {total}", f"goal {GOAL:.0%}", whole >= GOAL * total)
    show("releases that fail it with no warning", str(silent), "goal 0", silent == 0)
    show("releases that pass it with a warning", str(warned), "each warning should name a real gap")
    if arguments.sample:
        tested = sum(has_run for _, _, has_run in results)
        show("releases whose own tests ran", f"{tested} of {total}", "goal 2 in 3", 3 * tested >= 2 * total)


if __name__ == "__main__":
    main()
