"""Building a wheel again from its recorded inputs, and comparing the two. Nothing is published."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.builds import BuildReport, Sdist
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.wheels.retag import retag
from wheelfarm_master.audits.comparing import differences
from wheelfarm_master.audits.records import RecordedBuild, recorded_build, report_of
from wheelfarm_master.config.recipe_files import NO_RECIPE, WrittenRecipe
from wheelfarm_master.farm import Farm
from wheelfarm_master.index.contents import WheelRecord
from wheelfarm_master.queue.job_types import Audience, Priority
from wheelfarm_master.queue.jobs import NewJob, add_jobs
from wheelfarm_master.queue.results import JobResult, results_of
from wheelfarm_master.storage.blobs import BlobStore


@frozen
class Reproduction:
    result: JobResult
    is_same: bool = False
    differences: tuple[str, ...] = ()
    changed_inputs: tuple[str, ...] = ()
    """What the new build could not have as the first one had it."""


def reproduce(
    farm: Farm, wheel: WheelRecord, wait: Callable[[Sequence[JobResult]], list[JobResult]]
) -> Reproduction:
    with farm.database.begin() as connection:
        first = recorded_build(connection, wheel.id)
        if first is None or wheel.sdist is None:
            raise FarmError(
                f"The farm has no record of a build of {wheel.filename}",
                "It can't rebuild an imported wheel.",
            )
        if wheel.sdist.snapshot and not farm.files.find(wheel.sdist.snapshot.sha256):
            raise FarmError(
                f"The farm no longer has the source of {wheel.filename}",
                "`prune` deletes a source that a newer one has replaced. Reproduce the newest build.",
            )
        queued = results_of(connection, add_jobs(connection, [_job(wheel, wheel.sdist, first)]))
    [result] = wait(queued)
    if not result.wheels or result.attempt is None:
        return Reproduction(result)
    if any(each.sha256 == first.untagged_sha256 for each in result.wheels):
        return Reproduction(result, is_same=True)
    with farm.database.connect() as connection:
        changed = _changed_inputs(first.report, report_of(connection, result.attempt))
    return Reproduction(result, False, _compare(farm.files, wheel, first, result), tuple(changed))


def _job(wheel: WheelRecord, source: Sdist, first: RecordedBuild) -> NewJob:
    recipe = _pinned_recipe(first.recipe or NO_RECIPE, first.report)
    new = NewJob(None, None, wheel.target, Priority.OPERATOR, audience=Audience.COMMAND, recipe=recipe)
    if source.snapshot:
        return new.for_own_source(wheel.name, wheel.version, source.snapshot)
    if first.report.inventory:
        # Upstream may have listed no hash, or a weak one.
        source = replace(source, hashes={"sha256": first.report.inventory.source_sha256})
    return replace(new, project_id=first.project_id, release_id=first.release_id, source=source, forced=True)


def _pinned_recipe(written: WrittenRecipe, report: BuildReport) -> WrittenRecipe:
    # Objects from the first build's compiler cache would be the same whatever the compiler does.
    pins = Recipe(constraints=report.build_requirements, options=BuildOptions(lasting_cache=False))
    if report.inventory and report.inventory.recipe is not None:
        # The farm's setting may have changed since.
        pins |= Recipe(bundle_libraries=bool(report.inventory.recipe.bundle_libraries))
    return replace(written, recipe=written.recipe | pins, learned=report.learned)


def _compare(
    files: BlobStore, wheel: WheelRecord, first: RecordedBuild, result: JobResult
) -> tuple[str, ...]:
    built_as = [each.filename for each in first.report.wheels if each.sha256 == first.untagged_sha256]
    new = next((each for each in result.wheels if each.filename in built_as), result.wheels[0])
    with files.scratch("reproduce") as folder:
        original, rebuilt = Path(folder, "original"), Path(folder, "rebuilt")
        if not (files.copy_to(wheel.sha256, original) and files.copy_to(new.sha256, rebuilt)):
            return ("The store no longer has both wheels, so their files can't be compared.",)
        if wheel.sha256 != first.untagged_sha256:
            # The master's own changes to the tags must not count as a difference.
            untagged, rebuilt = rebuilt, Path(folder, "tagged")
            platform = "linux_armv6l" if wheel.armv6_copy else None
            retag(untagged, new.filename, rebuilt, build_number=wheel.build_number or None, platform=platform)
        return tuple(differences(original, rebuilt)) or ("The same files are packed in another way.",)


def _changed_inputs(first: BuildReport, second: BuildReport) -> Iterator[str]:
    before, now = _inputs(first), _inputs(second)
    # An older record names only the Debian packages that were added to the root.
    names = before.keys() | now.keys() if first.inventory else before.keys() & now.keys()
    for name in sorted(names):
        if before.get(name) != now.get(name):
            yield f"{name} was {before.get(name, 'absent')}, and is now {now.get(name, 'absent')}"
    if first.learned != second.learned:
        yield "the repairs that the build needed"


def _inputs(report: BuildReport) -> Mapping[str, str]:
    debian = dict(each.partition("=")[::2] for each in report.debian_packages)
    inputs = dict(each.partition("==")[::2] for each in report.build_requirements)
    if report.inventory:
        debian |= report.inventory.debian_packages
        if report.inventory.image_digest:
            inputs["the image"] = report.inventory.image_digest
        inputs |= {f"the patch {name}": sha256[:12] for name, sha256 in report.inventory.patches.items()}
    return inputs | {f"Debian's {name}": version for name, version in debian.items()}
