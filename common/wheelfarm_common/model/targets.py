"""Targets: a distribution release on an architecture, and the tags and markers that follow from it."""

import functools
import itertools
import re
from dataclasses import replace
from urllib.parse import unquote

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelfarm_common.model.frozen import frozen


@frozen
class Architecture:
    debian: str
    triplet: str
    qemu: str
    qemu_cpu: str | None


ARCHITECTURES = {
    "armv6l": Architecture("armhf", "arm-linux-gnueabihf", "arm", "arm1176"),
    "armv7l": Architecture("armhf", "arm-linux-gnueabihf", "arm", "cortex-a7"),
    "aarch64": Architecture("arm64", "aarch64-linux-gnu", "aarch64", "cortex-a53"),
    "x86_64": Architecture("amd64", "x86_64-linux-gnu", "x86_64", None),
}

OLDEST_PYTHON_MINOR = 9
_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_FOLDER_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,62}")


def check_words(*words: str) -> None:
    for word in words:
        if not _FOLDER_NAME.fullmatch(word):
            raise ValueError(f"{word!r} may hold only lower-case letters, digits, '.', '_' and '-'")


@frozen
class Archive:
    """One line of apt's sources."""

    mirror: str
    suite: str
    components: tuple[str, ...] = ("main",)

    def __post_init__(self) -> None:
        check_words(self.suite, *self.components)


@frozen
class Tarball:
    """A part of a target that no apt archive has: another Python, or the files of an image."""

    location: str
    """A URL, or the path of a file that the master has."""
    sha256: str = ""
    """Empty for a URL whose hash the operator did not give."""
    size: int = 0
    """Of a file."""

    @property
    def is_url(self) -> bool:
        return not self.location.startswith("/")

    @property
    def filename(self) -> str:
        return unquote(self.location.partition("?")[0].rpartition("/")[2])


@frozen
class Image:
    """A container image that devices run."""

    name: str
    digest: str
    tarball: Tarball
    """Its files, with all layers applied."""
    interpreter: str
    """The path of its Python, such as /usr/local/bin/python3.13."""
    distribution_python: str
    """The version of its release's python3, which it need not have."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(/\.?\w[\w.+-]*)*/bin/python3\.\d+", self.interpreter):
            raise ValueError("the path of the image's Python may hold only letters, digits and . _ + -")


@frozen
class Target:
    name: str
    suite: str
    architecture: str
    python: str
    """The full version, such as 3.11.2."""
    glibc: str
    mirror: str | None = None
    """An apt archive's URL. None is Debian's own."""
    keyring: str | None = None
    """The keys of all its archives in base64, so that a job can carry it to any slave."""
    components: tuple[str, ...] = ("main",)
    always_tag: bool | None = None
    """Overrides the farm's setting of that name. Only the master reads it."""
    archives: tuple[Archive, ...] = ()
    """Further archives, beside the mirror."""
    python_archive: Tarball | None = None
    """The Python that devices use in place of the distribution's, in python-build-standalone's layout."""
    image: Image | None = None
    pc_tarball: Tarball | None = None
    """The same image or `python_archive` for x86_64. Its Python stands in for the target's on a PC."""
    manylinux: bool = False
    """Its wheels are repaired and tagged by auditwheel."""

    def __post_init__(self) -> None:
        check_words(self.name, self.suite, *self.components)
        if self.architecture not in ARCHITECTURES:
            raise ValueError(f"architecture must be one of {', '.join(ARCHITECTURES)}")
        if not re.fullmatch(r"3\.\d{1,2}\.\d{1,3}", self.python):
            raise ValueError("python must be a full version, such as 3.11.2")
        if not re.fullmatch(r"2\.\d{1,3}", self.glibc):
            raise ValueError("glibc must be a version such as 2.36")
        if self.manylinux and self.architecture == "armv6l":
            raise ValueError("manylinux has no tag for armv6l")
        if self.python_archive and self.suite not in SUITES:
            raise ValueError(f"python_archive needs the suite {' or '.join(SUITES)}")
        # The slave's own scripts run on it.
        if int(self.python.split(".")[1]) < OLDEST_PYTHON_MINOR:
            raise ValueError(f"the farm needs Python 3.{OLDEST_PYTHON_MINOR} or later, not {self.python}")

    @property
    def distribution(self) -> "Target":
        """The same release as its archive has it: with its own Python, and no image."""
        if self.image:
            return replace(self, python=self.image.distribution_python, image=None, pc_tarball=None)
        if self.python_archive:
            return replace(self, python=SUITES[self.suite][0], python_archive=None, pc_tarball=None)
        return self

    @property
    def tarballs(self) -> list[Tarball]:
        named = (self.python_archive, self.image.tarball if self.image else None, self.pc_tarball)
        return [each for each in named if each]

    @property
    def has_own_python(self) -> bool:
        """Whether devices run another Python than the distribution's."""
        if self.image:
            return self.image.interpreter != f"/usr/bin/python{self.distribution.python_minor}"
        return self.python_archive is not None

    @property
    def has_wide_time(self) -> bool:
        """Whether time_t has 64 bits. On 32-bit ARM it has since Ubuntu 24.04 and trixie."""
        return self.machine.debian != "armhf" or int(self.glibc.split(".")[1]) >= 39

    @property
    def machine(self) -> Architecture:
        return ARCHITECTURES[self.architecture]

    @property
    def python_minor(self) -> str:
        return self.python.rpartition(".")[0]

    @property
    def abi(self) -> str:
        return "cp" + self.python_minor.replace(".", "")

    @property
    def extension_suffix(self) -> str:
        return f".cpython-{self.abi[2:]}-{self.machine.triplet}.so"

    @property
    def platform(self) -> str:
        return f"linux_{self.architecture}"

    @functools.cached_property
    def platforms(self) -> tuple[str, ...]:
        """Platform tags that the target installs, best first."""
        oldest = {"x86_64": 5, "armv6l": 1000}.get(self.architecture, 17)
        found = [self.platform]
        for minor in range(int(self.glibc.split(".")[1]), oldest - 1, -1):
            found.append(f"manylinux_2_{minor}_{self.architecture}")
            if minor in _LEGACY_MANYLINUX:
                found.append(f"{_LEGACY_MANYLINUX[minor]}_{self.architecture}")
        return tuple(found)

    @functools.cached_property
    def tag_ranks(self) -> dict[tags.Tag, int]:
        """Every tag that the target installs, with its rank: an installer prefers the lowest."""
        version = tuple(int(part) for part in self.python_minor.split("."))
        ordered = [
            *tags.cpython_tags(version, [self.abi], self.platforms),
            *tags.compatible_tags(version, self.abi, self.platforms),
        ]
        return {tag: rank for rank, tag in enumerate(dict.fromkeys(ordered))}

    def rank(self, wheel_tags: frozenset[tags.Tag]) -> int | None:
        """The rank of a wheel's best tag, or None when the target can't install it."""
        return min((self.tag_ranks[tag] for tag in wheel_tags if tag in self.tag_ranks), default=None)

    def allows_python(self, requires_python: str | None) -> bool:
        """Whether a Requires-Python admits this target. As in pip, a malformed one admits all."""
        return _allows(requires_python or "", self.python)

    @property
    def markers(self) -> dict[str, str]:
        return {
            "implementation_name": "cpython",
            "implementation_version": self.python,
            "os_name": "posix",
            "platform_machine": self.architecture,
            "platform_python_implementation": "CPython",
            "platform_release": "6.1.0",
            "platform_system": "Linux",
            "platform_version": "",
            "python_full_version": self.python,
            "python_version": self.python_minor,
            "sys_platform": "linux",
        }


@functools.lru_cache(maxsize=4096)
def _allows(requires_python: str, python: str) -> bool:
    try:
        return SpecifierSet(requires_python).contains(python, prereleases=True)
    except InvalidSpecifier:
        return True


SUITES = {
    "bookworm": ("3.11.2", "2.36"),
    "trixie": ("3.13.5", "2.41"),
    "bullseye": ("3.9.2", "2.31"),
    "forky": ("3.14.8", "2.43"),
}
"""The Python and glibc of each known distribution release. A line here makes it a built-in target."""
UNRELEASED_SUITES = ("forky",)


def debian_target(suite: str, architecture: str) -> Target:
    return Target(f"{suite}-{architecture}", suite, architecture, *SUITES[suite])


BUILT_IN_TARGETS = {
    f"{suite}-{architecture}": debian_target(suite, architecture)
    for suite, architecture in (*itertools.product(SUITES, ("armv7l", "aarch64")), ("bookworm", "x86_64"))
}
