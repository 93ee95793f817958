"""From something that a build or a device lacks to the Debian packages that may supply it, best first."""

import fnmatch
import itertools
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator
from importlib import resources
from typing import Protocol

from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.recipes import DEBIAN_PACKAGE
from wheelfarm_common.wheels.survey import library_stem
from wheelfarm_slave.debian.contents import DebianFile
from wheelfarm_slave.debian.names import bare_name, interface_number, library_name
from wheelfarm_slave.sandbox.root import Root

MAX_CANDIDATES = 3

_TABLES = tomllib.loads((resources.files(__package__) / "suppliers.toml").read_text(encoding="utf-8"))
_ORDINARY_WORDS = frozenset(_TABLES["ordinary_words"].split())
_CUSTOMARY_PACKAGES: dict[str, list[str]] = _TABLES["customary_packages"]
_MAX_HOLDERS_OFF_PATH = 3
"""More packages than this with a header of one name, and it is a common name like config.h."""
_NAME = re.compile(r"[a-z0-9_][a-z0-9_.+/-]*", re.IGNORECASE)
_PROGRAMMING_ERROR = re.compile(
    r"(?:Type|Attribute|Name|Index|Syntax|Unicode\w+|UnboundLocal)Error|re\.error"
)
_FOREIGN = re.compile(
    r"^(?:python3?-|pypy|golang-|librust-|libghc-|lib(?:32|64|x32)|android-|linux-headers)|-cross$|mingw|wasi"
)


class Index(Protocol):
    def named(self, pattern: str) -> list[DebianFile]: ...

    def at(self, path: str) -> list[DebianFile]: ...

    def has_package(self, package: str) -> bool: ...

    def files_of(self, package: str) -> list[str]: ...


@frozen
class Supply:
    """Packages that may have what a build lacks. A folder is set if the file lies off the usual path."""

    debian_packages: tuple[str, ...]
    include_folder: str = ""
    library_folder: str = ""
    pkg_config_folder: str = ""
    library: str = ""
    """The linker's name for a library that the build does not know it needs."""


class Suppliers:
    """Its methods raise ArchiveError if the archive's list of files can't be had."""

    def __init__(self, index: Index, triplet: str) -> None:
        self._index = index
        self._include_folders = ("/usr/include", f"/usr/include/{triplet}")
        self._library_folders = (f"/usr/lib/{triplet}", "/usr/lib")

    def of(self, lack: Lack, subject: str) -> list[Supply]:
        """For a build."""
        searches: dict[Lack, tuple[Callable[[str], Iterator[Supply]], ...]] = {
            Lack.HEADER: (self._customary, self._header),
            Lack.LIBRARY: (self._customary, self._library, self._development_package),
            Lack.PKG_CONFIG: (self._pkg_config, self._cmake_package, self._software),
            Lack.CMAKE_PACKAGE: (self._customary, self._cmake_package, self._software),
            Lack.PROGRAM: (self._customary, self._program),
            Lack.SYMBOL: (self._symbol,),
            Lack.CMAKE_DOWNLOAD: (self._cmake_download,),
            Lack.FILE: (self._file,),
            Lack.SOFTWARE: (self._software,),
            Lack.WORDS: (self._words,),
        }
        if lack is not Lack.WORDS and not _NAME.fullmatch(subject.lstrip("/")):
            return []
        found: list[Supply] = []
        for candidate in itertools.chain.from_iterable(search(subject) for search in searches.get(lack, ())):
            if candidate not in found:
                found.append(candidate)
            if len(found) == MAX_CANDIDATES:
                break
        return found

    def for_device(self, library: str, preferred: Collection[str] = ()) -> str | None:
        """The package from which a device loads a library, given as a filename or with `.*` for any version.

        Among several, one of the `preferred` packages wins, and then the newest version.
        """

        def rank(file: DebianFile) -> tuple[bool, int, int, int, str]:
            newest = -interface_number(file.path)
            return file.package not in preferred, newest, len(file.path), len(file.package), file.package

        stem, on_path, alternatives = library_stem(library), [], []
        for file in self._index.named(library.lower()):
            folder, _, name = file.path.rpartition("/")
            if not fnmatch.fnmatchcase(name, library):
                continue
            if folder in self._library_folders:
                on_path.append(file)
            # One that several packages offer, such as BLAS, lies a folder deeper until it is installed.
            elif folder.rpartition("/")[0] in self._library_folders and file.package.startswith(stem):
                alternatives.append(file)
        files = on_path or alternatives
        return min(files, key=rank).package if files else None

    def lacking_on(
        self, device: Root, libraries: Iterable[str], preferred: Collection[str] = ()
    ) -> dict[str, str]:
        """By a library's stem, one package for each of the libraries that the device has in no version."""
        folders = (layer / self._library_folders[0][1:] for layer in device.folders)
        present = {library_stem(path.name) for folder in folders for path in folder.glob("lib*.so*")}
        found: dict[str, str] = {}
        # A name without a version is a -dev package's link, and so the last choice.
        for library in sorted(libraries, key=lambda name: name.endswith(".so")):
            stem = library_stem(library)
            if stem not in present and stem not in found and (package := self.for_device(library, preferred)):
                found[stem] = package
        return found

    def has_package(self, package: str) -> bool:
        """Whether the archive has it, and it is of use to a native build with the farm's own Python."""
        return not _FOREIGN.search(package) and self._index.has_package(package)

    def headers_of(self, packages: Iterable[str]) -> list[str]:
        return [path for package in packages for path in self._index.files_of(package) if "/include/" in path]

    def _customary(self, name: str) -> Iterator[Supply]:
        if packages := _CUSTOMARY_PACKAGES.get(name.lower()):
            yield Supply(tuple(packages))

    def _header(self, header: str) -> Iterator[Supply]:
        files = [file for file in self._named(header) if file.path.endswith(f"/{header}")]
        is_common = len({file.package for file in files}) > _MAX_HOLDERS_OFF_PATH
        for file in _ranked(files, header, self._include_folders):
            folder = file.path.removesuffix(f"/{header}")
            if folder in self._include_folders:
                yield _supply(file)
            elif not is_common or _distance(file.package, header) < 2:
                yield _supply(file, include_folder=folder)

    def _library(self, name: str) -> Iterator[Supply]:
        """By a linker's name for it, such as ssl, or by its file's name."""
        is_filename = re.search(r"\.(?:a|so[.\d]*)$", name)
        for filename in [name] if is_filename else [f"lib{name}.so", f"lib{name}.a"]:
            for file in _ranked(self._named(filename), filename, self._library_folders):
                folder = file.path.rpartition("/")[0]
                if folder in self._library_folders:
                    yield _supply(file)
                else:
                    yield _supply(file, library_folder=folder)

    def _pkg_config(self, module: str) -> Iterator[Supply]:
        folders = tuple(f"{folder}/pkgconfig" for folder in (*self._library_folders, "/usr/share"))
        files = _ranked(self._named(f"{module}.pc"), f"{module}.pc", folders)
        if len(files) > 1:
            yield from self._customary(module)
        for file in files:
            folder = file.path.rpartition("/")[0]
            yield _supply(file) if folder in folders else _supply(file, pkg_config_folder=folder)

    def _cmake_package(self, name: str) -> Iterator[Supply]:
        files = self._named(f"{name}config.cmake") + self._named(f"{name}-config.cmake")
        return map(_supply, _ranked(files, name, ()))

    def _cmake_download(self, name: str) -> Iterator[Supply]:
        return itertools.chain(self._cmake_package(name), self._software(name, is_guess=True))

    def _symbol(self, symbol: str) -> Iterator[Supply]:
        """A C library's symbols mostly start with its name, as in i2c_smbus_access or gdImageCreate."""
        prefix = re.match(r"[a-z][a-z0-9]+|[A-Z][A-Z0-9]+(?=_)", symbol)
        name = bare_name(prefix[0].lower()) if prefix else ""
        for file in _ranked(self._named(f"lib{name}.so"), f"lib{name}.so", self._library_folders):
            if file.path in (f"{folder}/lib{name}.so" for folder in self._library_folders):
                yield _supply(file, library=name)

    def _program(self, name: str) -> Iterator[Supply]:
        # The second form is a program behind an alternative, such as mpicc.openmpi.
        files = self._named(name) or self._named(f"{name}.*")
        return (_supply(file) for file in _ranked(files, name, ("/usr/bin",)) if "bin/" in file.path)

    def _file(self, path: str) -> Iterator[Supply]:
        return (_supply(file) for file in self._index.at(path) if not _FOREIGN.search(file.package))

    def _development_package(self, name: str) -> Iterator[Supply]:
        stem = bare_name(name.lower()).replace("_", "-")
        for each in dict.fromkeys([stem, stem.rstrip("0123456789.-")]):
            for package in (f"lib{each}-dev", f"{each}-dev"):
                if self.has_package(package):
                    yield Supply((package,))

    def _software(self, name: str, *, is_guess: bool = False) -> Iterator[Supply]:
        """By a name in prose, which may be that of a header, a program, a library or a package."""
        lowered = name.lower()
        stem = bare_name(lowered)
        if lowered in _ORDINARY_WORDS:
            return
        yield from self._customary(lowered)
        if lowered.endswith((".h", ".hpp")):
            yield from self._header(name)
            return
        if lowered.endswith("config"):
            yield from self._program(name)
        if lowered.endswith("-dev") and DEBIAN_PACKAGE.fullmatch(lowered) and not _FOREIGN.search(lowered):
            yield Supply((lowered,))
        yield from self._customary(stem)
        yield from self._development_package(name)
        found = itertools.chain(
            self._pkg_config(lowered),
            self._pkg_config(f"lib{stem}"),
            self._library(lowered if ".so" in lowered else stem),
            self._pkg_config(f"{stem}-[0-9]*"),
            (each for each in self._header(f"{stem}.h") if _is_likely(each, stem, is_guess=is_guess)),
            () if is_guess else self._program(lowered),
        )
        yield from (each for each in found if not (is_guess and _needs_flags(each)))

    def _words(self, sentence: str) -> Iterator[Supply]:
        """The best supplier of each name that a sentence may hold, and then all of those together."""
        if _PROGRAMMING_ERROR.match(sentence):
            return
        words = [
            word.rstrip("./-") for word in _NAME.findall(re.sub(r"\S+://\S+|(?<![\w.])/\S+", "", sentence))
        ]
        names = [word for word in words if len(word) > 2 and word.lower() not in _ORDINARY_WORDS]
        names.sort(key=lambda word: not re.search(r"^lib|-dev$|\.h$|config$", word))
        # A family's members are named after it, as in "Boost: python, thread".
        members = (self._development_package(f"{words[0]}-{word}") for word in words[1:20])
        searches = [*members, *(self._software(name, is_guess=True) for name in dict.fromkeys(names[:20]))]
        searches += [self._program(name) for name in map(str.lower, names[:20]) if self.has_package(name)]
        best = [candidate for search in searches for candidate in itertools.islice(search, 1)]
        packages = tuple(dict.fromkeys(package for each in best for package in each.debian_packages))
        yield from best[: MAX_CANDIDATES - 1]
        if packages:
            yield Supply(packages)

    def _named(self, path: str) -> list[DebianFile]:
        files = self._index.named(path.rpartition("/")[2].lower())
        return [file for file in files if not _FOREIGN.search(file.package)]


def preferred(package: str, suppliers: Suppliers) -> str:
    better: str = _TABLES["preferred_packages"].get(package, package)
    return better if suppliers.has_package(better) else package


def _supply(file: DebianFile, **folders: str) -> Supply:
    return Supply((file.package,), **folders)


def _needs_flags(candidate: Supply) -> bool:
    return candidate != Supply(candidate.debian_packages)


def _is_likely(holder: Supply, word: str, *, is_guess: bool) -> bool:
    """Some package has a header named after almost any word, so for a guess its name must fit too."""
    return not _needs_flags(holder) and (not is_guess or _distance(holder.debian_packages[0], word) < 2)


def _ranked(files: Iterable[DebianFile], name: str, search_path: tuple[str, ...]) -> list[DebianFile]:
    """One file for each package: those on the search path first, then by how well the package's name fits."""

    def rank(file: DebianFile) -> tuple[bool, int, int, int, str]:
        on_path = any(file.path.lower() == f"{folder}/{name}".lower() for folder in search_path)
        return (
            not on_path,
            _distance(file.package, name),
            file.path.count("/"),
            len(file.package),
            file.package,
        )

    best: dict[str, DebianFile] = {}
    for file in sorted(files, key=rank):
        best.setdefault(file.package, file)
    return list(best.values())


def _distance(package: str, name: str) -> int:
    """0 for a package named after the file or its folder, 1 for one whose name starts so, and else 2."""
    stem = _squeezed(package)
    parts = [_squeezed(part) for part in name.split("/")]
    if stem in parts:
        return 0
    return 1 if any(len(part) > 2 and stem.startswith(part) for part in parts) else 2


def _squeezed(name: str) -> str:
    """Debian joins or parts the words of a name as it likes."""
    return library_name(name).replace("_", "")
