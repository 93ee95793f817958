"""Which files a project's build backend would pack, read from its settings without running its code."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from wheelfarm_common.system.user_files import read_text
from wheelfarm_master.manifests.documents import Document
from wheelfarm_master.own_sources.build_scripts import find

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
_SETUP_CFG_FILES = re.compile(r"(?ms)^\[options\.(?:package_data|data_files)](.*?)(?=^\[|\Z)")
_NO_PACKAGES = ("benchmarks", "doc", "docs", "examples", "scripts", "test", "tests", "tools")


@dataclass
class PackingRules:
    """Paths and globs, from the project's folder or from a package's."""

    defaults: tuple[str, ...] = _MODULES
    included: list[str] = field(default_factory=list)
    excluded: list[str] = field(default_factory=list)
    scripts: list[str] = field(default_factory=list)
    """Poetry's build script, which has no fixed name."""
    reads_one_gitignore: bool = False
    """Hatchling packs a file that git ignores for any other reason than the project's .gitignore."""

    def packs(self, name: str, *, is_importable: bool) -> bool:
        """For a file in a folder with code, by its path in the project."""
        # Beside loose scripts, an ignored file is rather the user's data.
        if matches(name, self.defaults) and (is_importable or matches(name, _MODULES)):
            return True
        return matches(name, self.included) and not matches(name, self.excluded)

    def named_files(self, project: Path) -> Iterator[Path]:
        for pattern in self.included:
            # Outside the packages, a bare glob such as *.json would also match the user's data.
            if "*" not in pattern.partition("/")[0]:
                yield from filter(Path.is_file, [*find(project, pattern), *find(project, f"{pattern}.py")])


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
        rules.scripts += _listed_in_toml(document.table("tool", "poetry").get("build"), (), True)
        if backend == "hatchling":
            rules.reads_one_gitignore = True
            hatch = document.beside("hatch.toml")
            build = hatch.table("build") if hatch else document.table("tool", "hatch", "build")
            rules.included += _listed_in_toml(build, _FILE_KEYS["hatch"])
            wheel = document.get(document.get(build, "targets", dict), "wheel", dict)
            if (build | wheel).get("ignore-vcs"):
                rules.defaults = ("*",)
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
