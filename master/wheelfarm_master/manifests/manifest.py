"""What a command asks for: requirements and constraints by target, and the lines that it can't act on."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import NormalizedName, canonicalize_name

from wheelfarm_common.model.specs import MAX_NAME_LENGTH, MAX_SPEC_LENGTH, Spec
from wheelfarm_common.model.targets import Target
from wheelfarm_common.model.text import one_line, without_credentials
from wheelfarm_master.catalogue.choice import is_pin


def applies(
    marker: Marker | str | None, target: Target, extras: Collection[str] = (), groups: Collection[str] = ()
) -> bool:
    """Whether a marker holds on the target. A ValueError says that it is malformed or compares nonsense."""
    if not marker:
        return True
    values: dict[str, Any] = {"extras": frozenset(extras), "dependency_groups": frozenset(groups)}
    try:
        parsed = Marker(marker) if isinstance(marker, str) else marker
        return any(parsed.evaluate(values | target.markers | {"extra": extra}) for extra in extras or [""])
    except (ValueError, KeyError, TypeError, AssertionError, RecursionError):
        raise ValueError(f"the marker {str(marker)[:200]!r} can't be evaluated") from None


COMMAND_LINE = "the command line"
MAX_REQUIREMENT_LENGTH = 10_000
MAX_REQUIREMENTS = 10_000

_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar")
_LISTS = (".txt", ".in", ".toml", ".lock")
_VERSION_CONTROL = ("git+", "hg+", "svn+", "bzr+", "git@")


@dataclass(frozen=True)
class Want:
    """A requirement whose marker holds."""

    name: NormalizedName
    specifier: SpecifierSet
    extras: frozenset[str] = frozenset()
    origin: str = COMMAND_LINE
    """A file and line, or the release that depends on it."""

    @classmethod
    def of(cls, requirement: Requirement, origin: str) -> "Want":
        extras = frozenset(map(canonicalize_name, requirement.extras))
        return cls(canonicalize_name(requirement.name), requirement.specifier, extras, origin)

    @property
    def is_pinned(self) -> bool:
        return is_pin(self.specifier)

    def __str__(self) -> str:
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        return f"{self.name}{extras}{self.specifier}"


@dataclass
class Manifest:
    """Readers fill it in, and the build takes it from there."""

    targets: Sequence[Target]
    extras: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    """With `extras`, the optional parts to take from project files and lock files."""
    prereleases: bool = False
    wants: dict[str, list[Want]] = field(default_factory=lambda: defaultdict(list))
    constraints: dict[str, list[Want]] = field(default_factory=lambda: defaultdict(list))
    problems: list[str] = field(default_factory=list)
    """Lines that ask for something which the farm can't give."""
    notes: list[str] = field(default_factory=list)
    offered: set[tuple[str, str]] = field(default_factory=set)
    """Each ("extra", name) and ("group", name) that the files define."""

    def add(
        self,
        text: str,
        origin: str,
        *,
        targets: Sequence[Target] | None = None,
        extras: Collection[str] = (),
        constraint: bool = False,
    ) -> None:
        """Take a requirement for the targets on which its marker holds, or record why it can't be taken."""
        concerned = [each for each in targets or self.targets if not _is_ruled_out(text, each, extras)]
        with self.reporting(origin):
            for target in concerned:
                requirement = parse_requirement(text)
                if not applies(requirement.marker, target, extras):
                    continue
                if requirement.url:
                    raise not_from_index(text, kind_of_location(requirement.url))
                chosen = self.constraints if constraint else self.wants
                chosen[target.name].append(Want.of(requirement, origin))

    @contextlib.contextmanager
    def reporting(self, origin: str) -> Iterator[None]:
        """Make a ValueError a problem of that line alone, so that the rest goes on."""
        try:
            yield
        except ValueError as error:
            problem = str(error) if origin == COMMAND_LINE else f"{origin}: {error}"
            line = one_line(without_credentials(problem), 1000)
            # Each target comes upon the same problem.
            if line not in self.problems:
                self.problems.append(line)

    def offer(self, kind: str, names: Iterable[str]) -> None:
        self.offered.update((kind, canonicalize_name(name)) for name in names)

    def limits(self, target: Target) -> dict[NormalizedName, list[Want]]:
        """The target's constraints, by project."""
        return _by_name(self.constraints[target.name])

    def specs(self, target: Target) -> list[Spec]:
        """One spec for each release to build, when dependencies are left out.

        Lines of files that name one project narrow each other, as in pip. Several exact pins, and specs on
        the command line, each stand for a release of their own.
        """
        limits, specs = self.limits(target), []
        for name, wants in _by_name(self.wants[target.name]).items():
            listed = [want for want in wants if want.origin != COMMAND_LINE]
            pins = [want for want in listed if want.is_pinned]
            ranges = [want for want in listed if not want.is_pinned]
            releases = [[want] for want in wants if want.origin == COMMAND_LINE]
            releases += [[pin, *ranges] for pin in pins] or ([ranges] if ranges else [])
            specs += [Spec(name, self.narrowed([*each, *limits.get(name, ())])) for each in releases]
        return list(dict.fromkeys(specs))

    def narrowed(self, wants: Sequence[Want]) -> SpecifierSet:
        """The versions that meet all of these."""
        clauses = ",".join(str(want.specifier) for want in wants)
        return SpecifierSet(clauses, prereleases=self.prereleases or None)


def parse_requirement(text: str) -> Requirement:
    """A named requirement, which may have a URL. A ValueError says what else the text is."""
    if len(text) > MAX_REQUIREMENT_LENGTH:
        raise ValueError(f"A requirement may have at most {MAX_REQUIREMENT_LENGTH} characters. Shorten it.")
    start = text.partition(";")[0].strip()
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError):
        if start.startswith((".", "~/")) or "/" in start or "\\" in start:
            raise not_from_index(text, kind_of_location(start)) from None
        raise ValueError(
            f"{without_credentials(text)[:200]!r} is not a requirement."
            " Write it as pip takes it: name, name==1.2 or 'name>=1,<2'."
        ) from None
    if requirement.name.lower().endswith(_ARCHIVES):
        raise not_from_index(text, kind_of_location(start))
    if requirement.name.endswith(_LISTS) and Path(requirement.name).is_file():
        raise ValueError(f"{requirement.name} is a file. Write -r before it.")
    if len(requirement.name) > MAX_NAME_LENGTH:
        raise ValueError(f"A project's name may have at most {MAX_NAME_LENGTH} characters. Check the name.")
    if any(len(str(each)) > MAX_SPEC_LENGTH for each in requirement.specifier):
        raise ValueError(f"A version may have at most {MAX_SPEC_LENGTH} characters. Check it.")
    return requirement


def _is_ruled_out(text: str, target: Target, extras: Collection[str]) -> bool:
    """A path for Windows, or a malformed dependency of an unused extra, is nobody's problem here."""
    try:
        return len(text) <= MAX_REQUIREMENT_LENGTH and not applies(
            text.partition(";")[2].strip(), target, extras
        )
    except ValueError:
        return False


def kind_of_location(location: str) -> str:
    if location.startswith(_VERSION_CONTROL):
        return "a VCS checkout"
    return "a URL" if "://" in location else "a local path"


def not_from_index(what: str, kind: str) -> ValueError:
    return ValueError(
        f"Can't build {without_credentials(what)[:300]}: it is {kind}, and the farm builds only from its"
        " upstream index. Build that wheel yourself, and publish it with `wheelfarm import`."
    )


def _by_name(wants: Sequence[Want]) -> dict[NormalizedName, list[Want]]:
    grouped: dict[NormalizedName, list[Want]] = {}
    for want in wants:
        grouped.setdefault(want.name, []).append(want)
    return grouped
