"""What a wheel's files say about it, without running any: what to import, and which libraries it opens."""

import configparser
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from wheelfarm_common.wheels import elf
from wheelfarm_common.wheels.archive import MEBIBYTE, WheelArchive, open_wheel

_MAX_ENTRY_MODULES = 100
_MAX_OPENING_MODULES = 10
_MAX_SCRIPTS = 100
_MAX_LIBRARIES = 60

_IMPORTABLE_DATA = re.compile(r"^[^/]+\.data/(?:purelib|platlib)/")
_SAMPLES = re.compile(r"(?:^|/)(?:_*tests?_*|test_\w+|testing|examples?|samples?|demos?|docs?|benchmarks?)/")
_PROGRAMS = re.compile(r"(?:^|\.)(?:tests?|test_\w+|conftest|examples?|demos?|\w*setup|scripts?|__main__)\b")
_OTHER_SYSTEMS = re.compile(
    r"(?:^|[._])(?:win|mac|osx|ios|\w*bsd|py2|jython|pypy|emscripten|android)(?:$|[._])"
    r"|win32|windows|macos|darwin|cocoa|msvc",
    re.IGNORECASE,
)
_PRIVATE = re.compile(r"(?:^|\.)_|\.(?:vendor(?:ed)?|extern(?:als?)?|third_?party)(?:$|\.)")
_FOR_DEVELOPERS = re.compile(r"\.\w*(?:(?:self|doc|unit|py)test|distutils|setuptools)|\.\w+_tests?$", re.I)
_CFFI_BUILD_SCRIPT = re.compile(rb"^\w+\.set_source\(", re.MULTILINE)
"""Many wheels ship the script that built them, which needs a compiler's tools: cmarkgfm's, and xattr's."""
_STATEMENT = re.compile(rb"^(?!__\w+__ *[=:])\w", re.MULTILINE)
_EXTENDS_PATH = re.compile(rb"extend_path|declare_namespace")
_DEFINITION = re.compile(rb"^(?:def|class) \w", re.MULTILINE)

_FOREIGN_CALLS = re.compile(rb"^[ \t]*(?:import|from) [\w, ]*\b(?:ctypes|cffi)\b|\.dlopen\(", re.MULTILINE)
# A call that opens something other than the running program, the C library or a part of Windows.
_OPENS = re.compile(
    rb"(?:CDLL|(?<!windll\.)LoadLibrary|find_library|dlopen|load_library)\(\s*+"
    rb"""(?!None|NULL|\)|[\w.]*find_library\(|['"](?:(?:lib)?[cm](?:\.[\w.]+)?|\w+32|msvcrt|\w+\.dll)?['"])"""
    rb"|cdll\[|cdll\.lib(?!c\b)"
)
_BY_STEM = re.compile(rb"""(?:find_library|load_library|dlopen)\(\s*['"](\w[\w+-]{0,60}(?:\.\d+)*)['"]""")
_BY_FILENAME = re.compile(rb"""['"/](lib[\w.+-]{1,60}\.so(?:\.\d{1,4}){0,3})['"]""")
_BY_PREFIX = re.compile(rb"""(?:\.(\w+)\(\s*)?['"](lib\w[\w+-]{1,60}(?:\.\d+)*)['"]""")
_LOADING_METHOD = re.compile(rb"^$|load|open|lib|dll|append", re.IGNORECASE)
_PROSE = re.compile(rb"""^[ \t]*#[^\n]*|("{3}|'{3}).*?\1""", re.MULTILINE | re.DOTALL)
"""Comments and docstrings, whose examples name libraries that the code never opens."""
_QUOTED_WORD = re.compile(rb"""['"/](?:lib)?([\w+-]{1,60}(?:\.\d+)*)(?:\.so\b|\.?['"%{])""")

_OWN_IMPORT = re.compile(rb"^(?:from|import) +([\w.]+)(?: +import +\(?\s*(\w+))?", re.MULTILINE)
_ANY_IMPORT = re.compile(rb"^[ \t]*(?:from|import) +(\w{1,100})", re.MULTILINE)
REMOVED_MODULES = frozenset(
    {
        *("aifc", "asynchat", "asyncore", "audioop", "binhex", "cgi", "cgitb", "chunk", "crypt", "distutils"),
        *("formatter", "imghdr", "imp", "lib2to3", "mailcap", "nis", "nntplib", "ossaudiodev", "parser"),
        *("pipes", "smtpd", "sndhdr", "spwd", "sunau", "symbol", "telnetlib", "uu", "xdrlib"),
    }
)
"""The parts of the standard library that Python 3.10 to 3.13 dropped."""
_PYTHON_2 = re.compile(rb"""^[ \t]*(?:print ['"]|except [\w.]+, *\w+:)""", re.MULTILINE)


@dataclass
class Survey:
    files: frozenset[str]
    """As they are installed, below site-packages."""
    entry_modules: list[str] = field(default_factory=list)
    """The outermost packages and modules, which users import."""
    namesake_modules: list[str] = field(default_factory=list)
    """Those that are named like their entry module, as pyzbar.pyzbar is. That is often where the work is."""
    public_modules: list[str] = field(default_factory=list)
    """The outermost first. Tests, private modules and those for other systems are left out."""
    empty_packages: list[str] = field(default_factory=list)
    """The entry modules that define nothing."""
    scripts: dict[str, str] = field(default_factory=dict)
    """The name of each console script, by its MODULE:FUNCTION. The project's namesake comes first."""
    imported: set[str] = field(default_factory=set)
    """The top-level names that any of its modules imports."""
    source_bytes: int = 0
    """The size of its modules, without tests and examples."""
    looks_for_programs: bool = False
    opening_modules: list[str] = field(default_factory=list)
    """Those that open a library with ctypes or cffi."""
    libraries: list[str] = field(default_factory=list)
    """The filenames that they spell out. One that ends in `.*` stands for any version."""
    words: set[str] = field(default_factory=set)
    """Their quoted words, from which they may build a library's name."""
    binaries: dict[str, elf.Elf] = field(default_factory=dict)
    """Its ELF files, by their names in the archive."""
    looks_broken: bool = False
    """An entry module seems to import what a device lacks, or to be Python 2. Only an import can tell."""

    @property
    def is_plain(self) -> bool:
        """Whether it is the same on any machine, so that there is nothing to learn from loading it."""
        return not (self.binaries or self.opening_modules or self.looks_broken)

    def has_module(self, name: str) -> bool:
        path = name.replace(".", "/")
        return any(file.startswith((f"{path}/", f"{path}.")) for file in self.files)

    def lacks_own_module(self, name: str) -> bool:
        """Whether the module belongs in one of the wheel's packages, and is not there."""
        is_own = any(name.startswith(f"{entry}.") for entry in self.entry_modules)
        return is_own and not self.has_module(name)


def installed_path(member: str) -> PurePosixPath:
    return PurePosixPath(_IMPORTABLE_DATA.sub("", member))


def is_sample(member: str) -> bool:
    """Whether the file belongs to tests or examples, which a device never loads."""
    return bool(_SAMPLES.search(member))


def survey_wheel(wheel: Path) -> Survey:
    """Raises InvalidWheelError for a file that can't be read as a wheel."""
    with open_wheel(wheel) as archive:
        survey = Survey(frozenset(str(installed_path(name)) for name in archive.files))
        modules = {}
        for name in archive.files:
            if not name.endswith(".py"):
                _note_binary(survey, archive, name)
            elif module := _module_name(installed_path(name)):
                modules[module] = name
        entries, namesakes, public = dict[str, bytes](), dict[str, bytes](), dict[str, None]()
        # In this order, a package comes before all that is in it.
        for module in sorted(modules, key=lambda each: (each.count("."), each)):
            with archive.stream(modules[module]) as stream:
                code = stream.read(MEBIBYTE)
            survey.source_bytes += len(code)
            is_inner = any(module.startswith(f"{entry}.") for entry in entries)
            if not is_inner and len(entries) < _MAX_ENTRY_MODULES and not _is_namespace(code):
                entries[module] = code
            survey.imported |= {name.decode() for name in _ANY_IMPORT.findall(code)}
            package, _, name = module.rpartition(".")
            if package in entries and name == package.rpartition(".")[2]:
                namesakes[module] = code
            if not _OTHER_SYSTEMS.search(module):
                _note_opening(survey, module, code)
                survey.looks_for_programs |= b"which(" in code
                is_private = _PRIVATE.search(module) or _FOR_DEVELOPERS.search(module)
                is_build_script = is_inner and _CFFI_BUILD_SCRIPT.search(code)
                # A folder with no __init__.py in a package holds data, such as templates.
                if not (is_private or is_build_script) and (package in public or module in entries):
                    public[module] = None
        survey.scripts = _scripts(archive)
    survey.entry_modules, survey.namesake_modules = list(entries), list(namesakes)
    survey.public_modules = list(public)
    survey.empty_packages = [x for x, code in entries.items() if not _STATEMENT.search(_PROSE.sub(b"", code))]
    survey.looks_broken = any(_has_hole(survey, x, code) for x, code in entries.items()) or any(
        map(_is_for_another_python, (*entries.values(), *namesakes.values()))
    )
    return survey


def _is_namespace(code: bytes) -> bool:
    """A package with code of its own may extend its path too, for plug-ins, as PyGObject's does."""
    return bool(_EXTENDS_PATH.search(code)) and not _DEFINITION.search(code)


def _scripts(archive: WheelArchive) -> dict[str, str]:
    if f"{archive.dist_info}/entry_points.txt" not in archive.files:
        return {}
    text = archive.read_dist_info("entry_points.txt", MEBIBYTE).decode(errors="replace")
    groups = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    groups.optionxform = str  # type: ignore[assignment,method-assign]
    with suppress(configparser.Error):
        groups.read_string(text)
    scripts: dict[str, str] = {}
    project = archive.dist_info.partition("-")[0].lower().replace("_", "-")
    for group in filter(groups.has_section, ("console_scripts", "gui_scripts")):
        for name, value in sorted(groups.items(group), key=lambda each: each[0].lower() != project):
            # One that is followed by [extra] is not meant to work without that.
            if re.fullmatch(r"[\w.]+ *: *[\w.]+", value) and len(scripts) < _MAX_SCRIPTS:
                scripts.setdefault(value.replace(" ", ""), name)
    return scripts


def library_stem(filename: str) -> str:
    return filename.rpartition("/")[2].partition(".so")[0]


def _module_name(path: PurePosixPath) -> str | None:
    parts = [*path.parent.parts, *([] if path.stem == "__init__" else [path.stem])]
    if not parts or not all(part.isidentifier() for part in parts) or is_sample(str(path)):
        return None
    return None if _PROGRAMS.search(name := ".".join(parts)) else name


def _note_binary(survey: Survey, archive: WheelArchive, name: str) -> None:
    with suppress(elf.MalformedElfError), archive.stream(name) as stream:
        if stream.read(len(elf.MAGIC)) == elf.MAGIC:
            stream.seek(0)
            survey.binaries[name] = elf.read_elf(stream)


def _note_opening(survey: Survey, module: str, code: bytes) -> None:
    if not ((b"ctypes" in code or b"cffi" in code or b"dlopen" in code) and _FOREIGN_CALLS.search(code)):
        return
    opens, code = _OPENS.search(code), _PROSE.sub(b"", code)
    named = [
        name for name in _named_libraries(code) if library_stem(name) not in ("libc", "libm", "libpthread")
    ]
    if named or opens:
        survey.opening_modules = [*survey.opening_modules, module][:_MAX_OPENING_MODULES]
        # Such a word proves nothing by itself. Beside a call that opens libraries, it is in a table of them.
        stems = (stem for method, stem in _BY_PREFIX.findall(code) if _LOADING_METHOD.search(method))
        named += (f"{stem.decode()}.so.*" for stem in stems)
        survey.libraries = list(dict.fromkeys([*survey.libraries, *named]))[:_MAX_LIBRARIES]
        if module in survey.opening_modules:
            survey.words |= {word.decode() for word in _QUOTED_WORD.findall(code)}


def _named_libraries(code: bytes) -> Iterator[str]:
    yield from (f"lib{stem.decode()}.so.*" for stem in _BY_STEM.findall(code))
    yield from (name.decode() for name in _BY_FILENAME.findall(code))


def _has_hole(survey: Survey, module: str, code: bytes) -> bool:
    imported = set()
    for source, name in _OWN_IMPORT.findall(code):
        path = (source + name if source == b"." else source).decode()
        imported.add(module + path if path.startswith(".") and not path.startswith("..") else path)
    return any(map(survey.lacks_own_module, sorted(imported)[:200]))


def _is_for_another_python(code: bytes) -> bool:
    """Or for another distribution: Debian packages tkinter apart from Python."""
    families = {source.partition(b".")[0].decode() for source, _ in _OWN_IMPORT.findall(code)}
    return bool(_PYTHON_2.search(code) or families & {"tkinter", *REMOVED_MODULES})
