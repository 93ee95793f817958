"""Giving a device what a wheel turns out to lack there: libraries, programs, data and stand-ins.

No ELF header lists these. Some are spelled out in the wheel's code. Others show only when an import looks for
them in vain. Debian's own package of the project may know of yet more.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.wheels.survey import Survey, library_stem
from wheelfarm_slave.debian.contents import FileIndex
from wheelfarm_slave.debian.packaging import debian_packaging
from wheelfarm_slave.debian.suppliers import Suppliers
from wheelfarm_slave.roots.apt import ArchiveError, UnknownPackageError
from wheelfarm_slave.verify.facts import TABLES, Evidence, Owner, owner_of_missing_module
from wheelfarm_slave.verify.installation import Installation
from wheelfarm_slave.verify.observations import Ending, Kind, Observation, Observations, Step, plan_steps
from wheelfarm_slave.verify.observe import Observer
from wheelfarm_slave.verify.verdict import Outcome, rule_on_failures
from wheelfarm_slave.wheel_edit.binaries import Binary

MAX_OPENED = 8
_MAX_ROUNDS = MAX_OPENED + 5
_MAX_ON_TRIAL = 4


class Supplier:
    """Takes the steps, and again those that lacked something which could be added."""

    def __init__(
        self,
        device: Installation,
        survey: Survey,
        binaries: Sequence[Binary],
        linked: Collection[str],
        from_recipe: Collection[str],
    ) -> None:
        self._device, self._survey, self._binaries = device, survey, binaries
        self._observer = Observer(device, watches=bool(survey.opening_modules) or survey.looks_for_programs)
        self._suppliers = Suppliers(FileIndex(device.roots), device.roots.target.machine.triplet)
        self._packaging = debian_packaging(device.roots, device.project) if survey.opening_modules else None
        opened = [library for binary in binaries if binary.module for library in binary.opens]
        self._named = {*map(library_stem, [*survey.libraries, *opened]), *(f"lib{x}" for x in survey.words)}
        """The stems of the libraries that the wheel's own code may open."""
        self._has_libraries = bool(from_recipe)
        self.stand_ins: set[str] = set()
        self._seen: Observations = {}
        self.packages = sorted({*linked, *from_recipe})
        """What the wheel itself needs on a device."""
        self.for_dependencies: list[str] = []
        self.error = ""
        """Why Debian's lists could not be asked."""

    def supply(self, borrowed: Collection[str]) -> Evidence:
        openers = self._survey.opening_modules
        # If Debian's maintainer needed no library, as for Django, only those of the outermost modules count.
        if self._packaging and not self._packaging.runtime_libraries:
            openers, self._has_libraries = [], True
        steps = plan_steps(self._survey, self._binaries, borrowed, openers)
        self._seen = self._observer.observe(self._device.root(self.packages), steps)
        try:
            for _ in range(_MAX_ROUNDS):
                if not (self._add_parts_of_python() or self._add_library() or self._add_stand_ins()):
                    break
            self._add_libraries_opened_later()
            self._add_what_helps()
        except ArchiveError as error:
            # The wheel may be good whatever the answer, so this is no reason to pause the slave.
            self.error = error.cause
        return self._evidence()

    def _evidence(self) -> Evidence:
        device = self._device
        return Evidence(device.project, self._survey, self._seen, device.dependencies, self._has_libraries)

    def _add_parts_of_python(self) -> bool:
        """A lesser part that needs Tk, such as Twisted's tkconch, is of use only to those who have it."""
        rulings = rule_on_failures(self._evidence(), ())
        unexcused = [each.seen for each in rulings if each.rule.outcome is not Outcome.EXCUSED]
        lacking = {(seen.missing_module or seen.lacking_from).partition(".")[0] for seen in unexcused}
        apart = {package for module, package in TABLES["packaged_apart"].items() if module in lacking}
        found = sorted(filter(self._device.roots.has_package, apart - set(self.packages)))
        self.packages += found
        has_seeded = bool(lacking & {"setuptools", "pkg_resources"}) and self._device.add_setuptools()
        return bool(found or has_seeded) and self._observe_again()

    def _add_stand_ins(self) -> bool:
        evidence = self._evidence()
        stopped = [x for x in self._seen.values() if owner_of_missing_module(x, evidence) is Owner.UNBUILT]
        missing = {seen.missing_module.partition(".")[0] for seen in stopped}
        found = {name for name in missing - self.stand_ins if not self._survey.has_module(name)}
        self.stand_ins |= found
        return bool(found) and self._observe_again()

    def _add_library(self) -> bool:
        """One at a time: of several that would do, code tries its first choice first."""
        vital = {step: x for step, x in self._seen.items() if step.kind not in (Kind.EXPLORE, Kind.START)}
        askers = [pair for seen in vital.values() for pair in seen.library_askers]
        self._named |= {library_stem(library) for library, asker in askers if asker in self._survey.files}
        missed, stuck = [name for seen in vital.values() for name in seen.missing_libraries], _failed(vital)
        # A library that is only tried for, by code that is not the wheel's, is not worth a package.
        wanted = [name for name in missed if stuck or library_stem(name) in self._named]
        found = self._packages_for(wanted, beside=[*self.packages, *self.for_dependencies])
        if not found:
            return False
        stem = next((stem for stem in found if stem in self._named), next(iter(found)))
        if (better := self._try(found[stem])) is None:
            return False
        opens_by_itself = self._survey.opening_modules or not self._device.dependencies.direct
        if stem in self._named or (opens_by_itself and stuck - _failed(better)):
            self._keep_opened([found[stem]])
        else:
            self.for_dependencies.append(found[stem])
        self._seen = better
        return True

    def _add_libraries_opened_later(self) -> None:
        later = [name for name in dict.fromkeys(self._opened_later()) if name not in self.packages]
        self._keep_opened(later)
        # Code that searches the disk by itself fails without ever asking for a library.
        if later and _failed(self._seen):
            self._observe_again()

    def _opened_later(self) -> list[str]:
        """The packages of the libraries that no import asked for, and that a later call may open.

        Where Debian packages the project, its maintainer has decided which of them matter. But a package that
        depends on none may take its library for granted, so the one that the project is named after counts.
        """
        survey, project = self._survey, self._device.project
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
        failures = [seen for step, seen in self._seen.items() if self._may_lack_data(step, seen)]
        programs = dict.fromkeys(name for seen in failures for name in seen.missing_programs)
        supplies = [each for name in programs for each in self._suppliers.of(Lack.PROGRAM, name)[:1]]
        candidates = [each.debian_packages[0] for each in supplies]
        if failures and (packaging := debian_packaging(self._device.roots, self._device.project)):
            candidates += packaging.companions
        new = [name for name in dict.fromkeys(candidates) if name not in self.packages]
        for package in new[:_MAX_ON_TRIAL]:
            better = self._try(package) if _failed(self._seen) else None
            if better and _failed(self._seen) - _failed(better):
                self.packages.append(package)
                self._seen = better

    def _may_lack_data(self, step: Step, seen: Observation) -> bool:
        if seen.ending is not Ending.RAISED or seen.missing_module or step.is_linking:
            return False
        # In plain Python, an inner module that needs more is a plug-in.
        return step.kind is not Kind.EXPLORE or bool(self._survey.binaries)

    def _keep_opened(self, packages: Sequence[str]) -> None:
        self.packages += packages
        self._has_libraries |= bool(packages)

    def _packages_for(self, libraries: Iterable[str], beside: Sequence[str]) -> dict[str, str]:
        """By a library's stem, the packages that a device with those others lacks."""
        own = {library_stem(name) for name in self._survey.files if ".so" in name}
        outside = [name for name in libraries if library_stem(name) not in own]
        if not outside:
            return {}
        preferred = self._packaging.runtime_libraries if self._packaging else ()
        found = self._suppliers.lacking_on(self._device.roots.runtime(beside), outside, preferred)
        return {stem: package for stem, package in found.items() if package not in beside}

    def _observe_again(self) -> bool:
        self._seen = self._try() or self._seen
        return True

    def _try(self, *packages: str) -> Observations | None:
        """All that is seen with those packages too. None if the archive can't install them."""
        try:
            root = self._device.root([*self.packages, *self.for_dependencies, *packages])
        except UnknownPackageError:
            return None
        steps = [step for step, seen in self._seen.items() if _may_change(step, seen)]
        again = self._observer.observe(root, steps, self.stand_ins)
        # An error that was there before the stand-ins is not their doing.
        for step, seen in again.items():
            if seen.error == self._seen[step].error and not self._seen[step].beside_stand_ins:
                again[step] = replace(seen, beside_stand_ins=False)
        return self._seen | again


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
