"""What an sdist's own files say about its build. They are read, and never run."""

import functools
import re
from collections.abc import Collection, Iterator, Sequence

from wheelfarm_common.model.build_options import BuildOptions
from wheelfarm_common.model.recipes import Recipe
from wheelfarm_common.model.states import Reason
from wheelfarm_common.wheels.survey import is_sample
from wheelfarm_slave.building.source import Source
from wheelfarm_slave.debian.names import library_name

_MAX_FILES = 10
_MAX_BUILD_SCRIPTS = 30
_MAX_EXTERNAL = 40
_MAX_TEXT_BYTES = 2**19
_MAX_SOURCES = 2000
_SOURCE_HEAD_BYTES = 2**14
_MAX_SWITCHES = 8
_MAX_LIBRARIES = 3
_INSTRUCTIONS = re.compile(
    r"(?:README|INSTALL|BUILD)[\w.]*|PKG-INFO|setup\.py|\w+/(?:__init__|core|_?(?:lib|ffi)\w*)\.py",
    re.IGNORECASE,
)
_BUILD_SCRIPT = re.compile(
    r"(?:[^/]+/){0,3}(?:meson\.build|CMakeLists\.txt)|(?:[^/]+/)?\w*(?:setup|build)\w*\.(?:py|cfg|rs)"
)
_MESON_OPTIONS = ("meson.options", "meson_options.txt")
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".pyx", ".f", ".f90", ".i", ".rs")
_INCLUDING = re.compile(r".*\.(?:[ch](?:pp|xx)?|cc|pyx|px[di]|i)|.*(?:build|ffi)[^/]*\.py")
_INCLUDE = re.compile(rb"""(?:[#%] *include|extern from) *['"<]+([\w./+-]+)""")
_BOARD_TEST = re.compile(
    r"/proc/device-tree|/sys/firmware/devicetree|/etc/rpi-issue|^(?=.*/proc/cpuinfo).*(?:Raspberry|BCM2)",
    re.DOTALL,
)
_IMPORT = re.compile(r"""(?:\bimport|\bfrom|find_spec\(|import_module\()[ '"]+(\w+)""")
# Without these, a build script may leave its extensions out.
_COMPILING_TOOLS = ("Cython", "cffi", "pybind11", "numpy")
_COMPILE_SWITCH = (
    r"(?!.*(?:NO_|WITHOUT|DISABLE|SKIP|PURE|DEBUG|TRAC|COVERAGE|PROFIL))(?:\w+_)?(?:CYTHONIZE|MYPYC"
    r"|(?:USE|WITH|ENABLE|BUILD|COMPILE)_(?:WITH_)?(?:CYTHON|MYPYC|SPEEDUPS|(?:C_?)?EXT(?:ENSIONS?)?))"
)
_MESON_SYSTEM_OPTION = re.compile(r"option\(\s*'((?:use[-_])?system[-_][\w-]+)'\s*,\s*type\s*:\s*'boolean'")
# As PEP 725 spells them, and as its earlier drafts did.
_EXTERNAL_NAME = re.compile(r"(?:dep|pkg|virtual):(?:([\w.+-]+)/)?(?:[\w.+-]+/)*?([\w.+-]+)(?:[@?#; ].*)?")
_RUST_BACKEND = re.compile(r"\s*(?:maturin|setuptools[-_.]rust)(?![\w.-])", re.IGNORECASE)
_FIND_LIBRARY = re.compile(r"""find_library\(\s*['"]([\w.+-]+)['"]""")
_HARDWARE_FILE = re.compile(r"/proc/cpuinfo|/proc/device-tree|/sys/firmware/devicetree|/etc/rpi-issue")
_QUOTED_VARIABLE = re.compile(r"""['"]([A-Z][A-Z0-9_]{3,60})['"]""")
_APT_COMMAND = re.compile(r"\bapt(?:-get|itude)? +(?:-\S+ +)*install((?:[ \t]+[\w.+-]+|[ \t]*\\\r?\n)+)")
_SYSTEM_COPY = r"USE_(?:SYSTEM|SHARED|EXTERNAL)|SYSTEM_LIB|BUILD_SYSTEM_"
# For a reason, the names of variables by which a build script may offer a way round it.
_SWITCHES = {
    Reason.MISSING_SYSTEM_PACKAGE: r"(?!.*NO_)(?:\w+_)?(?:USE|WITH|BUILD)_(?:BUNDLED|VENDORED|EMBEDDED)\w*",
    Reason.NEEDS_NETWORK: rf"(?:\w+_)?(?:{_SYSTEM_COPY}|NO_DOWNLOAD)\w*",
    Reason.INCOMPLETE_SDIST: rf"(?:\w+_)?(?:{_SYSTEM_COPY})\w*",
    Reason.COMPILE_ERROR: rf"(?:\w+_)?(?:{_SYSTEM_COPY})\w*",
    Reason.UNSUPPORTED_ARCHITECTURE: r"(?:\w+_)?(?:(?:DISABLE|NO|WITHOUT)_(?:SSE|AVX|SIMD|ASM)\w*|PORTABLE)",
}


class Hints:
    def __init__(self, source: Source) -> None:
        self._source = source

    @property
    def has_rust_backend(self) -> bool:
        return any(map(_RUST_BACKEND.match, self._source.build_system.requires))

    @property
    def has_code_to_compile(self) -> bool:
        is_for_cffi = any(each.startswith("cffi") for each in self._source.build_system.requires)
        return is_for_cffi or any(name.endswith(_COMPILED) for name in self._source.members)

    @property
    def looks_for_a_board(self) -> bool:
        return "setup.py" in self._source.members and bool(_BOARD_TEST.search(self._texts["setup.py"]))

    @property
    def cython_sources(self) -> list[str]:
        """The project's .pyx files, if its build knows of Cython."""
        sources = [name for name in self._source.members if name.endswith(".pyx") and not is_sample(name)]
        return sources if sources and "Cython" in self._imported_tools else []

    def mentions(self, library: str) -> bool:
        """Whether a build script names the library."""
        names = f"{re.escape(library.lower())}|{re.escape(library_name(library))}"
        return bool(re.search(rf"(?<![a-z])(?:lib|-l)?(?:{names})(?![a-z])", self._scripts))

    def includes_any(self, headers: Sequence[str]) -> bool:
        """Whether the sdist's code includes one of the system's headers."""
        parts = [path.split("/") for path in headers]
        return any("/".join(each[at:]) in self._included for each in parts for at in range(3, len(each)))

    def has_copy_of(self, headers: Sequence[str]) -> bool:
        """Whether the sdist has most of a library's headers, and so the library."""
        names = {path.rpartition("/")[2] for path in headers}
        own = {name.rpartition("/")[2].removesuffix(".in") for name in self._source.members}
        return bool(names) and 2 * len(names & own) >= len(names)

    def has_folder_for(self, library: str) -> bool:
        """Whether a folder below the top, named after the library, holds enough C to be a copy of it."""
        folder = re.compile(rf"/(?:lib)?{re.escape(library)}(?:-[\d.]+)?/.*\.(?:c|cc|cpp)$", re.IGNORECASE)
        return sum(1 for name in self._source.members if folder.search(name)) >= 3

    def external(self) -> Iterator[tuple[str, str]]:
        """The names in the [external] table, optional ones too, each after its list's key or "debian"."""
        table = self._source.build_system.external
        for key in ("build-requires", "host-requires"):
            optional = table.get(f"optional-{key}")
            lists = [table.get(key), *(optional.values() if isinstance(optional, dict) else ())]
            entries = [each for listed in lists if isinstance(listed, list) for each in listed]
            for entry in entries[:_MAX_EXTERNAL]:
                if isinstance(entry, str) and (found := _EXTERNAL_NAME.fullmatch(entry.strip())):
                    yield from _external_need(key, found[1], found[2].lower(), entry)

    def ways_to_compile(self, tools: Collection[str]) -> Iterator[Recipe]:
        """For a build that left extensions out: what it imports besides those tools, and its switches."""
        yield Recipe(build_requirements=tuple(x for x in self._imported_tools if x.lower() not in tools))
        names = _quoted(_COMPILE_SWITCH, self._python_scripts)
        if re.search(r"enable-by-default *= *false", self._texts["pyproject.toml"]):
            names.append("HATCH_BUILD_HOOKS_ENABLE")
        yield Recipe(environment=dict.fromkeys(names, "1"))

    def other_spellings(self, name: str) -> Recipe:
        """Links for a missing name. A release that was tested on macOS may spell it in another case."""
        path, links = name.removeprefix("/build/source/").removeprefix("./"), {}
        if path in self._source.members or not re.fullmatch(r"[\w.+/-]+", path):
            return Recipe()
        for member in self._source.members:
            # A name may also be a folder's, or be relative to a folder of the sdist.
            start = f"/{member.lower()}/".find(f"/{path.lower()}/")
            existing = member[: start + len(path)]
            if start >= 0 and not existing.endswith(path):
                links[member[:start] + path] = existing
        return Recipe(options=BuildOptions(links=dict(list(links.items())[:_MAX_SWITCHES])))

    def switches(self, reason: Reason | None) -> Iterator[Recipe]:
        """The sdist's own variables and options whose names promise a way round the reason."""
        if reason in _SWITCHES:
            yield Recipe(environment=dict.fromkeys(_quoted(_SWITCHES[reason], self._instructions), "1"))
        if reason is Reason.NEEDS_NETWORK:
            names = _MESON_SYSTEM_OPTION.findall("".join(self._texts[name] for name in _MESON_OPTIONS))
            options = tuple(f"-D{name}=true" for name in names[:_MAX_SWITCHES])
            yield Recipe(options=BuildOptions(meson_options=options))
        if reason is Reason.METADATA_MISMATCH:
            project = re.escape(self._source.path.name.partition("-")[0].upper())
            names = _quoted(rf"(?:(?:{project}|PACKAGE|BUILD|RELEASE)_)?VERSION", self._python_scripts)
            # pacparser 1.4.5 takes its version from such a variable. py-radix 1.1.0 wants its git tag there.
            yield Recipe(environment=dict.fromkeys(names, "{version}"))
            yield Recipe(environment=dict.fromkeys(names, "v{version}"))

    @property
    def reads_hardware(self) -> bool:
        return bool(_HARDWARE_FILE.search(self._instructions))

    @property
    def sought_libraries(self) -> list[str]:
        """Those that the sdist's code looks for with ctypes."""
        return list(dict.fromkeys(_FIND_LIBRARY.findall(self._instructions)))[:_MAX_LIBRARIES]

    @property
    def named_packages(self) -> list[str]:
        """The -dev packages that its instructions say to install."""
        words = " ".join(_APT_COMMAND.findall(self._instructions)).split()
        return [word for word in dict.fromkeys(words) if word.endswith("-dev")]

    @functools.cached_property
    def _instructions(self) -> str:
        """The README, and those files that tend to say what a project needs."""
        return "\n".join(self._texts[name] for name in self._nearest(_INSTRUCTIONS, _MAX_FILES))

    @functools.cached_property
    def _scripts(self) -> str:
        return "\n".join(self._texts[name] for name in self._build_scripts).lower()

    @functools.cached_property
    def _build_scripts(self) -> list[str]:
        return self._nearest(_BUILD_SCRIPT, _MAX_BUILD_SCRIPTS)

    @functools.cached_property
    def _python_scripts(self) -> str:
        return "\n".join(self._texts[name] for name in self._build_scripts if name.endswith(".py"))

    @functools.cached_property
    def _imported_tools(self) -> list[str]:
        imported = {name.lower() for name in _IMPORT.findall(self._python_scripts)}
        return [project for project in _COMPILING_TOOLS if project.lower() in imported]

    @functools.cached_property
    def _included(self) -> set[str]:
        heads = self._source.read_each(set(self._nearest(_INCLUDING, _MAX_SOURCES)), _SOURCE_HEAD_BYTES)
        return {name.decode() for head in heads.values() for name in _INCLUDE.findall(head)}

    @functools.cached_property
    def _texts(self) -> dict[str, str]:
        """The instructions, build scripts and settings, read in one pass through the archive."""
        names = [*self._nearest(_INSTRUCTIONS, _MAX_FILES), *self._build_scripts, *_MESON_OPTIONS]
        return self._source.read_texts([*names, "setup.py", "pyproject.toml"], _MAX_TEXT_BYTES)

    def _nearest(self, pattern: re.Pattern[str], count: int) -> list[str]:
        members = (name for name in self._source.members if pattern.fullmatch(name) and not is_sample(name))
        return sorted(members, key=lambda member: member.count("/"))[:count]


def _quoted(pattern: str, code: str) -> list[str]:
    """The names of variables that the code quotes, and that match."""
    names = dict.fromkeys(_QUOTED_VARIABLE.findall(code))
    return [name for name in names if re.fullmatch(pattern, name)][:_MAX_SWITCHES]


def _external_need(key: str, kind: str | None, name: str, entry: str) -> Iterator[tuple[str, str]]:
    if re.search(r"""== *['"](?:win32|Windows|nt|darwin|Darwin)['"]""", entry) and " or " not in entry:
        return
    if "compiler/" in entry:
        # Every build has a C and a C++ compiler, and the backend's name tells of Rust.
        yield from [(key, "gfortran")] if name == "fortran" else []
    elif kind == "deb":
        yield "debian", name
    elif kind in ("generic", "virtual", "interface", "github") and name not in ("python", "pkg-config"):
        yield key, name
