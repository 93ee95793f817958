"""Applying a recipe's patches. They make a new sdist, so that all that reads one sees them."""

import re
import stat
from collections.abc import Callable, Sequence
from pathlib import Path

from wheelfarm_common.model.recipes import Patch
from wheelfarm_common.model.text import one_line
from wheelfarm_slave.building.errors import BuildError
from wheelfarm_slave.building.source import Source
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.host_programs import remove_tree
from wheelfarm_slave.sandbox.isolation import Mount
from wheelfarm_slave.sandbox.limits import SandboxLimits
from wheelfarm_slave.sandbox.runner import capture

_PROGRAM = Mount(Path(__file__).with_name("inside") / "patch_sdist.py", "/opt/patch_sdist.py")
_COMPLAINT = re.compile(r"FAILED|can't find file|No file to patch|Reversed|\*\*\*\*|malformed")


class PatchError(BuildError):
    """A patch that does not fit the sdist."""


def patch_sdist(
    source: Source, patches: Sequence[Patch], roots: Roots, limits: SandboxLimits, note: Callable[[str], None]
) -> Path:
    """Replace the sdist's file by a patched one, in the same folder. None of the project's code runs."""
    workspace = source.path.parent.parent
    given, work = workspace / "patches", workspace / "patching"
    given.mkdir()
    work.mkdir()
    names = [f"{number}-{Path(patch.name).name[:100]}" for number, patch in enumerate(patches)]
    for name, patch in zip(names, patches, strict=True):
        (given / name).write_text(patch.text, encoding="utf-8")
    arguments = [f"/sdist/{source.path.name}", source.top, str(source.modified)]
    ended, output = capture(
        roots.plain.runtime(["patch", "bzip2", "xz-utils"]),
        ["/usr/bin/python3", "-I", _PROGRAM.destination, *arguments, *(f"/patches/{name}" for name in names)],
        mounts=[
            _PROGRAM,
            Mount(source.path.parent, "/sdist"),
            Mount(given, "/patches"),
            Mount(work, "/mnt", True),
        ],
        directory="/mnt",
        limits=limits,
        scratch=workspace,
    )
    lines = [one_line(line) for line in output.splitlines()[-200:]]
    note("\n".join(lines))
    patched = work / "patched.tar"
    if ended.exit_status or ended.exceeded or not stat.S_ISREG(patched.lstat().st_mode):
        applied = [line.removeprefix("applying ") for line in lines if line.startswith("applying ")]
        why = next(filter(_COMPLAINT.search, lines), lines[-1] if lines else f"limit of {ended.exceeded}")
        raise PatchError(
            f"The recipe's patch {applied[-1] if applied else patches[0].name} does not apply: {why}",
            "Make it against this release, with paths like a/setup.py, or limit it with `versions`.",
        )
    source.path.unlink()
    stem = re.sub(r"\.(?:zip|tar(?:\.\w+)?)$", "", source.path.name)
    patched = patched.rename(source.path.with_name(f"{stem}.tar"))
    remove_tree(work)
    return patched
