"""Examining a wheel that the farm did not build: upstream's, or an imported one. It is never changed."""

import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from wheelfarm_common.model.builds import Diagnosis, GivenWheel
from wheelfarm_common.model.errors import InvalidWheelError
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_common.wheels.survey import Survey, is_sample, survey_wheel
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.errors import CorruptArchiveError
from wheelfarm_slave.building.installation import read_metadata
from wheelfarm_slave.sandbox.limits import LimitError
from wheelfarm_slave.verify.judging import Judgement, judge
from wheelfarm_slave.verify.loading import Device
from wheelfarm_slave.verify.suppliers import Suppliers
from wheelfarm_slave.wheel_edit.binaries import library_owners, read_binaries, unpack


@dataclass(frozen=True)
class Examination:
    judgement: Judgement
    foreign: Diagnosis | None = None
    """Says which of its files is for another machine, if it has such code and none for the target."""


def examine(given: GivenWheel, attempt: Attempt) -> Examination:
    """Raises BuildError if the wheel, or what a recipe's check depends on, can't be had."""
    with tempfile.TemporaryDirectory(dir=attempt.slot.workspace) as scratch:
        wheel = attempt.fetch_wheel(given, Path(scratch))
        attempt.slot.farm.progress("examining the wheel")
        try:
            return _examine(wheel, Path(scratch), attempt)
        except (InvalidWheelError, CorruptArchiveError) as error:
            # Installers take some wheels that the farm would not read, let alone publish.
            why = error.cause
        except LimitError as error:
            why = f"Loading it passed the limit of {error.exceeded}"
    sentence = one_line(f"{given.filename} was not examined, so it may need Debian packages. {why}.")
    warning = WheelWarning(WarningCode.NOT_CHECKED, sentence)
    return Examination(Judgement(attempt.order.recipe.runtime_packages, (warning,)))


def foreign_code(survey: Survey, architecture: str) -> str | None:
    """A wheel that has binaries for several machines chooses among them, and only needs one for this."""
    misfits = {name: each.foreign_abi(architecture) for name, each in survey.binaries.items()}
    misfits = {name: misfit for name, misfit in misfits.items() if not is_sample(name)}
    return next((f"{name} {why}" for name, why in misfits.items()), None) if all(misfits.values()) else None


def _examine(wheel: Path, scratch: Path, attempt: Attempt) -> Examination:
    target, survey = attempt.order.target, survey_wheel(wheel)
    device = Device(attempt, scratch, read_metadata(wheel).requires)
    unpack(wheel, device.folder, limit_mb=attempt.order.limits.disk_mb)
    fitting = [name for name, each in survey.binaries.items() if not each.foreign_abi(target.architecture)]
    binaries = read_binaries(device.folder, [name for name in fitting if not is_sample(name)])
    owners, suppliers = library_owners(binaries, attempt.roots.runtime()), Suppliers(attempt.roots)
    lacking = {library for library, owner in owners.items() if owner is None}
    borrowed = _in_dependencies(lacking, device) if lacking and device.requirements else set()
    linked = sorted(set(filter(None, map(suppliers.of, lacking - borrowed))))
    judgement = judge(device, survey, binaries, linked, borrowed, attempt, is_ours=False)
    if not (misfit := foreign_code(survey, target.architecture)):
        return Examination(judgement)
    summary = one_line(f"In {wheel.name}, {misfit}, and can't run on {target.name}.")
    advice = "Choose another release, or ask the project for an sdist that builds."
    return Examination(judgement, Diagnosis(Reason.UNSUPPORTED_ARCHITECTURE, summary, advice, (summary,)))


def _in_dependencies(libraries: Collection[str], device: Device) -> set[str]:
    device.install_dependencies()
    layers = device.dependencies.layers if device.dependencies else ()
    return {path.name for layer in layers for path in layer.rglob("*.so*") if path.name in libraries}
