"""Runs inside the sandbox, under the target's Python: loads a wheel's binaries and says how each fared.

Arguments: a marker, the wheel's folder, the seconds allowed for one step, and a file of steps. Those are
`link:PATH`, `program:PATH` and `import:MODULE`. Each prints a line as it starts and one as it ends, so that a
step that kills the interpreter is known. Imports are few, since under emulation each one counts.
"""

import os
import sys

_signal = __import__("_signal")  # `signal` would bring `enum` along.
_LOADER_COMPLAINTS = ("undefined symbol", "not found")
_EXCUSED_SYSTEM_ERRORS = ("unreported exception", "without raising", "without setting")


class Probe:
    def __init__(self, marker: str, folder: str, seconds: int) -> None:
        self.marker = marker
        self.folder = folder
        self.seconds = seconds
        self.output = os.dup(1)

    def say(self, step: str, result: str, detail: str = "") -> None:
        _signal.alarm(self.seconds)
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

    def import_module(self, name: str) -> None:
        self.say(f"import:{name}", "started")
        try:
            __import__(name)
            self.say(f"import:{name}", "loaded")
        except BaseException as error:
            self.say(f"import:{name}", *self.judge(error))

    def judge(self, error: BaseException) -> tuple[str, str]:
        detail = f"{type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError):
            return "lacks", error.name or str(error)
        # The loader names the file and not the module that was imported from, unlike a failed `from` import.
        is_loaders = isinstance(error, ImportError) and (
            "export function" in str(error)
            or ((error.path or "").endswith(".so") and "cannot import" not in detail)
        )
        is_misbuilt = isinstance(error, SystemError) and not any(
            each in detail for each in _EXCUSED_SYSTEM_ERRORS
        )
        is_outdated = isinstance(error, SyntaxError) or (
            isinstance(error, ImportError) and error.name in sys.stdlib_module_names
        )
        if is_loaders or is_misbuilt or is_outdated:
            return "broken", detail
        cause = error.__cause__ or error.__context__
        if cause and (verdict := self.judge(cause))[0] == "lacks":
            return verdict
        return "objects", detail


def main(marker: str, folder: str, seconds: str, plan: str) -> None:
    probe = Probe(marker, folder, int(seconds))
    subjects: dict[str, list[str]] = {"link": [], "program": [], "import": []}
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
    sys.path.append(folder)
    del sys.argv[1:]
    for name in subjects["import"]:
        probe.import_module(name)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
