"""Running the host's own programs, with their failures turned into errors that name a remedy."""

import errno
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from wheelfarm_common.model.errors import MachineError
from wheelfarm_common.model.text import one_line, without_credentials

DEBIAN_PACKAGES = {
    "apt-get": "apt",
    "bwrap": "bubblewrap",
    "dpkg-deb": "dpkg",
    "hostname": "hostname",
    "mmdebstrap": "mmdebstrap",
    "mount": "mount",
    "setpriv": "util-linux",
    "tar": "tar",
    "unshare": "util-linux",
}
"""The programs that a slave needs, each with the package that brings it."""

# In a user namespace of its own a process may enter any folder that its user owns, whatever the mode.
_IGNORING_MODES = ("unshare", "--user", "--map-root-user")


def missing_package(what: str, package: str) -> MachineError:
    return MachineError(f"{what} is not installed", f"Install it with: sudo apt-get install {package}")


def full_disk(folder: Path) -> MachineError:
    return MachineError(
        f"The disk that holds {folder} is full", "Free some space, or lower the cache's limit."
    )


def is_full_disk(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def require(program: str) -> str:
    """The program's path."""
    path = shutil.which(program)
    if path is None:
        raise missing_package(f"The program {program}", DEBIAN_PACKAGES.get(program, program))
    return path


def run_program(
    command: Sequence[str | Path], *, environment: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a program to its end, in the C locale. It dies with this process, even after SIGKILL."""
    return subprocess.run(
        [require("setpriv"), "--pdeathsig", "KILL", require(str(command[0])), *command[1:]],
        env={**os.environ, "LC_ALL": "C", **(environment or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        umask=0o022,
    )


def complaint(result: subprocess.CompletedProcess[str], folder: Path) -> str:
    """What a failed program said last. A full disk is raised instead, since it has its own remedy."""
    if os.strerror(errno.ENOSPC) in result.stderr or "enough free space" in result.stderr:
        raise full_disk(folder)
    return one_line(without_credentials(" ".join(result.stderr.splitlines()[-4:])))


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Blame the machine for a folder that is full or can't be written."""
    try:
        yield
    except OSError as error:
        if is_full_disk(error):
            raise full_disk(folder) from None
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR):
            raise MachineError(
                f"Cannot write in {folder}: {error.strerror}", "Make it a folder that this user may write."
            ) from None
        raise


def remove_tree(folder: Path) -> None:
    """Remove a folder, also one that a build left unreadable or deeper than Python can follow."""
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        if os.path.lexists(folder):
            run_program([*_IGNORING_MODES, "rm", "-rf", "--", folder])


def disk_usage(folders: Sequence[Path]) -> int:
    """The bytes that the folders take, with every file counted once."""
    lines = run_program([*_IGNORING_MODES, "du", "-scx", "-B1", "--", *folders]).stdout.splitlines()
    return int(lines[-1].split()[0]) if lines else 0
