"""Filling a manifest from the files that a command names, whatever their kind."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from wheelfarm_common.model.errors import UsageError
from wheelfarm_common.system.user_files import suggestion
from wheelfarm_master.manifests.documents import Document
from wheelfarm_master.manifests.draft import ManifestDraft
from wheelfarm_master.manifests.lock_files import read_pdm_lock, read_poetry_lock, read_pylock, read_uv_lock
from wheelfarm_master.manifests.pipenv import read_pipenv_file
from wheelfarm_master.manifests.project_files import read_pyproject, read_setup_cfg
from wheelfarm_master.manifests.requirements_txt import RequirementsReader, read_requirements_text

FORMATS = (
    "a requirements file, pyproject.toml, setup.cfg, Pipfile, pylock.toml, uv.lock, poetry.lock, pdm.lock"
    " or Pipfile.lock"
)

_TOML_LINE = re.compile(
    r"""^[ \t]*(?:\[\[?[ \t]*[\w"][\w. "-]*\]\]?[ \t]*(?:#.*)?$|lock-version[ \t]*=[ "'])""", re.M
)
_DOCUMENT_NAMES = ("uv.lock", "poetry.lock", "pdm.lock", "Pipfile", "Pipfile.lock")
_READ_BESIDE = ("pyproject.toml", "setup.cfg", "setup.py")
_SETUP_CFG_LINE = re.compile(r"^\[options(?:\.extras_require)?\][ \t]*$", re.M)


def read_files(manifest: ManifestDraft, files: Sequence[Path], constraint_files: Sequence[Path] = ()) -> None:
    """A file that can't be read at all is a UsageError. A bad line is one of the manifest's refusals."""
    requirements = RequirementsReader(manifest)
    for path in files:
        text = read_requirements_text(path)
        manifest.files.add(path.resolve())
        if not text.strip() and (path.name in _DOCUMENT_NAMES or path.suffix.lower() in (".toml", ".cfg")):
            raise UsageError(f"{path} is empty", "Generate it again, or name another file.")
        if path.suffix.lower() == ".py":
            remedy = f"Build the project with its dependencies: wheelfarm build {path.parent}/ --with-deps"
            raise UsageError(f"{path} is code, and only running it can list the dependencies", remedy)
        if path.suffix.lower() == ".cfg" or (not path.suffix and _SETUP_CFG_LINE.search(text)):
            read_setup_cfg(path, text, manifest)
        elif _is_document(path, text):
            document = Document(path, text)
            manifest.files.update(path.with_name(name).resolve() for name in _READ_BESIDE)
            _reader_of(document)(document, manifest)
        elif path.suffix.lower() in (".yml", ".yaml"):
            raise _unknown_format(path)
        else:
            requirements.read(path, text)
    for path in constraint_files:
        requirements.read(path, read_requirements_text(path), constraint=True)
    requirements.finish()
    _check_offered(manifest, "extra", manifest.extras)
    _check_offered(manifest, "group", manifest.groups)


def _is_document(path: Path, text: str) -> bool:
    """Content decides where the name can't: files get piped, and Rye's requirements files end in .lock."""
    if path.suffix.lower() == ".toml" or path.name in _DOCUMENT_NAMES:
        return True
    if text.lstrip().startswith("{"):
        return True
    return path.suffix.lower() not in (".txt", ".in") and bool(_TOML_LINE.search(text))


def _reader_of(document: Document) -> Callable[[Document, ManifestDraft], None]:
    keys, name = document.top.keys(), document.path.name
    if "lock-version" in keys or (name.startswith("pylock.") and "packages" in keys):
        return read_pylock
    if keys & {"project", "tool", "dependency-groups", "build-system"}:
        return read_pyproject
    if keys & {"packages", "dev-packages", "source", "_meta", "default"}:
        return read_pipenv_file
    if name == "pdm.lock" or "lock_version" in document.table("metadata"):
        return read_pdm_lock
    if "metadata" in keys or (name == "poetry.lock" and "package" in keys):
        return read_poetry_lock
    if keys & {"package", "version"} and document.path.suffix.lower() != ".json":
        return read_uv_lock
    raise _unknown_format(document.path)


def _unknown_format(path: Path) -> UsageError:
    return UsageError(f"{path} is in none of the formats that list what to build", f"Name {FORMATS}.")


def _check_offered(manifest: ManifestDraft, kind: str, chosen: frozenset[str]) -> None:
    offered = {name for each, name in manifest.offered if each == kind and name}
    for name in sorted(chosen - offered):
        remedy = suggestion(name, offered) if offered else f"Leave --{kind} out."
        raise UsageError(f"None of the files has the {kind} {name!r}", remedy)
