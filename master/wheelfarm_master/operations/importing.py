"""Publishing wheels that were built elsewhere: single files, or a tree such as piwheels' simple/."""

import contextlib
import filecmp
import functools
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, StrEnum, auto
from pathlib import Path

from packaging.tags import Tag
from packaging.utils import BuildTag, canonicalize_name, parse_wheel_filename
from packaging.version import Version
from sqlalchemy import Connection, Engine

from wheelfarm_common.index_pages.listing import Listing
from wheelfarm_common.model.errors import FarmError, InvalidWheelError, MachineError, UsageError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import check_debian_packages
from wheelfarm_common.model.records import from_json
from wheelfarm_common.model.targets import Target
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_common.wheels.checks import check_wheel
from wheelfarm_master.catalogue.listings import recorded_project
from wheelfarm_master.catalogue.private_names import is_private, upstream_knows
from wheelfarm_master.catalogue.releases import ensure_release
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.job_wheels import offered_build
from wheelfarm_master.index.publishing import Candidate, Destination, has_used_name, is_new, record_import
from wheelfarm_master.index.stored_wheels import mark
from wheelfarm_master.index.withdrawals import Withdrawal, make_private, withdrawal_of
from wheelfarm_master.operations.examining import Examiner
from wheelfarm_master.operations.refresh import refresh_project
from wheelfarm_master.queue.examinations import has_slave_for
from wheelfarm_master.queue.job_types import Priority
from wheelfarm_master.queue.jobs import NewJob
from wheelfarm_master.queue.requests import place_job
from wheelfarm_master.queue.results import JobResult, results_of
from wheelfarm_master.upstream.errors import UnknownProjectError, UpstreamError
from wheelfarm_master.upstream.fetching import fetch_listing
from wheelfarm_master.upstream.wheel_downloads import matches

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


@frozen
class ImportResult:
    path: Path
    target: str
    outcome: Outcome
    why: str | None = None
    privacy: Privacy | None = None
    """Of the project's name, for a wheel that is imported."""


class _Names:
    """Finds out, once for each name, whether upstream knows it."""

    def __init__(self, database: Engine, ask_upstream: Callable[[str], Listing | None]) -> None:
        self._database = database
        self._ask = ask_upstream
        self._failures_in_a_row = 0
        # A folder's wheels come project by project, and a whole site's listings would fill the memory.
        self.look_up = functools.lru_cache(maxsize=8)(self._look_up)

    def _look_up(self, name: str) -> tuple[Privacy, Listing | None]:
        with self._database.connect() as connection:
            if is_private(connection, name):
                return Privacy.UNCHANGED, None
        if self._failures_in_a_row < _OUTAGE_FAILURES:
            try:
                listing = self._ask(name)
                self._failures_in_a_row = 0
                return (Privacy.PUBLIC if upstream_knows(listing) else Privacy.UNKNOWN_UPSTREAM), listing
            except UpstreamError:
                self._failures_in_a_row += 1
        with self._database.connect() as connection, contextlib.suppress(UnknownProjectError):
            if upstream_knows(listing := recorded_project(connection, name).listing):
                return Privacy.PUBLIC, listing
        return Privacy.UNCONFIRMED, None


def is_of_upstreams_project(path: Path, version: Version, listing: Listing) -> bool:
    """Whether a wheel is upstream's own file, or lies in an index of builds of upstream's releases."""
    release = listing.releases.get(version)
    if release and any(
        file.hashes and matches(path, file.hashes) for file in release.files if file.filename == path.name
    ):
        return True
    folder = path.absolute().parent
    # `pip wheel .` also leaves a wheel in a folder of the project's name.
    is_in_an_index = folder.parent.name == "simple" and canonicalize_name(folder.name) == listing.name
    return (is_in_an_index and release is not None) or path.name in _files(folder)


@frozen
class Importer:
    farm: Farm
    private: bool | None = None
    """The operator's word on whether the wheels are their own, or are of upstream's projects."""
    dry_run: bool = False

    def import_all(self, paths: Sequence[Path], targets: Sequence[Target]) -> Iterator[ImportResult]:
        """One result for each wheel and target, as it comes. A bad file never stops the next."""
        names = _Names(self.farm.database, self._ask_upstream)
        for path in paths:
            for found in _walk(path) if path.is_dir() else [path]:
                for target in targets:
                    refused = functools.partial(ImportResult, found, target.name, Outcome.REFUSED)
                    try:
                        yield self._import(names, found, target)
                    except (PermissionError, FileNotFoundError) as error:
                        yield refused(f"{error.filename}: {error.strerror}. Check the path and its owner.")
                    except MachineError:
                        raise
                    except FarmError as error:
                        yield refused(str(error))

    def _ask_upstream(self, name: str) -> Listing | None:
        if self.dry_run:
            return fetch_listing(self.farm.settings.upstream, name, _UPSTREAM_SECONDS)
        with contextlib.suppress(UnknownProjectError):
            return refresh_project(
                self.farm.database, self.farm.settings, name, timeout=_UPSTREAM_SECONDS
            ).listing
        return None

    def _import(self, names: _Names, path: Path, target: Target) -> ImportResult:
        result = functools.partial(ImportResult, path, target.name)
        if original := _original_of(path):
            return result(Outcome.SKIPPED, f"an alias of {original}")
        if not path.is_file():
            raise FarmError("It is neither a file nor a folder that can be read", "Check its owner.")
        project, version, _, tags = _parse(path.name)
        record = piwheels_record(path)
        if mismatch := _mismatch(tags, record.builder_abi, target):
            return result(Outcome.SKIPPED, mismatch)
        with self.farm.database.connect() as connection:
            is_present = has_used_name(connection, target, path.name)
        # Running an import again asks upstream nothing, and leaves a name as the operator has set it since.
        privacy = self._privacy(names, path, project, version) if self.private or not is_present else None
        added = self.publish(path, path.name, target, privacy or Privacy.PUBLIC, record.apt_dependencies)
        with self.farm.database.connect() as connection:
            cause = withdrawal_of(connection, target.name, path.name, self.farm.settings.keep_deleted)
        why = _NOT_OFFERED.get(cause) if cause else None
        return result(Outcome.IMPORTED if added else Outcome.PRESENT, why, privacy)

    def _privacy(self, names: _Names, path: Path, project: str, version: Version) -> Privacy:
        if self.private:
            return Privacy.PRIVATE
        privacy, listing = names.look_up(project)
        is_unsaid = self.private is None and privacy is Privacy.PUBLIC
        if is_unsaid and listing and not is_of_upstreams_project(path, version, listing):
            raise FarmError(
                f"Upstream has a project named {project}, and this wheel is not one of its files",
                "Pass --private if the wheel is your own, or --public if it is a build of that project.",
            )
        return privacy

    def publish(
        self,
        path: Path,
        filename: str,
        target: Target,
        privacy: Privacy = Privacy.PUBLIC,
        runtime_packages: tuple[str, ...] = (),
    ) -> bool:
        """Check a wheel and publish it unchanged. False when the target already has this very file."""
        name, version, _, _ = _parse(filename)
        with self.farm.files.scratch("import") as folder, self.farm.database.connect() as connection:
            # The copy is what gets checked, so nobody can change the file in between.
            copy = path if self.dry_run else shutil.copyfile(path, folder / "wheel")
            checked = check_wheel(copy, filename=filename, project=name, version=str(version), target=target)
            wheel = Candidate(copy, filename, hash_file(copy), checked, runtime_packages)
            place = Destination(*ensure_release(connection, name, version), name, target)
            added = is_new(connection, target, filename, wheel.sha256)
            if self.dry_run:
                return added
            self.farm.files.add(copy, wheel.sha256)
            mark(connection, [wheel.sha256], damaged=False)
            if privacy not in (Privacy.PUBLIC, Privacy.UNCHANGED):
                make_private(connection, name, confirmed=privacy is not Privacy.UNCONFIRMED)
            result = self._record(connection, place, wheel) if added else None
            # A site such as piwheels has found the packages already, and brings wheels by the thousand.
            # With no slave at hand, the examination waits until someone asks for the wheel.
            examines_now = not runtime_packages and has_slave_for(connection, target.name)
            connection.commit()
        if result and examines_now:
            with contextlib.suppress(UsageError):  # A bad recipe is reported when the wheel is asked for.
                Examiner(
                    self.farm.database, self.farm.files, self.farm.settings, Priority.FRESH
                ).examine_imported(result)
        return added

    def _record(self, connection: Connection, place: Destination, wheel: Candidate) -> JobResult | None:
        """The wheel becomes its release's result, unless a build with a higher tag outranks it."""
        record_import(connection, place, wheel)
        offered = offered_build(connection, place.release_id, place.target.name)
        if offered is None or wheel.filename not in offered.filenames:
            return None
        new = NewJob(place.project_id, place.release_id, place.target.name, Priority.OPERATOR)
        job_id = place_job(connection, self.farm.settings, new.for_wheels(offered.filenames))
        return results_of(connection, [job_id])[0]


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


@frozen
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
