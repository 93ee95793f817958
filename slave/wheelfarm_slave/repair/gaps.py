"""What a wheel that loads may still lack: an extension module, or a library that gives it a feature."""

import functools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum
from pathlib import Path

from wheelfarm_common.diagnosis.findings import Finding, find
from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_slave.debian.names import library_name
from wheelfarm_slave.debian.suppliers import Suppliers
from wheelfarm_slave.repair.hints import Hints
from wheelfarm_slave.repair.pc_wheel import PcWheel, extensions_in
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.wheel_edit.binaries import find_library, read_binary

_STARTED = re.compile(r"""building ['"]([\w./]+)['"] extension""")
_SIGNS_OF_FAILURE = (
    *("error", "cannot find -l", "undefined reference", "Error compiling"),
    *("could not be compiled", "could not be built", "alling back to"),
)
_COMPILER_RULES = ("missing-header", "missing-library", "cython-3")
_ABSENT_FEATURE = re.compile(
    r"^\S* +(?:\*\*\* )?([A-Z][A-Z0-9_]{1,30})(?: *: not found|(?: \([\w/ ]+\))? support not available)$",
    re.MULTILINE,
)
_ABSENT_IN_PROSE = re.compile(
    r"^\S* +(?:INFO|NOTE|WARNING): +([\w-]{2,30}) (?:headers?|librar(?:y|ies)|development files)(?: and \w+)?"
    r" (?:is |are |was |were )?not found",
    re.MULTILINE | re.IGNORECASE,
)
_MAX_NAMED = 12


class GapKind(Enum):
    """What is absent. The value is the warning that a wheel gets if no repair closes the gap."""

    EXTENSION = (
        "Upstream's wheel for PCs has the compiled {}, and this one does not: "
        "if you need that, add what its build wants in a recipe."
    )
    CYTHON = (
        "Its Cython code ({}) is not compiled, so it may be slow unless a recipe adds Cython to the build."
    )
    LIBRARY = (
        "Upstream's wheel for PCs bundles {}, which this one does not use: "
        "if you need that feature, see in the log what the build lacked, and add it in a recipe."
    )
    FEATURE = "It was built without {}: if you need that, add its Debian package in a recipe."

    @property
    def lack(self) -> Lack | None:
        """How Debian's packages are searched for it. None for the project's own code."""
        return {GapKind.LIBRARY: Lack.LIBRARY, GapKind.FEATURE: Lack.SOFTWARE}.get(self)


@frozen
class Gap:
    kind: GapKind
    name: str


def gap_warnings(gaps: Sequence[Gap]) -> Iterator[WheelWarning]:
    for kind in GapKind:
        if names := [gap.name for gap in gaps if gap.kind is kind]:
            code = WarningCode.ABSENT_FEATURE if kind.lack else WarningCode.ABSENT_EXTENSION
            more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
            yield WheelWarning(code, kind.value.format(one_line(", ".join(names[:_MAX_NAMED]), 300) + more))


@frozen
class Expected:
    """What a whole wheel has, by upstream's wheel for PCs and by the sdist."""

    pc: PcWheel
    hints: Hints
    suppliers: Suppliers

    def gaps(
        self, binaries: Sequence[str], loaded: Collection[str], tools: Collection[str], log: str
    ) -> list[Gap]:
        """Of wheels with those ELF files, which load those libraries, and had those build requirements."""
        ours = extensions_in(binaries)
        # maturin wraps a module in a package of the same name, and other backends do not.
        ours |= {f"{name}.{name}" for name in ours}
        gaps = [Gap(GapKind.EXTENSION, name) for name in sorted(self.pc.extensions - ours)]
        if not gaps and not binaries and "cython" not in tools:
            gaps += [Gap(GapKind.CYTHON, name) for name in self.hints.cython_sources]
        if self.pc.libraries:
            return gaps + [Gap(GapKind.LIBRARY, x) for x in self._absent_libraries((*loaded, *binaries))]
        # Some builds print a table of their features. It says less than a wheel that PCs really get.
        names = dict.fromkeys(_ABSENT_FEATURE.findall(log) + _ABSENT_IN_PROSE.findall(log))
        return gaps + [Gap(GapKind.FEATURE, name) for name in names]

    def packages_besides(self, planned: Sequence[str]) -> Iterator[str]:
        """For the libraries whose absence would be a gap. To find that gap first takes a whole build."""
        for name in filter(self._is_used_directly, self._bundled_besides(planned)):
            yield from self.suppliers.of(Lack.LIBRARY, name)[0].debian_packages

    def _absent_libraries(self, present: Iterable[str]) -> list[str]:
        """Upstream also bundles all that its libraries need, and Debian's builds of them need other things.

        A list of files can't tell the two apart, so the project's build scripts must name the library.
        """
        absent = self._bundled_besides(present)
        if len(absent) == len(self.pc.libraries):
            return [name for name in absent if self.hints.mentions(name)] or absent
        return [name for name in absent if self._is_used_directly(name)]

    def _bundled_besides(self, present: Iterable[str]) -> list[str]:
        """The PC wheel's libraries that are neither present, in any spelling, nor copied into the sdist."""
        others = self.pc.libraries.keys() - set(map(library_name, present))
        return sorted(self.pc.libraries[name] for name in others if not self.hints.has_folder_for(name))

    def _is_used_directly(self, library: str) -> bool:
        """A script also names what a static build needs besides, but the code includes only what it calls."""
        # One that Debian does not have by itself is mostly a part of another, split off in a later release.
        if not self.hints.mentions(library) or not (found := self.suppliers.of(Lack.LIBRARY, library)):
            return False
        headers = self.suppliers.headers_of(found[0].debian_packages)
        return not headers or self.hints.includes_any(headers)


def loaded_libraries(linked: Iterable[str], root: Root) -> set[str]:
    """The linked libraries, and all that the loader takes with them."""
    found, pending = set(), list(linked)
    while pending:
        if (library := pending.pop()) not in found:
            found.add(library)
            if file := root.locate(find_library(library, (), root) or library):
                pending += _needed_by(file)
    return found


def opened_libraries(packages: Iterable[str], linked: Collection[str], root: Root) -> set[str]:
    """What a wheel loads from those of its Debian packages that it opens by name, and does not link."""
    found = set()
    for package in packages:
        names = {path.rpartition("/")[2] for path in root.files_of(package) if ".so" in path}
        if names.isdisjoint(linked):
            found |= loaded_libraries(names, root)
    return found


@functools.lru_cache(maxsize=1024)
def _needed_by(file: Path) -> tuple[str, ...]:
    binary = read_binary(file.parent, file.name) if ".so" in file.name else None
    return binary.needed if binary else ()


def fallback_findings(log: str, binaries: Sequence[str]) -> tuple[Finding, ...]:
    """What kept an extension out of a wheel with those ELF files. Empty when none is missing."""
    if not any(sign in log for sign in _SIGNS_OF_FAILURE):
        return ()
    built = {path.rpartition("/")[2].partition(".")[0] for path in binaries}
    started = {re.split(r"[./]", name)[-1] for name in _STARTED.findall(log)}
    if binaries and started <= built:
        return ()
    findings = find(log)
    has_failed = any(
        x.rule.reason is Reason.COMPILE_ERROR or x.rule.name in _COMPILER_RULES for x in findings
    )
    return findings if has_failed else ()


def fallback_warning(failure: Diagnosis) -> WheelWarning:
    cause = failure.summary.rstrip(".")
    sentence = f"An optional extension did not compile ({cause}): if you need it, try another release."
    return WheelWarning(WarningCode.ABSENT_EXTENSION, sentence)
