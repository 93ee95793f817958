"""A request to build, from its specs and files to its results, its wheelhouse and its lock file."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import NormalizedName, canonicalize_name
from packaging.version import Version

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.errors import FarmError, UsageError
from wheelfarm_common.model.states import Reason, State
from wheelfarm_common.model.targets import Target
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.db.history import record_action
from wheelfarm_master.farm import Farm
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.file_formats import read_files
from wheelfarm_master.manifests.locations import KnownIndexes, without_secrets
from wheelfarm_master.manifests.manifest import COMMAND_LINE, Refusal
from wheelfarm_master.operations.building.dependencies import order_with_dependencies
from wheelfarm_master.operations.building.hash_checks import as_locked
from wheelfarm_master.operations.building.lock_file import LockedRelease, lock_text, write_lock
from wheelfarm_master.operations.building.offers import open_sources
from wheelfarm_master.operations.building.orders import Order
from wheelfarm_master.operations.building.own_sources import OwnSources
from wheelfarm_master.operations.building.wheelhouse import (
    Wheelhouse,
    check_writable,
    fill_wheelhouse,
    served_hashes,
    unless_withdrawn,
)
from wheelfarm_master.queue.results import JobResult

Wait = Callable[[Sequence[JobResult]], list[JobResult]]

Previewed = dict[tuple[NormalizedName, str], str]

_STREAMS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))


@dataclass(frozen=True)
class BuildRequest:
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
    pins: bool = False
    """Find each release's hashes, as `lock` does. Both need `with_deps`, since every dependency is pinned."""
    dry_run: bool = False


@dataclass
class BuildOutcome:
    results: list[JobResult]
    refusals: list[Refusal]
    """The lines of the request, and then the dependencies, that were left out."""
    notes: list[str]
    outages: dict[str, FarmError]
    """By project, why upstream could not be asked."""
    wheelhouses: dict[str, Wheelhouse] = field(default_factory=dict)
    """By target."""
    locked: list[LockedRelease] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why a wheelhouse or the lock file is not complete."""

    @property
    def has_failed(self) -> bool:
        return bool(self.refusals or self.problems) or any(each.is_unusable for each in self.results)

    @property
    def refused_results(self) -> list[JobResult]:
        """A failed result for each refused line and target. Its name is empty if the line has none."""
        return [
            JobResult(
                None,
                each.name or "",
                None,
                target,
                State.FAILED,
                Reason.NO_SDIST,
                diagnosis=Diagnosis(Reason.NO_SDIST, each.message),
            )
            for each in self.refusals
            for target in each.targets
        ]


def read_manifest(settings: Settings, request: BuildRequest) -> tuple[ManifestDraft, bool]:
    """The manifest, and whether a spec on the command line is malformed. A wrong call is refused here."""
    if not request.specs and not request.files:
        raise UsageError("There is nothing to build", f"Try `wheelfarm {request.command} NAME`, or -r FILE.")
    manifest = ManifestDraft(
        targets=[settings.target(name) for name in request.targets] or [settings.target()],
        extras=frozenset(map(canonicalize_name, request.extras)),
        groups=frozenset(map(canonicalize_name, request.groups)),
        indexes=KnownIndexes.of(settings),
    )
    for spec in request.specs:
        manifest.add(spec, COMMAND_LINE)
    is_malformed = bool(manifest.problems)
    read_files(manifest, request.files, request.constraint_files)
    for target in manifest.targets:
        if not manifest.wants[target.name] and not manifest.problems and not manifest.own_sources:
            manifest.notes.append(f"No requirement applies to {target.name}.")
    _check_destinations(request)
    return manifest, is_malformed


def _check_destinations(request: BuildRequest) -> None:
    """Find out before hours of building."""
    if request.lock and request.lock.resolve() in [file.resolve() for file in request.files]:
        raise UsageError(
            f"--lock would overwrite {request.lock}, which -r reads", "Give --lock another file."
        )
    # /dev/stdout may stand for an ordinary file, such as a log, which writing the lock would replace.
    if request.lock and (
        request.lock.parent in _STREAMS or (request.lock.exists() and not request.lock.is_file())
    ):
        raise UsageError(f"{request.lock} is not an ordinary file", "Give --lock another file.")
    if request.out and not request.dry_run:
        check_writable(request.out, "Give --out another folder.")
    if request.lock and not request.dry_run:
        check_writable(request.lock.resolve().parent, "Give --lock another file.")


def take_own_sources(
    farm: Farm, request: BuildRequest, manifest: ManifestDraft, wait: Wait, on_step: Callable[[str], None]
) -> Previewed:
    """Store the manifest's own sources, and pin them in it. This comes before `run_request`."""
    outputs = [path for path in (request.out, request.lock) if path]
    with tempfile.TemporaryDirectory(
        dir=farm.files.spool, prefix="sources-", ignore_cleanup_errors=True
    ) as scratch:
        sources = OwnSources(
            farm, manifest, Path(scratch), wait, on_step, request.with_deps, request.dry_run, outputs
        )
        sources.adopt_all()
    return sources.previewed


def run_request(
    farm: Farm,
    request: BuildRequest,
    draft: ManifestDraft,
    previewed: Previewed,
    wait: Wait,
    on_progress: Callable[[int], object],
) -> BuildOutcome:
    """`wait` returns the jobs once they have ended, or at once. `on_progress` gets the projects looked up."""
    has_waited = False
    manifest = draft.finish()
    unstored = {name for name, _ in previewed}
    manifest = replace(manifest, withheld={key: names | unstored for key, names in manifest.withheld.items()})

    def waiting(jobs: Sequence[JobResult]) -> list[JobResult]:
        nonlocal has_waited
        ended = wait(jobs)
        has_waited |= ended != list(jobs)
        return ended

    with open_sources(farm, dry_run=request.dry_run, on_progress=on_progress) as sources:
        if not request.dry_run:
            _record(farm, request)
        order = Order(sources, manifest, request.force)
        results = order_with_dependencies(order, waiting) if request.with_deps else waiting(order.place())
        results = [as_locked(sources, manifest, result, order.notes) for result in results]
        if has_waited and not request.dry_run:
            results = [unless_withdrawn(farm, result) for result in results]
        results += [
            JobResult(None, name, version, target, State.QUEUED, note="dry run")
            for (name, target), version in previewed.items()
        ]
        outcome = BuildOutcome(results, [*draft.refusals, *order.refusals], order.notes, order.outages)
        if request.out and not request.dry_run:
            for target in manifest.targets:
                # Two targets may give one filename to different wheels.
                folder = request.out / target.name if len(manifest.targets) > 1 else request.out
                own = [result for result in results if result.target == target.name]
                outcome.wheelhouses[target.name] = house = fill_wheelhouse(sources, own, folder)
                outcome.problems += house.problems
        if (request.lock or request.pins) and not request.dry_run:
            _lock(order, outcome, request.lock)
    return outcome


def _record(farm: Farm, request: BuildRequest) -> None:
    subject = " ".join([*map(without_secrets, request.specs), *(f"-r {file}" for file in request.files)])
    flags = [f"--target {name}" for name in request.targets]
    flags += ["--force"] * request.force + ["--with-deps"] * request.with_deps
    with farm.database.begin() as connection:
        record_action(connection, request.command, subject, " ".join(flags) or None)


def _lock(order: Order, outcome: BuildOutcome, path: Path | None) -> None:
    """Only a complete set is written, so that a failure leaves the last good lock file in place."""
    targets = {target.name: target for target in order.manifest.targets}
    try:
        if not outcome.has_failed:
            outcome.locked = [_locked(order, result, targets[result.target]) for result in outcome.results]
            if path:
                write_lock(path, lock_text(outcome.locked, order.manifest.devices))
    except FarmError as error:
        outcome.problems.append(str(error))
    if path and outcome.has_failed:
        outcome.problems.append(f"{path} was not written.")


def _locked(order: Order, result: JobResult, target: Target) -> LockedRelease:
    resolution, version = order.resolutions[target.name], str(result.version)
    name = canonicalize_name(result.name)
    return LockedRelease(
        name,
        version,
        target,
        machines=resolution.releases[name, Version(version)],
        extras=resolution.extras.get(name, ()),
        hashes=served_hashes(order.sources, result),
        runtime_packages=result.runtime_packages,
    )
