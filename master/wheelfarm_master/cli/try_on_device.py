"""`wheelfarm try`."""

import tempfile
from pathlib import Path

import click

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.text import counted
from wheelfarm_master.cli.build import build_and_wait, requirement_options, tell_failures
from wheelfarm_master.cli.options import current_farm
from wheelfarm_master.cli.output import describe, tell, tell_all
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.operations.building.device_trial import run_trial
from wheelfarm_master.operations.building.read import BuildRequest, read_request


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


@requirement_options
@click.command("try", cls=_TakesCommand)
def try_command(
    specs: tuple[str, ...],
    files: tuple[Path, ...],
    constraint_files: tuple[Path, ...],
    extras: tuple[str, ...],
    groups: tuple[str, ...],
    targets: tuple[str, ...],
    command: tuple[str, ...],
) -> int:
    """Install from the farm into a fresh device root, and run a command there.

    The root has Python, pip and the Debian packages that the farm names for the wheels, but no compiler.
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
    with tempfile.TemporaryDirectory(prefix="wheelfarm-try-") as scratch:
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
        )
        read = read_request(load_settings(), request)
        if read.is_malformed:
            tell_all("Error", read.draft.problems)
            return UsageError.exit_status
        with current_farm() as farm:
            outcome = build_and_wait(farm, read, wait=True)
        if outcome.has_failed:
            tell_failures(outcome, in_full=True)
            return 1
        for result in outcome.results:
            if result.warnings:
                tell("\n".join(describe(result)))
        statuses = []
        for target in outcome.manifest.targets:
            wheels = counted(len(outcome.wheelhouses[target.name].filenames), "wheel")
            tell(f"Installing {wheels} on a fresh {target.name} device.")
            statuses.append(run_trial(farm.settings, outcome.manifest, outcome, target, command))
    return next(filter(None, statuses), 0)
