"""Whether a freshly built wheel may be published, and what a device needs in order to use it."""

import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfarm_common.model.text import one_line
from wheelfarm_common.wheels import elf
from wheelfarm_common.wheels.archive import open_wheel
from wheelfarm_common.wheels.checks import CheckedWheel, WrongMachineError, check_wheel
from wheelfarm_common.wheels.retag import retag
from wheelfarm_common.wheels.survey import installed_path, library_stem, survey_wheel
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.resolution import BuildRequirements
from wheelfarm_slave.sandbox.host_programs import writing_to
from wheelfarm_slave.verify import relinking
from wheelfarm_slave.verify.binaries import (
    Binary,
    brought_by_python,
    library_owners,
    opened_packages,
    outside_libraries,
    read_binaries,
    unpack,
)
from wheelfarm_slave.verify.judging import Judgement, judge
from wheelfarm_slave.verify.loading import Device
from wheelfarm_slave.verify.relinking import Bundle, Edit

_REFUSE_INT_LENGTHS = ("3.10", "3.11", "3.12")
_LIBRARY = re.compile(r"(?:^|/)lib[^/.]+[^/]*\.so[.\d]*$")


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
    wheel, checked = _check_and_tag(wheel, attempt)
    if not checked.has_files and not order.recipe.check:
        warning = "The wheel holds no files, and only brings its dependencies."
        return Verification(wheel, checked, Judgement(order.recipe.runtime_packages, (warning,)))
    with tempfile.TemporaryDirectory(dir=attempt.slot.workspace) as scratch:
        device = Device(attempt, Path(scratch), checked.dependencies)
        unpack(wheel, device.folder, limit_mb=order.limits.disk_mb)
        binaries, bundle, owners = read_binaries(device.folder, checked.binaries), Bundle(), {}
        outside, opened = tuple(sorted(outside_libraries(binaries))), set[str]()
        if binaries:
            root = attempt.roots.build(debian_packages)
            if order.recipe.bundle_libraries:
                bundle = relinking.bundle_libraries(binaries, device.folder, root, attempt.roots)
            if _relink(wheel, device.folder, binaries, bundle, attempt):
                checked = _check(wheel, attempt)
                binaries = read_binaries(device.folder, checked.binaries)
            owners, opened = library_owners(binaries, root), opened_packages(binaries, root)
        linked = {*filter(None, owners.values()), *opened} - brought_by_python(attempt.roots.runtime())
        unowned = {library for library, owner in owners.items() if owner is None}
        borrowed = _borrowed(unowned, attempt, requirements) if unowned and checked.dependencies else set()
        judgement = judge(
            device, survey_wheel(wheel), binaries, [*linked, *bundle.data_packages], borrowed, attempt
        )
    if order.recipe.bundle_libraries:
        judgement = judgement.without_packages(relinking.ON_EVERY_DEVICE)
    int_lengths = [each.module for each in binaries if each.has_int_lengths]
    int_lengths = int_lengths if order.target.python_minor in _REFUSE_INT_LENGTHS else []
    if checked.adaptive_binaries:
        name = checked.adaptive_binaries[0]
        attempt.log.note(one_line(f"{name} has code for newer processors too, and chooses at run time"))
    warnings = [
        f"{x} was built without PY_SSIZE_T_CLEAN, so some calls may raise SystemError." for x in int_lengths
    ]
    return Verification(
        wheel,
        checked,
        replace(judgement, warnings=(*judgement.warnings, *warnings[:1])),
        bool(int_lengths),
        outside,
        tuple(f"{name}={version}" for name, version in sorted(bundle.packages.items())),
    )


def _check(wheel: Path, attempt: Attempt) -> CheckedWheel:
    order = attempt.order
    return check_wheel(
        wheel, filename=wheel.name, project=order.project, version=order.version, target=order.target
    )


def _check_and_tag(wheel: Path, attempt: Attempt) -> tuple[Path, CheckedWheel]:
    """Leave out other machines' copies of a library, and give a wheel with binaries the platform's tag."""
    try:
        checked = _check(wheel, attempt)
    except WrongMachineError:
        if not (spare := spare_copies(survey_wheel(wheel).binaries, attempt.order.target.architecture)):
            raise
        attempt.log.note(one_line(f"left out, as copies for other machines: {' '.join(spare)}"))
        wheel = _rewrite(wheel, dict.fromkeys(spare))
        checked = _check(wheel, attempt)
    if checked.binaries and wheel.name.endswith("-any.whl"):
        attempt.log.note(one_line(f"tagging it for its platform, since it holds {checked.binaries[0]}"))
        wheel = _rewrite(wheel, {}, attempt.order.target.platform)
        checked = _check(wheel, attempt)
    return wheel, checked


def spare_copies(binaries: Mapping[str, elf.Elf], architecture: str) -> list[str]:
    """Libraries that the target can't load, where the wheel has one of the same name that it can."""
    libraries = {name: library_stem(name).partition(".")[0] for name in binaries if _LIBRARY.search(name)}
    usable = {stem for name, stem in libraries.items() if not binaries[name].misfit(architecture)}
    return [
        name for name, stem in libraries.items() if stem in usable and binaries[name].misfit(architecture)
    ]


def _rewrite(wheel: Path, changes: Mapping[str, Path | None], platform: str | None = None) -> Path:
    draft = wheel.with_suffix(".draft")
    with writing_to(wheel.parent):
        filename = retag(wheel, wheel.name, draft, platform=platform, changes=changes)
        wheel.unlink()
        return draft.rename(wheel.with_name(filename))


def _relink(wheel: Path, folder: Path, binaries: Sequence[Binary], bundle: Bundle, attempt: Attempt) -> bool:
    """Rewrite the wheel if a binary would miss a library inside it, and say whether that was so."""
    edits = relinking.plan_edits([*binaries, *bundle.binaries])
    for copy in bundle.binaries:
        edits[copy.path] = replace(edits.get(copy.path, Edit(())), soname=copy.path.name)
    if not edits:
        return False
    if bundle.packages:
        attempt.log.note(f"bundling the libraries of: {' '.join(bundle.packages)}")
    attempt.log.note(one_line(f"setting the run path of: {' '.join(map(str, edits))}"))
    relinking.apply_edits(edits, folder, attempt)
    with open_wheel(wheel) as archive:
        members = {installed_path(name): name for name in archive.files}
    _rewrite(wheel, {members.get(path, str(path)): folder / path for path in (*edits, *bundle.licences)})
    return True


def _borrowed(libraries: Collection[str], attempt: Attempt, requirements: Sequence[str]) -> set[str]:
    """The libraries that come inside another project's wheel, which loads them when it is imported."""
    layers = attempt.environment(BuildRequirements(tuple(requirements))).layers
    return {path.name for layer in layers for path in layer.rglob("*.so*") if path.name in libraries}
