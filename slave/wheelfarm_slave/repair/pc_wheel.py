"""What upstream's own wheel for PCs holds. Only its list of files is read, and none of its code runs."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import field
from pathlib import PurePosixPath

from wheelfarm_common.model.frozen import frozen
from wheelfarm_common.wheels.survey import installed_path
from wheelfarm_slave.building.attempt import Attempt
from wheelfarm_slave.building.downloads import Downloads
from wheelfarm_slave.debian.names import interface_number, library_name, linker_name
from wheelfarm_slave.roots.cache import cache_key

_REMEMBERED_SECONDS = 86400
_MAX_BINARIES = 2000
_SHARED_OBJECT = re.compile(r"\.so(?:\.[\d.]+)?$")
_EXTENSION = re.compile(r"([\w/]+)(?:\.(?:cpython|abi3)[\w-]*)?\.so")
_BUNDLE = re.compile(r"\.libs/")
_OWN_SUFFIX = re.compile(r"^(\w+)\.libs/(lib[^/]+)-\1(?=[.-])")
"""A project may put its own name after that of each library that it bundles."""
_X86_NAMES = (
    *(r"x86\w*", "x64", "amd64", "i[3-6]86", "haswell", "skylake", "icelake"),
    *("mmx", r"s?sse\d*a?", r"avx\w*", r"fma\d?", "f16c", r"bmi\d?", "adx", "popcnt", "rdrand", "rdseed"),
    *("(?:aes|sha|gf)_?ni", "vaes", "(?:v?p)?clmul(?:qdq)?"),
)
_FOR_X86 = re.compile(rf"(?:^|[._])(?:{'|'.join(_X86_NAMES)})(?:$|[._])", re.IGNORECASE)
_FOR_TESTS = re.compile(r"(?:^|\.)(?:tests?|_?test_\w+|\w+_tests?)(?:\.|$)")
_OF_THE_COMPILER = {"gfortran", "quadmath", "gcc_s", "stdc++", "atomic"}


@frozen
class PcWheel:
    extensions: frozenset[str] = frozenset()
    """By the names that import them. Those for x86 processors and for the project's tests are left out."""
    libraries: Mapping[str, str] = field(default_factory=dict)
    """Those of the system that it bundles: for each `library_name`, the name that a linker would use."""
    interfaces: Mapping[str, int] = field(default_factory=dict)
    """For each `library_name`, the number after `.so`."""


def extensions_in(files: Iterable[str]) -> set[str]:
    found = set()
    for name in files:
        path = installed_path(name)
        is_library = path.name.startswith("lib") and path.name.count(".") == 1
        if not is_library and (module := _EXTENSION.fullmatch(str(path))):
            # mypyc names a project's shared extension after a hash of its modules.
            found.add(re.sub(r"[0-9a-f]{16,}__mypyc$", "__mypyc", module[1]).replace("/", "."))
    return found


def _without_plug_ins(files: Sequence[str]) -> list[str]:
    """A copy of a whole library has its drivers in folders below it, named like untagged extensions."""
    homes = {PurePosixPath(name).parent for name in files if ".so." in name} - {PurePosixPath()}
    return [
        name
        for name in files
        if (path := PurePosixPath(name)).name.count(".") > 1 or homes.isdisjoint(path.parent.parents)
    ]


def summarise(files: Iterable[str]) -> PcWheel:
    names = list(files)
    extensions = extensions_in(_without_plug_ins([name for name in names if not _BUNDLE.search(name)]))
    bundled = [_OWN_SUFFIX.sub(r"\2", x) for x in names if _BUNDLE.search(x) and _SHARED_OBJECT.search(x)]
    libraries = {library_name(name): linker_name(name) for name in bundled}
    return PcWheel(
        frozenset(name for name in extensions if not _FOR_X86.search(name) and not _FOR_TESTS.search(name)),
        {name: spelled for name, spelled in libraries.items() if name and name not in _OF_THE_COMPILER},
        {library_name(name): interface_number(name) for name in bundled},
    )


def fetch_pc_wheel(attempt: Attempt) -> PcWheel:
    """An empty one if there is none. Raises DownloadError."""
    wheel, cache = attempt.order.pc_wheel, attempt.roots.cache
    if wheel is None:
        return PcWheel()
    key = cache_key("binaries of a wheel", wheel.url, wheel.hashes)
    if (listed := cache.recall(key, _REMEMBERED_SECONDS)) is None:
        with closing(Downloads(attempt.order.upstream)) as downloads:
            names = downloads.zip_names(wheel.url, attempt.slot.workspace)
        listed = json.dumps([name for name in names if _SHARED_OBJECT.search(name)][:_MAX_BINARIES])
        cache.remember(key, listed)
    return summarise(json.loads(listed))
