"""Building a source: fetch, build, verify, repair, repeat."""

import functools
import shutil
from collections.abc import Callable
from dataclasses import replace

from wheelfarm_common.diagnosis.findings import explain
from wheelfarm_common.diagnosis.logs import verdict_note
from wheelfarm_common.model.builds import BuildReport, WheelFile
from wheelfarm_common.model.inventory import Inventory
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.errors import BuildError
from wheelfarm_slave.building.slot import Slot
from wheelfarm_slave.repair.changes import whole_recipe
from wheelfarm_slave.repair.conclusion import best_try, with_advice
from wheelfarm_slave.repair.history import Kind, Step, Try
from wheelfarm_slave.repair.next_try import next_try
from wheelfarm_slave.repair.outcomes import BuiltWheel, Outcome, diagnose_error
from wheelfarm_slave.repair.planning import Plan
from wheelfarm_slave.repair.tries import Tries, Unverified
from wheelfarm_slave.sandbox.host_programs import writing_to
from wheelfarm_slave.verify.inventory import take_inventory


def build_source(attempt: Attempt, announce: Callable[[str], None]) -> BuildReport:
    return _report(_best_try(attempt, announce), attempt)


def _best_try(attempt: Attempt, announce: Callable[[str], None]) -> Try:
    """Fetch the sdist. Then build, verify and repair, until a wheel is good or no repair is left."""
    try:
        source = attempt.sdist()
    except BuildError as error:
        return Try(Step(Kind.FIRST, attempt.order.learned), Outcome(diagnosis=diagnose_error(error)))
    plan = Plan(attempt, source)
    tries, history = Tries(attempt, plan, announce), list[Try]()
    while step := next_try(plan.start, history, plan.repairs):
        built = tries.build(step)
        history.append(Try(step, tries.verify(built) if isinstance(built, Unverified) else built))
    best = best_try(plan.start, history)
    diagnosis = best.outcome.diagnosis
    if plan.caveat and diagnosis and diagnosis.reason is Reason.MISSING_SYSTEM_PACKAGE:
        return with_advice(best, f"{diagnosis.advice} {plan.caveat} A recipe can name the right one.")
    if plan.caveat and best.step.change.debian_packages:
        announce(plan.caveat)
    return best


def _report(best: Try, attempt: Attempt) -> BuildReport:
    outcome, note = best.outcome, attempt.log.note
    report = functools.partial(
        BuildReport,
        learned=best.step.change,
        build_requirements=outcome.inputs.pins,
        debian_packages=outcome.inputs.added,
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
        inventory = _inventory(best, attempt)
        return report(State.BUILT, inventory=inventory, wheels=wheels, warnings=outcome.warnings)
    if outcome.needs and outcome.diagnosis is None:
        note(f"Waiting for the farm to build {', '.join(outcome.needs)}")
        return report(State.WAITING, needs=outcome.needs)
    diagnosis = outcome.diagnosis or explain(outcome.findings)
    note(verdict_note(diagnosis))
    return report(State.FAILED, diagnosis=diagnosis)


def _inventory(best: Try, attempt: Attempt) -> Inventory:
    recipe, wheels = whole_recipe(attempt.order, best.step.change), best.outcome.wheels
    recipe = replace(recipe, debian_packages=attempt.debian_packages(recipe))
    libraries = {library for wheel in wheels for library in wheel.libraries}
    is_compiled = not all(wheel.path.name.endswith("-any.whl") for wheel in wheels)
    return take_inventory(libraries, recipe, attempt, is_compiled=is_compiled)


def _deliver(wheel: BuiltWheel, slot: Slot) -> WheelFile:
    destination = slot.output / wheel.path.name
    with writing_to(slot.output):
        shutil.move(wheel.path, destination)
    sha256 = hash_file(destination)
    size = destination.stat().st_size
    return WheelFile(destination.name, sha256, size, wheel.runtime_packages, wheel.requires_python)
