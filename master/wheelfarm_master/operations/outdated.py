"""An application's pins that have newer releases, and how the farm stands with each. It changes nothing."""

import contextlib
from collections.abc import Callable, Iterator

from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename
from packaging.version import Version
from sqlalchemy import Connection, Engine

from wheelfarm_common.index_pages.listing import Listing, read_version
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.states import State
from wheelfarm_common.model.targets import Target
from wheelfarm_master.catalogue.choice import candidates, initial_state
from wheelfarm_master.catalogue.listings import RecordedProject
from wheelfarm_master.catalogue.private_names import private_names
from wheelfarm_master.catalogue.releases import NoMatchError
from wheelfarm_master.config.settings import Settings
from wheelfarm_master.index.reading import as_served, usable_wheels
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.operations.building.application import Application
from wheelfarm_master.operations.building.read import ReadFiles
from wheelfarm_master.queue.results import matching_jobs, results_of
from wheelfarm_master.upstream.background import Background
from wheelfarm_master.upstream.errors import UpstreamError

UNTRIED = "untried"


@frozen
class NewerRelease:
    version: str
    state: str
    """That of its job, or `untried` if it would have to be built and has none."""
    reason: str | None = None


@frozen
class OutdatedPin:
    name: str
    version: str
    target: str
    newer: tuple[NewerRelease, ...]
    """The newest first."""


@frozen
class Outdated:
    pins: list[OutdatedPin]
    unpinned: list[str]
    errors: list[str]
    """Why some lines could not be checked."""


def specs_from_the_index(draft: ManifestDraft, database: Engine) -> Iterator[tuple[Target, Spec]]:
    """Without what the files take from a folder or a URL, of which upstream's namesake says nothing."""
    with database.connect() as connection:
        draft.admit_private([name for name, is_sure in private_names(connection).items() if is_sure])
    own = {*draft.links.files, *(placed.entry.name for placed in draft.own_sources)}
    manifest = draft.finish()
    for target in manifest.targets:
        yield from ((target, spec) for spec in manifest.specs(target) if spec.name not in own)


def find_outdated(
    files: ReadFiles, database: Engine, settings: Settings, look_up: Callable[[str], RecordedProject | None]
) -> Outdated:
    draft, projects, pins = files.draft, Background(look_up), []
    found = Outdated([], [], [])
    for target, spec in specs_from_the_index(draft, database):
        exact = [read_version(each.version) for each in spec.specifier if each.operator in ("==", "===")]
        if version := next(filter(None, exact), None):
            projects.start(spec.name)
            pins.append((spec.name, version, target))
        else:
            found.unpinned.append(spec.name)
    found.errors.extend(draft.problems)
    for name, version, target in sorted(pins, key=lambda pin: pin[:2]):
        try:
            project = projects.result(name)
        except UpstreamError as error:
            found.errors.append(str(error))
            continue
        if project is None:
            found.errors.append(f"Upstream has no project named {name}. Check the spelling.")
            continue
        with database.connect() as connection:
            [listing] = as_served(connection, [project.listing])
            if newer := _newer_releases(connection, settings, files.application, listing, version, target):
                found.pins.append(OutdatedPin(name, str(version), target.name, newer))
    return found


def _newer_releases(
    connection: Connection,
    settings: Settings,
    application: Application,
    listing: Listing,
    pinned: Version,
    target: Target,
) -> tuple[NewerRelease, ...]:
    states: dict[Version, tuple[str, str | None]] = {}
    for release in candidates(listing, SpecifierSet(prereleases=True), target):
        has_wheel = initial_state(release, target) is State.UPSTREAM
        states[release.version] = (State.UPSTREAM if has_wheel else UNTRIED, None)

    def own_recipe(version: Version) -> str | None:
        """What the farm has built without the application's recipe says nothing about a build with it."""
        recipe = application.recipe(settings, listing.name, str(version), target.name)
        return recipe.digest if recipe else None

    with contextlib.suppress(NoMatchError):
        newer = []
        for job in matching_jobs(connection, Spec.parse(listing.name), [target.name], newest_only=False):
            if job.version > pinned and job.version in states:
                digest = own_recipe(job.version)
                if digest == job.recipe_digest or (digest is None and job.is_newest):
                    newer.append(job)
        for job, result in zip(newer, results_of(connection, [job.job_id for job in newer]), strict=True):
            states[job.version] = (result.state, result.reason)
    # An imported or uploaded release is in no listing.
    for wheel in usable_wheels(connection, [listing.name], target.name, settings.keep_deleted)[listing.name]:
        version = parse_wheel_filename(wheel.file.filename)[1]
        if not wheel.file.yanked and not (version in states and own_recipe(version)):
            states[version] = (State.BUILT, None)
    return tuple(
        NewerRelease(str(version), *states[version])
        for version in sorted(states, reverse=True)
        if version > pinned and (pinned.is_prerelease or not version.is_prerelease)
    )
