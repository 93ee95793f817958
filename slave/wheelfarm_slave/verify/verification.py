"""Whether a freshly built wheel may be published, and what a device needs in order to use it."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_common.wheels.checks import CheckedWheel, is_helper_program
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.errors import InvalidBuildSystemError, UnsatisfiableError, UrlRequirementError
from wheelfarm_slave.building.resolution import BuildRequirements
from wheelfarm_slave.debian.relations import brought_by_python
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.verify.installation import Installation
from wheelfarm_slave.verify.judging import UnpackedWheel, judge
from wheelfarm_slave.verify.portability import check_portability, make_portable
from wheelfarm_slave.verify.verdict import Verdict
from wheelfarm_slave.wheel_edit.binaries import (
    Binary,
    library_owners,
    opened_packages,
    outside_libraries,
    read_binaries,
    unpack,
)
from wheelfarm_slave.wheel_edit.bundling import ON_EVERY_DEVICE, Bundle, bundle_libraries
from wheelfarm_slave.wheel_edit.relinking import relink
from wheelfarm_slave.wheel_edit.retagging import check_and_tag, check_release

_REFUSE_INT_LENGTHS = ("3.10", "3.11", "3.12")


@dataclass(frozen=True)
class Verification:
    path: Path
    """The wheel to deliver, which may have been rewritten under another name."""
    checked: CheckedWheel
    verdict: Verdict
    linked: tuple[str, ...] = ()
    """The libraries from outside the wheel that its binaries were linked with, before any bundling."""

    @property
    def has_int_lengths(self) -> bool:
        return any(warning.code is WarningCode.INT_LENGTHS for warning in self.verdict.warnings)


@dataclass(frozen=True)
class _FinalWheel:
    path: Path
    checked: CheckedWheel
    binaries: Sequence[Binary] = ()
    packages: Sequence[str] = ()
    """The Debian packages that its binaries need."""
    unowned: Sequence[str] = ()
    """The libraries that they need, and that no package of the build root has."""
    unbundled: Sequence[str] = ()
    """Those that auditwheel left outside."""


def verify(
    wheel: Path, attempt: Attempt, debian_packages: Sequence[str], requirements: Sequence[str]
) -> Verification:
    """Check and load a wheel that was built with those packages and requirements.

    Raises InvalidWheelError, LimitError, and BuildError if a recipe's check can't have its dependencies.
    """
    order, roots = attempt.order, attempt.roots
    wheel, checked = check_and_tag(wheel, order, attempt.log.note)
    if not checked.has_files and not order.recipe.check:
        sentence = "The wheel holds no files, so check that its dependencies are what you want."
        verdict = Verdict(order.recipe.runtime_packages).with_warning(WarningCode.EMPTY_WHEEL, sentence)
        return Verification(wheel, checked, verdict)
    with tempfile.TemporaryDirectory(dir=attempt.slot.workspace) as scratch:
        device = Installation(order.project, checked.dependencies, roots, attempt.environment, Path(scratch))
        unpack(wheel, device.folder, limit_mb=order.limits.disk_mb)
        built = read_binaries(device.folder, checked.binaries)
        final = _FinalWheel(wheel, checked)
        if built:
            final = _edit(final, built, device.folder, roots.build(debian_packages), attempt)
        borrowed = _borrowed(final.unowned, attempt, requirements) if checked.dependencies else set()
        unpacked = UnpackedWheel(final.path, device, final.binaries, final.packages, borrowed, is_ours=True)
        verdict = judge(unpacked, attempt)
        if order.target.manylinux and built and not verdict.is_unusable:
            foreign = [name for name in final.unbundled if name not in borrowed]
            found = check_portability(
                device, final.binaries, verdict.runtime_packages, foreign, attempt.limits
            )
            verdict = verdict.with_warnings(found)
    if order.recipe.bundle_libraries or (order.target.manylinux and built):
        verdict = verdict.without_packages(ON_EVERY_DEVICE)
    for path in final.checked.adaptive_binaries[:1]:
        attempt.log.note(one_line(f"{path} has code for newer processors too, and chooses at run time"))
    verdict = verdict.with_warnings(_warnings_of_build(final, order.target))
    return Verification(final.path, final.checked, verdict, tuple(sorted(outside_libraries(built))))


def _edit(
    wheel: _FinalWheel, binaries: Sequence[Binary], folder: Path, root: Root, attempt: Attempt
) -> _FinalWheel:
    """Bundle and relink as the order asks, both in the wheel and in its unpacked copy."""
    order, roots, note = attempt.order, attempt.roots, attempt.log.note
    path, checked, bundle, unbundled = wheel.path, wheel.checked, Bundle(), tuple[str, ...]()
    if order.recipe.bundle_libraries and not order.target.manylinux:
        bundle = bundle_libraries(binaries, folder, root, roots)
    if edited := relink(path, folder, binaries, bundle, roots, attempt.limits()):
        note(one_line(f"set the run path of: {' '.join(map(str, edited))}"))
        checked = check_release(path, order)
        binaries = read_binaries(folder, checked.binaries)
    if order.target.manylinux:
        path, bundle, unbundled = make_portable(path, folder, binaries, root, attempt)
        checked = check_release(path, order)
        binaries = read_binaries(folder, checked.binaries)
    if bundle.packages:
        note(f"bundled the libraries of: {' '.join(bundle.packages)}")
    owners = library_owners(binaries, root)
    linked = {*filter(None, owners.values()), *opened_packages(binaries, root)}
    packages = [*(linked - brought_by_python(roots.runtime())), *bundle.data_packages]
    unowned = [library for library, owner in owners.items() if owner is None]
    return _FinalWheel(path, checked, binaries, packages, unowned, unbundled)


def _warnings_of_build(wheel: _FinalWheel, target: Target) -> Iterator[WheelWarning]:
    helpers = wheel.checked.foreign_helpers
    if helpers and not any(map(is_helper_program, wheel.checked.binaries)):
        sentence = f"{helpers[0]} is a program for another board: do without what runs it."
        yield WheelWarning(WarningCode.FOREIGN_CODE, sentence)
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


def _borrowed(libraries: Collection[str], attempt: Attempt, requirements: Sequence[str]) -> set[str]:
    """The libraries that come inside another project's wheel, which loads them when it is imported."""
    layers = attempt.environment(BuildRequirements(tuple(requirements))).layers if libraries else ()
    return {path.name for layer in layers for path in layer.rglob("*.so*") if path.name in libraries}
