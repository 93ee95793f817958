"""Auditing the whole farm, or one application, against advisories."""

from collections.abc import Callable, Collection, Sequence

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.text import counted
from wheelfarm_master.audits.feeds import OSV_FEEDS, read_feed
from wheelfarm_master.audits.findings import Carrier, Finding, Subjects, blind_spots, find_flaws
from wheelfarm_master.audits.records import record_audit
from wheelfarm_master.audits.wheels import Selection, SourceNames, all_wheels, without_superseded
from wheelfarm_master.farm import Farm
from wheelfarm_master.operations.applications import Installations
from wheelfarm_master.storage.blobs import BlobStore


@frozen
class Audit:
    findings: list[Finding]
    unchecked: list[str]
    """A sentence for each thing that it could not see."""
    wheels: int


@frozen
class AuditOptions:
    feeds: Sequence[str] = ()
    """Paths and URLs, in place of the farm's own."""
    ignored: Collection[str] = ()


def audit_farm(
    farm: Farm, options: AuditOptions, targets: Collection[str], tell: Callable[[str], None]
) -> Audit:
    settings, subjects, sources = farm.settings, Subjects(), SourceNames()
    wheels = all_wheels(farm.database, farm.files, settings.keep_deleted, Selection(targets=targets), tell)
    superseded: list[str] = []
    for wheel in without_superseded((each for each in wheels if each.withdrawal is None), superseded.append):
        target = settings.targets.get(wheel.target)
        subjects.add(wheel, sources.fill_in(wheel.libraries), target.suite if target else "")
    notes = []
    if superseded:
        notes.append(
            f"Not checked: {counted(len(superseded), 'wheel')} that a rebuild has replaced, such as"
            f" {superseded[0]}. Only a lock file can still choose those: audit it with -r."
        )
    audit = _audit(subjects, options.feeds or settings.advisories, options.ignored, farm.files, notes)
    # A narrower audit must not take the place of a whole one on the pages.
    if not (targets or options.ignored or (options.feeds and settings.advisories)):
        with farm.database.begin() as connection:
            record_audit(connection, audit.findings, audit.unchecked)
    return audit


def audit_application(farm: Farm, options: AuditOptions, installations: Installations) -> Audit:
    subjects, sources = Subjects(), SourceNames()
    for each in installations.by_target:
        for wheel in each.wheels:
            subjects.add(wheel, sources.fill_in(wheel.libraries), each.target.suite)
        for library in each.own_libraries:
            subjects.add_library(library, each.target.name, each.target.suite, Carrier(each.name, "", ""))
    feeds = options.feeds or farm.settings.advisories
    return _audit(subjects, feeds, options.ignored, farm.files, installations.notes)


def _audit(
    subjects: Subjects, feeds: Sequence[str], ignored: Collection[str], files: BlobStore, notes: Sequence[str]
) -> Audit:
    with files.scratch("advisories") as scratch:
        feed = read_feed(feeds or OSV_FEEDS, subjects.packages, scratch)
    unchecked = [*blind_spots(subjects, feed), *notes]
    return Audit(find_flaws(subjects, feed, ignored), unchecked, subjects.wheels)
