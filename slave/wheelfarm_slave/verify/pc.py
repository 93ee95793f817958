"""Taking on a PC's root the steps that were taken on a device's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from wheelfarm_common.model.builds import BuildOrder, GivenWheel
from wheelfarm_common.model.errors import FarmError, MachineError, TargetError
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import without_credentials
from wheelfarm_common.wheels.survey import survey_wheel
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.installation import read_metadata
from wheelfarm_slave.building.slot import Slot
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.limits import LimitError
from wheelfarm_slave.verify.facts import Evidence
from wheelfarm_slave.verify.installation import Installation
from wheelfarm_slave.verify.observations import Step
from wheelfarm_slave.verify.observe import Observer
from wheelfarm_slave.wheel_edit.binaries import unpack

PC = "x86_64"


class NoAnswerError(FarmError):
    """A PC could not be asked. That is no fault of the device's wheel."""


def pc_target(roots: Roots) -> Target | None:
    """A system on x86_64 with the target's Python. None if this slave can't run that."""
    if roots.target.architecture == PC:
        return roots.target
    twin = roots.python_twin
    return twin.target if twin and twin.target.architecture == PC else None


def upstreams_wheel(order: BuildOrder, pc: Target) -> GivenWheel | None:
    """Upstream's compiled wheel of the release, if that PC would install it."""
    wheel = order.pc_wheel
    try:
        if wheel and pc.rank(parse_wheel_filename(wheel.filename)[3]) is not None:
            return GivenWheel(wheel.filename, wheel.url, wheel.hashes)
    except InvalidWheelFilename:
        pass
    return None


@contextmanager
def pc_attempt(order: BuildOrder, slot: Slot, pc: Target, workspace: Path) -> Iterator[Attempt]:
    """The same order for the PC, with a log that nobody sees. What goes wrong in it is a NoAnswerError."""
    (workspace / "output").mkdir(parents=True)
    apart = replace(slot, workspace=workspace, output=workspace / "output", log=workspace / "log")
    try:
        with Attempt(replace(order, target=pc), apart) as attempt:
            yield attempt
    except LimitError as error:
        raise NoAnswerError(f"the PC's wheel passed the limit of {error.exceeded}") from None
    except FarmError as error:
        if isinstance(error, MachineError) and not isinstance(error, TargetError):
            raise
        raise NoAnswerError(without_credentials(error.cause)) from None


def ask_pc(
    wheel: Path | GivenWheel,
    steps: Sequence[Step],
    device: Installation,
    packages: Sequence[str],
    attempt: Attempt,
) -> Evidence:
    """`attempt` is a `pc_attempt`, and gets the `packages` that the device had, and no more."""
    scratch, roots = attempt.slot.workspace, attempt.roots
    path = wheel if isinstance(wheel, Path) else attempt.fetch_wheel(wheel, scratch)
    installed = Installation(
        attempt.order.project, read_metadata(path).requires, roots, attempt.environment, scratch
    )
    unpack(path, installed.folder, limit_mb=attempt.order.limits.disk_mb)
    installed.install_dependencies()
    if device.seeds:
        installed.add_setuptools()
    as_pi = device.roots.target.architecture != PC
    observer = Observer(installed.site, attempt.limits, scratch, as_pi=as_pi, watches=False)
    root = installed.root([name for name in packages if roots.has_package(name)])
    return Evidence(
        installed.project, survey_wheel(path), observer.observe(root, steps), installed.dependencies
    )
