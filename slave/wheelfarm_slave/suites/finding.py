"""Where a source keeps its tests, and which projects it declares for them. None of its code runs."""

import configparser
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from wheelfarm_common.model.frozen import frozen
from wheelfarm_slave.verify.facts import comes_from
from wheelfarm_slave.verify.installation import project_of

MAX_PATHS = 100
MAX_PROJECTS = 30
_MAX_READ_FILES = 500

_TEST_FILE = re.compile(r"test\w*\.py|\w+_tests?\.py")
_TEST_FOLDER = re.compile(r"_*(?:unit_?|self)?(?:tests?|testsuite)_*|testing", re.IGNORECASE)
_OTHERS_FOLDER = re.compile(
    r"\..*|_?vendor\w*|third.?party|3rdparty|extern\w*|deps|subprojects|examples?|samples?|demos?|docs?"
    r"|bench\w*|tools|scripts|build|fuzz\w*",
    re.IGNORECASE,
)
_REQUIREMENTS_FILE = re.compile(r"(?:[\w-]+/)?[\w.-]*requirements[\w.-]*\.txt|requirements/[\w.-]+\.txt")
_CONFIGURATION = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini")
_EXTRA = re.compile(r"""extra *== *['"]([\w.-]+)""")
_TESTS_REQUIRE = re.compile(r"tests?_requires?\s*=\s*[\[(]([^\])]*)")
_IMPORT = re.compile(r"^[ \t]*(?:from|import) +(\w{1,100})", re.MULTILINE)
# These measure, check style or spread the work. Some would add tests that say nothing about a device.
_OF_NO_USE = re.compile(
    r"(?:pytest-)?(?:cov|coverage|xdist|flake8|black|ruff|mypy|pylint|isort|checkdocs|enabler|perf|randomly"
    r"|runner|sugar|pep8|pycodestyle|pydocstyle|flakes|memray|timeout)|coveralls|codecov|tox.*|nox|pre-commit"
    r"|types-.*|flake8-.*|sphinx.*|twine|pyright"
)


@frozen
class Suite:
    paths: tuple[str, ...]
    """The outermost folders of tests, and test files outside those."""
    projects: tuple[str, ...]
    """What to install for them, without the versions: a pin for a PC may have no wheel for a Pi."""
    imports: frozenset[str]


def find_test_files(members: Iterable[str]) -> list[str]:
    paths = (PurePosixPath(name) for name in members)
    return [
        str(path)
        for path in paths
        if _TEST_FILE.fullmatch(path.name) and not any(map(_OTHERS_FOLDER.fullmatch, path.parent.parts))
    ]


def files_to_read(members: Sequence[str]) -> list[str]:
    """Those that `describe_suite` needs."""
    lists = [name for name in members if name in _CONFIGURATION or _REQUIREMENTS_FILE.fullmatch(name)]
    helpers = [name for name in members if name.rpartition("/")[2] == "conftest.py"]
    return [*lists, *helpers, *find_test_files(members)][:_MAX_READ_FILES]


def describe_suite(members: Sequence[str], texts: Mapping[str, str], requires_dist: Sequence[str]) -> Suite:
    code = (text for name, text in texts.items() if name.endswith(".py") and name != "setup.py")
    imports = frozenset(name for text in code for name in _IMPORT.findall(text))
    projects = ["pytest"]
    for list_name, requirement in _declared(texts, requires_dist):
        project = project_of(requirement)
        if not project or _OF_NO_USE.fullmatch(project) or "://" in requirement:
            continue
        # A list for developers also has their tools, so of that only what the tests use is taken.
        is_used = project.startswith("pytest-") or any(comes_from(name, [project]) for name in imports)
        if is_used or "test" in list_name:
            projects.append(project)
    paths = dict.fromkeys(map(_outermost_path, find_test_files(members)))
    return Suite(tuple(paths)[:MAX_PATHS], tuple(dict.fromkeys(projects))[:MAX_PROJECTS], imports)


def _outermost_path(test_file: str) -> str:
    parts = PurePosixPath(test_file).parts
    depth = next((at for at, part in enumerate(parts) if _TEST_FOLDER.fullmatch(part)), len(parts))
    return "/".join(parts[: depth + 1])


def _declared(texts: Mapping[str, str], requires_dist: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each requirement that is not for every user, after the name of its list."""
    for requirement in requires_dist:
        if extra := _EXTRA.search(requirement):
            yield extra[1].lower(), requirement
    yield from _dependency_groups(texts.get("pyproject.toml", ""))
    for listed in _TESTS_REQUIRE.findall(texts.get("setup.py", "")):
        yield from (("test", each) for each in re.findall(r"""['"]([A-Za-z][^'"]*)""", listed))
    yield from (("test", line) for line in _ini_lines(texts.get("setup.cfg", ""), "options", "tests_require"))
    # tox may put the environments that a line is for before it, as in `py38: mock`.
    for line in _ini_lines(texts.get("tox.ini", ""), "testenv", "deps"):
        yield "tox", line.rpartition(": ")[2]
    for name, text in texts.items():
        if _REQUIREMENTS_FILE.fullmatch(name):
            yield from ((name.lower(), line) for line in text.splitlines() if line[:1].isalnum())


def _dependency_groups(pyproject: str) -> Iterator[tuple[str, str]]:
    with suppress(ValueError, RecursionError, AttributeError, TypeError):
        for name, group in tomllib.loads(pyproject).get("dependency-groups", {}).items():
            yield from ((name.lower(), each) for each in group if isinstance(each, str))


def _ini_lines(text: str, section: str, key: str) -> list[str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):
        parser.read_string(text)
    return [line for line in parser.get(section, key, fallback="").splitlines() if line[:1].isalnum()]
