"""Finding and running PostgreSQL's server programs, of which several major versions may be installed."""

import os
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from wheelfarm_common.model.errors import MachineError

USER = "wheelfarm"
_LOOK_SECONDS = 0.003
DEBIAN_FOLDER = Path("/usr/lib/postgresql")
"""Debian keeps the programs here, off PATH, in a folder for each major version."""

# A socket's path may have 107 bytes. The server's working folder is its data folder, so this name
# puts the socket there, private to the owner, however long or odd the home's path is.
_CONFIGURATION = """
listen_addresses = ''
port = 5432
unix_socket_directories = '/proc/self/cwd'
unix_socket_permissions = 0700
shared_buffers = 128MB
max_wal_size = 2GB
"""


def debian_versions() -> dict[int, Path]:
    """The folder of programs of each major version that the system has."""
    folders = (path.parent for path in DEBIAN_FOLDER.glob("*/bin/initdb"))
    return {int(folder.parent.name): folder for folder in folders if folder.parent.name.isdecimal()}


def _versions_on_path() -> dict[int, Path]:
    found: dict[int, Path] = {}
    for folder in os.get_exec_path():
        if initdb := shutil.which("initdb", path=folder):
            output = subprocess.run([initdb, "--version"], capture_output=True, text=True).stdout
            if major := re.search(r"\) (\d+)", output):
                found.setdefault(int(major[1]), Path(initdb).resolve().parent)
    return found


def newest_programs() -> Path:
    versions = debian_versions() or _versions_on_path()
    if not versions:
        raise MachineError(
            "The server of PostgreSQL is not installed",
            "Install it with `sudo apt install postgresql`, or set WHEELFARM_DATABASE_URL.",
        )
    return versions[max(versions)]


def major_version(data: Path) -> int:
    try:
        return int((data / "PG_VERSION").read_text())
    except (FileNotFoundError, ValueError):
        raise MachineError(
            f"The private database in {data} is incomplete: its PG_VERSION file is missing or damaged",
            "Restore that folder from a backup. Nothing was changed.",
        ) from None


def programs_for(data: Path) -> Path:
    """The programs of the major version that made a data folder. No other can open it."""
    major = major_version(data)
    if found := debian_versions().get(major) or _versions_on_path().get(major):
        return found
    newest = max(debian_versions(), default=0)
    then = f" wheelfarm then moves the data to PostgreSQL {newest} by itself." if newest > major else ""
    raise MachineError(
        f"The private database in {data} was made by PostgreSQL {major}, which is not installed",
        f"Install it with `sudo apt install postgresql-{major}`. If your release of Debian has no such "
        f"package, add the PostgreSQL project's apt repository first.{then} Nothing was changed.",
    )


def run_program(
    program: Path, folder: Path, lock: int, *arguments: str, is_done: Callable[[], bool] = lambda: False
) -> subprocess.CompletedProcess[str]:
    """Run a program in a data folder. `lock` is the locked file that keeps other commands waiting.

    pg_ctl looks at the server only ten times a second. It is ended as soon as `is_done` sees what it awaits.
    """
    command = [str(program)]
    if os.geteuid() == 0:
        # Postgres refuses to be root, and its own user can't enter root's home.
        command = ["unshare", "--user", "--map-user=65534", "--map-group=65534", *command]
    # If this command is killed or interrupted, the program runs on to its end, and the next command must
    # wait for that. So it holds the lock too, as its input, which the server does not inherit. Its
    # output is no pipe, which would break.
    with os.fdopen(os.memfd_create("output"), errors="replace") as output:
        process = subprocess.Popen(
            [*command, *arguments],
            cwd=folder,
            env={"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"},
            stdin=lock,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        while process.poll() is None and not is_done():
            time.sleep(_LOOK_SECONDS)
        process.kill()
        status = process.wait()
        output.seek(0)
        return subprocess.CompletedProcess(command, status, output.read())


def create_data_folder(data: Path, lock: int) -> None:
    """Make an empty cluster with the newest programs, in place of whatever an earlier try left there."""
    initdb = newest_programs() / "initdb"
    remove_data_folder(data, lock)
    data.mkdir(mode=0o700)
    done = run_program(initdb, data, lock, "-D", ".", "-U", USER, "-A", "trust", "-E", "UTF8", "--no-locale")
    if done.returncode:
        raise failure("Can't create the private database", done.stdout)
    with (data / "postgresql.conf").open("a") as file:
        file.write(_CONFIGURATION)
        file.flush()
        os.fsync(file.fileno())


def remove_data_folder(data: Path, lock: int) -> None:
    stop_server(data, lock)
    shutil.rmtree(data, ignore_errors=True)


def start_server(data: Path, lock: int) -> None:
    if is_running(data):
        return
    refuse_unseen_server(data)
    pg_ctl = programs_for(data) / "pg_ctl"
    # After a power cut these name a process id that may belong to something else by now.
    for stale in ("postmaster.pid", ".s.PGSQL.5432.lock"):
        if not _holder_is_alive(data, stale):
            (data / stale).unlink(missing_ok=True)
    log = data / "server.log"
    log.unlink(missing_ok=True)
    # Without -p, pg_ctl would first run the server's program to learn its version.
    arguments = ("start", "-D", ".", "-p", str(pg_ctl.with_name("postgres")), "-l", log.name, "-t", "600")
    done = run_program(pg_ctl, data, lock, *arguments, is_done=lambda: _is_ready(data))
    if done.returncode and not is_running(data):
        output = log.read_text(errors="replace") if log.exists() else ""
        raise failure("Can't start the private database", output or done.stdout)


def refuse_unseen_server(data: Path) -> None:
    """Another container's server can't be seen, but its socket answers. A second would ruin the data."""
    folder = os.open(data, os.O_PATH)
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            answers = probe.connect_ex(f"{short_name(folder)}/.s.PGSQL.5432") == 0
    finally:
        os.close(folder)
    if answers:
        raise MachineError(
            f"The private database in {data} is in use by another container",
            "Run the command in that one, with `podman exec` or `docker exec`, or wait until it has ended.",
        )


def stop_server(data: Path, lock: int) -> None:
    if is_running(data):
        pg_ctl, arguments = programs_for(data) / "pg_ctl", ("stop", "-D", ".", "-m", "fast", "-t", "600")
        run_program(pg_ctl, data, lock, *arguments, is_done=lambda: not (data / "postmaster.pid").exists())


def _is_ready(data: Path) -> bool:
    """The server writes its state on the eighth line of this file, which is what pg_ctl reads."""
    try:
        return (data / "postmaster.pid").read_text().splitlines()[7].strip() == "ready"
    except (FileNotFoundError, IndexError):
        return False


def is_running(data: Path) -> bool:
    return _holder_is_alive(data, "postmaster.pid")


def _holder_is_alive(data: Path, lock_file: str) -> bool:
    try:
        process = Path("/proc", str(int((data / lock_file).read_text().partition("\n")[0])))
        try:
            return (process / "cwd").samefile(data)
        except PermissionError:
            # Another user's process, or one in another user namespace, hides its folder.
            same_user = process.stat().st_uid == data.stat().st_uid
            return same_user and (process / "comm").read_text() == "postgres\n"
    except (OSError, ValueError):
        return False


def short_name(descriptor: int) -> str:
    """A name for an open folder that fits a socket's path, valid for this process and its children."""
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def failure(what: str, output: str) -> MachineError:
    last_lines = " ".join(output.strip().splitlines()[-3:])
    if "unshare" in last_lines:
        return MachineError(
            f"{what}: root needs a user namespace for it, and this machine refuses one",
            "Allow them (sysctl user.max_user_namespaces), or set WHEELFARM_DATABASE_URL.",
        )
    return MachineError(f"{what}: {last_lines}", "Check the free space and the owner of WHEELFARM_HOME.")
