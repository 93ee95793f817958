"""The slave's one entry for building: an order goes in, and a report comes out."""

import functools
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from wheelfarm_common.diagnosis.findings import explain
from wheelfarm_common.diagnosis.logs import verdict_note
from wheelfarm_common.model.builds import BuildOrder, BuildReport, WheelFile
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import State
from wheelfarm_common.model.text import one_line
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.downloads import Downloads
from wheelfarm_slave.building.errors import BuildError
from wheelfarm_slave.building.slot import Slot
from wheelfarm_slave.building.source import keep_sdist
from wheelfarm_slave.repair.changes import Repair
from wheelfarm_slave.repair.debian import Suppliers
from wheelfarm_slave.repair.knowledge import knowledge
from wheelfarm_slave.repair.obstacles import diagnose_error
from wheelfarm_slave.repair.outcome import BuiltWheel, Outcome
from wheelfarm_slave.repair.proposals import propose
from wheelfarm_slave.repair.search import Search, Step
from wheelfarm_slave.repair.tries import Tries
from wheelfarm_slave.roots.contents import FileIndex
from wheelfarm_slave.sandbox.host_programs import writing_to

_INSTRUCTIONS = re.compile(
    r"(?:README|INSTALL|BUILD)[\w.]*|PKG-INFO|setup\.py|\w+/(?:__init__|core|_?(?:lib|ffi)\w*)\.py",
    re.IGNORECASE,
)
_RUST_BACKEND = re.compile(r"\s*(?:maturin|setuptools[-_.]rust)(?![\w.-])", re.IGNORECASE)


def build(order: BuildOrder, slot: Slot) -> BuildReport:
    """Build, repair and verify. Raises only MachineError, for which no package is to blame."""
    with writing_to(slot.workspace), Attempt(order, slot) as attempt:
        repairs: list[str] = []

        def announce(sentence: str) -> None:
            repairs.append(one_line(sentence))
            attempt.log.note(repairs[-1])
            slot.farm.progress("repairing")

        suppliers = Suppliers(FileIndex(attempt.roots), order.target.machine.triplet)
        instructions = functools.cache(functools.partial(_instructions, attempt))

        def worthwhile(outcome: Outcome) -> Iterator[Repair]:
            for repair in propose(outcome, suppliers, instructions):
                if not _is_met(repair.change, outcome, attempt):
                    yield repair

        search = Search(Tries(attempt).run, worthwhile, announce)
        try:
            foreseen = _foresee(attempt)
        except BuildError as error:
            step = Step(order.learned, Outcome(diagnosis=diagnose_error(error)))
        else:
            step = search.find(order.learned, foreseen)
        return replace(_report(step, attempt), repairs=tuple(repairs), timings=dict(attempt.timings))


def _is_met(change: Recipe, outcome: Outcome, attempt: Attempt) -> bool:
    """Whether a change only names Debian packages that the failed try had already."""
    if change != Recipe(debian_packages=change.debian_packages):
        return False
    added = {pin.partition("=")[0] for pin in outcome.debian_packages}
    return set(change.debian_packages) <= added | attempt.roots.build().packages.keys()


def _foresee(attempt: Attempt) -> Recipe:
    """What the sdist plainly needs. A Rust backend that finds no toolchain would try to download one."""
    if not any(_RUST_BACKEND.match(requirement) for requirement in attempt.sdist().build_system.requires):
        return Recipe()
    toolchains = knowledge().remedies["missing-rust"]
    return next((each for each in toolchains if attempt.roots.apt.has(each.debian_packages[0])), Recipe())


def _instructions(attempt: Attempt) -> str:
    source = attempt.sdist()
    members = [member for member in source.members if _INSTRUCTIONS.fullmatch(member)]
    members = sorted(members, key=lambda member: member.count("/"))[:10]
    return "\n".join((source.read(member) or b"").decode(errors="replace") for member in members)


def _report(step: Step, attempt: Attempt) -> BuildReport:
    outcome, note = step.outcome, attempt.log.note
    report = functools.partial(
        BuildReport,
        learned=step.recipe,
        build_requirements=outcome.build_requirements,
        debian_packages=outcome.debian_packages,
    )
    if outcome.wheels:
        wheels = tuple(_deliver(wheel, attempt.slot) for wheel in outcome.wheels)
        for warning in outcome.warnings:
            note(f"warning: {warning}")
        for wheel in wheels:
            needs = (
                f", which needs: apt install {' '.join(wheel.runtime_packages)}"
                if wheel.runtime_packages
                else ""
            )
            note(f"Built {wheel.filename}{needs}")
        return report(State.BUILT, wheels=wheels, warnings=outcome.warnings)
    if outcome.needs and outcome.diagnosis is None:
        note(f"Waiting for the farm to build {', '.join(outcome.needs)}")
        return report(State.WAITING, needs=outcome.needs)
    diagnosis = outcome.diagnosis or explain(outcome.findings)
    note(verdict_note(diagnosis))
    return report(State.FAILED, diagnosis=diagnosis)


def _deliver(wheel: BuiltWheel, slot: Slot) -> WheelFile:
    destination = slot.output / wheel.path.name
    with writing_to(slot.output):
        shutil.move(wheel.path, destination)
    with destination.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    size = destination.stat().st_size
    return WheelFile(destination.name, sha256, size, wheel.runtime_packages, wheel.requires_python)


def prefetch(order: BuildOrder, slot: Slot) -> None:
    """Put the order's sdist, root, layers and environment in the cache. No code of the package runs.

    It writes in the slot's workspace but not in its log. A failure is left for the attempt to report.
    """
    with (
        suppress(FarmError),
        Attempt(order, replace(slot, log=Path(os.devnull))) as attempt,
        closing(Downloads(order.upstream)) as downloads,
    ):
        keep_sdist(order, downloads, attempt.roots.cache)
        attempt.prepare(order.learned | order.recipe)
