"""The target's Python with the backend imported, forked once for each hook.

Those imports are much of a small build. This process runs none of the package's code, so each hook
starts as clean as in a new interpreter.
"""

import atexit
import gc
import importlib
import itertools
import json
import os
import socket
import sys
import tempfile
import types
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

# What build tools import only once a hook runs, and so would import again in each of them.
_SETUPTOOLS_COMMANDS = (
    *("egg_info", "dist_info", "bdist_wheel", "build", "build_py", "build_ext"),
    *("install", "install_lib", "install_scripts", "install_egg_info"),
)
_LATE_IMPORTS = {
    "setuptools": (
        *(f"setuptools.command.{name}" for name in _SETUPTOOLS_COMMANDS),
        *(
            "setuptools.compat.py310",
            "setuptools.config.pyprojecttoml",
            "setuptools.config._validate_pyproject",
        ),
    ),
    "hatchling": (
        *("hatchling.builders.wheel", "hatchling.metadata.core", "hatchling.plugin.manager"),
        *("packaging.requirements", "importlib.metadata"),
    ),
    "poetry": ("poetry.core.poetry", "poetry.core.json", "poetry.core.packages.project_package"),
}
# The same for tools that a backend calls, by project.
_LATE_TOOL_IMPORTS = {
    "cython": ("Cython.Build.Dependencies", "Cython.Compiler.CythonScope", "concurrent.futures.process"),
    "setuptools-scm": ("setuptools_scm",),
}


def main() -> None:
    plan = json.loads(Path(sys.argv[1]).read_text())
    listener = socket.socket(fileno=int(sys.argv[2]))
    gc.disable()
    parallel_compiling = importlib.import_module("parallel_compiling")
    del sys.path[0], sys.modules["parallel_compiling"]
    if plan["backend"]:
        _import_tools(plan["backend"], plan["versions"])
    parallel_compiling.install(plan["jobs"])
    scripts: dict[str, types.CodeType] = {}
    while True:
        connection = listener.accept()[0]
        streams = socket.recv_fds(connection, 1, 3)[1]
        with connection.makefile("rb") as file:
            request = json.load(file)
        script = request["arguments"][0]
        if script not in scripts:
            scripts[script] = compile(Path(script).read_bytes(), script, "exec")
        gc.freeze()
        child = os.fork()
        if child == 0:
            listener.close()
            connection.close()
            _run_hook(scripts[script], request, streams, plan["source"])
        for stream in streams:
            os.close(stream)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with connection:
            connection.sendall(str(status if status >= 0 else 128 - status).encode())


def _import_tools(backend: str, projects: list[str]) -> None:
    late = [name for project in projects for name in _LATE_TOOL_IMPORTS.get(project, ())]
    for name in (backend, *_LATE_IMPORTS.get(backend.partition(".")[0], ()), *late):
        # Other versions have other modules. A failure that matters comes again in the hook.
        with suppress(Exception):
            importlib.import_module(name)
    sys.stdout.flush()
    sys.stderr.flush()


def _fix_temporary_names() -> None:
    """Give the hook the same temporary folders in each try. meson and CMake build in one.

    Its name is in their compilers' commands, where a random one would defeat the compiler cache.
    """
    vars(tempfile)["_name_sequence"] = map("{:08}".format, itertools.count())
    os.register_at_fork(after_in_child=lambda: vars(tempfile).update(_name_sequence=None))


def _run_hook(script: types.CodeType, request: dict[str, Any], streams: list[int], source: str) -> NoReturn:
    """Do as `python SCRIPT ARGUMENTS` would, but for the slow teardown at the end."""
    status = 1
    try:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        os.chdir(source)
        os.environ.update(request["environment"])
        sys.argv = request["arguments"]
        sys.modules["__main__"] = module = types.ModuleType("__main__")
        module.__file__ = script.co_filename
        sys.path.insert(0, str(Path(script.co_filename).parent))
        _fix_temporary_names()
        gc.enable()
        exec(script, vars(module))
        status = 0
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.code, int):
            status = ending.code or 0
        else:
            print(ending.code, file=sys.stderr)
    except BaseException as error:
        error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        with suppress(BaseException):
            atexit._run_exitfuncs()
            gc.collect()
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status & 0xFF)


if __name__ == "__main__":
    main()
