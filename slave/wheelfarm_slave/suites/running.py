"""Installing a wheel with what its tests need, and running those in the sandbox."""

import json
import math
import secrets
import sys
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from wheelfarm_common.model.frozen import frozen
from wheelfarm_slave.building.installation import install_wheel
from wheelfarm_slave.building.source import Source
from wheelfarm_slave.debian.packaging import debian_packaging
from wheelfarm_slave.sandbox import runner
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.limits import SandboxLimits
from wheelfarm_slave.sandbox.root import ENVIRONMENT, Root
from wheelfarm_slave.suites.finding import Suite
from wheelfarm_slave.suites.outcomes import Outcome, Run
from wheelfarm_slave.verify.facts import comes_from
from wheelfarm_slave.verify.installation import Installation
from wheelfarm_slave.verify.observe import LinesWith

_SHARE_OF_ONE_TEST = 0.2
"""Of the time limit. So a slow first test, as in tinyalign 0.2.2, leaves time for the others."""
_PLAN = "/opt/tests.json"
_SCRIPT = Mount(Path(__file__).with_name("run_tests.py"), "/opt/run_tests.py")
_DEBIANS_MODULES = "/usr/lib/python3/dist-packages"


@frozen
class TestBed:
    """A root with the wheel installed."""

    root: Root
    site: str
    installed: tuple[str, ...]
    """The wheel's top-level folders and files."""
    debian_packages: tuple[str, ...]
    """Those that stand in for test dependencies with no wheel."""


def from_debian(suite: Suite, installation: Installation, own_modules: Collection[str]) -> list[str]:
    """Debian's packages of what the tests import and no wheel brings, if the project or Debian names it."""
    roots = installation.roots
    if roots.target.python_archive:
        return []
    outside = {"pytest", *suite.imports} - sys.stdlib_module_names - set(own_modules)
    lacking = [name for name in outside if not comes_from(name, installation.installed.versions)]
    if not lacking:
        return []
    packaging = debian_packaging(roots, installation.project)
    named = [f"python3-{project}" for project in sorted(installation.dependencies.absent)]
    named += packaging.python_build_depends if packaging else ()
    useful = [x for x in named if any(comes_from(name, [x.removeprefix("python3-")]) for name in lacking)]
    return [package for package in dict.fromkeys(useful) if roots.has_package(package)]


def install(wheel: Path, installation: Installation) -> tuple[str, ...]:
    """As pip would, with its scripts. Returns its top-level folders and files."""
    install_wheel(wheel, installation.layer, ENVIRONMENT, installation.roots.target)
    installation.roots.byte_compile(installation.layer, installation.site)
    return tuple(sorted(path.name for path in installation.folder.iterdir() if path.name != "__pycache__"))


def run_suite(
    suite: Suite, source: Source, bed: TestBed, limits: SandboxLimits, scratch: Path, only: Sequence[str] = ()
) -> Run:
    """Offline, and until the limit of time. `only` names the tests to run, if not all."""
    marker, plan = secrets.token_hex(8), scratch / "tests.json"
    fields = {
        "marker": marker,
        "archive": f"/sdist/{source.path.name}",
        "top": source.top,
        "site": bed.site,
        # A wheel may bring a top-level `tests` by mistake, and without its data.
        "installed": [name for name in bed.installed if name not in suite.paths],
        "paths": suite.paths,
        "only": only,
        "last_on_path": [_DEBIANS_MODULES] if bed.debian_packages else [],
        "seconds_each": (limits.seconds or math.inf) * _SHARE_OF_ONE_TEST,
    }
    plan.write_text(json.dumps(fields))
    results, errors = LinesWith(marker.encode()), LinesWith(b"Error", b"ERROR", b"error")

    def read(data: bytes) -> None:
        results.write(data)
        errors.write(data)

    ended = runner.run(
        bed.root,
        [f"{ENVIRONMENT}/bin/python", "-I", _SCRIPT.destination, _PLAN],
        output=read,
        mounts=[_SCRIPT, Mount(plan, _PLAN), Mount(source.path.parent, "/sdist")],
        directory="/tmp",
        limits=limits,
        scratch=scratch,
    )
    run = read_results(line.removeprefix(marker) for line in results.lines)
    last_words = [line for line in errors.lines if marker not in line][-1:]
    if ended.exceeded:
        # The file that was being imported is not to blame for the limit.
        run = replace(run, outcomes=_without_last_import(run))
        last_words = [f"they passed the limit of {ended.exceeded}"]
    return replace(
        run, last_words="".join(last_words) or f"pytest ended with exit status {ended.exit_status}"
    )


def read_results(lines: Iterable[str]) -> Run:
    """A later line about a test replaces an earlier one. The project's code can write such lines too."""
    outcomes, details = {}, {}
    for line in lines:
        with suppress(ValueError, TypeError, RecursionError):
            name, outcome, detail = map(str, json.loads(line))
            outcomes[name], details[name] = Outcome(outcome), detail
    return Run(outcomes, details)


def _without_last_import(run: Run) -> dict[str, Outcome]:
    last = next(reversed(list(run.outcomes)), "")
    is_unfinished = last.endswith(".py") and run.outcomes[last] is Outcome.FAILED
    return {**run.outcomes, last: Outcome.PENDING} if is_unfinished else dict(run.outcomes)
