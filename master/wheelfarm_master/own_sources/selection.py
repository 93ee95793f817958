"""Choosing the files of a folder's snapshot. One that would give an incomplete wheel is refused."""

import contextlib
import os
import stat
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.text import counted, size
from wheelfarm_master.index.export_folder import APPLICATION_MARKER
from wheelfarm_master.own_sources import build_scripts, git
from wheelfarm_master.own_sources.backend_files import matches, package_folders, read_packing_rules

MAX_SNAPSHOT_BYTES = 512 * 2**20
MAX_SNAPSHOT_FILES = 100_000
LOCK_HEADING = "# Written by `wheelfarm build --lock`."
"""How a lock file starts. It may hold the hash of the folder's own wheel, so it is no part of the source."""
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\n"

# A file that git tracks is taken whatever its name. Of the others, these hold logins,
_LOGINS = (".env", ".env.*", "*.env", ".envrc", ".netrc", ".pypirc", ".git-credentials")
# and these are left by earlier builds on this machine.
_LEFTOVERS = (
    *("__pycache__/", "*.egg-info/", ".eggs/", ".tox/", ".nox/", ".*_cache/", ".hg/", ".svn/", "*.whl"),
    *("**/build/lib/", "**/build/lib.*/", "**/build/temp.*/", "**/build/bdist.*/", "**/dist/*.tar.gz"),
    *("*.cpython-*.so", "*.abi3.so", "node_modules/"),
)
# In a folder above the project, these still tell git and the backend which files belong to it.
_GIT_RULES = (".gitattributes", ".gitignore", ".gitmodules")
_FOLDERS_NAMED = 5


@dataclass
class Selection:
    """The files of a snapshot, by their paths from `top`."""

    top: Path
    """The repository's top, so that links and the history fit. For a plain folder, the folder."""
    is_repository: bool
    files: dict[str, os.stat_result] = field(default_factory=dict)
    omitted: tuple[str, ...] = ()
    """What the snapshot leaves out on purpose, as full paths that end in a slash."""
    notes: list[str] = field(default_factory=list)

    def name_of(self, path: Path) -> str:
        return "/".join(path.parts[len(self.top.parts) :])

    def omits(self, path: Path) -> bool:
        return f"{path}/".startswith(self.omitted)


def select_files(folder: Path, project: Path, scratch: Path, left_out: Collection[Path] = ()) -> Selection:
    """What git does not ignore, and what the project's backend would pack although git ignores it.

    `left_out` names the farm's own files and folders, which may lie inside.
    """
    repository = git.repository_of(folder)
    if repository and repository != folder and not _is_seen_by_git(folder):
        repository = None
    omitted = tuple(f"{path}/" for path in map(Path.resolve, left_out) if not folder.is_relative_to(path))
    selection = Selection(repository or folder, repository is not None, omitted=omitted)
    stand_in = scratch / "empty.git"
    above = [parent for parent in folder.parents if parent.is_relative_to(selection.top)]
    listed = list(_listed(folder, stand_in, selection.is_repository))
    selection.omitted += tuple(
        f"{path.parent}/" for path in listed if path.name == APPLICATION_MARKER and path.parent != folder
    )
    _take(selection, [*listed, *(parent / name for parent in above for name in _GIT_RULES)], folder, stand_in)
    if ignored := _packed_although_ignored(project, selection.top, listed, stand_in):
        _take(selection, ignored, folder, stand_in)
        selection.notes.append(
            f"The snapshot has {counted(len(ignored), 'file')} that git ignores and the build uses:"
            f" {', '.join(map(selection.name_of, ignored[:_FOLDERS_NAMED]))}"
        )
    check_size({name: status.st_size for name, status in selection.files.items()}, selection.name_of(folder))
    # Only now, so that a folder that is too large is refused without opening its files.
    _check_starts(selection)
    return selection


def _take(selection: Selection, paths: list[Path], folder: Path, stand_in: Path) -> None:
    """Add the files, and those that their links lead to."""
    top, pending = selection.top, list(paths)
    for path in pending:
        name = selection.name_of(path)
        if name in selection.files or selection.omits(path):
            continue
        try:
            status = path.lstat()
        except (FileNotFoundError, NotADirectoryError):
            continue
        if stat.S_ISLNK(status.st_mode):
            target = Path(os.path.realpath(path))
            # The usual rule for a virtual environment, `.venv/`, does not match a link to one.
            if not path.exists() or (target / "pyvenv.cfg").exists():
                selection.omitted += (f"{path}/",)
                continue
            if not target.is_relative_to(top) or ".git" in target.relative_to(top).parts:
                raise FarmError(
                    f"{name} links to outside the source, so the wheel could lack it",
                    "Copy the file in, or name the link in .gitignore if the build does not need it.",
                )
            if not target.is_dir():
                pending += [] if _holds_logins(target) else [target]
            elif not any(target in each.parents for each in pending):
                # The folder lies outside the project, or git ignores all of it.
                pending += _listed(target, stand_in, selection.is_repository and _is_seen_by_git(target))
        if stat.S_ISLNK(status.st_mode) or stat.S_ISREG(status.st_mode):
            selection.files[name] = status


def _check_starts(selection: Selection) -> None:
    """Two kinds of file are known by their first line."""
    for name, status in list(selection.files.items()):
        if not stat.S_ISREG(status.st_mode):
            continue
        with (selection.top / name).open("rb", buffering=0) as file:
            start = file.read(100)
        if start.startswith(LFS_POINTER):
            raise FarmError(
                f"{name} is only a pointer to a file in Git LFS",
                "Run `sudo apt install git-lfs`, and in a folder also `git lfs pull`.",
            )
        if start.startswith(LOCK_HEADING.encode()):
            del selection.files[name]
            selection.omitted += (f"{selection.top / name}/",)


def _is_seen_by_git(folder: Path) -> bool:
    """False for a folder that the repository around it ignores, such as a download in its build folder."""
    return bool(git.tracked_files(folder) or git.untracked_files(folder, "--exclude-standard"))


def _untracked(folder: Path, stand_in: Path | None, *options: str) -> list[Path]:
    """Without leftovers and virtual environments."""
    excludes = [f"--exclude={pattern}" for pattern in _LEFTOVERS]
    names = git.untracked_files(folder, *excludes, *options, stand_in=stand_in)
    environments = tuple(name.removesuffix("pyvenv.cfg") for name in names if name.endswith("/pyvenv.cfg"))
    return [folder / name for name in names if not name.startswith(environments)]


def _listed(folder: Path, stand_in: Path, is_repository: bool) -> Iterator[Path]:
    """The files below a folder, and those of the submodules and other repositories in it."""
    tracked = [folder / name for name in git.tracked_files(folder)] if is_repository else []
    untracked = _untracked(folder, None if is_repository else stand_in, "--exclude-standard")
    for path in tracked + [path for path in untracked if not _holds_logins(path)]:
        if path.is_symlink() or not path.is_dir():
            yield path
        elif any(path.iterdir()):
            yield from _listed(path, stand_in, (path / ".git").exists())
        else:
            raise FarmError(
                f"The submodule {path.relative_to(folder)} is empty, so the wheel could lack its files",
                "Run `git submodule update --init --recursive --checkout`.",
            )


def _packed_although_ignored(
    project: Path, top: Path, listed: Collection[Path], stand_in: Path
) -> list[Path]:
    """Such as generated modules: `pip wheel` works in the folder itself, and most backends don't ask git."""
    rules, packages = read_packing_rules(project), package_folders(project, listed)
    named = set(build_scripts.named_by_meson_or_cmake([path for path in listed if project in path.parents]))
    for script in build_scripts.parse_scripts(project, rules.scripts):
        with contextlib.suppress(RecursionError):
            rules.included += build_scripts.patterns_in(script)
            named.update(build_scripts.folders_read_by(script, project, packages))
    found = set(rules.named_files(project))
    for path in named:
        found.update(_untracked(path, stand_in) if path.is_dir() and not path.is_symlink() else [path])
    for package in packages:
        is_importable = package.name == "src" or (package / "__init__.py").exists()
        for path in _untracked(package, stand_in):
            if rules.packs(str(path.relative_to(project)), is_importable=is_importable):
                found.add(path)
        if rules.reads_one_gitignore and is_importable:
            files = (each / ".gitignore" for each in (project, *project.parents) if each.is_relative_to(top))
            nearest = next(filter(Path.is_file, files), os.devnull)
            found.update(_untracked(project, stand_in, f"--exclude-from={nearest}", "--", package.name))
    named_logins = [pattern for pattern in rules.included if matches(pattern, _LOGINS)]
    ignored = []
    for path in sorted(found.difference(listed)):
        if matches(name := str(path.relative_to(project)), named_logins):
            raise FarmError(
                f"The project's settings pack {name}, which may hold logins and which git does not track",
                "Run `git add --force` on it if every slave and device may read it, or correct the settings.",
            )
        # Cython would take its old output for new, since all files of a snapshot have one time.
        is_stale = path.suffix in (".c", ".cpp") and path.with_suffix(".pyx").exists()
        if not is_stale and not _holds_logins(path) and not path.is_dir():
            ignored.append(path)
    return ignored


def _holds_logins(path: Path) -> bool:
    return matches(path.name, _LOGINS)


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
