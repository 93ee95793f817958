#!/opt/native/bin/python3 -IS
"""Stands for rustc: this machine's compiler, with the target's standard library.

It names the target as its machine, so build scripts are compiled for the target and run as the target. Only a
procedural macro must be this machine's code, since rustc loads it.

With a `--target`, cargo resolves the libraries of macros and build scripts apart from the project's own. It
is told to resolve those for this machine, where sha2, for one, has further dependencies. A library that is
needed on the other machine too is compiled a second time, from cargo's command.
"""

from __future__ import annotations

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
# What concerns the target's processor or linker.
_NOT_FOR_THIS_MACHINE = ("-Clink", "-Ctarget-", "-Cprefer-dynamic", "--target=")
_FOR_CARGO = ("--emit", "--error-format", "--json", "--out-dir", "-Cincremental")
_AGAIN = "other-machine"
"""A folder beside each library, with its command and its second build."""


def main(given: list[str]) -> None:
    words = set(given)
    if {"-vV", "-Vv"} & words or ({"--version", "-V"} & words and {"--verbose", "-v"} & words):
        sys.stdout.write(_VERSION)
        return
    if any(word.endswith(("host-tuple", "target-cpu=native")) for word in given):
        os.execv(_EMULATED, ["/usr/bin/rustc", *given])
    arguments = _joined(_expanded(given))
    is_native = _is_for_this_machine(arguments)
    if _is_cargos_library(arguments):
        _keep_command(arguments, is_native)
    os.execv(_NATIVE, _command(arguments, is_native))


def _is_for_this_machine(arguments: list[str]) -> bool:
    if _values(arguments, "--crate-type=") == ["proc-macro"]:
        return True
    is_apart = "CARGO_BUILD_TARGET" in os.environ and not _values(arguments, "--target=")
    # cargo learns what to resolve for by asking about a crate of this name.
    return is_apart and ("--crate-name=___" in arguments or _is_cargos_library(arguments))


def _is_cargos_library(arguments: list[str]) -> bool:
    """A build script's own probes have no extra filename."""
    is_library = not {"lib", "rlib"}.isdisjoint(_values(arguments, "--crate-type="))
    return is_library and all(_values(arguments, option) for option in ("--out-dir=", "-Cextra-filename="))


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


def _keep_command(arguments: list[str], is_native: bool) -> None:
    name = "".join(["lib", *_values(arguments, "--crate-name="), *_values(arguments, "-Cextra-filename=")])
    folder = Path(_values(arguments, "--out-dir=")[0], _AGAIN)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.rlib").unlink(missing_ok=True)
    record = [is_native, arguments, str(Path.cwd()), dict(os.environ)]
    (folder / f"{name}.json").write_text(json.dumps(record))


def _command(arguments: list[str], is_native: bool) -> list[str]:
    """The command for one of the two machines, in which each library is its build for that machine."""
    fitted = _with_libraries_for(arguments, is_native)
    fitted += [f"-Ldependency={folder}/{_AGAIN}" for folder in _values(arguments, "-Ldependency=")]
    if is_native:
        kept = [word for word in fitted if not word.startswith(_NOT_FOR_THIS_MACHINE)]
        linking = [f"-Clinker={_SYSROOT}/bin/ld", "-Clinker-flavor=ld", f"-Lnative={_SYSROOT}/link"]
        return ["rustc", *kept, f"--sysroot={_SYSROOT}", *linking]
    target = [] if _values(arguments, "--target=") else [f"--target={_TARGET}"]
    sysroot = [] if _values(arguments, "--sysroot") else ["--sysroot=/usr"]
    return ["rustc", *fitted, *target, *sysroot]


def _with_libraries_for(arguments: list[str], is_native: bool) -> list[str]:
    misfits = [word for word in arguments if _is_built_for_other_machine(word, is_native)]
    if not misfits:
        return list(arguments)
    from concurrent.futures import ThreadPoolExecutor  # Most runs need no such imports, which take a while.

    with ThreadPoolExecutor(int(os.environ.get("CARGO_BUILD_JOBS", "1"))) as pool:
        replacements = [word for word in pool.map(_compile_again, misfits) if word]
    return [word for word in arguments if word not in misfits] + replacements


def _record_of(extern: str) -> Path:
    library = Path(extern.rpartition("=")[2])
    return library.parent / _AGAIN / f"{library.stem}.json"


def _is_built_for_other_machine(word: str, is_native: bool) -> bool:
    if not word.startswith("--extern=") or not _record_of(word).exists():
        return False
    return bool(json.loads(_record_of(word).read_text())[0] != is_native)


def _compile_again(extern: str) -> str | None:
    """None for a library that does not compile there, such as cpufeatures on ARMv7, which nothing uses."""
    import subprocess

    library = _record_of(extern).with_suffix(".rlib")
    with _record_of(extern).open() as record:
        # Two commands may need it at the same moment.
        fcntl.flock(record, fcntl.LOCK_EX)
        if not library.exists():
            was_native, arguments, directory, environment = json.load(record)
            command = _command(
                [word for word in arguments if not word.startswith(_FOR_CARGO)], not was_native
            )
            command += ["--emit=link", f"--out-dir={library.parent}"]
            environment.pop("CARGO_MAKEFLAGS", None)
            subprocess.run(command, executable=_NATIVE, cwd=directory, env=environment, capture_output=True)
    return f"{extern.rpartition('=')[0]}={library}" if library.exists() else None


if __name__ == "__main__":
    main(sys.argv[1:])
