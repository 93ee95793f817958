"""What an attempt knows before its first try: what the project wants, and where repairs can come from."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence

from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.errors import DownloadError
from wheelfarm_slave.building.source import Source
from wheelfarm_slave.debian.contents import FileIndex
from wheelfarm_slave.debian.names import library_name
from wheelfarm_slave.debian.packaging import Library, debian_packaging
from wheelfarm_slave.debian.suppliers import Suppliers, Supply, preferred
from wheelfarm_slave.repair.gaps import Expected, Gap, loaded_libraries, opened_libraries
from wheelfarm_slave.repair.hints import Hints
from wheelfarm_slave.repair.history import Start
from wheelfarm_slave.repair.old_libraries import OldLibraries
from wheelfarm_slave.repair.outcomes import Outcome
from wheelfarm_slave.repair.pc_wheel import PcWheel, fetch_pc_wheel
from wheelfarm_slave.repair.propose import Proposer, Repair, remedies
from wheelfarm_slave.roots.apt import ArchiveError
from wheelfarm_slave.verify.verification import Verification

_EXTERNAL_LOOKUPS = {"build-requires": (Lack.PROGRAM, Lack.SOFTWARE), "host-requires": (Lack.SOFTWARE,)}


class Plan:
    def __init__(self, attempt: Attempt, source: Source) -> None:
        self._attempt = attempt
        self._hints = Hints(source)
        self._index = FileIndex(attempt.roots)
        self._suppliers = Suppliers(self._index, attempt.order.target.machine.triplet)
        self.warnings: list[WheelWarning] = []
        """For any wheel of this attempt: the checks that could not be made."""
        self._pc = PcWheel()
        try:
            self._pc = fetch_pc_wheel(attempt)
        except DownloadError as error:
            self._note_unchecked("It was not compared with upstream's wheel for PCs", error)
        self._expected = Expected(self._pc, self._hints, self._suppliers)
        self.old_libraries = OldLibraries(attempt.roots, self._suppliers, attempt.order.project, self._pc)

    def _note_unchecked(self, what: str, error: FarmError) -> None:
        sentence = one_line(f"{what} ({without_credentials(error.cause)}): build it again later.")
        self._attempt.log.note(sentence)
        self.warnings.append(WheelWarning(WarningCode.NOT_CHECKED, sentence))

    @functools.cached_property
    def start(self) -> Start:
        order = self._attempt.order
        features = self._features()
        if features:
            self._attempt.log.note(f"for all of its features, the project wants: {' '.join(features)}")
        return Start(self._needs(), features, order.learned, order.period_tools_allowed)

    def gaps(
        self, verified: Sequence[Verification], packages: Sequence[str], tools: Collection[str], log: str
    ) -> tuple[Gap, ...]:
        """What the wheels lack, that were built with those Debian packages and build requirements."""
        libraries = {library for each in verified for library in each.linked}
        if self._pc.libraries:
            libraries = loaded_libraries(libraries, self._attempt.roots.build(packages))
            for each in verified:
                needed = each.verdict.runtime_packages
                libraries |= opened_libraries(needed, each.linked, self._attempt.roots.runtime(needed))
        binaries = [path for each in verified for path in each.checked.binaries]
        return tuple(self._expected.gaps(binaries, libraries, tools, log))

    @property
    def caveat(self) -> str:
        """What a result has to say if the search for Debian packages rested on another release's lists."""
        if self._index.borrowed_from is None:
            return ""
        own, other = self._attempt.order.target.suite, self._index.borrowed_from
        return f"The lists of {own}'s files could not be had, so packages were looked up in {other}'s."

    def repairs(self, outcome: Outcome) -> Iterator[Repair]:
        return Proposer(outcome, self._suppliers, self._hints, self._attempt.roots.build().packages).repairs()

    def _needs(self) -> Recipe:
        """What the sdist plainly needs."""
        roots, needs = self._attempt.roots, Recipe()
        # A Rust backend that finds no toolchain would try to download one.
        if self._hints.has_rust_backend:
            toolchains = (x for x in remedies("missing-rust") if roots.has_package(x.debian_packages[0]))
            needs = next(toolchains, needs)
        # Such a script may choose the wheel's dependencies by the board, and say nothing if it finds none.
        if roots.target.architecture != "x86_64" and self._hints.looks_for_a_board:
            needs |= Recipe(options=BuildOptions(as_pi=True))
        return needs

    def _features(self) -> tuple[str, ...]:
        """The Debian packages of a full build, by the [external] table, by Debian and by the PC wheel."""
        try:
            wanted = [*self._declared(), *self._as_in_debian()]
            wanted += self._expected.packages_besides(tuple(wanted))
        except ArchiveError as error:
            self._note_unchecked("The project's optional libraries were not looked up", error)
            return ()
        return tuple(x for x in dict.fromkeys(wanted) if x not in self._attempt.roots.build().packages)

    def _declared(self) -> Iterator[str]:
        for key, name in self._hints.external():
            if key == "debian":
                found = [Supply((name,))] if self._attempt.roots.apt.has(name) else []
            else:
                found = [each for lack in _EXTERNAL_LOOKUPS[key] for each in self._suppliers.of(lack, name)]
            if found:
                yield from found[0].debian_packages
            else:
                self._attempt.log.note(f"No Debian package is known for {name}, which [external] names.")

    def _as_in_debian(self) -> Iterator[str]:
        if not self._hints.has_code_to_compile and not self._attempt.order.pc_wheel:
            return
        packaging = debian_packaging(self._attempt.roots, self._attempt.order.project)
        for library in packaging.libraries if packaging else ():
            if is_feature(library, self._hints, self._pc, self._index.files_of):
                yield preferred(library.development, self._suppliers)
        yield from packaging.tools if packaging else ()


def is_feature(library: Library, hints: Hints, pc: PcWheel, files: Callable[[str], list[str]]) -> bool:
    """False for a library that the sdist has its own copy of, which Debian replaces only by policy."""

    def is_in_pc_wheel(packages: Sequence[str]) -> bool:
        names = {library_name(path) for package in packages for path in files(package) if ".so" in path}
        return not names.isdisjoint(pc.libraries)

    if library.is_split_off:
        return hints.mentions(library_name(library.development))
    if library.is_indirect:
        return is_in_pc_wheel(library.runtime)
    headers = [path for package in library.headers_in for path in files(package) if "/include/" in path]
    # A copy in the sdist may be unused by default. Then PCs get the library, or what it is built on.
    return not hints.has_copy_of(headers) or is_in_pc_wheel(library.runtime + library.brings)
