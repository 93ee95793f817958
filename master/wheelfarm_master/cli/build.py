"""`wheelfarm build` and `wheelfarm add`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.states import State
from wheelfarm_common.model.text import apt_line, counted, one_line
from wheelfarm_master.cli.options import current_farm, dry_run_option, json_option, target_option
from wheelfarm_master.cli.output import describe, print_results, say, tell, tell_all
from wheelfarm_master.cli.progress import StepLines, Waiter, explain_stall
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.farm import Farm
from wheelfarm_master.manifests.file_formats import FORMATS
from wheelfarm_master.operations.building.deliver import BuildOutcome
from wheelfarm_master.operations.building.read import BuildRequest, ReadFiles, read_request
from wheelfarm_master.operations.building.steps import run_steps
from wheelfarm_master.queue.results import JobResult

_MAX_OUTAGES_SHOWN = 3
_FILE = click.Path(dir_okay=False, path_type=Path)


def requirement_options(command: click.Command) -> click.Command:
    """The arguments that say what to install, and where."""
    command.params += [
        click.Argument(["specs"], metavar="[SPEC]...", nargs=-1),
        click.Option(["-r", "--requirement", "files"], multiple=True, type=_FILE, help=f"Read {FORMATS}."),
        click.Option(
            ["-c", "--constraint", "constraint_files"], multiple=True, type=_FILE, help="A constraints file."
        ),
        click.Option(
            ["--extra", "extras"],
            multiple=True,
            metavar="NAME",
            help="Take this extra of a project or lock file too.",
        ),
        click.Option(
            ["--group", "groups"], multiple=True, metavar="NAME", help="Take this dependency group too."
        ),
    ]
    return target_option(command)


def _run(*, with_deps: bool, as_json: bool, wait: bool = True, **options: Any) -> int:
    command = str(click.get_current_context().command.name)
    request = BuildRequest(command, with_deps=with_deps or bool(options["lock"]), **options)
    files = read_request(load_settings(), request)
    with current_farm() as farm:
        outcome = build_and_wait(
            farm, files, wait=wait or request.strict or request.test or bool(request.out or request.lock)
        )
        print_results([*outcome.results, *(outcome.refused_results if as_json else ())], as_json)
        _tell_what_was_made(request, outcome, as_json)
        tell_failures(outcome, in_full=as_json)
        _tell_what_is_left(farm, request, outcome.results)
    return UsageError.exit_status if files.is_malformed else int(outcome.has_failed)


def _command(name: str, description: str) -> click.Command:
    command = requirement_options(click.Command(name, callback=_run, help=description))
    command.params += [
        click.Option(["--force"], is_flag=True, help="Build even what upstream has a usable wheel of."),
        click.Option(
            ["--with-deps"], is_flag=True, help="Add all that an installer would need on the target."
        ),
        click.Option(
            ["--out"], type=click.Path(file_okay=False, path_type=Path), help="Copy the wheels here."
        ),
        click.Option(
            ["--lock"],
            type=_FILE,
            help="Write pins with hashes here, and keep those that it has. Implies --with-deps.",
        ),
        click.Option(["--locked"], is_flag=True, help="End with status 1 if the lock file needs a change."),
        click.Option(["-U", "--upgrade"], is_flag=True, help="Keep none of the lock file's pins."),
        click.Option(
            ["-P", "--upgrade-package", "upgrade_packages"],
            multiple=True,
            metavar="NAME",
            help="Let this project's pin move. May be repeated.",
        ),
        click.Option(["--test"], is_flag=True, help="Also run each release's own tests on the device."),
        click.Option(["--strict"], is_flag=True, help="End with status 1 if a result has a warning."),
    ]
    return json_option(dry_run_option(command))


build = _command(
    "build",
    """Build releases, and wait for them. Uses the running farm, or starts one for the duration.

    A SPEC is a requirement as pip takes it: a name, a folder, an sdist file, a URL or a git URL. A release
    that already has a result is reported. It is built again only if its recipe or its own source has changed,
    or if it failed on a download or a lost slave. With no SPEC and no -r, it builds the application whose
    pyproject.toml has a [tool.wheelfarm] table.

    \b
    Example:
      wheelfarm build cffi 'PyYAML<7'
      wheelfarm build ./driver 'lib @ git+https://code.example/lib.git@v1'
      wheelfarm build -r requirements.txt --with-deps --out wheels
      wheelfarm build -r requirements.txt --lock requirements.lock
      wheelfarm build --lock pylock.toml --upgrade-package pillow
    """,
)

add = _command(
    "add",
    """Queue releases for the running farm, ahead of what it finds by itself.

    It takes what `build` takes. It waits only with --wait, --out, --lock, --test or --strict.

    \b
    Example:
      wheelfarm add spidev==3.8 --target trixie-armv7l --wait
    """,
)
add.params.append(
    click.Option(
        ["--wait"], is_flag=True, help="Wait for the results. If no farm appears in 10 s, start one."
    )
)


def build_and_wait(farm: Farm, files: ReadFiles, *, wait: bool) -> BuildOutcome:
    """Run the request, with its progress on standard error."""
    with Waiter(farm, files.draft.targets, expects_farm=files.request.command == "add") as waiter:
        return run_steps(farm, files, waiter, StepLines(), waits=wait)


def _tell_what_was_made(request: BuildRequest, outcome: BuildOutcome, as_json: bool) -> None:
    tell_all("Note", outcome.notes)
    for target, house in outcome.wheelhouses.items():
        tell(f"{counted(len(house.filenames), 'wheel')} for {target} in {house.folder}")
    for change in outcome.changes:
        tell(one_line(change))
    if request.lock and not request.dry_run and not outcome.has_failed:
        releases = {(each.name, each.version) for each in outcome.locked}
        tell(f"{counted(len(releases), 'release')} pinned in {request.lock}")
    for name, packages in outcome.debian_packages.items():
        own = [result for result in outcome.results if result.target == name]
        if packages and (len(own) != 1 or packages != set(own[0].runtime_packages)):
            (tell if as_json else say)(f"For all of these, on {name}: {apt_line(packages)}")


def tell_failures(outcome: BuildOutcome, *, in_full: bool) -> None:
    """`in_full` is for when standard output does not have the failures as text."""
    tell_all("Error", [each.message for each in outcome.refused_dependencies])
    outages = list(outcome.outages.values())
    tell_all("Error", [str(error) for error in outages[:_MAX_OUTAGES_SHOWN]])
    if len(outages) > _MAX_OUTAGES_SHOWN:
        tell(f"Error: The same for {counted(len(outages) - _MAX_OUTAGES_SHOWN, 'more project')}.")
    missing = [each for each in outcome.results if each.state in (State.FAILED, State.SKIPPED)]
    missing = [each for each in missing if each.version or each.name not in outcome.outages]
    if in_full:
        for result in missing:
            tell("\n".join(describe(result)))
    elif missing:
        names = ", ".join(dict.fromkeys(f"{each.name} ({each.reason or each.state})" for each in missing))
        tell(f"Error: Not built: {one_line(names)}")
    if outcome.refused_lines and outcome.results:
        tell(f"Error: {counted(len(outcome.refused_lines), 'requirement')} left out, as said at the start.")
    tell_all("Error", outcome.problems)


def _tell_what_is_left(farm: Farm, request: BuildRequest, results: Sequence[JobResult]) -> None:
    if request.with_deps and not all(result.state.is_final for result in results):
        remedy = "A real run adds them." if request.dry_run else "Run this again later, or add --wait."
        tell(f"Note: The dependencies of what is not built yet are unknown. {remedy}")
    if request.dry_run:
        tell("This was a dry run: nothing has been queued or written.")
    else:
        tell_all("Note", explain_stall(farm, results))
