"""Making a wheel's binaries find the libraries inside it.

auditwheel does this only by manylinux's rules, which leave out ARMv6 and keep libraries such as GLib outside
the wheel. The rewriting itself is patchelf's, which runs in the sandbox.
"""

import os
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path, PurePosixPath

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.text import one_line
from wheelfarm_common.wheels.archive import open_wheel, refusal
from wheelfarm_common.wheels.survey import installed_path
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.limits import LimitError, SandboxLimits
from wheelfarm_slave.sandbox.runner import capture
from wheelfarm_slave.wheel_edit.binaries import (
    Binary,
)
from wheelfarm_slave.wheel_edit.bundling import Bundle
from wheelfarm_slave.wheel_edit.retagging import rewrite

_TEMPORARY_FOLDERS = ("/build", "/tmp", "/opt/environment")


@frozen
class Edit:
    """What patchelf is to change in one binary."""

    run_path: tuple[str, ...]
    renamed: dict[str, str] = field(default_factory=dict)
    """New names for the libraries that it needs."""
    soname: str | None = None


def relink(
    wheel: Path, folder: Path, binaries: Sequence[Binary], bundle: Bundle, roots: Roots, limits: SandboxLimits
) -> list[PurePosixPath]:
    """Make the binaries find every library of the wheel, and add the bundle to it.

    `folder` is the unpacked wheel, with the bundle's files. Returns the binaries that were changed.
    """
    edits = plan_edits([*binaries, *bundle.binaries])
    for copy in bundle.binaries:
        edits[copy.path] = replace(edits.get(copy.path, Edit(())), soname=copy.path.name)
    if edits:
        _apply_edits(edits, folder, roots, limits, scratch=wheel.parent)
        with open_wheel(wheel) as archive:
            members = {installed_path(name): name for name in archive.files}
        rewrite(wheel, {members.get(path, str(path)): folder / path for path in (*edits, *bundle.licences)})
    return list(edits)


def plan_edits(binaries: Sequence[Binary]) -> dict[PurePosixPath, Edit]:
    """For each binary that would miss a library of the wheel: a run path relative to itself."""
    placed = [binary for binary in binaries if binary.is_relocatable]
    edits = {}
    for binary in placed:
        run_path = [folder for folder in binary.run_path if folder.startswith(("/", "$"))]
        run_path = [folder for folder in run_path if not folder.startswith(_TEMPORARY_FOLDERS)]
        kept, renamed = len(run_path), dict[str, str]()
        for name in binary.needed:
            short = PurePosixPath(name).name
            copies = [
                each.path for each in placed if each != binary and short in (each.path.name, each.soname)
            ]
            if name.startswith(("$", "/usr/", "/lib/")) or not copies:
                continue
            folders = {_from(binary, copy.parent): copy for copy in copies}
            reached = {_followed(binary, folder) for folder in run_path}
            known = [folder for folder in folders if _followed(binary, folder) in reached]
            folder = min(known or folders, key=lambda each: (folders[each].name != name, len(each)))
            run_path += [] if known else [folder]
            renamed |= {name: folders[folder].name} if folders[folder].name != name else {}
        if renamed or len(run_path) > kept:
            edits[binary.path] = Edit(tuple(run_path), renamed)
    return edits


def _from(binary: Binary, folder: PurePosixPath) -> str:
    relative = os.path.relpath(f"/{folder}", f"/{binary.path.parent}")
    return "$ORIGIN" if relative == "." else f"$ORIGIN/{relative}"


def _followed(binary: Binary, folder: str) -> str:
    origin = f"/site/{binary.path.parent}"
    return os.path.normpath(folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin))


def _apply_edits(
    edits: Mapping[PurePosixPath, Edit], folder: Path, roots: Roots, limits: SandboxLimits, scratch: Path
) -> None:
    """patchelf reads the binaries of any machine, so the one for this machine serves."""
    # It aligns a segment that it adds to the page size, and a Pi 5 has pages of 16 KiB.
    patchelf, lines = "patchelf --page-size 65536", ["set -e"]
    for path, edit in edits.items():
        # Some versions of patchelf spoil a file when they make several changes in one run.
        changes = [["--replace-needed", old, new] for old, new in edit.renamed.items()]
        changes += [["--set-soname", edit.soname]] if edit.soname else []
        changes += [["--set-rpath", ":".join(edit.run_path)]] if edit.run_path else []
        lines += [f"{patchelf} {shlex.join([*change, f'./{path}'])}" for change in changes]
    with tempfile.NamedTemporaryFile("w", dir=scratch, encoding="utf-8") as script:
        print("\n".join(lines), file=script, flush=True)
        ended, output = capture(
            (roots.twin or roots).runtime(["patchelf"]),
            ["sh", "/opt/edits"],
            mounts=[Mount(folder, "/mnt", writable=True), Mount(Path(script.name), "/opt/edits")],
            directory="/mnt",
            limits=limits,
            scratch=scratch,
        )
    if ended.exceeded:
        raise LimitError(ended.exceeded)
    # A binary that took patchelf over could have left links, which the slave would follow on the host.
    if ended.exit_status or any(path.is_symlink() for path in folder.rglob("*")):
        raise refusal(f"patchelf could not set the run paths of the wheel's binaries: {one_line(output)}")
