"""Libraries that a wheel's Python code opens by name, with ctypes or cffi, and that no ELF header lists.

A name in the code may be optional, or one of several that would do. So it counts as needed only when an
import is seen to depend on it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from wheelfarm_common.wheels.archive import MEBIBYTE, open_wheel
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.roots.apt import ArchiveError, UnknownPackageError
from wheelfarm_slave.roots.contents import FileIndex
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.verify.binaries import installed_path
from wheelfarm_slave.verify.loading import LimitError, Result, run_steps

_MAX_LIBRARIES = 6
_MAX_MODULES = 10
_SECONDS = 20
"""For one import. A module that is really a program may never return."""
_OPENS = re.compile(rb"^[ \t]*(?:import|from) ctypes\b|\.dlopen\(", re.MULTILINE)
_BY_STEM = re.compile(rb"""find_library\( *['"](\w[\w.+-]{0,60})['"]""")
_BY_FILENAME = re.compile(rb"""['"](lib[\w.+-]{1,60}\.so(?:\.\d{1,4}){0,3})['"]""")
_NOT_FOR_IMPORT = re.compile(r"(?:^|\.)(?:tests?|test_\w+|examples?|demos?|setup|__main__)(?:\.|$)")


@dataclass(frozen=True)
class Openers:
    modules: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    """Filenames. One that ends in `.*` stands for any version, as find_library takes it."""


def find_openers(wheel: Path) -> Openers:
    modules, libraries = [], dict[str, None]()
    with open_wheel(wheel) as archive:
        bundled = {PurePosixPath(name).name.partition(".so")[0] for name in archive.files if ".so" in name}
        for name in archive.files:
            if module := _module_name(installed_path(name)):
                with archive.stream(name) as stream:
                    code = stream.read(MEBIBYTE)
                if (b"ctypes" in code or b"dlopen" in code) and _OPENS.search(code):
                    modules.append(module)
                    libraries |= dict.fromkeys(_named_libraries(code))
    wanted = [name for name in libraries if name.partition(".so")[0] not in bundled]
    return Openers(tuple(modules[:_MAX_MODULES]), tuple(wanted[: 10 * _MAX_LIBRARIES]))


def suppliers(libraries: Sequence[str], roots: Roots) -> dict[str, str]:
    """For each library that a device lacks and the archive has: its filename and package."""
    if not libraries:
        return {}
    root, index = roots.runtime(), FileIndex(roots)
    folders = (f"/usr/lib/{root.target.machine.triplet}", "/usr/lib")
    present = {
        path.name.partition(".so")[0]
        for layer in root.folders
        for path in (layer / folders[0][1:]).glob("lib*.so.*")
    }
    found: dict[str, tuple[str, str]] = {}
    # A name without a version is a -dev package's link, and so the last choice.
    for library in sorted(libraries, key=lambda name: name.endswith(".so")):
        stem = library.partition(".so")[0]
        if stem not in present and stem not in found:
            try:
                listed = index.named(library.lower())
            except ArchiveError as error:
                # The wheel is good whatever the answer, so this is no reason to pause the slave.
                roots.progress(f"libraries that are opened by name were not looked up: {error.cause}")
                return {}
            if files := [each for each in listed if each.path.rpartition("/")[0] in folders]:
                best = min(files, key=lambda each: (len(each.path), len(each.package), each.package))
                found[stem] = (best.path.rpartition("/")[2], best.package)
    return dict(list(found.values())[:_MAX_LIBRARIES])


def proven(
    named: Iterable[str], linked: Sequence[str], openers: Openers, folder: Path, attempt: Attempt
) -> list[str]:
    """Those of the named packages without which an import gets less far. The wheel is in the folder."""
    kept = [package for package in dict.fromkeys(named) if package not in linked]

    def results(steps: Sequence[str], packages: Sequence[str]) -> dict[str, Result]:
        root = attempt.roots.runtime([*linked, *packages])
        return {step: each.result for step, each in run_steps(steps, folder, root, attempt, _SECONDS).items()}

    try:
        bare = results([f"import:{module}" for module in openers.modules], ()) if kept else {}
        stuck = [step for step, result in bare.items() if result not in (Result.LOADED, Result.LACKS)]
        best = results(stuck, kept) if stuck else {}
        if best.items() <= bare.items():
            return []
        # Of several that would do, code names its first choice first.
        for package in kept[::-1]:
            others = [each for each in kept if each != package]
            if others and results(stuck, others) == best:
                kept = others
    except (LimitError, UnknownPackageError):
        return []  # What a Python module does when it is imported is no reason to refuse its wheel.
    return kept


def _module_name(path: PurePosixPath) -> str | None:
    parts = [*path.parent.parts, *([] if path.stem == "__init__" else [path.stem])]
    if path.suffix != ".py" or not all(part.isidentifier() for part in parts):
        return None
    return None if _NOT_FOR_IMPORT.search(name := ".".join(parts)) else name


def _named_libraries(code: bytes) -> Iterator[str]:
    yield from (f"lib{stem.decode()}.so.*" for stem in _BY_STEM.findall(code))
    yield from (name.decode() for name in _BY_FILENAME.findall(code))
