"""Giving a device what a wheel turns out to lack there: dependencies, libraries, programs and data.

No ELF header lists these. Some are spelled out in the wheel's code. Others show only when an import looks for
them in vain. Debian's own package of the project may know of yet more.
"""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.wheels.survey import Survey, library_stem
from wheelfarm_slave.debian.packaging import Packaging, debian_packaging
from wheelfarm_slave.debian.suppliers import Suppliers
from wheelfarm_slave.roots.apt import ArchiveError, UnknownPackageError
from wheelfarm_slave.verify.facts import Evidence, Fact, facts_about, split_off_package
from wheelfarm_slave.verify.installation import Installation
from wheelfarm_slave.verify.observations import Ending, Kind, Observation, Observations, Step
from wheelfarm_slave.verify.observe import Observer
from wheelfarm_slave.verify.verdict import Outcome, rule_on_failures

MAX_OPENED = 8
_MAX_ROUNDS = MAX_OPENED + 6
_MAX_ON_TRIAL = 4


class Supplier:
    """Takes the steps, and again those that lacked something which could be added."""

    def __init__(
        self,
        wheel: Installation,
        survey: Survey,
        observer: Observer,
        suppliers: Suppliers,
        linked: Sequence[str],
    ) -> None:
        self._wheel = wheel
        self._survey = survey
        self._observer = observer
        self._suppliers = suppliers
        self._own_libraries = {library_stem(name) for name in survey.files if ".so" in name}
        self._named = {library_stem(name) for name in survey.libraries} | {f"lib{x}" for x in survey.words}
        self._has_opened_library = False
        self._stand_ins: set[str] = set()
        self.seen: Observations = {}
        self.packages = list(linked)
        """What the wheel itself needs on a device."""
        self.for_dependencies: list[str] = []
        self.error = ""
        """Why Debian's lists could not be asked."""

    def supply(self, steps: Sequence[Step]) -> None:
        self.seen = self._observer.observe(self._wheel.root(self.packages), steps)
        remedies = (
            self._add_split_off,
            self._add_dependencies,
            self._add_setuptools,
            self._add_library,
            self._add_stand_ins,
        )
        try:
            for _ in range(_MAX_ROUNDS):
                if not any(remedy() for remedy in remedies):
                    break
            self._add_libraries_opened_later()
            self._add_what_helps()
        except ArchiveError as error:
            # The wheel may be good whatever the answer, so this is no reason to pause the slave.
            self.error = error.cause

    def evidence(self) -> Evidence:
        wheel = self._wheel
        return Evidence(wheel.project, self._survey, self.seen, wheel.dependencies, self._has_opened_library)

    @functools.cached_property
    def _packaging(self) -> Packaging | None:
        return debian_packaging(self._wheel.roots, self._wheel.project)

    def _add_split_off(self) -> bool:
        """A lesser part that needs Tk, such as Twisted's tkconch, is of use only to those who have it."""
        needed = set(map(split_off_package, self._unexcused()))
        found = [x for x in needed if x and x not in self.packages and self._wheel.roots.has_package(x)]
        self.packages += sorted(found)
        return bool(found) and self._observe_again()

    def _add_setuptools(self) -> bool:
        is_needed = any(seen.missing_module in ("setuptools", "pkg_resources") for seen in self._unexcused())
        return is_needed and self._wheel.add_setuptools() and self._observe_again()

    def _unexcused(self) -> list[Observation]:
        rulings = rule_on_failures(self.evidence(), ())
        return [each.seen for each in rulings if each.rule.outcome is not Outcome.EXCUSED]

    def _add_dependencies(self) -> bool:
        if self._wheel.installed is not None or not self._wheel.requirements or not _failed(self.seen):
            return False
        self._wheel.install_dependencies()
        return self._observe_again()

    def _add_stand_ins(self) -> bool:
        evidence = self.evidence()
        stopped = [step for step in _failed(self.seen) if Fact.LACKS_UNBUILT in facts_about(step, evidence)]
        missing = {self.seen[step].missing_module.partition(".")[0] for step in stopped}
        found = {name for name in missing - self._stand_ins if not self._survey.has_module(name)}
        self._stand_ins |= found
        return bool(found) and self._observe_again()

    def _add_library(self) -> bool:
        """One at a time: of several that would do, code tries its first choice first."""
        vital = _vital(self.seen)
        stuck = _failed(vital)
        for seen in vital.values():
            self._named |= {
                library_stem(x) for x, asker in seen.library_askers if asker in self._survey.files
            }
        missed = [name for seen in vital.values() for name in seen.missing_libraries]
        # A library that is only tried for, by code that is not the wheel's, is not worth a package.
        found = self._packages_for(name for name in missed if stuck or library_stem(name) in self._named)
        if not found:
            return False
        stem = next((stem for stem in found if stem in self._named), next(iter(found)))
        if (better := self._try(found[stem])) is None:
            return False
        opens_by_itself = self._survey.opening_modules or not self._wheel.requirements
        if stem in self._named or (opens_by_itself and stuck - _failed(better)):
            self._keep_opened([found[stem]])
        else:
            self.for_dependencies.append(found[stem])
        self.seen = better
        return True

    def _add_libraries_opened_later(self) -> None:
        later = [name for name in dict.fromkeys(self._opened_later()) if name not in self.packages]
        # Code that searches the disk by itself fails without ever asking for a library.
        if later and _failed(self.seen):
            self.seen = self._try(*later) or self.seen
        self._keep_opened(later)

    def _opened_later(self) -> list[str]:
        """The packages of the libraries that no import asked for, and that a later call may open.

        Where Debian packages the project, its maintainer has decided which of them matter. But a package that
        depends on none may take its library for granted, so the one that the project is named after counts.
        """
        survey, project = self._survey, self._wheel.project
        if not survey.opening_modules:
            return []

        def supplying(libraries: Iterable[str]) -> list[str]:
            return list(self._packages_for(libraries, beside=self.packages).values())[:MAX_OPENED]

        words = [f"{stem}.so.*" for stem in sorted(self._named)]
        namesakes = supplying(name for name in (*survey.libraries, *words) if _is_namesake(name, project))
        if self._packaging is None or survey.binaries:
            return [*supplying(survey.libraries), *namesakes]
        # Debian patches code that opens a library by its development link. Unpatched, it needs that link.
        links = supplying(x for x in _named_only_by_link(survey.libraries) if _is_namesake(x, project))
        return [*(self._packaging.runtime_libraries or namesakes), *links]

    def _add_what_helps(self) -> None:
        """Try the programs that failing code looked for, and what else Debian's package depends on.

        pyinstaller needs binutils, PyGObject a typelib, and python-iptables the plug-ins of iptables.
        """
        failures = [self.seen[step] for step in self.seen if self._may_lack_data(step, self.seen[step])]
        programs = dict.fromkeys(name for seen in failures for name in seen.missing_programs)
        supplies = [each for name in programs for each in self._suppliers.of(Lack.PROGRAM, name)[:1]]
        candidates = [each.debian_packages[0] for each in supplies]
        if failures and self._packaging:
            candidates += self._packaging.companions
        for package in [name for name in dict.fromkeys(candidates) if name not in self.packages][
            :_MAX_ON_TRIAL
        ]:
            better = self._try(package) if _failed(self.seen) else None
            if better and _failed(self.seen) - _failed(better):
                self.packages.append(package)
                self.seen = better

    def _may_lack_data(self, step: Step, seen: Observation) -> bool:
        if seen.ending is not Ending.RAISED or seen.missing_module or step.is_linking:
            return False
        # In plain Python, an inner module that needs more is a plug-in.
        return step.kind is not Kind.EXPLORE or bool(self._survey.binaries)

    def _keep_opened(self, packages: Sequence[str]) -> None:
        self.packages += packages
        self._has_opened_library |= bool(packages)

    def _packages_for(self, libraries: Iterable[str], beside: Sequence[str] | None = None) -> dict[str, str]:
        """By a library's stem, the packages that a device lacks."""
        present = [*self.packages, *self.for_dependencies] if beside is None else beside
        outside = [name for name in libraries if library_stem(name) not in self._own_libraries]
        if not outside:
            return {}
        packaging = self._packaging if self._survey.opening_modules else None
        preferred = packaging.runtime_libraries if packaging else ()
        found = self._suppliers.lacking_on(self._wheel.roots.runtime(present), outside, preferred)
        return {stem: package for stem, package in found.items() if package not in present}

    def _observe_again(self) -> bool:
        self.seen = self._try() or self.seen
        return True

    def _try(self, *packages: str) -> Observations | None:
        """All that is seen with those packages too. None if the archive can't install them."""
        try:
            root = self._wheel.root([*self.packages, *self.for_dependencies, *packages])
        except UnknownPackageError:
            return None
        steps = [step for step, seen in self.seen.items() if _may_change(step, seen)]
        again = self._observer.observe(root, steps, self._stand_ins)
        # An error that was there before the stand-ins is not their doing.
        for step, seen in again.items():
            if seen.error == self.seen[step].error and not self.seen[step].beside_stand_ins:
                again[step] = replace(seen, beside_stand_ins=False)
        return self.seen | again


def _vital(seen: Observations) -> Observations:
    return {step: each for step, each in seen.items() if step.kind not in (Kind.EXPLORE, Kind.START)}


def _failed(seen: Observations) -> set[Step]:
    return {step for step, each in seen.items() if each.has_failed}


def _may_change(step: Step, seen: Observation) -> bool:
    """Whether the step is worth taking again, once the device has more."""
    if seen.ending in (Ending.TIMED_OUT, Ending.NOT_REACHED):
        return False
    # A shared object may rely on one that was linked before it, so those are all linked again.
    return seen.has_failed or bool(seen.missing_libraries) or step.kind is Kind.LINK


def _named_only_by_link(libraries: Sequence[str]) -> list[str]:
    stems = [library_stem(name) for name in libraries]
    return [name for name in libraries if name.endswith(".so") and stems.count(library_stem(name)) == 1]


def _is_namesake(library: str, project: str) -> bool:
    """Whether the project is named after the library, as pygadget is after libgadget1."""
    name = re.match(r"lib([a-z]{3,})[\d.-]*$", library_stem(library).lower())
    return bool(name and re.search(rf"(?:^|-|py|lib){name[1]}(?:$|[-\d]|py|lib|c?ffi)", project))
