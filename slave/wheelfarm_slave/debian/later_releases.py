"""The Debian releases after a target's own: their versions of a library, its headers, and its source.

apt fetches all of it, and checks each file against the release's signed lists.
"""

import functools
import re
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import DEBIAN_PACKAGE
from wheelfarm_common.model.targets import SUITES, Target
from wheelfarm_slave.debian.relations import (
    first_choices,
    parse_stanzas,
    source_of,
    upstream_version,
    version_order,
)
from wheelfarm_slave.roots.apt import ArchiveError, apt_command, archive_key, write_apt_state
from wheelfarm_slave.roots.cache import Cache, cache_key
from wheelfarm_slave.sandbox.host_programs import complaint, require, run_program

# An archive soon drops the files that a newer version has replaced.
_LISTS_LIFETIME = 86400
_RETRY_SECONDS = 3600
_IDENTIFIER = re.compile(rb"[A-Za-z_]\w+")


@frozen
class SourcePackage:
    suite: str
    name: str
    version: str

    @property
    def upstream_version(self) -> str:
        return upstream_version(self.version)


def later_suites(suite: str) -> list[str]:
    """The nearest first. Debian's releases are in the order of their glibc."""
    in_order = sorted(SUITES, key=lambda name: version_order(SUITES[name][1]))
    return in_order[in_order.index(suite) + 1 :] if suite in in_order else []


class LaterRelease:
    """Its methods raise ArchiveError if Debian can't be reached."""

    def __init__(self, suite: str, target: Target, cache: Cache, progress: Callable[[str], None]) -> None:
        self.suite = suite
        # A source package suits any mirror's system, and a mirror need not have the later release.
        self._target = Target(f"{suite}-{target.architecture}", suite, target.architecture, *SUITES[suite])
        self._cache = cache
        self._progress = progress

    def source_of(self, package: str) -> SourcePackage | None:
        """The newest source from which this release builds the package."""
        if not DEBIAN_PACKAGE.fullmatch(package):
            return None
        shown = self.show([package])
        for stanza in parse_stanzas(shown.splitlines(keepends=True), ("Package", "Source", "Version")):
            # A package that was only compiled again has a version of its own.
            version = stanza.get("Source", "").partition(" ")[2].strip("()") or stanza["Version"]
            return SourcePackage(self.suite, source_of(stanza), version)
        return None

    def show(self, packages: list[str]) -> str:
        return self._apt("apt-cache", "show", "--no-all-versions", *packages).stdout

    def build_dependencies(self, source: SourcePackage) -> list[str]:
        shown = self._apt("apt-cache", "showsrc", "--only-source", source.name).stdout
        fields = ("Version", "Build-Depends", "Build-Depends-Arch")
        for stanza in parse_stanzas(shown.splitlines(keepends=True), fields):
            if stanza.pop("Version") == source.version:
                return first_choices(",".join(stanza.values()))
        return []

    def download_source(self, source: SourcePackage, folder: Path) -> None:
        wanted = f"{source.name}={source.version}"
        self._fetch(folder, "source", "--download-only", "--only-source", wanted)

    def names_in_headers(self, package: str, source: SourcePackage) -> frozenset[str]:
        """Every identifier in the package's headers."""

        def make(entry: Path) -> None:
            with tempfile.TemporaryDirectory(dir=entry.parent) as folder:
                self._fetch(Path(folder), "download", package)
                names = _names_in_headers(next(Path(folder).glob("*.deb")))
            (entry / "names").write_bytes(b"\n".join(sorted(names)))

        key = cache_key(archive_key(self._target), package, source.version)
        return frozenset((self._cache.entry("declarations", key, make) / "names").read_text().split())

    def _fetch(self, folder: Path, *arguments: str) -> None:
        if (result := self._apt("apt-get", *arguments, folder=folder)).returncode:
            cause = complaint(result, folder)
            # apt names each file that it could not fetch, and one says enough.
            raise self._unreachable(cause.removeprefix("E: ").partition(" E: ")[0])

    def _apt(
        self, program: str, *arguments: str, folder: Path = Path("/")
    ) -> subprocess.CompletedProcess[str]:
        command, environment = apt_command(program, self._state, *arguments)
        return run_program(["env", "--chdir", folder, *command], environment=environment)

    @functools.cached_property
    def _state(self) -> Path:
        key = cache_key(archive_key(self._target), int(time.time() // _LISTS_LIFETIME))
        if cause := self._cache.recall(key, _RETRY_SECONDS):
            raise self._unreachable(cause)
        return self._cache.entry("later-lists", key, functools.partial(self._update, key))

    def _update(self, key: str, state: Path) -> None:
        self._progress(f"fetching the package and source lists of {self._target.name}")
        write_apt_state(self._target, state)
        sources = state / "etc/apt/sources.list"
        binaries = sources.read_text()
        sources.write_text(binaries + re.sub(r"(?m)^deb ", "deb-src ", binaries))
        command, environment = apt_command("apt-get", state, "update", "-opkgCacheFile::Generate=false")
        if (result := run_program(command, environment=environment)).returncode:
            self._cache.remember(key, cause := complaint(result, state))
            raise self._unreachable(cause)

    def _unreachable(self, cause: str) -> ArchiveError:
        return ArchiveError(f"Cannot use Debian's archive of {self.suite}: {cause}", "Check the network.")


def _names_in_headers(package: Path) -> set[bytes]:
    names: set[bytes] = set()
    command = [require("dpkg-deb"), "--fsys-tarfile", str(package)]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process,
        tarfile.open(fileobj=process.stdout, mode="r|") as archive,
    ):
        for member in archive:
            if "/include/" in member.name and member.isfile() and (file := archive.extractfile(member)):
                names.update(identifiers_in(file.read()))
    return names


def identifiers_in(header: bytes) -> list[bytes]:
    return _IDENTIFIER.findall(header)
