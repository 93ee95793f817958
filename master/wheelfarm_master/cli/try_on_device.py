"""`wheelfarm try` and `shell`: a user's command on a device, or in a build's sandbox."""

import contextlib
import tempfile
from collections.abc import Collection
from pathlib import Path

import click

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.recipes import DEBIAN_PACKAGE
from wheelfarm_common.model.specs import Spec
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import counted
from wheelfarm_master.cli.build import build_and_wait, requirement_options, tell_failures
from wheelfarm_master.cli.options import current_farm
from wheelfarm_master.cli.output import describe, tell, tell_all
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.operations.building.deliver import BuildOutcome
from wheelfarm_master.operations.building.device_trial import DeviceTrial, waiting_device
from wheelfarm_master.operations.building.lock_file import make_lock
from wheelfarm_master.operations.building.lock_formats import requirements_text
from wheelfarm_master.operations.building.read import BuildRequest, read_request
from wheelfarm_master.operations.shell import find_try, run_shell


class _TakesCommand(click.Command):
    """What follows `--` is the command to run. click would take it for more specs."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        command = tuple(args[end + 1 :])
        rest = super().parse_args(ctx, args[:end])
        ctx.params["command"] = command
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def _check_packages(
    _context: click.Context, _option: click.Parameter, names: tuple[str, ...]
) -> tuple[str, ...]:
    for name in names:
        if not DEBIAN_PACKAGE.fullmatch(name):
            raise click.BadParameter(f"{name!r} is not the name of a Debian package.")
    return names


def _trial_of(outcome: BuildOutcome, target: Target, added_packages: Collection[str]) -> DeviceTrial:
    locked = [each for each in outcome.locked if each.target == target]
    devices = [device for device in outcome.manifest.devices if device.target == target]
    folder = outcome.wheelhouses[target.name].folder
    (folder / "requirements.txt").write_text(
        requirements_text(make_lock(locked, devices, {})), encoding="utf-8"
    )
    packages = outcome.debian_packages[target.name].union(added_packages)
    projects = dict.fromkeys(want.name for want in outcome.manifest.wants[target.name])
    return DeviceTrial(folder, packages, projects)


@requirement_options
@click.command("try", cls=_TakesCommand)
@click.option(
    "--apt",
    "debian_packages",
    multiple=True,
    metavar="PACKAGE",
    callback=_check_packages,
    help="A Debian package to add to the device. May be repeated.",
)
def try_command(
    specs: tuple[str, ...],
    files: tuple[Path, ...],
    constraint_files: tuple[Path, ...],
    extras: tuple[str, ...],
    groups: tuple[str, ...],
    targets: tuple[str, ...],
    debian_packages: tuple[str, ...],
    command: tuple[str, ...],
) -> int:
    """Install from the farm into a fresh device root, and run a command there.

    The root has a virtual environment and the Debian packages that the farm names, but no compiler.
    What the farm has not built yet is built first. The command starts in the current folder, which it can
    write to, and its exit status is returned. Without a command, the named projects are imported.

    \b
    Example:
      wheelfarm try pyalsaaudio
      wheelfarm try -r requirements.lock pytest -- pytest tests
    """
    if command and Path.cwd() == Path("/"):
        raise UsageError(
            "The device can't be given / as its current folder", "Start in your project's folder."
        )
    with tempfile.TemporaryDirectory(prefix="wheelfarm-try-") as scratch, contextlib.ExitStack() as stack:
        request = BuildRequest(
            "try",
            specs,
            files,
            constraint_files,
            extras,
            groups,
            targets,
            with_deps=True,
            out=Path(scratch),
            pins=True,
            is_trial=True,
        )
        settings = load_settings()
        read = read_request(settings, request)
        if read.is_malformed:
            tell_all("Error", read.draft.problems)
            return UsageError.exit_status
        devices = [
            stack.enter_context(waiting_device(settings, each, command)) for each in read.draft.targets
        ]
        with current_farm() as farm:
            outcome = build_and_wait(farm, read, wait=True)
        tell_all("Note", outcome.notes)
        if outcome.has_failed:
            tell_failures(outcome, in_full=True)
            return 1
        for result in outcome.results:
            if not all(read.application.accepts(result.name, code) for code in result.warning_codes):
                tell("\n".join(describe(result)))
        statuses = []
        for target, run_trial in zip(outcome.manifest.targets, devices, strict=True):
            wheels = counted(len(outcome.wheelhouses[target.name].filenames), "wheel")
            tell(f"Installing {wheels} on a fresh {target.name} device.")
            statuses.append(run_trial(_trial_of(outcome, target, debian_packages)))
    return next(filter(None, statuses), 0)


@click.command("shell", cls=_TakesCommand)
@click.argument("spec")
@click.option("--target", metavar="TARGET", help="The build's target. [default: that of the last build]")
def shell_command(spec: str, target: str | None, command: tuple[str, ...]) -> int:
    """Open a shell, or run a command, in the sandbox of a build's last try.

    It starts in the unpacked source of the newest matching release, with that try's Debian packages, build
    requirements and variables, and no network. `pip-wheel` runs the farm's pip command on the source as you
    have edited it. Nothing is kept or published. The command's exit status is returned.

    \b
    Example:
      wheelfarm shell pyalsaaudio
      wheelfarm shell cffi==1.17.1 --target trixie-armv7l -- pkg-config --modversion libffi
    """
    wanted = Spec.parse(spec)
    with current_farm() as farm:
        targets = [farm.settings.target(target).name] if target else []
        with farm.database.connect() as connection:
            finished = find_try(connection, farm.settings, wanted, targets)
        tell(
            f"Opening the last try of {wanted.name} {finished.order.version} on {finished.order.target.name}."
        )
        return run_shell(farm.files, farm.settings, finished, command)
