"""What a wheel that loads may still lack: an extension module, or a library that gives it a feature."""

import functools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelfarm_common.diagnosis.findings import Finding, find
from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_slave.debian.names import library_name
from wheelfarm_slave.debian.suppliers import Suppliers
from wheelfarm_slave.repair.hints import Hints
from wheelfarm_slave.repair.outcomes import noticed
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

# For each kind of gap, the warning that a wheel gets if no repair closes it.
_WARNINGS = {
    "absent-extension": (
        WarningCode.ABSENT_EXTENSION,
        "Upstream's wheel for PCs has the compiled {}, and this one does not: "
        "if you need that, add what its build wants in a recipe.",
    ),
    "uncompiled-cython": (
        WarningCode.ABSENT_EXTENSION,
        "Its Cython code ({}) is not compiled, so it may be slow unless a recipe adds Cython to the build.",
    ),
    "absent-library": (
        WarningCode.ABSENT_FEATURE,
        "Upstream's wheel for PCs bundles {}, which this one does not use: "
        "if you need that feature, the build's log shows why it was left out.",
    ),
    "absent-feature": (
        WarningCode.ABSENT_FEATURE,
        "It was built without {}: if you need that, add its Debian package in a recipe.",
    ),
}


@dataclass(frozen=True)
class Contents:
    """What a try made, as far as gaps are concerned."""

    binaries: Sequence[str]
    """The wheels' ELF files."""
    libraries: Collection[str]
    """The files of the system that the wheels load, directly or not."""
    build_requirements: Sequence[str]
    log: str


def find_gaps(made: Contents, pc: PcWheel | None, hints: Hints, suppliers: Suppliers) -> tuple[Finding, ...]:
    def gap(name: str, subject: str, lack: Lack | None = None) -> Finding:
        return noticed(name, "The wheel lacks {subject}", subject, lack)

    gaps = [gap("absent-extension", name) for name in _absent_extensions(made, pc)]
    has_cython = any(pin.lower().startswith("cython==") for pin in made.build_requirements)
    if not gaps and not made.binaries and not has_cython:
        gaps += [gap("uncompiled-cython", name) for name in hints.cython_sources]
    if pc and pc.libraries:
        gaps += [
            gap("absent-library", x, Lack.LIBRARY) for x in _absent_libraries(made, pc, hints, suppliers)
        ]
    else:
        # Some builds print a table of their features. It says less than a wheel that PCs really get.
        names = dict.fromkeys(_ABSENT_FEATURE.findall(made.log) + _ABSENT_IN_PROSE.findall(made.log))
        gaps += [gap("absent-feature", name, Lack.SOFTWARE) for name in names]
    return tuple(gaps)


def gap_warnings(gaps: Sequence[Finding]) -> Iterator[WheelWarning]:
    for kind, (code, sentence) in _WARNINGS.items():
        if names := [gap.subject or "" for gap in gaps if gap.rule.name == kind]:
            more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
            yield WheelWarning(code, sentence.format(one_line(", ".join(names[:_MAX_NAMED]), 300) + more))


def _absent_extensions(made: Contents, pc: PcWheel | None) -> list[str]:
    ours = extensions_in(made.binaries)
    # maturin wraps a module in a package of the same name, and other backends do not.
    ours |= {f"{name}.{name}" for name in ours}
    return sorted(pc.extensions - ours) if pc else []


def _absent_libraries(made: Contents, pc: PcWheel, hints: Hints, suppliers: Suppliers) -> list[str]:
    """Upstream also bundles all that its libraries need, and Debian's builds of them need other things.

    A list of files can't tell the two apart, so the project's build scripts must name the library.
    """
    absent = _bundled_besides((*made.libraries, *made.binaries), pc, hints)
    if len(absent) == len(pc.libraries):
        return [name for name in absent if hints.mentions(name)] or absent
    return [name for name in absent if _is_used_directly(name, hints, suppliers)]


def packages_against_gaps(
    pc: PcWheel, planned: Sequence[str], hints: Hints, suppliers: Suppliers
) -> list[str]:
    """Those for the libraries whose absence would be a gap. To find that gap first takes a whole build."""
    used = [
        name for name in _bundled_besides(planned, pc, hints) if _is_used_directly(name, hints, suppliers)
    ]
    return [package for name in used for package in suppliers.of(Lack.LIBRARY, name)[0].debian_packages]


def _bundled_besides(present: Iterable[str], pc: PcWheel, hints: Hints) -> list[str]:
    """The PC wheel's libraries that are neither present, in any spelling, nor copied into the sdist."""
    ours = set(map(library_name, present))
    return sorted(
        spelled
        for name, spelled in pc.libraries.items()
        if name not in ours and not hints.has_folder_for(name)
    )


def _is_used_directly(library: str, hints: Hints, suppliers: Suppliers) -> bool:
    """A script also names what a static build needs besides, but the code includes only what it calls."""
    if not hints.mentions(library):
        return False
    # One that Debian does not have by itself is mostly a part of another, split off in a later release.
    if not (found := suppliers.of(Lack.LIBRARY, library)):
        return False
    headers = suppliers.headers_of(found[0].debian_packages)
    return not headers or hints.includes_any(headers)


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
        each.rule.reason is Reason.COMPILE_ERROR or each.rule.name in _COMPILER_RULES for each in findings
    )
    return findings if has_failed else ()
