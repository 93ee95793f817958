"""Unpack the source as pip does, and run a command in it. Usage: open_shell.py PLAN SDIST COMMAND..."""

import fcntl
import importlib
import json
import os
import pty
import sys
import termios
from pathlib import Path

sys.path.append(str(Path(__file__).parent))


def main() -> None:
    plan_file, sdist, *command = sys.argv[1:]
    plan = json.loads(Path(plan_file).read_text())
    importlib.import_module("run_pip").load_unpacking(plan).unpack_file(sdist, plan["tree"])
    importlib.import_module("hook_client").adapt_source(Path(plan["tree"]), plan)
    os.chdir(plan["source"])
    # A shell gives the usual message and status for a command that is not there.
    command = ["/bin/sh", "-c", 'exec "$@"', "shell", *command]
    if not (os.isatty(0) and os.isatty(1)):
        os.execv(command[0], command)
    # The sandbox may not control the user's terminal. With one of its own, Ctrl-C stops only what runs in it.
    rows, columns = memoryview(fcntl.ioctl(1, termios.TIOCGWINSZ, bytes(8))).cast("H")[:2]
    sized = ["/bin/sh", "-c", f'stty rows {rows} columns {columns}; exec "$@"', "shell", *command]
    status = os.waitstatus_to_exitcode(pty.spawn(sized))
    sys.exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main()
