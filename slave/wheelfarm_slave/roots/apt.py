"""The host's apt, on a private state: a target's sources, its package lists, its Contents, and downloads."""

import base64
import binascii
import math
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from wheelfarm_common.model.errors import FarmError, TargetError
from wheelfarm_common.model.targets import Archive, Target
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_common.system.durable_files import write_private
from wheelfarm_slave.roots.cache import Cache, cache_key
from wheelfarm_slave.roots.ended_suites import without_ended_suites
from wheelfarm_slave.sandbox import machine
from wheelfarm_slave.sandbox.host_programs import complaint, run_program

# Of the host's settings, only how it reaches an archive. Its hooks and pins have no business here.
_HOST_SETTING = re.compile(r"Acquire::(https?::|Check-Valid-Until|Check-Date|Force)", re.IGNORECASE)
# A Pi unpacks lists in gzip several times as fast as in xz, and some are kept in gzip anyway.
_SETTINGS = """
Dir::Etc::main "/dev/null";
Dir::Etc::parts "/dev/null";
Dir::Cache::pkgcache "";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
APT::Update::Error-Mode "any";
Acquire::CompressionTypes::Order:: "gz";
Acquire::Languages "none";
Acquire::Retries "2";
Debug::NoLocking "true";
"""
# apt 3 refuses a key that signed itself with SHA-1, as Raspbian's did. An archive still may not sign with it.
_OLD_KEY_POLICY = '[hash_algorithms]\nsha1.second_preimage_resistance = "always"\n'
_POLICY_FILE = "etc/apt/sequoia.config"


def archive_key(target: Target) -> str:
    """Stands for all that decides a target's packages. Targets that agree on it share their roots."""
    first = (target.suite, target.machine.debian, target.mirror, target.keyring, target.components)
    return cache_key(*first, *map(_source_line, target.archives))


def write_apt_state(target: Target, state: Path, *, with_updates: bool = True) -> None:
    """Lay out a private apt folder, with no package lists yet."""
    for name in (
        "etc/apt/trusted.gpg.d",
        "etc/apt/preferences.d",
        "var/lib/apt/lists/partial",
        "var/cache/apt",
    ):
        (state / name).mkdir(parents=True)
    (state / "status").touch()
    for number, keyring in enumerate(_keyrings(target)):
        suffix = "asc" if keyring.lstrip().startswith(b"-----BEGIN") else "gpg"
        (state / f"etc/apt/trusted.gpg.d/archive-{number}.{suffix}").write_bytes(keyring)
    if target.keyring is not None:
        (state / _POLICY_FILE).write_text(_OLD_KEY_POLICY)
    first, *updates = _base_sources(target).splitlines()
    further = [_source_line(each) for each in target.archives if with_updates or each.suite == target.suite]
    sources = "\n".join([first, *(updates if with_updates else ()), *further])
    # A mirror's or a proxy's URL may hold a password.
    write_private(state / "etc/apt/sources.list", f"{sources}\n".encode())
    write_apt_settings(target, state)


def write_apt_settings(target: Target, state: Path) -> None:
    """The one file of a state that depends on the host."""
    host_settings = [
        line for line in run_program(["apt-config", "dump"]).stdout.splitlines() if _HOST_SETTING.match(line)
    ]
    architecture = target.machine.debian
    settings = f'{_SETTINGS}APT::Architecture "{architecture}";\nAPT::Architectures "{architecture}";\n'
    settings += "".join(f"{line}\n" for line in host_settings)
    write_private(state / "etc/apt/apt.conf", settings.encode())


def _keyrings(target: Target) -> Iterator[bytes]:
    if target.keyring is not None:
        try:
            yield base64.b64decode(target.keyring)
        except binascii.Error:
            raise TargetError(
                f"The keyring of {target.name} is damaged", "Check the target's settings."
            ) from None
    if target.keyring is None or target.archives:
        if not machine.DEBIAN_KEYRING.is_file():
            raise machine.missing_keyring()
        yield machine.DEBIAN_KEYRING.read_bytes()


def _source_line(archive: Archive) -> str:
    return f"deb {archive.mirror.replace(' ', '%20')} {archive.suite} {' '.join(archive.components)}"


def base_mirror(target: Target) -> str:
    return _base_sources(target).split()[1]


def _base_sources(target: Target) -> str:
    if target.mirror is not None:
        return _source_line(Archive(target.mirror, target.suite, target.components))
    # mmdebstrap knows Debian's archives, those for updates and security too. It installs nothing here.
    with tempfile.TemporaryDirectory() as folder:
        result = run_program(
            [
                *("mmdebstrap", "--mode=chrootless", "--variant=extract", "--quiet"),
                "--skip=update,check/chrootless",
                f"--architectures={target.machine.debian}",
                f"--components={','.join(target.components)}",
                '--setup-hook=cp "$1"/etc/apt/sources.list "$1"/..',
                *(target.suite, Path(folder, "root")),
            ]
        )
        if result.returncode:
            raise TargetError(
                f"mmdebstrap knows no archive for {target.suite}: {complaint(result, Path(folder))}",
                "Give the target a mirror and a keyring.",
            )
        return re.sub(r"\[[^]]*\] ", "", Path(folder, "sources.list").read_text())


_CONTENTS_LIFETIME = 30 * 86400
_RETRY_SECONDS = 3600
_NOTICES = "notices"
_CONTENTS_PLACES = {"Contents": "$(COMPONENT)/Contents-$(ARCHITECTURE)", "Flat": "Contents-$(ARCHITECTURE)"}
_PLANNED_FILE = re.compile(r"^'.+' (\S+\.deb) \d+ ?(\S*)", re.MULTILINE)


class UnknownPackageError(FarmError):
    """Debian packages that the target's archive lacks, or that can't be installed together."""


class ArchiveError(TargetError):
    """The target's archive can't be reached, or can't be trusted."""


class _FileGoneError(ArchiveError):
    """The archive lists a file that it does not have."""


class Apt:
    def __init__(self, target: Target, cache: Cache, progress: Callable[[str], None]) -> None:
        self._target = target
        self._cache = cache
        self._progress = progress
        self._key = archive_key(target)
        self._generation: int | None = None

    def query(self, *arguments: str) -> str:
        """What apt-cache prints, for a system on which nothing is installed."""
        # Each start of apt takes a third of a second on a PC, and lists never change.
        lists = self._lists()
        key = cache_key("apt-cache", str(lists), lists.stat().st_mtime_ns, arguments)
        if (answer := self._cache.recall(key, math.inf)) is None:
            result = _run_apt("apt-cache", lists, *arguments)
            answer = result.stdout
            if result.returncode == 0:
                self._cache.remember(key, answer)
        return answer

    def has(self, name: str) -> bool:
        """Whether the archive has a real package of that name."""
        return name in self.names()

    def version(self, name: str) -> str | None:
        """The one that would be installed."""
        found = re.search(r"^Version: (\S+)", self.query("show", "--no-all-versions", name), re.MULTILINE)
        return found[1] if found else None

    def notices(self) -> list[str]:
        """How the archive has changed since the release was current. Nothing is fetched for this."""
        generation = self._cache.newest_generation("lists", self._key)
        state = self._cache.find("lists", f"{self._key}-{generation}")
        if state is None or not (state / _NOTICES).exists():
            return []
        return (state / _NOTICES).read_text().splitlines()

    def names(self) -> frozenset[str]:
        """Those of all real packages."""
        return frozenset(self.query("pkgnames").split())

    def package_lists(self) -> tuple[Path, ...]:
        """The archive's Packages files."""
        return tuple(sorted((self._lists() / "var/lib/apt/lists").glob("*_Packages")))

    def source_lists(self) -> tuple[Path, ...]:
        """The archive's Sources files, in gzip. A mirror of binary packages alone has none."""
        try:
            folder = self._other_lists("sources", "source lists", {"Origins": "$(COMPONENT)/source/Sources"})
        except ArchiveError as error:
            self._progress(f"doing without the source lists: {error.cause}")
            return ()
        return tuple(sorted(folder.glob("*_Sources.gz")))

    def contents(self) -> tuple[Path, ...]:
        """The archive's Contents files, in gzip, with a line `path  section/package,...` for each file."""
        return tuple(
            sorted(self._other_lists("contents", "file lists", _CONTENTS_PLACES).glob("*Contents-*.gz"))
        )

    def _other_lists(self, kind: str, what: str, places: dict[str, str]) -> Path:
        options = ["-oAcquire::IndexTargets::deb::Packages::DefaultEnabled=false"]
        for name, place in places.items():
            settings = {"MetaKey": place, "Description": name, "ShortDescription": name}
            settings |= {"KeepCompressed": "true", "KeepCompressedAs": "gz"}
            options += [
                f"-oAcquire::IndexTargets::deb::{name}::{key}={value}" for key, value in settings.items()
            ]
        key = f"{self._key}-{int(time.time() // _CONTENTS_LIFETIME)}"
        # Updates bring hardly a new file, and their lists change so often that a mirror may be behind.
        state = self._cache.entry(kind, key, partial(self._update, what, options, with_updates=False))
        return state / "var/lib/apt/lists"

    def download(self, packages: Sequence[str], status: Path | None, folder: Path) -> list[Path]:
        """Fetch the packages into the folder, with all that they need beyond those in dpkg's status file."""
        try:
            return self._download(packages, status, folder)
        except ArchiveError:
            # An archive drops a file once it has a newer version, so old lists lead to a 404.
            self._generation = (self._generation or 0) + 1
        try:
            return self._download(packages, status, folder)
        except _FileGoneError as error:
            # A suite that has ended may lose its files before its lists.
            self._progress(f"taking the release's own packages, without updates. {error.cause}")
            return self._download(packages, status, folder, without_updates=True)

    def updates(self, status: Path) -> list[str] | None:
        """The packages in dpkg's status file that have a newer version. None if the archive can't say now."""
        try:
            lists = self._lists()
        except ArchiveError:
            return None
        if (self._generation or 0) < self._cache.updated_to:
            return None
        listed = _run_apt("apt", lists, "list", "--upgradable", f"-oDir::State::status={status}")
        return None if listed.returncode else re.findall(r"^(\S+)/", listed.stdout, re.MULTILINE)

    def _lists(self) -> Path:
        """Lists never change under a reader: a refresh makes the next generation of them."""
        if self._generation is None:
            known, wanted = self._cache.newest_generation("lists", self._key), self._cache.updated_to
            keeps_known = known is not None and (known >= wanted or not self._refresh(wanted))
            self._generation = known if keeps_known else wanted
        return self._lists_of(self._generation or 0)

    def _refresh(self, generation: int) -> bool:
        """An archive that is down must not stop builds that have all they need, nor delay each of them."""
        failed = cache_key("failed refresh", self._key, generation)
        if self._cache.recall(failed, _RETRY_SECONDS) is not None:
            return False
        try:
            self._lists_of(generation)
        except ArchiveError as error:
            self._progress(f"going on without updates. {error.cause}")
            self._cache.remember(failed, error.cause)
            return False
        return True

    def _lists_of(self, generation: int) -> Path:
        key = f"{self._key}-{generation}"
        return self._cache.entry("lists", key, partial(self._update, "package lists", []))

    def _update(self, what: str, options: list[str], state: Path, *, with_updates: bool = True) -> None:
        self._progress(f"fetching the {what} of {self._target.name}")
        write_apt_state(self._target, state, with_updates=with_updates)
        update = partial(_run_apt, "apt-get", state, "update", "-opkgCacheFile::Generate=false", *options)
        sources = state / "etc/apt/sources.list"
        while (result := update()).returncode:
            change = without_ended_suites(sources.read_text(), self._target.suite, result.stdout)
            if change is None:
                raise self._unreachable(result)
            sources.write_text(change.sources)
            with (state / _NOTICES).open("a") as notices:
                notices.writelines(f"{notice}\n" for notice in change.notices)

    def _download(
        self, packages: Sequence[str], status: Path | None, folder: Path, *, without_updates: bool = False
    ) -> list[Path]:
        for stale in folder.glob("*.deb"):
            stale.unlink()
        (folder / "partial").mkdir(exist_ok=True)
        options = [f"-oDir::Cache::archives={folder}", "--yes", "--no-remove"]
        if status:
            options.append(f"-oDir::State::status={status}")
        if without_updates:
            pins = folder / "pins"
            pins.write_text(f"Package: *\nPin: release n={self._target.suite}\nPin-Priority: 1001\n")
            options += ["--allow-downgrades", f"-oDir::Etc::preferences={pins}"]
        install = partial(_run_apt, "apt-get", self._lists(), "install", *options, *packages)
        plan = install("--print-uris")
        if plan.returncode and status and not without_updates and (self._target.image or self.notices()):
            # A library may be from a suite that has ended. Its headers need the version that is left.
            return self._download(packages, status, folder, without_updates=True)
        if plan.returncode:
            unmet = [line for line in plan.stdout.splitlines() if " but " in line]
            raise UnknownPackageError(
                f"{', '.join(packages)} cannot be installed on {self._target.name}: "
                + one_line(" ".join([*unmet, complaint(plan, folder)])),
                "Check the names against the target's archive.",
            )
        keys = {
            name: cache_key(self._key, name, digest) for name, digest in _PLANNED_FILE.findall(plan.stdout)
        }
        missing = [name for name, key in keys.items() if not self._link_cached(key, folder / name)]
        if missing:
            self._progress(f"downloading {len(missing)} Debian packages for {self._target.name}")
            if (result := install("--download-only")).returncode:
                raise self._unreachable(result)
        for name in missing:
            with Cache(self._cache.path) as briefly:
                briefly.entry("debs", keys[name], partial(_keep, folder / name))
        return [folder / name for name in keys]

    def _link_cached(self, key: str, destination: Path) -> bool:
        # Holding each of some hundred entries to the end would use up the process's descriptors.
        with Cache(self._cache.path) as briefly:
            if content := briefly.find("debs", key):
                destination.hardlink_to(content / "package.deb")
            return content is not None

    def _unreachable(self, result: subprocess.CompletedProcess[str]) -> ArchiveError:
        last_words = complaint(result, self._cache.path)
        failure = re.search(r"^E: (Failed to fetch .*)", result.stderr, re.MULTILINE)
        cause = one_line(without_credentials(failure[1])) if failure else last_words
        kind = _FileGoneError if failure and " 404 " in failure[1] else ArchiveError
        return kind(
            f"Cannot use the Debian archive of {self._target.name}: {cause}",
            "Check the network, and the target's mirror and keyring.",
        )


def _keep(package: Path, content: Path) -> None:
    (content / "package.deb").hardlink_to(package)


def _run_apt(program: str, state: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    command, environment = apt_command(program, state, *arguments)
    return run_program(command, environment=environment)


def apt_command(program: str, state: Path, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """The command line and the environment that keep one of apt's programs to a private state."""
    places = (f"-oDir={state}", f"-oDir::State::status={state}/status")
    # Without Pattern-Only, apt reads a name that it does not know as a regular expression.
    command = [program, "-q", *places, "-oAPT::Cmd::Pattern-Only=true", *arguments]
    environment = {"APT_CONFIG": str(state / "etc/apt/apt.conf")}
    if (state / _POLICY_FILE).exists():
        environment["APT_SEQUOIA_CRYPTO_POLICY"] = str(state / _POLICY_FILE)
    return command, environment
