"""Choosing wheels for build requirements, by the target's markers and tags rather than this machine's.

pip can't do that for another system, and resolvelib is not among the packages that a slave may import.
Build requirements are few, so a plain search with backtracking serves.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfarm_common.model.targets import Target
from wheelfarm_slave.building.candidates import Candidate
from wheelfarm_slave.building.errors import NoWheelError, UnsatisfiableError
from wheelfarm_slave.building.source import MAX_REQUIREMENTS, applicable_requirement

MAX_STEPS = 500


class Catalogue(Protocol):
    def candidates(self, project: str) -> Sequence[Candidate]: ...

    def dependencies(self, wheel: Candidate) -> Sequence[str] | None:
        """The wheel's Requires-Dist, or None if its metadata rules it out."""

    def uploaded(self, candidate: Candidate) -> float | None: ...


@dataclass(frozen=True)
class BuildRequirements:
    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    provided: tuple[str, ...] = ()
    """Projects that are there already, whatever version is asked for."""
    before: int | None = None
    """Prefer what had been uploaded by this time."""


@dataclass(frozen=True)
class _Need:
    specifier: SpecifierSet
    extras: frozenset[str]


class _ConflictError(Exception):
    """A dead end, with the projects whose choices led to it."""

    def __init__(self, error: UnsatisfiableError, culprits: Collection[str]) -> None:
        self.error = error
        self.culprits = set(culprits)


def resolve(needed: BuildRequirements, target: Target, catalogue: Catalogue) -> list[Candidate]:
    """A wheel for each requirement and for all that those depend on, the newest that fit together."""
    try:
        chosen = _Search(needed, target, catalogue).extend({})
    except _ConflictError as conflict:
        raise conflict.error from None
    unbuilt = [each for each in chosen.values() if isinstance(each, str)]
    if unbuilt:
        raise NoWheelError(unbuilt)
    return [each for each in chosen.values() if isinstance(each, Candidate)]


# A project that has only sdists stands in the choices as its requirement, so that all such are found at once.
_Choices = Mapping[str, Candidate | str]


class _Search:
    def __init__(self, needed: BuildRequirements, target: Target, catalogue: Catalogue) -> None:
        self._wish = needed
        self._markers = target.markers
        self._catalogue = catalogue
        self._steps = 0
        self._requirements = self._applicable(needed.requirements)
        self._constraints = self._applicable(needed.constraints)

    def extend(self, chosen: _Choices) -> _Choices:
        needs, askers = self._needs(chosen)
        for project, need in needs.items():
            choice = chosen.get(project)
            if isinstance(choice, Candidate) and not need.specifier.contains(
                choice.version, prereleases=True
            ):
                error = UnsatisfiableError(f"{project}{need.specifier}", "it conflicts with another one")
                raise _ConflictError(error, {project, *askers[project]})
        project = next((name for name in needs if name not in chosen), "")
        if not project:
            return {
                name: f"{name}{needs[name].specifier}" if isinstance(choice, str) else choice
                for name, choice in chosen.items()
            }
        requirement = f"{project}{needs[project].specifier}"
        error = UnsatisfiableError(requirement, "upstream has no such release for this target")
        culprits = set(askers[project])
        for option in self._options(project, needs[project].specifier):
            self._steps += 1
            if self._steps > MAX_STEPS or len(chosen) > MAX_REQUIREMENTS:
                raise UnsatisfiableError(requirement, f"no set of versions was found in {MAX_STEPS} steps")
            try:
                return self.extend({**chosen, project: option})
            except _ConflictError as conflict:
                # Other versions of a project that had no part in the conflict would meet it again.
                if project not in conflict.culprits:
                    raise
                error = conflict.error
                culprits |= conflict.culprits - {project}
        raise _ConflictError(error, culprits)

    def _needs(self, chosen: _Choices) -> tuple[dict[str, _Need], dict[str, set[str]]]:
        """What the requirements and the chosen wheels ask of each project, and which projects ask."""
        needs: dict[str, _Need] = {}
        askers: dict[str, set[str]] = {}
        expanded: set[tuple[str, str]] = set()
        pending = [(requirement, frozenset[str]()) for requirement in self._requirements]
        while pending:
            requirement, path = pending.pop(0)
            project = canonicalize_name(requirement.name)
            if project in self._wish.provided:
                continue
            known = needs.get(project) or _Need(self._constraint(project), frozenset([""]))
            needs[project] = _Need(known.specifier & requirement.specifier, known.extras | requirement.extras)
            askers.setdefault(project, set()).update(path)
            choice = chosen.get(project)
            for extra in sorted(needs[project].extras):
                if isinstance(choice, Candidate) and (project, extra) not in expanded:
                    expanded.add((project, extra))
                    dependencies = self._applicable(self._catalogue.dependencies(choice) or (), extra)
                    pending += [(dependency, path | {project}) for dependency in dependencies]
        return needs, askers

    def _options(self, project: str, specifier: SpecifierSet) -> Iterable[Candidate | str]:
        """The best wheel of each version that fits, in the order to try them. Failing any, a build."""
        is_pinned = any(each.operator in ("==", "===") and "*" not in each.version for each in specifier)
        listed = [each for each in self._catalogue.candidates(project) if is_pinned or not each.yanked]
        matching = [each for each in listed if specifier.contains(each.version, prereleases=True)]
        if not specifier.prereleases:
            matching = [each for each in matching if not each.version.is_prerelease] or matching
        wheels = sorted(
            (each for each in matching if each.preference),
            key=lambda each: (each.version, not each.yanked, each.preference),
        )
        best = list({each.version: each for each in wheels}.values())
        is_any_usable = False
        for wheel in self._in_order(best):
            if self._catalogue.dependencies(wheel) is not None:
                is_any_usable = True
                yield wheel
        if not is_any_usable and any(each.preference is None for each in matching):
            yield project

    def _in_order(self, oldest_first: list[Candidate]) -> list[Candidate]:
        """Newest first. With a date: back from that date, and then forward from it."""
        low, high = 0, len(oldest_first)
        if self._wish.before is None:
            return oldest_first[::-1]
        # Bisection, since on some upstreams it takes a download to learn a wheel's date.
        while low < high:
            middle = (low + high) // 2
            if (self._catalogue.uploaded(oldest_first[middle]) or 0) <= self._wish.before:
                low = middle + 1
            else:
                high = middle
        return oldest_first[:low][::-1] + oldest_first[low:]

    def _constraint(self, project: str) -> SpecifierSet:
        found = (each.specifier for each in self._constraints if canonicalize_name(each.name) == project)
        return SpecifierSet(",".join(map(str, found)))

    def _applicable(self, texts: Iterable[str], extra: str = "") -> list[Requirement]:
        parsed = (applicable_requirement(text, self._markers, extra) for text in texts)
        return [requirement for requirement in parsed if requirement]
