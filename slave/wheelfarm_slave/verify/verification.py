"""Whether a freshly built wheel may be published, and what a device needs in order to use it."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_common.wheels.checks import CheckedWheel
from wheelfarm_common.wheels.survey import survey_wheel
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.resolution import BuildRequirements
from wheelfarm_slave.debian.relations import brought_by_python
from wheelfarm_slave.verify.judging import Judgement, judge
from wheelfarm_slave.verify.loading import Device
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
    judgement: Judgement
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
    order = attempt.order
    wheel, checked = check_and_tag(wheel, order, attempt.log.note)
    if not checked.has_files and not order.recipe.check:
        warning = WheelWarning(
            WarningCode.EMPTY_WHEEL, "The wheel holds no files, and only brings its dependencies."
        )
        return Verification(wheel, checked, Judgement(order.recipe.runtime_packages, (warning,)))
    with tempfile.TemporaryDirectory(dir=attempt.slot.workspace) as scratch:
        device = Device(attempt, Path(scratch), checked.dependencies)
        unpack(wheel, device.folder, limit_mb=order.limits.disk_mb)
        binaries, bundle, owners = read_binaries(device.folder, checked.binaries), Bundle(), {}
        outside, opened = tuple(sorted(outside_libraries(binaries))), set[str]()
        if binaries:
            root = attempt.roots.build(debian_packages)
            if order.recipe.bundle_libraries:
                bundle = bundle_libraries(binaries, device.folder, root, attempt.roots)
            if bundle.packages:
                attempt.log.note(f"bundling the libraries of: {' '.join(bundle.packages)}")
            if edited := relink(wheel, device.folder, binaries, bundle, attempt.roots, attempt.limits()):
                attempt.log.note(one_line(f"set the run path of: {' '.join(map(str, edited))}"))
                checked = check_release(wheel, order)
                binaries = read_binaries(device.folder, checked.binaries)
            owners, opened = library_owners(binaries, root), opened_packages(binaries, root)
        linked = {*filter(None, owners.values()), *opened} - brought_by_python(attempt.roots.runtime())
        unowned = {library for library, owner in owners.items() if owner is None}
        borrowed = _borrowed(unowned, attempt, requirements) if unowned and checked.dependencies else set()
        judgement = judge(
            device, survey_wheel(wheel), binaries, [*linked, *bundle.data_packages], borrowed, attempt
        )
    if order.recipe.bundle_libraries:
        judgement = judgement.without_packages(ON_EVERY_DEVICE)
    int_lengths = [each.module for each in binaries if each.has_int_lengths]
    int_lengths = int_lengths if order.target.python_minor in _REFUSE_INT_LENGTHS else []
    if checked.adaptive_binaries:
        name = checked.adaptive_binaries[0]
        attempt.log.note(one_line(f"{name} has code for newer processors too, and chooses at run time"))
    warnings = [
        WheelWarning(
            WarningCode.INT_LENGTHS,
            f"{x} was built without PY_SSIZE_T_CLEAN, so some calls may raise SystemError.",
        )
        for x in int_lengths
    ]
    return Verification(
        wheel,
        checked,
        replace(judgement, warnings=(*judgement.warnings, *warnings[:1])),
        bool(int_lengths),
        outside,
        tuple(f"{name}={version}" for name, version in sorted(bundle.packages.items())),
    )


def _borrowed(libraries: Collection[str], attempt: Attempt, requirements: Sequence[str]) -> set[str]:
    """The libraries that come inside another project's wheel, which loads them when it is imported."""
    layers = attempt.environment(BuildRequirements(tuple(requirements))).layers
    return {path.name for layer in layers for path in layer.rglob("*.so*") if path.name in libraries}
