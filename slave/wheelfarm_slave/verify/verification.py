"""Whether a freshly built wheel may be published, and what a device needs in order to use it."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.inventory import Library
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_common.wheels.checks import CheckedWheel, is_helper_program
from wheelfarm_common.wheels.survey import survey_wheel
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.errors import InvalidBuildSystemError, UnsatisfiableError, UrlRequirementError
from wheelfarm_slave.building.resolution import BuildRequirements
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.verify.installation import fresh_device, libraries_inside
from wheelfarm_slave.verify.inventory import libraries_of, static_libraries
from wheelfarm_slave.verify.judging import UnpackedWheel, judge
from wheelfarm_slave.verify.portability import make_portable
from wheelfarm_slave.verify.verdict import Verdict
from wheelfarm_slave.wheel_edit.binaries import (
    library_owners,
    opened_packages,
    outside_libraries,
    read_binaries,
)
from wheelfarm_slave.wheel_edit.bundling import ON_EVERY_DEVICE, Bundle, bundle_libraries
from wheelfarm_slave.wheel_edit.relinking import relink
from wheelfarm_slave.wheel_edit.retagging import check_and_tag, check_release

_REFUSE_INT_LENGTHS = ("3.10", "3.11", "3.12")


@frozen
class Verification:
    path: Path
    """The wheel to deliver, which may have been rewritten under another name."""
    checked: CheckedWheel
    verdict: Verdict
    linked: tuple[str, ...] = ()
    """The libraries from outside the wheel that its binaries were linked with, before any bundling."""
    libraries: tuple[Library, ...] = ()
    """For its inventory."""

    @property
    def has_int_lengths(self) -> bool:
        return any(warning.code is WarningCode.INT_LENGTHS for warning in self.verdict.warnings)


def verify(
    wheel: Path, attempt: Attempt, debian_packages: Sequence[str], requirements: Sequence[str]
) -> Verification:
    """Check and load a wheel that was built with those packages and requirements.

    Raises InvalidWheelError, LimitError, and BuildError if a recipe's check can't have its dependencies.
    """
    order = attempt.order
    wheel, checked = check_and_tag(wheel, order, attempt.log.note)
    if not checked.has_files and not order.recipe.check:
        sentence = "The wheel holds no files of its own: check that its dependencies are what you want."
        verdict = Verdict(order.recipe.runtime_packages).with_warning(WarningCode.EMPTY_WHEEL, sentence)
        return Verification(wheel, checked, verdict)
    root = attempt.roots.build(debian_packages) if checked.binaries else attempt.roots.runtime()
    with tempfile.TemporaryDirectory(dir=attempt.slot.workspace) as scratch:
        device = fresh_device(wheel, attempt, Path(scratch))
        linked = tuple(sorted(outside_libraries(read_binaries(device.folder, checked.binaries))))
        wheel, checked, bundle = _edit(wheel, checked, device.folder, root, attempt)
        binaries = read_binaries(device.folder, checked.binaries)
        owners = library_owners(binaries, root)
        packages = {*filter(None, owners.values()), *opened_packages(binaries, root), *bundle.data_packages}
        # A library that no package has may lie in a build requirement that is a dependency too, as torch is.
        borrowed = {library for library, owner in owners.items() if not owner and checked.dependencies}
        if borrowed:
            borrowed &= libraries_inside(attempt.environment(BuildRequirements(tuple(requirements))))
        survey = survey_wheel(wheel)
        unpacked = UnpackedWheel(wheel, survey, device, binaries, packages, borrowed, is_ours=True)
        verdict = judge(unpacked, attempt)
        # A wheel that is meant to stand alone does not ask for what apt itself needs.
        if order.recipe.bundle_libraries or (order.target.manylinux and binaries):
            needed = set(verdict.runtime_packages) - ON_EVERY_DEVICE
            verdict = replace(verdict, runtime_packages=tuple(sorted(needed)))
        libraries = libraries_of(unpacked, verdict.runtime_packages, root)
        libraries.update(static_libraries(unpacked, attempt.slot.workspace, root))
    for path in checked.adaptive_binaries[:1]:
        attempt.log.note(one_line(f"{path} has code for newer processors too, and chooses at run time"))
    verdict = verdict.with_warnings(_warnings_of_build(unpacked, checked, bundle, order.target))
    return Verification(wheel, checked, verdict, linked, tuple(libraries))


def _edit(
    wheel: Path, checked: CheckedWheel, folder: Path, root: Root, attempt: Attempt
) -> tuple[Path, CheckedWheel, Bundle]:
    """Bundle and relink as the order asks, both in the wheel and in its unpacked copy."""
    order, bundle, binaries = attempt.order, Bundle(), read_binaries(folder, checked.binaries)
    if not binaries:
        return wheel, checked, bundle
    if order.recipe.bundle_libraries and not order.target.manylinux:
        bundle = bundle_libraries(binaries, folder, root, attempt.roots)
    if relinked := relink(wheel, folder, binaries, bundle, attempt.roots, attempt.limits()):
        attempt.log.note(one_line(f"set the run path of: {' '.join(map(str, relinked))}"))
    if order.target.manylinux:
        wheel, bundle = make_portable(wheel, folder, read_binaries(folder, checked.binaries), root, attempt)
    if bundle.packages:
        attempt.log.note(f"bundled the libraries of: {' '.join(bundle.packages)}")
    if relinked or order.target.manylinux:
        checked = check_release(wheel, order)
    return wheel, checked, bundle


def _warnings_of_build(
    wheel: UnpackedWheel, checked: CheckedWheel, bundle: Bundle, target: Target
) -> Iterator[WheelWarning]:
    if unbundled := [name for name in bundle.left_outside if name not in wheel.borrowed]:
        sentence = f"It needs {unbundled[0]}, which can't be bundled and which manylinux does not promise"
        yield WheelWarning(WarningCode.NOT_PORTABLE, f"{sentence}: tell its users to install that.")
    if checked.foreign_helpers and not any(map(is_helper_program, checked.binaries)):
        sentence = f"{checked.foreign_helpers[0]} is a program for another board, and can't run on this one"
        yield WheelWarning(WarningCode.FOREIGN_CODE, f"{sentence}: avoid the feature that starts it.")
    modules = [each.module for each in wheel.binaries if each.has_int_lengths]
    if modules and target.python_minor in _REFUSE_INT_LENGTHS:
        sentence = f"{modules[0]} was built without PY_SSIZE_T_CLEAN, so calls may raise SystemError"
        yield WheelWarning(WarningCode.INT_LENGTHS, f"{sentence}: use a newer release.")


def await_dependencies(attempt: Attempt) -> None:
    """Raise NoWheelError now for what a recipe's check will lack, so that no long build is done twice."""
    headers = BytesHeaderParser().parsebytes(attempt.sdist().read("PKG-INFO") or b"")
    listed, own = headers.get_all("Requires-Dist", []), canonicalize_name(attempt.order.project)
    # The sdist's list is only a forecast. The wheel's own has the last word.
    with suppress(UnsatisfiableError, UrlRequirementError, InvalidBuildSystemError):
        attempt.environment(BuildRequirements(tuple(map(str, listed)), provided=(own,)))
