"""A manylinux wheel, and whether it keeps its promise on the Debian releases after its target's."""

import mmap
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from wheelfarm_common.model.errors import TargetError
from wheelfarm_common.model.targets import SUITES, UNRELEASED_SUITES, debian_target
from wheelfarm_common.model.text import one_line
from wheelfarm_common.model.wheel_warnings import WarningCode, WheelWarning
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.downloads import Downloads
from wheelfarm_slave.building.environments import Environments
from wheelfarm_slave.building.errors import BuildError
from wheelfarm_slave.building.resolution import BuildRequirements
from wheelfarm_slave.roots import finishing
from wheelfarm_slave.roots.other_python import interpreter
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.host_programs import remove_tree
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.verify.installation import Installation
from wheelfarm_slave.verify.observations import Kind, Observations
from wheelfarm_slave.verify.observe import Observer
from wheelfarm_slave.wheel_edit import manylinux
from wheelfarm_slave.wheel_edit.binaries import Binary, unpack
from wheelfarm_slave.wheel_edit.bundling import ON_EVERY_DEVICE, Bundle, add_licences_and_data
from wheelfarm_slave.wheel_edit.retagging import rewrite

# Functions of Python and GLib that take a time_t. glibc has both widths, and other libraries are bundled.
_PASSES_TIME = re.compile(
    rb"\0(_?Py\w*(?:Time_t|Time(?:val|spec)|_localtime|_gmtime)\w*|_Py_[fw]?stat\w*"
    rb"|g_date_set_time_t|g_bookmark_file_[gs]et_(?:added|modified|visited|app_info))\0"
)


def make_portable(
    wheel: Path, folder: Path, binaries: Sequence[Binary], root: Root, attempt: Attempt
) -> tuple[Path, Bundle]:
    """Replace the wheel and its unpacked copy. Also gives what went into it."""
    order, tools = attempt.order, attempt.roots.tools
    with closing(Downloads(order.upstream)) as downloads:
        environments = Environments(tools, order.upstream, downloads, attempt.slot.farm)
        try:
            layers = environments.prepare(BuildRequirements(manylinux.REQUIREMENTS)).layers
        except BuildError as error:
            raise TargetError(
                f"{order.target.name} has manylinux = true, and auditwheel can't be had: {error.cause}",
                f"Let upstream serve {' and '.join(manylinux.REQUIREMENTS)}, with their dependencies.",
            ) from None
    repaired = manylinux.repair(wheel, binaries, root, tools.runtime().with_layers(*layers), attempt.limits())
    attempt.log.note(one_line(f"auditwheel made {repaired.path.name}"))
    remove_tree(folder)
    unpack(repaired.path, folder, limit_mb=order.limits.disk_mb)
    bundle = Bundle(packages=repaired.packages, left_outside=repaired.left_outside)
    add_licences_and_data(bundle, folder, root, attempt.roots)
    return rewrite(repaired.path, {str(path): folder / path for path in bundle.licences}), bundle


def check_portability(
    device: Installation, binaries: Sequence[Binary], on_target: Observations, packages: Sequence[str]
) -> Iterator[WheelWarning]:
    """Load the binaries on each newer release, and warn of what loads only on the target."""
    roots, observer = device.roots, Observer(device)
    if not roots.target.has_wide_time:
        yield from _warning_of_time(device.folder, binaries)
    loaded = [step for step, seen in on_target.items() if not seen.has_failed]
    steps = [step for step in loaded if step.is_linking or step.kind is Kind.EXTENSION]
    for suite in SUITES:
        release = debian_target(suite, roots.target.architecture)
        if not steps or suite in UNRELEASED_SUITES or Version(release.glibc) <= Version(roots.target.glibc):
            continue
        try:
            newer = Roots(release, roots.cache, roots.progress).runtime(ON_EVERY_DEVICE)
        except TargetError as error:
            sentence = f"It was not tried on {suite} ({error.cause}): build it again later."
            yield WheelWarning(WarningCode.NOT_CHECKED, sentence)
            continue
        seen = observer.observe(_with_libraries_of(newer, device.root(packages), device.scratch), steps)
        yield from _first_failure(seen, suite)
        # A module for the stable ABI is also installed on that release's own Python.
        stable = [step for step in steps if step.subject.endswith(".abi3.so") and not seen[step].has_failed]
        seen = observer.observe(newer.with_layers(device.layer), stable)
        yield from _first_failure(seen, f"{suite}'s Python {release.python_minor}")


def _with_libraries_of(newer: Root, device: Root, scratch: Path) -> Root:
    """The newer release with the target's Python, which shows through from below."""
    target, layer = device.target, scratch / f"on-{newer.target.suite}"
    python = interpreter(target) if target.has_own_python else f"/usr/bin/python{target.python_minor}"
    finishing.write_environment(layer, target, python, with_system_packages=not target.has_own_python)
    root = replace(device, folders=(layer, *newer.folders, *device.folders))
    finishing.write_linker_cache(layer, root)
    return root


def _first_failure(seen: Observations, where: str) -> Iterator[WheelWarning]:
    for step, observation in seen.items():
        if observation.has_failed:
            sentence = f"{step.subject} does not load on {where} ({observation.error}): don't publish it."
            yield WheelWarning(WarningCode.NOT_PORTABLE, sentence)
            return


def _warning_of_time(folder: Path, binaries: Sequence[Binary]) -> Iterator[WheelWarning]:
    """No import shows this, and no tag can keep the wheel from such a system."""
    for path in (binary.path for binary in binaries):
        with (folder / path).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            function = found[1].decode() if (found := _PASSES_TIME.search(data)) else ""
        if function:
            sentence = f"{path} passes a 32-bit time_t to {function}, and trixie's has 64 bits"
            yield WheelWarning(WarningCode.NOT_PORTABLE, f"{sentence}: use a target of that release for it.")
            return
