"""Auditing the whole farm, or one application, against advisories."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelfarm_common.model.text import counted
from wheelfarm_master.audits.feeds import OSV_FEEDS, read_feed
from wheelfarm_master.audits.findings import Carrier, Finding, Subjects, blind_spots, find_flaws
from wheelfarm_master.audits.osv import debian_ecosystem
from wheelfarm_master.audits.records import record_audit
from wheelfarm_master.audits.wheels import Selection, SourceNames, all_wheels, without_superseded
from wheelfarm_master.farm import Farm
from wheelfarm_master.operations.applications import Application


@dataclass(frozen=True)
class Audit:
    findings: list[Finding]
    unchecked: list[str]
    """A sentence for each thing that it could not see."""
    wheels: int


@dataclass(frozen=True)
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
        subjects.add(wheel, sources.libraries_of(wheel), debian_ecosystem(target.suite) if target else None)
    notes = []
    if superseded:
        notes.append(
            f"Not checked: {counted(len(superseded), 'wheel')} that a rebuild has replaced, such as"
            f" {superseded[0]}. Only a lock file can still choose those: audit it with -r."
        )
    audit = _audit(subjects, options.feeds or settings.advisories, options.ignored, farm.files.spool, notes)
    # A narrower audit must not take the place of a whole one on the pages.
    if not (targets or options.ignored or (options.feeds and settings.advisories)):
        with farm.database.begin() as connection:
            record_audit(connection, audit.findings, audit.unchecked)
    return audit


def audit_applications(farm: Farm, options: AuditOptions, applications: Iterable[Application]) -> Audit:
    """An application is given once for each of its targets."""
    subjects, sources, notes = Subjects(), SourceNames(), list[str]()
    for application in applications:
        target = application.target
        ecosystem = debian_ecosystem(target.suite)
        for wheel in application.wheels:
            subjects.add(wheel, sources.libraries_of(wheel), ecosystem)
        for library in application.own_libraries:
            subjects.add_library(library, target.name, ecosystem, Carrier(application.name, "", ""))
        notes += application.unchecked
    feeds = options.feeds or farm.settings.advisories
    return _audit(subjects, feeds, options.ignored, farm.files.spool, list(dict.fromkeys(notes)))


def _audit(
    subjects: Subjects, feeds: Sequence[str], ignored: Collection[str], scratch: Path, notes: list[str]
) -> Audit:
    feed = read_feed(feeds or OSV_FEEDS, subjects.packages, scratch)
    unchecked = [*blind_spots(subjects, feed), *notes]
    return Audit(find_flaws(subjects, feed, ignored), unchecked, subjects.wheels)
