"""What a source's files say of its name, version and dependencies. A slave asks its backend for the rest."""

import os
import re
from pathlib import Path

from wheelfarm_common.model.builds import SourceMetadata
from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.system.user_files import read_text
from wheelfarm_master.manifests.documents import Document
from wheelfarm_master.manifests.locations import Location
from wheelfarm_master.manifests.requirements import names_in

_USES_VERSION_CONTROL = re.compile(r"scm|vcs|git", re.IGNORECASE)
_LIST_NAME = re.compile(r"\w[\w./-]{0,200}\.(?:txt|in|lock)\b")
_NOT_FOR_BACKENDS = re.compile(r"#[^\n]*|^\[tool\.(?!setuptools|hatch\.metadata).*?(?=^\[|\Z)", re.M | re.S)


@frozen
class Declaration:
    """What a project's files say outright. An empty name or version is left to its code."""

    project_file: Document | None = None
    name: str = ""
    version: str = ""
    requirements: tuple[str, ...] | None = None
    """Beyond those in the project file. None when they are left to its code."""
    needs_history: bool = True

    @property
    def build_requirements(self) -> frozenset[str]:
        """Their normalised names."""
        file = self.project_file
        texts = file.each(file.table("build-system"), "requires", str) if file else ()
        return names_in(map(str.strip, texts))

    @property
    def metadata(self) -> SourceMetadata | None:
        if self.name and self.version and self.requirements is not None:
            return SourceMetadata(self.name, self.version, self.requirements)
        return None


def read_declaration(project: Path, *, is_sdist: bool = False) -> Declaration:
    path = project / "pyproject.toml"
    document = Document(path, read_text(path)) if path.is_file() else None
    # In a folder, PKG-INFO may be left from before the last edit.
    if is_sdist and (project / "PKG-INFO").is_file():
        from packaging.metadata import parse_email  # Slow to import.

        fields, _ = parse_email((project / "PKG-INFO").read_bytes())
        requirements = tuple(fields.get("requires_dist", ()))
        return Declaration(document, fields.get("name", ""), fields.get("version", ""), requirements)
    if document is None:
        return Declaration()
    standard, poetry, system = (
        document.table(*keys) for keys in (["project"], ["tool", "poetry"], ["build-system"])
    )
    # Under another backend, Poetry's table may hold a mere placeholder for the version.
    poetry = poetry if system.get("build-backend") == "poetry.core.masonry.api" else {}
    name, version = (
        document.get(standard, key, str) or document.get(poetry, key, str) for key in ("name", "version")
    )
    if (project / "setup.cfg").is_file() and b"egg_info" in (project / "setup.cfg").read_bytes():
        version = ""  # That section can add a tag to any version.
    is_computed = not poetry and any("dependencies" in key for key in document.each(standard, "dynamic", str))
    # Such a plug-in also asks git which files belong to the package.
    has_plug_in = any(map(_USES_VERSION_CONTROL.search, document.each(system, "requires", str)))
    return Declaration(document, name, version, None if is_computed else (), has_plug_in or not version)


def files_read(location: Location) -> list[Path]:
    """An archive on this machine, or the lists of requirements that a folder's backend may read."""
    if location.kind != "path":
        return []
    project = Path(location.address, location.subdirectory)
    paths = (project / name for name in ("pyproject.toml", "setup.cfg", "setup.py"))
    texts = (read_text(path, errors="replace") for path in paths if os.access(path, os.R_OK))
    names = [name for text in texts for name in _LIST_NAME.findall(_NOT_FOR_BACKENDS.sub("", text))]
    return [Path(location.address), *(project / name for name in names)]
