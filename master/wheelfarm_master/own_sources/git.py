"""Running git as the operator: to fetch a commit, to list a folder's files, and to copy a history."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.text import one_line
from wheelfarm_master.manifests.locations import Location, expand_variables, without_secrets

# A repository's own configuration may name programs for these, and a folder may have come from anyone.
_SETTINGS = {"core.fsmonitor": "false", "core.hooksPath": os.devnull, "protocol.ext.allow": "never"}
# Inside a hook or a CI job, these point at another repository.
_REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
)


class GitError(FarmError):
    """Its cause is what git said."""


def git(folder: Path, *arguments: str | Path, feed: bytes = b"", settings: Mapping[str, str] = {}) -> bytes:
    """git's output. Settings travel in its environment, so that a login is in no file or command line."""
    environment = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    count = int(environment.get("GIT_CONFIG_COUNT") or 0)
    for key, value in (_SETTINGS | dict(settings)).items():
        environment |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
        count += 1
    environment |= {"GIT_CONFIG_COUNT": str(count), "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
    if not shutil.which("git"):
        raise FarmError("git is needed to take a snapshot", "Run `sudo apt install git`.")
    done = subprocess.run(["git", "-C", folder, *arguments], input=feed, env=environment, capture_output=True)
    if done.returncode:
        said = [line for line in done.stderr.decode(errors="replace").splitlines() if line.strip()]
        raise GitError(" ".join(line for line in said if not line.startswith(("warning:", "Cloning"))))
    return done.stdout


def _text(folder: Path, *arguments: str) -> str:
    """git's answer to a question that may have none."""
    try:
        return os.fsdecode(git(folder, *arguments)).removesuffix("\n")
    except GitError:
        return ""


def _records(output: bytes) -> list[str]:
    return [os.fsdecode(record) for record in output.split(b"\0") if record]


def check_out(location: Location, folder: Path) -> str:
    """Clone a git location into a new folder, with its submodules, and return the commit."""
    url, settings = expand_variables(location.address), {}
    if login := re.match(r"(https?://)([^/]*@)([^/]*/)", url):
        settings[f"url.{login[0]}.insteadOf"] = login[1] + login[3]
        url = url.replace(login[2], "", 1)
    if url.startswith(("file:", "/")):
        # git's guard is against a remote repository whose submodules reach into this machine.
        settings["protocol.file.allow"] = "always"
    ref = expand_variables(location.ref) or "HEAD"
    try:
        # The old commits and tags come too, since a version may be counted from them. Their files do not.
        git(
            folder.parent,
            "clone",
            "-q",
            "--no-checkout",
            "--filter=blob:none",
            "--",
            url,
            folder,
            settings=settings,
        )
        names = (f"refs/tags/{ref}", f"refs/remotes/origin/{ref}", ref)
        commit = next(filter(None, (_commit(folder, name) for name in names)), "")
        if not commit:
            git(folder, "fetch", "-q", "origin", ref, settings=settings)
            commit = _commit(folder, "FETCH_HEAD")
        git(folder, "checkout", "-q", "--detach", commit, settings=settings)
        git(folder, "submodule", "update", "-q", "--init", "--recursive", settings=settings)
    except GitError as error:
        raise FarmError(
            f"git can't fetch {location}: {scrubbed(error.cause, location)}",
            "Check the URL and the ref, and that `git clone` can reach it as this user.",
        ) from None
    return commit


def _commit(folder: Path, name: str) -> str:
    return _text(folder, "rev-parse", "-q", "--verify", f"{name}^{{commit}}")


def scrubbed(text: str, location: Location) -> str:
    """Another program's message, without the location's login or the values of its variables."""
    secrets = [expand_variables(name) for name in re.findall(r"\$\{\w+\}", location.address)]
    if "://" in (url := expand_variables(location.address)):
        password = urlsplit(url).password or ""
        secrets += [password, unquote(password), url.partition("?")[2]]
    for secret in filter(None, secrets):
        text = text.replace(secret, "****")
    return one_line(without_secrets(text))


def repository_of(folder: Path) -> Path | None:
    """The top of the work tree that holds the folder."""
    try:
        return Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel")).removesuffix("\n"))
    except GitError as error:
        if "not a git repository" in error.cause:
            return None
        raise FarmError(f"git can't read {folder}: {one_line(error.cause)}") from None


def tracked_files(folder: Path) -> list[str]:
    """Relative to the folder. A submodule is one entry."""
    return _records(git(folder, "ls-files", "-z", "--cached"))


def untracked_files(
    folder: Path, ignored: Collection[str], empty_repository: Path | None = None
) -> list[str]:
    """Those that neither git's rules nor these patterns ignore. A repository inside is one entry.

    For a folder that is in no repository, name a new path, where an empty one is made to stand in.
    """
    place: list[str] = []
    if empty_repository:
        git(empty_repository.parent, "init", "-q", "--bare", "--template=", empty_repository)
        place = [f"--git-dir={empty_repository}", f"--work-tree={folder}"]
    patterns = [f"--exclude={pattern}" for pattern in ignored]
    return _records(git(folder, *place, "ls-files", "-z", "--others", "--exclude-standard", *patterns))


def copy_history(
    repository: Path, part: str, present: Collection[str], omitted: Collection[str], destination: Path
) -> Path | None:
    """A new .git folder in which `git describe`, `status` and `ls-files` answer as in the repository.

    It has the commits and tags behind HEAD, and HEAD's files below `part`. It has no older files, remotes,
    hooks or configuration. The `omitted` files count as unchanged, and so do those outside `part` that are
    not `present`. The result is None for a repository without commits.
    """
    if not (head := _commit(repository, "HEAD")):
        return None
    tags = git(repository, "for-each-ref", "--merged=HEAD", "--format=%(objectname) %(refname)", "refs/tags")
    objects = git(repository, "rev-list", "HEAD").split() + tags.split()[::2]
    objects += git(repository, "rev-parse", "HEAD^{tree}").split()
    prefix = f"{part}/" if part else ""
    for record in _records(git(repository, "ls-tree", "-r", "-t", "-z", "HEAD")):
        _, kind, name, path = re.split(r"\s", record, maxsplit=3)
        if kind == "tree" or (kind == "blob" and (path.startswith(prefix) or path in present)):
            objects.append(name.encode())
    pack = git(repository, "pack-objects", "-q", "--stdout", "--threads=1", feed=b"\n".join([*objects, b""]))

    object_format = _text(repository, "rev-parse", "--show-object-format")
    git(destination.parent, "init", "-q", "--template=", f"--object-format={object_format}", destination)
    copy = destination / ".git"
    git(destination, "index-pack", "--stdin", feed=pack)
    (copy / "packed-refs").write_bytes(tags)
    if (shallow := repository / _text(repository, "rev-parse", "--git-path", "shallow")).is_file():
        shutil.copyfile(shallow, copy / "shallow")
    branch = _text(repository, "symbolic-ref", "-q", "HEAD")
    (copy / "HEAD").write_bytes(os.fsencode(f"ref: {branch}\n" if branch else f"{head}\n"))
    if branch:
        (copy / "packed-refs").write_bytes(os.fsencode(f"{head} {branch}\n") + tags)
    index = git(repository, "ls-files", "-z", "--stage")
    git(destination, "update-index", "-z", "--index-info", feed=index)
    paths = (record.partition("\t")[2] for record in _records(index))
    absent = [
        os.fsencode(path) + b"\0"
        for path in paths
        if path in omitted or not (path.startswith(prefix) or path in present)
    ]
    git(destination, "update-index", "-z", "--skip-worktree", "--stdin", feed=b"".join(absent))
    return copy


def commit_time(repository: Path) -> int:
    return int(_text(repository, "log", "-1", "--no-show-signature", "--format=%ct") or 0)
