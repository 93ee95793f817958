"""An unpacked image's files, made harmless before anything reads them.

Every link becomes relative and stays inside the image, so neither the master nor a slave can be led to its
own files. Devices, pipes and set-user-id bits go.
"""

import hashlib
import os
import posixpath
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path

from wheelfarm_common.model.targets import Tarball

# A root's other layers have these as links into /usr, which would hide an older image's own folders.
_MERGED_FOLDERS = ("bin", "lib", "lib64", "sbin")


def move_harmless_files(unpacked: Path, system: Path) -> None:
    links = {f"/{name}": f"/usr/{name}" for name in _MERGED_FOLDERS}
    for folder in links.values():
        (system / folder[1:]).mkdir(parents=True)
    for path, mode in _walk(unpacked):
        name = f"/{path.relative_to(unpacked)}"
        place = system / _merged(name)[1:]
        if stat.S_ISDIR(mode):
            place.mkdir(0o755, exist_ok=True)
        elif stat.S_ISREG(mode):
            path.rename(place).chmod(0o755 if mode & 0o111 else 0o644)
        elif stat.S_ISLNK(mode):
            # From the top, `..` leads to the top again.
            destination = posixpath.normpath(posixpath.join(posixpath.dirname(name), path.readlink()))
            links.setdefault(_merged(name), _merged(destination))
    # Links come last and replace nothing, so each lies in a real folder, from which its `..` are counted.
    for name, destination in links.items():
        if name != destination and not os.path.lexists(system / name[1:]):
            (system / name[1:]).symlink_to(posixpath.relpath(destination, posixpath.dirname(name)))


def _walk(folder: Path) -> Iterator[tuple[Path, int]]:
    """Each folder comes before its content. No link is followed."""
    folder.chmod(0o700)
    for path in sorted(folder.iterdir()):
        mode = path.lstat().st_mode
        yield path, mode
        if stat.S_ISDIR(mode):
            yield from _walk(path)


def _merged(path: str) -> str:
    path = "/" + path.lstrip("/")
    return f"/usr{path}" if path.split("/")[1] in _MERGED_FOLDERS else path


def pack(system: Path, path: Path) -> Tarball:
    def unowned(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        # Python checks its byte code against a file's date. Those of the others are only today's.
        member.mtime = int(member.mtime) if member.isreg() or member.islnk() else 0
        return member

    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(system, ".", filter=unowned)
    with path.open("rb") as file:
        os.fsync(file.fileno())
        return Tarball(str(path), hashlib.file_digest(file, "sha256").hexdigest(), file.tell())
