"""Building the projects in tests/packages/broken: for real, or from the recorded logs of a real build.

    python -m tests.support.broken_projects [PROJECT ...]

builds the projects, or all that have a recording, and writes their recordings again. A replay runs the real
rules, table, search and Debian file index. Only pip and verification are replaced by what they once said.
"""

import itertools
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

from tests.support.projects import PACKAGES, order_for, project_files, write_sdist
from tests.support.slots import NATIVE, LocalFarm, make_slot
from tests.support.upstream import MockUpstream
from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.states import Reason
from wheelfarm_common.protocol.tasks import BuildTask
from wheelfarm_slave.building.attempt import Inputs
from wheelfarm_slave.pipeline import run_task
from wheelfarm_slave.repair.changes import describe
from wheelfarm_slave.repair.outcomes import BuiltWheel, Outcome
from wheelfarm_slave.repair.tries import Tries, Unverified, failure_in, failure_to_load
from wheelfarm_slave.tasks import build as build_task

RECORDINGS = PACKAGES / "recordings"
_HEADING = re.compile(r"^=== ([\w -]+) with: (.*)\n", re.MULTILINE)
_CANNOT_LOAD = "wheelfarm: cannot load "
_PACKAGES = "wheelfarm: Debian packages: "
# What every build prints, and what no rule reads.
_ROUTINE = re.compile(
    r"\s*(?:$|[~^*!]+$|File \"|raise |wheelfarm: (?!cannot load|Debian packages)|\d+ location|\* file:"
    r"|\S+-g(?:cc|\+\+) -|(?:Created|Initialized|Entered|Removed|Added|Getting|Ignoring|Looking in"
    r"|Local files|Found link|Given no|Skipping link|Link req|Processing|Running command|Preparing"
    r"|Collecting|Source in|Destination|Using pip|running|creating|writing|reading|copying|adding"
    r"|installing|removing|Copying|cwd:|full command:)\W)"
)
_TOOL_FRAMES = re.compile(
    r'^Exception information:\n(?:.*\n)*|^ +File ".*/(?:pip|setuptools)/.*\n {5,}.*\n', re.MULTILINE
)


BUILD_TOOLS = (
    *("pip", "setuptools", "wheel", "packaging", "cython", "numpy", "cmake", "six", "pybind11", "maturin"),
    *("setuptools-scm", "vcs-versioning", "setuptools-rust", "semantic-version", "typing-extensions"),
)


class Builder:
    def __init__(self, folder, upstream, *, prints_logs=True):
        self.upstream = upstream
        self.farm = LocalFarm()
        self._prints_logs = prints_logs
        self._folders = (folder / str(number) for number in itertools.count())

    def __call__(self, project, target=NATIVE, *, content=None, name="broken", extra_files=(), **fields):
        """Build a folder of tests/packages/broken, or an sdist with that content. `slot` is then its slot."""
        files = project_files("broken/base")
        files |= {name.removesuffix(".in"): text for name, text in project_files(f"broken/{project}").items()}
        files["setup.cfg"] = files["setup.cfg"].replace(b"name = broken", f"name = {name}".encode())
        folder = next(self._folders)
        sdist = write_sdist(folder, name, "1.0", files | dict(extra_files))
        if content is not None:
            sdist.write_bytes(content)
        self.upstream.add(sdist)
        self.slot = make_slot(folder, farm=self.farm)
        url = f"{self.upstream.origin}/files/{sdist.name}"
        report = run_task(BuildTask(order_for(sdist, url, self.upstream.url, target, **fields)), self.slot)
        if self._prints_logs:
            print(self.slot.log.read_text()[-20000:])
        return report


class _RecordingTries(Tries):
    def __init__(self, sections, attempt, *others):
        super().__init__(attempt, *others)
        self._log, self._sections = attempt.log, sections

    def build(self, step):
        start, change = self._log.position, step.change
        built = super().build(step)
        outcome = self.verify(built) if isinstance(built, Unverified) else built
        lines = _trimmed(self._log.read(start, self._log.position))
        if outcome.is_success and not outcome.warnings:
            ending, lines = "built", []
        elif unloadable := [line for line in lines if line.startswith(_CANNOT_LOAD)]:
            ending, lines = "unloadable", [line for line in lines if line.startswith(_PACKAGES)] + unloadable
        elif not outcome.has_run and outcome.diagnosis and not outcome.findings:
            ending, lines = f"not run {outcome.diagnosis.reason}", []
        elif outcome.has_run and not isinstance(built, Unverified) and not outcome.is_final:
            ending = "failed"
        else:
            raise SystemExit(f"Only a real build can show this outcome: {outcome}")
        self._sections.append("\n".join([f"=== {ending} with: {describe(change) or 'nothing'}", *lines, ""]))
        return outcome


class _ReplayedTries:
    def __init__(self, attempt, announce, project):
        self._announce = announce
        self._attempt, self._project, self._numbers = attempt, project, itertools.count(1)
        parts = _HEADING.split((RECORDINGS / f"{project}.txt").read_text())[1:]
        self._tries = {parts[at + 1]: (parts[at], parts[at + 2]) for at in range(0, len(parts), 3)}

    def build(self, step):
        attempt, wanted = self._attempt, describe(step.change) or "nothing"
        if step.sentence:
            self._announce(step.sentence)
        assert wanted in self._tries, (
            f"No try with {wanted} is recorded. If it is right, run: python -m {__name__} {self._project}"
        )
        ending, log = self._tries[wanted]
        attempt.log.note(f"Try {next(self._numbers)}")
        attempt.log.write(log.encode())
        if ending == "built":
            wheel = attempt.slot.workspace / "broken-1.0-py3-none-any.whl"
            wheel.touch()
            return Outcome((BuiltWheel(wheel, binaries=1),))
        if ending.startswith("not run"):
            return Outcome(diagnosis=Diagnosis(Reason(ending.split()[-1]), ending), has_run=False)
        failures = _after(_CANNOT_LOAD, log)
        members = attempt.sdist().members
        outcome = failure_to_load(failures) if failures else failure_in(log, attempt.order.project, members)
        return replace(outcome, inputs=Inputs(dict.fromkeys(" ".join(_after(_PACKAGES, log)).split(), "")))


def replay(builder, project):
    with mock.patch.object(
        build_task, "Tries", lambda attempt, _, announce: _ReplayedTries(attempt, announce, project)
    ):
        return builder(project)


def record(builder, project):
    sections = []
    with mock.patch.object(build_task, "Tries", lambda *given: _RecordingTries(sections, *given)):
        report = builder(project)
    (RECORDINGS / f"{project}.txt").write_text("".join(sections))
    print(f"{project}: {report.state} after {len(sections)} tries", flush=True)


def _after(prefix, log):
    return [line.removeprefix(prefix) for line in log.splitlines() if line.startswith(prefix)]


def _trimmed(log):
    """Without times, routine lines, versions of Debian packages and the names of temporary folders."""
    text = _TOOL_FRAMES.sub("", re.sub(r"(?m)^\S+ ", "", log))
    text = re.sub(r"(/pip-[a-z-]+-|/tmp/tmp|/\.tmp-|/broken_)\w{8,}", r"\1x", text)
    lines = [line.rstrip()[:400] for line in text.splitlines() if not _ROUTINE.match(line)]
    return [re.sub(r"=\S+", "", line) if line.startswith(_PACKAGES) else line for line in lines]


def main():
    with MockUpstream() as upstream, tempfile.TemporaryDirectory() as folder:
        upstream.pass_through(*BUILD_TOOLS)
        builder = Builder(Path(folder), upstream, prints_logs=False)
        for project in sys.argv[1:] or sorted(path.stem for path in RECORDINGS.iterdir()):
            record(builder, project)


if __name__ == "__main__":
    main()
