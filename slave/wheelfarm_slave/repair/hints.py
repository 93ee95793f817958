"""What an sdist's own files say about its build. They are read, and never run."""

import functools
import re
from collections.abc import Iterator, Sequence

from wheelfarm_common.diagnosis.findings import Finding
from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.model.states import Reason
from wheelfarm_common.wheels.survey import is_sample
from wheelfarm_slave.building.source import Source
from wheelfarm_slave.debian.names import library_name
from wheelfarm_slave.debian.suppliers import Suppliers
from wheelfarm_slave.repair.outcomes import noticed

_MAX_FILES = 10
_MAX_BUILD_SCRIPTS = 30
_MAX_EXTERNAL = 40
_MAX_TEXT_BYTES = 2**19
_MAX_SOURCES = 2000
_SOURCE_HEAD_BYTES = 2**14
_MAX_SWITCHES = 8
_MAX_LIBRARIES = 3
_MAX_PACKAGES = 12
_INSTRUCTIONS = re.compile(
    r"(?:README|INSTALL|BUILD)[\w.]*|PKG-INFO|setup\.py|\w+/(?:__init__|core|_?(?:lib|ffi)\w*)\.py",
    re.IGNORECASE,
)
_BUILD_SCRIPT = re.compile(
    r"(?:[^/]+/){0,3}(?:meson\.build|CMakeLists\.txt)|(?:[^/]+/)?\w*(?:setup|build)\w*\.(?:py|cfg|rs)"
)
_SETTINGS = ("pyproject.toml", "meson.options", "meson_options.txt")
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".pyx", ".f", ".f90", ".i", ".rs")
_INCLUDING = re.compile(r".*\.(?:[ch](?:pp|xx)?|cc|pyx|px[di]|i)|.*(?:build|ffi)[^/]*\.py")
_INCLUDE = re.compile(rb"""(?:[#%] *include|extern from) *['"<]+([\w./+-]+)""")
_BOARD_TEST = re.compile(
    r"/proc/device-tree|/sys/firmware/devicetree|/etc/rpi-issue|^(?=.*/proc/cpuinfo).*(?:Raspberry|BCM2)",
    re.DOTALL,
)
# Modules without which a build script may leave its extensions out, and the projects that provide them.
_COMPILING_TOOLS = {"Cython": "Cython", "cffi": "cffi", "pybind11": "pybind11", "numpy": "numpy"}
_COMPILE_SWITCH = re.compile(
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
        table = self._source.external
        for key in ("build-requires", "host-requires"):
            optional = table.get(f"optional-{key}")
            lists = [table.get(key), *(optional.values() if isinstance(optional, dict) else ())]
            entries = [each for listed in lists if isinstance(listed, list) for each in listed]
            for entry in entries[:_MAX_EXTERNAL]:
                if isinstance(entry, str) and (found := _EXTERNAL_NAME.fullmatch(entry.strip())):
                    yield from _external_need(key, found[1], found[2].lower(), entry)

    def ways_to_compile(self, build_requirements: Sequence[str]) -> Iterator[Finding]:
        """For a build that left extensions out: the tools that it imports and lacks, and its switches."""
        present = {pin.partition("==")[0] for pin in build_requirements}
        if tools := [each for each in self._imported_tools if each.lower() not in present]:
            yield noticed("undeclared-tool", "The build script can use a tool that it lacks", " ".join(tools))
        quoted = _QUOTED_VARIABLE.findall("\n".join(self._texts[name] for name in self._python_scripts))
        settings = [f"{name}=1" for name in dict.fromkeys(quoted) if _COMPILE_SWITCH.fullmatch(name)]
        if re.search(r"enable-by-default *= *false", self._texts.get("pyproject.toml", "")):
            settings.append("HATCH_BUILD_HOOKS_ENABLE=1")
        if settings:
            yield noticed("offers-switch", "The sdist offers a switch", " ".join(settings[:_MAX_SWITCHES]))

    def other_spellings(self, finding: Finding) -> Iterator[Finding]:
        """A release that was tested on macOS or Windows may spell a name in another case than its file."""
        if finding.rule.name not in ("missing-source-file", "missing-header", "missing-generated-source"):
            return
        path = (finding.subject or "").removeprefix("/build/source/").removeprefix("./")
        if path in self._source.members or not re.fullmatch(r"[\w.+/-]+", path):
            return
        tail, links = f"/{path.lower()}", {}
        for member in self._source.members:
            # A name may also be a folder's, or be relative to a folder of the sdist.
            start = f"/{member.lower()}/".find(f"{tail}/")
            existing = member[: start + len(path)]
            if start >= 0 and not existing.endswith(path) and not re.search(r"[\s=]", existing):
                links[member[:start] + path] = existing
        if links:
            pairs = " ".join(f"{name}={existing}" for name, existing in list(links.items())[:_MAX_SWITCHES])
            yield noticed("other-spelling", f"The sdist spells {path} in another case", pairs)

    def switches(self, reason: Reason) -> Iterator[Finding]:
        """The variables that the sdist's code quotes, and whose names promise a way round the reason."""
        if pattern := _SWITCHES.get(reason):
            quoted = _QUOTED_VARIABLE.findall(self._instructions)
            if names := [name for name in quoted if re.fullmatch(pattern, name)][:_MAX_SWITCHES]:
                settings = " ".join(f"{name}=1" for name in names)
                yield noticed("offers-switch", "The sdist offers a switch", settings)
        if reason is Reason.NEEDS_NETWORK:
            declared = "".join(self._texts.get(name, "") for name in _SETTINGS[1:])
            if options := [f"-D{name}=true" for name in _MESON_SYSTEM_OPTION.findall(declared)]:
                summary = "The sdist can use the system's libraries instead of downloading them"
                yield noticed("offers-meson-option", summary, " ".join(options[:_MAX_SWITCHES]))

    def needs(self, suppliers: Suppliers) -> Iterator[Finding]:
        """What the sdist's code looks for, and what its README says to install."""
        text = self._instructions
        if _HARDWARE_FILE.search(text):
            yield noticed("reads-hardware", "The sdist's code looks at the hardware")
        for name in dict.fromkeys(_FIND_LIBRARY.findall(text)[:_MAX_LIBRARIES]):
            yield noticed("seeks-library", "The sdist's code looks for a library", name, Lack.LIBRARY)
        named = dict.fromkeys(word for words in _APT_COMMAND.findall(text) for word in words.split())
        if packages := [name for name in named if name.endswith("-dev") and suppliers.has_package(name)]:
            summary = "The sdist's instructions name Debian packages"
            yield noticed("names-packages", summary, " ".join(packages[:_MAX_PACKAGES]))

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

    @property
    def _python_scripts(self) -> list[str]:
        return [name for name in self._build_scripts if name.endswith(".py")]

    @functools.cached_property
    def _imported_tools(self) -> list[str]:
        code = "\n".join(self._texts[name] for name in self._python_scripts)
        imported = set(re.findall(r"(?:\bimport|\bfrom|find_spec\(|import_module\()[ '\"]+(\w+)", code))
        imported |= {"Cython"} if "cython" in imported else set()
        return [project for module, project in _COMPILING_TOOLS.items() if module in imported]

    @functools.cached_property
    def _included(self) -> set[str]:
        heads = self._source.read_each(set(self._nearest(_INCLUDING, _MAX_SOURCES)), _SOURCE_HEAD_BYTES)
        return {name.decode() for head in heads.values() for name in _INCLUDE.findall(head)}

    @functools.cached_property
    def _texts(self) -> dict[str, str]:
        """The instructions, build scripts and settings, read in one pass through the archive."""
        names = {*self._nearest(_INSTRUCTIONS, _MAX_FILES), *self._build_scripts}
        names |= {"setup.py", *_SETTINGS}.intersection(self._source.members)
        found = self._source.read_each(names, _MAX_TEXT_BYTES)
        return {name: found.get(name, b"").decode(errors="replace") for name in names}

    def _nearest(self, pattern: re.Pattern[str], count: int) -> list[str]:
        members = (name for name in self._source.members if pattern.fullmatch(name) and not is_sample(name))
        return sorted(members, key=lambda member: member.count("/"))[:count]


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
