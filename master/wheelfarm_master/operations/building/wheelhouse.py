"""Filling a folder with the wheels of some results, so that pip installs from it with --no-index."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfarm_common.model.builds import WheelFile
from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.states import State
from wheelfarm_master.catalogue.choice import best_wheel
from wheelfarm_master.catalogue.listings import recorded_project
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.withdrawals import withdrawal_of
from wheelfarm_master.operations.building.offers import Sources
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.storage.blobs import BlobStore, hash_file
from wheelfarm_master.upstream.client import UnknownProjectError
from wheelfarm_master.upstream.listing import ListedFile
from wheelfarm_master.upstream.wheel_downloads import matches


@dataclass
class Wheelhouse:
    folder: Path
    filenames: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def check_writable(folder: Path, remedy: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"Can't write to {folder}: {error.strerror}", remedy) from None


def unless_withdrawn(farm: Farm, result: JobResult) -> JobResult:
    """A result may be hours old. If the index has stopped offering its wheel since, it has none."""
    if not result.state.is_final or result.is_damaged or not (cause := _withdrawal(farm, result)):
        return result
    if not result.state.is_installable:
        return replace(result, wheels=())
    note = f"its wheel was withdrawn while this command waited: {cause}"
    return JobResult(result.job_id, result.name, result.version, result.target, State.SKIPPED, note=note)


def _withdrawal(farm: Farm, result: JobResult) -> str | None:
    with farm.database.connect() as connection:
        for wheel in result.wheels:
            if cause := withdrawal_of(connection, result.target, wheel.filename, farm.settings.keep_deleted):
                return cause
        if result.wheels or result.state is not State.UPSTREAM:
            return None
        with contextlib.suppress(UnknownProjectError):
            listing = recorded_project(connection, canonicalize_name(result.name)).listing
            release = listing.releases.get(Version(str(result.version)))
            if release and best_wheel(release, farm.settings.target(result.target)):
                return None
    return "no longer listed"


def fill_wheelhouse(sources: Sources, results: Sequence[JobResult], folder: Path) -> Wheelhouse:
    """Files that are already right stay, and no file appears in part. The results are of one target."""
    house = Wheelhouse(folder)
    folder.mkdir(exist_ok=True)
    downloads = []
    for result in results:
        with _reporting(house):
            if result.state is State.UPSTREAM and not result.wheels:
                wheel = _upstream_wheel(sources, result)
                if _has(folder / wheel.filename, wheel.hashes):
                    house.filenames.append(wheel.filename)
                else:
                    sources.wheels.files.start(wheel)
                    downloads.append(wheel)
            elif not result.wheels and result.state not in (State.FAILED, State.SKIPPED):
                raise _no_wheel(result)
            for built in result.wheels:
                if not _has(folder / built.filename, {"sha256": built.sha256}):
                    _fetch(sources.farm.files, built, folder)
                house.filenames.append(built.filename)
    for wheel in downloads:
        with _reporting(house):
            _place(sources.wheels.files.result(wheel), folder / wheel.filename)
            house.filenames.append(wheel.filename)
    return house


def served_hashes(sources: Sources, result: JobResult) -> list[str]:
    """The sha256 of each file that the farm's index would have a device install for this result."""
    if result.wheels:
        return [wheel.sha256 for wheel in result.wheels]
    if result.state is not State.UPSTREAM:
        raise _no_wheel(result)
    wheel = _upstream_wheel(sources, result)
    # Some indexes list only an md5, or nothing, and installers accept neither in a lock file.
    return [wheel.hashes.get("sha256", "").lower() or hash_file(sources.wheels.files.result(wheel))]


def _no_wheel(result: JobResult) -> FarmError:
    return FarmError(
        f"{result.name} {result.version} is {result.state} on {result.target}, but has no wheel",
        "Run `wheelfarm check --repair`, and build again.",
    )


@contextlib.contextmanager
def _reporting(house: Wheelhouse) -> Iterator[None]:
    try:
        yield
    except FarmError as error:
        house.problems.append(str(error))


def _has(path: Path, hashes: dict[str, str]) -> bool:
    return path.is_file() and matches(path, hashes)


def _fetch(files: BlobStore, wheel: WheelFile, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder, prefix=".draft-") as drafts:
        draft = Path(drafts, "wheel")
        if not files.copy_to(wheel.sha256, draft):
            raise FarmError(
                f"The store's copy of {wheel.filename} is missing or damaged", "Run `wheelfarm check`."
            )
        draft.replace(folder / wheel.filename)


def _upstream_wheel(sources: Sources, result: JobResult) -> ListedFile:
    project = sources.projects.result(canonicalize_name(result.name))
    release = project.listing.releases.get(Version(result.version)) if project and result.version else None
    wheel = best_wheel(release, sources.farm.settings.target(result.target)) if release else None
    if wheel is None or Path(wheel.filename).name != wheel.filename:
        raise FarmError(
            f"Upstream no longer has a wheel of {result.name} {result.version} for {result.target}",
            "Build it with --force.",
        )
    return wheel


def _place(source: Path, destination: Path) -> None:
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".draft-") as drafts:
        Path(shutil.copyfile(source, Path(drafts, "wheel"))).replace(destination)
