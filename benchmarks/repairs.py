"""The share of real releases that build with no recipe: bare, and with the slave's own repairs.

    python -m benchmarks.repairs [--target T] [--logs FOLDER] [--group G] [NAME==VERSION ...]

With no releases named, it builds each group in repairs.toml. It asks upstream for those projects and their
build requirements only. A build requirement that has no wheel is built first, as a farm would.
"""

import argparse
import re
import shutil
import ssl
import tempfile
import time
import tomllib
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import requests
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version
from pypi_simple import PyPISimple

from benchmarks.figures import show
from tests.support.slots import LocalFarm, make_slot
from wheelfarm_common.model.builds import BuildOrder, Sdist
from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import BUILT_IN_TARGETS
from wheelfarm_common.protocol.tasks import BuildTask
from wheelfarm_master.config.loading import load_settings
from wheelfarm_slave.pipeline import run_task
from wheelfarm_slave.repair.changes import describe


class Run:
    def __init__(self, target, folder, logs):
        self.target, self.folder, self.logs = target, folder, logs
        self.settings = load_settings()
        self.farm = LocalFarm()
        self.runs = []
        """The seconds of each run of pip in the last attempt."""
        session = requests.Session()
        session.verify = ssl.get_default_verify_paths().cafile or True
        self.index = PyPISimple(self.settings.upstream, session=session)

    def order(self, spec):
        """An order for the newest release that matches, and whether upstream has a wheel of it."""
        wanted = Requirement(spec)
        files = self.index.get_project_page(wanted.name).packages
        files = [each for each in files if each.version and self.target.allows_python(each.requires_python)]
        versions = wanted.specifier.filter(each.version for each in files if each.package_type == "sdist")
        version = max(versions, key=Version)
        files = [each for each in files if each.version == version]
        sdist = next(each for each in files if each.package_type == "sdist")
        wheels = [parse_wheel_filename(each.filename)[3] for each in files if each.package_type == "wheel"]
        order = BuildOrder(
            canonicalize_name(wanted.name),
            version,
            self.target,
            Sdist(sdist.filename, sdist.url, sdist.digests),
            self.settings.upstream,
            released=int(sdist.upload_time.timestamp()) if sdist.upload_time else None,
        )
        return order, any(self.target.rank(tags) is not None for tags in wheels)

    def build(self, order, waiting=()):
        """The final report, and the repairs of every attempt."""
        repairs = ()
        while True:
            slot = make_slot(
                Path(tempfile.mkdtemp(dir=self.folder)), cache=self.settings.cache, farm=self.farm
            )
            report = run_task(BuildTask(order), slot)
            repairs += report.repairs
            self.runs = pip_seconds(slot.log.read_text(errors="replace"))
            shutil.rmtree(slot.workspace, ignore_errors=True)
            if self.logs:
                shutil.copy(slot.log, self.logs / f"{order.project}-{order.version}.log")
            for wheel in report.wheels:
                self.farm.publish(slot.output / wheel.filename, wheel.runtime_packages)
            if report.state is not State.WAITING:
                return report, repairs
            refused = dict(order.refused_requirements)
            for need in report.needs:
                if need in waiting or not self.build(self.order(need)[0], (*waiting, need))[0].wheels:
                    refused[need] = "it did not build"
            waiting = (*waiting, *report.needs)
            order = replace(order, learned=report.learned, refused_requirements=refused)

    def measure(self, spec):
        """Build a release and print a line on it. Gives `bare`, `repaired` or `failed`."""
        started = time.monotonic()
        order, has_wheel = self.order(spec)
        report, repairs = self.build(order)
        if report.diagnosis:
            result, notes = "failed", [f"{report.diagnosis.reason}: {report.diagnosis.summary}"]
            if self.runs:
                ratio = sum(self.runs) / max(self.runs)
                show(f"{spec}: all tries over the longest", f"{ratio:.2f}x", "goal 1.5x", ratio <= 1.5)
        else:
            result = "repaired" if repairs and report.learned else "bare"
            notes = [describe(report.learned), *report.warnings]
            notes += [f"runs with {name}" for name in report.wheels[0].runtime_packages]
        notes += ["upstream has a wheel"] if has_wheel else []
        seconds = time.monotonic() - started
        print(f"{spec:28} {result:8} {len(repairs) + 1:2} tries {seconds:4.0f} s ", end=" ")
        print("; ".join(filter(None, notes)), flush=True)
        return result


def pip_seconds(log):
    """From each of the farm's lines that starts pip, to its next line."""
    notes = re.findall(r"^(\S+) wheelfarm: (running: pip)?", log, re.MULTILINE)
    times = [datetime.fromisoformat(stamp).timestamp() for stamp, _ in notes]
    return [end - start for (_, is_pip), start, end in zip(notes, times, times[1:], strict=False) if is_pip]


def print_shares(group, results):
    total, bare = len(results), results.count("bare")
    built = bare + results.count("repaired")
    show(f"{group} releases built bare", f"{bare} of {total}", f"{bare / total:.0%}, the baseline")
    show(
        f"{group} releases built with repairs",
        f"{built} of {total}",
        f"{built / total:.0%}, goal 95%",
        built >= 0.95 * total,
    )


def listed_groups():
    groups = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    return {name: [spec for specs in kinds.values() for spec in specs] for name, kinds in groups.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("releases", nargs="*", metavar="NAME==VERSION")
    parser.add_argument("--target", choices=BUILT_IN_TARGETS, default="bookworm-armv7l")
    parser.add_argument("--logs", type=Path, help="a folder to keep each build's log in")
    groups = listed_groups()
    parser.add_argument("--group", choices=groups, help="build only this group")
    arguments = parser.parse_args()
    if arguments.releases:
        groups = {"named": arguments.releases}
    elif arguments.group:
        groups = {arguments.group: groups[arguments.group]}
    if arguments.logs:
        arguments.logs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        run = Run(BUILT_IN_TARGETS[arguments.target], folder, arguments.logs)
        for group, specs in groups.items():
            print_shares(group, [run.measure(spec) for spec in specs])


if __name__ == "__main__":
    main()
