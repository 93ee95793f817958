"""Publishing wheels that were built elsewhere: single files, or a tree such as piwheels' simple/."""

import contextlib
import filecmp
import functools
import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from pathlib import Path

from packaging.tags import Tag
from packaging.utils import BuildTag, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from wheelfarm_common.model.errors import FarmError, InvalidWheelError, MachineError, UsageError
from wheelfarm_common.model.recipes import check_debian_packages
from wheelfarm_common.model.records import from_json
from wheelfarm_common.model.targets import Target
from wheelfarm_common.wheels.checks import check_wheel
from wheelfarm_master.catalogue.listings import recorded_project
from wheelfarm_master.catalogue.private_names import is_private, upstream_knows
from wheelfarm_master.catalogue.releases import ensure_release
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.publishing import (
    Candidate,
    Destination,
    Entry,
    has_used_name,
    is_new,
    record_entries,
)
from wheelfarm_master.index.stored_wheels import mark
from wheelfarm_master.index.withdrawals import Withdrawal, make_private, withdrawal_of
from wheelfarm_master.operations.examining import examine_import
from wheelfarm_master.operations.refresh import refresh_project
from wheelfarm_master.queue.index_changes import mark_imported
from wheelfarm_master.storage.blobs import hash_file
from wheelfarm_master.upstream.client import UnknownProjectError, UpstreamError
from wheelfarm_master.upstream.fetching import fetch_listing
from wheelfarm_master.upstream.listing import Listing

_UPSTREAM_SECONDS = 10
_OUTAGE_FAILURES = 3
"""After so many in a row, an import stops asking upstream."""


_NOT_OFFERED = {
    Withdrawal.DELETED: "but not offered, as upstream has deleted the release. See keep_deleted",
    Withdrawal.QUARANTINED: "but not offered, as upstream has quarantined the project",
    Withdrawal.PRIVATE: "but not offered, as the farm built it from upstream and the name is private",
}


class Outcome(StrEnum):
    IMPORTED = "imported"
    PRESENT = "present"
    SKIPPED = "skipped"
    REFUSED = "refused"


class Privacy(Enum):
    """Whether an imported name is private, and why."""

    PUBLIC = auto()
    PRIVATE = auto()
    """The operator says so."""
    UNKNOWN_UPSTREAM = auto()
    UNCONFIRMED = auto()
    """Upstream can't be asked. Taking the name for public could hand it to a stranger."""
    UNCHANGED = auto()
    """It was private before."""


@dataclass(frozen=True)
class ImportResult:
    path: Path
    target: str
    outcome: Outcome
    why: str | None = None
    privacy: Privacy | None = None
    """Of the project's name, for a wheel that is imported."""


class _Names:
    """Finds out, once for each name, whether upstream knows it."""

    def __init__(self, farm: Farm, all_private: bool, dry_run: bool) -> None:
        self._farm = farm
        self._dry_run = dry_run
        self._failures_in_a_row = 0
        self.all_private = all_private
        self.privacy = functools.cache(self._find_out)

    def _find_out(self, name: str) -> Privacy:
        if self.all_private:
            return Privacy.PRIVATE
        with self._farm.database.connect() as connection:
            if is_private(connection, name):
                return Privacy.UNCHANGED
        if self._failures_in_a_row < _OUTAGE_FAILURES:
            try:
                listing = self._ask(name)
                self._failures_in_a_row = 0
                return Privacy.PUBLIC if upstream_knows(listing) else Privacy.UNKNOWN_UPSTREAM
            except UpstreamError:
                self._failures_in_a_row += 1
        with self._farm.database.connect() as connection, contextlib.suppress(UnknownProjectError):
            if upstream_knows(recorded_project(connection, name).listing):
                return Privacy.PUBLIC
        return Privacy.UNCONFIRMED

    def _ask(self, name: str) -> Listing | None:
        settings = self._farm.settings
        if self._dry_run:
            return fetch_listing(settings.upstream, name, _UPSTREAM_SECONDS)
        with contextlib.suppress(UnknownProjectError):
            return refresh_project(self._farm, name, timeout=_UPSTREAM_SECONDS).listing
        return None


def import_wheels(
    farm: Farm,
    paths: Sequence[Path],
    targets: Sequence[Target],
    *,
    private: bool = False,
    dry_run: bool = False,
) -> Iterator[ImportResult]:
    """One result for each wheel and target, as it comes. A bad file never stops the next."""
    names = _Names(farm, private, dry_run)
    for path in paths:
        for found in _walk(path) if path.is_dir() else [path]:
            for target in targets:
                yield _import(farm, names, found, target, dry_run)


def publish_wheel(
    farm: Farm,
    path: Path,
    *,
    filename: str,
    project: str,
    version: str,
    target: Target,
    runtime_packages: tuple[str, ...] = (),
    privacy: Privacy = Privacy.PUBLIC,
) -> bool:
    """Check a wheel and publish it unchanged. False when the target already has this very file."""
    with tempfile.TemporaryDirectory(dir=farm.files.spool, prefix="import-") as folder:
        # The copy is what gets checked, so nobody can change the file in between.
        copy = Path(shutil.copyfile(path, Path(folder, "wheel")))
        checked = check_wheel(copy, filename=filename, project=project, version=version, target=target)
        wheel = Candidate(copy, filename, hash_file(copy), checked, runtime_packages)
        with farm.database.begin() as connection:
            name = canonicalize_name(project)
            destination = Destination(*ensure_release(connection, name, Version(version)), name, target)
            added = is_new(connection, target, filename, wheel.sha256)
            farm.files.add(copy, wheel.sha256)
            mark(connection, [wheel.sha256], damaged=False)
            if privacy not in (Privacy.PUBLIC, Privacy.UNCHANGED):
                make_private(connection, name, confirmed=privacy is not Privacy.UNCONFIRMED)
            if added:
                record_entries(connection, [Entry(destination, wheel, wheel.sha256)])
                job_id = mark_imported(
                    connection, destination.project_id, destination.release_id, target.name
                )
    # A site such as piwheels has found the packages already, and brings wheels by the thousand.
    if added and not runtime_packages:
        with contextlib.suppress(UsageError):  # A malformed recipe is reported when the wheel is asked for.
            examine_import(farm, job_id)
    return added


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


def _import(farm: Farm, names: _Names, path: Path, target: Target, dry_run: bool) -> ImportResult:
    result = functools.partial(ImportResult, path, target.name)
    try:
        if original := _original_of(path):
            return result(Outcome.SKIPPED, f"an alias of {original}")
        if not path.is_file():
            return result(
                Outcome.REFUSED, "It is neither a file nor a folder that can be read. Check its owner."
            )
        project, version, _, tags = _parse(path.name)
        record = piwheels_record(path)
        if mismatch := _mismatch(tags, record.builder_abi, target):
            return result(Outcome.SKIPPED, mismatch)
        with farm.database.connect() as connection:
            is_present = has_used_name(connection, target, path.name)
        # Running an import again asks upstream nothing, and leaves a name as the operator has set it since.
        privacy = names.privacy(project) if names.all_private or not is_present else None
        if dry_run:
            check_wheel(path, filename=path.name, project=project, version=str(version), target=target)
            with farm.database.connect() as connection:
                added = is_new(connection, target, path.name, hash_file(path))
        else:
            added = publish_wheel(
                farm,
                path,
                filename=path.name,
                project=project,
                version=str(version),
                target=target,
                runtime_packages=record.apt_dependencies,
                privacy=privacy or Privacy.PUBLIC,
            )
    except (PermissionError, FileNotFoundError) as error:
        return result(Outcome.REFUSED, f"{error.filename}: {error.strerror}. Check the path and its owner.")
    except MachineError:
        raise
    except FarmError as error:
        return result(Outcome.REFUSED, str(error))
    with farm.database.connect() as connection:
        cause = withdrawal_of(connection, target.name, path.name, farm.settings.keep_deleted)
    why = _NOT_OFFERED.get(cause) if cause else None
    return result(Outcome.IMPORTED if added else Outcome.PRESENT, why, privacy)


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
