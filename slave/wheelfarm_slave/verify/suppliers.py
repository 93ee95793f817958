"""Which Debian package brings a library to a device."""

import fnmatch
import re
from collections.abc import Iterable, Sequence

from wheelfarm_common.wheels.survey import library_stem
from wheelfarm_slave.debian.contents import DebianFile, FileIndex
from wheelfarm_slave.debian.packaging import Packaging
from wheelfarm_slave.roots.apt import ArchiveError
from wheelfarm_slave.roots.target_roots import Roots


class Suppliers:
    def __init__(self, roots: Roots, packaging: Packaging | None = None) -> None:
        self._roots = roots
        self._index = FileIndex(roots)
        self.preferred = packaging.runtime_libraries if packaging else None
        """The libraries that Debian's package of the project depends on. None if it has no such package."""
        self.companions = packaging.companions if packaging else ()
        self.error: str | None = None
        """Why the archive could not be asked."""

    def of(self, library: str) -> str | None:
        """The name is a filename, or ends in `.*` for any version."""
        folders = (f"/usr/lib/{self._roots.target.machine.triplet}", "/usr/lib")
        try:
            listed = [] if self.error else self._index.named(library.lower())
        except ArchiveError as error:
            # The wheel is good whatever the answer, so this is no reason to pause the slave.
            self.error = error.cause
            return None
        listed = [each for each in listed if fnmatch.fnmatchcase(each.path.rpartition("/")[2], library)]
        files = [each for each in listed if each.path.rpartition("/")[0] in folders]
        # One that several packages offer, such as BLAS, lies a folder deeper and is linked in on installing.
        deeper = (each for each in listed if each.path.rsplit("/", 2)[0] in folders)
        files = files or [each for each in deeper if each.package.startswith(library_stem(library))]
        return min(files, key=self._rank).package if files else None

    def of_each(self, libraries: Iterable[str], packages: Sequence[str]) -> dict[str, str]:
        """By a library's stem, one package for each that a device with those packages lacks."""
        found: dict[str, str] = {}
        if not (libraries := list(libraries)):
            return found
        present = self._stems_in(packages)
        # A name without a version is a -dev package's link, and so the last choice.
        for library in sorted(libraries, key=lambda name: name.endswith(".so")):
            stem = library_stem(library)
            if stem not in present and stem not in found and (package := self.of(library)):
                found[stem] = package
        return found

    def has_package(self, package: str) -> bool:
        return self._roots.has_package(package)

    def _stems_in(self, packages: Sequence[str]) -> set[str]:
        """Of the libraries on a device with those packages."""
        folder = f"usr/lib/{self._roots.target.machine.triplet}"
        layers = self._roots.runtime(packages).folders
        return {library_stem(path.name) for layer in layers for path in (layer / folder).glob("lib*.so*")}

    def _rank(self, file: DebianFile) -> tuple[object, ...]:
        version = re.search(r"\.so\.(\d{1,9})", file.path)
        newest = -int(version[1]) if version else 0
        is_preferred = file.package in (self.preferred or ())
        return not is_preferred, newest, len(file.path), len(file.package), file.package
