"""The private Postgres cluster: started on demand, shared by commands, stopped by the last of them."""

import contextlib
import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from wheelfarm_common.model.errors import MachineError

USER = "wheelfarm"
_INSTALL = "Install it with `sudo apt install postgresql`, or set WHEELFARM_DATABASE_URL."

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


def find_programs(major: str | None = None) -> Path:
    """The folder of Postgres's server programs, which Debian keeps off PATH."""
    installed = [path.parent for path in Path("/usr/lib/postgresql").glob(f"{major or '*'}/bin/initdb")]
    if installed:
        return max(installed, key=lambda folder: float(folder.parent.name))
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    raise MachineError(f"The server of PostgreSQL {major or ''}".strip() + " is not installed", _INSTALL)


class PrivateCluster:
    """Each user holds a shared lock on one file, so whoever can lock it alone is the last."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._has_left = False
        self.data = home / "postgres"

    def __enter__(self) -> "PrivateCluster":
        self._users = os.open(self._home / "postgres.users", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            with self._exclusively():
                fcntl.flock(self._users, fcntl.LOCK_SH)
                if not self.data.exists():
                    self._create()
                self._folder = os.open(self.data, os.O_PATH)
                self._start()
        except BaseException:
            self._leave()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._leave()
        os.close(self._folder)

    @property
    def host(self) -> str:
        """A short name for the socket's folder, valid for this process and its children."""
        return f"/proc/{os.getpid()}/fd/{self._folder}"

    def revive(self) -> None:
        """Start the server again, if it has stopped under its users."""
        with self._exclusively():
            if not self._has_left:
                self._start()

    def _leave(self) -> None:
        with self._exclusively():
            self._has_left = True
            try:
                fcntl.flock(self._users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if self.data.exists():
                    self._run(self.data, "pg_ctl", "stop", "-D", ".", "-m", "fast", "-t", "600")
            except BlockingIOError:
                pass
            finally:
                os.close(self._users)

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[None]:
        descriptor = os.open(self._home / "postgres.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            self._lock = descriptor
            yield
        finally:
            os.close(descriptor)

    def _create(self) -> None:
        draft = self._home / "postgres.new"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        done = self._run(draft, "initdb", "-D", ".", "-U", USER, "-A", "trust", "-E", "UTF8", "--no-locale")
        if done.returncode:
            raise _failure("Can't create the private database", done.stdout)
        with (draft / "postgresql.conf").open("a") as file:
            file.write(_CONFIGURATION)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(self.data)

    def _start(self) -> None:
        if self._is_running():
            return
        # After a power cut these name a process id that may belong to something else by now.
        for stale in ("postmaster.pid", ".s.PGSQL.5432.lock"):
            if not self._holder_is_alive(stale):
                (self.data / stale).unlink(missing_ok=True)
        log = self.data / "server.log"
        log.unlink(missing_ok=True)
        done = self._run(self.data, "pg_ctl", "start", "-D", ".", "-l", log.name, "-t", "600")
        if done.returncode and not self._is_running():
            output = log.read_text(errors="replace") if log.exists() else done.stdout
            raise _failure("Can't start the private database", output)

    def _is_running(self) -> bool:
        return self._holder_is_alive("postmaster.pid")

    def _holder_is_alive(self, lock_file: str) -> bool:
        try:
            process = Path("/proc", str(int((self.data / lock_file).read_text().partition("\n")[0])))
            with contextlib.suppress(PermissionError):
                return (process / "cwd").samefile(self.data)
            # Another user's process, or one in another user namespace, hides its folder.
            same_user = process.stat().st_uid == self.data.stat().st_uid
            return same_user and (process / "comm").read_text() == "postgres\n"
        except (OSError, ValueError):
            return False

    def _run(self, folder: Path, program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Call it inside `_exclusively`."""
        version = folder / "PG_VERSION"
        command = [str(find_programs(version.read_text().strip() if version.exists() else None) / program)]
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
                stdin=self._lock,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            status = process.wait()
            output.seek(0)
            return subprocess.CompletedProcess(command, status, output.read())


def _failure(what: str, output: str) -> MachineError:
    last_lines = " ".join(output.strip().splitlines()[-3:])
    if "unshare" in last_lines:
        return MachineError(
            f"{what}: root needs a user namespace for it, and this machine refuses one",
            "Allow them (sysctl user.max_user_namespaces), or set WHEELFARM_DATABASE_URL.",
        )
    return MachineError(f"{what}: {last_lines}", "Check the free space and the owner of WHEELFARM_HOME.")
