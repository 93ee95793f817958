"""Choosing the files of a folder's snapshot, and packing them so that the same files give the same bytes."""

import contextlib
import gzip
import hashlib
import os
import stat
import tarfile
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, cast

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.text import size
from wheelfarm_master.own_sources import git

MAX_SNAPSHOT_BYTES = 512 * 2**20
MAX_SNAPSHOT_FILES = 100_000
LOCK_HEADING = "# Written by `wheelfarm build --lock`."
"""How a lock file starts. It may hold the hash of the folder's own wheel, so it is no part of the source."""

# What earlier builds on this machine leave behind. A file that git tracks is taken whatever its name.
_LEFTOVERS = (
    *("__pycache__/", "*.egg-info/", ".eggs/", ".tox/", ".nox/", ".*_cache/", ".hg/", ".svn/", "*.whl"),
    *("**/build/lib/", "**/build/lib.*/", "**/build/temp.*/", "**/build/bdist.*/", "**/dist/*.tar.gz"),
)
_TOP = "source"
_FILE_TIME = 1_577_836_800  # 2020. A real time would make a new checkout look changed.
_FOLDERS_NAMED = 5


@dataclass
class Selection:
    """The files of a snapshot, by their paths from `top`."""

    top: Path
    """The repository's top, so that links and the history fit. For a plain folder, the folder."""
    part: str
    """The folder that was asked for."""
    is_repository: bool
    files: dict[str, os.stat_result] = field(default_factory=dict)
    omitted: set[str] = field(default_factory=set)
    """Files that the folder has and the snapshot does not, which must not pass for deleted."""
    notes: list[str] = field(default_factory=list)


def select_files(folder: Path, scratch: Path, left_out: Collection[Path] = ()) -> Selection:
    """What git would not ignore. `left_out` names the farm's own files and folders, which may lie inside."""
    repository = git.repository_of(folder)
    if repository and repository != folder and not _is_seen_by_git(folder):
        repository = None
    top = repository or folder
    selection = Selection(top, _relative(folder, top), repository is not None)
    outside = tuple(f"{path}/" for path in map(Path.resolve, left_out) if not folder.is_relative_to(path))
    pending = list(_listed(folder, scratch, selection.is_repository, selection.notes))
    for path in pending:
        name = _relative(path, top)
        if f"{path}/".startswith(outside):
            selection.omitted.add(name)
            continue
        if name in selection.files or not os.path.lexists(path):
            continue
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            target = Path(os.path.realpath(path))
            if not target.is_relative_to(top) or ".git" in target.relative_to(top).parts:
                selection.notes.append(f"{name} is left out of the snapshot: it links to outside {top}.")
                selection.omitted.add(name)
                continue
            if not target.is_relative_to(folder) and target != top:
                pending += _listed(target, scratch, True, selection.notes) if target.is_dir() else [target]
        if stat.S_ISLNK(status.st_mode) or stat.S_ISREG(status.st_mode):
            selection.files[name] = status
    check_size({name: status.st_size for name, status in selection.files.items()}, selection.part)
    # Only now, so that a folder that is too large is refused without opening its files.
    for name, status in list(selection.files.items()):
        if stat.S_ISREG(status.st_mode) and _is_lock_file(top / name):
            del selection.files[name]
            selection.omitted.add(name)
    return selection


def _is_lock_file(path: Path) -> bool:
    # `pack` reports a file that can't be read.
    with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
        return file.read(len(LOCK_HEADING)) == LOCK_HEADING.encode()
    return False


def _relative(path: Path, top: Path) -> str:
    return "/".join(path.parts[len(top.parts) :])


def _is_seen_by_git(folder: Path) -> bool:
    """False for a folder that the repository around it ignores, such as a download in its build folder."""
    return bool(git.tracked_files(folder) or git.untracked_files(folder, ()))


def _listed(folder: Path, scratch: Path, is_repository: bool, notes: list[str]) -> Iterator[Path]:
    """The files below a folder, and those of the submodules and other repositories in it."""
    stand_in = None if is_repository else Path(tempfile.mkdtemp(dir=scratch), "git")
    untracked = git.untracked_files(folder, _LEFTOVERS, stand_in)
    environments = tuple(
        name.removesuffix("pyvenv.cfg") for name in untracked if name.endswith("/pyvenv.cfg")
    )
    names = [name for name in untracked if not name.startswith(environments)]
    for path in (folder / name for name in names + (git.tracked_files(folder) if is_repository else [])):
        if path.is_symlink() or not path.is_dir():
            yield path
        elif (path / ".git").exists():
            yield from _listed(path, scratch, True, notes)
        elif any(path.iterdir()):
            yield from _listed(path, scratch, False, notes)
        else:
            notes.append(
                f"The submodule {path} is empty. If it is needed, run `git submodule update --init`."
            )


def check_size(sizes: dict[str, int], part: str) -> None:
    """Refuse files that pass a limit, naming the largest folders in `part`."""
    if (total := sum(sizes.values())) > MAX_SNAPSHOT_BYTES:
        largest = ", ".join(f"{name} ({size(count)})" for name, count in _largest(sizes, part))
        cause = f"would hold {size(total)}, and the limit is {size(MAX_SNAPSHOT_BYTES)}"
    elif len(sizes) > MAX_SNAPSHOT_FILES:
        largest = ", ".join(f"{name} ({n:,})" for name, n in _largest(dict.fromkeys(sizes, 1), part))
        cause = f"would hold {len(sizes):,} files, and the limit is {MAX_SNAPSHOT_FILES:,}"
    else:
        return
    raise FarmError(
        f"Its snapshot {cause}. The largest parts are {largest}",
        "Leave out what the build does not need: a folder's snapshot skips what .gitignore names.",
    )


def _largest(weights: dict[str, int], part: str) -> list[tuple[str, int]]:
    """The folders and files directly below `part`, heaviest first."""
    totals = Counter[str]()
    for name, weight in weights.items():
        first, slash, _ = name.removeprefix(f"{part}/").partition("/")
        totals[first + slash] += weight
    return totals.most_common(_FOLDERS_NAMED)


@dataclass(frozen=True)
class Packed:
    files_sha256: str
    """Of the archive's files, without the history."""
    has_history: bool


def pack(selection: Selection, destination: Path, *, with_history: bool) -> Packed:
    history = None
    if with_history and selection.is_repository:
        scratch = destination.with_name("history")
        history = git.copy_history(selection.top, selection.part, selection.files, selection.omitted, scratch)
    with destination.open("wb") as file, gzip.GzipFile("", "wb", 1, file, mtime=0) as compressed:
        hashing = _HashingWriter(compressed)
        with tarfile.open(fileobj=cast("IO[bytes]", hashing), mode="w") as archive:
            for name in sorted(selection.files):
                _add(archive, selection.top / name, name, _FILE_TIME)
            files_sha256 = hashing.digest.hexdigest()
            if history:
                # The newest time in a source is the build's SOURCE_DATE_EPOCH, which dates a version.
                committed = git.commit_time(selection.top)
                for path in sorted(history.rglob("*")):
                    _add(archive, path, _relative(path, history.parent), committed)
    return Packed(files_sha256, history is not None)


def _add(archive: tarfile.TarFile, path: Path, name: str, modified: int) -> None:
    member, status = tarfile.TarInfo(f"{_TOP}/{name}"), path.lstat()
    member.mtime, member.mode = modified, 0o755 if status.st_mode & stat.S_IXUSR else 0o644
    if stat.S_ISREG(status.st_mode):
        member.size = status.st_size
        with path.open("rb") as file:
            archive.addfile(member, file)
    elif stat.S_ISLNK(status.st_mode):
        # Relative, and straight to its end, so that it needs no file but that one.
        member.type, member.linkname = tarfile.SYMTYPE, os.path.relpath(os.path.realpath(path), path.parent)
        archive.addfile(member)
    else:
        member.type = tarfile.DIRTYPE
        archive.addfile(member)


class _HashingWriter:
    def __init__(self, file: gzip.GzipFile) -> None:
        self._file = file
        self.digest = hashlib.sha256()

    def write(self, data: bytes) -> int:
        self.digest.update(data)
        return self._file.write(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)
