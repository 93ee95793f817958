"""How the index offers a file: where it is, and whether it is yanked or withdrawn."""

from collections.abc import Iterable

from packaging.version import Version

from wheelfarm_master.upstream.listing import ListedFile

QUARANTINED = "quarantined"


def file_path(sha256: str, filename: str) -> str:
    """A wheel's URL below the site's root, without a leading slash."""
    # Of the characters that a published filename may hold, only + is read as another by some servers.
    return f"files/{sha256}/{filename.replace('+', '%2B')}"


def is_withdrawn(*, removed: bool, project_status: str) -> bool:
    """Whether a wheel is neither listed nor served."""
    return removed or project_status == QUARANTINED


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
