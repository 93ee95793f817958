"""The many names of one library: its file's, and those of its binary, -dev and source packages."""

import re
import subprocess
from collections.abc import Collection
from email.parser import HeaderParser

from wheelfarm_common.model.inventory import Library, likely_package
from wheelfarm_common.model.recipes import DEBIAN_PACKAGE


def plain_name(name: str) -> str:
    # Debian 13 renamed the packages of libraries that use time_t, such as libssl3 to libssl3t64.
    return name.lower().partition(":")[0].removesuffix("t64")


def _stem(name: str) -> str:
    """libfoo, from libfoo.so.2, libfoo.a, libfoo2 or libfoo-dev."""
    return re.sub(r"\.a$|\.so\b.*|-dev$|-?\d[\d.-]*$", "", plain_name(name))


def names_of(library: Library) -> set[str]:
    exact = [library.package, library.source, library.development_package, library.name]
    names = {plain_name(name) for name in (*exact, likely_package(library.name)) if name}
    for stem in filter(None, (_stem(library.name), _stem(library.package or ""))):
        names |= {stem, f"{stem}-dev", f"{stem}.so"}
    return names


def goes_by(library: Library, name: str) -> bool:
    if not {plain_name(name), likely_package(name)}.isdisjoint(names_of(library)):
        return True
    # Code that opens `libfoo.so` takes whichever version the device has.
    return library.package is None and library.name.endswith(".so") and _stem(library.name) == _stem(name)


def source_packages(packages: Collection[str]) -> dict[str, str]:
    """The source package of each that this machine's apt knows, by its plain name.

    It is for packages whose source no slave has recorded. A source package rarely changes its name between
    Debian's releases.
    """
    names = {plain_name(name) for name in packages if DEBIAN_PACKAGE.fullmatch(plain_name(name))}
    if not names:
        return {}
    # Without Pattern-Only, apt would read an unknown name as a regular expression.
    command = ["apt-cache", "-oAPT::Cmd::Pattern-Only=true", "show", "--no-all-versions"]
    try:
        shown = subprocess.run([*command, *names, *(f"{name}t64" for name in names)], capture_output=True)
    except OSError:
        return {}
    sources = {}
    for paragraph in shown.stdout.decode(errors="replace").split("\n\n"):
        fields = HeaderParser().parsestr(paragraph)
        if package := fields["Package"]:
            sources[plain_name(package)] = fields.get("Source", package).split()[0]
    return sources
