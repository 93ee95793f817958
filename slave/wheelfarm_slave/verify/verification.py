"""Whether a freshly built wheel may be published, and what a device needs in order to use it."""

import functools
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelfarm_common.model.text import one_line
from wheelfarm_common.wheels.checks import CheckedWheel, WrongMachineError, check_wheel
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.verify import opened
from wheelfarm_slave.verify.binaries import Binary, is_for_another_python, read_binary, unpack
from wheelfarm_slave.verify.loading import Load, Result, load
from wheelfarm_slave.verify.packages import brought_by_python, library_owners
from wheelfarm_slave.verify.trimming import trim

_PI_5_PAGE_BYTES = 16384
_MAX_WARNINGS = 10
_REFUSE_INT_LENGTHS = ("3.10", "3.11", "3.12")


@dataclass(frozen=True)
class Verification:
    checked: CheckedWheel
    runtime_packages: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()
    """A line for each binary that can't be loaded."""
    has_int_lengths: bool = False


def verify(
    wheel: Path, attempt: Attempt, debian_packages: Sequence[str], requirements: Sequence[str]
) -> Verification:
    """Check a wheel that was built with those packages and requirements. Raises InvalidWheelError."""
    order = attempt.order
    checked = _check(wheel, attempt)
    if not checked.has_files:
        return Verification(
            checked, warnings=("The wheel holds no files, and only brings its dependencies.",)
        )
    openers = opened.find_openers(wheel)
    named = opened.suppliers(openers.libraries, attempt.roots)
    if not checked.binaries and not named:
        return Verification(checked)
    with tempfile.TemporaryDirectory(dir=attempt.slot.workspace) as scratch:
        folder = Path(scratch, "wheel")
        unpack(wheel, folder, limit_mb=order.limits.disk_mb)
        found = [binary for member in checked.binaries if (binary := read_binary(folder, member))]
        binaries = [binary for binary in found if not is_for_another_python(binary, order.target)]
        owners = library_owners(binaries, attempt.roots.build(debian_packages))
        packages = sorted(set(filter(None, owners.values())) - brought_by_python(attempt.roots.runtime()))
        packages = sorted(packages + opened.proven(named.values(), packages, openers, folder, attempt))
        unowned = {library for library, owner in owners.items() if owner is None}
        borrowed = _borrowed(unowned, attempt, requirements) if unowned and checked.dependencies else set()
        testable = [binary for binary in binaries if borrowed.isdisjoint(binary.needed)]
        loads = load(testable, folder, attempt.roots.runtime(packages), attempt)
    warnings = [*_warnings(loads), *_page_size_warning(binaries, attempt.roots.runtime())]
    if checked.adaptive_binaries:
        name = checked.adaptive_binaries[0]
        warnings.append(f"{name} has code for newer processors too. It is trusted to choose at run time.")
    if unproven := [f"{library} (in {name})" for library, name in named.items() if name not in packages]:
        warnings.append(f"Its code may also open {', '.join(unproven)}.")
    int_lengths = [each.module for each in binaries if each.has_int_lengths]
    has_int_lengths = bool(int_lengths) and order.target.python_minor in _REFUSE_INT_LENGTHS
    if has_int_lengths:
        warnings.append(
            f"{int_lengths[0]} was built without PY_SSIZE_T_CLEAN, so some calls may raise SystemError."
        )
    if borrowed:
        warnings.append(f"What links with {', '.join(sorted(borrowed))}, from a dependency, was not loaded.")
    failures = [
        f"{binary.path}: {each.detail}" for binary, each in loads.items() if each.result is Result.BROKEN
    ]
    importable = {binary.module for binary in binaries}
    failures += [
        f"{each.path}: built for another Python" for each in found if each.module not in {None, *importable}
    ]
    return Verification(
        checked, tuple(packages), tuple(warnings[:_MAX_WARNINGS]), tuple(failures), has_int_lengths
    )


def _check(wheel: Path, attempt: Attempt) -> CheckedWheel:
    order = attempt.order
    check = functools.partial(
        check_wheel, filename=wheel.name, project=order.project, version=order.version, target=order.target
    )
    try:
        return check(wheel)
    except WrongMachineError:
        if not (removed := trim(wheel, order.target)):
            raise
    attempt.log.note(one_line(f"left out, as copies for other machines: {' '.join(removed)}"))
    return check(wheel)


def _borrowed(libraries: Collection[str], attempt: Attempt, requirements: Sequence[str]) -> set[str]:
    """The libraries that come inside another project's wheel, which loads them when it is imported."""
    layers = attempt.requirement_layers(requirements)
    return {path.name for layer in layers for path in layer.rglob("*.so*") if path.name in libraries}


def _warnings(loads: dict[Binary, Load]) -> Iterator[str]:
    """One for each distinct complaint, however many modules share it."""
    first = {each: binary.module or str(binary.path) for binary, each in reversed(loads.items())}
    for each, name in first.items():
        if each.result is Result.LACKS:
            yield f"{name} links, and its import needs the Python module {each.detail}."
        elif each.result is Result.OBJECTS:
            yield f"{name} links, and objects to the machine that built it: {each.detail}"


def _page_size_warning(binaries: Sequence[Binary], root: Root) -> Iterator[str]:
    narrow = [binary for binary in binaries if binary.alignment < _PI_5_PAGE_BYTES]
    if narrow and root.target.architecture != "x86_64":
        yield f"{narrow[0].path} is aligned for small pages, and may not load with a Pi 5's 16 KiB pages."
