"""The files and folders that a project's own build scripts name. Nothing is run, so this is a guess."""

import ast
import contextlib
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from wheelfarm_common.system.user_files import read_text

_PYTHON_SCRIPTS = ("setup.py", "hatch_build.py", "pdm_build.py")
_LISTING_KEYWORDS = ("package_data", "data_files", "scripts", "py_modules", "sources", "depends")
_FOLDER_READERS = ("walk", "listdir", "scandir", "iterdir", "glob", "iglob", "rglob", "copytree")
_FILE_NAME = re.compile(r"[\w*/.-]+\.\w+|[\w*/.-]+/\*+")
# Meson's and CMake's ways to install a folder with all that it holds.
_INSTALLED_FOLDERS = re.compile(
    r"install_subdir\s*\(([^,)]*)|install\s*\(\s*DIRECTORY\s(.*?)(?:DESTINATION|TYPE)", re.I | re.S
)


def parse_scripts(project: Path, more: Collection[str]) -> Iterator[ast.AST]:
    for name in (*_PYTHON_SCRIPTS, *more):
        with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
            if (project / name).is_file():
                yield ast.parse((project / name).read_bytes())


def patterns_in(script: ast.AST) -> list[str]:
    """The strings that look like a file's name, or stand in a setting which lists files."""
    return [text for text, is_listed in _strings(script) if is_listed or _FILE_NAME.fullmatch(text)]


def folders_read_by(script: ast.AST, project: Path, packages: Collection[Path]) -> Iterator[Path]:
    """The folders in packages whose files the script may list, as the usual helper for package_data does."""
    readers = [node for node in ast.walk(script) if _function_called(node) in _FOLDER_READERS]
    arguments = {text for call in readers for text, _ in _strings(call)}
    for text, _ in _strings(script) if readers else ():
        for base in (project, *packages):
            for folder in filter(Path.is_dir, find(base, text)):
                # Every script has its packages' names, also one that lists none of their files.
                is_data = folder not in packages and not (folder / "__init__.py").exists()
                if (is_data or text in arguments) and any(map(folder.is_relative_to, packages)):
                    yield folder


def named_by_meson_or_cmake(listed: Collection[Path]) -> Iterator[Path]:
    """The files that their scripts name or glob, and the folders that they install."""
    for script in listed:
        if script.name in ("meson.build", "CMakeLists.txt") and script.is_file():
            # A variable before a path mostly stands for the script's own folder.
            text = re.sub(r"#.*|\$\{\w+\}/", " ", read_text(script, errors="replace"))
            for pattern in filter(_FILE_NAME.fullmatch, _words(text)):
                if "GLOB_RECURSE" in text:
                    pattern = re.sub(r"/(?=\*[^/]*$)", "/**/", pattern)
                yield from filter(Path.is_file, find(script.parent, pattern))
            for pattern in _words(" ".join(map("".join, _INSTALLED_FOLDERS.findall(text)))):
                yield from find(script.parent, pattern)


def find(folder: Path, pattern: str) -> list[Path]:
    """What a glob matches below the folder, without passing a link. Any text may be given."""
    with contextlib.suppress(ValueError, LookupError, NotImplementedError, OSError):
        if ".." not in pattern and pattern.strip("./"):
            return [path for path in folder.glob(pattern) if path.parent.resolve() == path.parent]
    return []


def _words(text: str) -> set[str]:
    return set(re.findall(r"[\w*/.-]+", text))


def _function_called(node: ast.AST) -> str:
    if not isinstance(node, ast.Call):
        return ""
    return str(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))


def _strings(node: ast.AST, is_listed: bool = False) -> Iterator[tuple[str, bool]]:
    """Each with whether it stands in a setting which lists files. The parts of a path come joined."""
    if isinstance(node, ast.keyword):
        if node.arg in ("packages", "exclude_package_data"):
            return
        is_listed = is_listed or node.arg in _LISTING_KEYWORDS
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value, is_listed
    # The keys of package_data are packages.
    children = node.values if isinstance(node, ast.Dict) else ast.iter_child_nodes(node)
    found = [each for child in children for each in _strings(child, is_listed)]
    is_division = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)
    if found and (is_division or _function_called(node) in ("join", "joinpath", "Path")):
        yield "/".join(text for text, _ in found), is_listed
    else:
        yield from found
