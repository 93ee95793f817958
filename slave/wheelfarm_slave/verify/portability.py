"""A manylinux wheel, and whether it keeps its promise on the Debian releases after its target's."""

import mmap
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from wheelfarm_common.model.errors import TargetError
from wheelfarm_common.model.targets import SUITES, UNRELEASED_SUITES, Target, debian_target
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
from wheelfarm_slave.sandbox.limits import SandboxLimits
from wheelfarm_slave.sandbox.root import Root
from wheelfarm_slave.verify.installation import Installation
from wheelfarm_slave.verify.observations import Kind, Observations, Step, linking_step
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


def newer_releases(target: Target) -> list[Target]:
    released = (
        debian_target(suite, target.architecture) for suite in SUITES if suite not in UNRELEASED_SUITES
    )
    return [each for each in released if Version(each.glibc) > Version(target.glibc)]


def make_portable(
    wheel: Path, folder: Path, binaries: Sequence[Binary], root: Root, attempt: Attempt
) -> tuple[Path, Bundle, tuple[str, ...]]:
    """Replace the wheel and its unpacked copy. Also gives what went in, and the libraries that did not."""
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
    bundle = Bundle(packages=repaired.packages)
    add_licences_and_data(bundle, folder, root, attempt.roots)
    wheel = rewrite(repaired.path, {str(path): folder / path for path in bundle.licences})
    return wheel, bundle, repaired.left_outside


def check_portability(
    installation: Installation,
    binaries: Sequence[Binary],
    packages: Sequence[str],
    unbundled: Sequence[str],
    limits: Callable[[], SandboxLimits],
) -> Iterator[WheelWarning]:
    """Load the binaries on each newer release, and warn of what loads only on the target."""
    roots, device = installation.roots, installation.root(packages)
    observer = Observer(installation.site, limits, installation.scratch, as_pi=False, watches=False)
    if unbundled:
        sentence = f"It needs {unbundled[0]}, which can't be bundled and which manylinux does not promise"
        yield WheelWarning(WarningCode.NOT_PORTABLE, f"{sentence}: tell its users to install that.")
    if not roots.target.has_wide_time:
        yield from _warnings_of_time(installation.folder, binaries)
    steps = [linking_step(binary) for binary in binaries]
    steps += [Step(Kind.EXTENSION, binary.module) for binary in binaries if binary.module]
    releases = newer_releases(roots.target)
    on_target = observer.observe(device, steps) if releases else {}
    loading = [step for step, seen in on_target.items() if not seen.has_failed]
    for release in releases if loading else ():
        try:
            newer = Roots(release, roots.cache, roots.progress).runtime(ON_EVERY_DEVICE)
        except TargetError as error:
            cause = f"It was not tried on {release.suite}, so build it again later: {error.cause}."
            yield WheelWarning(WarningCode.NOT_CHECKED, cause)
            continue
        seen = observer.observe(_with_libraries_of(newer, device, installation.scratch), loading)
        yield from _first_failure(seen, release.suite)
        # A module for the stable ABI is also installed on that release's own Python.
        stable = [linking_step(each) for each in binaries if each.path.name.endswith(".abi3.so")]
        if stable := [step for step in stable if step in loading and not seen[step].has_failed]:
            seen = observer.observe(newer.with_layers(installation.layer), stable)
            yield from _first_failure(seen, f"{release.suite}'s Python {release.python_minor}")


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


def _warnings_of_time(folder: Path, binaries: Sequence[Binary]) -> Iterator[WheelWarning]:
    """No import shows this, and no tag can keep the wheel from such a system."""
    for binary in binaries:
        with (
            (folder / binary.path).open("rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
        ):
            found = _PASSES_TIME.search(data)
            function = found[1].decode() if found else ""
        if function:
            yield WheelWarning(
                WarningCode.NOT_PORTABLE,
                f"{binary.path} passes a 32-bit time_t to {function}, and trixie's has 64 bits: "
                "use a target of that release for it.",
            )
            return
