"""Whether a freshly built wheel may be published, and what a device needs in order to use it."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelfarm_common.wheels.checks import CheckedWheel, check_wheel
from wheelfarm_slave.build.attempt import Attempt
from wheelfarm_slave.roots.root import Root
from wheelfarm_slave.verify.binaries import Binary, is_for_another_python, read_binary, unpack
from wheelfarm_slave.verify.loading import Load, Result, load
from wheelfarm_slave.verify.packages import brought_by_python, library_owners

_PI_5_PAGE_BYTES = 16384
_MAX_WARNINGS = 10


@dataclass(frozen=True)
class Verification:
    checked: CheckedWheel
    runtime_packages: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()
    """A line for each binary that can't be loaded."""


def verify(
    wheel: Path, attempt: Attempt, debian_packages: Sequence[str], requirements: Sequence[str]
) -> Verification:
    """Check a wheel that was built with those packages and requirements. Raises InvalidWheelError."""
    order = attempt.order
    checked = check_wheel(
        wheel, filename=wheel.name, project=order.project, version=order.version, target=order.target
    )
    if not checked.has_files:
        return Verification(
            checked, warnings=("The wheel holds no files, and only brings its dependencies.",)
        )
    if not checked.binaries:
        return Verification(checked)
    with tempfile.TemporaryDirectory(dir=attempt.slot.workspace) as scratch:
        folder = Path(scratch, "wheel")
        unpack(wheel, folder, limit_mb=order.limits.disk_mb)
        found = [binary for member in checked.binaries if (binary := read_binary(folder, member))]
        binaries = [binary for binary in found if not is_for_another_python(binary, order.target)]
        owners = library_owners(binaries, attempt.roots.build(debian_packages))
        packages = sorted(set(filter(None, owners.values())) - brought_by_python(attempt.roots.runtime()))
        unowned = {library for library, owner in owners.items() if owner is None}
        borrowed = _borrowed(unowned, attempt, requirements) if unowned and checked.dependencies else set()
        testable = [binary for binary in binaries if borrowed.isdisjoint(binary.needed)]
        loads = load(testable, folder, attempt.roots.runtime(packages), attempt)
    warnings = [*_warnings(loads), *_page_size_warning(binaries, attempt.roots.runtime())]
    if borrowed:
        warnings.append(f"What links with {', '.join(sorted(borrowed))}, from a dependency, was not loaded.")
    failures = [
        f"{binary.path}: {each.detail}" for binary, each in loads.items() if each.result is Result.BROKEN
    ]
    importable = {binary.module for binary in binaries}
    failures += [
        f"{each.path}: built for another Python" for each in found if each.module not in {None, *importable}
    ]
    return Verification(checked, tuple(packages), tuple(warnings[:_MAX_WARNINGS]), tuple(failures))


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
