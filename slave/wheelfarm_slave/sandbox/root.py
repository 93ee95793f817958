"""A root: a stack of read-only folders that together look like an installed Debian system."""

import functools
import json
from collections.abc import Mapping
from dataclasses import field, replace
from pathlib import Path

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.model.targets import Target

ENVIRONMENT = "/opt/environment"
"""An empty virtual environment in every root. Wheels are layered into it."""
USER_ID = 1000
MERGED_FOLDERS = ("bin", "lib", "lib64", "sbin")
"""Top folders that are links into /usr."""
MANIFEST = "var/lib/dpkg/manifest.json"
"""In a layer of Debian packages: the files of each one."""
_MAX_LINKS = 40


@frozen
class Root:
    target: Target
    folders: tuple[Path, ...] = ()
    """The overlay's layers, top first."""
    packages: Mapping[str, str] = field(default_factory=dict)
    """The version of every Debian package."""
    added: Mapping[str, str] = field(default_factory=dict)
    """Those that were asked for beyond the plain root, with their dependencies."""

    def with_layers(self, *folders: Path) -> "Root":
        return replace(self, folders=(*folders, *self.folders))

    def resolve(self, path: str) -> str | None:
        """The path with every link followed inside the root, or None if nothing is there."""
        pending, done, links = path.split("/")[::-1], list[str](), 0
        while pending:
            part = pending.pop()
            if part == "..":
                del done[-1:]
            elif part not in ("", "."):
                found = self._topmost([*done, part])
                if found is None or links > _MAX_LINKS:
                    return None
                if found.is_symlink():
                    destination, links = found.readlink(), links + 1
                    done = [] if destination.is_absolute() else done
                    pending += str(destination).split("/")[::-1]
                else:
                    done.append(part)
        return "/" + "/".join(done)

    def locate(self, path: str) -> Path | None:
        """Where the host has the root's file."""
        resolved = self.resolve(path)
        return None if resolved is None else self._topmost(resolved.split("/"))

    def owner(self, path: str) -> str | None:
        """The Debian package that brings the file that the path leads to."""
        return self.owners.get(self.resolve(path) or "")

    def files_of(self, package: str) -> list[str]:
        return [path for path, owner in self.owners.items() if owner == package]

    def _topmost(self, parts: list[str]) -> Path | None:
        for folder in self.folders:
            candidate = folder.joinpath(*parts)
            try:
                candidate.lstat()
            except (OSError, ValueError):
                continue
            return candidate
        return None

    @functools.cached_property
    def owners(self) -> dict[str, str]:
        """The Debian package of each file."""
        owners: dict[str, str] = {}
        for folder in reversed(self.folders):
            if (folder / MANIFEST).is_file():
                for package, files in json.loads((folder / MANIFEST).read_text()).items():
                    owners.update(dict.fromkeys(files, package))
        return owners
