"""Run pip, with a warm interpreter at hand for the backend's hooks. Usage: run_pip.py PLAN PIP_ARGUMENT..."""

import collections
import gc
import importlib
import json
import os
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

HERE = Path(__file__).parent


def main() -> None:
    plan_file = sys.argv.pop(1)
    plan = json.loads(Path(plan_file).read_text())
    # The way to stop pip without a word, so that the log shows no error where there was none.
    signal.signal(signal.SIGUSR1, lambda *_: os._exit(1))
    Path(plan["socket"]).with_name("pip.pid").write_text(str(os.getpid()))
    _forget_cargo_probes()
    # In `wheelfarm shell` this may be the second run.
    Path(plan["socket"]).unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(plan["socket"])
        listener.listen()
        python = os.environ.get("WHEELFARM_BACKEND_PYTHON", plan["python"])
        command = [python, str(HERE / "hook_server.py"), plan_file, str(listener.fileno())]
        server = subprocess.Popen(command, pass_fds=[listener.fileno()])

    client = Path(plan["socket"]).with_name("python")
    start = f"import sys; sys.path.append({str(HERE)!r}); import hook_client; hook_client.main({plan_file!r})"
    client.write_text(f"#!{sys.executable} -IS\n{start}\n")
    client.chmod(0o755)
    sys.executable = str(client)

    gc.disable()
    _take_targets_version()
    load_unpacking(plan)
    _skip_certificates()
    try:
        runpy.run_module("pip", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        sys.stdout.flush()
        sys.stderr.flush()
        # Only a process that is waited for counts in the processor time of the whole build.
        server.kill()
        server.wait()
        os._exit(1 if ending.code else 0)


def load_unpacking(plan: dict[str, Any]) -> ModuleType:
    """Put pip on the path, and give its module for archives."""
    # On Python 3.9 pip would import distutils, which Debian's native Python comes without.
    vars(sysconfig)["_PIP_USE_SYSCONFIG"] = True
    sys.path.insert(0, plan["pip"])
    # On a Python without tarfile's filters, pip refuses a whole sdist for one harmless dangling link.
    unpacking = importlib.import_module("pip._internal.utils.unpacking")
    vars(unpacking)["is_symlink_target_in_tar"] = lambda *_: True
    return unpacking


def _skip_certificates() -> None:
    """Loading them takes a tenth of pip's time, and a build has no network. Debian 12's pip loads none."""
    with suppress(ImportError):
        sessions = importlib.import_module("pip._internal.cli.index_command")
        vars(sessions)["_create_truststore_ssl_context"] = lambda: None


def _take_targets_version() -> None:
    """pip checks Requires-Python against its own Python, which may be of another micro version."""
    if version := os.environ.get("WHEELFARM_PYTHON_VERSION"):
        fields = collections.namedtuple("fields", "major minor micro releaselevel serial")
        major, minor, micro = map(int, version.split("."))
        vars(sys)["version_info"] = fields(major, minor, micro, "final", 0)


def _forget_cargo_probes() -> None:
    """cargo's output is kept between tries, and it would not notice a library or a flag that a repair added.

    A build script runs again when its output is gone. Those that concern C code or libraries lose theirs.
    """
    kept, tools = Path("/compiled/cargo"), Path(f"/compiled/cargo/tools-{os.environ.get('CCACHE_NAMESPACE')}")
    # Its path can end up in a binary, so a try with other tools gets the same folder, emptied.
    if not tools.exists():
        shutil.rmtree(kept, ignore_errors=True)
        tools.mkdir(parents=True, exist_ok=True)
    for output in kept.glob("**/build/*/output"):
        if any(sign in output.read_bytes() for sign in (b"PKG_CONFIG", b"CFLAGS", b"rustc-link-lib")):
            output.unlink()


if __name__ == "__main__":
    main()
