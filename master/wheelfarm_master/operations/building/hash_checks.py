"""Whether the file that the farm would use of upstream's release is one that a line's hashes allow."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace

from wheelfarm_common.index_pages.listing import ListedFile, ListedRelease
from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import Reason
from wheelfarm_master.manifests.manifest import Want
from wheelfarm_master.upstream.wheel_downloads import UpstreamWheels


@frozen
class HashCheck:
    refusal: Diagnosis | None = None
    needs_build: bool = False
    """The sdist is allowed and upstream's wheel is not, as when the wheel is newer than the lock."""
    needs_wheel: bool = False
    """Upstream's wheel is allowed and the sdist is not, so no build of it will do."""
    notes: tuple[str, ...] = ()


def check_release(
    wants: Sequence[Want], release: ListedRelease, wheel: ListedFile | None, downloads: UpstreamWheels
) -> HashCheck:
    """`wheel` is upstream's, if it may be used. A file is downloaded if no listed hash can tell."""
    check, sdist = HashCheck(), release.sdist
    for want in wants:
        assert want.hashes
        digests = want.hashes.digests
        if wheel and _is_allowed(wheel, digests, downloads):
            if not (sdist and listed_digests(sdist) & digests):
                check = replace(check, needs_wheel=True)
        elif sdist and _is_allowed(sdist, digests, downloads):
            check = replace(check, needs_build=wheel is not None)
        elif used := wheel or sdist:
            if want.hashes.may_be_of_piwheels:
                why = (
                    "the hashes may be of piwheels' own wheels. Lock again against the farm, or a device"
                    " will refuse its wheel"
                )
            elif not want.hashes.covers_sdist and any(
                listed_digests(file) & digests for file in release.files
            ):
                why = "only other wheels are listed"
            else:
                return HashCheck(_mismatch(want, sdist or used))
            check = replace(check, notes=(f"{want.origin}: {used.filename} is not checked, since {why}.",))
    return check


def listed_digests(file: ListedFile) -> set[str]:
    return {f"{algorithm}:{digest.lower()}" for algorithm, digest in file.hashes.items()}


def _is_allowed(file: ListedFile, digests: Collection[str], downloads: UpstreamWheels) -> bool:
    """Whoever fetches the file checks it against upstream's hashes, so comparing with those is enough."""
    if not listed_digests(file).isdisjoint(digests):
        return True
    algorithms = {digest.partition(":")[0] for digest in digests} & hashlib.algorithms_guaranteed
    for algorithm in sorted(algorithms - file.hashes.keys()):
        with (downloads.sdists if file.is_sdist else downloads.files).result(file).open("rb") as content:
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
