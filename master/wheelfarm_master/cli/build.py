"""`wheelfarm build` and `wheelfarm add`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from packaging.utils import canonicalize_name

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.states import State
from wheelfarm_common.model.text import apt_line, counted, one_line
from wheelfarm_master.cli.options import current_farm, dry_run_option, json_option, target_option
from wheelfarm_master.cli.output import describe, exit_status, print_results, say, tell
from wheelfarm_master.cli.progress import Waiter, explain_stall
from wheelfarm_master.config.loading import load_settings
from wheelfarm_master.db.history import record_action
from wheelfarm_master.farm import Farm
from wheelfarm_master.manifests.file_formats import read_files
from wheelfarm_master.manifests.manifest import COMMAND_LINE, Manifest
from wheelfarm_master.operations.building.dependencies import order_with_dependencies
from wheelfarm_master.operations.building.offers import Sources, open_sources
from wheelfarm_master.operations.building.orders import Order
from wheelfarm_master.operations.building.wheelhouse import check_writable, fill_wheelhouse
from wheelfarm_master.queue.results import JobResult

_MAX_OUTAGES_SHOWN = 3


@dataclass(frozen=True)
class _Call:
    specs: tuple[str, ...]
    files: tuple[Path, ...]
    constraint_files: tuple[Path, ...]
    extras: tuple[str, ...]
    groups: tuple[str, ...]
    targets: tuple[str, ...]
    force: bool
    with_deps: bool
    out: Path | None
    dry_run: bool
    as_json: bool


def _options(command: Callable[..., int]) -> Callable[..., int]:
    def several(*names: str, **settings: Any) -> Callable[[Callable[..., int]], Callable[..., int]]:
        return click.option(*names, multiple=True, **settings)

    file = click.Path(dir_okay=False, path_type=Path)
    formats = "A requirements file, pyproject.toml, pylock.toml, uv.lock or poetry.lock."
    options = [
        click.argument("specs", metavar="[SPEC]...", nargs=-1),
        several("-r", "--requirement", "files", type=file, help=formats),
        several("-c", "--constraint", "constraint_files", type=file, help="A constraints file."),
        several("--extra", "extras", metavar="NAME", help="Take this extra of a project or lock file too."),
        several("--group", "groups", metavar="NAME", help="Take this dependency group too."),
        target_option,
        click.option("--force", is_flag=True, help="Build even what upstream has a usable wheel of."),
        click.option("--with-deps", is_flag=True, help="Add all that an installer would need on the target."),
        click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Copy the wheels here."),
        dry_run_option,
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_options
def build(**given: Any) -> int:
    """Build releases, and wait for them. Uses the running farm, or starts one for the duration.

    A SPEC is a requirement as pip takes it. A release that already has a result is reported, not rebuilt.

    \b
    Example:
      wheelfarm build cffi 'PyYAML<7'
      wheelfarm build -r requirements.txt --with-deps --out wheels
    """
    return _run("build", _Call(**given), wait=True)


@click.command()
@_options
@click.option("--wait", is_flag=True, help="Wait for the results. If no farm appears in 10 s, start one.")
def add(wait: bool, **given: Any) -> int:
    """Queue releases for the running farm, ahead of what it finds by itself.

    A SPEC is a requirement as pip takes it. A release that already has a result is reported, not rebuilt.

    \b
    Example:
      wheelfarm add spidev==3.8 --target trixie-armv7l --wait
    """
    call = _Call(**given)
    return _run("add", call, wait=wait or call.out is not None)


def _run(command: str, call: _Call, *, wait: bool) -> int:
    manifest, is_malformed = _read(command, call)
    if call.out and not call.dry_run:
        check_writable(call.out)
    with current_farm() as farm, open_sources(farm, dry_run=call.dry_run) as sources:
        if not call.dry_run:
            _record(farm, command, call)
        order = Order(sources, manifest, call.force)
        with Waiter(farm, manifest.targets, expects_farm=command == "add") as waiter:
            waiting = waiter.wait if wait and not call.dry_run else list
            if call.with_deps:
                tell("Resolving dependencies.")
            results = order_with_dependencies(order, waiting) if call.with_deps else waiting(order.place())
        print_results(results, call.as_json)
        is_whole = _conclude(order, results, call)
    return UsageError.exit_status if is_malformed else exit_status(results) or int(not is_whole)


def _read(command: str, call: _Call) -> tuple[Manifest, bool]:
    """The manifest, and whether a spec on the command line is malformed."""
    if not call.specs and not call.files:
        raise UsageError("There is nothing to build", f"Try `wheelfarm {command} NAME`, or -r FILE.")
    settings = load_settings()
    manifest = Manifest(
        targets=[settings.target(name) for name in call.targets] or [settings.target()],
        extras=frozenset(map(canonicalize_name, call.extras)),
        groups=frozenset(map(canonicalize_name, call.groups)),
    )
    for spec in call.specs:
        manifest.add(spec, COMMAND_LINE)
    is_malformed = bool(manifest.problems)
    read_files(manifest, call.files, call.constraint_files)
    _tell_all("Note", manifest.notes)
    _tell_all("Error", manifest.problems)
    for target in manifest.targets:
        if not manifest.wants[target.name] and not manifest.problems:
            tell(f"Note: No requirement applies to {target.name}.")
    return manifest, is_malformed


def _record(farm: Farm, command: str, call: _Call) -> None:
    subject = " ".join([*call.specs, *(f"-r {file}" for file in call.files)])
    flags = [f"--target {name}" for name in call.targets]
    flags += ["--force"] * call.force + ["--with-deps"] * call.with_deps
    with farm.database.begin() as connection:
        record_action(connection, command, subject, " ".join(flags) or None)


def _conclude(order: Order, results: Sequence[JobResult], call: _Call) -> bool:
    """Fill the wheelhouse, and say what is left to do. False when a part of the call can't be met."""
    problems = [*order.manifest.problems, *order.problems]
    _tell_all("Note", order.notes)
    _tell_all("Error", order.problems)
    if call.out and not call.dry_run:
        problems += _fill(order.sources, results, call.out, per_target=len(order.manifest.targets) > 1)
    for target in order.manifest.targets:
        own = [result for result in results if result.target == target.name]
        packages = {package for result in own for package in result.runtime_packages}
        if packages and len(own) > 1:
            (tell if call.as_json else say)(f"For all of these, on {target.name}: {apt_line(packages)}")
    _tell_failures(order, results, call.as_json)
    if call.with_deps and not all(result.state.is_final for result in results):
        remedy = "A real run adds them." if call.dry_run else "Run this again later, or add --wait."
        tell(f"Note: The dependencies of what is not built yet are unknown. {remedy}")
    if call.dry_run:
        tell("This was a dry run: nothing has been queued or copied.")
    else:
        _tell_all("Note", explain_stall(order.sources.farm, results))
    if (count := len(order.manifest.problems)) and results:
        tell(f"Error: {counted(count, 'requirement')} left out, as said at the start.")
    return not problems


def _fill(sources: Sources, results: Sequence[JobResult], out: Path, *, per_target: bool) -> list[str]:
    problems = []
    for target in dict.fromkeys(result.target for result in results):
        # Two targets may give one filename to different wheels.
        folder = out / target if per_target else out
        house = fill_wheelhouse(sources, [result for result in results if result.target == target], folder)
        _tell_all("Error", house.problems)
        tell(f"{counted(len(house.filenames), 'wheel')} for {target} in {folder}")
        problems += house.problems
    return problems


def _tell_failures(order: Order, results: Sequence[JobResult], as_json: bool) -> None:
    outages = list(order.outages.values())
    _tell_all("Error", [str(error) for error in outages[:_MAX_OUTAGES_SHOWN]])
    if len(outages) > _MAX_OUTAGES_SHOWN:
        tell(f"Error: The same for {counted(len(outages) - _MAX_OUTAGES_SHOWN, 'more project')}.")
    missing = [each for each in results if each.state in (State.FAILED, State.SKIPPED)]
    missing = [each for each in missing if each.version or each.name not in order.outages]
    if as_json:
        for result in missing:
            tell("\n".join(describe(result)))
    elif missing:
        names = ", ".join(dict.fromkeys(f"{each.name} ({each.reason or each.state})" for each in missing))
        tell(f"Error: Not built: {one_line(names)}")


def _tell_all(label: str, lines: Sequence[str]) -> None:
    for line in lines:
        tell(f"{label}: {line}")
