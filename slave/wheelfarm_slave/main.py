"""The `wheelfarm-slave` command."""

import argparse
import importlib.util
import json
import logging
import os
import signal
import sys
import tempfile
from pathlib import Path

from wheelfarm_common import __version__
from wheelfarm_common.model.errors import FarmError, MachineError, UsageError
from wheelfarm_common.model.recipes import DEBIAN_PACKAGE
from wheelfarm_common.model.targets import BUILT_IN_TARGETS, Target
from wheelfarm_common.model.text import printable, without_credentials
from wheelfarm_common.system.host import default_cache, default_home, user_path
from wheelfarm_common.system.startup import run_and_exit, uncollected
from wheelfarm_common.system.systemd import start_logging
from wheelfarm_slave.sandbox import cgroups, machine, probe
from wheelfarm_slave.sandbox.host_programs import missing_package

LIBRARIES = {
    "cattrs": "python3-cattr",
    "elftools": "python3-pyelftools",
    "installer": "python3-installer",
    "packaging": "python3-packaging",
    "requests": "python3-requests",
    "resolvelib": "python3-resolvelib",
    "zmq": "python3-zmq",
}
"""What a slave imports besides the standard library, each with its Debian package."""


def _debian_package(text: str) -> str:
    if not DEBIAN_PACKAGE.fullmatch(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a Debian package")
    return text


def parser() -> argparse.ArgumentParser:
    main_parser = argparse.ArgumentParser(
        prog="wheelfarm-slave",
        description="Build wheels for a master, until SIGINT or SIGTERM.",
        epilog="Example: wheelfarm-slave --config pi-1.toml",
    )
    main_parser.add_argument("--config", type=Path, metavar="FILE", help="the file that `enroll` wrote")
    main_parser.add_argument("--quiet", action="store_true", help="log only errors")
    main_parser.add_argument("--version", action="version", version=f"wheelfarm-slave, version {__version__}")
    commands = main_parser.add_subparsers(dest="subcommand", metavar="[COMMAND]")
    commands.add_parser(
        "doctor",
        help="check that this machine can build, and print the architectures that it can run",
        epilog="Example: wheelfarm-slave doctor",
    )
    run = commands.add_parser(
        "run",
        help="run a command as a device would: in a target's root, with pip, the network and no compiler",
        epilog="Example: wheelfarm-slave run -- python3 -c 'import platform; print(platform.machine())'",
    )
    run.add_argument("--target", choices=BUILT_IN_TARGETS, default="bookworm-armv7l", metavar="TARGET")
    run.add_argument("--target-file", type=Path, metavar="FILE", help="any other target, as JSON")
    run.add_argument("--folder", type=Path, metavar="DIR", help="a folder to start in, which it may write to")
    run.add_argument(
        "--hide",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="a part of that folder to keep from it",
    )
    run.add_argument(
        "--apt",
        action="append",
        type=_debian_package,
        default=[],
        metavar="PACKAGE",
        help="a Debian package to add",
    )
    run.add_argument("--install", type=Path, metavar="DIR", help="wheels, with a hashed requirements.txt")
    run.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="PROJECT",
        help="one of those to import",
    )
    run.add_argument("--offline", action="store_true", help="give it no network")
    # `wheelfarm try` starts this program early, and later sends a JSON list to this descriptor.
    run.add_argument("--more-arguments", type=int, help=argparse.SUPPRESS)
    run.add_argument("command", nargs="*", metavar="COMMAND")
    # Only `wheelfarm shell` calls this one, so it has no help.
    shell = commands.add_parser("shell")
    shell.add_argument("finished_try", type=Path)
    shell.add_argument("folder", type=Path)
    shell.add_argument("command", nargs=argparse.REMAINDER)
    return main_parser


def _cache(configured: Path | None = None) -> Path:
    chosen = os.environ.get("WHEELFARM_CACHE") or configured or default_cache()
    return user_path(chosen).absolute()


def _require_libraries() -> None:
    if missing := [package for name, package in LIBRARIES.items() if not importlib.util.find_spec(name)]:
        raise missing_package("A Python library that the slave needs", " ".join(missing))


def _require_machine() -> None:
    if problems := machine.check_machine():
        raise FarmError("\n".join(map(str, problems)))


def _working_architectures(cache: Path) -> tuple[str, ...]:
    """Those whose programs really run in the sandbox. It is an error if none does."""
    working, problems = [], []
    for architecture in machine.runnable_architectures():
        try:
            probe.check_sandbox(architecture, cache)
            working.append(architecture)
        except MachineError as problem:
            problems.append((architecture, problem))
    if problems and not working:
        raise problems[0][1]
    for architecture, reason in problems:
        print(f"No builds for {architecture}. {reason}", file=sys.stderr)
    return tuple(working)


def _serve(arguments: argparse.Namespace) -> int:
    with uncollected():
        from wheelfarm_common.protocol.enrolment import SlaveConfig
        from wheelfarm_slave.service.loop import Slave

    if arguments.config is None:
        raise UsageError("No config was given", "Pass --config with the file that `wheelfarm enroll` wrote.")
    config = SlaveConfig.read(arguments.config)
    start_logging(config.name, logging.ERROR if arguments.quiet else logging.INFO)
    if arguments.config.stat().st_mode & 0o004:
        logging.warning("Every user can read the key in %s. Run chmod 600 on it.", arguments.config)
    _require_machine()
    if problem := machine.page_size_problem():
        logging.warning("%s", problem)
    held = cgroups.take_delegated()
    for limit, controller in (("memory", "memory"), ("process", "pids")):
        logging.info("The %s limit is %s", limit, "enforced by a cgroup" if controller in held else "polled")
    configured = arguments.config.parent / user_path(config.cache) if config.cache else None
    cache = _cache(configured)
    if native := machine.native_architectures():
        probe.check_sandbox(native[0], cache)
    Slave(config, cache).run()
    return 0


def _doctor(_arguments: argparse.Namespace) -> int:
    _require_machine()
    # Programs read the architectures, so what is meant for people goes to the other stream.
    print(" ".join(_working_architectures(_cache())))
    for note in (machine.page_size_problem(), machine.describe_limits(cgroups.kernel_controllers())):
        if note:
            print(note, file=sys.stderr)
    return 0


def _read_target(file: Path) -> Target:
    from wheelfarm_common.model.records import from_json

    try:
        return from_json(Target, json.loads(file.read_bytes()))
    except ValueError as error:
        raise UsageError(
            f"{file} is not a target: {error}", "docs/reference/protocol.md lists its keys."
        ) from None


def _tidy_up_on_sigterm() -> None:
    """`try` and `shell` stop this process with it, and the sandbox's folders must still be removed."""
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))


def _shell(arguments: argparse.Namespace) -> int:
    from wheelfarm_common.model.records import from_json
    from wheelfarm_common.protocol.tasks import FinishedTry
    from wheelfarm_slave.tasks.shell import open_shell

    _require_machine()
    _tidy_up_on_sigterm()
    finished = from_json(FinishedTry, json.loads(arguments.finished_try.read_bytes()))
    return open_shell(finished, arguments.folder, _cache(), arguments.command)


def _run(arguments: argparse.Namespace) -> int:
    with uncollected():
        from wheelfarm_slave.device import DeviceSetup, run_on_device

    target = (
        _read_target(arguments.target_file) if arguments.target_file else BUILT_IN_TARGETS[arguments.target]
    )
    if arguments.more_arguments:
        with os.fdopen(arguments.more_arguments) as pipe:
            arguments = parser().parse_args([*sys.argv[1:], *json.loads(pipe.read() or "[]")])
        if not arguments.install:
            return 1  # That command was killed.
    _require_machine()
    if not arguments.command and not arguments.install:
        raise UsageError("There is nothing to run", "Give a command after --.")
    _tidy_up_on_sigterm()
    if arguments.folder and not arguments.folder.is_dir():
        raise UsageError(f"There is no folder {arguments.folder}", "Make it, or choose another --folder.")
    with tempfile.TemporaryDirectory() as scratch:
        device = DeviceSetup(
            target,
            arguments.apt,
            arguments.install,
            (arguments.folder or Path(scratch)).absolute(),
            [*arguments.hide, user_path(os.environ.get("WHEELFARM_HOME") or default_home())],
            arguments.offline,
        )
        return run_on_device(device, _cache(), arguments.command, arguments.imports)


def main() -> None:
    run_and_exit(_run_command)


def _run_command() -> int:
    arguments = parser().parse_args()
    try:
        _require_libraries()
        commands = {None: _serve, "doctor": _doctor, "run": _run, "shell": _shell}
        status = commands[arguments.subcommand](arguments)
    except FarmError as error:
        print(f"Error: {without_credentials(printable(str(error)))}", file=sys.stderr)
        status = error.exit_status
    except OSError as error:
        print(
            f"Error: {printable(str(error))}. Check the path, its owner and the free space.", file=sys.stderr
        )
        status = 1
    except KeyboardInterrupt:
        status = 130
    return status
