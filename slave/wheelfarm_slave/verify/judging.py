"""What loading a wheel proves: that it is whole, that it has a gap to warn of, or that it can't be used.

Built, upstream and imported wheels are all judged here.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from wheelfarm_common.model.builds import Diagnosis
from wheelfarm_common.model.states import Reason
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_common.wheels.survey import Survey, library_stem
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.debian.packaging import debian_packaging
from wheelfarm_slave.debian.relations import brought_by_python
from wheelfarm_slave.verify.loading import Device, Load, Result, project_of
from wheelfarm_slave.verify.opened import load_with_libraries, split_off_package
from wheelfarm_slave.verify.suppliers import Suppliers
from wheelfarm_slave.wheel_edit.binaries import Binary, is_for_another_python

_PI_5_PAGE_BYTES = 16384
_MAX_WARNINGS = 10
# Any other error from Python code is its way to say that a device, a display or a setting is missing.
_FAULTS_OF_CODE = re.compile(r"(?:Import|Attribute|Name|Syntax|Indentation|Tab|System)Error:")
_FAULTS_OF_LOADER = re.compile(r"cannot open shared object|undefined symbol|wrong ELF class|GLIBC\w*_\d")
_ABOUT_A_LIBRARY = re.compile(r"\blib[a-z]\w|(?<!/)\bversion\b")
_ABOUT_HARDWARE = re.compile(r"raspberry|\bpi\b|board|gpio|hardware|device|display|platform", re.IGNORECASE)


@dataclass(frozen=True)
class Judgement:
    runtime_packages: tuple[str, ...] = ()
    warnings: tuple[WheelWarning, ...] = ()
    failures: tuple[str, ...] = ()
    """A line for each part that can't be loaded, in the loader's or Python's words."""
    diagnosis: Diagnosis | None = None
    """Why the wheel can't be used, where that needs no reading of such a line."""
    starts: bool = True
    """False if importing a main module raised an error, even one that may be about the hardware."""

    @property
    def is_unusable(self) -> bool:
        return bool(self.failures or self.diagnosis)

    def without_packages(self, names: Collection[str]) -> "Judgement":
        return replace(self, runtime_packages=tuple(x for x in self.runtime_packages if x not in names))


@dataclass(frozen=True)
class Context:
    """What an import's result is read against."""

    project: str
    survey: Survey
    optional: frozenset[str] = frozenset()
    """The projects that only its extras require, or that it requires on other systems."""
    absent: frozenset[str] = frozenset()
    """The dependencies that could not be installed."""

    def is_own_missing(self, load: Load) -> bool:
        """Another project may put modules into this one's package, as PyQt5-sip does."""
        family = canonicalize_name(load.detail.partition(".")[0])
        is_shared = any(family in name for name in (self.optional | self.absent) - {self.project})
        return load.result is Result.LACKS and self.survey.lacks_own_module(load.detail) and not is_shared

    @property
    def main_modules(self) -> list[str]:
        """The entry modules that are named like the project or, if none is, all of them."""
        entries = self.survey.entry_modules
        return [name for name in entries if canonicalize_name(name) == self.project] or entries


def judge(
    device: Device,
    survey: Survey,
    binaries: Sequence[Binary],
    linked: Sequence[str],
    borrowed: Collection[str],
    attempt: Attempt,
    *,
    is_ours: bool = True,
) -> Judgement:
    """Load the wheel that is unpacked on the device. `linked` are the packages that its binaries need.

    `borrowed` are libraries inside a dependency's wheel, which only that project's own import can find.
    """
    order, roots, project = attempt.order, attempt.roots, device.project
    if survey.is_plain and not order.recipe.check and device.imports_natively(survey.entry_modules):
        return Judgement(order.recipe.runtime_packages)
    usable = [binary for binary in binaries if not is_for_another_python(binary, order.target)]
    steps = [_linking_step(binary) for binary in usable if set(borrowed).isdisjoint(binary.needed)]
    steps += [f"extension:{binary.module}" for binary in usable if binary.module]
    suppliers = Suppliers(roots, debian_packaging(roots, project) if survey.opening_modules else None)
    if are_optional := suppliers.preferred == ():
        # Debian's maintainer found none of them needed, so only those that the main import asks for count.
        attempt.log.note(one_line(f"optional parts open libraries: {' '.join(survey.opening_modules)}"))
    inner = [] if are_optional else survey.opening_modules
    steps += [f"import:{module}" for module in (*survey.entry_modules, *inner)]
    if borrowed:
        device.install_dependencies()
    packages = sorted({*linked, *order.recipe.runtime_packages})
    spelled_out = {library_stem(x).removeprefix("lib") for each in usable if each.module for x in each.opens}
    survey = replace(survey, words=survey.words | spelled_out)
    settled = load_with_libraries(device, list(dict.fromkeys(steps)), packages, survey, suppliers)
    optional = frozenset(map(project_of, set(device.declared) - set(device.requirements)))
    context = Context(project, survey, optional, frozenset(device.absent))
    of_binaries = judge_binaries(usable, settled.loads, borrowed, context)
    of_modules = judge_modules(settled.loads, context)
    starts = all(settled.loads[f"import:{x}"].result is not Result.OBJECTS for x in context.main_modules)
    if not is_ours:
        of_binaries = _leniently(of_binaries, usable, starts)
    warnings = [*of_binaries.warnings, *_page_size_warning(usable, order.target)]
    warnings += () if of_binaries.warnings else of_modules.warnings
    if settled.unsupplied and not of_modules.warnings:
        why = suppliers.error or "the target's archive has no package with it"
        warnings.append(
            _warn(
                WarningCode.MISSING_LIBRARY,
                f"It looks for {settled.unsupplied[0].removesuffix('.*')}, and {why}.",
            )
        )
    for step, load in settled.loads.items():
        if step.startswith("import:") and load.result is not Result.LOADED:
            attempt.log.note(f"{step.replace(':', ' ')}: {load.result}: {load.detail}")
    importable = {None, *(binary.module for binary in usable)}
    strays = [f"{each.path}: built for another Python" for each in binaries if each.module not in importable]
    strays = strays if is_ours or len(importable) == 1 else []
    judgement = Judgement(
        tuple(settled.packages),
        tuple(warnings[:_MAX_WARNINGS]),
        (*of_binaries.failures, *strays) or of_modules.failures,
        of_modules.diagnosis,
        starts,
    ).without_packages(brought_by_python(roots.runtime()))
    if order.recipe.check and not judgement.is_unusable:
        packages = [*settled.packages, *settled.for_dependencies]
        return replace(judgement, diagnosis=_run_check(device, packages, attempt))
    return judgement


def judge_binaries(
    binaries: Sequence[Binary], loads: Mapping[str, Load], borrowed: Collection[str], context: Context
) -> Judgement:
    failures, warnings = [], dict[object, WheelWarning]()
    for binary in binaries:
        linked, imported = loads.get(_linking_step(binary)), loads.get(f"extension:{binary.module}")
        name, load = binary.module or str(binary.path), imported or linked
        # An import that works is proof enough. One that stops early can't excuse a missing symbol.
        if load and load.result is Result.LOADED:
            continue
        if linked is None or load is None:
            libraries = ", ".join(sorted(borrowed))
            warnings[None] = _warn(
                WarningCode.NOT_CHECKED, f"What links with {libraries}, from a dependency, was not loaded."
            )
        elif broken := [each for each in (linked, load) if each.result is Result.BROKEN]:
            failures.append(f"{binary.path}: {broken[0].detail}")
        elif load.result is Result.OBJECTS:
            warnings.setdefault(
                load,
                _warn(
                    WarningCode.IMPORT_FAILS,
                    f"{name} links, and objects to the machine that built it: {load.detail}",
                ),
            )
        elif not _is_declared(load, context) and not split_off_package(load):
            warnings.setdefault(
                load,
                _warn(
                    WarningCode.MISSING_MODULE,
                    f"{name} links, and its import needs the Python module {load.detail}.",
                ),
            )
    return Judgement((), tuple(warnings.values()), tuple(failures))


def _leniently(judgement: Judgement, binaries: Sequence[Binary], starts: bool) -> Judgement:
    """A project's own wheel may hold plug-ins that few can use. It fails only if nothing that counts loads.

    What counts are its extension modules or, if it has none, the libraries that its Python code opens.
    """
    modules = [binary for binary in binaries if binary.module]
    counted = tuple(f"{binary.path}: " for binary in modules or binaries)
    failures = [line for line in judgement.failures if line.startswith(counted)]
    if failures and len(failures) == len(counted) and (modules or not starts):
        return judgement
    return Judgement(
        warnings=(
            *(_warn(WarningCode.UNLOADABLE_BINARY, f"Can't load {line}") for line in failures[:3]),
            *judgement.warnings,
        )
    )


def judge_modules(loads: Mapping[str, Load], context: Context) -> Judgement:
    """A wheel fails only if none of its main modules can be imported, each for a fault of its own."""
    entries = {name: loads[f"import:{name}"] for name in context.survey.entry_modules}
    main = {name: entries[name] for name in context.main_modules}
    holes = {name: load.detail for name, load in main.items() if context.is_own_missing(load)}
    broken = [f"{name}: {load.detail}" for name, load in main.items() if load.result is Result.BROKEN]
    if main and len(holes) + len(broken) == len(main):
        if not holes:
            return Judgement(failures=tuple(broken))
        name, missing = next(iter(holes.items()))
        summary = f"The wheel lacks its own module {missing}, so {name} can't be imported."
        advice = "The sdist or its build leaves that file out. Use another release, or tell the project."
        return Judgement(diagnosis=Diagnosis(Reason.IMPORT_ERROR, summary, advice, (summary,), missing))
    warnings = {load: _import_warning(name, load, context) for name, load in reversed(main.items())}
    return Judgement(warnings=tuple(filter(None, warnings.values())))


def _import_warning(name: str, load: Load, context: Context) -> WheelWarning | None:
    if context.is_own_missing(load):
        return _warn(
            WarningCode.MISSING_MODULE,
            f"{name} can't be imported, since the wheel lacks its own module {load.detail}.",
        )
    if load.result is Result.LACKS and not _is_declared(load, context):
        return _warn(
            WarningCode.MISSING_MODULE,
            f"{name} needs the Python module {load.detail}, which its dependencies do not bring.",
        )
    is_about_a_library = load.result is Result.OBJECTS and _ABOUT_A_LIBRARY.search(load.detail)
    is_of_software = _FAULTS_OF_CODE.match(load.detail) or is_about_a_library
    is_faulty = is_of_software and not _ABOUT_HARDWARE.search(load.detail)
    if load.result is Result.BROKEN or is_faulty or _FAULTS_OF_LOADER.search(load.detail):
        return _warn(WarningCode.IMPORT_FAILS, f"{name} can't be imported on a fresh device: {load.detail}")
    return None


def _is_declared(load: Load, context: Context) -> bool:
    """Whether a missing module may come from a dependency that was not installed here."""
    family = canonicalize_name(load.detail.partition(".")[0]).strip("-")
    # A project's module may have a shorter name than it has, or a longer one, as _cffi_backend does.
    is_optional = any(family in name or family.startswith(f"{name}-") for name in context.optional)
    return bool(context.absent) or is_optional


def _linking_step(binary: Binary) -> str:
    return f"{'program' if binary.is_program else 'link'}:{binary.path}"


def _page_size_warning(binaries: Sequence[Binary], target: Target) -> Iterator[WheelWarning]:
    narrow = [binary for binary in binaries if binary.alignment < _PI_5_PAGE_BYTES]
    if narrow and target.architecture != "x86_64":
        yield _warn(
            WarningCode.SMALL_PAGES,
            f"{narrow[0].path} is aligned for small pages, and may not load with a Pi 5's 16 KiB pages.",
        )


def _run_check(device: Device, packages: Sequence[str], attempt: Attempt) -> Diagnosis | None:
    device.require_dependencies()
    attempt.log.note("running the recipe's check")
    exit_status, output = device.run(attempt.order.recipe.check, packages)
    lines = [one_line(line) for line in output.splitlines() if line.strip()][-50:]
    if lines:
        attempt.log.note("\n".join(lines))
    if not exit_status:
        return None
    return Diagnosis(
        Reason.IMPORT_ERROR,
        one_line(f"The recipe's check failed: {lines[-1] if lines else f'exit status {exit_status}'}"),
        "Give the recipe what the check needs, as debian_packages or runtime_packages, or mend the check.",
        tuple(lines[-5:]),
        "check",
    )


def _warn(code: WarningCode, sentence: str) -> WheelWarning:
    return WheelWarning(code, one_line(sentence))
