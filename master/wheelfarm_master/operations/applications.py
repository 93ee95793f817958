"""The wheels that an application's files bring to a device, as far as the farm knows. Nothing is built."""

from collections.abc import Callable, Collection, Sequence

from packaging.version import Version

from wheelfarm_common.index_pages.listing import read_version
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.inventory import Library, Linkage
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.targets import Target
from wheelfarm_master.audits.wheels import Selection, SourceNames, all_wheels
from wheelfarm_master.catalogue.private_names import private_names
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.contents import WheelContents, WheelRecord
from wheelfarm_master.manifests.manifest import Manifest
from wheelfarm_master.operations.building.application import Application
from wheelfarm_master.operations.building.deliver import BuildOutcome
from wheelfarm_master.operations.building.read import ReadFiles


@frozen
class Installation:
    """An application on one target."""

    name: str
    target: Target
    wheels: Sequence[WheelContents]
    own_libraries: Sequence[Library]
    """The Debian packages that its files name, beyond those that its wheels are known to use."""


@frozen
class Installations:
    by_target: Sequence[Installation]
    notes: Sequence[str]
    problems: Sequence[str]
    """Why some requirements are missing from them."""


def find_installations(farm: Farm, files: ReadFiles, resolve: Callable[[], BuildOutcome]) -> Installations:
    """A lock is taken as it is, with no network. For any other file, `resolve` makes a dry run."""
    with farm.database.connect() as connection:
        private = set(private_names(connection))
    files.draft.admit_private(private)
    manifest = files.draft.finish()
    wants = [want for each in manifest.wants.values() for want in each]
    is_lock = not files.draft.own_sources and all(want.hashes and want.is_pinned for want in wants)
    outcome = None if is_lock else resolve()
    manifest = outcome.manifest if outcome else manifest
    private |= manifest.own_names | {key.name for key, note in files.given.notes.items() if note.is_private}

    installations, notes, problems = [], [], list(files.draft.problems)
    if outcome:
        problems += [refusal.message for refusal in outcome.refused_dependencies]
    for target in manifest.targets:
        releases = _pins(manifest, target)
        pinned = {name for name, _ in releases}
        for result in (each for each in (outcome.results if outcome else ()) if each.target == target.name):
            if result.version:
                releases.add((result.name, Version(result.version)))
            elif result.name not in pinned:
                why = result.diagnosis.summary if result.diagnosis else result.note
                problems.append(f"No release of {result.name} could be chosen for {target.name}. {why}")
            if not result.state.is_installable:
                notes.append(f"Not checked: what {result.name} depends on. Build it, or give a lock file.")
        wheels = _wheels(farm, files.application, manifest, target, sorted(releases), private)
        own = _own_libraries(files, target, wheels)
        installations.append(Installation(files.request.files[0].name, target, wheels, own))
    return Installations(installations, list(dict.fromkeys(notes)), problems)


def _pins(manifest: Manifest, target: Target) -> set[tuple[str, Version]]:
    return {
        (spec.name, version)
        for spec in manifest.specs(target)
        for part in spec.specifier
        if part.operator in ("==", "===") and (version := read_version(part.version))
    }


def _wheels(
    farm: Farm,
    application: Application,
    manifest: Manifest,
    target: Target,
    releases: Sequence[tuple[str, Version]],
    private: Collection[str],
) -> list[WheelContents]:
    if not releases:
        return []
    specs = [Spec.parse(f"{name}=={version}") for name, version in releases]
    selection, keep_deleted = Selection(specs, [target.name]), farm.settings.keep_deleted
    known = list(all_wheels(farm.database, farm.files, keep_deleted, selection, lambda _: None))
    wheels = []
    for name, version in releases:
        builds = [each for each in known if each.name == name and Version(each.version) == version]
        unknown = WheelContents(
            name, str(version), target.name, "", "", (), name in private, None, None, None
        )
        has_recipe = bool(application.recipe(farm.settings, name, str(version), target.name))
        wheels.append(_installed(builds, manifest.locked_digests(target, name), has_recipe) or unknown)
    return wheels


def _installed(
    builds: Sequence[WheelContents], digests: Collection[str], has_recipe: bool
) -> WheelContents | None:
    """The build that the hashes name, withdrawn or not, since devices have it. Else what they would get."""
    locked = [each for each in builds if f"sha256:{each.sha256}" in digests]
    offered = [each for each in builds if each.withdrawal is None and _may_stand_for(each, digests)]
    offered = [each for each in offered if has_recipe == (isinstance(each, WheelRecord) and each.locks_only)]
    return max(locked or offered, key=_preference, default=None)


def _may_stand_for(wheel: WheelContents, digests: Collection[str]) -> bool:
    """A lock that another tool wrote has the hash of the sdist from which the farm's wheel was built."""
    source = wheel.inventory and wheel.inventory.source_sha256
    return not digests or f"sha256:{source}" in digests


def _preference(wheel: WheelContents) -> tuple[int, bool]:
    return (wheel.build_number, not wheel.armv6_copy) if isinstance(wheel, WheelRecord) else (-1, True)


def _own_libraries(files: ReadFiles, target: Target, wheels: Sequence[WheelContents]) -> list[Library]:
    named = files.application.packages_for(target.name) | {*files.given.debian_packages.get(target.name, ())}
    used = {library.package for wheel in wheels for library in wheel.libraries if not library.is_inside}
    return SourceNames().fill_in([Library("", Linkage.OPENED, name) for name in sorted(named - used)])
