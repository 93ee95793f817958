"""Taking on a PC's root the steps that were taken on a device's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from wheelfarm_common.model.builds import BuildOrder, GivenWheel
from wheelfarm_common.model.errors import FarmError, MachineError, TargetError
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import without_credentials
from wheelfarm_common.wheels.survey import survey_wheel
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.slot import Slot
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.limits import LimitError
from wheelfarm_slave.verify.facts import Evidence
from wheelfarm_slave.verify.installation import Installation, fresh_device
from wheelfarm_slave.verify.observations import Step
from wheelfarm_slave.verify.observe import Observer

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
    with suppress(InvalidWheelFilename):
        if wheel and pc.rank(parse_wheel_filename(wheel.filename)[3]) is not None:
            return GivenWheel(wheel.filename, wheel.url, wheel.hashes)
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
    wheel: Path, steps: Sequence[Step], device: Installation, packages: Sequence[str], attempt: Attempt
) -> Evidence:
    """`attempt` is a `pc_attempt`, and gets the `packages` that the device had, and no more."""
    pc = fresh_device(wheel, attempt, attempt.slot.workspace)
    if device.seeds:
        pc.add_setuptools()
    root = pc.root([name for name in packages if pc.roots.has_package(name)])
    seen = Observer(pc, board=device.roots.target).observe(root, steps)
    return Evidence(pc.project, survey_wheel(wheel), seen, pc.dependencies)
