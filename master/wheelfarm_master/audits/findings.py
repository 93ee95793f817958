"""Matching wheels with advisories, and saying what to do about each match. It is pure."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.inventory import Library, Linkage
from wheelfarm_common.model.text import counted, one_line
from wheelfarm_master.audits.osv import PYPI, Advisory, Affected, Feed, Package, debian_ecosystem, package_key
from wheelfarm_master.index.contents import WheelContents


class Action(StrEnum):
    UPGRADE_PIN = "upgrade-pin"
    REBUILD = "rebuild"
    APT_UPGRADE = "apt-upgrade"


@frozen
class Subject:
    """A version of a package that advisories may name, and how a flaw in it would be mended."""

    package: Package
    version: str | None
    target: str
    action: Action


@dataclass(frozen=True, order=True)
class Carrier:
    """A wheel that brings a subject to a device."""

    name: str
    version: str
    filename: str
    linkage: str = ""
    """How it uses the library. Empty when the subject is the wheel's own release."""


@frozen
class Flaw:
    id: str
    aliases: tuple[str, ...]
    summary: str
    fixed: str | None


@frozen
class Finding:
    ecosystem: str
    package: str
    version: str | None
    target: str
    action: Action
    fixed: str | None
    """The first version without any of the flaws that have a fix."""
    advice: str
    advisories: tuple[Flaw, ...]
    wheels: tuple[Carrier, ...] = ()


@dataclass
class Subjects:
    """All that some wheels bring to devices."""

    carriers: dict[Subject, set[Carrier]] = field(default_factory=lambda: defaultdict(set))
    private: set[Subject] = field(default_factory=set)
    """Releases that only share a name with the project that PyPI's advisories are about."""
    unchecked: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """Releases by what can't be checked in them."""
    wheels: int = 0

    @property
    def packages(self) -> set[Package]:
        return {subject.package for subject in (*self.carriers, *self.private)}

    def add(self, wheel: WheelContents, libraries: Iterable[Library], suite: str) -> None:
        self.wheels += 1
        carrier = Carrier(wheel.name, wheel.version, wheel.filename)
        release = Subject(package_key(PYPI, wheel.name), wheel.version, wheel.target, Action.UPGRADE_PIN)
        if wheel.private:
            self.private.add(release)
        else:
            self.carriers[release].add(carrier)
        if wheel.is_unread:
            self._skip("libraries, since the farm has not built or examined the wheel", [carrier])
        elif wheel.may_hide_static_code:
            self._skip("static linking, since the farm has no record of the build", [carrier])
        for library in libraries:
            self.add_library(library, wheel.target, suite, carrier)

    def add_library(self, library: Library, target: str, suite: str, carrier: Carrier) -> None:
        ecosystem = debian_ecosystem(library.suite or suite)
        if ecosystem is None:
            self._skip(f"libraries, since {target} is not a Debian release that OSV covers", [carrier])
        elif library.source:
            action = Action.REBUILD if library.is_inside else Action.APT_UPGRADE
            version = library.source_version or library.version
            subject = Subject(Package(ecosystem, library.source), version, target, action)
            self.carriers[subject].add(replace(carrier, linkage=library.linkage.value))
        elif library.package or library.linkage is not Linkage.OPENED:
            # Code may try to open many names. One that is in no package on the device was never loaded.
            self._skip("libraries whose Debian source package is not known", [carrier])

    def _skip(self, what: str, carriers: Iterable[Carrier]) -> None:
        self.unchecked[what].update(f"{each.name} {each.version}".strip() for each in carriers)


def find_flaws(subjects: Subjects, feed: Feed, ignored: Collection[str] = ()) -> list[Finding]:
    findings = []
    for subject, carriers in subjects.carriers.items():
        if _is_foreign_copy(subject):
            continue
        advisories = feed.by_package.get(subject.package, [])
        ignoring = {name.upper() for name in ignored}
        flaws = [
            flaw
            for flaw in _flaws(advisories, subject.version)
            if ignoring.isdisjoint(name.upper() for name in (flaw.id, *flaw.aliases))
        ]
        if flaws:
            fixed = _version_to_take(advisories, flaws)
            findings.append(
                Finding(
                    ecosystem=subject.package.ecosystem,
                    package=subject.package.name,
                    version=subject.version,
                    target=subject.target,
                    action=subject.action,
                    fixed=fixed,
                    advice=_advice(subject, fixed),
                    advisories=tuple(flaws),
                    wheels=tuple(sorted(carriers)),
                )
            )
    order = list(Action)
    return sorted(findings, key=lambda f: (order.index(f.action), f.package, f.version or "", f.target))


def _is_foreign_copy(subject: Subject) -> bool:
    """Code inside a wheel that is not known to be Debian's. Debian's versions say nothing about it."""
    return subject.action is Action.REBUILD and subject.version is None


def _flaws(advisories: Sequence[tuple[Advisory, Affected]], version: str | None) -> list[Flaw]:
    """Advisories that are aliases of each other give one flaw. An unknown version may have any flaw."""
    groups: list[tuple[set[str], list[tuple[Advisory, Affected]]]] = []
    for advisory, affected in sorted(advisories, key=lambda each: each[0].id):
        if version is None or affected.includes(version):
            names, members = {advisory.id, *(advisory.aliases or ())}, [(advisory, affected)]
            for other in [group for group in groups if group[0] & names]:
                groups.remove(other)
                names, members = names | other[0], other[1] + members
            groups.append((names, members))
    return sorted((_flaw(names, members, version) for names, members in groups), key=lambda flaw: flaw.id)


def _flaw(names: set[str], members: Sequence[tuple[Advisory, Affected]], version: str | None) -> Flaw:
    first, order = members[0][0], members[0][1].order
    causes = {name for advisory, _ in members for name in advisory.upstream or ()}
    summaries = [advisory.summary for advisory, _ in members] + [first.details]
    fixes = filter(None, (affected.fix_for(version) for _, affected in members))
    return Flaw(
        id=one_line(first.id, 100),
        aliases=tuple(one_line(name, 100) for name in sorted((names | causes) - {first.id})),
        summary=one_line(next(filter(None, summaries), ""), 160),
        fixed=max(fixes, key=order, default=None),
    )


def _version_to_take(advisories: Sequence[tuple[Advisory, Affected]], flaws: Sequence[Flaw]) -> str | None:
    """The release that fixes one flaw may have brought another."""
    version = None
    while fixes := [flaw.fixed for flaw in flaws if flaw.fixed]:
        version = max(fixes, key=advisories[0][1].order)
        flaws = _flaws(advisories, version)
    return version


def _advice(subject: Subject, fixed: str | None) -> str:
    name = subject.package.name
    if fixed is None and subject.action is Action.UPGRADE_PIN:
        return f"No release of {name} is known to fix this. Read the advisory, or do without the project."
    if fixed is None:
        return f"Debian has no fix for {name} yet. Read the advisory, and audit again later."
    if subject.action is Action.UPGRADE_PIN:
        return f"Upgrade the pin: allow {fixed} or later, and lock again with `--upgrade-package {name}`."
    if subject.action is Action.REBUILD:
        return (
            f"Rebuild each wheel with {name} {fixed} or later: run `wheelfarm refresh` and"
            " `wheelfarm requeue SPEC`, and lock again with `--upgrade-package SPEC`."
        )
    return f"Run `sudo apt update && sudo apt upgrade` on the devices, to get {name} {fixed} or later."


def blind_spots(subjects: Subjects, feed: Feed) -> list[str]:
    """A sentence for each thing that the audit could not check, so that silence means an all-clear."""
    unchecked: dict[str, set[str]] = defaultdict(set, subjects.unchecked)
    for subject, carriers in subjects.carriers.items():
        if _is_foreign_copy(subject) and subject.package in feed.by_package:
            what = f"a copy of {subject.package.name} whose version is not known"
            unchecked[what] = unchecked[what] | {f"{each.name} {each.version}" for each in carriers}
    for subject in subjects.private:
        if _flaws(feed.by_package.get(subject.package, []), subject.version):
            what = "PyPI's advisories for a name that is private here"
            unchecked[what] = unchecked[what] | {f"{subject.package.name} {subject.version}"}
    missing = sorted({subject.package.ecosystem for subject in subjects.carriers} - feed.ecosystems)
    return [f"Not checked: {name}, for which no advisory was given." for name in missing] + _listed(unchecked)


def _listed(unchecked: Mapping[str, Collection[str]]) -> list[str]:
    sentences = []
    for what, releases in sorted(unchecked.items()):
        more = f" and {counted(len(releases) - 5, 'other release')}" if len(releases) > 5 else ""
        sentences.append(f"Not checked in {', '.join(sorted(releases)[:5])}{more}: {what}.")
    return sentences
