"""The Debian packages of libraries that a wheel opens by name, and that no ELF header lists.

Some names are spelled out in its code. Others are built at run time, and show only when an import looks for
them in vain. Debian's own package of the project may know of yet more.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from wheelfarm_common.wheels.survey import Survey, library_stem
from wheelfarm_slave.roots.apt import UnknownPackageError
from wheelfarm_slave.verify.loading import Device, Load, Probed, Result
from wheelfarm_slave.verify.suppliers import Suppliers

MAX_OPENED = 8
_MAX_COMPANIONS = 3
_MAX_ROUNDS = MAX_OPENED + 3
_SPLIT_OFF = {
    "python3-tk": re.compile(r"_?tkinter"),
    "python3-gdbm": re.compile(r"_gdbm"),
    # Debian's Python 3.11 keeps a stub of it. From 3.12 on there is neither a stub nor a package.
    "python3-distutils": re.compile(
        r"distutils\.\w+|ImportError: cannot import name '\w+' from 'distutils' .*"
    ),
}
"""Parts of the standard library that Debian packages apart, by what an import lacks without them."""


@dataclass(frozen=True)
class Settled:
    loads: dict[str, Load]
    packages: list[str]
    """What the wheel itself needs on a device."""
    for_dependencies: list[str]
    """What only its dependencies need."""
    unsupplied: list[str]
    """Libraries that it names and looked for, and that no Debian package has."""


def load_with_libraries(
    device: Device, steps: Sequence[str], linked: Sequence[str], survey: Survey, suppliers: Suppliers
) -> Settled:
    """Run the steps, and again whenever they lack something that can be supplied."""
    own, others = list(linked), list[str]()
    switches = ["watch"] if survey.opening_modules else []
    inside = {library_stem(name) for name in survey.files if ".so" in name}
    probed = bare = device.probe(steps, own, switches)
    for _ in range(_MAX_ROUNDS):
        survey = _with_own_requests(survey, probed)
        lacking = {load.detail for load in probed.loads.values() if load.result is Result.LACKS}
        missed = [name for name in probed.missed_libraries if library_stem(name) not in inside]
        # A library that is only tried for, by code that is not the wheel's, is not worth a package.
        wanted = [name for name in missed if probed.stuck or _is_named(name, survey)]
        # An inner module that lacks one, such as a binding for Tk, is of use only to those who have it.
        at_entry = (probed.loads[f"import:{name}"] for name in survey.entry_modules)
        apart = set(filter(None, map(split_off_package, at_entry))) - set(own)
        if split_off := list(filter(suppliers.has_package, apart)):
            own += sorted(split_off)
        elif device.requirements and device.dependencies is None and _may_lack_a_dependency(probed, missed):
            device.install_dependencies()
        elif found := _untried(suppliers.of_each(wanted, own + others), own + others):
            # Of several that would do, code tries its first choice first.
            stem, package = next((each for each in found if _is_named(each[0], survey)), found[0])
            if (better := _try(device, steps, [*own, *others, package], switches)) is None:
                break
            is_needed = bool(probed.stuck - better.stuck) and _opens_by_itself(survey, device)
            (own if is_needed or _is_named(stem, survey) else others).append(package)
            probed = better
            continue
        elif lacking and device.absent and "stand-ins" not in switches:
            switches.append("stand-ins")
        else:
            break
        probed = device.probe(steps, own + others, switches)
    missed = [name for name in probed.missed_libraries if library_stem(name) not in inside]
    unsupplied = [name for name in missed if _is_named(name, survey) and not suppliers.of(name)]
    # Code that has found one library has most likely tried other names for the same.
    if own != list(linked) or all(load.result is not Result.OBJECTS for load in probed.loads.values()):
        unsupplied = []
    later = _opened_later(survey, device.project, inside, own, suppliers)
    if probed.stuck and later and (better := _try(device, steps, [*own, *others, *later], switches)):
        # Code that searches the disk by itself fails without ever asking for a library.
        probed, unsupplied = better, unsupplied if better.stuck else []
    own += later
    for package in suppliers.companions[:_MAX_COMPANIONS]:
        if not probed.stuck:
            break
        better = _try(device, steps, [*own, *others, package], switches)
        if better and probed.stuck - better.stuck:
            probed, own = better, [*own, package]
    loads = {step: _fairly(bare.loads[step], load, device) for step, load in probed.loads.items()}
    return Settled(loads, sorted(set(own)), others, unsupplied)


def split_off_package(load: Load) -> str | None:
    return next((package for package, lack in _SPLIT_OFF.items() if lack.fullmatch(load.detail)), None)


def _may_lack_a_dependency(probed: Probed, missed: Sequence[str]) -> bool:
    """C code that imports a module in vain often raises an ImportError of its own, which names no module."""
    stuck = (probed.loads[step] for step in probed.stuck)
    return any(
        missed or load.result is Result.LACKS or load.detail.startswith("ImportError") for load in stuck
    )


def _untried(found: dict[str, str], tried: Sequence[str]) -> list[tuple[str, str]]:
    return [(stem, package) for stem, package in found.items() if package not in tried]


def _try(device: Device, steps: Sequence[str], packages: list[str], switches: list[str]) -> Probed | None:
    try:
        return device.probe(steps, packages, switches)
    except UnknownPackageError:
        return None


def _is_named(library: str, survey: Survey) -> bool:
    stem = library_stem(library)
    return stem.removeprefix("lib") in survey.words or stem in map(library_stem, survey.libraries)


def _with_own_requests(survey: Survey, probed: Probed) -> Survey:
    """What the wheel's code asks for counts as named, even if the name is in a module that opens nothing."""
    asked = (library for library, asker in probed.askers.items() if asker in survey.files)
    return replace(survey, words=survey.words | {library_stem(name).removeprefix("lib") for name in asked})


def _opens_by_itself(survey: Survey, device: Device) -> bool:
    return bool(survey.opening_modules) or not device.requirements


def _opened_later(
    survey: Survey, project: str, inside: Collection[str], packages: Sequence[str], suppliers: Suppliers
) -> list[str]:
    """The packages of the libraries that no import asked for, and that a later call may open.

    Where Debian packages the project, its maintainer has decided which of them matter. But a package that
    depends on none may take its library for granted, so the one that the project is named after still counts.
    """

    def supplying(libraries: Iterable[str]) -> list[str]:
        outside = (name for name in libraries if library_stem(name) not in inside)
        return list(suppliers.of_each(outside, packages).values())[:MAX_OPENED]

    if not survey.opening_modules:
        return []
    words = (f"lib{word}.so.*" for word in sorted(survey.words))
    namesakes = supplying(name for name in (*survey.libraries, *words) if _is_namesake(name, project))
    if suppliers.preferred is not None and not survey.binaries:
        found = list(suppliers.preferred) or namesakes
        # Debian patches code that opens a library by its development link. Unpatched, it needs that link.
        links = (name for name in _named_only_by_link(survey.libraries) if _is_namesake(name, project))
        found += suppliers.of_each(links, packages).values()
    else:
        found = [*supplying(survey.libraries), *namesakes]
    return [package for package in dict.fromkeys(found) if package not in packages]


def _named_only_by_link(libraries: Sequence[str]) -> list[str]:
    stems = [library_stem(name) for name in libraries]
    return [name for name in libraries if name.endswith(".so") and stems.count(library_stem(name)) == 1]


def _is_namesake(library: str, project: str) -> bool:
    """Whether the project is named after the library, as pygadget is after libgadget1."""
    name = re.match(r"lib([a-z]{3,})[\d.-]*$", library_stem(library).lower())
    return bool(name and re.search(rf"(?:^|-|py|lib){name[1]}(?:$|[-\d]|py|lib|c?ffi)", project))


def _fairly(bare: Load, final: Load, device: Device) -> Load:
    """A fault that shows only beside the dependencies may be theirs, and beside stand-ins it is surely so."""
    if bare.result is not Result.LACKS or final.result in (Result.LOADED, Result.LACKS):
        return final
    return bare if device.absent else Load(Result.OBJECTS, final.detail)
