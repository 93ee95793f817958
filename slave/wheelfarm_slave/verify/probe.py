"""Runs inside the sandbox, under the target's Python: loads a wheel's parts and says how each fared.

Arguments: a marker, the wheel's folder, a file of steps, and switches. A step is `link:PATH`, `program:PATH`,
`extension:MODULE` or `import:MODULE`. Each prints a line as it starts and one as it ends, so that a step that
kills the interpreter is known. The switch `watch` reports the libraries that ctypes misses, with the file
that asked for each, and `stand-ins` lets an import go on past a dependency that is not installed.
The probe's own imports are few, since under emulation each one counts.
"""

from __future__ import annotations

import os
import sys

_signal = __import__("_signal")  # `signal` would bring `enum` along.
_LOADER_COMPLAINTS = ("undefined symbol", "not found")
_EXCUSED_SYSTEM_ERRORS = ("unreported exception", "without raising", "without setting")
_SECONDS = {"link": 120, "program": 120, "extension": 120, "import": 30}
_GO_BETWEENS = ("__main__", "ctypes", "cffi")
_MAX_STAND_INS = 20


class StandIn(type(sys)):  # type: ignore[misc]
    """A module, and anything in it. It does nothing, except that it opens libraries as cffi does."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        return StandIn(name)

    def __call__(self, *arguments: object, **_: object) -> object:
        if self.__name__ == "dlopen" and arguments and isinstance(name := arguments[0], str):
            found = name if ".so" in name else sys.modules["ctypes.util"].find_library(name)
            __import__("_ctypes").dlopen(found or name, os.RTLD_LAZY)
        return StandIn("result")

    def __mro_entries__(self, _: object) -> tuple[type, ...]:
        return (type("Base", (), {}),)


class Probe:
    def __init__(self, marker: str, folder: str, has_stand_ins: bool) -> None:
        self.marker = marker
        self.folder = folder
        self.has_stand_ins = has_stand_ins
        self.output = os.dup(1)
        self.started_extensions: list[str] = []

    def say(self, step: str, result: str, detail: str = "") -> None:
        if seconds := _SECONDS.get(step.partition(":")[0]):
            _signal.alarm(seconds)
        line = "\t".join([self.marker, step, result, " ".join(detail[:1000].split())])
        os.write(self.output, f"\n{line}\n".encode(errors="replace"))

    def link(self, paths: list[str]) -> None:
        """One library may rely on another's being loaded first, so go round until no more succeed."""
        dlopen = __import__("_ctypes").dlopen
        while paths:
            failed = []
            for path in paths:
                self.say(f"link:{path}", "started")
                try:
                    dlopen(f"{self.folder}/{path}", os.RTLD_NOW | os.RTLD_GLOBAL)
                    self.say(f"link:{path}", "loaded")
                except OSError as error:
                    self.say(f"link:{path}", "broken", str(error))
                    failed.append(path)
            paths = failed if failed != paths else []

    def trace(self, path: str) -> None:
        """Have the loader resolve a program's libraries and symbols, without running the program."""
        import subprocess

        self.say(f"program:{path}", "started")
        variables = dict.fromkeys(("LD_TRACE_LOADED_OBJECTS", "LD_BIND_NOW", "LD_WARN"), "1")
        try:
            traced = subprocess.run(
                [f"{self.folder}/{path}"], env=os.environ | variables, capture_output=True
            )
            lines = (traced.stdout + traced.stderr).decode(errors="replace").splitlines()
            complaints = [line for line in lines if any(words in line for words in _LOADER_COMPLAINTS)]
        except OSError as error:
            complaints = [str(error)]
        detail = "".join(complaints[:1]).replace(" => not found", ": cannot open shared object file")
        self.say(f"program:{path}", "broken" if complaints else "loaded", detail)

    def watch_ctypes(self) -> None:
        """The loader's debugging output shows neither what ldconfig was asked, nor who asked."""
        import ctypes.util

        def find_library(name: str, find: object = ctypes.util.find_library) -> str | None:
            found: str | None = find(name)  # type: ignore[operator]
            if not found:
                self.say_missed(f"lib{name}.so.*")
            return found

        def dlopen(name: object, *mode: int, load: object = vars(ctypes)["_dlopen"]) -> object:
            try:
                return load(name, *mode)  # type: ignore[operator]
            except OSError:
                self.say_missed(str(name))
                raise

        ctypes.util.find_library = find_library
        vars(ctypes)["_dlopen"] = dlopen

    def say_missed(self, library: str) -> None:
        frame = sys._getframe()
        while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _GO_BETWEENS:
            frame = frame.f_back
        self.say("library", library, frame.f_code.co_filename.removeprefix(f"{self.folder}/"))

    def watch_extensions(self) -> None:
        loader = sys.modules["_frozen_importlib_external"].ExtensionFileLoader

        def watched(instance: object, module: object, start: object = loader.exec_module) -> None:
            start(instance, module)  # type: ignore[operator]
            self.started_extensions.append(vars(instance)["path"])

        loader.exec_module = watched

    def is_imported_another_way(self, extension: str, detail: str) -> bool:
        """Its package may load it under another name, or enter an import cycle with it at another module."""
        stem = f"{self.folder}/{extension.replace('.', '/')}."
        is_in_cycle = f"partially initialized module '{extension}'" in detail
        return is_in_cycle or any(path.startswith(stem) for path in self.started_extensions)

    def import_module(self, kind: str, name: str) -> None:
        self.say(f"{kind}:{name}", "started")
        for _ in range(_MAX_STAND_INS):
            try:
                __import__(name)
                result, detail = "loaded", ""
            except BaseException as error:
                result, detail = self.judge(error)
            is_foreign = result == "lacks" and detail.partition(".")[0] != name.partition(".")[0]
            if not (is_foreign and self.has_stand_ins and kind == "import") or detail in sys.modules:
                break
            sys.modules[detail] = StandIn(detail)
            sys.modules[detail].__path__ = []
        if kind == "extension" and result == "objects" and self.is_imported_another_way(name, detail):
            result, detail = "loaded", ""
        self.say(f"{kind}:{name}", result, detail)

    def judge(self, error: BaseException) -> tuple[str, str]:
        detail = f"{type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError):
            return "lacks", error.name or str(error)
        if isinstance(error, ImportError) and (submodule := missing_submodule(error)):
            return "lacks", submodule
        # The loader names the file and not the module that was imported from, unlike a failed `from` import.
        is_loaders = isinstance(error, ImportError) and (
            "export function" in str(error)
            or ((error.path or "").endswith(".so") and "cannot import" not in detail)
        )
        is_misbuilt = isinstance(error, SystemError) and not any(
            each in detail for each in _EXCUSED_SYSTEM_ERRORS
        )
        is_outdated = isinstance(error, SyntaxError) or (
            isinstance(error, ImportError) and is_from_standard_library(error)
        )
        if is_loaders or is_misbuilt or is_outdated:
            return "broken", detail
        cause = error.__cause__ or error.__context__
        if cause and (verdict := self.judge(cause))[0] == "lacks":
            return verdict
        return "objects", detail


def is_from_standard_library(error: ImportError) -> bool:
    """Python 3.9 has no list of its own modules."""
    library = os.__file__.rpartition("/")[0]
    places = (f"{library}/{error.name}.py", f"{library}/{error.name}/", f"{library}/lib-dynload/")
    return error.name in sys.builtin_module_names or (error.path or "").startswith(places)


def missing_submodule(error: ImportError) -> str | None:
    """Where a package's __init__.py says `from . import name` in vain, Python suspects a circular import."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    is_in_package = trace and trace.tb_frame.f_code.co_filename == error.path
    if is_in_package and "partially initialized" in str(error) and str(error.path).endswith("/__init__.py"):
        return ".".join([str(error.name), str(error).split("'")[1]])
    return None


def main(marker: str, folder: str, plan: str, *switches: str) -> None:
    probe = Probe(marker, folder, "stand-ins" in switches)
    os.environ.pop("LD_DEBUG", None)
    subjects: dict[str, list[str]] = {kind: [] for kind in _SECONDS}
    with open(plan, encoding="utf-8") as file:  # noqa: PTH123
        steps = file.read().split("\n")
    for step in steps:
        kind, _, subject = step.partition(":")
        subjects[kind].append(subject)
    # Linking happens in a child, so that the imports start from a clean interpreter.
    if not (child := os.fork()):
        probe.link(subjects["link"])
        os._exit(0)
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        os._exit(status if status > 0 else 128 - status)
    for path in subjects["program"]:
        probe.trace(path)
    del sys.argv[1:]
    probe.watch_extensions()
    if switches:
        probe.watch_ctypes()
    for kind in ("extension", "import"):
        for name in subjects[kind]:
            probe.import_module(kind, name)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
