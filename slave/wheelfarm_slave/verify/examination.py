"""Examining a wheel that the farm did not build: upstream's, or an imported one. It is never changed."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from wheelfarm_common.model.builds import Diagnosis, GivenWheel
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.inventory import Inventory
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_common.wheels.survey import Survey, is_sample, survey_wheel
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.errors import CorruptArchiveError
from wheelfarm_slave.building.installation import read_metadata
from wheelfarm_slave.debian.contents import FileIndex
from wheelfarm_slave.debian.suppliers import Suppliers
from wheelfarm_slave.roots.apt import ArchiveError
from wheelfarm_slave.sandbox.limits import LimitError
from wheelfarm_slave.verify.installation import Installation
from wheelfarm_slave.verify.inventory import examined_inventory
from wheelfarm_slave.verify.judging import UnpackedWheel, judge
from wheelfarm_slave.verify.verdict import Verdict
from wheelfarm_slave.wheel_edit.binaries import library_owners, read_binaries, unpack


@dataclass(frozen=True)
class Examination:
    verdict: Verdict
    inventory: Inventory | None = None
    foreign: Diagnosis | None = None
    """Says which of its files is for another machine, if it has such code and none for the target."""


def examine(given: GivenWheel, attempt: Attempt) -> Examination:
    """Raises BuildError if the wheel, or what a recipe's check depends on, can't be had."""
    with tempfile.TemporaryDirectory(dir=attempt.slot.workspace) as scratch:
        wheel = attempt.fetch_wheel(given, Path(scratch))
        attempt.slot.farm.progress("examining the wheel")
        try:
            return _examine(wheel, Path(scratch), attempt)
        except (InvalidWheelError, CorruptArchiveError, ArchiveError) as error:
            # Installers take some wheels that the farm would not read. Debian's lists may be out of reach.
            why = error.cause
        except LimitError as error:
            why = f"Loading it passed the limit of {error.exceeded}"
    sentence = one_line(f"{given.filename} was not examined ({why}): check it with `wheelfarm try`.")
    warning = WheelWarning(WarningCode.NOT_CHECKED, sentence)
    return Examination(Verdict(attempt.order.recipe.runtime_packages, (warning,)))


def foreign_code(survey: Survey, architecture: str) -> str | None:
    """A wheel that has binaries for several machines chooses among them, and only needs one for this."""
    misfits = {name: each.foreign_abi(architecture) for name, each in survey.binaries.items()}
    misfits = {name: misfit for name, misfit in misfits.items() if not is_sample(name)}
    return next((f"{name} {why}" for name, why in misfits.items()), None) if all(misfits.values()) else None


def _examine(wheel: Path, scratch: Path, attempt: Attempt) -> Examination:
    target, survey = attempt.order.target, survey_wheel(wheel)
    requires = read_metadata(wheel).requires
    device = Installation(attempt.order.project, requires, attempt.roots, attempt.environment, scratch)
    unpack(wheel, device.folder, limit_mb=attempt.order.limits.disk_mb)
    fitting = [name for name, each in survey.binaries.items() if not each.foreign_abi(target.architecture)]
    binaries = read_binaries(device.folder, [name for name in fitting if not is_sample(name)])
    owners = library_owners(binaries, attempt.roots.runtime())
    lacking = {library for library, owner in owners.items() if owner is None}
    borrowed = lacking & device.libraries_in_dependencies() if lacking else set()
    suppliers = Suppliers(FileIndex(attempt.roots), target.machine.triplet)
    linked = sorted(set(filter(None, map(suppliers.for_device, lacking - borrowed))))
    verdict = judge(UnpackedWheel(wheel, device, binaries, linked, borrowed, is_ours=False), attempt)
    inventory = examined_inventory(wheel, verdict.runtime_packages, attempt)
    if not (misfit := foreign_code(survey, target.architecture)):
        return Examination(verdict, inventory)
    summary = one_line(f"In {wheel.name}, {misfit}, and can't run on {target.name}.")
    advice = "Choose another release, or ask the project for an sdist that builds."
    return Examination(
        verdict, inventory, Diagnosis(Reason.UNSUPPORTED_ARCHITECTURE, summary, advice, (summary,))
    )
