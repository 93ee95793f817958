"""A target's `image`. It is fetched once, and kept in the home as a tarball that slaves get from the master.

`images/NAME/` has the tarball, and `pin.json` with the digest and all that the farm found in the image.
"""

import base64
import fcntl
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.records import from_json, to_json
from wheelfarm_common.model.targets import SUITES, Archive, Image, Tarball
from wheelfarm_common.model.text import one_line
from wheelfarm_common.system.durable_files import write_private
from wheelfarm_common.system.host import refuse_root_in_a_users_home, user_path
from wheelfarm_master.config import image_tools
from wheelfarm_master.config.apt_sources import read_apt_sources
from wheelfarm_master.config.image_files import move_harmless_files, pack
from wheelfarm_master.config.image_systems import ImageSystem, UnfitImageError, describe_system
from wheelfarm_master.config.keyrings import pool_keyrings

_LOCAL_KINDS = ("oci", "oci-archive", "docker-archive")
_PIN = "pin.json"
_PC = "x86_64"
_WEB_ADDRESS = re.compile(r"https?://[!-~]+")


@frozen
class Request:
    """What the target's table asks for. A pin holds for as long as this stays the same."""

    image: str
    architecture: str | None


@frozen
class PinnedImage:
    request: Request
    file_stamp: str
    """Tells whether an image on this machine has been saved again."""
    digest: str
    system: ImageSystem
    archives: tuple[Archive, ...]
    """The image's apt sources, its suite's own first. There are none if they can't be used."""
    keyring: str | None
    tarball: Tarball
    pc_tarball: Tarball | None

    @property
    def image(self) -> Image:
        name, system = self.request.image, self.system
        return Image(name, self.digest, self.tarball, system.interpreter, system.distribution_python)

    @property
    def keyrings(self) -> list[bytes]:
        return [base64.b64decode(self.keyring)] if self.keyring else []


def pinned_image(request: Request, home: Path, target: str, where: str) -> PinnedImage:
    folder = home / "images" / target
    source, stamp = _source(request.image, home)
    try:
        if pinned := _usable_pin(folder, request, stamp):
            return pinned
        refuse_root_in_a_users_home(home)
        with _only_fetcher(folder.parent):
            if pinned := _usable_pin(folder, request, stamp):
                return pinned
            _fetch(request, source, stamp, folder)
            return _read_pin(folder)
    except UnfitImageError as error:
        raise UsageError(f"The image in {where} {error.cause}", error.remedy) from None
    except (OSError, RecursionError) as error:
        raise UsageError(
            f"The image in {where} can't be unpacked: {one_line(str(error), 300)}",
            f"Check that {folder.parent} can be written, and has room.",
        ) from None


def _source(setting: str, home: Path) -> tuple[str, str]:
    """The image's name for skopeo. For one on this machine, also its size and date, if it is there."""
    if setting.startswith("docker://"):
        return image_tools.without_spare_tag(setting), ""
    kind, _, rest = setting.partition(":")
    name, colon, tag = rest.partition(":")
    if kind not in _LOCAL_KINDS or not name:
        raise ValueError("image must be docker://NAME:TAG, oci:FOLDER:TAG or docker-archive:FILE")
    path, stamp = home / user_path(name), ""
    with suppress(OSError):
        status = (path / "index.json" if kind == "oci" else path).stat()
        stamp = f"{status.st_size} {status.st_mtime_ns}"
    return f"{kind}:{path}{colon}{tag}", stamp


def _read_pin(folder: Path) -> PinnedImage:
    pinned = from_json(PinnedImage, json.loads((folder / _PIN).read_bytes()))

    # The home may have moved.
    def here(tarball: Tarball) -> Tarball:
        return replace(tarball, location=str(folder / tarball.filename))

    pc_tarball = here(pinned.pc_tarball) if pinned.pc_tarball else None
    return replace(pinned, tarball=here(pinned.tarball), pc_tarball=pc_tarball)


def _pin_for(folder: Path, request: Request) -> PinnedImage | None:
    try:
        pinned = _read_pin(folder)
    except (FileNotFoundError, ValueError):
        return None
    return pinned if pinned.request == request else None


def _usable_pin(folder: Path, request: Request, stamp: str) -> PinnedImage | None:
    pinned = _pin_for(folder, request)
    # A saved image may be deleted once the farm has its copy.
    if pinned is None or stamp not in ("", pinned.file_stamp):
        return None
    tarballs = filter(None, (pinned.tarball, pinned.pc_tarball))
    return pinned if all(Path(each.location).is_file() for each in tarballs) else None


@contextmanager
def _only_fetcher(images: Path) -> Iterator[None]:
    """The master and the web process start at the same moment."""
    images.mkdir(exist_ok=True)
    descriptor = os.open(images, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        for left_by_a_killed_command in images.glob(".fetching-*"):
            shutil.rmtree(left_by_a_killed_command, ignore_errors=True)
        yield
    finally:
        os.close(descriptor)


def _fetch(request: Request, source: str, stamp: str, folder: Path) -> None:
    print(f"Fetching the image of {folder.name}", file=sys.stderr)
    if earlier := _pin_for(folder, request):
        source = image_tools.by_digest(source, earlier.digest)
    manifest = image_tools.read_manifest(source)
    source = image_tools.by_digest(source, manifest.digest)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".fetching-") as name:
        scratch = Path(name)
        variant = request.architecture or next(iter(manifest.architectures), None)
        files, system = _unpack(source, variant, scratch / "devices")
        if request.architecture not in (None, system.architecture):
            raise UnfitImageError(
                f"is for {system.architecture}, not {request.architecture}",
                "Change the target's architecture, or use another image.",
            )
        _refuse_another_system(system, folder)
        archives, keyring = _apt_sources(files, system.suite)
        tarballs = [pack(files, scratch / "files.tar")]
        if _needs_pc_variant(system) and _PC in manifest.architectures:
            pc_files, pc_system = _unpack(source, _PC, scratch / "pc")
            if pc_system == replace(system, architecture=_PC):
                tarballs.append(pack(pc_files, scratch / "pc.tar"))
        pc_tarball = tarballs[1] if len(tarballs) > 1 else None
        pinned = PinnedImage(
            request, stamp, manifest.digest, system, archives, keyring, tarballs[0], pc_tarball
        )
        folder.mkdir(exist_ok=True)
        # A crash must not leave an earlier pin beside the new files.
        (folder / _PIN).unlink(missing_ok=True)
        for tarball in tarballs:
            Path(tarball.location).rename(folder / tarball.filename)
        write_private(folder / _PIN, json.dumps(to_json(pinned), indent=1).encode())
    described = f"{system.suite} on {system.architecture}, with Python {system.python}"
    print(f"Pinned {manifest.digest}: {one_line(described)}", file=sys.stderr)


def _refuse_another_system(system: ImageSystem, folder: Path) -> None:
    """A tag such as 3.13-slim moves to the next Debian release, which the target's wheels may not suit.

    The record lies outside the target's folder, which is deleted in order to follow a tag.
    """
    record = folder.parent / "_systems" / folder.name
    now = f"{system.suite} on {system.architecture} with Python {system.python.rpartition('.')[0]}"
    if not record.exists():
        record.parent.mkdir(exist_ok=True)
        write_private(record, now.encode())
    elif (before := record.read_text()) != now:
        raise UnfitImageError(
            f"is now {now}, and the target's wheels are for {before}",
            f"Give the target a new name, or keep the old image. If it has no wheels, delete {record}.",
        )


def _unpack(source: str, architecture: str | None, folder: Path) -> tuple[Path, ImageSystem]:
    folder.mkdir()
    search_path = image_tools.unpack_image(source, architecture, folder / "unpacked")
    move_harmless_files(folder / "unpacked", folder / "files")
    return folder / "files", describe_system(folder / "files", search_path)


def _needs_pc_variant(system: ImageSystem) -> bool:
    """A PC runs its own build of the image's Python. No Debian release has one of 3.10 or 3.12."""
    in_debian = {python.rpartition(".")[0] for python, _ in SUITES.values()}
    is_own = not system.interpreter.startswith("/usr/bin/")
    return is_own and system.architecture != _PC and system.python.rpartition(".")[0] not in in_debian


def _apt_sources(files: Path, suite: str) -> tuple[tuple[Archive, ...], str | None]:
    try:
        archives, keyrings = read_apt_sources(files, suite, "the image")
        keyring = pool_keyrings(keyrings, "the image")
    except (UsageError, ValueError) as error:
        cause = error.cause if isinstance(error, UsageError) else str(error)
        print(f"Not using its apt sources: {one_line(cause.replace(str(files), ''))}", file=sys.stderr)
        return (), None
    # A file: source would name a folder of the slave's.
    on_the_web = tuple(each for each in archives if _WEB_ADDRESS.fullmatch(each.mirror))
    return (on_the_web, keyring) if on_the_web and on_the_web[0].suite == suite else ((), None)
