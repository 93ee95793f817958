"""Building a source: fetch, build, verify, repair, repeat."""

import functools
import hashlib
import shutil
from collections.abc import Callable

from wheelfarm_common.diagnosis.findings import explain
from wheelfarm_common.diagnosis.logs import verdict_note
from wheelfarm_common.model.builds import BuildReport, WheelFile
from wheelfarm_common.model.states import State
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.errors import BuildError
from wheelfarm_slave.building.slot import Slot
from wheelfarm_slave.repair.changes import Change, whole_recipe
from wheelfarm_slave.repair.outcomes import BuiltWheel, Outcome, diagnose_error
from wheelfarm_slave.repair.planning import Plan
from wheelfarm_slave.repair.search import Step
from wheelfarm_slave.repair.tries import Tries, Unverified
from wheelfarm_slave.sandbox.host_programs import writing_to
from wheelfarm_slave.verify.inventory import take_inventory


def build_source(attempt: Attempt, announce: Callable[[str], None]) -> BuildReport:
    return _report(_best_try(attempt, announce), attempt)


def _best_try(attempt: Attempt, announce: Callable[[str], None]) -> Step:
    """Fetch the sdist. Then build, verify and repair, until a wheel is good or no repair is left."""
    try:
        source = attempt.sdist()
    except BuildError as error:
        return Step(Change.from_recipe(attempt.order.learned), Outcome(diagnosis=diagnose_error(error)))
    plan = Plan(attempt, source)
    tries, search = Tries(attempt, plan), plan.search(announce)
    while search.next_try is not None:
        built = tries.build(search.next_try)
        outcome = tries.verify(built) if isinstance(built, Unverified) else built
        search.record(outcome)
    return search.best


def _report(step: Step, attempt: Attempt) -> BuildReport:
    outcome, note = step.outcome, attempt.log.note
    report = functools.partial(
        BuildReport,
        learned=step.change.to_recipe(),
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
        inventory = take_inventory(wheels, whole_recipe(attempt.order, step.change), attempt)
        return report(State.BUILT, inventory=inventory, wheels=wheels, warnings=outcome.warnings)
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
