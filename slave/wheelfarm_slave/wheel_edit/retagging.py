"""Rewriting a built wheel, so that its tag and its files suit the target."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from wheelfarm_common.model.builds import BuildOrder
from wheelfarm_common.model.text import one_line
from wheelfarm_common.wheels import elf
from wheelfarm_common.wheels.checks import CheckedWheel, WrongMachineError, check_wheel
from wheelfarm_common.wheels.retag import retag
from wheelfarm_common.wheels.survey import library_stem, survey_wheel
from wheelfarm_slave.sandbox.host_programs import writing_to

_LIBRARY = re.compile(r"(?:^|/)lib[^/.]+[^/]*\.so[.\d]*$")


def check_release(wheel: Path, order: BuildOrder) -> CheckedWheel:
    return check_wheel(
        wheel, filename=wheel.name, project=order.project, version=order.version, target=order.target
    )


def check_and_tag(wheel: Path, order: BuildOrder, note: Callable[[str], None]) -> tuple[Path, CheckedWheel]:
    """Leave out other machines' copies of a library, and give a wheel with binaries the platform's tag."""
    try:
        checked = check_release(wheel, order)
    except WrongMachineError:
        if not (spare := spare_copies(survey_wheel(wheel).binaries, order.target.architecture)):
            raise
        note(one_line(f"left out, as copies for other machines: {' '.join(spare)}"))
        wheel = rewrite(wheel, dict.fromkeys(spare))
        checked = check_release(wheel, order)
    if checked.binaries and wheel.name.endswith("-any.whl"):
        note(one_line(f"tagging it for its platform, since it holds {checked.binaries[0]}"))
        wheel = rewrite(wheel, {}, order.target.platform)
        checked = check_release(wheel, order)
    return wheel, checked


def spare_copies(binaries: Mapping[str, elf.Elf], architecture: str) -> list[str]:
    """Libraries that the target can't load, where the wheel has one of the same name that it can."""
    libraries = {name: library_stem(name).partition(".")[0] for name in binaries if _LIBRARY.search(name)}
    usable = {stem for name, stem in libraries.items() if not binaries[name].misfit(architecture)}
    return [
        name for name, stem in libraries.items() if stem in usable and binaries[name].misfit(architecture)
    ]


def rewrite(wheel: Path, changes: Mapping[str, Path | None], platform: str | None = None) -> Path:
    """Replace, add or (with None) remove members. A new platform renames the file, so use the result."""
    draft = wheel.with_suffix(".draft")
    with writing_to(wheel.parent):
        filename = retag(wheel, wheel.name, draft, platform=platform, changes=changes)
        wheel.unlink()
        return draft.rename(wheel.with_name(filename))
