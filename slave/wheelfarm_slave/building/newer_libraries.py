"""A library from a later Debian release's source, built against the target's own root, as a cached layer."""

import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.text import one_line
from wheelfarm_slave.building.errors import NewerLibraryError
from wheelfarm_slave.building.wrappers import SCRIPTS, compiler_script, write_wrappers
from wheelfarm_slave.debian.later_releases import LaterRelease, SourcePackage, later_suites
from wheelfarm_slave.debian.names import library_name
from wheelfarm_slave.debian.relations import development_packages_in_use, installed_sources
from wheelfarm_slave.roots.apt import ArchiveError, archive_key
from wheelfarm_slave.roots.cache import cache_key
from wheelfarm_slave.roots.native_tools import with_native_tools
from wheelfarm_slave.roots.target_roots import Roots
from wheelfarm_slave.sandbox.host_programs import remove_tree
from wheelfarm_slave.sandbox.isolation import SEARCH_PATH, Mount
from wheelfarm_slave.sandbox.limits import SandboxLimits
from wheelfarm_slave.sandbox.runner import capture

_SCRIPT = "build_library.py"
_FAILURE_SECONDS = 86400
_LAST_LINES = 30
# Debug information would be most of the wheel, and holds the paths of the build.
_OPTIONS = BuildOptions(last_flags=("-g0",))
# Of a source's build dependencies besides libraries. The others make its documentation, or its packages.
_TOOLS = ("cmake", "meson", "bison", "flex", "gettext", "gperf", "nasm", "yasm", "xxd")
_AUTOTOOLS = ("autoconf", "automake", "libtool")
_NOT_LIBRARIES = ("python", "libpython", "dpkg", "autotools", "librust", "libgtest", "libgmock")
_UNUSED_FOLDERS = ("doc", "gtk-doc", "info", "locale", "man")


@frozen
class NewerLibrary:
    package: str
    """The -dev package whose files it covers."""
    source: SourcePackage
    debian_packages: tuple[str, ...]
    """The target's own -dev packages that it was built with."""
    layer: Path
    copyright: Path


def is_part_of_the_system(source: str, roots: Roots) -> bool:
    """Whether a device's Python may have it loaded already. A second copy would clash with that."""
    own = {name for name, _ in installed_sources(roots.runtime()).values()}
    return source in own or source.startswith("gcc-")


class NewerLibraries:
    def __init__(self, roots: Roots, limits: SandboxLimits, jobs: int, note: Callable[[str], None]) -> None:
        self._roots = roots
        self._limits = limits
        self._jobs = jobs
        self._note = note
        self._made: dict[tuple[str, str], NewerLibrary] = {}

    def of(self, wanted: Mapping[str, str]) -> list[NewerLibrary]:
        """For each -dev package and later release. Raises NewerLibraryError."""
        for package, suite in wanted.items() - self._made.keys():
            try:
                self._made[package, suite] = self._find_or_build(package, suite)
            except ArchiveError as error:
                raise NewerLibraryError(package, suite, error.cause) from None
        return [self._made[each] for each in wanted.items()]

    def _find_or_build(self, package: str, suite: str) -> NewerLibrary:
        roots, cache = self._roots, self._roots.cache
        if suite not in later_suites(roots.target.suite):
            raise NewerLibraryError(package, suite, f"that is no Debian release after {roots.target.suite}")
        release = LaterRelease(suite, roots.target, cache, roots.progress)
        if (source := release.source_of(package)) is None:
            raise NewerLibraryError(package, suite, "that release has no such package")
        if is_part_of_the_system(source.name, roots):
            raise NewerLibraryError(package, suite, "the device's Python has its own copy loaded")
        needed, available = release.build_dependencies(source), roots.apt.names()
        libraries = [x for x in needed if x.endswith("-dev") and not x.startswith(_NOT_LIBRARIES)]
        candidates = [name for name in libraries if name in available]
        present = tuple(development_packages_in_use(candidates, package, self._show, release.show))
        absent = [library_name(x).replace("_", "") for x in libraries if x not in present]
        tools = [x for x in needed if x in _TOOLS]
        if "cmake" not in tools and "meson" not in tools:
            tools += _AUTOTOOLS
        packages = ["dpkg-dev", *tools, *present]
        script = (SCRIPTS.source / _SCRIPT).read_text() + compiler_script(roots.target, _OPTIONS)
        versions = dict(roots.build(packages).packages)
        system = [archive_key(roots.target), roots.target.architecture]
        system += [image.tarball.sha256] if (image := roots.target.image) else []
        key = cache_key(*system, vars(source), versions, script)
        if cause := cache.recall(key, _FAILURE_SECONDS):
            raise NewerLibraryError(package, suite, cause)
        make = functools.partial(self._build, release, source, packages, absent)
        try:
            entry = cache.entry("libraries", key, make)
        except _Unbuildable as failure:
            cache.remember(key, str(failure))
            raise NewerLibraryError(package, suite, str(failure)) from None
        return NewerLibrary(package, source, present, entry / "layer", entry / "copyright")

    def _show(self, packages: list[str]) -> str:
        return self._roots.apt.query("show", "--no-all-versions", *packages)

    def _build(
        self,
        release: LaterRelease,
        source: SourcePackage,
        packages: Sequence[str],
        absent: Sequence[str],
        entry: Path,
    ) -> None:
        roots, triplet = self._roots, self._roots.target.machine.triplet
        roots.progress(f"building {source.name} {source.version} of {source.suite} for {roots.target.name}")
        toolbox = with_native_tools(roots, roots.build(packages))
        with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
            downloads, build, compiled = (Path(scratch, x) for x in ("downloads", "build", "compiled"))
            # The compiler's wrapper writes to the last two.
            for folder in (downloads, build / "farm", compiled):
                folder.mkdir(parents=True)
            release.download_source(source, downloads)
            write_wrappers(build / "bin", toolbox.root, _OPTIONS, self._jobs)
            variables = {"PATH": f"/build/bin:{SEARCH_PATH}", "MAKEFLAGS": f"-j{self._jobs}"}
            # The same source is to give the same bytes on every slave.
            variables |= {"CCACHE_DISABLE": "1", "SOURCE_DATE_EPOCH": "315619200"}
            ending, output = capture(
                toolbox.root,
                [toolbox.python, "-IS", f"{SCRIPTS.destination}/{_SCRIPT}", triplet, *absent],
                mounts=[
                    SCRIPTS,
                    Mount(downloads, "/downloads"),
                    Mount(build, "/build", writable=True),
                    Mount(compiled, "/compiled", writable=True),
                ],
                environment=toolbox.variables | variables,
                limits=self._limits,
                scratch=Path(scratch),
            )
            if ending.exceeded:
                # Not remembered, since another job may have higher limits.
                why = f"its build passed the limit of {ending.exceeded}"
                raise NewerLibraryError(source.name, source.suite, why)
            if ending.exit_status:
                self._note("\n".join(map(one_line, output.splitlines()[-_LAST_LINES:])))
                raise _Unbuildable("it does not build with the target's own libraries and tools")
            _keep_installed(build / "stage", entry, triplet)


class _Unbuildable(Exception):
    """The same source would fail again in the same root."""


def _keep_installed(stage: Path, entry: Path, triplet: str) -> None:
    """Only /usr becomes the layer. A folder such as /lib would hide the root's link of that name."""
    paths = (stage, stage / "usr", stage / "usr/share", stage / "copyright")
    if any(path.is_symlink() for path in paths) or not (stage / "usr").is_dir():
        raise _Unbuildable("it installs nothing in /usr")
    for name in _UNUSED_FOLDERS:
        remove_tree(stage / "usr/share" / name)
    if path := next(_own_files_in_use(stage, triplet), None):
        raise _Unbuildable(f"it needs its files in {path}, which a wheel can't put there")
    (entry / "layer").mkdir()
    (stage / "usr").rename(entry / "layer/usr")
    (stage / "copyright").rename(entry / "copyright")


def shared_libraries(layer: Path, triplet: str) -> list[Path]:
    """The files themselves, without the links to them."""
    found = (path for folder in (f"usr/lib/{triplet}", "usr/lib") for path in (layer / folder).glob("*.so*"))
    inside = (path for path in found if path.resolve() == layer.resolve() / path.relative_to(layer))
    return sorted(path for path in inside if path.is_file())


def _own_files_in_use(stage: Path, triplet: str) -> Iterator[str]:
    """The folders of plug-ins or data that the build has filled, and that its libraries name."""
    code = b"".join(path.read_bytes() for path in shared_libraries(stage, triplet))
    for parent in ("usr/share", "usr/libexec", f"usr/lib/{triplet}"):
        for folder in (stage / parent).glob("*/"):
            is_filled = any(files for _, _, files in os.walk(folder))
            if is_filled and os.fsencode(path := f"/{parent}/{folder.name}") in code:
                yield path
