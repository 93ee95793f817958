"""A .git folder for a snapshot, in which `git describe`, `status` and `ls-files` answer as in the original.

It has the commits and tags behind HEAD, and HEAD's versions of the snapshot's files. It has no older
files, remotes, hooks or configuration.
"""

import os
import re
import shutil
from pathlib import Path

from wheelfarm_common.system.hashing import hash_file
from wheelfarm_master.own_sources import git
from wheelfarm_master.own_sources.selection import LFS_POINTER, Selection

_MAX_POINTER_BYTES = 1024


def copy_history(selection: Selection, destination: Path, folder: str = "") -> None:
    """Copy the repository in that folder of the selection, with its submodules, if it has commits."""
    repository, copy = selection.top / folder, destination / folder
    if not (head := git.commit_of(repository, "HEAD")):
        return
    changed = {path for path in _changed_files(repository) if not selection.omits(repository / path)}
    tags = git.read(
        repository, "for-each-ref", "--merged=HEAD", "--format=%(objectname) %(refname)", "refs/tags"
    )
    objects = git.read(repository, "rev-list", "HEAD").split() + tags.split()[::2]
    objects += git.read(repository, "rev-parse", "HEAD^{tree}").split()
    for record in git.records(git.read(repository, "ls-tree", "-r", "-t", "-z", "HEAD")):
        _, kind, name, path = re.split(r"\s", record, maxsplit=3)
        if kind == "tree" or (kind == "blob" and folder + path in selection.files):
            objects.append(name.encode())
    pack = git.read(
        repository, "pack-objects", "-q", "--stdout", "--threads=1", feed=b"\n".join([*objects, b""])
    )

    copy.mkdir(parents=True)
    object_format = git.answer(repository, "rev-parse", "--show-object-format")
    git.read(copy, "init", "-q", "--template=", f"--object-format={object_format}")
    git.read(copy, "config", "submodule.active", ".")
    git.read(copy, "index-pack", "--stdin", feed=pack)
    if (shallow := repository / git.answer(repository, "rev-parse", "--git-path", "shallow")).is_file():
        shutil.copyfile(shallow, copy / ".git/shallow")
    branch = git.answer(repository, "symbolic-ref", "-q", "HEAD")
    (copy / ".git/HEAD").write_bytes(os.fsencode(f"ref: {branch}\n" if branch else f"{head}\n"))
    (copy / ".git/packed-refs").write_bytes(os.fsencode(f"{head} {branch}\n" if branch else "") + tags)

    index = git.read(repository, "ls-files", "-z", "--stage")
    git.read(copy, "update-index", "-z", "--index-info", feed=index)
    unchanged = []
    for record in git.records(index):
        path = record.partition("\t")[2]
        inside = f"{folder}{path}/"
        if record.startswith("160000") and any(name.startswith(inside) for name in selection.files):
            if (repository / path / ".git").exists():
                copy_history(selection, destination, inside)
        elif path not in changed:
            unchanged.append(os.fsencode(path) + b"\0")
    # The copy can't compare for itself: it lacks some files, and settings such as LFS and autocrlf.
    git.read(copy, "update-index", "-z", "--skip-worktree", "--stdin", feed=b"".join(unchanged))


def _changed_files(repository: Path) -> list[str]:
    """Those that differ from git's index. No filter is run, since a repository names its own."""
    keys = git.answer(repository, "config", "-z", "--name-only", "--get-regexp", r"^filter\.").split("\0")
    settings = {key: "false" if key.endswith(".required") else "" for key in keys if key}
    options = ["--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules=dirty"]
    records = git.records(git.read(repository, "status", *options, settings=settings))
    paths = [record[3:] for record in records if record[1] != " "]
    return [path for path in paths if not _matches_lfs_pointer(repository, path)]


def _matches_lfs_pointer(repository: Path, path: str) -> bool:
    """Without its filter, git takes a file in LFS for changed as soon as its time has changed."""
    size = git.answer(repository, "cat-file", "-s", f":0:{path}")
    if not size or int(size) > _MAX_POINTER_BYTES or not (repository / path).is_file():
        return False
    pointer = git.read(repository, "cat-file", "blob", f":0:{path}")
    return pointer.startswith(LFS_POINTER) and hash_file(repository / path).encode() in pointer


def commit_time(repository: Path) -> int:
    return int(git.answer(repository, "log", "-1", "--no-show-signature", "--format=%ct") or 0)
