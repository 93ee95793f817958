"""Choosing a device's wheels from a folder by its hashed requirements.txt, with the checks that pip makes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.specs import read_requirement
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_common.system.user_files import read_text
from wheelfarm_slave.building.installation import read_metadata

_HASH = re.compile(r"\s--hash[= ]sha256:(\w+)")
_COMMENT = re.compile(r"(^|\s)#.*")
_REMEDY = "Write the folder and its requirements.txt with `wheelfarm build --with-deps --out --lock`."


@frozen
class LockedWheel:
    project: str
    version: Version
    path: Path
    sha256: str

    @classmethod
    def of_file(cls, path: Path) -> "LockedWheel":
        project, version, _, _ = parse_wheel_filename(path.name)
        return cls(project, version, path, hash_file(path))


def choose_wheels(folder: Path, target: Target, present: Sequence[LockedWheel]) -> list[LockedWheel]:
    """A wheel for each pin, and then those of the `present` ones that no pin replaces."""
    chosen = {wheel.project: wheel for wheel in present}
    candidates = _installable(folder, target)
    pins = list(_read_pins(folder / "requirements.txt", target))
    for pin, hashes in pins:
        project = canonicalize_name(pin.name)
        files = map(LockedWheel.of_file, candidates.get(project, ()))
        wheel = next((each for each in files if each.sha256 in hashes and _fits(each, pin)), None)
        if wheel is None:
            raise FarmError(f"{folder} has no wheel of {pin} for {target.name} with a listed hash", _REMEDY)
        chosen[project] = wheel
    _check_dependencies([pin for pin, _ in pins], chosen, target)
    return list(chosen.values())


def _installable(folder: Path, target: Target) -> dict[str, list[Path]]:
    """By project, with the one that an installer prefers first."""
    ranked = []
    for path in folder.glob("*.whl"):
        try:
            project, _, build, tags = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            continue
        if (rank := target.rank(tags)) is not None:
            ranked.append((-rank, build, project, path))
    found: dict[str, list[Path]] = {}
    for _, _, project, path in sorted(ranked, reverse=True):
        found.setdefault(project, []).append(path)
    return found


def _read_pins(file: Path, target: Target) -> Iterator[tuple[Requirement, list[str]]]:
    """The requirements that apply to the target, each with its hashes."""
    for line in read_text(file, errors="replace").replace("\\\n", " ").splitlines():
        line = _COMMENT.sub("", line).strip()
        # Options say where to find the wheels, and these are all in the folder.
        if not line or line.startswith("-"):
            continue
        try:
            pin = Requirement(_HASH.sub("", line))
        except InvalidRequirement:
            raise UsageError(f"In {file}, {one_line(line, 200)!r} is not a pin", _REMEDY) from None
        if _applies(pin, target, ""):
            yield pin, [digest.lower() for digest in _HASH.findall(line)]


def _check_dependencies(
    pins: Sequence[Requirement], chosen: Mapping[str, LockedWheel], target: Target
) -> None:
    pending, seen = [(pin, "requirements.txt") for pin in pins], set[tuple[str, str]]()
    while pending:
        needed, parent = pending.pop()
        wheel = chosen.get(canonicalize_name(needed.name))
        if wheel is None or not _fits(wheel, needed):
            cause = f"{parent} needs {needed.name}{needed.specifier}, and no pinned wheel gives that"
            raise FarmError(cause, _REMEDY)
        for extra in ("", *needed.extras):
            if (wheel.project, extra) not in seen:
                seen.add((wheel.project, extra))
                pending += [(each, wheel.path.name) for each in _dependencies(wheel, extra, target)]


def _dependencies(wheel: LockedWheel, extra: str, target: Target) -> Iterator[Requirement]:
    metadata = read_metadata(wheel.path)
    if not target.allows_python(metadata.requires_python):
        cause = f"{wheel.path.name} needs Python {one_line(str(metadata.requires_python))}"
        raise FarmError(f"{cause}, and {target.name} has {target.python}", "Pin another release.")
    for text in metadata.requires:
        try:
            requirement = read_requirement(text)
        except InvalidRequirement:
            cause = f"{wheel.path.name} has a malformed dependency, {one_line(text, 200)!r}"
            raise FarmError(cause, "Pin another release.") from None
        if _applies(requirement, target, extra):
            yield requirement


def _applies(requirement: Requirement, target: Target, extra: str) -> bool:
    return not requirement.marker or requirement.marker.evaluate({**target.markers, "extra": extra})


def _fits(wheel: LockedWheel, requirement: Requirement) -> bool:
    return requirement.specifier.contains(wheel.version, prereleases=True)
