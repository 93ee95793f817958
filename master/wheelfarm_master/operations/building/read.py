"""Step 1: from a command's specs and files to what it asks for. Nothing on the farm changes."""

import contextlib
import functools
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import NormalizedName
from packaging.version import Version

from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.file_formats import read_files
from wheelfarm_master.manifests.locations import KnownIndexes
from wheelfarm_master.manifests.manifest import COMMAND_LINE, Manifest, Refusal
from wheelfarm_master.manifests.requirements import normalised, parse_requirement
from wheelfarm_master.manifests.requirements_txt import logical_lines, read_requirements_text
from wheelfarm_master.operations.building.application import Application, find_application
from wheelfarm_master.operations.building.lock_file import Lock, pins_for
from wheelfarm_master.operations.building.lock_formats import is_pylock, read_farm_facts, read_lock
from wheelfarm_master.operations.building.own_sources import NamedSource, Origins, SourceReader
from wheelfarm_master.own_sources.metadata import files_read
from wheelfarm_master.own_sources.selection import LOCK_HEADING

_STREAMS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
_ANOTHER_LOCK = "Give --lock another file."
_OTHER_TOOLS_FILES = (
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "Pipfile",
    "Pipfile.lock",
    "uv.lock",
    "poetry.lock",
    "pdm.lock",
)


@frozen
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
    locked: bool = False
    upgrade: bool = False
    upgrade_packages: tuple[str, ...] = ()
    strict: bool = False
    test: bool = False
    dry_run: bool = False
    pins: bool = False
    """Find each release's hashes, as `lock` does. Both need `with_deps`, since every dependency is pinned."""
    is_trial: bool = False
    """Own sources are built for this command alone."""


@frozen
class ReadFiles:
    """As far as a request can be read without the farm, so that a wrong call is refused at once."""

    request: BuildRequest
    draft: ManifestDraft
    is_malformed: bool
    """Whether a spec on the command line is. The others are built all the same."""
    application: Application
    given: Lock
    earlier: Lock | None
    upgraded: frozenset[NormalizedName]


@frozen
class Reading:
    request: BuildRequest
    manifest: Manifest
    sources: tuple[NamedSource, ...]
    origins: Origins
    refusals: tuple[Refusal, ...]
    notes: tuple[str, ...]
    application: Application
    given: Lock
    """What the farm's comments say in the files that were read. Their pins are in the manifest."""
    earlier: Lock | None
    """What the file of --lock holds now."""
    upgraded: frozenset[NormalizedName]
    """The projects of --upgrade-package."""

    def kept(self, target: Target, name: NormalizedName) -> Mapping[Version, frozenset[str]]:
        """The earlier lock's versions of a project, which stay if they still fit, each with its hashes."""
        return self._kept[target.name].get(name, {})

    def locked_versions(self, target: Target, name: NormalizedName) -> frozenset[Version]:
        """Those that the earlier lock pins, or a line with hashes."""
        return frozenset([*self.kept(target, name), *self.manifest.hashed_pins(target, name)])

    def digests(self, target: Target, name: NormalizedName) -> frozenset[str]:
        """The hashes that choose among the farm's builds of a project."""
        kept = frozenset[str]().union(*self.kept(target, name).values())
        return self.manifest.locked_digests(target, name) or kept

    def locked_names(self, target: Target) -> set[NormalizedName]:
        """The projects of the earlier lock, and of the lines with hashes."""
        hashed = (want.name for want in self.manifest.wants[target.name] if want.hashes)
        return {*self._kept[target.name], *hashed}

    @functools.cached_property
    def _kept(self) -> dict[str, dict[NormalizedName, dict[Version, frozenset[str]]]]:
        earlier = self.earlier if self.earlier and not self.request.upgrade else Lock()
        pins = tuple(pin for pin in earlier.pins if pin.name not in self.upgraded)
        return {target.name: pins_for(pins, target) for target in self.manifest.targets}

    @functools.cached_property
    def settled_first(self) -> list[Collection[str]]:
        """Where projects clash, one that is upgraded moves a kept pin, and a new one gives way to it."""
        return [self.upgraded, {name for kept in self._kept.values() for name in kept}]

    @functools.cached_property
    def locked_private_names(self) -> set[NormalizedName]:
        notes = [*self.given.notes.items(), *(self.earlier.notes.items() if self.earlier else ())]
        return {key.name for key, note in notes if note.is_private} - self.upgraded


def read_request(settings: Settings, request: BuildRequest) -> ReadFiles:
    _check_lock_options(request)
    application = find_application(settings, _project_folders(request))
    is_bare = not request.specs and not request.files
    if is_bare and not application.file:
        raise UsageError("There is nothing to build", f"Try `wheelfarm {request.command} NAME`, or -r FILE.")
    if is_bare:
        request = replace(request, files=application.requirement_files)
    given = read_farm_facts(request.files)
    # A constraints file may pin more than is installed, so its Debian packages do not count.
    given = replace(given, notes={**read_farm_facts(request.constraint_files).notes, **given.notes})
    draft = ManifestDraft(
        targets=_choose_targets(settings, request, application, given),
        extras=normalised(request.extras),
        groups=normalised(request.groups),
        indexes=KnownIndexes.of(settings),
    )
    for spec in request.specs:
        draft.add(spec, COMMAND_LINE)
    is_malformed = bool(draft.problems)
    if application.file:
        draft.notes.append(f"Using [tool.wheelfarm] of {application.file}.")
        for spec in application.specs if is_bare else ():
            draft.add(spec, str(application.file), folders=[application.file.parent])
    read_files(draft, request.files, request.constraint_files)
    for target in draft.targets:
        if not draft.wants[target.name] and not draft.problems and not draft.own_sources:
            draft.notes.append(f"No requirement applies to {target.name}.")
    upgraded = _take_upgrades(draft, request.upgrade_packages)
    locations = [each.entry.location for each in draft.own_sources if each.entry.location]
    _check_destinations(request, {*draft.files, *(path for each in locations for path in files_read(each))})
    earlier = read_lock(request.lock) if request.lock and request.lock.exists() else None
    if request.lock and earlier and not earlier.pins and _has_other_text(request.lock):
        raise UsageError(f"--lock would overwrite {request.lock}, which pins nothing", _ANOTHER_LOCK)
    return ReadFiles(request, draft, is_malformed, application, given, earlier, upgraded)


def read_sources(files: ReadFiles, reader: SourceReader, all_targets: Sequence[Target]) -> Reading:
    """Finish the draft, with a pin in the place of each own source."""
    draft = files.draft
    sources = reader.pin_all(draft, with_deps=files.request.with_deps)
    publishes = not files.request.is_trial and not files.request.dry_run
    origins = reader.origins(draft, all_targets) if publishes else Origins()
    refusals, notes = tuple(draft.refusals), tuple(draft.notes)
    return Reading(
        files.request,
        draft.finish(),
        sources,
        origins,
        refusals,
        notes,
        files.application,
        files.given,
        files.earlier,
        files.upgraded,
    )


def _project_folders(request: BuildRequest) -> Iterator[Path]:
    """Where the application may be: beside a file, in a folder that is named, or around the current one."""
    for file in request.files:
        yield file.parent
    for spec in request.specs:
        with contextlib.suppress(ValueError):
            location = parse_requirement(spec).location
            if location and location.kind == "path":
                yield Path(location.address, location.subdirectory)
    for folder in (Path(), *Path.cwd().parents):
        if (folder / "pyproject.toml").is_file():
            yield folder
            return


def _choose_targets(
    settings: Settings, request: BuildRequest, application: Application, given: Lock
) -> list[Target]:
    names = request.targets or application.targets or (settings.default_target,)
    # A lock's hashes are of the wheels for its own targets.
    if not request.targets and given.debian_packages and not given.debian_packages.keys() >= set(names):
        names = tuple(given.debian_packages)
    return [settings.target(name) for name in names]


def _take_upgrades(draft: ManifestDraft, texts: Collection[str]) -> frozenset[NormalizedName]:
    """As in uv, each may have a range, which holds as a constraint."""
    names = set()
    for text in texts:
        try:
            entry = parse_requirement(text)
        except ValueError as error:
            raise UsageError(f"--upgrade-package: {error}") from None
        if entry.name is None or entry.location:
            raise UsageError("--upgrade-package takes a project's name", "Name its source as a SPEC instead.")
        draft.take(entry, "--upgrade-package", constraint=True)
        names.add(entry.name)
    return frozenset(names)


def _check_lock_options(request: BuildRequest) -> None:
    if request.lock is None and (request.locked or request.upgrade or request.upgrade_packages):
        raise UsageError(
            "--locked, --upgrade and --upgrade-package are about a lock file", "Add --lock FILE."
        )
    if request.lock and request.locked and not request.lock.exists():
        raise FarmError(
            f"There is no {request.lock}", "Run this once without --locked, and commit that file."
        )


def _check_destinations(request: BuildRequest, inputs: Collection[Path]) -> None:
    """Find out before hours of building."""
    if request.out and not request.dry_run:
        _check_writable(request.out, "Give --out another folder.")
    lock, remedy = request.lock, _ANOTHER_LOCK
    if lock is None:
        return
    # /dev/stdout may stand for an ordinary file, such as a log, which writing the lock would replace.
    if lock.parent in _STREAMS or (lock.exists() and not lock.is_file()):
        raise UsageError(f"{lock} is not an ordinary file", remedy)
    if lock.exists() and any(file.exists() and lock.samefile(file) for file in inputs):
        raise UsageError(f"--lock would overwrite {lock}, which this command reads", remedy)
    if lock.exists() and lock.resolve().name in _OTHER_TOOLS_FILES:
        raise UsageError(f"--lock would overwrite {lock}, which is another tool's", remedy)
    if not request.dry_run and not request.locked:
        _check_writable(lock.resolve().parent, remedy)


def _has_other_text(lock: Path) -> bool:
    text = read_requirements_text(lock)
    return not is_pylock(lock) and LOCK_HEADING not in text and any(logical_lines(text))


def _check_writable(folder: Path, remedy: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"Can't write to {folder}: {error.strerror}", remedy) from None
