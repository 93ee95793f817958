"""Whether the file that the farm would use of a release is one that the requirement's hashes allow."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version
from sqlalchemy import Connection

from wheelfarm_common.model.builds import Diagnosis, WheelFile
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.choice import best_wheel, initial_state
from wheelfarm_master.index.contents import wheel_records
from wheelfarm_master.manifests.manifest import Manifest, Want
from wheelfarm_master.queue.results import JobResult
from wheelfarm_master.upstream.listing import ListedFile, ListedRelease
from wheelfarm_master.upstream.wheel_downloads import UpstreamWheels


@dataclass(frozen=True)
class HashCheck:
    refusal: Diagnosis | None = None
    needs_build: bool = False
    """The sdist is allowed and upstream's wheel is not, as when the wheel is newer than the lock."""
    note: str | None = None


def check_release(
    wants: Sequence[Want],
    release: ListedRelease,
    target: Target,
    forced: bool,
    farm_sha256s: Collection[str],
    downloads: UpstreamWheels,
) -> HashCheck:
    """Raises UpstreamError if a file has to be downloaded and can't be."""
    # A release without a URL is a snapshot, which `as_locked` checks once its wheels are known.
    if not wants or not any(file.url for file in release.files):
        return HashCheck()

    def download(file: ListedFile) -> Path:
        return (downloads.sdists if file.is_sdist else downloads.files).result(file)

    is_upstreams = initial_state(release, target, forced) is State.UPSTREAM
    wheel = best_wheel(release, target) if is_upstreams else None
    return _compare(wants, release, wheel, farm_sha256s, download)


def _compare(
    wants: Sequence[Want],
    release: ListedRelease,
    wheel: ListedFile | None,
    farm_sha256s: Collection[str],
    download: Callable[[ListedFile], Path],
) -> HashCheck:
    """`wheel` is upstream's, if the farm would take it. A file is downloaded if no listed hash can tell."""
    check = HashCheck()
    for want in wants:
        assert want.hashes
        digests = want.hashes.digests
        # A lock that was made against the farm's index names the farm's wheel.
        if any(f"sha256:{each}" in digests for each in farm_sha256s):
            continue
        used = wheel or release.sdist
        if used is None or _is_allowed(used, digests, download):
            continue
        if wheel and release.sdist and _is_allowed(release.sdist, digests, download):
            check = HashCheck(needs_build=True)
        elif want.hashes.may_be_of_piwheels:
            note = (
                f"{want.origin}: {used.filename} is not checked, since the hashes may be of piwheels' own"
                " wheels. Lock again against the farm, or a device will refuse its wheel."
            )
            check = HashCheck(needs_build=check.needs_build, note=note)
        elif not want.hashes.covers_sdist and any(_listed(file) & digests for file in release.files):
            note = f"{want.origin}: {used.filename} is not checked, since only other wheels are listed."
            check = HashCheck(needs_build=check.needs_build, note=note)
        else:
            return HashCheck(_mismatch(want, release.sdist or used))
    return check


def _listed(file: ListedFile) -> set[str]:
    return {f"{algorithm}:{digest.lower()}" for algorithm, digest in file.hashes.items()}


def _is_allowed(file: ListedFile, digests: Collection[str], download: Callable[[ListedFile], Path]) -> bool:
    """Whoever fetches the file checks it against upstream's hashes, so comparing with those is enough."""
    if not _listed(file).isdisjoint(digests):
        return True
    algorithms = {digest.partition(":")[0] for digest in digests} & hashlib.algorithms_guaranteed
    for algorithm in sorted(algorithms - file.hashes.keys()):
        with download(file).open("rb") as content:
            if f"{algorithm}:{hashlib.file_digest(content, algorithm).hexdigest()}" in digests:
                return True
    return False


def _mismatch(want: Want, file: ListedFile) -> Diagnosis:
    listed = f", which has sha256:{file.hashes['sha256']}," if "sha256" in file.hashes else ""
    return Diagnosis(
        Reason.DOWNLOAD_FAILED,
        f"Hash mismatch: upstream's {file.filename}{listed} is not among the hashes at {want.origin}.",
        "Lock again, with the hashes of all its files. If they were all listed, this one has been replaced.",
    )


def as_locked(
    connection: Connection,
    keep_deleted: bool,
    manifest: Manifest,
    target: Target,
    result: JobResult,
    notes: list[str],
) -> JobResult:
    """The result with the build that a device would install, which is the newest that the hashes allow."""
    if not result.wheels or not result.state.is_installable:
        return result
    version = Version(str(result.version))
    wants = manifest.hashed_wants(target, result.name, version)
    digests = manifest.locked_digests(target, result.name)
    if not wants or not digests or any(f"sha256:{wheel.sha256}" in digests for wheel in result.wheels):
        return result
    records = wheel_records(connection, keep_deleted, names=[result.name], targets=[target.name])
    offered = [each for each in records if each.withdrawal is None and Version(each.version) == version]
    if allowed := [each.build_number for each in offered if f"sha256:{each.sha256}" in digests]:
        notes.append(
            f"{result.name} {version} has a newer build for {target.name} than {wants[0].origin} pins."
            " To take it, lock again."
        )
        build = [each for each in offered if each.build_number == max(allowed)]
        wheels = (WheelFile(each.filename, each.sha256, each.size, each.runtime_packages) for each in build)
        return replace(result, wheels=tuple(wheels), is_damaged=False)
    # Of a public name, `check_release` has compared upstream's files.
    archives = {f"sha256:{each.sdist.hashes.get('sha256')}" for each in offered if each.sdist}
    if not any(each.private for each in offered) or archives & digests:
        return result
    mismatch = Diagnosis(
        Reason.DOWNLOAD_FAILED,
        f"Hash mismatch: the farm's {result.wheels[0].filename} is not among the hashes at"
        f" {wants[0].origin}.",
        f"{result.name} is a private name. Lock again with `wheelfarm build --lock`, or name its source in"
        " the command too.",
    )
    return JobResult(
        None, result.name, result.version, target.name, State.FAILED, mismatch.reason, diagnosis=mismatch
    )
