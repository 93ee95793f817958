"""A target's roots: one to run wheels in, one to build them in, and layers of Debian packages on either."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from wheelfarm_common.model.errors import TargetError
from wheelfarm_common.model.targets import SUITES, Image, Tarball, Target, debian_target
from wheelfarm_common.wheels.elf import read_elf
from wheelfarm_slave.roots import finishing, other_python
from wheelfarm_slave.roots.apt import Apt, UnknownPackageError, archive_key, base_mirror
from wheelfarm_slave.roots.cache import Cache, cache_key, generation_key
from wheelfarm_slave.roots.image_root import image_root, make_image_layers
from wheelfarm_slave.roots.unpacking import STATUS, installed_versions, unpack
from wheelfarm_slave.sandbox import machine
from wheelfarm_slave.sandbox.root import Root

RUNTIME_PACKAGES = (
    *("python3", "base-files", "bash", "coreutils", "dash", "debianutils", "diffutils", "findutils"),
    *("grep", "gzip", "hostname", "libc-bin", "mawk", "sed", "tar"),
)
"""Python, and those of Debian's essential packages that have a use without an init system."""
BUILD_PACKAGES = (
    "python3-dev",
    "gcc",
    "g++",
    "make",
    "pkg-config",
    "ccache",
    "patch",
    "perl-base",
    "bzip2",
    "xz-utils",
)
"""The compiler and its companions. Some are essential packages, which others use without saying so."""
_CURRENT_RUST = frozenset({"cargo-web", "rustc-web"})
_LAYERS_VERSION = 2
"""Of the way in which further packages are unpacked."""
_ARCHIVE_CHECK_SECONDS = 3600
_TOOLS_SUITE = "bookworm"


class Roots:
    def __init__(
        self,
        target: Target,
        cache: Cache,
        progress: Callable[[str], None] = lambda text: None,
        fetch_tarball: Callable[[Tarball, Path], None] | None = None,
    ) -> None:
        """Only a target with an image or a `python_archive` needs a way to fetch that."""
        self.target = target
        self._distribution = target.distribution
        self._fetch_tarball = fetch_tarball
        self.cache = cache
        self.progress = progress
        self.apt = Apt(target, cache, progress)
        self._stacked: dict[str, Root] = {}
        self._announced: set[str] = set()

    def runtime(self, packages: Iterable[str] = ()) -> Root:
        """Python with no compiler and no headers, as on a user's device, plus the packages."""
        return self._with_python(self._with_packages(self._runtime, packages))

    def build(self, packages: Iterable[str] = ()) -> Root:
        """The runtime root with a compiler and Python's headers, plus the packages."""
        root = self._with_python(self._with_packages(self._build, packages))
        for notice in self.apt.notices():
            if notice not in self._announced:
                self._announced.add(notice)
                self.progress(notice)
        return root

    @functools.cached_property
    def twin(self) -> "Roots | None":
        """For an emulated target: the same release on this machine's architecture.

        It comes from the target's own mirror if that has the architecture, and otherwise from Debian.
        """
        native, target = machine.native_architectures(), self._distribution
        if not native or not machine.is_emulated(target.architecture):
            return None
        debian = Target(f"{target.suite}-{native[0]}", target.suite, native[0], target.python, target.glibc)
        if not target.mirror:
            return Roots(replace(debian, components=target.components), self.cache, self.progress)
        updates = [each for each in target.archives if each.suite.startswith(f"{target.suite}-")]
        mirrored = replace(
            debian,
            mirror=_with_pc_packages(target.mirror, native[0]),
            keyring=target.keyring,
            components=target.components,
            archives=tuple(
                replace(each, mirror=_with_pc_packages(each.mirror, native[0])) for each in updates
            ),
        )
        choices = [mirrored, debian] if target.suite in SUITES else [mirrored]
        twins = (Roots(each, self.cache, self.progress) for each in choices)
        return next((each for each in twins if each._has_python()), None)

    @functools.cached_property
    def without_updates(self) -> "Roots | None":
        """For a target on Debian's archives: the release's own suite alone."""
        if self.target.mirror:
            return None
        roots = Roots(replace(self.target, mirror=base_mirror(self.target)), self.cache, self.progress)
        roots._debian = None  # Not even for Rust.
        return roots

    @functools.cached_property
    def python_twin(self) -> "Roots | None":
        """For an emulated target: a system on this machine whose Python has the target's minor version."""
        if self.twin and self.twin.target.architecture == "x86_64" and (pc := self.target.pc_tarball):
            image = replace(self.target.image, tarball=pc) if self.target.image else None
            target = replace(
                self.twin.target, python=self.target.python, image=image, python_archive=None if image else pc
            )
            return Roots(target, self.cache, self.progress, self._fetch_tarball)
        if self.twin is None or self.twin.target.python_minor == self.target.python_minor:
            return self.twin
        for suite in SUITES:
            target = debian_target(suite, self.twin.target.architecture)
            if target.python_minor == self.target.python_minor:
                roots = Roots(target, self.cache, self.progress)
                return roots if roots._has_python() else None
        return None

    @functools.cached_property
    def plain(self) -> "Roots":
        """The target's release as its archive has it, on this machine's architecture if possible."""
        if self.twin or self.target == self._distribution:
            return self.twin or self
        return Roots(self._distribution, self.cache, self.progress)

    @functools.cached_property
    def tools(self) -> "Roots":
        """Where the farm's own tools run: on this machine's architecture, with a Python that is recent."""
        if Version(self._distribution.python) >= Version(SUITES[_TOOLS_SUITE][0]):
            return self.plain
        return self._on_this_machine(_TOOLS_SUITE)

    @property
    def official(self) -> "Roots":
        """A release that only Debian has signed. An image, and the archives that it names, may be hostile."""
        if self.target.keyring is None:
            return self.plain
        suite = self.target.suite if self.target.suite in SUITES else _TOOLS_SUITE
        return self._on_this_machine(suite)

    def _on_this_machine(self, suite: str) -> "Roots":
        architecture = next(iter(machine.native_architectures()), self.target.architecture)
        return Roots(debian_target(suite, architecture), self.cache, self.progress)

    @property
    def python_key(self) -> str:
        """Part of the key of all that `byte_compile` touches. An image's Python must not write to others'."""
        target = self.target
        if target.image is None and target.keyring is None:
            return target.python_minor
        return cache_key(target.python_minor, archive_key(target), [each.sha256 for each in target.tarballs])

    def has_package(self, name: str) -> bool:
        """Whether a root can have the package."""
        return self.apt.has(name) or bool(
            name in _CURRENT_RUST and self._debian and self._debian.apt.has(name)
        )

    @functools.cached_property
    def _debian(self) -> "Roots | None":
        """For a target with its own mirror: Debian's archives, whose security suite has the current Rust.

        Not for ARMv6, since Rust's standard library ends up in the wheel, and Debian's is for ARMv7.
        """
        target = self._distribution
        if not target.mirror or target.suite not in SUITES or target.architecture == "armv6l":
            return None
        plain = Target(target.name, target.suite, target.architecture, target.python, target.glibc)
        debian = Roots(plain, self.cache, self.progress)
        return debian if debian._has_python() else None

    def _has_python(self) -> bool:
        """The answer is remembered, since an archive that can't be reached takes long to say so."""
        key = cache_key("has Python", archive_key(self.target), self.target.python_minor)
        if (answer := self.cache.recall(key, _ARCHIVE_CHECK_SECONDS)) is None:
            try:
                answer = "yes" if self.apt.has(f"python{self.target.python_minor}") else ""
            except TargetError as error:
                self.progress(f"no native tools come from there. {error.cause}")
                answer = ""
            self.cache.remember(key, answer)
        return bool(answer)

    def byte_compile(self, layer: Path, folder: str) -> None:
        """Compile a layer's modules for the target's Python, without emulation where that is possible."""
        roots = self.python_twin or self
        finishing.byte_compile(layer, folder, roots.runtime(), other_python.interpreter(roots.target))

    def _compile_standard_library(self, layer: Path, root: Root) -> None:
        """For a Python that comes without byte code. The root has the layer, and is not in the cache yet."""
        if self.python_twin:
            root = self.python_twin.runtime()
        library = other_python.standard_library(self.target)
        finishing.byte_compile(layer, library, root, other_python.interpreter(root.target))

    @contextlib.contextmanager
    def _fetched(self, tarball: Tarball, beside: Path) -> Iterator[Path]:
        assert self._fetch_tarball
        with tempfile.TemporaryDirectory(dir=beside.parent) as scratch:
            self._fetch_tarball(tarball, path := Path(scratch, "files.tar"))
            yield path

    def _with_python(self, root: Root) -> Root:
        target, archive = self.target, self.target.python_archive
        if archive is None:
            return root

        def make(layer: Path) -> None:
            self.progress(f"setting up Python {target.python} for {target.name}")
            with self._fetched(archive, layer) as tarball:
                other_python.make_python_layer(tarball, self._runtime, layer)
            self._compile_standard_library(layer, self._runtime.with_layers(layer))

        key = cache_key(archive.sha256 or archive.location, target.suite, target.extension_suffix)
        return root.with_layers(self.cache.entry("pythons", key, make))

    def _image_root(self, image: Image) -> Root:
        def make(content: Path) -> None:
            self.progress(f"unpacking the image of {self.target.name}")
            with self._fetched(image.tarball, content) as tarball:
                root = make_image_layers(tarball, self.target, content)
            self._compile_standard_library(root.folders[-1], root)

        key = cache_key(image.tarball.sha256, image.interpreter)
        if key not in self._stacked:
            content = self.cache.entry("images", key, make)
            root = image_root(self.target, content)
            self._stacked[key] = replace(
                root, folders=(*root.folders, *self._skeleton(root.folders[-1], key))
            )
        return self._stacked[key]

    # Not cached_property, which in Python 3.11 has one lock for a target and its twin.
    @property
    def _runtime(self) -> Root:
        if self.target.image:
            return self._image_root(self.target.image)
        root = self._stack(Root(self.target), RUNTIME_PACKAGES)
        if f"python{self._distribution.python_minor}" not in root.packages:
            raise TargetError(
                f"The archive of {self.target.name} has Python {root.packages['python3']}, "
                f"and the target says {self._distribution.python}",
                "Correct the target's python setting, or give that Python as python_archive.",
            )
        # Another target of the same archive may have made it.
        _check_architecture(root)
        return root

    @property
    def _build(self) -> Root:
        runtime, image = self._runtime, self.target.image
        if image is None:
            return self._stack(runtime, BUILD_PACKAGES)
        wanted = [*RUNTIME_PACKAGES, *BUILD_PACKAGES]
        # Its Python may be a package, and yet not the release's python3.
        if image.interpreter.startswith("/usr/bin/"):
            wanted.append(f"python{self.target.python_minor}-dev")
        return self._stack(runtime, [name for name in wanted if name not in runtime.packages])

    def _with_packages(self, plain: Root, packages: Iterable[str]) -> Root:
        wanted = sorted(set(packages) - plain.packages.keys())
        if not wanted:
            return plain
        root, rust = plain, sorted(_CURRENT_RUST.intersection(wanted))
        if rust and self._debian:
            # A mirror's own libraries may not suit Debian's Rust. It then has to do with its own.
            with contextlib.suppress(UnknownPackageError):
                root = replace(self._debian._stack(plain, rust), target=self.target)
        if wanted := [name for name in wanted if name not in root.packages]:
            root = self._stack(root, wanted)
        return replace(root, added=dict(sorted(root.packages.items() - plain.packages.items())))

    def _stack(self, below: Root, packages: Sequence[str]) -> Root:
        # The versions below are part of the key: a root that is made again may differ from the evicted one.
        # So is an image, since the layer's linker cache also lists libraries that no package has brought.
        image = [below.target.image.tarball.sha256] if below.target.image else []
        version = [] if tuple(packages) in (RUNTIME_PACKAGES, BUILD_PACKAGES) else [_LAYERS_VERSION]
        key = cache_key(archive_key(self.target), packages, dict(below.packages), *image, *version)
        if key not in self._stacked:
            make = functools.partial(self._make_layer, below, packages)
            layer = self.cache.entry("layers", generation_key(key, self._generation(key, below)), make)
            versions = installed_versions(layer)
            folders = (layer, *below.folders, *self._skeleton(layer, cache_key(layer.parent.name, versions)))
            self._stacked[key] = Root(self.target, folders, versions)
        return self._stacked[key]

    def _skeleton(self, layer: Path, key: str) -> list[Path]:
        """A bottom layer with only the layer's folders, where programs could not list them otherwise.

        qemu-user hands ext4's 64-bit directory offsets to a 32-bit program, whose readdir then fails unless
        it was built for large files. An overlay gives its own small offsets to a folder that two layers have.
        """
        if self.target.machine.debian != "armhf" or not machine.is_emulated(self.target.architecture):
            return []
        make = functools.partial(finishing.copy_folders, layer)
        return [self.cache.entry("skeletons", key, make)]

    def _generation(self, key: str, below: Root) -> int:
        """That of the newest layer, unless it is due for a check and the archive has updates for it."""
        known, wanted = self.cache.newest_generation("layers", key), self.cache.updated_to
        if known is None or known >= wanted:
            return known or wanted
        checked = cache_key(key, known, wanted)
        if self.cache.find("checked-layers", checked):
            return known
        layer = self.cache.find("layers", generation_key(key, known))
        updates = self.apt.updates(layer / STATUS) if layer else None
        if layer and updates:
            # What lies below is not this layer's to update, and an image's own packages never change.
            own = installed_versions(layer).items() - below.packages.items()
            updates = sorted({name for name, _ in own}.intersection(updates))
        if updates:
            self.progress(f"taking updates of {', '.join(updates)} for {self.target.name}")
            return wanted
        if updates is not None:
            self.cache.entry("checked-layers", checked, lambda _: None)
        return known

    def _make_layer(self, below: Root, packages: Sequence[str], layer: Path) -> None:
        plain = {RUNTIME_PACKAGES: "the runtime root", BUILD_PACKAGES: "the build root"}
        what = plain.get(tuple(packages), f"a layer with {' '.join(packages)}")
        self.progress(f"making {what} for {self.target.name}")
        with ThreadPoolExecutor(1) as pool, tempfile.TemporaryDirectory(dir=layer.parent) as downloads:
            # apt keeps only one core busy, so on first use the twin's root is made alongside.
            native = pool.submit(self.twin.runtime) if self.twin else None
            files = self.apt.download(packages, below.locate(STATUS), Path(downloads))
            self.progress(f"unpacking {len(files)} Debian packages for {self.target.name}")
            unpack(files, layer, below)
        root = below.with_layers(layer)
        if not below.folders:
            finishing.write_accounts(layer)
            finishing.write_environment(
                layer, self._distribution, finishing.DEBIANS_PYTHON, with_system_packages=True
            )
            _check_architecture(root)
        self.progress(f"writing the linker's cache and Python's byte code for {self.target.name}")
        finishing.write_linker_cache(layer, root)
        python = self._distribution.python_minor
        for folder in (f"/usr/lib/python{python}", "/usr/lib/python3/dist-packages"):
            finishing.borrow_byte_code(Path(folder), layer / folder[1:], python)
            finishing.byte_compile(layer, folder, native.result() if native else root)


def _with_pc_packages(mirror: str, architecture: str) -> str:
    """Ubuntu keeps ARM's packages in an archive of their own."""
    if architecture != "x86_64":
        return mirror
    return mirror.replace("//ports.ubuntu.com/ubuntu-ports", "//archive.ubuntu.com/ubuntu")


def _check_architecture(root: Root) -> None:
    """An archive's name for its architecture proves little: armhf is ARMv6 in some, and ARMv7 in Debian's."""
    target, python = root.target, root.locate(finishing.DEBIANS_PYTHON)
    if python is None:
        return
    with python.open("rb") as file:
        misfit = read_elf(file).misfit(target.architecture)
    if misfit:
        raise TargetError(
            f"The Python in the archive of {target.name} {misfit}",
            f"Give the target the mirror and keyring of an archive for {target.architecture}.",
        )
