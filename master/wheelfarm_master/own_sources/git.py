"""Running git as the operator: to fetch a commit, and to list a folder's files."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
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
UNREADABLE_REMEDY = "Let this user read it, or name it in .gitignore if the build does not need it."


class GitError(FarmError):
    """Its cause is what git said."""


def _run(
    folder: Path, *arguments: str | Path, settings: Mapping[str, str], feed: bytes = b"", **variables: str
) -> bytes:
    """git's output. Settings travel in its environment, so that a login is in no file or command line."""
    environment = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    count = int(environment.get("GIT_CONFIG_COUNT") or 0)
    for key, value in (_SETTINGS | dict(settings)).items():
        environment |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
        count += 1
    environment |= {"GIT_CONFIG_COUNT": str(count), "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C", **variables}
    if not shutil.which("git"):
        raise FarmError("git is needed to take a snapshot", "Run `sudo apt install git`.")
    done = subprocess.run(["git", "-C", folder, *arguments], input=feed, env=environment, capture_output=True)
    said = [line for line in done.stderr.decode(errors="replace").splitlines() if line.strip()]
    if done.returncode:
        raise GitError(" ".join(line for line in said if not line.startswith(("warning:", "Cloning"))))
    for line in said:
        # git lists the other files, and succeeds.
        if line.startswith("warning: could not open directory"):
            raise GitError(one_line(line.replace("warning:", "git")), UNREADABLE_REMEDY)
    return done.stdout


def read(folder: Path, *arguments: str | Path, feed: bytes = b"", settings: Mapping[str, str] = {}) -> bytes:
    """Ask about a folder on this machine, without running any program that its repository names.

    That is what git's check of the owner guards against, so another user's folder needs no such check.
    An installed master runs as a user of its own.
    """
    if folder.stat().st_uid != os.geteuid():
        settings = {**settings, "safe.directory": "*"}
    # A partial clone would fetch what it lacks, with a transport that it chooses.
    return _run(folder, *arguments, settings=settings, feed=feed, GIT_ALLOW_PROTOCOL="none")


def answer(folder: Path, *arguments: str) -> str:
    """git's answer to a question that may have none."""
    try:
        return os.fsdecode(read(folder, *arguments)).removesuffix("\n")
    except GitError:
        return ""


def records(output: bytes) -> list[str]:
    return [os.fsdecode(record) for record in output.split(b"\0") if record]


def check_out(location: Location, folder: Path) -> str:
    """Clone a git location into a new folder, with its submodules, and return the commit."""
    url, local = location.url, []
    # git-lfs installs its hooks wherever this points, and would take /dev/null for a folder of the checkout.
    settings = {"core.hooksPath": str(folder.with_name("hooks"))}
    if login := re.match(r"(https?://)([^/]*@)([^/]*/)", url):
        settings[f"url.{login[0]}.insteadOf"] = login[1] + login[3]
        url = url.replace(login[2], "", 1)
    if url.startswith(("file:", "/")):
        # git's guard is against a remote repository whose submodules reach into this machine.
        settings["protocol.file.allow"] = "always"
        # upload-pack is safe in another user's repository, and is not given our settings.
        server = "git -c 'safe.directory=*' upload-pack"
        local = ["--no-local", f"--upload-pack={server}", f"--config=remote.origin.uploadpack={server}"]
    ref = expand_variables(location.ref) or "HEAD"
    try:
        # The old commits and tags come too, since a version may be counted from them. Their files do not.
        options = ["-q", "--no-checkout", "--filter=blob:none", *local]
        _run(folder.parent, "clone", *options, "--", url, folder, settings=settings)
        names = (f"refs/tags/{ref}", f"refs/remotes/origin/{ref}", ref)
        commit = next(filter(None, (commit_of(folder, name) for name in names)), "")
        if not commit:
            _run(folder, "fetch", "-q", "origin", ref, settings=settings)
            commit = commit_of(folder, "FETCH_HEAD")
        variables = _lend_lfs_files(url, folder.with_name("lent")) if local else {}
        _run(folder, "checkout", "-q", "--detach", commit, settings=settings, feed=b"", **variables)
        _run(folder, "submodule", "update", "-q", "--init", "--recursive", settings=settings)
    except GitError as error:
        raise FarmError(
            f"git can't fetch {location}: {scrubbed(error.cause, location)}",
            "Check the URL and the ref, and that `git clone` can reach it as this user.",
        ) from None
    return commit


def _lend_lfs_files(url: str, folder: Path) -> dict[str, str]:
    """git-lfs won't fetch from another user's repository, but it copies the files beside an alternate.

    The alternate is an empty folder, since git would run commands in a real one.
    """
    repository = Path(unquote(urlsplit(url).path))
    store = repository.is_dir() and answer(repository, "rev-parse", "--git-common-dir")
    (folder / "objects").mkdir(parents=True)
    (folder / "lfs").symlink_to(repository / (store or ".") / "lfs")
    return {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(folder / "objects")}


def commit_of(folder: Path, name: str) -> str:
    return answer(folder, "rev-parse", "-q", "--verify", f"{name}^{{commit}}")


def scrubbed(text: str, location: Location) -> str:
    """Another program's message, without the location's login or the values of its variables."""
    secrets = [expand_variables(name) for name in re.findall(r"\$\{\w+\}", location.address)]
    if "://" in (url := location.url):
        password = urlsplit(url).password or ""
        secrets += [password, unquote(password), url.partition("?")[2]]
    for secret in filter(None, secrets):
        text = text.replace(secret, "****")
    return one_line(without_secrets(text))


def repository_of(folder: Path) -> Path | None:
    """The top of the work tree that holds the folder."""
    try:
        return Path(os.fsdecode(read(folder, "rev-parse", "--show-toplevel")).removesuffix("\n"))
    except GitError as error:
        if "not a git repository" in error.cause:
            return None
        raise FarmError(f"git can't read {folder}: {one_line(error.cause)}") from None


def tracked_files(folder: Path) -> list[str]:
    """Relative to the folder. A submodule is one entry."""
    return records(read(folder, "ls-files", "-z", "--cached"))


def untracked_files(folder: Path, *options: str, stand_in: Path | None = None) -> list[str]:
    """Those that the options of `git ls-files` don't exclude. A repository inside is one entry.

    For a folder that is in no repository, name a path where an empty one is made to stand in.
    """
    place: list[str] = []
    if stand_in:
        read(stand_in.parent, "init", "-q", "--bare", "--template=", stand_in)
        place = [f"--git-dir={stand_in}", f"--work-tree={folder}"]
    return records(read(folder, *place, "ls-files", "-z", "--others", *options))
