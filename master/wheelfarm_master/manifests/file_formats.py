"""Filling a manifest from the files that a command names, whatever their kind."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.system.user_files import suggestion
from wheelfarm_master.manifests.manifest import Manifest
from wheelfarm_master.manifests.poetry_lock import read_poetry_lock
from wheelfarm_master.manifests.pylock import read_pylock
from wheelfarm_master.manifests.pyproject import read_pyproject
from wheelfarm_master.manifests.requirements_txt import RequirementsReader, read_requirements_text
from wheelfarm_master.manifests.toml_document import Document
from wheelfarm_master.manifests.uv_lock import read_uv_lock

_TOML_LINE = re.compile(
    r"""^[ \t]*(?:\[\[?[ \t]*[\w"][\w. "-]*\]\]?[ \t]*(?:#.*)?$|lock-version[ \t]*=[ "'])""", re.M
)
_FORMATS = "Name a requirements file, pyproject.toml, pylock.toml, uv.lock or poetry.lock."


def read_files(manifest: Manifest, files: Sequence[Path], constraint_files: Sequence[Path] = ()) -> None:
    """A file that can't be read at all is a UsageError. A bad line is one of the manifest's problems."""
    requirements = RequirementsReader(manifest)
    for path in files:
        text = read_requirements_text(path)
        if _is_toml(path, text):
            document = Document(path, text)
            _reader_of(document)(document, manifest)
        elif path.suffix in (".py", ".cfg", ".yml", ".yaml") or text.lstrip().startswith("{"):
            raise _unknown_format(path)
        else:
            requirements.read(path, text)
    for path in constraint_files:
        requirements.read(path, read_requirements_text(path), constraint=True)
    _check_offered(manifest, "extra", manifest.extras)
    _check_offered(manifest, "group", manifest.groups)


def _is_toml(path: Path, text: str) -> bool:
    """Content decides where the name can't: files get piped, and Rye's requirements files end in .lock."""
    if path.suffix == ".toml" or path.name in ("uv.lock", "poetry.lock"):
        return True
    return path.suffix not in (".txt", ".in") and bool(_TOML_LINE.search(text))


def _reader_of(document: Document) -> Callable[[Document, Manifest], None]:
    keys = document.top.keys()
    if "lock-version" in keys or (document.path.name.startswith("pylock.") and "packages" in keys):
        return read_pylock
    if keys & {"project", "tool", "dependency-groups", "build-system"}:
        return read_pyproject
    if "metadata" in keys or (document.path.name == "poetry.lock" and "package" in keys):
        if "lock_version" not in document.table("metadata"):
            return read_poetry_lock
    elif keys & {"package", "version"}:
        return read_uv_lock
    raise _unknown_format(document.path)


def _unknown_format(path: Path) -> UsageError:
    return UsageError(f"{path} is in none of the formats that list what to build", _FORMATS)


def _check_offered(manifest: Manifest, kind: str, chosen: frozenset[str]) -> None:
    offered = {name for each, name in manifest.offered if each == kind and name}
    for name in sorted(chosen - offered):
        remedy = suggestion(name, offered) if offered else f"Leave --{kind} out."
        raise UsageError(f"None of the files has the {kind} {name!r}", remedy)
