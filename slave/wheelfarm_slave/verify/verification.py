"""Whether a freshly built wheel may be published, and what a device needs in order to use it."""

import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WarningCode
from wheelfarm_common.wheels.checks import CheckedWheel, is_helper_program
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.errors import InvalidBuildSystemError, UnsatisfiableError, UrlRequirementError
from wheelfarm_slave.building.resolution import BuildRequirements
from wheelfarm_slave.debian.relations import brought_by_python
from wheelfarm_slave.verify.installation import Installation
from wheelfarm_slave.verify.judging import UnpackedWheel, judge
from wheelfarm_slave.verify.observe import Observer
from wheelfarm_slave.verify.portability import check_portability, make_portable
from wheelfarm_slave.verify.verdict import Verdict
from wheelfarm_slave.wheel_edit.binaries import (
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
    has_int_lengths: bool = False
    linked: tuple[str, ...] = ()
    """The libraries from outside the wheel that its binaries were linked with, before any bundling."""
    bundled: tuple[str, ...] = ()
    """The Debian packages whose libraries were copied into it, as name=version."""


def verify(
    wheel: Path, attempt: Attempt, debian_packages: Sequence[str], requirements: Sequence[str]
) -> Verification:
    """Check and load a wheel that was built with those packages and requirements.

    Raises InvalidWheelError, LimitError, and BuildError if a recipe's check can't have its dependencies.
    """
    order, note = attempt.order, attempt.log.note
    wheel, checked = check_and_tag(wheel, order, note)
    if not checked.has_files and not order.recipe.check:
        sentence = "The wheel holds no files, so check that its dependencies are what you want."
        verdict = Verdict(order.recipe.runtime_packages).with_warning(WarningCode.EMPTY_WHEEL, sentence)
        return Verification(wheel, checked, verdict)
    with tempfile.TemporaryDirectory(dir=attempt.slot.workspace) as scratch:
        roots = attempt.roots
        device = Installation(order.project, checked.dependencies, roots, attempt.environment, Path(scratch))
        unpack(wheel, device.folder, limit_mb=order.limits.disk_mb)
        binaries, bundle, owners = read_binaries(device.folder, checked.binaries), Bundle(), {}
        outside, opened = tuple(sorted(outside_libraries(binaries))), set[str]()
        is_manylinux, unbundled = order.target.manylinux and bool(binaries), tuple[str, ...]()
        if binaries:
            root = roots.build(debian_packages)
            if order.recipe.bundle_libraries and not is_manylinux:
                bundle = bundle_libraries(binaries, device.folder, root, roots)
            if edited := relink(wheel, device.folder, binaries, bundle, roots, attempt.limits()):
                note(one_line(f"set the run path of: {' '.join(map(str, edited))}"))
                checked = check_release(wheel, order)
                binaries = read_binaries(device.folder, checked.binaries)
            if is_manylinux:
                wheel, bundle, unbundled = make_portable(wheel, device.folder, binaries, root, attempt)
                checked = check_release(wheel, order)
                binaries = read_binaries(device.folder, checked.binaries)
            if bundle.packages:
                note(f"bundled the libraries of: {' '.join(bundle.packages)}")
            owners, opened = library_owners(binaries, root), opened_packages(binaries, root)
        linked = {*filter(None, owners.values()), *opened} - brought_by_python(roots.runtime())
        unowned = {library for library, owner in owners.items() if owner is None}
        borrowed = _borrowed(unowned, attempt, requirements) if unowned and checked.dependencies else set()
        packages = [*linked, *bundle.data_packages]
        verdict = judge(UnpackedWheel(wheel, device, binaries, packages, borrowed, is_ours=True), attempt)
        if is_manylinux and not verdict.is_unusable:
            observer = Observer(device.site, attempt.limits, device.scratch, as_pi=False, watches=False)
            foreign = [name for name in unbundled if name not in borrowed]
            warnings = check_portability(device, binaries, verdict.runtime_packages, foreign, observer)
            verdict = replace(verdict, warnings=(*verdict.warnings, *warnings))
    if order.recipe.bundle_libraries or is_manylinux:
        verdict = verdict.without_packages(ON_EVERY_DEVICE)
    if checked.adaptive_binaries:
        note(
            one_line(
                f"{checked.adaptive_binaries[0]} has code for newer processors too, and chooses at run time"
            )
        )
    if checked.foreign_helpers and not any(map(is_helper_program, checked.binaries)):
        sentence = f"{checked.foreign_helpers[0]} is a program for another board: do without what runs it."
        verdict = verdict.with_warning(WarningCode.FOREIGN_CODE, sentence)
    int_lengths = [each.module for each in binaries if each.has_int_lengths]
    if has_int_lengths := bool(int_lengths) and order.target.python_minor in _REFUSE_INT_LENGTHS:
        sentence = f"{int_lengths[0]} was built without PY_SSIZE_T_CLEAN, so calls may raise SystemError"
        verdict = verdict.with_warning(WarningCode.INT_LENGTHS, f"{sentence}: use a newer release.")
    bundled = tuple(f"{name}={version}" for name, version in sorted(bundle.packages.items()))
    return Verification(wheel, checked, verdict, has_int_lengths, outside, bundled)


def await_dependencies(attempt: Attempt) -> None:
    """Raise NoWheelError now for what a recipe's check will lack, so that no long build is done twice."""
    headers = BytesHeaderParser().parsebytes(attempt.sdist().read("PKG-INFO") or b"")
    listed, own = headers.get_all("Requires-Dist", []), canonicalize_name(attempt.order.project)
    # The sdist's list is only a forecast. The wheel's own has the last word.
    with suppress(UnsatisfiableError, UrlRequirementError, InvalidBuildSystemError):
        attempt.environment(BuildRequirements(tuple(map(str, listed)), provided=(own,)))


def _borrowed(libraries: Collection[str], attempt: Attempt, requirements: Sequence[str]) -> set[str]:
    """The libraries that come inside another project's wheel, which loads them when it is imported."""
    layers = attempt.environment(BuildRequirements(tuple(requirements))).layers
    return {path.name for layer in layers for path in layer.rglob("*.so*") if path.name in libraries}
