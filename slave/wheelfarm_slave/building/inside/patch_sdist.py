"""Unpack an sdist, apply patches, and pack it again. Usage: patch_sdist.py SDIST TOP MODIFIED PATCH...

It runs in the sandbox, in an empty folder, and leaves patched.tar there.
"""

import os
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

PATCH = ["patch", "-p1", "--batch", "--forward", "--no-backup-if-mismatch", "--binary"]


def unpack(sdist: str, folder: Path) -> None:
    folder.mkdir()
    if not sdist.endswith(".zip"):
        subprocess.run(["tar", "-xf", sdist, "--no-same-owner", "-C", folder], check=True)
        subprocess.run(["chmod", "-R", "u+rwX", folder], check=True)
        return
    with zipfile.ZipFile(sdist) as archive:
        for member in archive.infolist():
            path = Path(archive.extract(member, folder))
            path.chmod(0o755 if member.is_dir() or member.external_attr >> 16 & 0o111 else 0o644)


def apply(patch: Path, source: Path) -> None:
    """A patch arrives with plain newlines, and the files that it changes may have those of Windows."""
    plain = patch.read_bytes()
    windows = re.sub(rb"(?m)^(?!--- |\+\+\+ )([-+ ].*|)\n", rb"\1\r\n", plain)
    for text in (plain, windows):
        if not subprocess.run([*PATCH, "--dry-run"], input=text, cwd=source, capture_output=True).returncode:
            break
    else:
        text = plain
    print(f"applying {patch.name.partition('-')[2]}", flush=True)
    if subprocess.run(PATCH, input=text, cwd=source).returncode:
        sys.exit(1)


def main(sdist: str, top: str, modified: str, *patches: str) -> None:
    folder = Path("unpacked")
    unpack(sdist, folder)
    for patch in patches:
        apply(Path(patch), folder / top)

    def dated(member: tarfile.TarInfo) -> tarfile.TarInfo:
        # A changed file is the newest, so that what is generated from it is made again.
        member.mtime = min(int(member.mtime), int(modified) + 1)
        return member

    with tarfile.open("patched.tar", "w") as archive:
        for name in sorted(os.listdir(folder)):  # noqa: PTH208
            archive.add(folder / name, name, filter=dated)


if __name__ == "__main__":
    main(*sys.argv[1:])
