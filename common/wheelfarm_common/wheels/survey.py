"""What a wheel's files say about it, without running any: what to import, and which libraries it opens."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from wheelfarm_common.wheels import elf
from wheelfarm_common.wheels.archive import MEBIBYTE, WheelArchive, open_wheel

_MAX_MODULES = 10
_MAX_LIBRARIES = 60

_IMPORTABLE_DATA = re.compile(r"^[^/]+\.data/(?:purelib|platlib)/")
_SAMPLES = re.compile(r"(?:^|/)(?:_*tests?_*|test_\w+|testing|examples?|samples?|demos?|docs?|benchmarks?)/")
_PROGRAMS = re.compile(r"(?:^|\.)(?:tests?|test_\w+|conftest|examples?|demos?|\w*setup|scripts?|__main__)\b")
_OTHER_SYSTEMS = re.compile(
    r"(?:^|[._])(?:(?:win|mac|osx|ios|\w*bsd)(?:$|[._])|win32|windows|macos|darwin|cocoa)"
)
_NAMESPACE = re.compile(rb"extend_path|declare_namespace")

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
_SPLIT_OFF = re.compile(rb"^(?:from|import) (?:tkinter|distutils)\b", re.MULTILINE)
"""Debian packages them apart from Python."""
_PYTHON_2 = re.compile(rb"""^[ \t]*(?:print ['"]|except [\w.]+, *\w+:)""", re.MULTILINE)


@dataclass
class Survey:
    files: frozenset[str]
    """As they are installed, below site-packages."""
    entry_modules: list[str] = field(default_factory=list)
    """The outermost packages and modules, which users import."""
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
        entries = dict[str, bytes]()
        # In this order, a package comes before all that is in it.
        for module in sorted(modules, key=lambda each: (each.count("."), each)):
            with archive.stream(modules[module]) as stream:
                code = stream.read(MEBIBYTE)
            is_inner = any(module.startswith(f"{entry}.") for entry in entries)
            if not is_inner and len(entries) < _MAX_MODULES and not _NAMESPACE.search(code):
                entries[module] = code
            if not _OTHER_SYSTEMS.search(module):
                _note_opening(survey, module, code)
    survey.entry_modules = list(entries)
    survey.looks_broken = any(_looks_broken(survey, module, code) for module, code in entries.items())
    return survey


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
        survey.opening_modules = [*survey.opening_modules, module][:_MAX_MODULES]
        # Such a word proves nothing by itself. Beside a call that opens libraries, it is in a table of them.
        stems = (stem for method, stem in _BY_PREFIX.findall(code) if _LOADING_METHOD.search(method))
        named += (f"{stem.decode()}.so.*" for stem in stems)
        survey.libraries = list(dict.fromkeys([*survey.libraries, *named]))[:_MAX_LIBRARIES]
        if module in survey.opening_modules:
            survey.words |= {word.decode() for word in _QUOTED_WORD.findall(code)}


def _named_libraries(code: bytes) -> Iterator[str]:
    yield from (f"lib{stem.decode()}.so.*" for stem in _BY_STEM.findall(code))
    yield from (name.decode() for name in _BY_FILENAME.findall(code))


def _looks_broken(survey: Survey, module: str, code: bytes) -> bool:
    imported = set()
    for source, name in _OWN_IMPORT.findall(code):
        path = (source + name if source == b"." else source).decode()
        imported.add(module + path if path.startswith(".") and not path.startswith("..") else path)
    has_hole = any(map(survey.lacks_own_module, sorted(imported)[:200]))
    return has_hole or bool(_PYTHON_2.search(code) or _SPLIT_OFF.search(code))
