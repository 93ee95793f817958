"""Which files a project's build backend would pack, read from its settings without running its code."""

import ast
import contextlib
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from wheelfarm_common.system.user_files import read_text
from wheelfarm_master.manifests.documents import Document

_MODULES = ("*.py", "*.pyi", "*.pyx", "*.pxd")
# What a backend takes from a package unasked, even if git ignores it. Any other takes the modules.
_DEFAULTS = {
    **dict.fromkeys(("flit_core", "pdm", "uv_build"), ("*",)),
    **dict.fromkeys(("hatchling", "poetry", "maturin", "scikit_build_core"), ()),
}
# In each backend's table, the settings that list files and override .gitignore.
_FILE_KEYS = {
    "setuptools": ("package-data", "data-files", "script-files", "py-modules", "sources", "depends"),
    "hatch": ("artifacts", "force-include", "shared-data"),
    "poetry": ("include",),
    "maturin": ("include",),
    "pdm": ("includes",),
    "scikit-build": ("include",),
}
_SETUP_KEYS = [key.replace("-", "_") for key in _FILE_KEYS["setuptools"]]
_SETUP_CFG_FILES = re.compile(r"(?ms)^\[options\.(?:package_data|data_files)](.*?)(?=^\[|\Z)")
_NO_PACKAGES = ("benchmarks", "doc", "docs", "examples", "scripts", "test", "tests", "tools")


@dataclass
class PackingRules:
    """Paths and globs, from the project's folder or from a package's."""

    defaults: tuple[str, ...] = _MODULES
    included: list[str] = field(default_factory=list)
    excluded: list[str] = field(default_factory=list)

    def packs(self, name: str) -> bool:
        """For a file in a package, by its path in the project."""
        if matches(name, self.defaults):
            return True
        return matches(name, self.included) and not matches(name, self.excluded)

    def named_files(self, project: Path) -> Iterator[Path]:
        for pattern in self.included:
            # Outside the packages, a bare glob such as *.json would also match the user's data.
            if "*" in pattern.partition("/")[0] or ".." in pattern:
                continue
            with contextlib.suppress(ValueError, LookupError, NotImplementedError, OSError):
                for path in (*project.glob(pattern), project / f"{pattern}.py"):
                    if path.is_file() and path.parent.resolve() == path.parent:
                        yield path


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern matches the end of this path, or of a folder on it."""
    globs = (pattern.removeprefix("./").strip("/").replace("**/", "*") for pattern in patterns)
    return any(fnmatchcase(f"/{name}/", f"*/{glob}/*") for glob in globs)


def read_packing_rules(project: Path) -> PackingRules:
    rules = PackingRules()
    if (path := project / "pyproject.toml").is_file():
        document = Document(path, read_text(path))
        backend = document.get(document.table("build-system"), "build-backend", str).partition(".")[0]
        rules.defaults = _DEFAULTS.get(backend, _MODULES)
        for tool, keys in _FILE_KEYS.items():
            rules.included += _listed_in_toml(document.table("tool").get(tool), keys)
    if (path := project / "setup.py").is_file():
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            rules.included += _listed_in_code(ast.parse(path.read_bytes()))
    if (path := project / "setup.cfg").is_file():
        for section in _SETUP_CFG_FILES.findall(read_text(path, errors="replace")):
            rules.included += re.sub(r"(?m)^\S+\s*=|,", " ", section).split()
    if (path := project / "MANIFEST.in").is_file():
        for line in read_text(path, errors="replace").split("\n"):
            command, *globs = line.split() or [""]
            if command.startswith("recursive-"):
                globs = [f"{globs[0]}/**/{glob}" for glob in globs[1:]]
            if command.endswith(("include", "graft")):
                rules.included += globs
            elif command.endswith(("exclude", "prune")):
                rules.excluded += globs
    return rules


def _listed_in_toml(value: object, keys: Collection[str], is_listed: bool = False) -> Iterator[str]:
    if isinstance(value, str) and is_listed:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _listed_in_toml(item, keys, is_listed)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in ("force-include", "shared-data") and isinstance(item, dict):
                # Hatch maps each file or folder to its place in the wheel.
                yield from (pattern for path in item for pattern in (path, f"{path}/**/*"))
            elif key != "packages":  # Poetry's `include` there lists packages.
                yield from _listed_in_toml(item, keys, is_listed or key in keys)


def _listed_in_code(node: ast.AST, is_listed: bool = False) -> Iterator[str]:
    """The strings in setup.py that look like a file's name, or stand in a setting which lists files."""
    if isinstance(node, ast.keyword):
        if node.arg in ("packages", "exclude_package_data"):
            return
        is_listed = is_listed or node.arg in _SETUP_KEYS
    text = node.value if isinstance(node, ast.Constant) else None
    if isinstance(text, str) and (is_listed or re.fullmatch(r"[\w*/.-]+\.\w+", text)):
        yield text
    # The keys of package_data are packages.
    for child in node.values if isinstance(node, ast.Dict) else ast.iter_child_nodes(node):
        yield from _listed_in_code(child, is_listed)


def package_folders(project: Path, listed: Collection[Path]) -> set[Path]:
    """The folders in the project that hold Python code: some that git sees, or a wholly generated package."""
    names = {
        path.relative_to(project).parts[0]
        for path in listed
        if path.suffix in (".py", ".pyx") and project in path.parent.parents
    }
    names.difference_update(_NO_PACKAGES)
    for path in (*project.glob("*/__init__.py"), *project.glob("src/*/__init__.py")):
        names.add(path.relative_to(project).parts[0])
    return {project / name for name in names if not (project / name).is_symlink()}
