"""Running one command in a root. Nothing that it starts or changes outlives it, but for writable mounts."""

import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from wheelfarm_common.model.errors import MachineError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.text import one_line
from wheelfarm_slave.sandbox import isolation, machine
from wheelfarm_slave.sandbox.host_programs import full_disk, remove_tree, writing_to
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.limits import INTERVAL, Exceeded, SandboxLimits, Watchdog
from wheelfarm_slave.sandbox.permissions import sandbox_remedy
from wheelfarm_slave.sandbox.profile import Profile
from wheelfarm_slave.sandbox.root import Root

Output = Callable[[bytes], None]

CHANGES_MB = 256
"""How much a command may write to the root itself. Those changes are kept in memory."""
CAPTURE_BYTES = 4 * 2**20
_FULL_DISK_BYTES = 16 * 2**20
_NO_EMULATOR = b"Exec format error"
_UNLIMITED = SandboxLimits()


@frozen
class CommandResult:
    exit_status: int
    exceeded: Exceeded | None = None


def run(
    root: Root,
    command: Sequence[str],
    *,
    output: Output | None,
    mounts: Sequence[Mount] = (),
    environment: Mapping[str, str] | None = None,
    directory: str = "/",
    limits: SandboxLimits = _UNLIMITED,
    scratch: Path | None = None,
    network: bool = False,
    changes_mb: int = CHANGES_MB,
    profile: Profile | None = None,
) -> CommandResult:
    """Run a command to its end, or to a limit.

    Standard output and error go to `output` as they come. With None, the command shares this process's
    three streams. Its /tmp lies in `scratch`, by default the system's temporary folder.
    """
    with ExitStack() as stack:
        with writing_to(scratch or Path(tempfile.gettempdir())):
            folder = Path(tempfile.mkdtemp(prefix="sandbox-", dir=scratch))
            stack.callback(remove_tree, folder)
            isolation.prepare_scratch(folder, root.folders)
        variables = {**isolation.base_environment(root.target), **(environment or {})}
        isolating = [
            *isolation.namespace_command(root.target, len(root.folders), changes_mb),
            *isolation.bubblewrap_command(mounts, variables, directory, network=network),
        ]
        writable = [folder / "tmp", *(mount.source for mount in mounts if mount.writable)]
        started = _Sandbox(stack, isolating, command, folder, output)
        if profile:
            stack.callback(profile.end_command)
        result = started.wait(limits, writable, isolation.proc_folder(mounts), profile)
        if result.exit_status and not result.exceeded and shutil.disk_usage(folder).free < _FULL_DISK_BYTES:
            raise full_disk(folder.parent)
        return result


def capture(root: Root, command: Sequence[str], **options: Any) -> tuple[CommandResult, str]:
    """As `run`, with the last `CAPTURE_BYTES` of output returned as text."""
    collected = bytearray()

    def collect(data: bytes) -> None:
        collected.extend(data)
        del collected[:-CAPTURE_BYTES]

    return run(root, command, output=collect, **options), collected.decode(errors="replace")


class _Sandbox:
    """A started bubblewrap, held back until `wait`. It is killed when the stack closes."""

    def __init__(
        self,
        stack: ExitStack,
        isolating: list[str],
        command: Sequence[str],
        folder: Path,
        output: Output | None,
    ) -> None:
        self._stack = stack
        self._output = output
        self._last_output = b""
        status_read, status_write = os.pipe()
        gate_read, gate_write = os.pipe()
        self._status = stack.enter_context(os.fdopen(status_read, "rb"))
        self._gate = stack.enter_context(os.fdopen(gate_write, "wb", buffering=0))
        try:
            self._process = subprocess.Popen(
                [
                    *isolating,
                    "--json-status-fd",
                    str(status_write),
                    "--block-fd",
                    str(gate_read),
                    "--",
                    *command,
                ],
                cwd=folder,
                # bubblewrap stays in the sandbox as its first process, where its environment can be read.
                # The kernel's newer way to mount limits an option to 256 bytes, too few for the layers.
                env={"PATH": "/usr/bin:/bin:/usr/sbin:/sbin", "LIBMOUNT_FORCE_MOUNT2": "always"},
                stdin=subprocess.DEVNULL if output else None,
                stdout=subprocess.PIPE if output else None,
                stderr=subprocess.STDOUT if output else None,
                pass_fds=(status_write, gate_read),
                umask=0o022,
            )
        finally:
            os.close(status_write)
            os.close(gate_read)
        stack.enter_context(self._process)
        stack.callback(self._process.kill)

    def wait(
        self, limits: SandboxLimits, writable: Sequence[Path], proc: str, profile: Profile | None
    ) -> CommandResult:
        try:
            init = json.loads(self._status.readline())["child-pid"]
            handle = os.pidfd_open(init)
            self._stack.callback(os.close, handle)
            watchdog = Watchdog(init, limits, writable, proc, profile)
            self._stack.callback(watchdog.close)
            self._stack.callback(_kill_namespace, handle)
            watchdog.set_kernel_limits()
            self._gate.write(b"\n")
        except (ValueError, ProcessLookupError, FileNotFoundError, BrokenPipeError):
            raise self._failure_to_start() from None
        exceeded = self._supervise(watchdog)
        _kill_namespace(handle)
        self._drain()
        exit_status = self._process.wait()
        # bubblewrap reports an exit code only for a command that it started.
        if not exceeded and b"exit-code" not in self._status.read():
            if exit_status == 1 and not self._last_output.startswith(b"bwrap: execvp"):
                raise self._failure_to_start()
            if _NO_EMULATOR in self._last_output:
                raise self._failure_to_start()
        return CommandResult(exit_status, exceeded or watchdog.check_ended())

    def _supervise(self, watchdog: Watchdog) -> Exceeded | None:
        ended = os.pidfd_open(self._process.pid)
        self._stack.callback(os.close, ended)
        poller = select.poll()
        poller.register(ended, select.POLLIN)
        stream = self._process.stdout
        if stream:
            poller.register(stream, select.POLLIN)
        while not (exceeded := watchdog.check()):
            ready = [descriptor for descriptor, _ in poller.poll(INTERVAL * 1000)]
            if ended in ready:
                break
            if ready and stream and not self._forward(stream):
                poller.unregister(stream)
        return exceeded

    def _forward(self, stream: IO[bytes]) -> bool:
        data = os.read(stream.fileno(), 2**16)
        if data and self._output:
            self._last_output = (self._last_output + data)[-1000:]
            self._output(data)
        return bool(data)

    def _drain(self) -> None:
        while self._process.stdout and self._forward(self._process.stdout):
            pass

    def _failure_to_start(self) -> MachineError:
        self._drain()
        said = one_line(self._last_output.decode(errors="replace")) or "its message is above"
        if _NO_EMULATOR in self._last_output:
            return MachineError(
                "This kernel does not hand the target's programs to the emulator",
                "Use Linux 6.7 or later, or register qemu-user with binfmt_misc on the host itself.",
            )
        return machine.check_namespaces() or MachineError(
            f"The sandbox did not start: {said}", sandbox_remedy()
        )


def _kill_namespace(init: int) -> None:
    """The kernel ends every process of a PID namespace before its first one counts as ended."""
    with suppress(ProcessLookupError):
        signal.pidfd_send_signal(init, signal.SIGKILL)
    poller = select.poll()
    poller.register(init, select.POLLIN)
    poller.poll()
