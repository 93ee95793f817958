"""Examining a wheel that the farm did not build: upstream's, or an imported one. It is never changed."""

import tempfile
from pathlib import Path

from wheelfarm_common.model.builds import Diagnosis, GivenWheel
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.inventory import Inventory
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WarningCode
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_common.wheels.survey import is_sample, survey_wheel
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.errors import CorruptArchiveError
from wheelfarm_slave.debian.contents import FileIndex
from wheelfarm_slave.debian.suppliers import Suppliers
from wheelfarm_slave.roots.apt import ArchiveError
from wheelfarm_slave.sandbox.limits import LimitError
from wheelfarm_slave.verify.installation import fresh_device, libraries_inside
from wheelfarm_slave.verify.inventory import bounded, libraries_of
from wheelfarm_slave.verify.judging import UnpackedWheel, judge
from wheelfarm_slave.verify.verdict import Verdict
from wheelfarm_slave.wheel_edit.binaries import library_owners, read_binaries


@frozen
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
    sentence = f"{given.filename} was not examined ({why}): check it with `wheelfarm try`."
    verdict = Verdict(attempt.order.recipe.runtime_packages)
    return Examination(verdict.with_warning(WarningCode.NOT_CHECKED, sentence))


def _examine(wheel: Path, scratch: Path, attempt: Attempt) -> Examination:
    target, survey = attempt.order.target, survey_wheel(wheel)
    device = fresh_device(wheel, attempt, scratch)
    files = {name: each for name, each in survey.binaries.items() if not is_sample(name)}
    foreign = {name: why for name, each in files.items() if (why := each.foreign_abi(target.architecture))}
    binaries = read_binaries(device.folder, [name for name in files if name not in foreign])
    lacking = {name for name, owner in library_owners(binaries, attempt.roots.runtime()).items() if not owner}
    borrowed = lacking & libraries_inside(device.installed) if lacking else set()
    suppliers = Suppliers(FileIndex(attempt.roots), target.machine.triplet)
    linked = set(filter(None, map(suppliers.for_device, lacking - borrowed)))
    unpacked = UnpackedWheel(wheel, survey, device, binaries, linked, borrowed, is_ours=False)
    verdict = judge(unpacked, attempt)
    root = device.root([*linked, *attempt.order.recipe.runtime_packages])
    libraries = libraries_of(unpacked, verdict.runtime_packages, root)
    # It stands as its own source. Code that was linked into it statically can't be seen.
    inventory = Inventory(wheel.name, hash_file(wheel), libraries=bounded(libraries))
    # A wheel that has binaries for several machines chooses among them, and only needs one for this.
    if not files or len(foreign) < len(files):
        return Examination(verdict, inventory)
    name, why = next(iter(foreign.items()))
    summary = one_line(f"In {wheel.name}, {name} {why}, and can't run on {target.name}.")
    advice = "Choose another release, or ask the project for an sdist that builds."
    diagnosis = Diagnosis(Reason.UNSUPPORTED_ARCHITECTURE, summary, advice, (summary,))
    return Examination(verdict, inventory, diagnosis)
