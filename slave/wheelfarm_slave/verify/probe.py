"""Runs inside the sandbox, on the target's Python from 3.9 on: takes steps, and says what it saw.

Arguments: a marker, the wheel's folder, a plan, and the seconds left for exploring. Each line of the plan is
a step of observations.py, or `stand-in MODULE` for a dependency that is not installed. A step prints a line
as it starts, so that one that kills the interpreter is known. The probe's own imports are few, since under
emulation each one counts.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import TracebackType
    from typing import Any

_signal = __import__("_signal")  # `signal` would bring `enum` along.
_SECONDS = {"link": 120, "program": 120, "extension": 120, "import": 90, "script": 90, "explore": 45}
_SECONDS["start"] = 20
_LOADER_COMPLAINTS = ("undefined symbol", "not found")
_GO_BETWEENS = ("__main__", "ctypes", "cffi")
_MAX_CAUSES = 10
_FAULTS_OF_THE_CALLER = (8, 12, 14, 22, 75)  # ENOEXEC, ENOMEM, EFAULT, EINVAL and EOVERFLOW


class StandIn(type(sys)):  # type: ignore[misc]
    """A module, and anything in it. It does nothing, except that it opens libraries as cffi does."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        return StandIn(name)

    def __call__(self, *arguments: object, **_: object) -> object:
        if self.__name__ == "dlopen" and arguments and isinstance(name := arguments[0], str):
            found = name if ".so" in name else __import__("ctypes.util").util.find_library(name)
            __import__("_ctypes").dlopen(found or name, os.RTLD_LAZY)
        return StandIn("result")

    def __mro_entries__(self, _: object) -> tuple[type, ...]:
        return (type("Base", (), {}),)


class StandInFinder:
    """Lets an import go on past the dependencies that are not installed."""

    def __init__(self, modules: list[str]) -> None:
        self.modules = modules
        self.is_used = False

    def find_spec(self, name: str, *_: object) -> object:
        if name.partition(".")[0] not in self.modules:
            return None
        return sys.modules["_frozen_importlib"].ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: Any) -> StandIn:
        self.is_used = True
        return StandIn(spec.name)

    def exec_module(self, _: object) -> None:
        pass


class DeviceWatch:
    """In place of os.stat. w1thermsensor looks for its hardware, and then refuses in its own words."""

    def __init__(self) -> None:
        self.stat: Any = os.stat
        self.has_missed = False
        for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            able.add(self)
        os.stat = self

    def __call__(self, path: object, **options: object) -> Any:
        try:
            return self.stat(path, **options)
        except FileNotFoundError:
            self.has_missed |= str(path).startswith(("/dev/", "/sys/"))
            raise


class Probe:
    def __init__(self, marker: str, folder: str, stand_ins: StandInFinder) -> None:
        self.marker = marker
        self.folder = folder
        self.stand_ins = stand_ins
        self.output = os.dup(1)
        self.started_extensions: list[str] = []
        self.failed_modules: list[str] = []
        self.devices = DeviceWatch()

    def say(self, event: str, **fields: object) -> None:
        words = [f"{key}={' '.join(str(value)[:1000].split())}" for key, value in fields.items() if value]
        line = "\t".join([self.marker, event, *words]).replace(f"{self.folder}/", "")
        os.write(self.output, f"\n{line}\n".encode(errors="replace"))

    def start(self, kind: str, subject: str) -> None:
        _signal.signal(_signal.SIGALRM, _signal.SIG_DFL)  # An earlier import may have set a handler.
        _signal.alarm(_SECONDS[kind])
        self.say("step", kind=kind, subject=subject)

    def link_in_child(self, paths: list[str]) -> None:
        """So the imports start from a clean interpreter. If the child dies, this process ends as it did."""
        if not (child := os.fork()):
            self.link(paths)
            os._exit(0)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            os._exit(status if status > 0 else 128 - status)

    def link(self, paths: list[str]) -> None:
        """One library may rely on another's being loaded first, so go round until no more succeed."""
        dlopen = __import__("_ctypes").dlopen
        while paths:
            failed = []
            for path in paths:
                self.start("link", path)
                try:
                    dlopen(f"{self.folder}/{path}", os.RTLD_NOW | os.RTLD_GLOBAL)
                    self.say("loaded")
                except OSError as error:
                    self.say("raised", message=error)
                    failed.append(path)
            paths = failed if failed != paths else []

    def trace(self, path: str) -> None:
        """Have the loader resolve a program's libraries and symbols, without running the program."""
        import subprocess

        self.start("program", path)
        variables = os.environ | dict.fromkeys(("LD_TRACE_LOADED_OBJECTS", "LD_BIND_NOW", "LD_WARN"), "1")
        try:
            traced = subprocess.run([f"{self.folder}/{path}"], env=variables, capture_output=True)
            lines = (traced.stdout + traced.stderr).decode(errors="replace").splitlines()
            complaints = [line for line in lines if any(words in line for words in _LOADER_COMPLAINTS)]
        except OSError as error:
            complaints = [str(error)]
        message = "".join(complaints[:1]).replace(" => not found", ": cannot open shared object file")
        self.say("raised" if complaints else "loaded", message=message)

    def load(self, kind: str, subject: str) -> None:
        module, _, function = subject.partition(":")
        self.start(kind, subject)
        self.devices.has_missed = False
        sys.last_value = None
        if module.startswith(tuple(f"{package}." for package in self.failed_modules)):
            self.say("inside-failure")
            return
        try:
            found = import_object(module, function)
            if kind == "start":
                show_help(found)
        except BaseException as error:
            if kind == "extension" and self.is_imported_another_way(module, error):
                self.say("loaded")
                return
            if not function:
                self.failed_modules.append(module)
            fields = describe(error)
            if fields["is_deliberate"] and self.devices.has_missed and not fields.get("resource"):
                fields["resource"] = "?"
            self.say("raised", beside_stand_ins=self.stand_ins.is_used, **fields)
        else:
            self.say("loaded")

    def is_imported_another_way(self, extension: str, error: BaseException) -> bool:
        """Its package may load it under another name, or enter an import cycle with it at another module."""
        stem = f"{self.folder}/{extension.replace('.', '/')}."
        is_in_cycle = f"partially initialized module '{extension}'" in words_of(error)
        return is_in_cycle or any(path.startswith(stem) for path in self.started_extensions)

    def watch_extensions(self) -> None:
        loader = sys.modules["_frozen_importlib_external"].ExtensionFileLoader

        def watched(instance: Any, module: object, start: Any = loader.exec_module) -> None:
            start(instance, module)
            self.started_extensions.append(instance.path)

        loader.exec_module = watched

    def watch_searches(self) -> None:
        """The loader's debugging output shows neither what ldconfig or PATH was asked, nor who asked."""
        import ctypes.util
        import shutil

        def find_library(name: str, find: Any = ctypes.util.find_library) -> Any:
            if not (found := find(name)):
                self.say("library", name=f"lib{name}.so.*", asker=asking_file())
            return found

        load = vars(ctypes)["_dlopen"]

        def dlopen(name: object, *mode: int) -> object:
            try:
                return load(name, *mode)
            except OSError:
                self.say("library", name=name, asker=asking_file())
                raise

        def which(cmd: str, *arguments: object, find: Any = shutil.which, **options: object) -> Any:
            if not (found := find(cmd, *arguments, **options)):
                self.say("program", name=cmd)
            return found

        ctypes.util.find_library = find_library
        vars(ctypes)["_dlopen"] = dlopen
        vars(shutil)["which"] = which


def import_object(module: str, attributes: str) -> Any:
    __import__(module)
    found: Any = sys.modules.get(module)
    for name in filter(None, attributes.split(".")):
        found = getattr(found, name)
    return found


def show_help(script: Any) -> None:
    sys.argv[1:] = ["--help"]
    try:
        script()
    except SystemExit as ending:
        if ending.code:
            raise


def asking_file() -> str:
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _GO_BETWEENS:
        frame = frame.f_back
    return frame.f_code.co_filename


def describe(error: BaseException) -> dict[str, object]:
    """The fields of an Observation."""
    trace = innermost(error)
    fields: dict[str, object] = {
        "exception": ",".join(each.__name__ for each in type(error).__mro__),
        "message": words_of(error),
        "culprit": trace and trace.tb_frame.f_code.co_filename,
        "is_deliberate": trace and is_at_raise(trace),
    }
    if isinstance(error, SyntaxError):
        fields["culprit"] = error.filename
    elif isinstance(error, ImportError) and "cannot import name" in str(error):
        fields["lacking_from"] = error.name
    elif isinstance(error, ImportError) and is_from_loader(error):
        return {**fields, "is_from_loader": True, "culprit": error.path}
    # Code often catches the telling exception, and raises one in its own words.
    # NumPy's import_array() prints it instead, which leaves it in sys.last_value.
    chain = [*causes(error), *causes(sys.last_value)]
    fields["missing_module"] = next(filter(None, map(missing_module, chain)), "")
    fields["resource"] = next(filter(None, map(refused_resource, chain)), "")
    return fields


def words_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_MAX_CAUSES):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def innermost(error: BaseException) -> TracebackType | None:
    """The deepest call that is neither the probe's nor the import system's."""
    trace, found = error.__traceback__, None
    while trace:
        frame = trace.tb_frame
        if frame.f_globals is not globals() and not frame.f_code.co_filename.startswith("<frozen importlib"):
            found = trace
        trace = trace.tb_next
    return found


def is_at_raise(trace: TracebackType) -> bool:
    instruction = trace.tb_frame.f_code.co_code[trace.tb_lasti :][:1]
    return instruction == bytes([__import__("opcode").opmap["RAISE_VARARGS"]])


def is_from_loader(error: ImportError) -> bool:
    return (error.path or "").endswith(".so") or "export function" in str(error)


def missing_module(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name:
        return error.name
    # Where a package's __init__.py says `from . import name` in vain, Python suspects a circular import.
    if isinstance(error, ImportError) and "partially initialized" in str(error):
        trace = innermost(error)
        if trace and trace.tb_frame.f_code.co_filename == error.path and error.path.endswith("/__init__.py"):
            return ".".join([str(error.name), str(error).split("'")[1]])
    return ""


def refused_resource(error: BaseException) -> str:
    if isinstance(error, OSError) and error.errno and error.errno not in _FAULTS_OF_THE_CALLER:
        return error.filename if isinstance(error.filename, str) else "?"
    trace = innermost(error)
    if isinstance(error, KeyError) and trace and trace.tb_frame.f_locals.get("self") is os.environ:
        return f"${error.args[0]}"
    return ""


def main(marker: str, folder: str, plan: str, seconds: str) -> None:
    deadline = time.monotonic() + float(seconds)
    os.environ.pop("LD_DEBUG", None)
    del sys.argv[1:]
    subjects: dict[str, list[str]] = {kind: [] for kind in (*_SECONDS, "stand-in", "watch")}
    with open(plan, encoding="utf-8") as file:  # noqa: PTH123
        for line in file:
            kind, _, subject = line.rstrip("\n").partition(" ")
            subjects[kind].append(subject)
    probe = Probe(marker, folder, StandInFinder(subjects["stand-in"]))
    if subjects["link"]:
        probe.link_in_child(subjects["link"])
    for path in subjects["program"]:
        probe.trace(path)
    probe.watch_extensions()
    if subjects["watch"]:
        probe.watch_searches()
    for subject in subjects["extension"]:
        probe.load("extension", subject)
    # Not before, so that a stand-in is never the reason for an extension's crash.
    sys.meta_path.append(probe.stand_ins)  # type: ignore[arg-type]
    for kind in ("import", "script", "explore", "start"):
        for subject in subjects[kind]:
            if kind == "explore" and time.monotonic() > deadline:
                probe.start(kind, subject)
                probe.say("not-reached")
            else:
                probe.load(kind, subject)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
