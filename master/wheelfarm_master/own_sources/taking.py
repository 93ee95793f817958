"""From a folder, an archive, a URL or a git ref to one archive in the spool."""

import hashlib
import os
import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path, PurePosixPath

from wheelfarm_common.model.builds import Snapshot
from wheelfarm_common.model.errors import FarmError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.text import one_line, size
from wheelfarm_common.system.hashing import hash_file
from wheelfarm_common.wheels.archive import open_wheel
from wheelfarm_common.wheels.checks import MAX_METADATA_BYTES
from wheelfarm_common.wheels.source_archives import ARCHIVE_ERRORS, members_of, read_contents
from wheelfarm_master.manifests.locations import Location, is_project
from wheelfarm_master.own_sources import git
from wheelfarm_master.own_sources.metadata import Declaration, read_declaration
from wheelfarm_master.own_sources.packing import pack
from wheelfarm_master.own_sources.selection import MAX_SNAPSHOT_BYTES, check_size, select_files

_DESCRIBING_FILES = ("pyproject.toml", "setup.cfg", "setup.py", "PKG-INFO")
_DECLARING_SUFFIXES = (".toml", ".cfg", ".txt", ".in")
_NO_PROJECT = "has no pyproject.toml, setup.py or setup.cfg"
_NAME_THE_PROJECT = "Name the project's own folder, or add #subdirectory=FOLDER."


@frozen
class Taken:
    path: Path
    """The archive, in the spool."""
    snapshot: Snapshot
    location: Location
    """With the commit that a git ref stood for."""
    declaration: Declaration
    checkout: Path | None = None
    notes: tuple[str, ...] = ()


def take_snapshot(
    location: Location, scratch: Path, allowed: Collection[str] = (), left_out: Collection[Path] = ()
) -> Taken:
    """`scratch` is an empty folder. An archive must have one of the `allowed` hashes, if there are any."""
    path = Path(location.address)
    if location.filename.lower().endswith(".whl") and location.kind != "wheel":
        raise FarmError("It is a wheel, so there is nothing to build", "Publish it with `wheelfarm import`.")
    try:
        if location.kind == "git":
            checkout = scratch / "checkout"
            pinned = replace(location, ref=git.check_out(location, checkout))
            return replace(_from_folder(checkout, pinned, str(pinned), scratch, ()), checkout=checkout)
        if location.kind == "path" and path.is_dir():
            # The origin appears in logs and on pages, where this machine's layout has no place.
            return _from_folder(path, location, f"the folder {path.name}", scratch, left_out)
        archive = scratch / "snapshot"
        if location.kind == "url":
            _download(location, archive)
        elif not path.is_file():
            raise FarmError("There is no such file or folder", "Check the path.")
        else:
            _check_archive_size(path.stat().st_size)
            shutil.copyfile(path, archive)
        _check_hashes(archive, [location.digest] if location.digest else ())
        _check_hashes(archive, allowed)
        return _from_archive(archive, location, scratch)
    except OSError as error:
        named = f"{error.filename}: " if error.filename else ""
        raise FarmError(f"{named}{error.strerror or error}", "Check the owner and the free space.") from None


def restore_snapshot(location: Location, snapshot: Snapshot, archive: Path) -> Taken:
    """A commit as the farm took it before, from a copy of that snapshot. Its repository is not asked."""
    checkout = archive.with_name("checkout")
    for member in members_of(archive):
        path = PurePosixPath(member.name)
        if member.is_file and path.suffix in _DECLARING_SUFFIXES and ".." not in path.parts:
            copy = checkout.joinpath(*path.parts[1:])
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(member.read())
    return Taken(archive, snapshot, location, read_declaration(checkout / snapshot.subdirectory), checkout)


def _from_folder(
    folder: Path, location: Location, origin: str, scratch: Path, left_out: Collection[Path]
) -> Taken:
    project = (folder / location.subdirectory).resolve()
    if not project.is_relative_to(folder.resolve()) or not is_project(project):
        raise FarmError(f"It {_NO_PROJECT}", _NAME_THE_PROJECT)
    selection = select_files(folder.resolve(), project, scratch, left_out)
    subdirectory = "/".join(project.relative_to(selection.top).parts)
    if not any(PurePosixPath(subdirectory, name).as_posix() in selection.files for name in _DESCRIBING_FILES):
        raise FarmError("git ignores the project's own files", "Track them, or correct .gitignore.")
    declaration, archive = read_declaration(project), scratch / "snapshot"
    packed = pack(selection, archive, with_history=declaration.needs_history)
    fingerprint = _fingerprint(packed.files_sha256, subdirectory)
    snapshot = Snapshot(
        one_line(origin),
        hash_file(archive),
        archive.stat().st_size,
        fingerprint,
        subdirectory,
        packed.has_history,
    )
    return Taken(archive, snapshot, location, declaration, notes=tuple(selection.notes))


def _fingerprint(files_sha256: str, subdirectory: str) -> str:
    return hashlib.sha256(os.fsencode(f"{files_sha256} {subdirectory}")).hexdigest()


def _download(location: Location, destination: Path) -> None:
    # Few commands download a source, and the HTTP client is slow to import.
    import requests
    import urllib3

    from wheelfarm_master.upstream.session import make_session

    url = location.url
    try:
        # The session gives the URL's login to its own host alone, even after a redirect.
        with (
            make_session(url, retries=2) as session,
            session.get(url, stream=True, headers={"Accept-Encoding": "identity"}) as response,
            destination.open("wb") as file,
        ):
            if response.status_code != 200:
                raise FarmError(
                    f"Its server answers HTTP {response.status_code}", "Check the URL and its login."
                )
            _check_archive_size(int(response.headers.get("Content-Length", 0)))
            # Some servers call a .tar.gz "gzip-encoded", and its hash is still that of the bytes as sent.
            for chunk in response.raw.stream(2**18, decode_content=False):
                file.write(chunk)
                _check_archive_size(file.tell())
    except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
        reason = getattr(error.args[0], "reason", error) if error.args else error
        raise FarmError(
            f"It can't be downloaded: {git.scrubbed(str(reason), location)}", "Check the URL."
        ) from None


def _check_archive_size(count: int) -> None:
    if count > MAX_SNAPSHOT_BYTES:
        raise FarmError(
            f"It is larger than {size(MAX_SNAPSHOT_BYTES)}, the limit for a snapshot",
            "Unpack it, remove what the build does not need, and name the folder.",
        )


def _check_hashes(archive: Path, allowed: Collection[str]) -> None:
    algorithms = {digest.partition(":")[0] for digest in allowed} & hashlib.algorithms_guaranteed
    for algorithm in algorithms:
        with archive.open("rb") as file:
            if f"{algorithm}:{hashlib.file_digest(file, algorithm).hexdigest()}" in allowed:
                return
    if allowed:
        raise FarmError(
            f"Its hash, sha256:{hash_file(archive)}, is not one that the line allows",
            "If the file was meant to change, lock again.",
        )


def _from_archive(archive: Path, location: Location, scratch: Path) -> Taken:
    """The archive is kept as it is. Only the files that describe the project are copied out of it."""
    project = scratch / "project"
    project.mkdir()
    if location.kind == "wheel":
        with open_wheel(Path(location.address)) as wheel:
            (project / "PKG-INFO").write_bytes(wheel.read_dist_info("METADATA", MAX_METADATA_BYTES))
    else:
        _copy_describing_files(archive, location.subdirectory, project)
    sha256 = hash_file(archive)
    origin = one_line(str(location) if location.kind == "url" else location.filename)
    fingerprint = _fingerprint(sha256, location.subdirectory)
    snapshot = Snapshot(origin, sha256, archive.stat().st_size, fingerprint, location.subdirectory)
    return Taken(archive, snapshot, location, read_declaration(project, is_sdist=True))


def _copy_describing_files(archive: Path, subdirectory: str, project: Path) -> None:
    wanted = [PurePosixPath(subdirectory, name).as_posix() for name in _DESCRIBING_FILES]
    try:
        contents = read_contents(archive, MAX_SNAPSHOT_BYTES, wanted)
    except ARCHIVE_ERRORS as error:
        reason = one_line(str(error).partition(":\n")[0])
        raise FarmError(
            f"It is not a whole tar or zip archive, or is too large: {reason}", "Make or fetch it again."
        ) from None
    check_size(contents.sizes, "")
    for name, content in contents.files.items():
        (project / PurePosixPath(name).name).write_bytes(content)
    if not is_project(project):
        raise FarmError(f"It {_NO_PROJECT}", _NAME_THE_PROJECT)
