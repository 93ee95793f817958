"""What a project's page says: the farm's wheels for one target, merged with upstream's files."""

import dataclasses
import operator
import re
from collections.abc import Iterable
from typing import NamedTuple

from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfarm_common.index_pages.listing import ListedFile, parse_filename, read_version
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target

QUARANTINED = "quarantined"
APPLICATIONS_PAGE = "applications"
"""Below a target: the page for --find-links, with the wheels that applications' own recipes have built."""
_BUILD_TAG = re.compile(r"[^-]+-[^-]+-(\d{1,18})")


def file_path(sha256: str, filename: str) -> str:
    """A wheel's URL below the site's root, without a leading slash."""
    # Of the characters that a published filename may hold, only + is read as another by some servers.
    return f"files/{sha256}/{filename.replace('+', '%2B')}"


def yank_reason(
    *, operator_yank: str | None, upstream_yank: str | None, deleted: bool, outranks_rebuild: bool
) -> str | None:
    """Why a wheel is yanked, which may be empty, or None. `deleted` is its release's or its project's."""
    if operator_yank is not None:
        return operator_yank
    if deleted:
        return "Deleted upstream"
    if upstream_yank is not None:
        return upstream_yank
    return "Replaced by a newer build" if outranks_rebuild else None


def with_operator_yanks(files: Iterable[ListedFile], yanks: dict[Version, str]) -> list[ListedFile]:
    """Upstream's files, with the operator's reason on those of each release that the operator has yanked."""
    if not yanks:
        return list(files)
    return [file._replace(yank=yanks[file.version]) if file.version in yanks else file for file in files]


class FarmWheel(NamedTuple):
    id: int
    target: str
    filename: str
    sha256: str
    size: int
    metadata_sha256: str
    requires_python: str | None
    upload_time: str
    """That of its source, so that an installer which is given a date takes it wherever it would compile."""
    withdrawn: bool
    outranks_rebuild: bool
    version: str
    operator_yank: str | None
    upstream_yank: str | None
    release_deleted: bool
    locks_only: bool = False


@frozen
class Project:
    """All that the farm knows which bears on a project's pages."""

    name: str
    wheels: tuple[FarmWheel, ...] = ()
    """Withdrawn ones too."""
    upstream_files: tuple[ListedFile, ...] = ()
    """Empty when merging is off."""
    operator_yanks: dict[Version, str] = dataclasses.field(default_factory=dict)
    watched_targets: tuple[str, ...] = ()
    status: str = "active"
    status_reason: str | None = None
    deleted: bool = False
    private: bool = False

    @property
    def offered_wheels(self) -> list[FarmWheel]:
        return [wheel for wheel in self.wheels if not wheel.withdrawn]

    def concerns(self, target: str) -> bool:
        """Whether the farm has a stake in this page. If not, the page only repeats upstream's."""
        has_wheels = any(wheel.target == target for wheel in self.wheels)
        return self.private or has_wheels or target in self.watched_targets or bool(self.operator_yanks)


@frozen
class ProjectPage:
    name: str
    status: str
    status_reason: str | None
    versions: tuple[str, ...] = ()
    farm_files: tuple[ListedFile, ...] = ()
    """Their URLs are relative to the site's root."""
    upstream_files: tuple[ListedFile, ...] = ()


def page_of(project: Project, target: Target) -> ProjectPage | None:
    """The page for one target, or None when the farm knows nothing to put on it."""
    if project.status == QUARANTINED:
        return ProjectPage(project.name, project.status, project.status_reason)
    # A name that the farm has used stands for those bytes for ever, even once they are removed.
    taken = {wheel.filename for wheel in project.wheels if wheel.target == target.name}
    # A private name has a page on every target, or else installers would be sent to upstream for it.
    if not taken and not project.upstream_files and not project.private:
        return None
    # A yank would not keep an application's own build from others, since uv ignores it for a pinned version.
    wheels = [each for each in project.offered_wheels if each.target == target.name and not each.locks_only]
    taken.update(_upstream_rivals(project, wheels, target))
    merged = [file for file in project.upstream_files if file.filename not in taken]
    merged = with_operator_yanks(merged, project.operator_yanks)
    return ProjectPage(
        project.name,
        project.status,
        project.status_reason,
        _versions(wheels, merged),
        tuple(as_listed(wheel, project.deleted) for wheel in wheels),
        tuple(merged),
    )


def may_be_preferred(rival: str, ours: str, target: Target) -> bool:
    """Whether some installer on the target could take `rival` over `ours`, a wheel of the same release.

    Installers disagree on the order of platform tags: pip before 26.3 and uv put manylinux ahead of linux.
    So a wheel counts as beaten only by what they all go by: compiled code, or else a higher build tag.
    """
    rival_tags, our_tags = _usable_tags(rival, target), _usable_tags(ours, target)
    if not rival_tags or not our_tags:
        return False
    if rival_tags == our_tags:
        return _build_number(rival) >= _build_number(ours)
    return _is_pure(our_tags) or not _is_pure(rival_tags)


def _usable_tags(filename: str, target: Target) -> set[Tag]:
    _, tags = parse_filename(filename, canonicalize_name(filename.partition("-")[0]))
    return {tag for tag in tags or () if tag in target.tag_ranks}


def _is_pure(tags: set[Tag]) -> bool:
    return all(tag.platform == "any" for tag in tags)


def _build_number(filename: str) -> int:
    tag = _BUILD_TAG.match(filename)
    return int(tag[1]) if tag else -1


def _upstream_rivals(project: Project, wheels: list[FarmWheel], target: Target) -> set[str]:
    """Upstream's wheels that could be installed in place of the farm's.

    They must leave the page: a yank is not enough, since uv ignores it for a pinned version.
    """
    # The newest build of each release is listed first.
    newest: dict[Version | None, str] = {}
    for wheel in wheels:
        if _usable_tags(wheel.filename, target):
            newest.setdefault(read_version(wheel.version), wheel.filename)
    fitting = (file for file in project.upstream_files if file.tags and target.rank(file.tags) is not None)
    return {
        file.filename
        for file in fitting
        if file.version in newest and may_be_preferred(file.filename, newest[file.version], target)
    }


def _versions(wheels: list[FarmWheel], merged: list[ListedFile]) -> tuple[str, ...]:
    """Oldest first. Equal versions, such as 1.0 and 1.0.0, are listed once."""
    # Upstream's order is kept up to the sort, which is quick on what is nearly sorted.
    upstreams = dict.fromkeys(file.version for file in merged if file.version is not None)
    spellings = {version: str(version) for version in upstreams}
    for spelling in sorted({wheel.version for wheel in wheels}.difference(spellings.values())):
        spellings.setdefault(Version(spelling), spelling)
    return tuple(spelling for _, spelling in sorted(spellings.items(), key=operator.itemgetter(0)))


def as_listed(wheel: FarmWheel, project_deleted: bool) -> ListedFile:
    yank = yank_reason(
        operator_yank=wheel.operator_yank,
        upstream_yank=wheel.upstream_yank,
        deleted=project_deleted or wheel.release_deleted,
        outranks_rebuild=wheel.outranks_rebuild,
    )
    return ListedFile(
        wheel.filename,
        file_path(wheel.sha256, wheel.filename),
        {"sha256": wheel.sha256},
        wheel.size,
        wheel.upload_time,
        wheel.requires_python,
        yank,
        {"sha256": wheel.metadata_sha256},
    )
