"""What an sdist's own files say about its build. They are read, and never run."""

import functools
import re
from collections.abc import Iterator

from wheelfarm_common.diagnosis.findings import Finding
from wheelfarm_common.diagnosis.rulebook import Lack
from wheelfarm_common.model.states import Reason
from wheelfarm_slave.building.source import Source
from wheelfarm_slave.repair.debian import Suppliers
from wheelfarm_slave.repair.outcomes import noticed

_MAX_FILES = 10
_MAX_SWITCHES = 8
_MAX_LIBRARIES = 3
_MAX_PACKAGES = 12
_INSTRUCTIONS = re.compile(
    r"(?:README|INSTALL|BUILD)[\w.]*|PKG-INFO|setup\.py|\w+/(?:__init__|core|_?(?:lib|ffi)\w*)\.py",
    re.IGNORECASE,
)
_RUST_BACKEND = re.compile(r"\s*(?:maturin|setuptools[-_.]rust)(?![\w.-])", re.IGNORECASE)
_FIND_LIBRARY = re.compile(r"""find_library\(\s*['"]([\w.+-]+)['"]""")
_HARDWARE_FILE = re.compile(r"/proc/cpuinfo|/proc/device-tree|/sys/firmware/devicetree|/etc/rpi-issue")
_QUOTED_VARIABLE = re.compile(r"""['"]([A-Z][A-Z0-9_]{3,60})['"]""")
_APT_COMMAND = re.compile(r"\bapt(?:-get|itude)? +(?:-\S+ +)*install((?:[ \t]+[\w.+-]+|[ \t]*\\\r?\n)+)")
_SYSTEM_COPY = r"USE_(?:SYSTEM|SHARED|EXTERNAL)|SYSTEM_LIB|BUILD_SYSTEM_"
# For a reason, the names of variables by which a build script may offer a way round it.
_SWITCHES = {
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

    def switches(self, reason: Reason) -> Iterator[Finding]:
        """The variables that the sdist's code quotes, and whose names promise a way round the reason."""
        if pattern := _SWITCHES.get(reason):
            quoted = _QUOTED_VARIABLE.findall(self._instructions)
            if names := [name for name in quoted if re.fullmatch(pattern, name)][:_MAX_SWITCHES]:
                settings = " ".join(f"{name}=1" for name in names)
                yield noticed("offers-switch", "The sdist offers a switch", settings)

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
        members = filter(_INSTRUCTIONS.fullmatch, self._source.members)
        nearest = sorted(members, key=lambda member: member.count("/"))[:_MAX_FILES]
        return "\n".join((self._source.read(member) or b"").decode(errors="replace") for member in nearest)
