"""Step 1: from a command's specs and files to what it asks for. Nothing on the farm changes."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from wheelfarm_common.model.errors import UsageError
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.file_formats import read_files
from wheelfarm_master.manifests.locations import KnownIndexes
from wheelfarm_master.manifests.manifest import COMMAND_LINE, Manifest, Refusal
from wheelfarm_master.manifests.requirements import normalised
from wheelfarm_master.operations.building.own_sources import NamedSource, SourceReader

_STREAMS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))


@dataclass(frozen=True)
class BuildRequest:
    """A command's arguments."""

    command: str
    specs: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    constraint_files: tuple[Path, ...] = ()
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    force: bool = False
    with_deps: bool = False
    out: Path | None = None
    lock: Path | None = None
    strict: bool = False
    dry_run: bool = False
    pins: bool = False
    """Find each release's hashes, as `lock` does. Both need `with_deps`, since every dependency is pinned."""
    is_trial: bool = False
    """Own sources are built for this command alone."""


@dataclass(frozen=True)
class ReadFiles:
    """As far as a request can be read without the farm, so that a wrong call is refused at once."""

    request: BuildRequest
    draft: ManifestDraft
    is_malformed: bool
    """Whether a spec on the command line is. The others are built all the same."""


@dataclass(frozen=True)
class Reading:
    request: BuildRequest
    manifest: Manifest
    sources: tuple[NamedSource, ...]
    refusals: tuple[Refusal, ...]
    notes: tuple[str, ...]


def read_request(settings: Settings, request: BuildRequest) -> ReadFiles:
    if not request.specs and not request.files:
        raise UsageError("There is nothing to build", f"Try `wheelfarm {request.command} NAME`, or -r FILE.")
    draft = ManifestDraft(
        targets=[settings.target(name) for name in request.targets] or [settings.target()],
        extras=normalised(request.extras),
        groups=normalised(request.groups),
        indexes=KnownIndexes.of(settings),
    )
    for spec in request.specs:
        draft.add(spec, COMMAND_LINE)
    is_malformed = bool(draft.problems)
    read_files(draft, request.files, request.constraint_files)
    for target in draft.targets:
        if not draft.wants[target.name] and not draft.problems and not draft.own_sources:
            draft.notes.append(f"No requirement applies to {target.name}.")
    _check_destinations(request)
    return ReadFiles(request, draft, is_malformed)


def read_sources(files: ReadFiles, reader: SourceReader) -> Reading:
    """Finish the draft, with a pin in the place of each own source."""
    draft = files.draft
    sources = reader.pin_all(draft, with_deps=files.request.with_deps)
    return Reading(files.request, draft.finish(), sources, tuple(draft.refusals), tuple(draft.notes))


def _check_destinations(request: BuildRequest) -> None:
    """Find out before hours of building."""
    lock, remedy = request.lock, "Give --lock another file."
    if lock and lock.resolve() in [file.resolve() for file in request.files]:
        raise UsageError(f"--lock would overwrite {lock}, which -r reads", remedy)
    # /dev/stdout may stand for an ordinary file, such as a log, which writing the lock would replace.
    if lock and (lock.parent in _STREAMS or (lock.exists() and not lock.is_file())):
        raise UsageError(f"{lock} is not an ordinary file", remedy)
    if request.out and not request.dry_run:
        _check_writable(request.out, "Give --out another folder.")
    if lock and not request.dry_run:
        _check_writable(lock.resolve().parent, remedy)


def _check_writable(folder: Path, remedy: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"Can't write to {folder}: {error.strerror}", remedy) from None
