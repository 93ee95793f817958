#!/opt/native/bin/python3 -IS
"""Stands for rustc: this machine's compiler, with the target's standard library.

To cargo it is the target's own rustc, so cargo gives the commands of an emulated build, and build scripts are
compiled for the target and run as the target. Only a procedural macro must be this machine's code, since
rustc loads it. So each library's command is kept, and those that a macro needs are compiled a second time.
"""

import fcntl
import json
import os
import sys
from pathlib import Path

_NATIVE = "@NATIVE@"
_EMULATED = "@EMULATED@"
_TARGET = "@TARGET@"
_SYSROOT = "@SYSROOT@"
_VERSION = """@VERSION@"""
_OPTIONS_WITH_VALUES = ("-C", "-L", "--crate-name", "--crate-type", "--extern", "--out-dir", "--target")
# What concerns the target's processor or linker, or cargo's reading of the output.
_NOT_FOR_THIS_MACHINE = ("-Clink", "-Ctarget-", "-Cincremental", "-Cprefer-dynamic", "--target=")
_REPORTING = ("--emit", "--error-format", "--json", "--out-dir")


def main(given: list[str]) -> None:
    words = set(given)
    if {"-vV", "-Vv"} & words or ({"--version", "-V"} & words and {"--verbose", "-v"} & words):
        sys.stdout.write(_VERSION)
        return
    if any(word.endswith(("host-tuple", "target-cpu=native")) for word in given):
        os.execv(_EMULATED, ["/usr/bin/rustc", *given])
    arguments = _joined(_expanded(given))
    kinds, folder = _values(arguments, "--crate-type="), _values(arguments, "--out-dir=")
    if kinds == ["proc-macro"] and folder:
        os.execv(_NATIVE, _for_this_machine(arguments, Path(folder[0], "for-macros")))
    if {"lib", "rlib"} & set(kinds) and folder and _values(arguments, "-Cextra-filename="):
        _keep_command(arguments, Path(folder[0], "for-macros"))
    target = [] if _values(arguments, "--target=") else [f"--target={_TARGET}"]
    sysroot = [] if _values(arguments, "--sysroot") else ["--sysroot=/usr"]
    os.execv(_NATIVE, ["rustc", *given, *target, *sysroot])


def _expanded(given: list[str]) -> list[str]:
    """cargo puts a very long command line into a file."""
    return [
        word
        for each in given
        for word in (Path(each[1:]).read_text().splitlines() if each[:1] == "@" else [each])
    ]


def _joined(words: list[str]) -> list[str]:
    """Each option that is looked at here as one word with its value."""
    joined, rest = [], iter(words)
    for word in rest:
        separator = "=" if word.startswith("--") else ""
        joined.append(word + separator + next(rest, "") if word in _OPTIONS_WITH_VALUES else word)
    return joined


def _values(arguments: list[str], prefix: str) -> list[str]:
    return [word.removeprefix(prefix) for word in arguments if word.startswith(prefix)]


def _keep_command(arguments: list[str], folder: Path) -> None:
    name = "".join(["lib", *_values(arguments, "--crate-name="), *_values(arguments, "-Cextra-filename=")])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.rlib").unlink(missing_ok=True)
    (folder / f"{name}.json").write_text(json.dumps([arguments, str(Path.cwd()), dict(os.environ)]))


def _for_this_machine(arguments: list[str], folder: Path) -> list[str]:
    """The command with each library that it uses replaced by its build for this machine."""
    from concurrent.futures import ThreadPoolExecutor  # Most runs need no such imports, which take a while.

    def replaced(word: str) -> str:
        name, _, library = word.rpartition("=")
        is_library = word.startswith("--extern=") and library.endswith((".rlib", ".rmeta"))
        return f"{name}={_compile_again(Path(library).stem, folder)}" if is_library else word

    with ThreadPoolExecutor(int(os.environ.get("CARGO_BUILD_JOBS", "1"))) as pool:
        kept = list(
            pool.map(replaced, (word for word in arguments if not word.startswith(_NOT_FOR_THIS_MACHINE)))
        )
    linking = [f"-Clinker={_SYSROOT}/bin/ld", "-Clinker-flavor=ld", f"-Lnative={_SYSROOT}/link"]
    return ["rustc", f"-Ldependency={folder}", *kept, f"--sysroot={_SYSROOT}", *linking]


def _compile_again(name: str, folder: Path) -> Path:
    import subprocess

    library = folder / f"{name}.rlib"
    with (folder / f"{name}.json").open() as record:
        # Two macros may need it at the same moment.
        fcntl.flock(record, fcntl.LOCK_EX)
        if not library.exists():
            arguments, directory, environment = json.load(record)
            command = _for_this_machine(
                [word for word in arguments if not word.startswith(_REPORTING)], folder
            )
            environment.pop("CARGO_MAKEFLAGS", None)
            command += ["--emit=link", f"--out-dir={folder}", "-Awarnings"]
            subprocess.run(command, executable=_NATIVE, cwd=directory, env=environment, check=True)
    return library


if __name__ == "__main__":
    main(sys.argv[1:])
