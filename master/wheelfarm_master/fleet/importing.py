"""Publishing wheels that were built elsewhere: single files, or a tree such as piwheels' simple/."""

import filecmp
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from packaging.utils import parse_wheel_filename
from sqlalchemy import select

from wheelfarm_common.errors import FarmError, MachineError
from wheelfarm_common.targets import Target
from wheelfarm_common.wheels.checks import check_wheel
from wheelfarm_master.database.tables.wheels import wheels
from wheelfarm_master.farm import Farm
from wheelfarm_master.store.files import hash_file
from wheelfarm_master.store.outside import publish_wheel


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
        if path.is_dir():
            return Outcome.REFUSED, "The folder can't be read. Check its owner."
        project, version, _, tags = parse_wheel_filename(path.name)
        if target.rank(tags) is None:
            tag = "-".join(path.stem.split("-")[-3:])
            return Outcome.SKIPPED, f"for another ABI or platform, {tag}"
        publish = _would_publish if dry_run else publish_wheel
        is_new = publish(farm, path, filename=path.name, project=project, version=str(version), target=target)
    except ValueError:
        return Outcome.REFUSED, "Its name is not a wheel's filename, such as name-1.0-py3-none-any.whl."
    except (PermissionError, FileNotFoundError) as error:
        return Outcome.REFUSED, f"{error.filename}: {error.strerror}. Check the path and its owner."
    except MachineError:
        raise
    except FarmError as error:
        return Outcome.REFUSED, str(error)
    return Outcome.IMPORTED if is_new else Outcome.PRESENT, None


def _original_of(path: Path) -> str | None:
    """What a second name stands for. piwheels links to folders, and from ARMv6 names to ARMv7 files."""
    if path.is_symlink() and (path.is_dir() or path.readlink().name != path.name):
        return str(path.readlink())
    # A copy of the tree may have turned the links into files.
    twin = path.with_name(path.name.replace("linux_armv6l", "linux_armv7l"))
    return twin.name if twin != path and twin.is_file() and filecmp.cmp(path, twin, shallow=False) else None


def _would_publish(
    farm: Farm, path: Path, *, filename: str, project: str, version: str, target: Target
) -> bool:
    check_wheel(path, filename=filename, project=project, version=version, target=target)
    with farm.database.connect() as connection:
        query = select(wheels.c.sha256, wheels.c.removed_at).filter_by(target=target.name, filename=filename)
        taken = connection.execute(query).first()
    if taken and (taken.removed_at or taken.sha256 != hash_file(path)):
        raise FarmError(f"{target.name} has already used this filename", "Give the wheel a build tag.")
    return taken is None
