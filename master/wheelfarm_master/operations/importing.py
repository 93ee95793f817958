"""Publishing wheels that were built elsewhere: single files, or a tree such as piwheels' simple/."""

import filecmp
import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from packaging.tags import Tag
from packaging.utils import BuildTag, parse_wheel_filename
from packaging.version import Version

from wheelfarm_common.model.errors import FarmError, InvalidWheelError, MachineError
from wheelfarm_common.model.recipes import check_debian_packages
from wheelfarm_common.model.records import from_json
from wheelfarm_common.model.targets import Target
from wheelfarm_common.wheels.checks import check_wheel
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.imported_wheels import is_new, publish_wheel
from wheelfarm_master.storage.blobs import hash_file


class Outcome(StrEnum):
    IMPORTED = "imported"
    PRESENT = "present"
    SKIPPED = "skipped"
    REFUSED = "refused"


@dataclass(frozen=True)
class ImportResult:
    path: Path
    target: str
    outcome: Outcome
    why: str | None = None


def import_wheels(
    farm: Farm, paths: Sequence[Path], targets: Sequence[Target], *, dry_run: bool = False
) -> Iterator[ImportResult]:
    """One result for each wheel and target, as it comes. A bad file never stops the next."""
    for path in paths:
        for found in _walk(path) if path.is_dir() else [path]:
            for target in targets:
                yield ImportResult(found, target.name, *_import(farm, found, target, dry_run))


def _walk(folder: Path) -> Iterator[Path]:
    """Wheels by name, and the folders that are not entered, which must be reported."""
    try:
        entries = sorted(folder.iterdir())
    except PermissionError:
        yield folder
        return
    for entry in entries:
        if entry.is_dir():
            yield from [entry] if entry.is_symlink() else _walk(entry)
        elif entry.suffix == ".whl":
            yield entry


def _import(farm: Farm, path: Path, target: Target, dry_run: bool) -> tuple[Outcome, str | None]:
    try:
        if original := _original_of(path):
            return Outcome.SKIPPED, f"an alias of {original}"
        if not path.is_file():
            return Outcome.REFUSED, "It is neither a file nor a folder that can be read. Check its owner."
        project, version, _, tags = _parse(path.name)
        record = piwheels_record(path)
        if mismatch := _mismatch(tags, record.builder_abi, target):
            return Outcome.SKIPPED, mismatch
        release = {"filename": path.name, "project": project, "version": str(version)}
        if dry_run:
            check_wheel(path, target=target, **release)
            with farm.database.connect() as connection:
                added = is_new(connection, target, path.name, hash_file(path))
        else:
            added = publish_wheel(
                farm, path, target=target, runtime_packages=record.apt_dependencies, **release
            )
    except (PermissionError, FileNotFoundError) as error:
        return Outcome.REFUSED, f"{error.filename}: {error.strerror}. Check the path and its owner."
    except MachineError:
        raise
    except FarmError as error:
        return Outcome.REFUSED, str(error)
    return Outcome.IMPORTED if added else Outcome.PRESENT, None


def _parse(filename: str) -> tuple[str, Version, BuildTag, frozenset[Tag]]:
    try:
        return parse_wheel_filename(filename)
    except ValueError:
        raise InvalidWheelError(
            "This is not a wheel's filename", "Name it like a-1.0-py3-none-any.whl."
        ) from None


def _mismatch(tags: frozenset[Tag], builder_abi: str | None, target: Target) -> str | None:
    if target.rank(tags) is None:
        return f"for another ABI or platform, {min(map(str, tags))}"
    is_compiled = all(tag.platform != "any" for tag in tags)
    if is_compiled and builder_abi not in (None, "none", target.abi):
        return f"built on a system with another ABI, {builder_abi}"
    return None


def _original_of(path: Path) -> str | None:
    """What a second name stands for. piwheels links to folders, and from ARMv6 names to ARMv7 files."""
    if path.is_symlink() and (path.is_dir() or path.readlink().name != path.name):
        return str(path.readlink())
    # A copy of the tree may have turned the links into files.
    twin = path.with_name(path.name.replace("linux_armv6l", "linux_armv7l"))
    return twin.name if twin != path and twin.is_file() and filecmp.cmp(path, twin, shallow=False) else None


MAX_RECORD_BYTES = 64 * 2**20


@dataclass(frozen=True)
class PiwheelsFile:
    builder_abi: str | None = None
    """The only sign of the distribution release that an abi3 wheel was built on."""
    apt_dependencies: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_debian_packages(self.apt_dependencies)


def piwheels_record(wheel: Path) -> PiwheelsFile:
    """An empty record when the site has none, or none that can be read: the wheel is good without it."""
    try:
        return from_json(PiwheelsFile, _files(wheel.absolute().parent).get(wheel.name, {}))
    except ValueError:
        return PiwheelsFile()


@functools.lru_cache(maxsize=1)
def _files(folder: Path) -> dict[str, object]:
    try:
        with (folder.parent.parent / "project" / folder.name / "json" / "index.json").open("rb") as file:
            releases = json.loads(file.read(MAX_RECORD_BYTES))["releases"].values()
        return {name: record for release in releases for name, record in release["files"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}
